/* The vector vocabulary in AVX-512. The headers of the other targets give the same words the same meaning. */

typedef __m512 vec;
typedef __m512i ivec;
typedef __mmask16 vec_mask;
enum { LANES = 16 };

static inline vec vec_zero(void) { return _mm512_setzero_ps(); }
static inline vec vec_splat(float x) { return _mm512_set1_ps(x); }
static inline vec vec_iota(void) { return _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15); }
static inline vec vec_load(const float *p) { return _mm512_loadu_ps(p); }
static inline void vec_store(float *p, vec v) { _mm512_storeu_ps(p, v); }
static inline float vec_first(vec v) { return _mm512_cvtss_f32(v); }

static inline ivec ivec_splat(int32_t x) { return _mm512_set1_epi32(x); }
static inline ivec ivec_iota(void) { return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15); }
static inline ivec ivec_load(const int32_t *p) { return _mm512_loadu_si512(p); }
/* Sums and products wrap around. */
static inline ivec ivec_add(ivec a, ivec b) { return _mm512_add_epi32(a, b); }
static inline ivec ivec_mul(ivec a, ivec b) { return _mm512_mullo_epi32(a, b); }

/* The lanes from first up to last, both 0 to LANES. */
static inline vec_mask vec_lanes(int first, int last) { return (vec_mask)(((1u << last) - 1) & -(1u << first)); }

