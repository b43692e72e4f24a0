/* The vector vocabulary in AVX-512. */

typedef __m512 vec;
typedef __mmask16 vec_mask;
enum { LANES = 16 };

static inline vec vec_zero(void) { return _mm512_setzero_ps(); }
static inline vec vec_splat(float x) { return _mm512_set1_ps(x); }
static inline vec vec_iota(void) { return _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15); }
static inline vec vec_load(const float *p) { return _mm512_loadu_ps(p); }
static inline void vec_store(float *p, vec v) { _mm512_storeu_ps(p, v); }

/* The _n forms touch exactly n floats, 0 to LANES. Other lanes load as zero. */
static inline vec vec_load_n(const float *p, int n) { return _mm512_maskz_loadu_ps((vec_mask)((1u << n) - 1), p); }
static inline void vec_store_n(float *p, vec v, int n) { _mm512_mask_storeu_ps(p, (vec_mask)((1u << n) - 1), v); }

/* The lanes from first up to last, both 0 to LANES. */
static inline vec_mask vec_lanes(int first, int last) { return (vec_mask)(((1u << last) - 1) & -(1u << first)); }
/* Touches only the lanes of the mask; the others come from fill. */
static inline vec vec_load_in(const float *p, vec_mask mask, vec fill) { return _mm512_mask_loadu_ps(fill, mask, p); }

static inline vec vec_add(vec a, vec b) { return _mm512_add_ps(a, b); }
static inline vec vec_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
static inline vec vec_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
static inline vec vec_div(vec a, vec b) { return _mm512_div_ps(a, b); }
static inline vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }

/* b if it beats a, else a: so a wins ties, a NaN in a stays and a NaN in b is skipped. */
static inline vec vec_larger(vec a, vec b) { return _mm512_max_ps(b, a); }
static inline vec vec_smaller(vec a, vec b) { return _mm512_min_ps(b, a); }
/* The same, but a NaN in b wins too. */
static inline vec vec_max(vec a, vec b) { return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }
static inline vec vec_min(vec a, vec b) { return _mm512_mask_min_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }

static inline vec vec_if_greater(vec a, vec b, vec then, vec otherwise)
{
    return _mm512_mask_mov_ps(otherwise, _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), then);
}

static inline int vec_all_finite(vec v) { return !_mm512_fpclass_ps_mask(v, 0x99); }

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
}
static inline vec vec_odd(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31), b);
}

/* Cuts v into groups of size lanes, a power of two, and fills each group with its own lane number lane. */
static inline vec vec_spread(vec v, int size, int lane)
{
    const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i starts = _mm512_and_epi32(lanes, _mm512_set1_epi32(-size));
    return _mm512_permutexvar_ps(_mm512_or_epi32(starts, _mm512_set1_epi32(lane)), v);
}

/* Makes this thread treat subnormals as zero, and returns the mode to restore. */
typedef unsigned float_mode;
static inline float_mode flush_subnormals(void)
{
    const float_mode before = _mm_getcsr();
    _mm_setcsr(before | 0x8040);
    return before;
}
static inline void restore_float_mode(float_mode mode) { _mm_setcsr(mode); }
