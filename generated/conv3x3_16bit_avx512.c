/* kernel: Conv2d(64, 64, 3, padding=1, activation='relu'), precision='16bit'
 *
 * Written by layergen for AVX-512: 32 registers of 16 floats.
 *
 *   input0   float[1][56][56][64], in NHWC order
 *   output0  float[1][56][56][64], in NHWC order
 *
 * The call:
 *
 *   conv3x3_1x64x56x56_winograd
 *
 * 231,211,008 FLOPs, scheduled for 2 threads. Any other number gives the same result.
 * Bytes: 513,856 of packed weights, 0 of arena, 286,080 of scratch for each thread.
 */
#include <stddef.h>
#include <stdint.h>
#ifdef __x86_64__

typedef struct { ptrdiff_t first, last; } range; /* up to, but without, last */
typedef struct { int member, size; } team_t;
static range share(ptrdiff_t units, team_t team); /* this thread's part; none, once the team has let it go */
static uint64_t flush_subnormals(void);
static void restore_float_mode(uint64_t mode);
static void conv3x3_1x64x56x56_winograd(const float *, float *, const float *, float *, range);

/* One thread's part of the forward pass: it is number `member` in a team of `size`. */
void kernel_run_avx512(const char *packed, const float *input0, float *output0, char *arena, int member, int size)
{
    const team_t team = {member, size};
    const ptrdiff_t tensor_bytes = 0, scratch_bytes = 286080;
    char *const scratch = arena + tensor_bytes + member * scratch_bytes; /* this thread's own */
    const uint64_t callers_mode = flush_subnormals();

    /* Conv2d(64, 64, 3, padding=1, activation='relu'): 1x64x56x56 -> 1x64x56x56 */
    conv3x3_1x64x56x56_winograd(input0, output0, (const float *)packed, (float *)scratch, share(14, team));

    restore_float_mode(callers_mode);
}

/* What kernel_avx512.c is written in, as AVX-512 spells it. */

/* Fast math would drop the tests for NaN and infinity, and undo steps whose rounding matters. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \
    || (defined(__GCC_IEC_559) && !__GCC_IEC_559 && !defined(__STRICT_ANSI__) \
        && (defined(__x86_64__) || defined(__aarch64__)))
#error "-ffast-math, -Ofast and their parts give wrong results here: NaN, infinity and rounding matter. Add -fno-fast-math"
#elif defined(__clang__) && defined(__x86_64__) && __clang_major__ >= 14 /* no macro tells, but it refuses this: */
#pragma float_control(except, on, push) /* parts of -ffast-math give wrong results here. Add -fno-fast-math */
#pragma float_control(pop)
#endif

#include <immintrin.h>
#include <math.h>
#include <string.h>

static inline range share(ptrdiff_t units, team_t team)
{
    if (team.member >= team.size)
        return (range){0, 0};
    return (range){units * team.member / team.size, units * (team.member + 1) / team.size};
}

/* The instruction set is named here, so the compiler needs no flag for it. */
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma")
#endif

#define STEP static __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* some counts are constant only where a function is inlined */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
typedef __m512 vec;
typedef __m512i ivec;
typedef __mmask16 vec_mask;
enum { LANES = 16 };
static inline vec vec_zero(void) { return _mm512_setzero_ps(); }
static inline vec vec_splat(float x) { return _mm512_set1_ps(x); }
static inline vec vec_load(const float *p) { return _mm512_loadu_ps(p); }
static inline void vec_store(float *p, vec v) { _mm512_storeu_ps(p, v); }
static inline float vec_first(vec v) { return _mm512_cvtss_f32(v); }
static inline ivec ivec_splat(int32_t x) { return _mm512_set1_epi32(x); }
static inline ivec ivec_load(const int32_t *p) { return _mm512_loadu_si512(p); }

/* Sums and products wrap around. */
static inline ivec ivec_add(ivec a, ivec b) { return _mm512_add_epi32(a, b); }

/* The lanes from first up to last, both 0 to LANES. */
static inline vec_mask vec_lanes(int first, int last) { return (vec_mask)(((1u << last) - 1) & -(1u << first)); }

static inline vec_mask vec_greater(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
static inline vec_mask mask_or(vec_mask a, vec_mask b) { return _kor_mask16(a, b); }
static inline int mask_any(vec_mask mask) { return mask != 0; }
static inline int vec_all_finite(vec v) { return !_mm512_fpclass_ps_mask(v, 0x99); } /* NaNs and infinities */

/* Bit i is set if the mask has lane i. */
static inline unsigned mask_bits(vec_mask mask) { return mask; }

static inline vec vec_select(vec_mask mask, vec then, vec otherwise)
{
    return _mm512_mask_mov_ps(otherwise, mask, then);
}

/* Whether the compiler can tell that the condition holds. It chooses between two ways that are both right. */
#define known(condition) (__builtin_constant_p(condition) && (condition))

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

static inline vec vec_add(vec a, vec b) { return _mm512_add_ps(a, b); }
static inline vec vec_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
static inline vec vec_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
static inline vec vec_div(vec a, vec b) { return _mm512_div_ps(a, b); }
static inline vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
static inline vec vec_abs(vec x) { return _mm512_abs_ps(x); }
static inline vec vec_floor(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }

/* a * b + c, and c - a * b. */
static inline vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }

/* b if it beats a, else a: so a wins ties, a NaN in a stays and a NaN in b is skipped. */
static inline vec vec_larger(vec a, vec b) { return _mm512_max_ps(b, a); }

/* |x| if that beats peak, which is not negative. A quiet NaN in x is skipped. */
static inline vec vec_peak(vec peak, vec x) { return _mm512_range_ps(peak, x, 0x0b); }

/* NaN if either is; else b if it beats a, else a. */
static inline vec vec_max(vec a, vec b) { return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }
static inline vec vec_min(vec a, vec b) { return _mm512_mask_min_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
}

static inline vec vec_odd(vec a, vec b)
{
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31), b);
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

static inline float vec_sum_lanes(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_add(v, vec_swap(v, half));
    return vec_first(v);
}

typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));

static inline void restore_float_mode(uint64_t mode)
{
#if defined(__x86_64__)
    const uint32_t csr = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(csr) : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#else
    (void)mode;
#endif
}

/* Makes this thread treat subnormals as zero, and returns the mode to restore. */
static inline uint64_t flush_subnormals(void)
{
#if defined(__x86_64__)
    uint32_t before;
    __asm__ volatile("stmxcsr %0" : "=m"(before));
    restore_float_mode(before | 1 << 15 | 1 << 6); /* flush to zero, denormals are zero */
#elif defined(__aarch64__)
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    restore_float_mode(before | 1 << 24); /* flush to zero */
#else
    const uint64_t before = 0;
#endif
    return before;
}

/* Weights are scaled up before they are transformed, and outputs down again, so that no product underflows. */
#define WEIGHT_SCALE 0x1p24f

/* How windows lie along one axis of an image. Neighbours in a tile are step outputs apart. */
typedef struct { ptrdiff_t kernel, stride, dilation, pad, size, pitch, step; } window_axis;

/* Windows over one group's channels, which lie pitch floats apart. */
typedef struct { window_axis y, x; ptrdiff_t channels, pitch; } windows;

/* Fills every lane with the largest. */
INLINE vec vec_loudest(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_larger(v, vec_swap(v, half));
    return v;
}

