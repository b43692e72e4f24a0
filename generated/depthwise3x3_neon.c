/* kernel: Conv2d(32, 32, 3, padding=1, groups=32, activation='hardswish')
 *
 * Written by layergen for NEON: 32 registers of 4 floats.
 *
 *   input0   float[1][56][56][32], in NHWC order
 *   output0  float[1][56][56][32], in NHWC order
 *
 * The call:
 *
 *   depthwise3x3_1x32x56x56_sliding
 *
 * 1,806,336 FLOPs, scheduled for 2 threads. Any other number gives the same result.
 * Bytes: 1,344 of packed weights, 0 of arena, 0 of scratch for each thread.
 */
#include <stddef.h>
#include <stdint.h>
#ifdef __aarch64__

typedef struct { ptrdiff_t first, last; } range; /* up to, but without, last */
typedef struct { int member, size; } team_t;
static range share(ptrdiff_t units, team_t team); /* this thread's part; none, once the team has let it go */
static uint64_t flush_subnormals(void);
static void restore_float_mode(uint64_t mode);
static void depthwise3x3_1x32x56x56_sliding(const float *, float *, const float *, range);

/* One thread's part of the forward pass: it is number `member` in a team of `size`. */
void kernel_run_neon(const char *packed, const float *input0, float *output0, int member, int size)
{
    const team_t team = {member, size};
    const uint64_t callers_mode = flush_subnormals();

    /* Conv2d(32, 32, 3, padding=1, groups=32, activation='hardswish'): 1x32x56x56 -> 1x32x56x56 */
    depthwise3x3_1x32x56x56_sliding(input0, output0, (const float *)packed, share(4, team));

    restore_float_mode(callers_mode);
}

/* What kernel_neon.c is written in, as NEON spells it. */

/* Fast math would drop the tests for NaN and infinity, and undo steps whose rounding matters. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \
    || (defined(__GCC_IEC_559) && !__GCC_IEC_559 && !defined(__STRICT_ANSI__) \
        && (defined(__x86_64__) || defined(__aarch64__)))
#error "-ffast-math, -Ofast and their parts give wrong results here: NaN, infinity and rounding matter. Add -fno-fast-math"
#elif defined(__clang__) && defined(__x86_64__) && __clang_major__ >= 14 /* no macro tells, but it refuses this: */
#pragma float_control(except, on, push) /* parts of -ffast-math give wrong results here. Add -fno-fast-math */
#pragma float_control(pop)
#endif

#include <arm_neon.h>
#include <math.h>
#include <string.h>

static inline range share(ptrdiff_t units, team_t team)
{
    if (team.member >= team.size)
        return (range){0, 0};
    return (range){units * team.member / team.size, units * (team.member + 1) / team.size};
}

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
#include <arm_neon.h>
typedef float32x4_t vec;
typedef uint32x4_t vec_mask;
enum { LANES = 4 };
static inline vec vec_zero(void) { return vdupq_n_f32(0); }
static inline vec vec_splat(float x) { return vdupq_n_f32(x); }
static inline vec vec_load(const float *p) { return vld1q_f32(p); }
static inline void vec_store(float *p, vec v) { vst1q_f32(p, v); }
static inline vec_mask vec_greater(vec a, vec b) { return vcgtq_f32(a, b); }
static inline vec_mask mask_not(vec_mask a) { return ~a; }
static inline int mask_any(vec_mask mask) { return vmaxvq_u32(mask) != 0; }
static inline vec vec_add(vec a, vec b) { return vaddq_f32(a, b); }
static inline vec vec_mul(vec a, vec b) { return vmulq_f32(a, b); }
static inline vec vec_abs(vec x) { return vabsq_f32(x); }

/* a * b + c, and c - a * b. */
static inline vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }

/* x held to a bound, which is not NaN. A NaN in x stays; where x and the bound are both zeros, it is either. */
static inline vec vec_at_least(vec x, vec low) { return vmaxq_f32(x, low); }
static inline vec vec_at_most(vec x, vec high) { return vminq_f32(x, high); }

/* p + floats, where that may lie outside the array: for masked loads and prefetches. */
static inline float *displaced(const float *p, ptrdiff_t floats)
{
    return (float *)((uintptr_t)p + (uintptr_t)floats * sizeof(float));
}

