/* The vector vocabulary in AVX2 and FMA. */

typedef __m256 vec;
typedef __m256i ivec;
typedef __m256i vec_mask;
enum { LANES = 8 };

static inline vec vec_zero(void) { return _mm256_setzero_ps(); }
static inline vec vec_splat(float x) { return _mm256_set1_ps(x); }
static inline vec vec_iota(void) { return _mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7); }
static inline vec vec_load(const float *p) { return _mm256_loadu_ps(p); }
static inline void vec_store(float *p, vec v) { _mm256_storeu_ps(p, v); }
static inline float vec_first(vec v) { return _mm256_cvtss_f32(v); }

static inline ivec ivec_splat(int32_t x) { return _mm256_set1_epi32(x); }
static inline ivec ivec_iota(void) { return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7); }
static inline ivec ivec_load(const int32_t *p) { return _mm256_loadu_si256((const __m256i *)p); }
/* Sums and products wrap around. */
static inline ivec ivec_add(ivec a, ivec b) { return _mm256_add_epi32(a, b); }
static inline ivec ivec_mul(ivec a, ivec b) { return _mm256_mullo_epi32(a, b); }

static inline vec_mask vec_greater(vec a, vec b) { return (vec_mask)_mm256_cmp_ps(a, b, _CMP_GT_OQ); }
static inline vec_mask vec_equal(vec a, vec b) { return (vec_mask)_mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
static inline vec_mask vec_is_nan(vec a) { return (vec_mask)_mm256_cmp_ps(a, a, _CMP_UNORD_Q); }
static inline vec_mask ivec_less(ivec a, ivec b) { return _mm256_cmpgt_epi32(b, a); }
static inline vec_mask ivec_equal(ivec a, ivec b) { return _mm256_cmpeq_epi32(a, b); }
static inline vec_mask mask_or(vec_mask a, vec_mask b) { return a | b; }
static inline vec_mask mask_and(vec_mask a, vec_mask b) { return a & b; }
static inline vec_mask mask_not(vec_mask a) { return ~a; }
static inline int mask_any(vec_mask mask) { return _mm256_movemask_ps((vec)mask) != 0; }

/* Bit i is set if the mask has lane i. */
static inline unsigned mask_bits(vec_mask mask) { return (unsigned)_mm256_movemask_ps((vec)mask); }

static inline vec vec_select(vec_mask mask, vec then, vec otherwise)
{
    return _mm256_blendv_ps(otherwise, then, (vec)mask);
}

/* The _n forms touch exactly n values, 0 to LANES. Other lanes load as zero. */
INLINE vec vec_load_n(const float *p, int n)
{
    if (known(n == LANES))
        return vec_load(p);
    if (known(n == 4))
        return _mm256_insertf128_ps(vec_zero(), _mm_loadu_ps(p), 0);
    return _mm256_maskload_ps(p, ivec_less(ivec_iota(), ivec_splat(n)));
}
INLINE void vec_store_n(float *p, vec v, int n)
{
    if (n == LANES) {
        vec_store(p, v);
        return;
    }
    /* In pieces, because AMD's masked store is microcoded. */
    __m128 rest = _mm256_castps256_ps128(v);
    if (n & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(v, 1);
    }
    if (n & 2) {
        memcpy(p + (n & 4), &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (n & 1)
        memcpy(p + (n & 6), &rest, sizeof(float));
}

/* Touches only the lanes of the mask; the others come from fill. */
INLINE vec vec_load_in(const float *p, vec_mask mask, vec fill)
{
    if (known((mask[0] & mask[1] & mask[2] & mask[3]) == -1))
        return vec_load(p);
    return (vec)((ivec)_mm256_maskload_ps(p, mask) | ((ivec)fill & ~mask));
}

/* Lane i is p[i * stride]. Touches only the lanes of the mask; the others come from fill. */
INLINE vec vec_load_every(const float *p, ptrdiff_t stride, vec_mask mask, vec fill)
{
    if (stride == 1)
        return vec_load_in(p, mask, fill);
    if (stride != 2)
        return load_lane_by_lane(p, stride, mask_bits(mask), fill);
    const vec low = _mm256_maskload_ps(p, (vec_mask)vec_zip_low((vec)mask, vec_zero()));
    const vec high = _mm256_maskload_ps(displaced(p, LANES), (vec_mask)vec_zip_high((vec)mask, vec_zero()));
    return (vec)((ivec)vec_even(low, high) | ((ivec)fill & ~mask));
}

static inline vec vec_add(vec a, vec b) { return _mm256_add_ps(a, b); }
static inline vec vec_sub(vec a, vec b) { return _mm256_sub_ps(a, b); }
static inline vec vec_mul(vec a, vec b) { return _mm256_mul_ps(a, b); }
static inline vec vec_div(vec a, vec b) { return _mm256_div_ps(a, b); }
static inline vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }
static inline vec vec_floor(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
static inline vec vec_ceil(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC); }
static inline vec vec_trunc(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC); }
static inline vec vec_round(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

/* a * b + c, and c - a * b. */
static inline vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
static inline vec vec_fnma(vec a, vec b, vec c) { return _mm256_fnmadd_ps(a, b, c); }

/* Whether a multiply-add is sure to round only once. */
enum { FUSED = 1 };

/* b if it beats a, else a: so a wins ties, a NaN in a stays and a NaN in b is skipped. */
static inline vec vec_larger(vec a, vec b) { return _mm256_max_ps(b, a); }
static inline vec vec_smaller(vec a, vec b) { return _mm256_min_ps(b, a); }
/* NaN if either is; else b if it beats a, else a. */
static inline vec vec_max(vec a, vec b) { return _mm256_or_ps(vec_larger(a, b), (vec)vec_is_nan(b)); }
static inline vec vec_min(vec a, vec b) { return _mm256_or_ps(vec_smaller(a, b), (vec)vec_is_nan(b)); }

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b)
{
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
}
static inline vec vec_odd(vec a, vec b)
{
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0xdd), 0xd8);
}