static inline ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t greater(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* n, held to 0 to LANES. */
static inline int lane_count(ptrdiff_t n) { return (int)greater(0, lesser(n, LANES)); }

/* In each lane, the largest |x| among one pixel's channels that fall to it. */
INLINE vec pixel_peaks(const windows *w, const float *pixel, vec peaks)
{
    for (ptrdiff_t c = 0; c < w->channels; c += LANES)
        peaks = vec_peak(peaks, vec_load_n(pixel + c, w->channels % LANES ? lane_count(w->channels - c) : LANES));
    return peaks;
}

/* p + floats, where that may lie outside the array: for masked loads and prefetches. */
static inline float *displaced(const float *p, ptrdiff_t floats)
{
    return (float *)((uintptr_t)p + (uintptr_t)floats * sizeof(float));
}

/* The largest |x| in all of a tile's windows. */
INLINE vec tile_peaks(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t height,
    ptrdiff_t width)
{
    const ptrdiff_t top = oy * w->y.stride - w->y.pad, bottom = top
        + ((height - 1) * w->y.stride + w->y.kernel) * w->y.step;
    const ptrdiff_t left = ox * w->x.stride - w->x.pad, right = left
        + ((width - 1) * w->x.stride + w->x.kernel) * w->x.step;
    vec peaks = vec_zero();
    for (ptrdiff_t iy = top; iy < lesser(bottom, w->y.size); iy += w->y.step)
        for (ptrdiff_t ix = left; ix < lesser(right, w->x.size); ix += w->x.step)
            if (iy >= 0 && ix >= 0)
                peaks = pixel_peaks(w, displaced(image, iy * w->y.pitch + ix * w->x.pitch), peaks);
    return vec_loudest(peaks);
}

/* What a filter does to the rounding errors of Winograd's transforms. */
typedef struct {
    float norm;    /* L2 */
    float density; /* L1 over L2: 1 for a single weight, and more the more of them there are */
    float gain;    /* how many times the usual error an output may have, beside the inputs that count towards it */
} filter_traits;

static filter_traits traits_of(const float *filter, ptrdiff_t channels, ptrdiff_t taps)
{
    double squares = 0, sizes = 0, summed = 0, if_equal = 0, gain = 1;
    for (ptrdiff_t tap = 0; tap < taps; tap++) {
        double tap_sum = 0, tap_squares = 0, count = 0;
        for (ptrdiff_t c = 0; c < channels; c++) {
            const double weight = filter[c * taps + tap];
            tap_sum += weight, tap_squares += weight * weight, sizes += fabs(weight), count += weight != 0;
        }
        squares += tap_squares, summed += tap_sum * tap_sum, if_equal += count * tap_squares;
        gain = count ? gain : 3; /* through an empty tap, a bright edge brings nothing but error */
    }
    if (squares == 0)
        return (filter_traits){0, INFINITY, 1};
    /* Where weights are much alike along the channels, the errors of like channels add up. */
    gain = fmax(gain, sqrt(summed / squares) * (2 * summed / if_equal - 1));
    return (filter_traits){(float)sqrt(squares), (float)(sizes / sqrt(squares)), (float)gain};
}

/* So that an input and a weight can be added in 16 bits, for pairing. */
#define LARGEST_HALF 16383.0f

/* The longest scaled filter that no row can overflow with. Rounding may lengthen both a little. */
#define FILTER_NORM (0.99f * 0x1p31f / (LARGEST_HALF * sqrtf(LANES)))

/* A filter's level is this much too large, and a row's too small, so that both are normal floats. */
#define LEVEL_SHIFT 0x1p14f

/* The range of a row's squares that can be scaled. */
#define LEAST_SQUARES 0x1p-100f
#define MOST_SQUARES 0x1p100f

typedef uint16_t vec_halves __attribute__((vector_size(sizeof(vec))));
static inline ivec ivec_zero(void) { return ivec_splat(0); }
static inline ivec ivec_sub(ivec a, ivec b) { return (ivec)((vec_bits)a - (vec_bits)b); }
static inline void ivec_store(int32_t *p, ivec v) { memcpy(p, &v, sizeof v); }
static inline ivec halves_add(ivec a, ivec b) { return (ivec)((vec_halves)a + (vec_halves)b); }

/* The last place of 1.5 * 2^23 is worth one, so adding it leaves a small number, rounded, in the lowest bits. */
INLINE ivec round_to_halves(vec low, vec high, vec scale)
{
    const vec big = vec_splat(0x1.8p23f);
    return join_halves((ivec)vec_fma(low, scale, big), (ivec)vec_fma(high, scale, big));
}

enum { MOST_ROWS = 64 }; /* that are scaled together, and points in a patch */
enum { BY_SUM, BY_MAX, BY_INTEGER_SUM };

/* Lane i combines all the lanes of v[i], for count vectors, at most LANES. It overwrites them. */
INLINE vec combine_lanes(vec *v, int count, int how)
{
    UNROLL for (int step = 0; step < __builtin_ctz(LANES); step++) {
        const int last = (count - 1) >> step;
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            if (2 * i > last)
                continue;
            const vec a = v[2 * i], b = v[2 * i + (2 * i < last)], even = vec_even(a, b), odd = vec_odd(a, b);
            v[i] = how == BY_SUM ? vec_add(even, odd) : how == BY_MAX ? max_of_sizes(even, odd)
                : (vec)ivec_add((ivec)even, (ivec)odd);
        }
    }
    return v[0];
}

/* The same for up to MOST_ROWS vectors, into whole vectors at `results`. */
INLINE void combine_each(vec *v, int count, int how, void *results)
{
    for (int first = 0; first < count; first += LANES) {
        const vec result = first + LANES <= count ? combine_lanes(v + first, LANES, how)
            : combine_lanes(v + first, count % LANES, how);
        memcpy((float *)results + first, &result, sizeof result);
    }
}

/* A row's terms are cut into two segments, which become the low and the high halves. A paired row has four. */
static inline ptrdiff_t segment_of(ptrdiff_t terms, int paired) { return paired ? (terms + 3) / 4 : (terms + 1) / 2; }

/* The vector from term k of one segment of a row, with zeros past its end. */
INLINE vec load_segment(const float *row, ptrdiff_t terms, ptrdiff_t segment, int index, ptrdiff_t k)
{
    const ptrdiff_t length = lesser(segment, terms - index * segment);
    return vec_load_n(displaced(row, index * segment + k), length == segment && segment % LANES == 0 ? LANES
        : lane_count(length - k));
}

/* The scales of rows in which no value's square, nor a LANESth of all their squares, is over `squares`. It stores their
 * levels, and notes which are zero, or too small or too large to scale: their level is zero. NaN gives a NaN level. */
INLINE vec scales_for(vec squares, float *levels, unsigned *extreme)
{
    const vec least = vec_splat(LEAST_SQUARES), root = vec_sqrt(max_of_sizes(squares, least));
    const vec_mask outside = mask_or(vec_greater(least, squares), vec_greater(squares, vec_splat(MOST_SQUARES)));
    vec_store(levels, vec_select(outside, vec_zero(), vec_mul(root, vec_splat(1 / LARGEST_HALF / LEVEL_SHIFT))));
    *extreme = mask_bits(outside);
    return vec_div(vec_splat(LARGEST_HALF), root);
}

/* The squares of count floats, summed in each lane. */
INLINE vec squares_of(const float *row, ptrdiff_t count)
{
    const ptrdiff_t whole = count - count % (2 * LANES);
    vec even = vec_zero(), odd = vec_zero();
    for (ptrdiff_t k = 0; k < whole; k += 2 * LANES) {
        const vec first = vec_load(row + k), second = vec_load(row + k + LANES);
        even = vec_fma(first, first, even);
        odd = vec_fma(second, second, odd);
    }
    UNROLL for (ptrdiff_t k = whole; k < count; k += LANES) {
        const vec last = vec_load_n(row + k, lane_count(count - k));
        even = vec_fma(last, last, even);
    }
    return whole ? vec_add(even, odd) : even;
}

/* Scales count rows to pitch apart, and stores whole vectors of their levels. A paired row's second
 * half starts at a whole vector, and its cross sum is what pairing adds.
 * Returns a bit for each row whose level is zero. */
