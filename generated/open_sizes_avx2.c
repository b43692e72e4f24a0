/* kernel: a neural network's forward pass
 *
 * Written by layergen for AVX2 and FMA: 16 registers of 8 floats.
 *
 *   input0   float[1][_][_][8], in NHWC order
 *   output0  float[1][_][_][16], in NHWC order
 *
 * The calls, in order:
 *
 *   conv3x3_1x16xNxN_direct
 *   count_N
 *   add_1x16xNxN_runs
 *
 * 7,275,576 FLOPs, scheduled for 2 threads. Any other number gives the same result.
 * Bytes: 4,672 of packed weights, 200,960 of arena, 107,648 of scratch for each thread.
 * Those figures are for 1x56x56x8, which the schedules were chosen for. kernel_measure works out `dims`.
 */
#include <stddef.h>
#include <stdint.h>
#ifdef __x86_64__

typedef struct { ptrdiff_t first, last; } range; /* up to, but without, last */
typedef struct { int member, size; } team_t;
static range share(ptrdiff_t units, team_t team); /* this thread's part; none, once the team has let it go */
struct kernel_member;
int kernel_wait(struct kernel_member *self); /* for the team; returns its size, which shrinks on busy cores */
static uint64_t flush_subnormals(void);
static void restore_float_mode(uint64_t mode);
static void conv3x3_1x16xNxN_direct(const ptrdiff_t *, const float *, float *, const float *, float *, range);
static void count_N(const ptrdiff_t *, float *, range);
static void add_1x16xNxN_runs(const ptrdiff_t *, const float *, const float *, float *, range);

/* One thread's part of the forward pass: it is number `member` in a team of `size`. */
void kernel_run_avx2(const char *packed, const ptrdiff_t *dims, const float *input0, float *output0, char *arena,
    int member, int size, struct kernel_member *self)
{
    team_t team = {member, size};
    const ptrdiff_t tensor_bytes = dims[8], scratch_bytes = dims[11];
    char *const scratch = arena + tensor_bytes + member * scratch_bytes; /* this thread's own */
    const uint64_t callers_mode = flush_subnormals();

    /* 1x8x?x? -> 1x16x?x? */
    conv3x3_1x16xNxN_direct(dims, input0, (float *)arena, (const float *)packed, (float *)scratch,
        share(dims[0], team));
    team.size = kernel_wait(self);

    /* ? */
    count_N(dims, (float *)(arena + dims[6]), share(dims[7], team));
    team.size = kernel_wait(self);

    /* 1x16x?x? -> 1x16x?x? */
    add_1x16xNxN_runs(dims, (const float *)arena, (const float *)(arena + dims[6]), output0,
        share(dims[0] * dims[1], team));

    restore_float_mode(callers_mode);
}

/* What kernel_avx2.c is written in, as AVX2 and FMA spell it. */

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
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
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
typedef __m256 vec;
typedef __m256i ivec;
typedef __m256i vec_mask;
enum { LANES = 8 };
static inline vec vec_zero(void) { return _mm256_setzero_ps(); }
static inline vec vec_splat(float x) { return _mm256_set1_ps(x); }
static inline vec vec_load(const float *p) { return _mm256_loadu_ps(p); }
static inline void vec_store(float *p, vec v) { _mm256_storeu_ps(p, v); }
static inline ivec ivec_splat(int32_t x) { return _mm256_set1_epi32(x); }
static inline ivec ivec_iota(void) { return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7); }
static inline vec_mask ivec_less(ivec a, ivec b) { return _mm256_cmpgt_epi32(b, a); }
static inline vec_mask mask_and(vec_mask a, vec_mask b) { return a & b; }

/* Bit i is set if the mask has lane i. */
static inline unsigned mask_bits(vec_mask mask) { return (unsigned)_mm256_movemask_ps((vec)mask); }