/* Asks for the cache line at p. */
static inline void prefetch(const float *p) { __builtin_prefetch(p); }

/* Asks for the channels of count pixels that lie stride apart. */
INLINE void prefetch_pixels(const float *p, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t channels)
{
    const ptrdiff_t runs = stride == channels ? 1 : count, floats = stride == channels ? count * channels : channels;
    for (ptrdiff_t run = 0; run < runs; run++)
        for (ptrdiff_t i = 0; i < floats; i += 16)
            prefetch(displaced(p, run * stride + i));
}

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

static inline int vec_all_finite(vec v) { return !mask_any(mask_not(vec_greater(vec_splat(INFINITY), vec_abs(v)))); }

/* The _n forms touch exactly n values, 0 to LANES. Other lanes load as zero. */
INLINE vec vec_load_n(const float *p, int n)
{
    if (n == LANES)
        return vec_load(p);
    vec v = vec_zero();
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            v[i] = p[i];
    return v;
}

INLINE void store_lane_by_lane(float *p, ptrdiff_t stride, vec v, int n)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < n)
            p[i * stride] = v[i];
}

/* The _n forms touch exactly n values, 0 to LANES. Other lanes load as zero. */
INLINE void vec_store_n(float *p, vec v, int n)
{
    if (n == LANES)
        vec_store(p, v);
    else
        store_lane_by_lane(p, 1, v, n);
}

static inline vec vec_clamp(vec x, vec low, vec high) { return vec_at_most(vec_at_least(x, low), high); }

/* Fills a row of width floats with count values that lie stride apart, then zeros. Without values it is all zeros. */
static void pack_row(float *row, ptrdiff_t width, const float *values, ptrdiff_t count, ptrdiff_t stride)
{
    for (ptrdiff_t i = 0; i < width; i++)
        row[i] = values && i < count ? values[i * stride] : 0.0f;
}

static int all_finite(const float *values, ptrdiff_t count)
{
    int finite = 1;
    for (ptrdiff_t i = 0; i < count; i += LANES)
        finite &= vec_all_finite(vec_load_n(values + i, lane_count(count - i)));
    return finite;
}

/* The first of count taps, step apart from start, that lies at or past limit; count if none does. */
static inline ptrdiff_t first_tap_from(ptrdiff_t limit, ptrdiff_t start, ptrdiff_t step, ptrdiff_t count)
{
    return lesser(count, (greater(0, limit - start) + step - 1) / step);
}
#pragma GCC diagnostic pop

/* ---------------------------------------------------------------------------------------------------------------
 * depthwise3x3_1x32x56x56_sliding
 * sliding window, vectors along channels, tiles of 14 rows, 8 vectors of channels at a time
 *
 * A tile is a column of outputs, one vector wide. It takes the window's columns in turn and loads each input row
 * once for all the outputs that read it. Tiles at the top and bottom leave out the rows that lie in the padding.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 32                    /* channels of the input */
#define IN_H 56                    /* rows of the input */
#define IN_W 56                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 1792                /* elements between rows of the input */
#define IN_PIXEL 32                /* elements between pixels of the input */
#define OUT_H 56                   /* rows of the output */
#define OUT_W 56                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 1792               /* elements between rows of the output */
#define OUT_PIXEL 32               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define TILE_H 14                  /* output rows in a tile */
#define ROW_GROUPS 4               /* groups of output rows in an image */
#define BLOCKS 1                   /* blocks of channels */
#define BLOCK_C 32                 /* channels in a block */
#define FILTER 10                  /* a bias and the taps */
#define ALL_FINITE 320             /* where it is packed whether the weights are */

/* A position in the output. */
typedef struct { float *y; } cursor;

