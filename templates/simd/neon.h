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

static inline vec vec_of_ints(ivec v) { return vcvtq_f32_s32(v); }

/* sum plus the products of the low and of the high halves, wrapping around. */
INLINE ivec halves_dot(ivec a, ivec b, ivec sum, int fused)
{
    (void)fused;
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return ivec_add(sum, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

static inline vec_bytes bytes_max(vec_bytes a, vec_bytes b) { return (vec_bytes)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b); }

/* vec_to_byte of one to four vectors, in order. */
INLINE vec_bytes bytes_of(const vec *v, int count)
{
    const uint16x8_t low = vqmovn_high_u32(vqmovn_u32(vcvtnq_u32_f32(v[0])), vcvtnq_u32_f32(v[1 % count]));
    const uint16x8_t high = vqmovn_high_u32(vqmovn_u32(vcvtnq_u32_f32(v[2 % count])), vcvtnq_u32_f32(v[3 % count]));
    return (vec_bytes)vqmovn_high_u16(vqmovn_u16(low), high);
}

/* Each lane's entry in a table of 256. */
static inline vec_bytes bytes_look_up(vec_bytes v, const uint8_t *table)
{
    uint8x16_t found = vdupq_n_u8(0);
    UNROLL for (int i = 0; i < 4; i++, v -= 64, table += 64) {
        const uint8x16x4_t part = {{vld1q_u8(table), vld1q_u8(table + 16), vld1q_u8(table + 32), vld1q_u8(table + 48)}};
        found = vqtbx4q_u8(found, part, (uint8x16_t)v);
    }
    return (vec_bytes)found;
}

/* Stores that many vectors of words. Word i holds lane i of each of four rows. */
INLINE void weave_bytes(int32_t *words, const vec_bytes *rows, int vectors)
{
    const uint8x16_t a = (uint8x16_t)rows[0], b = (uint8x16_t)rows[1], c = (uint8x16_t)rows[2], d = (uint8x16_t)rows[3];
    UNROLL for (int v = 0; v < vectors; v++) {
        const uint16x8_t ab = (uint16x8_t)(v < 2 ? vzip1q_u8(a, b) : vzip2q_u8(a, b)), cd = (uint16x8_t)(v < 2 ? vzip1q_u8(c, d) : vzip2q_u8(c, d));
        ivec_store(words + v * LANES, (ivec)(v % 2 ? vzip2q_u16(ab, cd) : vzip1q_u16(ab, cd)));
    }
}

/* Bytes as 16-bit integers: n of them, at most twice LANES. */
INLINE vec_halves halves_load_uint8(const uint8_t *p, int n)
{
    return (vec_halves)vmovl_u8(n == 8 ? vld1_u8(p) : vget_low_u8((uint8x16_t)bytes_load_n(p, n)));
}

/* Whether the CPU has dot products of bytes. On Linux that is bit 20 of AT_HWCAP, whose number is 16. */
static inline int has_fused_dot(void)
{
#if defined(__linux__) && !defined(__ARM_FEATURE_DOTPROD)
    extern unsigned long getauxval(unsigned long);
    static int answer = -1;
    if (__atomic_load_n(&answer, __ATOMIC_RELAXED) < 0)
        __atomic_store_n(&answer, getauxval(16) >> 20 & 1, __ATOMIC_RELAXED);
    return __atomic_load_n(&answer, __ATOMIC_RELAXED) > 0;
#elif defined(__ARM_FEATURE_DOTPROD)
    return 1;
#else
    return 0;
#endif
}

/* What bytes_dot takes off each unsigned byte, since NEON multiplies bytes of one kind. */
enum { BYTE_OFFSET = 128 };

/* sum plus the four products of a's unsigned bytes with b's signed ones, wrapping around. */
INLINE ivec bytes_dot(ivec a, ivec b, ivec sum, int fused)
{
    const int8x16_t x = (int8x16_t)((vec_bytes)a ^ 0x80), y = (int8x16_t)b;
    if (!fused)
        return ivec_add(sum, vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y))), vpaddlq_s16(vmull_high_s8(x, y))));
#ifdef __ARM_FEATURE_DOTPROD
    sum = vdotq_s32(sum, x, y);
#else /* the directive lasts, so it allows all else that a compiler may use on such a CPU */
    __asm__ volatile(".arch armv8.4-a+sve\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(y));
#endif
    return sum;
}