INLINE uint64_t scale_rows(const float *const *rows, int count, ptrdiff_t terms, int paired, int32_t *scaled,
    ptrdiff_t pitch,
    float *levels, int32_t *crosses)
{
    /* One lane's squares bound both the largest value and the norm. */
    vec each[MOST_ROWS];
    _Alignas(vec) float scales[MOST_ROWS];
    uint64_t extreme = 0;
    for (int i = 0; i < count; i++)
        each[i] = squares_of(rows[i], terms);
    combine_each(each, count, BY_MAX, scales);
    for (int i = 0; i < count; i += LANES) {
        unsigned bits;
        vec_store(scales + i, scales_for(vec_load(scales + i), levels + i, &bits));
        extreme |= (uint64_t)bits << i;
    }

    const ptrdiff_t segment = segment_of(terms, paired), half = (segment + LANES - 1) / LANES * LANES;
    for (int i = 0; i < count; i++) {
        const float *row = rows[i];
        const vec scale = vec_splat(scales[i]);
        ivec cross = ivec_zero();
        for (ptrdiff_t k = 0; k < segment; k += LANES) {
            const ivec first = round_to_halves(load_segment(row, terms, segment, 0, k),
                load_segment(row, terms, segment, 1, k), scale);
            ivec_store(scaled + i * pitch + k, first);
            if (paired) {
                const ivec second = round_to_halves(load_segment(row, terms, segment, 2, k),
                    load_segment(row, terms, segment, 3, k), scale);
                ivec_store(scaled + i * pitch + half + k, second);
                cross = halves_dot(first, second, cross, 0);
            }
        }
        each[i] = (vec)cross;
    }
    if (paired)
        combine_each(each, count, BY_INTEGER_SUM, crosses);
    return extreme & UINT64_MAX >> (MOST_ROWS - count);
}

/* Gives one term of a vector of filters, at each of Winograd's points or at just one. */
typedef void filter_terms(const float *filters, ptrdiff_t width, ptrdiff_t term, vec *values);

/* Scales some terms of a vector of filters into a column of a panel whose rows are width long: their levels, their
 * cross sums,
 * and then the halves in the order of scale_rows. Each point has a panel, pitch after the one before. */
INLINE void scale_filters(filter_terms *load, const float *filters, ptrdiff_t filters_width, int points,
    ptrdiff_t first, ptrdiff_t terms, int paired,
    int32_t *column, ptrdiff_t width, ptrdiff_t pitch)
{
    vec values[4][MOST_ROWS], peaks[MOST_ROWS], scales[MOST_ROWS];
    for (int p = 0; p < points; p++)
        peaks[p] = vec_splat(0x1p-126f), scales[p] = vec_zero();
    for (ptrdiff_t term = 0; term < terms; term++) {
        load(filters, filters_width, first + term, values[0]);
        for (int p = 0; p < points; p++) { /* the squares, in units of the largest so far */
            const vec peak = vec_max(peaks[p], vec_abs(values[0][p]));
            const vec kept = vec_div(peaks[p], peak), ratio = vec_div(values[0][p], peak);
            scales[p] = vec_fma(ratio, ratio, vec_mul(scales[p], vec_mul(kept, kept)));
            peaks[p] = peak;
        }
    }
    for (int p = 0; p < points; p++) { /* a whole scale leaves equal weights exact */
        scales[p] = vec_floor(vec_min(vec_splat(LARGEST_HALF), vec_div(vec_splat(FILTER_NORM), vec_sqrt(scales[p]))));
        ivec_store(column + p * pitch, (ivec)vec_mul(peaks[p], vec_div(vec_splat(LEVEL_SHIFT), scales[p])));
        ivec_store(column + p * pitch + width, ivec_zero());
    }
    const ptrdiff_t segment = segment_of(terms, paired);
    for (ptrdiff_t k = 0; k < segment; k++) {
        for (int index = 0; index < 2 << paired; index++) {
            const ptrdiff_t term = index * segment + k;
            load(filters, filters_width, first + lesser(term, terms - 1), values[index]);
            for (int p = 0; p < points; p++)
                values[index][p] = term < terms ? vec_div(values[index][p], peaks[p]) : vec_zero();
        }
        for (int p = 0; p < points; p++) {
            int32_t *cross = column + p * pitch + width, *row = cross + (1 + (k << paired)) * width;
            ivec_store(row, round_to_halves(values[0][p], values[1][p], scales[p]));
            if (paired) {
                ivec_store(row + width, round_to_halves(values[2][p], values[3][p], scales[p]));
                ivec_store(cross, halves_dot(ivec_load(row), ivec_load(row + width), ivec_load(cross), 0));
            }
        }
    }
}

/* What a window's squares must reach, beside the variance of its output's error in units of a rounding's. */
#define QUIET_SQUARES 0.012f

/* Whether each window of a tile is large enough to bear the error that the levels of all its points bring to it.
 * The tile has height by width windows, at stride 1, and rows by columns points. The variance that a point adds to
 * output (i, j) is its level squared, times down[i][its row], times across[its column][j]. */
INLINE int bears_rounding(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t height,
    ptrdiff_t width, int rows,
    int columns, const float *levels, const float *down, const float *across, float gain)
{
    vec each[MOST_ROWS], by_lane = vec_zero();
    _Alignas(vec) float squares[MOST_ROWS], points[MOST_ROWS];
    for (ptrdiff_t i = 0, iy = oy - w->y.pad; i < rows; i++, iy += w->y.step)
        UNROLL for (ptrdiff_t j = 0; j < columns; j++) {
            const ptrdiff_t ix = ox - w->x.pad + j * w->x.step;
            const int inside = (size_t)iy < (size_t)w->y.size && (size_t)ix < (size_t)w->x.size;
            each[i * columns + j] = inside ?
                squares_of(displaced(image, iy * w->y.pitch + ix * w->x.pitch), w->channels) : vec_zero();
            by_lane = vec_add(by_lane, each[i * columns + j]);
        }
    combine_each(each, rows * columns, BY_SUM, squares);
    const float total = vec_sum_lanes(by_lane);
    if (!(total > 0x1p-54f && total < 0x1p76f)) /* only zeros are safe */
        return total == 0 && !mask_any(vec_greater(tile_peaks(w, image, oy, ox, height, width), vec_zero()));
    /* A level follows the fullest lane. The weights' rounding meets all lanes, and is finer the fewer lanes there
     * are. */
    const float quiet_squares = QUIET_SQUARES * gain * (1 + total / vec_first(vec_loudest(by_lane)) * (LANES / 64.0f));
    for (int p = 0; p < rows * columns; p += LANES) {
        const vec root = vec_mul(vec_load(levels + p), vec_splat(LARGEST_HALF * LEVEL_SHIFT));
        vec_store(points + p, vec_fma(root, root, vec_splat(LEAST_SQUARES))); /* a level of zero may hide that much */
    }
    int quiet = 0;
    for (ptrdiff_t j = 0; j < width; j += LANES) {
        const int lanes = lane_count(width - j);
        for (int p = 0; p < rows; p++) {
            each[p] = vec_zero();
            UNROLL for (int q = 0; q < columns; q++)
                each[p] = vec_fma(vec_splat(points[p * columns + q]),
                    vec_load_n(across + q * (columns - w->x.kernel + 1) + j, lanes), each[p]);
        }
        for (ptrdiff_t i = 0; i < height; i++) {
            vec sums = vec_zero(), variance = vec_zero();
            UNROLL for (int p = 0; p < rows; p++)
                variance = vec_fma(vec_splat(down[i * rows + p]), each[p], variance);
            UNROLL for (ptrdiff_t ky = 0; ky < w->y.kernel; ky++)
                UNROLL for (ptrdiff_t kx = 0; kx < w->x.kernel; kx++)
                    sums = vec_add(sums, vec_load_n(squares + (i + ky) * columns + j + kx, lanes));
            quiet |= mask_any(vec_greater(vec_mul(variance, vec_splat(quiet_squares)), sums));
        }
    }
    return !quiet;
}

/* x held to a bound, which is not NaN. A NaN in x stays; where x and the bound are both zeros, it is either. */
static inline vec vec_at_least(vec x, vec low) { return vec_larger(x, low); }

static inline vec vec_relu(vec x) { return vec_at_least(x, vec_zero()); }

/* Fills a row of width floats with count values that lie stride apart, then zeros. Without values it is all zeros. */
static void pack_row(float *row, ptrdiff_t width, const float *values, ptrdiff_t count, ptrdiff_t stride)
{
    for (ptrdiff_t i = 0; i < width; i++)
        row[i] = values && i < count ? values[i * stride] : 0.0f;
}