/* Whether the compiler can tell that the condition holds. It chooses between two ways that are both right. */
#define known(condition) (__builtin_constant_p(condition) && (condition))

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

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b)
{
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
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

/* p + floats, where that may lie outside the array: for masked loads and prefetches. */
static inline float *displaced(const float *p, ptrdiff_t floats)
{
    return (float *)((uintptr_t)p + (uintptr_t)floats * sizeof(float));
}

/* Lane i is p[i * stride] if bit i is set, and else comes from v. */
INLINE vec load_lane_by_lane(const float *p, ptrdiff_t stride, unsigned bits, vec v)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (bits >> i & 1) {
            const float *lane = displaced(p, i * stride);
            /* Hides the address from gcc's vectoriser, which would put a wide v together in memory. */
            if (LANES > 4 && stride != 1)
                __asm__("" : "+r"(lane));
            v[i] = *lane;
        }
    return v;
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

/* a * b + c, and c - a * b. */
static inline vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }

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

static inline ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t greater(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* n, held to 0 to LANES. */
static inline int lane_count(ptrdiff_t n) { return (int)greater(0, lesser(n, LANES)); }

/* The lanes from first up to last, both 0 to LANES. */
INLINE vec_mask vec_lanes(int first, int last)
{
    return mask_and(ivec_less(ivec_splat(first - 1), ivec_iota()), ivec_less(ivec_iota(), ivec_splat(last)));
}

/* Fills count floats from row[start] onwards, reading zeros outside row[0] to row[length - 1]. */
static inline void copy_padded(float *to, ptrdiff_t count, const float *row, ptrdiff_t start, ptrdiff_t length)
{
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const ptrdiff_t from = start + i;
        if (from >= 0 && from + LANES <= length && i + LANES <= count) {
            vec_store(to + i, vec_load(row + from));
        } else {
            const vec_mask inside = vec_lanes(lane_count(-from), lane_count(length - from));
            vec_store_n(to + i, vec_load_in(displaced(row, from), inside, vec_zero()), lane_count(count - i));
        }
    }
}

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

INLINE void store_lane_by_lane(float *p, ptrdiff_t stride, vec v, int n)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < n)
            p[i * stride] = v[i];
}

/* Stores each of the first n lanes at p[lane * stride]. */
INLINE void vec_store_every(float *p, ptrdiff_t stride, vec v, int n)
{
    if (stride == 1)
        vec_store_n(p, v, n);
    else
        store_lane_by_lane(p, stride, v, n);
}

/* Iterations first up to last of one loop, in iteration number outer of the loops around it. */
typedef struct { ptrdiff_t outer, first, last; } span;

/* Takes the next span from units, each of which is grain of a loop's size iterations. Returns 0 if none is left. */
INLINE int take_span(range *units, ptrdiff_t size, ptrdiff_t grain, span *s)
{
    if (units->first >= units->last) /* then size may be 0 */
        return 0;
    const ptrdiff_t per_loop = (size + grain - 1) / grain;
    const ptrdiff_t first = units->first % per_loop;
    const ptrdiff_t count = lesser(units->last - units->first, per_loop - first);
    *s = (span){units->first / per_loop, first * grain, lesser((first + count) * grain, size)};
    units->first += count;
    return 1;
}

/* n floats, 1 to LANES, that lie step apart. Other lanes hold anything. */
INLINE vec vec_load_spaced(const float *p, ptrdiff_t step, int n)
{
    if (step == 0)
        return vec_splat(*p);
    if (step == 1)
        return vec_load_n(p, n);
    if (step == 2) {
        const int floats = 2 * n - 1;
        if (floats <= LANES)
            return vec_even(vec_load_n(p, floats), vec_zero());
        return vec_even(vec_load(p), vec_load_n(p + LANES, floats - LANES));
    }
    return vec_load_every(p, step, vec_lanes(0, n), vec_zero());
}
#pragma GCC diagnostic pop

/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x16xNxN_direct
 * direct, vectors along channels, tiles of 6 pixels by 16 channels, blocks of 56 rows
 *
 * A tile keeps its sums in registers. For each term it loads a few vectors, broadcasts a few values and multiplies
 * every vector by every value. A 1x1 convolution sees all of its pixels as one long row.
 * ------------------------------------------------------------------------------------------------------------- */

