/* The vector vocabulary in NEON, on AArch64. */

#include <arm_neon.h>

typedef float32x4_t vec;
typedef int32x4_t ivec;
typedef uint32x4_t vec_mask;
enum { LANES = 4 };

static inline vec vec_zero(void) { return vdupq_n_f32(0); }
static inline vec vec_splat(float x) { return vdupq_n_f32(x); }
static inline vec vec_iota(void) { return (vec){0, 1, 2, 3}; }
static inline vec vec_load(const float *p) { return vld1q_f32(p); }
static inline void vec_store(float *p, vec v) { vst1q_f32(p, v); }
static inline float vec_first(vec v) { return vgetq_lane_f32(v, 0); }

static inline ivec ivec_splat(int32_t x) { return vdupq_n_s32(x); }
static inline ivec ivec_iota(void) { return (ivec){0, 1, 2, 3}; }
static inline ivec ivec_load(const int32_t *p) { return vld1q_s32(p); }
/* Sums and products wrap around. */
static inline ivec ivec_add(ivec a, ivec b) { return (ivec)vaddq_u32((uint32x4_t)a, (uint32x4_t)b); }
static inline ivec ivec_mul(ivec a, ivec b) { return (ivec)vmulq_u32((uint32x4_t)a, (uint32x4_t)b); }

static inline vec_mask vec_greater(vec a, vec b) { return vcgtq_f32(a, b); }
static inline vec_mask vec_equal(vec a, vec b) { return vceqq_f32(a, b); }
static inline vec_mask vec_is_nan(vec a) { return ~vceqq_f32(a, a); }
static inline vec_mask ivec_less(ivec a, ivec b) { return vcltq_s32(a, b); }
static inline vec_mask ivec_equal(ivec a, ivec b) { return vceqq_s32(a, b); }
static inline vec_mask mask_or(vec_mask a, vec_mask b) { return a | b; }
static inline vec_mask mask_and(vec_mask a, vec_mask b) { return a & b; }
static inline vec_mask mask_not(vec_mask a) { return ~a; }
static inline int mask_any(vec_mask mask) { return vmaxvq_u32(mask) != 0; }

/* Bit i is set if the mask has lane i. */
INLINE unsigned mask_bits(vec_mask mask)
{
    const vec_mask bits = mask & (vec_mask){1, 2, 4, 8};
    const unsigned folded = bits[0] | bits[1] | bits[2] | bits[3];
    return __builtin_constant_p(folded) ? folded : vaddvq_u32(bits);
}

static inline vec vec_select(vec_mask mask, vec then, vec otherwise) { return vbslq_f32(mask, then, otherwise); }

static inline vec vec_add(vec a, vec b) { return vaddq_f32(a, b); }
static inline vec vec_sub(vec a, vec b) { return vsubq_f32(a, b); }
static inline vec vec_mul(vec a, vec b) { return vmulq_f32(a, b); }
static inline vec vec_div(vec a, vec b) { return vdivq_f32(a, b); }
static inline vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
static inline vec vec_abs(vec x) { return vabsq_f32(x); }
static inline vec vec_floor(vec x) { return vrndmq_f32(x); }
static inline vec vec_ceil(vec x) { return vrndpq_f32(x); }
static inline vec vec_trunc(vec x) { return vrndq_f32(x); }
static inline vec vec_round(vec x) { return vrndnq_f32(x); }

/* a * b + c, and c - a * b. */
static inline vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
static inline vec vec_fnma(vec a, vec b, vec c) { return vfmsq_f32(c, a, b); }

/* Whether a multiply-add is sure to round only once. */
enum { FUSED = 1 };

/* b if it beats a, else a: so a wins ties, a NaN in a stays and a NaN in b is skipped. */
static inline vec vec_larger(vec a, vec b) { return vbslq_f32(vcgtq_f32(b, a), b, a); }
static inline vec vec_smaller(vec a, vec b) { return vbslq_f32(vcltq_f32(b, a), b, a); }
/* NaN if either is; else b if it beats a, else a. */
static inline vec vec_max(vec a, vec b) { return vbslq_f32(vceqq_f32(a, b), a, vmaxq_f32(a, b)); }
static inline vec vec_min(vec a, vec b) { return vbslq_f32(vceqq_f32(a, b), a, vminq_f32(a, b)); }

/* x held to a bound, which is not NaN. A NaN in x stays; where x and the bound are both zeros, it is either. */
static inline vec vec_at_least(vec x, vec low) { return vmaxq_f32(x, low); }
static inline vec vec_at_most(vec x, vec high) { return vminq_f32(x, high); }

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b) { return vuzp1q_f32(a, b); }
static inline vec vec_odd(vec a, vec b) { return vuzp2q_f32(a, b); }

/* The first and the second half of a[0], b[0], a[1], b[1] and so on. */
static inline vec vec_zip_low(vec a, vec b) { return vzip1q_f32(a, b); }
static inline vec vec_zip_high(vec a, vec b) { return vzip2q_f32(a, b); }

/* The numbers of the bytes that make up these lanes. */
static inline uint8x16_t lane_bytes(ivec lanes) { return (uint8x16_t)(lanes * 0x04040404 + 0x03020100); }

/* Lane i is lane lanes[i] of v, or of a followed by b. */
static inline vec vec_permute(vec v, const int32_t *lanes)
{
    return (vec)vqtbl1q_u8((uint8x16_t)v, lane_bytes(ivec_load(lanes)));
}
static inline vec vec_permute2(vec a, vec b, const int32_t *lanes)
{
    const uint8x16x2_t both = {{(uint8x16_t)a, (uint8x16_t)b}};
    return (vec)vqtbl2q_u8(both, lane_bytes(ivec_load(lanes)));
}

/* Cuts v into groups of size lanes, a power of two, and fills each group with its own lane number lane. */
INLINE vec vec_spread(vec v, int size, int lane)
{
    if (size == 2)
        return lane ? vtrn2q_f32(v, v) : vtrn1q_f32(v, v);
    return size == 1 ? v : vec_splat(v[lane]);
}

/* Lane i is lane i ^ distance of v, for a power of two below LANES. */
INLINE vec vec_swap(vec v, int distance) { return distance == 1 ? vrev64q_f32(v) : vextq_f32(v, v, 2); }