/* p, in a form that the compiler cannot see through. Windows overlap, and it would otherwise keep the cells that they
 * share, in registers that the sums need. */
INLINE const float *afresh(const float *p)
{
    __asm__("" : "+r"(p));
    return p;
}

static inline vec vec_scale_add(float factor, vec x, vec sum) { return vec_fma(vec_splat(factor), x, sum); }
static inline void vec_store_or_add(float *p, vec v, int add) { vec_store(p, add ? vec_add(vec_load(p), v) : v); }
#pragma GCC diagnostic pop

/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x64x56x56_winograd
 * Winograd F(4x5, 3x3), blocks of 24 tiles, 12 tiles by 32 channels in registers, paired 16-bit products
 *
 * Winograd's minimal filtering takes a patch of the input and the filter to their values at a grid of points. There
 * the convolution is one product per point, summed over channels: a matrix multiplication. A last transform turns
 * the products into a tile of outputs. A stride splits the input into phases, which act as further channels.
 *
 * The transforms spread rounding errors, NaN and infinity over a whole tile. So a tile is computed by definition if
 * one of its windows holds nothing near the size of its patch, or if its outputs cancel or are not finite.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_H 56                    /* rows of the input */
#define IN_W 56                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 3584                /* elements between rows of the input */
#define IN_PIXEL 64                /* elements between pixels of the input */
#define OUT_C 64                   /* channels of the output */
#define OUT_H 56                   /* rows of the output */
#define OUT_W 56                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 3584               /* elements between rows of the output */
#define OUT_PIXEL 64               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 64                /* input channels in a group */
#define READ_H 56                  /* input rows that some window reads */
#define READ_W 56                  /* input columns that some window reads */
#define CHUNK 64                   /* terms or channels that are summed in registers */
#define TILE_H 4                   /* output rows in a tile */
#define TILE_W 5                   /* output columns in a tile */
#define POINTS_H 6                 /* points down a tile */
#define POINTS_W 7                 /* points across a tile */
#define TILES_H 14                 /* tiles down an image */
#define TILES_W 12                 /* tiles across an image */
#define TILES 168                  /* tiles in all */
#define UNIT_TILES 12              /* tiles in a unit */
#define REGISTER_TILES 12          /* tiles that are multiplied at once */
#define BLOCK 24                   /* tiles that share one pass over the weights */
#define RUN 64                     /* neighbouring floats that are transformed together */
#define INPUT_PITCH 784            /* floats between points of the transformed input */
#define PRODUCT_PITCH 784          /* floats between points of the products */
#define PANELS 2                   /* panels of output channels */
#define PANEL_C 32                 /* output channels in a full panel */
#define PANEL_ROWS 1428            /* rows of transformed weights in a panel */
#define FILTER 576                 /* weights in a filter */
#define PRODUCTS 32928             /* where the products start in scratch */
#define GROUP_WIDTH 64             /* a group's output channels, in whole vectors */
#define PLAIN_PIXELS 5             /* in the register tile that computes by definition */
#define PLAIN_VECTORS 2
#define PLAIN 208                  /* where the plain weights start */
#define TRANSFORMED 37072          /* where the transformed weights start */
#define TERMS 64                   /* of a sum */
#define PAIRED 1                   /* whether two products share a multiplication */
#define STEPS 16                   /* of a register tile, for one sum */
#define HALF 16                    /* words between the halves of a paired row */
#define PITCH 32                   /* words between scaled rows */
#define SCALED_ROWS 34             /* rows that scaled filters take in a panel */
#define LEVELS 65856               /* where the rows' levels start in scratch */
#define CROSSES 67008              /* where the rows' cross sums start in scratch */
#define UNSCALED 68160             /* where one tile's points lie in scratch, before they are scaled */
#define LEVEL_PITCH 48             /* floats between the levels of two tiles */
#define UNSCALED_PITCH 80          /* floats between those points */

/* A position in the output. */
typedef struct { float *y; } cursor;

