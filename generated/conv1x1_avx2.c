/* kernel: Conv2d(64, 128, 1)
 *
 * Written by layergen for AVX2 and FMA: 16 registers of 8 floats.
 *
 *   input0   float[1][64][28][28], in NCHW order
 *   output0  float[1][128][28][28], in NCHW order
 *
 * The calls, in order:
 *
 *   conv1x1_1x128x28x28_direct
 *   copy_1x128x28x28_blocks
 *
 * 12,845,056 FLOPs, scheduled for 2 threads. Any other number gives the same result.
 * Bytes: 33,280 of packed weights, 0 of arena, 129,024 of scratch for each thread.
 */
#include <stddef.h>
#include <stdint.h>
#ifdef __x86_64__

typedef struct { ptrdiff_t first, last; } range; /* up to, but without, last */
typedef struct { int member, size; } team_t;
static range share(ptrdiff_t units, team_t team); /* this thread's part; none, once the team has let it go */
static uint64_t flush_subnormals(void);
static void restore_float_mode(uint64_t mode);
static void chain0(const char *packed, const float *input0, float *output0, char *scratch, team_t team);

/* One thread's part of the forward pass: it is number `member` in a team of `size`. */
void kernel_run_avx2(const char *packed, const float *input0, float *output0, char *arena, int member, int size)
{
    const team_t team = {member, size};
    const ptrdiff_t tensor_bytes = 0, scratch_bytes = 129024;
    char *const scratch = arena + tensor_bytes + member * scratch_bytes; /* this thread's own */
    const uint64_t callers_mode = flush_subnormals();

    /* Conv2d(64, 128, 1): 1x64x28x28 -> 1x128x28x28 */
    /* Conv2d(64, 128, 1): 1x128x28x28 -> 1x128x28x28 */
    chain0(packed, input0, output0, scratch, team);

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

/* In a chain of steps, the rows of a tensor that this thread holds. They lie in planes, or in one if channels are
 * last. */
typedef struct {
    char *data;
    ptrdiff_t height, row_bytes, planes, plane_bytes;
    ptrdiff_t unit_rows;           /* its writer computes this many rows at a time */
    ptrdiff_t extent, stride, pad; /* the window that its reader slides down it */
    ptrdiff_t image, top, end;     /* what it holds now */
} band;

static inline ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t greater(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* Moves the band down to what its reader needs for these rows of image n. Returns the rows that it still lacks. */
static range slide(band *b, ptrdiff_t n, range reader_rows)
{
    const ptrdiff_t first = greater(0, reader_rows.first * b->stride - b->pad);
    const ptrdiff_t last = lesser(b->height, (reader_rows.last - 1) * b->stride - b->pad + b->extent);
    if (reader_rows.first >= reader_rows.last || first >= last || (n == b->image && last <= b->end))
        return (range){0, 0};
    if (n != b->image || first >= b->end) {
        b->image = n;
        b->top = b->end = first / b->unit_rows * b->unit_rows;
    } else if (first > b->top) {
        for (char *plane = b->data; plane < b->data + b->planes * b->plane_bytes; plane += b->plane_bytes)
            memmove(plane, plane + (first - b->top) * b->row_bytes, (b->end - first) * b->row_bytes);
        b->top = first;
    }
    const range missing = {b->end, lesser(b->height, (last + b->unit_rows - 1) / b->unit_rows * b->unit_rows)};
    b->end = missing.last;
    return missing;
}

/* The units of its writer that compute these rows of the band. */
static inline range units_for(const band *b, range rows)
{
    const ptrdiff_t before = b->image * ((b->height + b->unit_rows - 1) / b->unit_rows);
    return (range){before + rows.first / b->unit_rows, before + (rows.last + b->unit_rows - 1) / b->unit_rows};
}

/* Where row 0 would be, so that steps address a band as if it were the whole image. */
static inline void *row_zero(const band *b) { return (void *)((uintptr_t)b->data - b->top * b->row_bytes); }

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

/* The lanes from first up to last, both 0 to LANES. */
INLINE vec_mask vec_lanes(int first, int last)
{
    return mask_and(ivec_less(ivec_splat(first - 1), ivec_iota()), ivec_less(ivec_iota(), ivec_splat(last)));
}

/* Fills a row of width floats with count values that lie stride apart, then zeros. Without values it is all zeros. */
static void pack_row(float *row, ptrdiff_t width, const float *values, ptrdiff_t count, ptrdiff_t stride)
{
    for (ptrdiff_t i = 0; i < width; i++)
        row[i] = values && i < count ? values[i * stride] : 0.0f;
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

/* Copies rows by columns floats, both 1 to LANES, to columns by rows. The floats of a row of x lie step apart. */
INLINE void transpose_block(const float *x, ptrdiff_t x_row, ptrdiff_t step, float *y, ptrdiff_t y_row, int rows,
    int columns)
{
    vec v[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        v[i] = i < rows ? vec_load_spaced(x + i * x_row, step, columns) : vec_zero();
    vec_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < columns)
            vec_store_n(y + i * y_row, v[i], rows);
}
#pragma GCC diagnostic pop

/* ---------------------------------------------------------------------------------------------------------------
 * conv1x1_1x128x28x28_direct
 * direct, vectors along channels, tiles of 6 pixels by 16 channels, blocks of 1 row
 *
 * A tile keeps its sums in registers. For each term it loads a few vectors, broadcasts a few values and multiplies
 * every vector by every value. A 1x1 convolution sees all of its pixels as one long row.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 784             /* elements between channels of the input */
#define IN_ROW 28                  /* elements between rows of the input */
#define IN_PIXEL 1                 /* elements between pixels of the input */
#define OUT_C 128                  /* channels of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 3584               /* elements between rows of the output */
#define OUT_PIXEL 128              /* elements between pixels of the output */
#define STRIDE_H 1
#define GROUP_IN 64                /* input channels in a group */
#define GROUP_OUT 128              /* output channels in a group */
#define STRIPS 28                  /* units in an image */
#define BLOCK 1                    /* units that share one pass over the weights */
#define ROW_TILES 5                /* tiles across a row */
#define TILE_ITEMS 6               /* pixels across a tile */
#define WIDE_TILES 3               /* how many of them have the full width */
#define PANELS 8                   /* panels of output channels */
#define PANEL_C 16                 /* output channels in a full panel */
#define PANEL_FLOATS 1040          /* packed floats for a full panel */

/* A position in the output. */
typedef struct { float *y; } k0_cursor;

INLINE k0_cursor k0_move(k0_cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

/* Stores the first lanes of a finished vector, that far from the cursor. */
INLINE void k0_finish(k0_cursor at, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox, vec sum, int lanes)
{
    at = k0_move(at, 0, oc, oy, ox);
    vec_store_n(at.y, sum, lanes);
}

/* Weights are packed in panels of PANEL_C output channels: a row of biases, then a row for each term of the sum. */
static void conv1x1_1x128x28x28_direct_pack(const float *weight, const float *bias, float *packed)
{
    for (ptrdiff_t oc = 0, channels; oc < OUT_C; oc += channels) {
        channels = lesser(PANEL_C, GROUP_OUT - oc % GROUP_OUT);
        const ptrdiff_t width = (channels + LANES - 1) / LANES * LANES;
        pack_row(packed, width, bias ? bias + oc : NULL, channels, 1);
        packed += width;
        for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
            pack_row(packed, width, weight + oc * GROUP_IN + ic, channels, GROUP_IN);
            packed += width;
        }
    }
}

/* That many pixels by that many channels, in registers. */
INLINE void k0_register_tile(int items, int channels, const float *x, const float *w, k0_cursor out)
{
    const int mr = items, vectors = (channels + LANES - 1) / LANES, width = vectors * LANES;
    const float *bias = w; /* added last, so that small terms are not rounded away one by one */
    w += width;
    vec acc[6][2];
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = vec_zero();
    for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
        const float *in = x + ic * IN_CHANNEL;
        vec row[2];
        UNROLL for (int v = 0; v < vectors; v++)
            row[v] = vec_load(w + v * LANES);
        UNROLL for (int s = 0; s < mr; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                acc[s][v] = vec_fma(vec_splat(in[s * IN_PIXEL]), row[v], acc[s][v]);
        w += width;
    }
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec sum = vec_add(acc[s][v], vec_load(bias + v * LANES));
            k0_finish(out, v * LANES, 0, s, sum, LANES);
        }
}

/* A unit is one output row. Each panel of weights serves a block of units before the next is read. */
STEP void conv1x1_1x128x28x28_direct(const float *x, float *y, const float *packed, range units)
{
    for (ptrdiff_t unit = units.first, count; unit < units.last; unit += count) {
        const ptrdiff_t n = unit / STRIPS, first = unit % STRIPS;
        count = lesser(BLOCK, lesser(STRIPS - first, units.last - unit));
        const k0_cursor result = k0_move((k0_cursor){y}, n, 0, 0, 0);
        for (ptrdiff_t panel = 0; panel < PANELS; panel++) {
            const ptrdiff_t oc = panel * PANEL_C;
            const float *source = x + n * IN_IMAGE, *w = packed + panel * PANEL_FLOATS;
            const ptrdiff_t oy = first;
            for (ptrdiff_t tile = 0; tile < ROW_TILES; tile++) {
                const ptrdiff_t ox = tile * (TILE_ITEMS - 1) + lesser(tile, WIDE_TILES);
                const float *in = source + oy * STRIDE_H * IN_ROW + ox * IN_PIXEL;
                const k0_cursor out = k0_move(result, 0, oc, oy, ox);
                if (tile < WIDE_TILES)
                    k0_register_tile(TILE_ITEMS, PANEL_C, in, w, out);
                else
                    k0_register_tile(TILE_ITEMS - 1, PANEL_C, in, w, out);
            }
        }
    }
}

#undef IN_ROW
#undef OUT_ROW
#undef BLOCK

/* ---------------------------------------------------------------------------------------------------------------
 * copy_1x128x28x28_blocks
 * transposes 784 rows of 128, in blocks of 64
 * ------------------------------------------------------------------------------------------------------------- */

#define BLOCK 64
#define WIDTH 128
#define SQUARE 8
#define IN_ROW 128                 /* elements between rows of the input */
#define IN_STEP 1
#define OUT_ROW 784                /* elements between rows of the output */
#define X0_RUN_STRIDE 128

/* length rows of WIDTH floats. The last square across overlaps the one before it. */
INLINE void k1_matrix(const float *x, float *y, ptrdiff_t length)
{
    for (ptrdiff_t block = 0; block < length; block += BLOCK) {
        const ptrdiff_t end = lesser(block + BLOCK, length);
        for (ptrdiff_t across = 0; across < WIDTH; across += LANES) {
            const ptrdiff_t j = lesser(across, WIDTH - SQUARE);
            ptrdiff_t i = block;
            for (; i + LANES <= end; i += LANES)
                transpose_block(x + i * IN_ROW + j * IN_STEP, IN_ROW, IN_STEP, y + j * OUT_ROW + i, OUT_ROW, LANES,
                    SQUARE);
            if (i < end)
                transpose_block(x + i * IN_ROW + j * IN_STEP, IN_ROW, IN_STEP, y + j * OUT_ROW + i, OUT_ROW,
                    (int)(end - i), SQUARE);
        }
    }
}

STEP void copy_1x128x28x28_blocks(const float *x0, float *y, range units)
{
    const ptrdiff_t length = 784, grain = 28;
    span s;
    while (take_span(&units, length, grain, &s))
        k1_matrix(x0 + s.first * X0_RUN_STRIDE, y + s.first, s.last - s.first);
}

/* 2 steps take turns on a few rows, so that the tensors between them stay in cache. */
static void chain0(const char *packed, const float *input0, float *output0, char *scratch, team_t team)
{
    band band0 = {
        .data = scratch, .height = 28, .unit_rows = 1, .image = -1,
        .row_bytes = 14336, .planes = 1, .plane_bytes = 129024,
        .extent = 1, .stride = 1, .pad = 0,
    };
    const ptrdiff_t images = 1, height = 28, unit_rows = 1, turn_rows = 9;
    const ptrdiff_t image_units = (height + unit_rows - 1) / unit_rows;
    const range mine = share(images * image_units, team);
    for (ptrdiff_t unit = mine.first, count; unit < mine.last; unit += count) {
        const ptrdiff_t n = unit / image_units, first = unit % image_units;
        count = lesser(turn_rows / unit_rows, lesser(image_units - first, mine.last - unit));
        const range rows1 = {first * unit_rows, lesser(height, (first + count) * unit_rows)};
        const range rows0 = slide(&band0, n, rows1);
        /* Conv2d(64, 128, 1): 1x64x28x28 -> 1x128x28x28 */
        conv1x1_1x128x28x28_direct(input0, row_zero(&band0), (const float *)packed, units_for(&band0, rows0));
        /* Conv2d(64, 128, 1): 1x128x28x28 -> 1x128x28x28 */
        copy_1x128x28x28_blocks(row_zero(&band0), output0, (range){unit, unit + count});
    }
}

/* Rearranges the weights into the order that the steps read them in. */
void kernel_pack_avx2(const float *weights, char *packed)
{
    conv1x1_1x128x28x28_direct_pack(weights, weights + 8192, (float *)packed);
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
 *   3  if threads is less than 1.
 */
#ifndef LAYERGEN_KERNEL_H
#define LAYERGEN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* input0, "x": float[1][64][28][28], in NCHW order. */
#define KERNEL_INPUT0_FLOATS 50176
/* output0, "y": float[1][128][28][28], in NCHW order. */
#define KERNEL_OUTPUT0_FLOATS 100352

/* The weight is float[128][64][1][1], in PyTorch's order. The bias is float[128]. */
#define KERNEL_WEIGHT_FLOATS 8320
#define KERNEL_WEIGHT_BYTES 33280
#define KERNEL_PACKED_BYTES 33344
#define KERNEL_WORKSPACE_BYTES(threads) (128 + (size_t)(threads) * 129024)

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
void kernel_pack_avx2(const float *weights, char *packed);
void kernel_run_avx2(const char *packed, const float *input0, float *output0, char *arena, int member, int size);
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
    void (*run)(const char *packed, const float *input0, float *output0, char *arena, int member, int size);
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