static inline vec_mask vec_greater(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
static inline vec_mask vec_equal(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
static inline vec_mask vec_is_nan(vec a) { return _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q); }
static inline vec_mask ivec_less(ivec a, ivec b) { return _mm512_cmplt_epi32_mask(a, b); }
static inline vec_mask ivec_equal(ivec a, ivec b) { return _mm512_cmpeq_epi32_mask(a, b); }
static inline vec_mask offsets_less(offsets a, offsets b) { return _mm512_cmplt_epu32_mask((ivec)a, (ivec)b); }
static inline vec_mask mask_or(vec_mask a, vec_mask b) { return _kor_mask16(a, b); }
static inline vec_mask mask_and(vec_mask a, vec_mask b) { return _kand_mask16(a, b); }
static inline vec_mask mask_and_not(vec_mask a, vec_mask b) { return _kandn_mask16(b, a); }
static inline vec_mask mask_not(vec_mask a) { return _knot_mask16(a); }
static inline int mask_any(vec_mask mask) { return mask != 0; }
static inline int vec_all_finite(vec v) { return !_mm512_fpclass_ps_mask(v, 0x99); } /* NaNs and infinities */

/* Bit i is set if the mask has lane i. */
static inline unsigned mask_bits(vec_mask mask) { return mask; }

static inline vec vec_select(vec_mask mask, vec then, vec otherwise)
{
    return _mm512_mask_mov_ps(otherwise, mask, then);
}
static inline ivec ivec_select(vec_mask mask, ivec then, ivec otherwise)
{
    return _mm512_mask_mov_epi32(otherwise, mask, then);
}

/* a + b in the lanes of the mask, and a in the others, where -0 may become 0. */
static inline vec vec_add_in(vec_mask mask, vec a, vec b) { return _mm512_mask_add_ps(a, mask, a, b); }

/* counts, with one more in the lanes of the mask. */
static inline ivec ivec_count(ivec counts, vec_mask mask)
{
    return _mm512_mask_add_epi32(counts, mask, counts, ivec_splat(1));
}

/* The _n forms touch exactly n values, 0 to LANES. Other lanes load as zero. */
INLINE vec vec_load_n(const float *p, int n)
{
    return known(n == LANES) ? vec_load(p) : _mm512_maskz_loadu_ps(vec_lanes(0, n), p);
}
INLINE void vec_store_n(float *p, vec v, int n)
{
    if (known(n == LANES))
        vec_store(p, v);
    else
        _mm512_mask_storeu_ps(p, vec_lanes(0, n), v);
}
static inline ivec ivec_load_n(const int32_t *p, int n) { return _mm512_maskz_loadu_epi32(vec_lanes(0, n), p); }
static inline void ivec_store_n(int32_t *p, ivec v, int n) { _mm512_mask_storeu_epi32(p, vec_lanes(0, n), v); }

/* Lists the lanes of the mask at p, and returns their count. It may write as many as LANES floats. */
static inline int vec_store_listed(float *p, vec v, vec_mask mask)
{
    vec_store(p, _mm512_mask_compress_ps(v, mask, v));
    return __builtin_popcount(mask);
}

/* Touches only the lanes of the mask; the others come from fill. */
static inline vec vec_load_in(const float *p, vec_mask mask, vec fill) { return _mm512_mask_loadu_ps(fill, mask, p); }

/* Lane i is p[i * stride]. Touches only the lanes of the mask; the others come from fill. */
INLINE vec vec_load_every(const float *p, ptrdiff_t stride, vec_mask mask, vec fill)
{
    if (stride == 1)
        return vec_load_in(p, mask, fill);
    if (!known(stride >= 2 && stride <= 4))
        return load_lane_by_lane(p, stride, mask_bits(mask), fill);

    /* Whole vectors, masked down to the floats that are wanted and then permuted, beat a gather. */
    const int32_t step = (int32_t)stride;
    const vec_ints lanes = (vec_ints)ivec_iota();
    vec result = fill;
    UNROLL
    for (int part = 0; part < 4; part++) {
        if (part >= step) /* clang unrolls fully only if the bound is constant before inlining */
            continue;
        const vec_ints floats = lanes + part * LANES;
        const vec_ints lane_bits = (floats % step == 0) & (1 << floats / step);
        const vec_mask wanted = _mm512_test_epi32_mask((ivec)lane_bits, ivec_splat(mask));
        const vec loaded = _mm512_maskz_loadu_ps(wanted, displaced(p, part * LANES));
        const vec_mask served = vec_lanes((part * LANES + step - 1) / step, ((part + 1) * LANES + step - 1) / step);
        result = _mm512_mask_permutexvar_ps(result, mask & served, (ivec)(lanes * step), loaded);
    }
    return result;
}

static inline vec vec_add(vec a, vec b) { return _mm512_add_ps(a, b); }
static inline vec vec_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
static inline vec vec_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
static inline vec vec_div(vec a, vec b) { return _mm512_div_ps(a, b); }
static inline vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
static inline vec vec_abs(vec x) { return _mm512_abs_ps(x); }
static inline vec vec_floor(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
static inline vec vec_ceil(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC); }
static inline vec vec_trunc(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC); }
static inline vec vec_round(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

/* a * b + c, and c - a * b. */
static inline vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
static inline vec vec_fnma(vec a, vec b, vec c) { return _mm512_fnmadd_ps(a, b, c); }

/* Whether a multiply-add is sure to round only once. */
enum { FUSED = 1 };

/* x * 2^n, and 2^n, for a whole n. */
static inline vec vec_ldexp(vec x, vec n) { return _mm512_scalef_ps(x, n); }
static inline vec vec_pow2(vec n) { return _mm512_scalef_ps(vec_splat(1), n); }

/* Splits x into 2^exponent and the fraction that it returns, 0.75 to 1.5. The exponent of zero is -infinity, that of
 * infinity is infinity, and for NaN or a negative x one of the parts is NaN. */
static inline vec vec_frexp(vec x, vec *exponent)
{
    const vec fraction = _mm512_getmant_ps(x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero | _MM_MANT_SIGN_nan);
    *exponent = vec_sub(_mm512_getexp_ps(x), _mm512_getexp_ps(fraction));
    return fraction;
}

/* b if it beats a, else a: so a wins ties, a NaN in a stays and a NaN in b is skipped. */
static inline vec vec_larger(vec a, vec b) { return _mm512_max_ps(b, a); }
static inline vec vec_smaller(vec a, vec b) { return _mm512_min_ps(b, a); }
/* |x| if that beats peak, which is not negative. A quiet NaN in x is skipped. */
static inline vec vec_peak(vec peak, vec x) { return _mm512_range_ps(peak, x, 0x0b); }
/* NaN if either is; else b if it beats a, else a. */
static inline vec vec_max(vec a, vec b) { return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }
static inline vec vec_min(vec a, vec b) { return _mm512_mask_min_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }

/* v wins where it is greater or NaN. */
INLINE void challenge_with_nan(winner *best, vec v, ivec index)
{
    const vec_mask loses = _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(v, v, _CMP_ORD_Q), v, best->value, _CMP_NGT_UQ);
    best->index = ivec_select(loses, best->index, index);
    best->value = vec_select(loses, best->value, v);
}

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
}
static inline vec vec_odd(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31), b);
}

/* The first and the second half of a[0], b[0], a[1], b[1] and so on. */
static inline vec vec_zip_low(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
}
static inline vec vec_zip_high(vec a, vec b)
{
    const ivec lanes = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    return _mm512_permutex2var_ps(a, lanes, b);
}

/* Lane i is lane lanes[i] of v, or of a followed by b. */
static inline vec vec_permute(vec v, const int32_t *lanes) { return _mm512_permutexvar_ps(ivec_load(lanes), v); }
static inline vec vec_permute2(vec a, vec b, const int32_t *lanes)
{
    return _mm512_permutex2var_ps(a, ivec_load(lanes), b);
}