INLINE cursor move(cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

static inline vec activate(vec sum)
{
    return vec_relu(sum);
}

/* Stores the first lanes of a finished vector, that far from the cursor. */
INLINE void finish(cursor at, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox, vec sum, int lanes)
{
    at = move(at, 0, oc, oy, ox);
    vec_store_n(at.y, activate(sum), lanes);
}

/* F(4, 3): from a filter's taps to their values at the points 0.6875, -0.6875, 1.5, -1.5, 0.0 and infinity. */
INLINE void filter_to_points_down(const vec d[3], vec t[6])
{
    const vec even0 = vec_scale_add(-0.2813187f, d[2], vec_mul(vec_splat(-0.59518665f), d[0]));
    t[0] = vec_scale_add(-0.4091908f, d[1], even0);
    t[1] = vec_scale_add(0.4091908f, d[1], even0);
    const vec even1 = vec_scale_add(0.2813187f, d[2], vec_mul(vec_splat(0.12503053f), d[0]));
    t[2] = vec_scale_add(0.18754579f, d[1], even1);
    t[3] = vec_scale_add(-0.18754579f, d[1], even1);
    t[4] = vec_mul(vec_splat(0.9403122f), d[0]);
    t[5] = d[2];
}

/* From neighbouring inputs to their values at the points. Points a and -a share two halves. */
INLINE void to_points_down(const vec d[6], vec t[6])
{
    const vec low0 = vec_scale_add(-2.25f, d[1], d[3]);
    const vec high0 = vec_scale_add(-2.25f, d[2], d[4]);
    t[0] = vec_scale_add(0.6875f, low0, high0);
    t[1] = vec_scale_add(-0.6875f, low0, high0);
    const vec low1 = vec_scale_add(-0.47265625f, d[1], d[3]);
    const vec high1 = vec_scale_add(-0.47265625f, d[2], d[4]);
    t[2] = vec_scale_add(1.5f, low1, high1);
    t[3] = vec_scale_add(-1.5f, low1, high1);
    t[4] = vec_scale_add(-2.7226562f, d[2], vec_scale_add(1.0634766f, d[0], d[4]));
    t[5] = vec_scale_add(-2.7226562f, d[3], vec_scale_add(1.0634766f, d[1], d[5]));
}

/* From the products at the points to neighbouring outputs. */
INLINE void from_points_down(const vec d[6], vec t[4])
{
    const vec sum0 = vec_add(d[0], d[1]);
    const vec gap0 = vec_sub(d[0], d[1]);
    const vec sum1 = vec_add(d[2], d[3]);
    const vec gap1 = vec_sub(d[2], d[3]);
    t[0] = vec_add(vec_add(sum0, sum1), d[4]);
    t[1] = vec_scale_add(1.5f, gap1, vec_mul(vec_splat(0.6875f), gap0));
    t[2] = vec_scale_add(2.25f, sum1, vec_mul(vec_splat(0.47265625f), sum0));
    t[3] = vec_scale_add(3.375f, gap1, vec_scale_add(0.32495117f, gap0, d[5]));
}

/* F(5, 3): from a filter's taps to their values at the points 0.1875, -0.1875, 0.875, -0.875, 2, -2 and infinity. */
INLINE void filter_to_points_across(const vec d[3], vec t[7])
{
    const vec even0 = vec_scale_add(0.032370064f, d[2], vec_mul(vec_splat(0.9207485f), d[0]));
    t[0] = vec_scale_add(0.17264034f, d[1], even0);
    t[1] = vec_sub(vec_mul(vec_splat(0.17264034f), d[1]), even0);
    const vec even1 = vec_scale_add(-0.18517658f, d[2], vec_mul(vec_splat(-0.24186328f), d[0]));
    t[2] = vec_scale_add(-0.21163037f, d[1], even1);
    t[3] = vec_sub(vec_mul(vec_splat(-0.21163037f), d[1]), even1);
    const vec even2 = vec_scale_add(0.07798006f, d[2], vec_mul(vec_splat(0.019495014f), d[0]));
    t[4] = vec_scale_add(0.03899003f, d[1], even2);
    t[5] = vec_sub(vec_mul(vec_splat(0.03899003f), d[1]), even2);
    t[6] = d[2];
}

/* From neighbouring inputs to their values at the points. Points a and -a share two halves. */
INLINE void to_points_across(const vec d[7], vec t[7])
{
    const vec low0 = vec_scale_add(-4.765625f, d[2], vec_scale_add(3.0625f, d[0], d[4]));
    const vec high0 = vec_scale_add(-4.765625f, d[3], vec_scale_add(3.0625f, d[1], d[5]));
    t[0] = vec_scale_add(0.1875f, low0, high0);
    t[1] = vec_scale_add(-0.1875f, low0, high0);
    const vec low1 = vec_scale_add(-4.0351562f, d[2], vec_scale_add(0.140625f, d[0], d[4]));
    const vec high1 = vec_scale_add(-4.0351562f, d[3], vec_scale_add(0.140625f, d[1], d[5]));
    t[2] = vec_scale_add(0.875f, low1, high1);
    t[3] = vec_scale_add(-0.875f, low1, high1);
    const vec low2 = vec_scale_add(-0.80078125f, d[2], vec_scale_add(0.026916504f, d[0], d[4]));
    const vec high2 = vec_scale_add(-0.80078125f, d[3], vec_scale_add(0.026916504f, d[1], d[5]));
    t[4] = vec_scale_add(2.0f, low2, high2);
    t[5] = vec_scale_add(-2.0f, low2, high2);
    t[6] = vec_scale_add(-4.8007812f, d[4], vec_scale_add(3.2300415f, d[2], vec_scale_add(-0.107666016f, d[0], d[6])));
}

/* From the products at the points to neighbouring outputs. */
INLINE void from_points_across(const vec d[7], vec t[5])
{
    const vec sum0 = vec_add(d[0], d[1]);
    const vec gap0 = vec_sub(d[0], d[1]);
    const vec sum1 = vec_add(d[2], d[3]);
    const vec gap1 = vec_sub(d[2], d[3]);
    const vec sum2 = vec_add(d[4], d[5]);
    const vec gap2 = vec_sub(d[4], d[5]);
    t[0] = vec_add(vec_add(sum0, sum1), sum2);
    t[1] = vec_scale_add(2.0f, gap2, vec_scale_add(0.875f, gap1, vec_mul(vec_splat(0.1875f), gap0)));
    t[2] = vec_scale_add(4.0f, sum2, vec_scale_add(0.765625f, sum1, vec_mul(vec_splat(0.03515625f), sum0)));
    t[3] = vec_scale_add(8.0f, gap2, vec_scale_add(0.6699219f, gap1, vec_mul(vec_splat(0.006591797f), gap0)));
    t[4] = vec_scale_add(16.0f, sum2, vec_scale_add(0.58618164f, sum1, vec_scale_add(0.0012359619f, sum0, d[6])));
}

/* A panel's first output channel, how many it has, and where it lies among the channels rounded up to vectors. */
typedef struct { ptrdiff_t oc, channels, width, slot; } panel;

INLINE panel panel_at(ptrdiff_t index)
{
    const ptrdiff_t oc = index * PANEL_C;
    return (panel){oc, lesser(PANEL_C, OUT_C - oc), lesser(PANEL_C, GROUP_WIDTH - oc), oc};
}

/* One input channel of a vector of plain filters, at every point. */
static __attribute__((noinline)) void transform_weights(const float *plain, ptrdiff_t width, ptrdiff_t ic, vec *points)
{
    vec columns[3][POINTS_H], d[3], row[POINTS_W];
    UNROLL for (ptrdiff_t v = 0; v < 3; v++) {
        UNROLL for (ptrdiff_t u = 0; u < 3; u++) {
            const ptrdiff_t ky = u * STRIDE_H, kx = v * STRIDE_W;
            const float *tap = displaced(plain, ((ky * KERNEL_W + kx) * GROUP_IN + ic) * width);
            d[u] = vec_mul(vec_load(tap), vec_splat(WEIGHT_SCALE));
        }
        filter_to_points_down(d, columns[v]);
    }
    for (ptrdiff_t i = 0; i < POINTS_H; i++) {
        UNROLL for (ptrdiff_t v = 0; v < 3; v++)
            d[v] = columns[v][i];
        filter_to_points_across(d, row);
        for (ptrdiff_t j = 0; j < POINTS_W; j++) {
            points[i * POINTS_W + j] = row[j];
        }
    }
}

/* First come the filters' greatest gain and each vector of channels' bias. Then come the panels' plain weights, and
 * last their scaled ones. */
static void conv3x3_1x64x56x56_winograd_pack(const float *weight, const float *bias, float *packed)
{
    memset(packed, 0, PLAIN * sizeof(float));
    for (ptrdiff_t index = 0; index < PANELS; index++) {
        const panel panel = panel_at(index);
        for (ptrdiff_t c = 0; c < panel.channels; c++) {
            float *column = packed + LANES + (panel.slot + c / LANES * LANES) * 3 + c % LANES;
            column[0] = bias ? bias[panel.oc + c] : 0;
            const filter_traits filter = traits_of(weight + (panel.oc + c) * FILTER, GROUP_IN, KERNEL_H * KERNEL_W);
            packed[0] = filter.gain > packed[0] ? filter.gain : packed[0];
        }
        float *plain = packed + PLAIN + panel.slot * FILTER;
        for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++)
            for (ptrdiff_t tap = 0; tap < KERNEL_H * KERNEL_W; tap++)
                pack_row(plain + (tap * GROUP_IN + ic) * panel.width, panel.width,
                    weight + panel.oc * FILTER + ic * KERNEL_H * KERNEL_W + tap, panel.channels, FILTER);
        int32_t *scaled = (int32_t *)packed + TRANSFORMED + panel.slot * PANEL_ROWS;
        for (ptrdiff_t c = 0; c < panel.width; c += LANES)
            scale_filters(transform_weights, plain + c, panel.width, POINTS_H * POINTS_W, 0, TERMS, PAIRED, scaled + c,
                panel.width, SCALED_ROWS * panel.width);
    }
}

/* A tile's image, its first output, and its size inside the image. */
typedef struct { ptrdiff_t n, oy, ox, height, width; } corner;

INLINE corner corner_of(size_t tile)
{
    const ptrdiff_t n = tile / (TILES_H * TILES_W), ty = tile / TILES_W % TILES_H, tx = tile % TILES_W;
    const ptrdiff_t oy = ty * TILE_H, ox = tx * TILE_W;
    return (corner){n, oy, ox, lesser(TILE_H, OUT_H - oy), lesser(TILE_W, OUT_W - ox)};
}

/* Transforms the patch whose corner is input (top, left), for all its channels. What no window reads counts as 0. */
static void transform_input(const float *image, ptrdiff_t top, ptrdiff_t left, float *inputs)
{
    const int interior = left >= 0 && left + (POINTS_W - 1) < READ_W;
    for (ptrdiff_t c = 0; c < RUN; c += LANES) {
        const int lanes = LANES;
        vec rows[POINTS_H][POINTS_W], d[POINTS_W];
        for (ptrdiff_t i = 0; i < POINTS_H; i++) {
            const ptrdiff_t iy = top + i;
            const float *row = displaced(image, iy * IN_ROW + left * IN_PIXEL + c);
            if (iy < 0 || iy >= READ_H) {
                UNROLL for (ptrdiff_t j = 0; j < POINTS_W; j++)
                    d[j] = vec_zero();
            } else if (interior) {
                UNROLL for (ptrdiff_t j = 0; j < POINTS_W; j++)
                    d[j] = vec_load_n(row + j * IN_PIXEL, lanes);
            } else {
                UNROLL for (ptrdiff_t j = 0; j < POINTS_W; j++) {
                    const ptrdiff_t ix = left + j;
                    d[j] = ix >= 0 && ix < READ_W ? vec_load_n(displaced(row, j * IN_PIXEL), lanes) : vec_zero();
                }
            }
            to_points_across(d, rows[i]);
        }
        for (ptrdiff_t j = 0; j < POINTS_W; j++) {
            vec points[POINTS_H];
            UNROLL for (ptrdiff_t i = 0; i < POINTS_H; i++)
                d[i] = rows[i][j];
            to_points_down(d, points);
            UNROLL for (ptrdiff_t i = 0; i < POINTS_H; i++)
                vec_store(inputs + (i * POINTS_W + j) * UNSCALED_PITCH + c, points[i]);
        }
    }
}