typedef struct { ptrdiff_t at0, at1, at4, at5; } conv3x3_1x16xNxN_direct_dims;
#define IN_C 8                     /* channels of the input */
#define IN_H dims.at0               /* rows of the input */
#define IN_W dims.at1               /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW (8 * dims.at1)       /* elements between rows of the input */
#define IN_PIXEL 8                 /* elements between pixels of the input */
#define OUT_C 16                   /* channels of the output */
#define OUT_W dims.at1              /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW (16 * dims.at1)     /* elements between rows of the output */
#define OUT_PIXEL 16               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 8                 /* input channels in a group */
#define GROUP_OUT 16               /* output channels in a group */
#define STAGED_W (dims.at1 + 2)     /* columns of the staged input */
#define STAGED_IMAGE 0             /* elements between images of the staged input, which has just one */
#define STAGED_CHANNEL 1           /* elements between channels of the staged input */
#define STAGED_ROW (8 * dims.at1 + 16) /* elements between rows of the staged input */
#define STAGED_PIXEL 8             /* elements between pixels of the staged input */
#define STRIPS dims.at0             /* units in an image */
#define BLOCK dims.at4              /* units that share one pass over the weights */
#define TAIL_ITEMS 3               /* and across the tiles that finish a row */
#define ROW_TILES dims.at5          /* tiles across a row */
#define TILE_ITEMS 6               /* pixels across a tile */
#define PANELS 1                   /* panels of output channels */
#define PANEL_C 16                 /* output channels in a full panel */
#define PANEL_FLOATS 1168          /* packed floats for a full panel */

/* A position in the output. */
typedef struct { float *y; } k0_cursor;

INLINE k0_cursor k0_move(conv3x3_1x16xNxN_direct_dims dims, k0_cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy,
    ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

/* Stores the first lanes of a finished vector, that far from the cursor. */
INLINE void k0_finish(conv3x3_1x16xNxN_direct_dims dims, k0_cursor at, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox,
    vec sum,
    int lanes)
{
    at = k0_move(dims, at, 0, oc, oy, ox);
    vec_store_n(at.y, sum, lanes);
}

/* Weights are packed in panels of PANEL_C output channels: a row of biases, then a row for each term of the sum. */
static void conv3x3_1x16xNxN_direct_pack(const float *weight, float *packed)
{
    for (ptrdiff_t oc = 0, channels; oc < OUT_C; oc += channels) {
        channels = lesser(PANEL_C, GROUP_OUT - oc % GROUP_OUT);
        const ptrdiff_t width = (channels + LANES - 1) / LANES * LANES;
        pack_row(packed, width, NULL, channels, 1);
        packed += width;
        for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++)
            for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
                for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                    const float *term = weight + ((oc * GROUP_IN + ic) * KERNEL_H + ky) * KERNEL_W + kx;
                    pack_row(packed, width, term, channels, GROUP_IN * KERNEL_H * KERNEL_W);
                    packed += width;
                }
    }
}

/* That many pixels by that many channels, in registers. The row has `pixels` left. */
INLINE void k0_register_tile(conv3x3_1x16xNxN_direct_dims dims, int items, int channels, const float *x, const float *w,
    k0_cursor out, ptrdiff_t pixels)
{
    const int mr = items, vectors = (channels + LANES - 1) / LANES, width = vectors * LANES;
    const float *bias = w; /* added last, so that small terms are not rounded away one by one */
    w += width;
    vec acc[6][2];
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = vec_zero();
    for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++)
        for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
            for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                const float *in = afresh(x + ic * STAGED_CHANNEL + ky * DILATION_H * STAGED_ROW
                    + kx * DILATION_W * STAGED_PIXEL);
                vec row[2];
                UNROLL for (int v = 0; v < vectors; v++)
                    row[v] = vec_load(w + v * LANES);
                UNROLL for (int s = 0; s < mr; s++)
                    UNROLL for (int v = 0; v < vectors; v++)
                        acc[s][v] = vec_fma(vec_splat(in[lesser(s, pixels - 1) * STAGED_PIXEL]), row[v], acc[s][v]);
                w += width;
            }
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec sum = vec_add(acc[s][v], vec_load(bias + v * LANES));
            if (s < pixels)
                k0_finish(dims, out, v * LANES, 0, s, sum, LANES);
        }
}

