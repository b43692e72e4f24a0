static inline vec vec_relu(vec x) { return vec_larger(x, vec_zero()); }
static inline vec vec_clamp(vec x, vec low, vec high) { return vec_smaller(vec_larger(x, low), high); }
static inline vec vec_leaky_relu(vec x, vec slope) { return vec_if_greater(x, vec_zero(), x, vec_mul(x, slope)); }

static inline ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t greater(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
/* n, held to 0 to LANES. */
static inline int lane_count(ptrdiff_t n) { return (int)greater(0, lesser(n, LANES)); }

/* p + floats, where that may lie outside the array: for masked loads, prefetches and the origin of a band. */
static inline float *displaced(const float *p, ptrdiff_t floats)
{
    return (float *)((uintptr_t)p + (uintptr_t)floats * sizeof(float));
}

/* Asks for the cache line at p to be brought into L2. */
static inline void prefetch(const float *p) { __builtin_prefetch(p, 0, 2); }