static const windows shape = {
    .y = {KERNEL_H, STRIDE_H, DILATION_H, PAD_TOP, IN_H, IN_ROW, DILATION_H},
    .x = {KERNEL_W, STRIDE_W, DILATION_W, PAD_LEFT, IN_W, IN_PIXEL, DILATION_W},
    .channels = GROUP_IN, .pitch = 1,
};

/* Transforms and scales a tile of a block. Returns whether its windows can bear that. */
static int scale_input(const float *image, corner at, ptrdiff_t tile, float gain, float *scratch)
{
    static const float down[] = {0.20027481f, 0.20027481f, 0.043315418f, 0.043315418f, 0.29472902f, 0.0f, 0.09466115f,
        0.09466115f, 0.09745969f, 0.09745969f, 0.0f, 0.0f, 0.044742182f, 0.044742182f, 0.21928431f, 0.21928431f, 0.0f,
        0.0f, 0.021147672f, 0.021147672f, 0.4933897f, 0.4933897f, 0.0f, 0.33333334f};
    static const float across[] = {0.29287675f, 0.010296449f, 0.00036198454f, 1.2726018e-05f, 4.473991e-07f,
        0.29287675f, 0.010296449f, 0.00036198454f, 1.2726018e-05f, 4.473991e-07f, 0.04585854f, 0.035110444f,
        0.026881434f, 0.020581098f, 0.015757404f, 0.04585854f, 0.035110444f, 0.026881434f, 0.020581098f, 0.015757404f,
        0.002660389f, 0.010641556f, 0.042566225f, 0.1702649f, 0.6810596f, 0.002660389f, 0.010641556f, 0.042566225f,
        0.1702649f, 0.6810596f, 0.0f, 0.0f, 0.0f, 0.0f, 0.33333334f};
    transform_input(image, at.oy - PAD_TOP, at.ox - PAD_LEFT, scratch + UNSCALED);
    const float *rows[POINTS_H * POINTS_W];
    for (int point = 0; point < POINTS_H * POINTS_W; point++)
        rows[point] = scratch + UNSCALED + point * UNSCALED_PITCH;
    scale_rows(rows, POINTS_H * POINTS_W, TERMS, PAIRED, (int32_t *)scratch + tile * PITCH, INPUT_PITCH, scratch
        + LEVELS + tile * LEVEL_PITCH,
        (int32_t *)scratch + CROSSES + tile * LEVEL_PITCH);
    return bears_rounding(&shape, image, at.oy, at.ox, at.height, at.width, POINTS_H, POINTS_W, scratch + LEVELS
        + tile * LEVEL_PITCH, down, across, gain);
}

/* At one point, the products of REGISTER_TILES tiles with that many vectors of output channels. */
INLINE void register_tile(int vectors, const float *inputs, const float *weights, float *products, const float *levels)
{
    const int32_t *x = (const int32_t *)inputs, *w = (const int32_t *)weights, *crosses = (const int32_t *)levels
        + (CROSSES - LEVELS);
    ivec acc[12][2];
    UNROLL for (int s = 0; s < REGISTER_TILES; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = v < vectors - 1 ?
                ivec_sub(ivec_sub(ivec_zero(), ivec_load(w + (vectors + v) * LANES)),
                ivec_splat(crosses[s * LEVEL_PITCH])) : ivec_zero();
    const int has_fused = has_fused_dot();
    UNROLL for (int fused = 0; fused < 2; fused++) /* one loop for each kind of CPU */
        if (fused == has_fused)
            for (ptrdiff_t k = 0; k < STEPS; k++) {
                ivec w0[2], w1[2];
                UNROLL for (int v = 0; v < vectors; v++) {
                    w0[v] = ivec_load(w + (2 + 2 * k) * vectors * LANES + v * LANES);
                    w1[v] = ivec_load(w + (3 + 2 * k) * vectors * LANES + v * LANES);
                }
                UNROLL for (int s = 0; s < REGISTER_TILES; s++) {
                    const ivec a0 = ivec_splat(x[s * PITCH + k]), a1 = ivec_splat(x[s * PITCH + HALF + k]);
                    UNROLL for (int v = vectors - 1; v < vectors; v++)
                        acc[s][v] = halves_dot(a1, w1[v], halves_dot(a0, w0[v], acc[s][v], fused), fused);
                    UNROLL for (int v = 0; v < vectors - 1; v++)
                        acc[s][v] = halves_dot(halves_add(a0, w1[v]), halves_add(a1, w0[v]), acc[s][v], fused);
                }
            }
    UNROLL for (int s = 0; s < REGISTER_TILES; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            vec_store(products + s * PANEL_C + v * LANES,
                vec_mul(vec_mul(vec_of_ints(acc[s][v]), vec_splat(levels[s * LEVEL_PITCH])),
                (vec)ivec_load(w + v * LANES)));
}

/* A tile needs every register, and compilers spill some if it is inlined among other work. */
static __attribute__((noinline)) void multiply(const float *inputs, const float *w, float *products,
    const float *levels)
{
    register_tile(PANEL_C / LANES, inputs, w, products, levels);
}

/* Turns a tile's products for one vector of channels into outputs. Returns whether they can be trusted. */
static inline int transform_output(const float *products, const float *limits, cursor out,
    ptrdiff_t height, ptrdiff_t width, int lanes)
{
    vec columns[POINTS_W][TILE_H], d[POINTS_W], total = vec_zero();
    const vec bias = vec_load(limits);
    for (ptrdiff_t j = 0; j < POINTS_W; j++) {
        UNROLL for (ptrdiff_t i = 0; i < POINTS_H; i++)
            d[i] = vec_load(products + (i * POINTS_W + j) * PRODUCT_PITCH);
        from_points_down(d, columns[j]);
    }
    for (ptrdiff_t i = 0; i < height; i++) {
        vec sums[TILE_W], row_total = vec_zero();
        UNROLL for (ptrdiff_t j = 0; j < POINTS_W; j++)
            d[j] = columns[j][i];
        from_points_across(d, sums);
        UNROLL for (ptrdiff_t j = 0; j < TILE_W; j++)
            if (j < width) {
                const vec sum = vec_scale_add(1 / WEIGHT_SCALE, sums[j], bias);
                row_total = j ? vec_add(row_total, sum) : sum;
                finish(out, 0, i, j, sum, lanes);
            }
        total = vec_add(total, row_total);
    }
    return vec_all_finite(total);
}

/* Adds one row of the filter to the sums of PLAIN_PIXELS outputs, for that many input and output channels. */
INLINE void plain_tile(const float *image, ptrdiff_t iy, ptrdiff_t ox, ptrdiff_t count, const float *w, ptrdiff_t width,
    ptrdiff_t channels, float *sums)
{
    static const float padding[CHUNK] = {0};
    vec acc[5][2];
    UNROLL for (int s = 0; s < PLAIN_PIXELS; s++)
        UNROLL for (int v = 0; v < PLAIN_VECTORS; v++)
            acc[s][v] = vec_zero();
    for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++) {
        const float *cells[PLAIN_PIXELS];
        UNROLL for (int s = 0; s < PLAIN_PIXELS; s++) {
            const ptrdiff_t ix = (ox + s) * STRIDE_W + kx - PAD_LEFT;
            cells[s] = afresh((size_t)iy < (size_t)IN_H && (size_t)ix < (size_t)IN_W ?
                displaced(image, iy * IN_ROW + ix * IN_PIXEL) : padding);
        }
        /* with fewer channels, the last vector repeats */
        for (ptrdiff_t ic = 0; ic < count; ic++, w = displaced(w, width)) {
            vec row[2];
            UNROLL for (int v = 0; v < PLAIN_VECTORS; v++)
                row[v] = vec_load(w + lesser(v, (channels - 1) / LANES) * LANES);
            UNROLL for (int s = 0; s < PLAIN_PIXELS; s++)
                UNROLL for (int v = 0; v < PLAIN_VECTORS; v++)
                    acc[s][v] = vec_fma(vec_splat(cells[s][ic]), row[v], acc[s][v]);
        }
    }
    UNROLL for (int s = 0; s < PLAIN_PIXELS; s++)
        UNROLL for (int v = 0; v < PLAIN_VECTORS; v++)
            vec_store_or_add((float *)afresh(sums) + (s * PLAIN_VECTORS + v) * LANES, acc[s][v], 1);
}

/* A tile's outputs for one panel, by definition: a few pixels of a row at a time. */
static __attribute__((noinline)) void by_definition(const float *image, const float *packed, panel panel,
    corner at, cursor out)
{
    for (ptrdiff_t start = 0; start < panel.width; start += PLAIN_VECTORS * LANES)
        for (ptrdiff_t i = 0; i < at.height; i++)
            for (ptrdiff_t first = 0; first < at.width; first += PLAIN_PIXELS) {
                const float *w = packed + PLAIN + panel.slot * FILTER + start;
                vec sums[PLAIN_PIXELS][PLAIN_VECTORS] = {0};
                for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++, w = displaced(w, KERNEL_W * GROUP_IN * panel.width))
                    plain_tile(image, (at.oy + i) * STRIDE_H + ky - PAD_TOP, at.ox + first, GROUP_IN, w,
                        panel.width, panel.channels - start, (float *)sums);
                for (ptrdiff_t j = first; j < lesser(at.width, first + PLAIN_PIXELS); j++)
                    for (ptrdiff_t c = start; c < lesser(panel.width, start + PLAIN_VECTORS * LANES); c += LANES) {
                        const vec bias = vec_load(packed + LANES + (panel.slot + c) * 3);
                        finish(out, c, i, j, vec_add(sums[j - first][(c - start) / LANES], bias), LANES);
                    }
            }
}