/* A whole tile, or else narrow ones for the pixels that the row has left. */
INLINE void k0_whole_or_last(conv3x3_1x16xNxN_direct_dims dims, int channels, const float *x, const float *w,
    k0_cursor out, ptrdiff_t pixels)
{
    if (pixels >= TILE_ITEMS)
        k0_register_tile(dims, TILE_ITEMS, channels, x, w, out, TILE_ITEMS);
    else
        for (ptrdiff_t i = 0; i < pixels; i += TAIL_ITEMS)
            k0_register_tile(dims, TAIL_ITEMS, channels, x + i * STAGED_PIXEL, w, k0_move(dims, out, 0, 0, 0, i),
                pixels - i);
}

/* Copies the input from row top and column left onwards, with zeros around the image: then no tile has a border. */
static void k0_stage(conv3x3_1x16xNxN_direct_dims dims, const float *image, ptrdiff_t top, ptrdiff_t rows,
    ptrdiff_t left,
    float *staged)
{
    for (ptrdiff_t iy = top; iy < top + rows; iy++)
        copy_padded(staged + (iy - top) * STAGED_ROW, STAGED_W * IN_C,
            displaced(image, iy * IN_ROW), left * IN_C, iy >= 0 && iy < IN_H ? IN_W * IN_C : 0);
}