/* Cuts v into groups of size lanes, a power of two, and fills each group with its own lane number lane. */
static inline vec vec_spread(vec v, int size, int lane)
{
    const ivec starts = _mm512_and_epi32(ivec_iota(), ivec_splat(-size));
    return _mm512_permutexvar_ps(_mm512_or_epi32(starts, ivec_splat(lane)), v);
}

/* Lane i is lane i ^ distance of v, for a power of two below LANES. */
INLINE vec vec_swap(vec v, int distance)
{
    switch (distance) {
    case 1: return _mm512_permute_ps(v, 0xb1);
    case 2: return _mm512_permute_ps(v, 0x4e);
    case 4: return _mm512_shuffle_f32x4(v, v, 0xb1);
    default: return _mm512_shuffle_f32x4(v, v, 0x4e);
    }
}

/* Exchanges lane j of v[i] with lane i of v[j]. */
INLINE void vec_transpose(vec v[LANES])
{
    vec t[LANES];
    UNROLL
    for (int i = 0; i < LANES; i += 4) {
        const vec low01 = _mm512_unpacklo_ps(v[i], v[i + 1]), low23 = _mm512_unpacklo_ps(v[i + 2], v[i + 3]);
        const vec high01 = _mm512_unpackhi_ps(v[i], v[i + 1]), high23 = _mm512_unpackhi_ps(v[i + 2], v[i + 3]);
        t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xee);
        t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xee);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        const vec even01 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
        const vec odd01 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xdd);
        const vec even23 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        const vec odd23 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xdd);
        v[i] = _mm512_shuffle_f32x4(even01, even23, 0x88);
        v[i + 4] = _mm512_shuffle_f32x4(odd01, odd23, 0x88);
        v[i + 8] = _mm512_shuffle_f32x4(even01, even23, 0xdd);
        v[i + 12] = _mm512_shuffle_f32x4(odd01, odd23, 0xdd);
    }
}

/* AMD's cores have adders of their own. Intel's add 512-bit vectors on their multipliers. */
static inline int has_spare_adders(void) { return __builtin_cpu_is("amd"); }

/* sum + a * b, in sum's own register. With every register in use, gcc would otherwise shuffle and spill them. */
static inline vec vec_accumulate(vec a, vec b, vec sum)
{
    __asm__("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b)); /* in AT&T's and Intel's syntax */
    return sum;
}

static inline vec vec_of_ints(ivec v) { return _mm512_cvtepi32_ps(v); }

static inline vec max_of_sizes(vec a, vec b) { return (vec)_mm512_max_epu32((ivec)a, (ivec)b); }

static inline ivec join_halves(ivec low, ivec high)
{
    return _mm512_ternarylogic_epi32(low, _mm512_slli_epi32(high, 16), ivec_splat(0xffff), 0xec); /* a & c | b */
}

/* Whether the CPU has VNNI. Its instructions are in assembly, which needs no flag for them. */
static inline int has_fused_dot(void) { return __builtin_cpu_supports("avx512vnni") != 0; }

/* sum plus the products of the low and of the high halves, wrapping around. */
INLINE ivec halves_dot(ivec a, ivec b, ivec sum, int fused)
{
    ivec products;
    if (fused)
        __asm__ volatile("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
    else
        __asm__("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
}

static inline vec rough_exp2(vec t)
{
    return _mm512_scalef_ps(rough_exp2_small(_mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)), t);
}

static inline vec rough_div(vec a, vec b) { return vec_mul(a, _mm512_rcp14_ps(b)); }

/* Like the _n forms, for values that lie in memory as bytes. A store keeps each lane's lowest. */
INLINE ivec ivec_load_uint8(const uint8_t *p, int n)
{
    return _mm512_cvtepu8_epi32(known(n == LANES) ? _mm_loadu_si128((const __m128i *)p) : _mm_maskz_loadu_epi8(vec_lanes(0, n), p));
}
INLINE void ivec_store_uint8(uint8_t *p, ivec v, int n)
{
    if (known(n == LANES))
        _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(v));
    else
        _mm512_mask_cvtepi32_storeu_epi8(p, vec_lanes(0, n), v);
}

static inline __mmask64 first_bytes(int n) { return n < 64 ? ((__mmask64)1 << n) - 1 : ~(__mmask64)0; }

/* These touch exactly n bytes. Other lanes load as zero. */
INLINE vec_bytes bytes_load_n(const uint8_t *p, int n)
{
    return (vec_bytes)(known(n == 64) ? _mm512_loadu_si512(p) : _mm512_maskz_loadu_epi8(first_bytes(n), p));
}
INLINE void bytes_store_n(uint8_t *p, vec_bytes v, int n)
{
    if (known(n == 64))
        _mm512_storeu_si512(p, (ivec)v);
    else if (known(n == 32))
        _mm256_storeu_si256((__m256i *)p, _mm512_castsi512_si256((ivec)v));
    else if (known(n == 16))
        _mm_storeu_si128((__m128i *)p, _mm512_castsi512_si128((ivec)v));
    else
        _mm512_mask_storeu_epi8(p, first_bytes(n), (ivec)v);
}

static inline vec_bytes bytes_max(vec_bytes a, vec_bytes b) { return (vec_bytes)_mm512_max_epu8((ivec)a, (ivec)b); }

/* Exchanges word j of quarter i with word i of quarter j. Instructions that pack and unpack keep to their quarter. */
static inline ivec across_quarters(ivec v)
{
    return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), v);
}