/* Every product of count tiles with one panel of weights. Spare tiles in the last register tile go unread. */
static void multiply_block(const float *inputs, const float *w, ptrdiff_t width, ptrdiff_t count, float *products)
{
    for (ptrdiff_t point = 0; point < POINTS_H * POINTS_W; point++) {
        const ptrdiff_t terms = SCALED_ROWS;
        for (ptrdiff_t tile = 0; tile < count; tile += REGISTER_TILES) {
            const float *in = inputs + point * INPUT_PITCH + tile * PITCH, *levels = inputs + LEVELS
                + tile * LEVEL_PITCH + point;
            float *out = products + point * PRODUCT_PITCH + tile * PANEL_C;
            multiply(in, w, out, levels);
        }
        w += terms * width;
    }
}

/* A unit is UNIT_TILES tiles. A block's transformed inputs and products stay in L2. */
STEP void conv3x3_1x64x56x56_winograd(const float *x, float *y, const float *packed, float *scratch, range units)
{
    float *inputs = scratch, *products = scratch + PRODUCTS;
    unsigned char bearing[BLOCK];
    const ptrdiff_t start = units.first * UNIT_TILES, end = lesser(TILES, units.last * UNIT_TILES);
    for (ptrdiff_t first = start; first < end; first += BLOCK) {
        const ptrdiff_t count = lesser(BLOCK, end - first);
        int any_sound = 0;
        for (ptrdiff_t tile = 0; tile < count; tile++) {
            const corner at = corner_of(first + tile);
            any_sound |= bearing[tile] = (unsigned char)scale_input(x + at.n * IN_IMAGE, at, tile, packed[0], scratch);
        }
        for (ptrdiff_t index = 0; index < PANELS; index++) {
            const panel panel = panel_at(index);
            if (any_sound)
                multiply_block(inputs, packed + TRANSFORMED + panel.slot * PANEL_ROWS, panel.width, count, products);
            for (ptrdiff_t tile = 0; tile < count; tile++) {
                const corner at = corner_of(first + tile);
                const cursor out = move((cursor){y}, at.n, panel.oc, at.oy, at.ox);
                int sound = bearing[tile];
                for (ptrdiff_t c = 0; c < panel.width && sound; c += LANES) {
                    sound = transform_output(products + tile * PANEL_C + c, packed + LANES + (panel.slot + c) * 3,
                        move(out, 0, c, 0, 0), at.height, at.width, LANES);
                }
                if (!sound)
                    by_definition(x + at.n * IN_IMAGE, packed, panel, at, out);
            }
        }
    }
}

/* Rearranges the weights into the order that the steps read them in. */
void kernel_pack_avx512(const float *weights, char *packed)
{
    conv3x3_1x64x56x56_winograd_pack(weights, weights + 36864, (float *)packed);
}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif /* __x86_64__ */

/* kernel's entry points. They pick the target, align the buffers and start the threads. */
/* The interface.
 *
 * Nothing here allocates or keeps state. The caller brings every buffer; plain malloc will do, and none may overlap.
 * Functions return 0, or else write nothing and return
 *
 *   1  if this CPU runs none of the targets: avx512;
 *   3  if threads is less than 1.
 */
#ifndef LAYERGEN_KERNEL_H
#define LAYERGEN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* input0, "x": float[1][56][56][64], in NHWC order. */
#define KERNEL_INPUT0_FLOATS 200704
/* output0, "y": float[1][56][56][64], in NHWC order. */
#define KERNEL_OUTPUT0_FLOATS 200704

/* The weight is float[64][64][3][3], in PyTorch's order. The bias is float[64]. */
#define KERNEL_WEIGHT_FLOATS 36928
#define KERNEL_WEIGHT_BYTES 147712
#define KERNEL_PACKED_BYTES 513920
#define KERNEL_WORKSPACE_BYTES(threads) (128 + (size_t)(threads) * 286080)

/* Fills packed from the weights, one array after another. Call it once; what it was given may then be freed. Any number
 * of calls may read packed at once. It suits this CPU and this address only, so do not save or move it. */
int kernel_pack(const float *weights, void *packed);

/* The forward pass, on at most that many threads. Calls that overlap in time each need their own workspace, of
 * KERNEL_WORKSPACE_BYTES(threads) bytes; what it holds beforehand does not matter to the result.
 * Use it again for the next call: it remembers when the cores are too busy for that many threads. */
int kernel_run(const void *packed, const float *input0, float *output0, void *workspace, int threads);

#ifdef __cplusplus
}
#endif

#endif

#ifdef _OPENMP
#include <omp.h>
#include <stdatomic.h>
#endif

enum { UNSUPPORTED_CPU = 1, INVALID_INDEX, INVALID_ARGUMENT };
enum { ALIGNMENT = 64, ACCOUNT_BYTES = 64 }; /* the workspace starts with the team's account */

#ifdef __x86_64__
void kernel_pack_avx512(const float *weights, char *packed);
void kernel_run_avx512(const char *packed, const float *input0, float *output0, char *arena, int member, int size);
#endif

#ifdef __x86_64__
#include <cpuid.h> /* for the bits; some versions of its functions fail under -masm=intel */

typedef struct { int avx512f, avx512dq, avx512bw, avx512vl, avx2, fma; } features;