/* A unit is one output row. Each panel of weights serves a block of units before the next is read. */
STEP void conv3x3_1x16xNxN_direct(const ptrdiff_t *all_dims, const float *x, float *y, const float *packed,
    float *scratch, range units)
{
    const conv3x3_1x16xNxN_direct_dims dims = {all_dims[0], all_dims[1], all_dims[4], all_dims[5]};
    for (ptrdiff_t unit = units.first, count; unit < units.last; unit += count) {
        const ptrdiff_t n = unit / STRIPS, first = unit % STRIPS;
        count = lesser(BLOCK, lesser(STRIPS - first, units.last - unit));
        const k0_cursor result = k0_move(dims, (k0_cursor){y}, n, 0, 0, 0);
        const ptrdiff_t rows = (count - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
        k0_stage(dims, x + n * IN_IMAGE, first * STRIDE_H - PAD_TOP, rows, -PAD_LEFT, scratch);
        const ptrdiff_t panel = 0;
        const ptrdiff_t oc = panel * PANEL_C;
        const float *source = scratch, *w = packed + panel * PANEL_FLOATS;
        for (ptrdiff_t oy = first; oy < first + count; oy++)
            for (ptrdiff_t tile = 0; tile < ROW_TILES; tile++) {
                const ptrdiff_t ox = tile * TILE_ITEMS;
                const float *in = source + (oy - first) * STRIDE_H * STAGED_ROW + ox * STAGED_PIXEL;
                const k0_cursor out = k0_move(dims, result, 0, oc, oy, ox);
                k0_whole_or_last(dims, GROUP_OUT, in, w, out, OUT_W - ox);
            }
    }
}

/* ---------------------------------------------------------------------------------------------------------------
 * count_N
 * one by one
 * ------------------------------------------------------------------------------------------------------------- */

typedef struct { ptrdiff_t at1; } count_N_dims;
#define START 0
#define LENGTH dims.at1
#define GRAIN 16                   /* numbers in a unit */
#define OUT_STEP 1

STEP void count_N(const ptrdiff_t *all_dims, float *y, range units)
{
    const count_N_dims dims = {all_dims[1]};
    for (ptrdiff_t i = units.first * GRAIN; i < lesser(units.last * GRAIN, LENGTH); i++)
        y[i * OUT_STEP] = (float)(START + i);
}

/* ---------------------------------------------------------------------------------------------------------------
 * add_1x16xNxN_runs
 * y = add(x0, x1), in runs of 16
 * ------------------------------------------------------------------------------------------------------------- */

typedef struct { ptrdiff_t at1; } add_1x16xNxN_runs_dims;
#define X0_STEP 1
#define X1_STEP 0
#define OUT_STEP 1
#define X0_OUTER_STRIDE (16 * dims.at1)
#define X0_LOOP0_STRIDE 16
#define Y_OUTER_STRIDE (16 * dims.at1)
#define Y_LOOP0_STRIDE 16
#define RUN_SIZE 16

INLINE vec k2_formula(vec x0, vec x1)
{
    return vec_add(x0, x1);
}

INLINE void k2_lanes(const float *x0, const float *x1, float *y, int n)
{
    const vec v0 = vec_load_spaced(x0, X0_STEP, n);
    const vec v1 = vec_load_spaced(x1, X1_STEP, n);
    vec_store_every(y, OUT_STEP, k2_formula(v0, v1), n);
}

INLINE void k2_run(const float *x0, const float *x1, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        k2_lanes(x0 + i, x1, y + i, LANES);
}

STEP void add_1x16xNxN_runs(const ptrdiff_t *all_dims, const float *x0, const float *x1, float *y, range units)
{
    const add_1x16xNxN_runs_dims dims = {all_dims[1]};
    const ptrdiff_t length = dims.at1, grain = 1;
    span s;
    while (take_span(&units, length, grain, &s))
        for (ptrdiff_t i0 = s.first; i0 < s.last; i0++)
            k2_run(x0 + s.outer * X0_OUTER_STRIDE + i0 * X0_LOOP0_STRIDE, x1 + i0, y + s.outer * Y_OUTER_STRIDE
                + i0 * Y_LOOP0_STRIDE, RUN_SIZE);
}

/* Rearranges the weights into the order that the steps read them in. */
void kernel_pack_avx2(const float *weights, char *packed)
{
    conv3x3_1x16xNxN_direct_pack(weights, (float *)packed);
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
 *   1  if this CPU runs none of the targets: avx2;
 *   3  if threads is less than 1, or sizes were not measured;
 *   4  if the inputs' shapes do not fit.
 */
#ifndef LAYERGEN_KERNEL_H
#define LAYERGEN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* input0, "x": float[1][_][_][8], in NHWC order. */
/* output0, "y": float[1][_][_][16], in NHWC order. */

/* It reads "layer: subject is found; expected relation expected". The layer is "" where the whole is at fault. */
typedef struct { const char *layer, *subject, *relation; double found, expected; } kernel_misfit;

/* The shapes of one call. Each _ above is an open size. */
typedef struct {
    ptrdiff_t input0[4];
    ptrdiff_t output0[4];
    size_t workspace_bytes;
    kernel_misfit misfit; /* why the shapes were refused, if they were */
    int threads; /* private, like the rest */
    uintptr_t work;
    ptrdiff_t dims[16];
} kernel_sizes;

/* The weight is float[16][8][3][3], in PyTorch's order. There is no bias. */
#define KERNEL_WEIGHT_FLOATS 1152
#define KERNEL_WEIGHT_BYTES 4608
#define KERNEL_PACKED_BYTES 4736

/* Fills packed from the weights, one array after another. Call it once; what it was given may then be freed. Any number
 * of calls may read packed at once. It suits this CPU and this address only, so do not save or move it. */
int kernel_pack(const float *weights, void *packed);

/* Fill in each input's shape, and this fills in the outputs' shapes and the workspace's size for that many threads.
 * It takes microseconds. Any number of calls may then read the sizes at once. */
int kernel_measure(kernel_sizes *sizes, int threads);

/* sizeof(kernel_sizes), for callers in other languages. */
int kernel_sizes_bytes(void);

/* The forward pass, on at most that many threads. Calls that overlap in time each need their own workspace, of
 * sizes->workspace_bytes bytes; what it holds beforehand does not matter to the result.
 * Use it again for the next call: it remembers when the cores are too busy for that many threads. */
int kernel_run(const void *packed, const kernel_sizes *sizes, const float *input0, float *output0, void *workspace,
    int threads);

#ifdef __cplusplus
}
#endif

#endif

#ifdef _OPENMP
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#endif

enum { UNSUPPORTED_CPU = 1, INVALID_INDEX, INVALID_ARGUMENT, MISFIT };
enum { ALIGNMENT = 64, ACCOUNT_BYTES = 64 }; /* the workspace starts with the team's account */

struct kernel_member;

#ifdef __x86_64__
void kernel_pack_avx2(const float *weights, char *packed);
void kernel_run_avx2(const char *packed, const ptrdiff_t *dims, const float *input0, float *output0, char *arena,
    int member, int size, struct kernel_member *self);
#endif

#ifdef __x86_64__
#include <cpuid.h> /* for the bits; some versions of its functions fail under -masm=intel */

typedef struct { int avx2, fma; } features;

static features cpu_features(void)
{
    /* The compiler's library has asked once and for all, but an older one knows only Intel's and AMD's CPUs. */
    if (__builtin_cpu_supports("sse2"))
        return (features){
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
        (saved & AVX_STATE) == AVX_STATE && (ebx & bit_AVX2),
        (saved & AVX_STATE) == AVX_STATE,
    };
}
#endif

typedef struct {
    void (*pack)(const float *weights, char *packed);
    void (*run)(const char *packed, const ptrdiff_t *dims, const float *input0, float *output0, char *arena, int member,
        int size, struct kernel_member *self);
} target_t;

/* The functions for the best instruction set that this CPU has, or null ones. */
static target_t best_target(void)
{
#ifdef __x86_64__
    const features has = cpu_features();
    if (has.avx2 && has.fma)
        return (target_t){kernel_pack_avx2, kernel_run_avx2};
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

/* OpenMP's barrier would spin for milliseconds, and could not let members go. */
int kernel_wait(struct kernel_member *self)
{
    if (!self)
        return 1;
    if (self->number >= self->size || self->size == 1)
        return self->size;
    account *const team = self->team;
    const double arrival = self->since = report(self);
    const int stage = team->stage;
    if (++team->arrived == self->size) {
        settle(team, arrival);
        atomic_store_explicit(&team->arrived, 0, memory_order_relaxed);
        atomic_store_explicit(&team->stage, stage + 1, memory_order_release);
    }
    while (team->stage == stage)
        if ((self->since = omp_get_wtime()) > arrival + BRIEF) {
            sched_yield(); /* the member that is late may be in want of this core */
            self->since = omp_get_wtime();
        }
    const int limit = team->limit;
    return self->size = limit < self->size ? limit : self->size;
}
#else
int kernel_wait(struct kernel_member *self)
{
    (void)self;
    return 1;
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

/* Sizes are worked out in doubles, which cannot overflow, and are exact within the limits. */
#define MOST_BYTES ((double)PTRDIFF_MAX < 0x1p52 ? (double)PTRDIFF_MAX : 0x1p52)

static inline __attribute__((unused)) double larger(double a, double b) { return a > b ? a : b; }

static inline __attribute__((unused)) double quotient(double dividend, double divisor)
{
    const double ratio = dividend / divisor;
    const double whole = ratio > -0x1p52 && ratio < 0x1p52 ? (double)(int64_t)ratio : ratio;
    return whole > ratio ? whole - 1 : whole;
}

enum { EXACTLY, AT_LEAST, AT_MOST };
typedef struct { const char *layer, *subject; double found; int relation; double expected; } condition;

int kernel_sizes_bytes(void) { return (int)sizeof(kernel_sizes); }

int kernel_measure(kernel_sizes *sizes, int threads)
{
    sizes->threads = 0;
    if (threads < 1)
        return INVALID_ARGUMENT;
    double dims[sizeof sizes->dims / sizeof *sizes->dims];
    dims[0] = (double)sizes->input0[1];
    dims[1] = (double)sizes->input0[2];
    dims[2] = quotient(3136, dims[1]);
    dims[3] = larger(-1 * dims[2], -56);
    dims[4] = larger(-1 * dims[3], 1);
    dims[5] = quotient(dims[1] + 5, 6);
    dims[6] = 64 * dims[0] * dims[1]; /* where tensor 1 starts */
    dims[7] = quotient(dims[1] + 15, 16);
    dims[8] = dims[6] + 64 * dims[7]; /* where the tensors end */
    dims[9] = quotient(dims[4] * dims[1] + 1, 2);
    dims[10] = 64 * dims[1] + 64 * dims[4] + 64 * dims[9] + 128; /* most scratch so far */
    dims[11] = dims[10]; /* most scratch so far */
    dims[12] = dims[11]; /* bytes of scratch */
    dims[13] = 64 * dims[0] * dims[1]; /* bytes of an input or output */
    dims[14] = dims[8]; /* bytes of arena */
    dims[15] = quotient(2704 * dims[0] * dims[1] + 33 * dims[1] + 18432, 1200000);

    const condition conditions[] = {
        {"x", "axis 0", (double)sizes->input0[0], EXACTLY, 1},
        {"x", "axis 1", (double)sizes->input0[1], AT_LEAST, 1},
        {"x", "axis 1", (double)sizes->input0[1], AT_MOST, 16777216},
        {"x", "axis 2", (double)sizes->input0[2], AT_LEAST, 1},
        {"x", "axis 2", (double)sizes->input0[2], AT_MOST, 16777216},
        {"x", "axis 3", (double)sizes->input0[3], EXACTLY, 8},
        {"x", "the number of elements", (8 * dims[0] * dims[1]), AT_MOST, 8589934592},
        {"", "the number of elements in the output", (16 * dims[0] * dims[1]), AT_MOST, 8589934592},
        {"", "the number of bytes that each thread needs", dims[12], AT_MOST, 2147483648},
        {"", "the number of bytes in an input or output", dims[13], AT_MOST, MOST_BYTES},
        {"", "the number of bytes in the workspace", (dims[14] + 128) + (double)threads * dims[12], AT_MOST, MOST_BYTES},
    };
    for (const condition *c = conditions; c < conditions + sizeof conditions / sizeof *c; c++)
        if ((c->relation != AT_MOST && c->found < c->expected) || (c->relation != AT_LEAST && c->found > c->expected)) {
            static const char *const relations[] = {"", "at least ", "at most "};
            sizes->misfit = (kernel_misfit){c->layer, c->subject, relations[c->relation], c->found, c->expected};
            return MISFIT;
        }

    for (size_t i = 0; i < sizeof dims / sizeof *dims; i++)
        sizes->dims[i] = dims[i] > -MOST_BYTES && dims[i] < MOST_BYTES ? (ptrdiff_t)dims[i] : 0;
    sizes->output0[0] = (ptrdiff_t)1;
    sizes->output0[1] = (ptrdiff_t)dims[0];
    sizes->output0[2] = (ptrdiff_t)dims[1];
    sizes->output0[3] = (ptrdiff_t)16;
    const double useful = dims[15]; /* more would take longer to wake than they save */
    sizes->threads = useful < threads ? (int)larger(1, useful) : threads;
    /* tells the team's account that the size is another */
    sizes->work = (uintptr_t)(uint64_t)(useful < 0x1p52 ? useful : 0);
    sizes->workspace_bytes = (size_t)((dims[14] + 128) + sizes->threads * dims[12]);
    return 0;
}

int kernel_run(const void *packed, const kernel_sizes *sizes, const float *input0, float *output0, void *workspace,
    int threads)
{
    const target_t target = best_target();
    if (!target.run)
        return UNSUPPORTED_CPU;
    threads = threads < sizes->threads ? threads : sizes->threads; /* none, unless they were measured */
    if (threads < 1)
        return INVALID_ARGUMENT;
    char *const arena = aligned(workspace) + ACCOUNT_BYTES;
#ifdef _OPENMP
    account *const team = threads > 1 ? (void *)aligned(workspace) : NULL;
    const int size = team ? open_account(team, (uintptr_t)target.run + sizes->work, threads) : 1;
    if (size > 1) {
#pragma omp parallel num_threads(size)
        {
            struct kernel_member self = {team, omp_get_thread_num(), omp_get_num_threads(), omp_get_wtime()};
            target.run(aligned(packed), sizes->dims, input0, output0, arena, self.number, self.size, &self);
            report(&self);
        }
        close_account(team);
        return 0;
    }
#endif
    target.run(aligned(packed), sizes->dims, input0, output0, arena, 0, 1, NULL);
#ifdef _OPENMP
    if (team)
        close_account(team);
#endif
    return 0;
}