/* The first and the second half of a[0], b[0], a[1], b[1] and so on. */
static inline vec vec_zip_low(vec a, vec b)
{
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
static inline vec vec_zip_high(vec a, vec b)
{
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

/* Lane i is lane lanes[i] of v, or of a followed by b. */
static inline vec vec_permute(vec v, const int32_t *lanes) { return _mm256_permutevar8x32_ps(v, ivec_load(lanes)); }
static inline vec vec_permute2(vec a, vec b, const int32_t *lanes)
{
    const vec_mask from_a = ivec_less(ivec_load(lanes), ivec_splat(LANES));
    return vec_select(from_a, vec_permute(a, lanes), vec_permute(b, lanes));
}

/* Cuts v into groups of size lanes, a power of two, and fills each group with its own lane number lane. */
INLINE vec vec_spread(vec v, int size, int lane)
{
    const ivec lanes = (ivec_iota() & ivec_splat(-size)) | ivec_splat(lane);
    return known(size <= 4) ? _mm256_permutevar_ps(v, lanes) : _mm256_permutevar8x32_ps(v, lanes);
}

/* Lane i is lane i ^ distance of v, for a power of two below LANES. */
INLINE vec vec_swap(vec v, int distance)
{
    switch (distance) {
    case 1: return _mm256_permute_ps(v, 0xb1);
    case 2: return _mm256_permute_ps(v, 0x4e);
    default: return _mm256_permute2f128_ps(v, v, 1);
    }
}

/* Exchanges lane j of v[i] with lane i of v[j]. */
INLINE void vec_transpose(vec v[LANES])
{
    vec t[LANES];
    UNROLL
    for (int i = 0; i < LANES; i += 4) {
        const vec low01 = _mm256_unpacklo_ps(v[i], v[i + 1]), low23 = _mm256_unpacklo_ps(v[i + 2], v[i + 3]);
        const vec high01 = _mm256_unpackhi_ps(v[i], v[i + 1]), high23 = _mm256_unpackhi_ps(v[i + 2], v[i + 3]);
        t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
        t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

static inline vec vec_of_ints(ivec v) { return _mm256_cvtepi32_ps(v); }

static inline vec max_of_sizes(vec a, vec b) { return (vec)_mm256_max_epu32((ivec)a, (ivec)b); }
static inline ivec join_halves(ivec low, ivec high) { return _mm256_blend_epi16(low, _mm256_slli_epi32(high, 16), 0xaa); }

/* Whether the CPU has AVX-VNNI. Few compilers can be asked, and asking the CPU is slow, so the answer is kept. */
static inline int has_fused_dot(void)
{
    static int answer = -1;
    if (__atomic_load_n(&answer, __ATOMIC_RELAXED) < 0) {
        unsigned last_leaf, eax, ebx, ecx, edx;
        __asm__ volatile("cpuid" : "=a"(last_leaf), "=b"(ebx), "=c"(ecx), "=d"(edx) : "a"(7), "c"(0));
        __asm__ volatile("cpuid" : "=a"(eax), "=b"(ebx), "=c"(ecx), "=d"(edx) : "a"(7), "c"(1));
        __atomic_store_n(&answer, last_leaf >= 1 && (eax >> 4 & 1), __ATOMIC_RELAXED);
    }
    return __atomic_load_n(&answer, __ATOMIC_RELAXED) > 0;
}

/* sum plus the products of the low and of the high halves, wrapping around. */
INLINE ivec halves_dot(ivec a, ivec b, ivec sum, int fused)
{
    ivec products;
    (void)fused;
#if __GNUC__ >= 11 || __clang_major__ >= 12 /* the assemblers of older ones do not know it */
    if (fused)
        __asm__ volatile("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
    else
#endif
        __asm__("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    return sum;
}

/* Like the _n forms, for values that lie in memory as bytes. A store keeps each lane's lowest. */
INLINE ivec ivec_load_uint8(const uint8_t *p, int n)
{
    int64_t bytes = 0;
    if (n == LANES)
        memcpy(&bytes, p, LANES);
    else
        for (int i = 0; i < n; i++)
            bytes |= (int64_t)p[i] << 8 * i;
    return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
}
INLINE void ivec_store_uint8(uint8_t *p, ivec v, int n)
{
    const ivec lowest = _mm256_shuffle_epi8(v, ivec_splat(0x0c080400));
    const int64_t bytes = _mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(lowest), _mm256_extracti128_si256(lowest, 1)));
    if (n == LANES)
        memcpy(p, &bytes, LANES);
    else
        for (int i = 0; i < n; i++)
            p[i] = (uint8_t)(bytes >> 8 * i);
}

static inline vec_bytes bytes_max(vec_bytes a, vec_bytes b) { return (vec_bytes)_mm256_max_epu8((ivec)a, (ivec)b); }

/* vec_to_byte of one to four vectors, in order. NaN, like any value that is too large, converts to the lowest integer. */
INLINE vec_bytes bytes_of(const vec *v, int count)
{
    ivec whole[4];
    UNROLL for (int i = 0; i < 4; i++)
        whole[i] = _mm256_cvtps_epi32(vec_smaller(v[i % count], vec_splat(255)));
    const ivec bytes = _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
    return (vec_bytes)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* Each lane's entry in a table of 256. A shuffle has 16, and gives zero where the highest bit of a lane is set. */
static inline vec_bytes bytes_look_up(vec_bytes v, const uint8_t *table)
{
    ivec found = ivec_splat(0);
    UNROLL for (int i = 0; i < 16; i++, v -= 16) {
        const ivec part = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + i));
        found |= _mm256_shuffle_epi8(part, _mm256_adds_epu8((ivec)v, _mm256_set1_epi8(0x70)));
    }
    return (vec_bytes)found;
}

/* Stores that many vectors of words. Word i holds lane i of each of four rows. */
INLINE void weave_bytes(int32_t *words, const vec_bytes *rows, int vectors)
{
    ivec r[4];
    UNROLL for (int i = 0; i < 4; i++)
        r[i] = _mm256_permutevar8x32_epi32((ivec)rows[i], _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    UNROLL for (int v = 0; v < vectors; v++) {
        const ivec ab = v < 2 ? _mm256_unpacklo_epi8(r[0], r[1]) : _mm256_unpackhi_epi8(r[0], r[1]);
        const ivec cd = v < 2 ? _mm256_unpacklo_epi8(r[2], r[3]) : _mm256_unpackhi_epi8(r[2], r[3]);
        ivec_store(words + v * LANES, v % 2 ? _mm256_unpackhi_epi16(ab, cd) : _mm256_unpacklo_epi16(ab, cd));
    }
}

/* Bytes as 16-bit integers: n of them, at most twice LANES. */
INLINE vec_halves halves_load_uint8(const uint8_t *p, int n)
{
    return (vec_halves)_mm256_cvtepu8_epi16(n == 16 ? _mm_loadu_si128((const __m128i *)p) : _mm256_castsi256_si128((ivec)bytes_load_n(p, n)));
}

/* sum plus the four products of a's unsigned bytes with b's signed ones, wrapping around. */
INLINE ivec bytes_dot(ivec a, ivec b, ivec sum, int fused)
{
    (void)fused;
#if __GNUC__ >= 11 || __clang_major__ >= 12
    if (fused)
        __asm__ volatile("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
    else
#endif
        sum = widened_dot(a, b, sum);
    return sum;
}