static features cpu_features(void)
{
    /* The compiler's library has asked once and for all, but an older one knows only Intel's and AMD's CPUs. */
    if (__builtin_cpu_supports("sse2"))
        return (features){
            __builtin_cpu_supports("avx512f"),
            __builtin_cpu_supports("avx512dq"),
            __builtin_cpu_supports("avx512bw"),
            __builtin_cpu_supports("avx512vl"),
            __builtin_cpu_supports("avx2"),
            __builtin_cpu_supports("fma"),
        };
    unsigned eax, ebx, ecx, edx, saved;
    enum { AVX_STATE = 0x06, AVX512_STATE = 0xe6 }; /* the registers that the system must save */
    __asm__ volatile("cpuid" : "=a"(eax), "=b"(ebx), "=c"(ecx), "=d"(edx) : "a"(1), "c"(0));
    if (!(ecx & bit_OSXSAVE) || !(ecx & bit_FMA))
        return (features){0};
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    __asm__ volatile("cpuid" : "=a"(eax), "=b"(ebx), "=c"(ecx), "=d"(edx) : "a"(7), "c"(0));
    return (features){
        (saved & AVX512_STATE) == AVX512_STATE && (ebx & bit_AVX512F),
        (saved & AVX512_STATE) == AVX512_STATE && (ebx & bit_AVX512DQ),
        (saved & AVX512_STATE) == AVX512_STATE && (ebx & bit_AVX512BW),
        (saved & AVX512_STATE) == AVX512_STATE && (ebx & bit_AVX512VL),
        (saved & AVX_STATE) == AVX_STATE && (ebx & bit_AVX2),
        (saved & AVX_STATE) == AVX_STATE,
    };
}
#endif

typedef struct {
    void (*pack)(const float *weights, char *packed);
    void (*run)(const char *packed, const float *input0, float *output0, char *arena, int member, int size);
} target_t;

/* The functions for the best instruction set that this CPU has, or null ones. */
static target_t best_target(void)
{
#ifdef __x86_64__
    const features has = cpu_features();
    if (has.avx512f && has.avx512dq && has.avx512bw && has.avx512vl && has.avx2 && has.fma)
        return (target_t){kernel_pack_avx512, kernel_run_avx512};
#endif
    return (target_t){0};
}

/* The first cache line that starts in a buffer. The sizes in the header allow for what this skips. */
static inline __attribute__((unused)) char *aligned(const void *buffer)
{
    return (char *)(((uintptr_t)buffer + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
}

#ifdef _OPENMP
/* A thread that has lost its core to other work holds up its whole team, for far longer than a step takes. So a team
 * keeps an account of the time that it saves over one thread. When that is overdrawn, it goes on at half its size for
 * long enough to make up for the loss. Times are in seconds. */
#define FIRST_CREDIT 0.005 /* enough to start the threads, or to wake them */
#define MOST_CREDIT 0.03   /* enough for the hiccups of a quiet machine */
#define LONGEST_HOLD 1.0   /* before the whole team is tried again */
#define BRIEF 50e-6        /* for work or a wait; several times what a barrier or a yield costs */
#define MEMORY 5.0         /* after which an account says nothing about the machine */
enum { LEAST_PATIENCE = 4, MOST_PATIENCE = 32 };
enum { USUAL_SPIN_MS = 200, SHORT_SPIN_MS = 1 }; /* of LLVM's idle threads; busy cores cannot spare the usual */

/* It takes the workspace's first cache line, and so lasts from call to call. It never bears on a result. */
typedef struct {
    double settled;     /* when the account was last brought up to date */
    double credit;      /* time saved, which later losses may use up */
    double hold;        /* how much longer calls are to run with a reduced team */
    short patience;     /* the hold for each second lost; it grows while the cores stay busy */
    short spins_less;   /* whether the call has changed how long LLVM's threads spin */
    float spent;        /* the call's time so far, on all its threads together */
    uintptr_t routine;  /* that the call runs; others may take turns with the workspace */
    atomic_llong work;  /* nanoseconds that the members have computed for since `settled` */
    float most_work;    /* a member that takes longer over a stage must have lost its core on the way */
    atomic_int limit;   /* on the team's size */
    atomic_int arrived; /* members that have finished the stage */
    atomic_int stage;   /* how many all have finished */
} account;
_Static_assert(sizeof(account) <= ACCOUNT_BYTES, "the arena follows the account");

struct kernel_member {
    account *team;
    int number, size;
    double since; /* when it last stopped waiting */
};

/* Returns how many of the threads this call should start. */
static int open_account(account *team, uintptr_t routine, int threads)
{
    const double now = omp_get_wtime();
    int limit = atomic_load_explicit(&team->limit, memory_order_relaxed);
    if (!(limit >= 1 && team->settled <= now && team->settled > now - MEMORY)) { /* whatever the workspace held */
        team->credit = FIRST_CREDIT;
        team->hold = team->patience = 0;
        team->routine = 0;
    }
    team->most_work = team->routine == routine && team->spent >= 0 ? 2 * team->spent : 1e9f;
    team->routine = routine;
    team->spent = 0;
    if (limit > threads || !(team->hold > 0))
        limit = threads;
    team->settled = now;
    atomic_init(&team->work, 0);
    atomic_init(&team->limit, limit);
    atomic_init(&team->arrived, 0);
    atomic_init(&team->stage, 0);
#ifdef KMP_VERSION_MAJOR
    team->spins_less = limit > 1 && team->patience > 0 && kmp_get_blocktime() == USUAL_SPIN_MS;
    if (team->spins_less)
        kmp_set_blocktime(SHORT_SPIN_MS);
#endif
    return limit;
}

/* Weighs a team's work against the time that it took. No member may be at work. */
static void settle(account *team, double now)
{
    const double elapsed = now - team->settled;
    team->settled = now;
    team->spent += (float)(elapsed * team->limit);
    team->hold = team->hold > elapsed ? team->hold - elapsed : 0;
    if (team->limit == 1)
        return;
    team->credit += 1e-9 * (double)atomic_exchange(&team->work, 0) - elapsed;
    if (team->credit > MOST_CREDIT) {
        team->credit = MOST_CREDIT;
        team->patience = team->hold > 0 ? team->patience : 0;
    } else if (team->credit < 0) {
        team->patience = team->patience < LEAST_PATIENCE ? LEAST_PATIENCE
            : team->patience < MOST_PATIENCE ? 2 * team->patience : MOST_PATIENCE;
        team->hold += team->patience * (FIRST_CREDIT - team->credit);
        /* One long stall says less about the cores than several short ones. */
        const double longest = LONGEST_HOLD * team->patience * team->patience / (MOST_PATIENCE * MOST_PATIENCE);
        team->hold = team->hold < longest ? team->hold : longest;
        team->credit = FIRST_CREDIT;
        team->limit /= 2;
    }
}

static void close_account(account *team)
{
    settle(team, omp_get_wtime());
#ifdef KMP_VERSION_MAJOR
    if (team->spins_less)
        kmp_set_blocktime(USUAL_SPIN_MS);
#endif
}

/* Books what a member has just computed, and returns the time. The first answers for all if that was brief, since
 * the account takes a while to reach another core. */
static double report(const struct kernel_member *self)
{
    const double now = omp_get_wtime(), work = now - self->since;
    if (self->number < self->size && work > BRIEF)
        self->team->work += (long long)(1e9 * (self->team->most_work < work ? self->team->most_work : work));
    else if (self->number == 0)
        self->team->work += (long long)(1e9 * work * self->size);
    return now;
}
#endif

int kernel_pack(const float *weights, void *packed)
{
    const target_t target = best_target();
    if (!target.pack)
        return UNSUPPORTED_CPU;
    target.pack(weights, aligned(packed));
    return 0;
}

int kernel_run(const void *packed, const float *input0, float *output0, void *workspace, int threads)
{
    const target_t target = best_target();
    if (!target.run)
        return UNSUPPORTED_CPU;
    if (threads < 1)
        return INVALID_ARGUMENT;
    char *const arena = aligned(workspace) + ACCOUNT_BYTES;
#ifdef _OPENMP
    account *const team = threads > 1 ? (void *)aligned(workspace) : NULL;
    const int size = team ? open_account(team, (uintptr_t)target.run, threads) : 1;
    if (size > 1) {
#pragma omp parallel num_threads(size)
        {
            struct kernel_member self = {team, omp_get_thread_num(), omp_get_num_threads(), omp_get_wtime()};
            target.run(aligned(packed), input0, output0, arena, self.number, self.size);
            report(&self);
        }
        close_account(team);
        return 0;
    }
#endif
    target.run(aligned(packed), input0, output0, arena, 0, 1);
#ifdef _OPENMP
    if (team)
        close_account(team);
#endif
    return 0;
}