/* vec_to_byte of one to four vectors, in order. NaN, like any value that is too large, converts to the lowest integer. */
INLINE vec_bytes bytes_of(const vec *v, int count)
{
    ivec whole[4];
    UNROLL for (int i = 0; i < 4; i++)
        whole[i] = _mm512_cvtps_epi32(vec_smaller(v[i % count], vec_splat(255)));
    return (vec_bytes)across_quarters(_mm512_packus_epi16(_mm512_packs_epi32(whole[0], whole[1]), _mm512_packs_epi32(whole[2], whole[3])));
}

/* Each lane's entry in a table of 256. Without VBMI, words fetch a pair of entries and shift the wrong one out. */
INLINE vec_bytes bytes_look_up(vec_bytes v, const uint8_t *table)
{
    const ivec *parts = (const ivec *)table;
    ivec found[2];
    if (__builtin_expect(__builtin_cpu_supports("avx512vbmi"), 1)) {
        UNROLL for (int i = 0; i < 2; i++) {
            found[i] = parts[2 * i];
            __asm__("vpermt2b {%2, %1, %0|%0, %1, %2}" : "+v"(found[i]) : "v"(v), "vm"(parts[2 * i + 1]));
        }
        return (vec_bytes)_mm512_mask_blend_epi8(_mm512_movepi8_mask((ivec)v), found[0], found[1]);
    }
    UNROLL for (int i = 0; i < 2; i++) {
        const vec_halves entry = (vec_halves)v >> 8 * i;
        const ivec low = _mm512_permutex2var_epi16(parts[0], (ivec)(entry >> 1), parts[1]), high = _mm512_permutex2var_epi16(parts[2], (ivec)(entry >> 1), parts[3]);
        found[i] = _mm512_srlv_epi16(_mm512_mask_blend_epi16(_mm512_movepi16_mask((ivec)(entry << 8)), low, high), (ivec)((entry & 1) << 3));
    }
    return (vec_bytes)(((vec_halves)found[0] & 0xff) | (vec_halves)found[1] << 8);
}

/* Stores that many vectors of words. Word i holds lane i of each of four rows. */
INLINE void weave_bytes(int32_t *words, const vec_bytes *rows, int vectors)
{
    const ivec a = across_quarters((ivec)rows[0]), b = across_quarters((ivec)rows[1]), c = across_quarters((ivec)rows[2]), d = across_quarters((ivec)rows[3]);
    UNROLL for (int v = 0; v < vectors; v++) {
        const ivec ab = v < 2 ? _mm512_unpacklo_epi8(a, b) : _mm512_unpackhi_epi8(a, b), cd = v < 2 ? _mm512_unpacklo_epi8(c, d) : _mm512_unpackhi_epi8(c, d);
        ivec_store(words + v * LANES, v % 2 ? _mm512_unpackhi_epi16(ab, cd) : _mm512_unpacklo_epi16(ab, cd));
    }
}

/* Bytes as 16-bit integers: n of them, at most twice LANES. */
INLINE vec_halves halves_load_uint8(const uint8_t *p, int n)
{
    return (vec_halves)_mm512_cvtepu8_epi16(known(n == 32) ? _mm256_loadu_si256((const __m256i *)p) : _mm256_maskz_loadu_epi8((__mmask32)first_bytes(n), p));
}

/* sum plus the four products of a's unsigned bytes with b's signed ones, wrapping around. */
INLINE ivec bytes_dot(ivec a, ivec b, ivec sum, int fused)
{
    if (!fused)
        return widened_dot(a, b, sum);
    __asm__ volatile("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