INLINE cursor move(cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

static inline vec activate(vec sum)
{
    const vec t0 = vec_add(vec_mul(sum, vec_splat(0.16666667f)), vec_splat(0.5f));
    const vec t1 = vec_clamp(t0, vec_splat(0.0f), vec_splat(1.0f));
    return vec_mul(sum, t1);
}

/* Stores the first lanes of a finished vector, that far from the cursor. */
INLINE void finish(cursor at, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox, vec sum, int lanes)
{
    at = move(at, 0, oc, oy, ox);
    vec_store_n(at.y, activate(sum), lanes);
}

/* For each vector of channels: the bias, then the taps. */
static void depthwise3x3_1x32x56x56_sliding_pack(const float *weight, const float *bias, float *packed)
{
    for (ptrdiff_t c = 0; c < IN_C; c += LANES) {
        const ptrdiff_t channels = lesser(LANES, IN_C - c), taps = KERNEL_H * KERNEL_W;
        pack_row(packed + c * FILTER, LANES, bias ? bias + c : NULL, channels, 1);
        for (ptrdiff_t tap = 0; tap < taps; tap++)
            pack_row(packed + c * FILTER + (1 + tap) * LANES, LANES, weight + c * taps + tap, channels, taps);
    }
    packed[ALL_FINITE] = (float)all_finite(weight, IN_C * KERNEL_H * KERNEL_W);
}

/* Tiles skip the padding, but zero times an infinite weight is NaN. This puts that in afterwards. */
static __attribute__((cold, noinline)) void spoil_border(const float *packed, cursor result, size_t unit)
{
    const ptrdiff_t n = unit / BLOCKS / ROW_GROUPS, group = unit / BLOCKS % ROW_GROUPS, block = unit % BLOCKS;
    const range channels = {block * BLOCK_C, lesser(IN_C, (block + 1) * BLOCK_C)};
    for (ptrdiff_t oc = channels.first; oc < channels.last; oc++)
        for (ptrdiff_t tap = 0; tap < KERNEL_H * KERNEL_W; tap++)
            if (!isfinite(packed[(oc / LANES * FILTER + 1 + tap) * LANES + oc % LANES]))
                for (ptrdiff_t i = group * TILE_H * OUT_W; i < lesser(OUT_H, (group + 1) * TILE_H) * OUT_W; i++) {
                    const ptrdiff_t iy = i / OUT_W * STRIDE_H + tap / KERNEL_W % KERNEL_H * DILATION_H - PAD_TOP;
                    const ptrdiff_t ix = i % OUT_W * STRIDE_W + tap % KERNEL_W * DILATION_W - PAD_LEFT;
                    if (iy < 0 || iy >= IN_H || ix < 0 || ix >= IN_W)
                        finish(move(result, n, 0, 0, 0), oc, i / OUT_W, i % OUT_W, vec_splat(NAN), 1);
                }
}

/* A column of 14 outputs, from 15 input rows inside the image. */
static inline void top_tile(const float *x, ptrdiff_t left, const float *w, cursor out)
{
    vec acc0 = vec_zero(), acc1 = vec_zero(), acc2 = vec_zero(), acc3 = vec_zero(), acc4 = vec_zero();
    vec acc5 = vec_zero(), acc6 = vec_zero(), acc7 = vec_zero(), acc8 = vec_zero(), acc9 = vec_zero();
    vec acc10 = vec_zero(), acc11 = vec_zero(), acc12 = vec_zero(), acc13 = vec_zero();
    const ptrdiff_t kx_end = first_tap_from(IN_W, left, DILATION_W, KERNEL_W);
    for (ptrdiff_t kx = first_tap_from(0, left, DILATION_W, KERNEL_W); kx < kx_end; kx++) {
        const ptrdiff_t ix = left + kx * DILATION_W;
        const float *in = displaced(x, ix * IN_PIXEL);
        const vec w0 = vec_load(w + (1 + kx) * LANES);
        const vec w1 = vec_load(w + (1 + KERNEL_W + kx) * LANES);
        const vec w2 = vec_load(w + (1 + 2 * KERNEL_W + kx) * LANES);
        const vec in1 = vec_load(in + 1 * IN_ROW);
        acc0 = vec_fma(in1, w1, acc0);
        acc1 = vec_fma(in1, w0, acc1);
        const vec in2 = vec_load(in + 2 * IN_ROW);
        acc0 = vec_fma(in2, w2, acc0);
        acc1 = vec_fma(in2, w1, acc1);
        acc2 = vec_fma(in2, w0, acc2);
        const vec in3 = vec_load(in + 3 * IN_ROW);
        acc1 = vec_fma(in3, w2, acc1);
        acc2 = vec_fma(in3, w1, acc2);
        acc3 = vec_fma(in3, w0, acc3);
        const vec in4 = vec_load(in + 4 * IN_ROW);
        acc2 = vec_fma(in4, w2, acc2);
        acc3 = vec_fma(in4, w1, acc3);
        acc4 = vec_fma(in4, w0, acc4);
        const vec in5 = vec_load(in + 5 * IN_ROW);
        acc3 = vec_fma(in5, w2, acc3);
        acc4 = vec_fma(in5, w1, acc4);
        acc5 = vec_fma(in5, w0, acc5);
        const vec in6 = vec_load(in + 6 * IN_ROW);
        acc4 = vec_fma(in6, w2, acc4);
        acc5 = vec_fma(in6, w1, acc5);
        acc6 = vec_fma(in6, w0, acc6);
        const vec in7 = vec_load(in + 7 * IN_ROW);
        acc5 = vec_fma(in7, w2, acc5);
        acc6 = vec_fma(in7, w1, acc6);
        acc7 = vec_fma(in7, w0, acc7);
        const vec in8 = vec_load(in + 8 * IN_ROW);
        acc6 = vec_fma(in8, w2, acc6);
        acc7 = vec_fma(in8, w1, acc7);
        acc8 = vec_fma(in8, w0, acc8);
        const vec in9 = vec_load(in + 9 * IN_ROW);
        acc7 = vec_fma(in9, w2, acc7);
        acc8 = vec_fma(in9, w1, acc8);
        acc9 = vec_fma(in9, w0, acc9);
        const vec in10 = vec_load(in + 10 * IN_ROW);
        acc8 = vec_fma(in10, w2, acc8);
        acc9 = vec_fma(in10, w1, acc9);
        acc10 = vec_fma(in10, w0, acc10);
        const vec in11 = vec_load(in + 11 * IN_ROW);
        acc9 = vec_fma(in11, w2, acc9);
        acc10 = vec_fma(in11, w1, acc10);
        acc11 = vec_fma(in11, w0, acc11);
        const vec in12 = vec_load(in + 12 * IN_ROW);
        acc10 = vec_fma(in12, w2, acc10);
        acc11 = vec_fma(in12, w1, acc11);
        acc12 = vec_fma(in12, w0, acc12);
        const vec in13 = vec_load(in + 13 * IN_ROW);
        acc11 = vec_fma(in13, w2, acc11);
        acc12 = vec_fma(in13, w1, acc12);
        acc13 = vec_fma(in13, w0, acc13);
        const vec in14 = vec_load(in + 14 * IN_ROW);
        acc12 = vec_fma(in14, w2, acc12);
        acc13 = vec_fma(in14, w1, acc13);
        const vec in15 = vec_load(in + 15 * IN_ROW);
        acc13 = vec_fma(in15, w2, acc13);
    }
    const vec bias = vec_load(w);
    finish(out, 0, 0, 0, vec_add(acc0, bias), LANES);
    finish(out, 0, 1, 0, vec_add(acc1, bias), LANES);
    finish(out, 0, 2, 0, vec_add(acc2, bias), LANES);
    finish(out, 0, 3, 0, vec_add(acc3, bias), LANES);
    finish(out, 0, 4, 0, vec_add(acc4, bias), LANES);
    finish(out, 0, 5, 0, vec_add(acc5, bias), LANES);
    finish(out, 0, 6, 0, vec_add(acc6, bias), LANES);
    finish(out, 0, 7, 0, vec_add(acc7, bias), LANES);
    finish(out, 0, 8, 0, vec_add(acc8, bias), LANES);
    finish(out, 0, 9, 0, vec_add(acc9, bias), LANES);
    finish(out, 0, 10, 0, vec_add(acc10, bias), LANES);
    finish(out, 0, 11, 0, vec_add(acc11, bias), LANES);
    finish(out, 0, 12, 0, vec_add(acc12, bias), LANES);
    finish(out, 0, 13, 0, vec_add(acc13, bias), LANES);
}

/* A column of 14 outputs, from 16 input rows inside the image. */
static inline void middle_tile(const float *x, ptrdiff_t left, const float *w, cursor out)
{
    vec acc0 = vec_zero(), acc1 = vec_zero(), acc2 = vec_zero(), acc3 = vec_zero(), acc4 = vec_zero();
    vec acc5 = vec_zero(), acc6 = vec_zero(), acc7 = vec_zero(), acc8 = vec_zero(), acc9 = vec_zero();
    vec acc10 = vec_zero(), acc11 = vec_zero(), acc12 = vec_zero(), acc13 = vec_zero();
    const ptrdiff_t kx_end = first_tap_from(IN_W, left, DILATION_W, KERNEL_W);
    for (ptrdiff_t kx = first_tap_from(0, left, DILATION_W, KERNEL_W); kx < kx_end; kx++) {
        const ptrdiff_t ix = left + kx * DILATION_W;
        const float *in = displaced(x, ix * IN_PIXEL);
        const vec w0 = vec_load(w + (1 + kx) * LANES);
        const vec w1 = vec_load(w + (1 + KERNEL_W + kx) * LANES);
        const vec w2 = vec_load(w + (1 + 2 * KERNEL_W + kx) * LANES);
        const vec in0 = vec_load(in);
        acc0 = vec_fma(in0, w0, acc0);
        const vec in1 = vec_load(in + 1 * IN_ROW);
        acc0 = vec_fma(in1, w1, acc0);
        acc1 = vec_fma(in1, w0, acc1);
        const vec in2 = vec_load(in + 2 * IN_ROW);
        acc0 = vec_fma(in2, w2, acc0);
        acc1 = vec_fma(in2, w1, acc1);
        acc2 = vec_fma(in2, w0, acc2);
        const vec in3 = vec_load(in + 3 * IN_ROW);
        acc1 = vec_fma(in3, w2, acc1);
        acc2 = vec_fma(in3, w1, acc2);
        acc3 = vec_fma(in3, w0, acc3);
        const vec in4 = vec_load(in + 4 * IN_ROW);
        acc2 = vec_fma(in4, w2, acc2);
        acc3 = vec_fma(in4, w1, acc3);
        acc4 = vec_fma(in4, w0, acc4);
        const vec in5 = vec_load(in + 5 * IN_ROW);
        acc3 = vec_fma(in5, w2, acc3);
        acc4 = vec_fma(in5, w1, acc4);
        acc5 = vec_fma(in5, w0, acc5);
        const vec in6 = vec_load(in + 6 * IN_ROW);
        acc4 = vec_fma(in6, w2, acc4);
        acc5 = vec_fma(in6, w1, acc5);
        acc6 = vec_fma(in6, w0, acc6);
        const vec in7 = vec_load(in + 7 * IN_ROW);
        acc5 = vec_fma(in7, w2, acc5);
        acc6 = vec_fma(in7, w1, acc6);
        acc7 = vec_fma(in7, w0, acc7);
        const vec in8 = vec_load(in + 8 * IN_ROW);
        acc6 = vec_fma(in8, w2, acc6);
        acc7 = vec_fma(in8, w1, acc7);
        acc8 = vec_fma(in8, w0, acc8);
        const vec in9 = vec_load(in + 9 * IN_ROW);
        acc7 = vec_fma(in9, w2, acc7);
        acc8 = vec_fma(in9, w1, acc8);
        acc9 = vec_fma(in9, w0, acc9);
        const vec in10 = vec_load(in + 10 * IN_ROW);
        acc8 = vec_fma(in10, w2, acc8);
        acc9 = vec_fma(in10, w1, acc9);
        acc10 = vec_fma(in10, w0, acc10);
        const vec in11 = vec_load(in + 11 * IN_ROW);
        acc9 = vec_fma(in11, w2, acc9);
        acc10 = vec_fma(in11, w1, acc10);
        acc11 = vec_fma(in11, w0, acc11);
        const vec in12 = vec_load(in + 12 * IN_ROW);
        acc10 = vec_fma(in12, w2, acc10);
        acc11 = vec_fma(in12, w1, acc11);
        acc12 = vec_fma(in12, w0, acc12);
        const vec in13 = vec_load(in + 13 * IN_ROW);
        acc11 = vec_fma(in13, w2, acc11);
        acc12 = vec_fma(in13, w1, acc12);
        acc13 = vec_fma(in13, w0, acc13);
        const vec in14 = vec_load(in + 14 * IN_ROW);
        acc12 = vec_fma(in14, w2, acc12);
        acc13 = vec_fma(in14, w1, acc13);
        const vec in15 = vec_load(in + 15 * IN_ROW);
        acc13 = vec_fma(in15, w2, acc13);
    }
    const vec bias = vec_load(w);
    finish(out, 0, 0, 0, vec_add(acc0, bias), LANES);
    finish(out, 0, 1, 0, vec_add(acc1, bias), LANES);
    finish(out, 0, 2, 0, vec_add(acc2, bias), LANES);
    finish(out, 0, 3, 0, vec_add(acc3, bias), LANES);
    finish(out, 0, 4, 0, vec_add(acc4, bias), LANES);
    finish(out, 0, 5, 0, vec_add(acc5, bias), LANES);
    finish(out, 0, 6, 0, vec_add(acc6, bias), LANES);
    finish(out, 0, 7, 0, vec_add(acc7, bias), LANES);
    finish(out, 0, 8, 0, vec_add(acc8, bias), LANES);
    finish(out, 0, 9, 0, vec_add(acc9, bias), LANES);
    finish(out, 0, 10, 0, vec_add(acc10, bias), LANES);
    finish(out, 0, 11, 0, vec_add(acc11, bias), LANES);
    finish(out, 0, 12, 0, vec_add(acc12, bias), LANES);
    finish(out, 0, 13, 0, vec_add(acc13, bias), LANES);
}

/* A column of 14 outputs, from 15 input rows inside the image. */
static inline void bottom_tile(const float *x, ptrdiff_t left, const float *w, cursor out)
{
    vec acc0 = vec_zero(), acc1 = vec_zero(), acc2 = vec_zero(), acc3 = vec_zero(), acc4 = vec_zero();
    vec acc5 = vec_zero(), acc6 = vec_zero(), acc7 = vec_zero(), acc8 = vec_zero(), acc9 = vec_zero();
    vec acc10 = vec_zero(), acc11 = vec_zero(), acc12 = vec_zero(), acc13 = vec_zero();
    const ptrdiff_t kx_end = first_tap_from(IN_W, left, DILATION_W, KERNEL_W);
    for (ptrdiff_t kx = first_tap_from(0, left, DILATION_W, KERNEL_W); kx < kx_end; kx++) {
        const ptrdiff_t ix = left + kx * DILATION_W;
        const float *in = displaced(x, ix * IN_PIXEL);
        const vec w0 = vec_load(w + (1 + kx) * LANES);
        const vec w1 = vec_load(w + (1 + KERNEL_W + kx) * LANES);
        const vec w2 = vec_load(w + (1 + 2 * KERNEL_W + kx) * LANES);
        const vec in0 = vec_load(in);
        acc0 = vec_fma(in0, w0, acc0);
        const vec in1 = vec_load(in + 1 * IN_ROW);
        acc0 = vec_fma(in1, w1, acc0);
        acc1 = vec_fma(in1, w0, acc1);
        const vec in2 = vec_load(in + 2 * IN_ROW);
        acc0 = vec_fma(in2, w2, acc0);
        acc1 = vec_fma(in2, w1, acc1);
        acc2 = vec_fma(in2, w0, acc2);
        const vec in3 = vec_load(in + 3 * IN_ROW);
        acc1 = vec_fma(in3, w2, acc1);
        acc2 = vec_fma(in3, w1, acc2);
        acc3 = vec_fma(in3, w0, acc3);
        const vec in4 = vec_load(in + 4 * IN_ROW);
        acc2 = vec_fma(in4, w2, acc2);
        acc3 = vec_fma(in4, w1, acc3);
        acc4 = vec_fma(in4, w0, acc4);
        const vec in5 = vec_load(in + 5 * IN_ROW);
        acc3 = vec_fma(in5, w2, acc3);
        acc4 = vec_fma(in5, w1, acc4);
        acc5 = vec_fma(in5, w0, acc5);
        const vec in6 = vec_load(in + 6 * IN_ROW);
        acc4 = vec_fma(in6, w2, acc4);
        acc5 = vec_fma(in6, w1, acc5);
        acc6 = vec_fma(in6, w0, acc6);
        const vec in7 = vec_load(in + 7 * IN_ROW);
        acc5 = vec_fma(in7, w2, acc5);
        acc6 = vec_fma(in7, w1, acc6);
        acc7 = vec_fma(in7, w0, acc7);
        const vec in8 = vec_load(in + 8 * IN_ROW);
        acc6 = vec_fma(in8, w2, acc6);
        acc7 = vec_fma(in8, w1, acc7);
        acc8 = vec_fma(in8, w0, acc8);
        const vec in9 = vec_load(in + 9 * IN_ROW);
        acc7 = vec_fma(in9, w2, acc7);
        acc8 = vec_fma(in9, w1, acc8);
        acc9 = vec_fma(in9, w0, acc9);
        const vec in10 = vec_load(in + 10 * IN_ROW);
        acc8 = vec_fma(in10, w2, acc8);
        acc9 = vec_fma(in10, w1, acc9);
        acc10 = vec_fma(in10, w0, acc10);
        const vec in11 = vec_load(in + 11 * IN_ROW);
        acc9 = vec_fma(in11, w2, acc9);
        acc10 = vec_fma(in11, w1, acc10);
        acc11 = vec_fma(in11, w0, acc11);
        const vec in12 = vec_load(in + 12 * IN_ROW);
        acc10 = vec_fma(in12, w2, acc10);
        acc11 = vec_fma(in12, w1, acc11);
        acc12 = vec_fma(in12, w0, acc12);
        const vec in13 = vec_load(in + 13 * IN_ROW);
        acc11 = vec_fma(in13, w2, acc11);
        acc12 = vec_fma(in13, w1, acc12);
        acc13 = vec_fma(in13, w0, acc13);
        const vec in14 = vec_load(in + 14 * IN_ROW);
        acc12 = vec_fma(in14, w2, acc12);
        acc13 = vec_fma(in14, w1, acc13);
    }
    const vec bias = vec_load(w);
    finish(out, 0, 0, 0, vec_add(acc0, bias), LANES);
    finish(out, 0, 1, 0, vec_add(acc1, bias), LANES);
    finish(out, 0, 2, 0, vec_add(acc2, bias), LANES);
    finish(out, 0, 3, 0, vec_add(acc3, bias), LANES);
    finish(out, 0, 4, 0, vec_add(acc4, bias), LANES);
    finish(out, 0, 5, 0, vec_add(acc5, bias), LANES);
    finish(out, 0, 6, 0, vec_add(acc6, bias), LANES);
    finish(out, 0, 7, 0, vec_add(acc7, bias), LANES);
    finish(out, 0, 8, 0, vec_add(acc8, bias), LANES);
    finish(out, 0, 9, 0, vec_add(acc9, bias), LANES);
    finish(out, 0, 10, 0, vec_add(acc10, bias), LANES);
    finish(out, 0, 11, 0, vec_add(acc11, bias), LANES);
    finish(out, 0, 12, 0, vec_add(acc12, bias), LANES);
    finish(out, 0, 13, 0, vec_add(acc13, bias), LANES);
}

/* A unit is TILE_H output rows of BLOCK_C channels. */
STEP void depthwise3x3_1x32x56x56_sliding(const float *x, float *y, const float *packed, range units)
{
    /* Other cores wrote the rows just above and below this thread's. They come far sooner in one run than tile by
     * tile. */
    for (int below = 0; below < 2 && units.first < units.last; below++) {
        const size_t unit = below ? units.last - 1 : units.first;
        const ptrdiff_t n = unit / BLOCKS / ROW_GROUPS, edge = (unit / BLOCKS % ROW_GROUPS + below) * TILE_H * STRIDE_H;
        const ptrdiff_t end = lesser(IN_H, below ? edge + (KERNEL_H - 1) * DILATION_H + 1 - STRIDE_H - PAD_TOP : edge);
        for (ptrdiff_t iy = below ? edge : greater(0, edge - PAD_TOP); iy < end; iy++)
            prefetch_pixels(x + n * IN_IMAGE + iy * IN_ROW, IN_W, IN_PIXEL, IN_C);
    }
    for (size_t unit = units.first; unit < (size_t)units.last; unit++) {
        const ptrdiff_t n = unit / BLOCKS / ROW_GROUPS, group = unit / BLOCKS % ROW_GROUPS, block = unit % BLOCKS;
        const ptrdiff_t oy = group * TILE_H, top = oy * STRIDE_H - PAD_TOP;
        for (ptrdiff_t ox = 0; ox < OUT_W; ox++) {
            const ptrdiff_t left = ox * STRIDE_W - PAD_LEFT;
            for (ptrdiff_t c = block * BLOCK_C; c < lesser(IN_C, (block + 1) * BLOCK_C); c += LANES) {
                const float *in = displaced(x, n * IN_IMAGE + c * IN_CHANNEL + top * IN_ROW);
                const float *w = packed + c * FILTER;
                const cursor out = move((cursor){y}, n, c, oy, ox);
                if (group < 1)
                    top_tile(in, left, w, out);
                else if (group < 3)
                    middle_tile(in, left, w, out);
                else
                    bottom_tile(in, left, w, out);
            }
        }
    }
    for (ptrdiff_t unit = units.first; unit < units.last && !packed[ALL_FINITE]; unit++)
        spoil_border(packed, (cursor){y}, unit);
}

/* Rearranges the weights into the order that the steps read them in. */
void kernel_pack_neon(const float *weights, char *packed)
{
    depthwise3x3_1x32x56x56_sliding_pack(weights, weights + 288, (float *)packed);
}

#endif /* __aarch64__ */

/* kernel's entry points. They pick the target, align the buffers and start the threads. */
/* The interface.
 *
 * Nothing here allocates or keeps state. The caller brings every buffer; plain malloc will do, and none may overlap.
 * Functions return 0, or else write nothing and return
 *
 *   1  if this CPU runs none of the targets: neon;
 *   3  if threads is less than 1.
 */
#ifndef LAYERGEN_KERNEL_H
#define LAYERGEN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* input0, "x": float[1][56][56][32], in NHWC order. */
#define KERNEL_INPUT0_FLOATS 100352
/* output0, "y": float[1][56][56][32], in NHWC order. */
#define KERNEL_OUTPUT0_FLOATS 100352

/* The weight is float[32][1][3][3], in PyTorch's order. The bias is float[32]. */
#define KERNEL_WEIGHT_FLOATS 320
#define KERNEL_WEIGHT_BYTES 1280
#define KERNEL_PACKED_BYTES 1408
#define KERNEL_WORKSPACE_BYTES(threads) ((size_t)128 + 0 * (size_t)(threads))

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

#ifdef __aarch64__
void kernel_pack_neon(const float *weights, char *packed);
void kernel_run_neon(const char *packed, const float *input0, float *output0, int member, int size);
#endif

typedef struct {
    void (*pack)(const float *weights, char *packed);
    void (*run)(const char *packed, const float *input0, float *output0, int member, int size);
} target_t;

/* The functions for the best instruction set that this CPU has, or null ones. */
static target_t best_target(void)
{
#ifdef __aarch64__
    return (target_t){kernel_pack_neon, kernel_run_neon};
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
    (void)workspace; /* only a team has a use for it */
#ifdef _OPENMP
    account *const team = threads > 1 ? (void *)aligned(workspace) : NULL;
    const int size = team ? open_account(team, (uintptr_t)target.run, threads) : 1;
    if (size > 1) {
#pragma omp parallel num_threads(size)
        {
            struct kernel_member self = {team, omp_get_thread_num(), omp_get_num_threads(), omp_get_wtime()};
            target.run(aligned(packed), input0, output0, self.number, self.size);
            report(&self);
        }
        close_account(team);
        return 0;
    }
#endif
    target.run(aligned(packed), input0, output0, 0, 1);
#ifdef _OPENMP
    if (team)
        close_account(team);
#endif
    return 0;
}
