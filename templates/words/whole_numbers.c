/* Element-wise functions on single integers. Sums and products wrap around, and a division by zero gives zero. */

/* The nearest that fits, or 0 for NaN. */
static inline int64_t whole_of(float x)
{
    return x >= 0x1p63f ? INT64_MAX : x > -0x1p63f ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}

static inline int64_t whole_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t whole_sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
static inline int64_t whole_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static inline int64_t whole_neg(int64_t x) { return whole_sub(0, x); }
static inline int64_t whole_abs(int64_t x) { return x < 0 ? whole_neg(x) : x; }
static inline int64_t whole_sign(int64_t x) { return (x > 0) - (x < 0); }
static inline int64_t whole_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t whole_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t whole_relu(int64_t x) { return whole_max(x, 0); }
static inline int64_t whole_clamp(int64_t x, int64_t low, int64_t high) { return whole_min(whole_max(x, low), high); }
static inline int64_t whole_to_byte(int64_t x) { return whole_clamp(x, 0, 255); }
static inline int64_t whole_fmod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

/* Quotients, rounded towards zero and downwards. */
static inline int64_t whole_trunc_div(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? whole_neg(a) : a / b; }
static inline int64_t whole_floor_div(int64_t a, int64_t b)
{
    return whole_trunc_div(a, b) - (whole_fmod(a, b) != 0 && (a < 0) != (b < 0));
}
