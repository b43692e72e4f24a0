/* kernel: darknet.maxpool(size=2, stride=2, return_indices=True)
 *
 * Written by layergen for portable C: 16 registers of 4 floats.
 *
 *   input0   float[1][16][52][52], in NCHW order
 *   output0  float[1][16][26][26], in NCHW order
 *   output1  int32_t[1][16][26][26], in NCHW order
 *
 * The call:
 *
 *   maxpool2x2s2_1x16x26x26_indexed_strips
 *
 * 43,264 FLOPs, scheduled for 1 thread. Any other number gives the same result.
 * Bytes: 0 of packed weights, 0 of arena, 0 of scratch for each thread.
 */
#include <stddef.h>
#include <stdint.h>

typedef struct { ptrdiff_t first, last; } range; /* up to, but without, last */
typedef struct { int member, size; } team_t;
static range share(ptrdiff_t units, team_t team); /* this thread's part; none, once the team has let it go */
struct kernel_member;
int kernel_wait(struct kernel_member *self); /* for the team; returns its size, which shrinks on busy cores */
static uint64_t flush_subnormals(void);
static void restore_float_mode(uint64_t mode);
static void maxpool2x2s2_1x16x26x26_indexed_strips(const float *, float *, int32_t *, range);
static void scatter_add_1x16x52x52(const float *, const int32_t *, float *, range);
static void scatter_1x16x52x52(const float *, const int32_t *, float *, range);

/* One thread's part of the forward pass: it is number `member` in a team of `size`. */
void kernel_run_portable(const float *input0, float *output0, int32_t *output1, int member, int size)
{
    const team_t team = {member, size};

    /* darknet.maxpool(size=2, stride=2, return_indices=True): 1x16x52x52 -> 1x16x26x26 */
    maxpool2x2s2_1x16x26x26_indexed_strips(input0, output0, output1, share(64, team));
}

/* One thread's part of the backward pass, which adds to dx. */
void kernel_backward_portable(const float *dy, const int32_t *indices, float *dx, int member, int size)
{
    const team_t team = {member, size};
    const uint64_t callers_mode = flush_subnormals();

    /* darknet.maxpool(size=2, stride=2, return_indices=True): 1x16x26x26 -> 1x16x52x52 */
    scatter_add_1x16x52x52(dy, indices, dx, share(16, team));

    restore_float_mode(callers_mode);
}

/* One thread's part of the backward pass, in the form that overwrites dx. */
void kernel_gradient_portable(const float *dy, const int32_t *indices, float *dx, int member, int size)
{
    const team_t team = {member, size};
    const uint64_t callers_mode = flush_subnormals();

    /* darknet.maxpool(size=2, stride=2, return_indices=True): 1x16x26x26 -> 1x16x52x52 */
    scatter_1x16x52x52(dy, indices, dx, share(16, team));

    restore_float_mode(callers_mode);
}

/* What kernel_portable.c is written in, as portable C spells it. */

/* Fast math would drop the tests for NaN and infinity, and undo steps whose rounding matters. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \
    || (defined(__GCC_IEC_559) && !__GCC_IEC_559 && !defined(__STRICT_ANSI__) \
        && (defined(__x86_64__) || defined(__aarch64__)))
#error "-ffast-math, -Ofast and their parts give wrong results here: NaN, infinity and rounding matter. Add -fno-fast-math"
#elif defined(__clang__) && defined(__x86_64__) && __clang_major__ >= 14 /* no macro tells, but it refuses this: */
#pragma float_control(except, on, push) /* parts of -ffast-math give wrong results here. Add -fno-fast-math */
#pragma float_control(pop)
#endif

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
#ifdef __SSE__
#include <xmmintrin.h>
#endif

typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));
typedef ivec vec_mask;
enum { LANES = 4 };
static inline vec vec_splat(float x) { return (vec){x, x, x, x}; }

static inline vec vec_load(const float *p)
{
    vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

static inline void vec_store(float *p, vec v)
{
    /* Unlike memcpy, this tells the compiler that only floats change. */
    typedef float unaligned __attribute__((vector_size(16), aligned(4)));
    *(unaligned *)p = v;
}

static inline ivec ivec_splat(int32_t x) { return (ivec){x, x, x, x}; }
static inline ivec ivec_iota(void) { return (ivec){0, 1, 2, 3}; }
static inline ivec ivec_load(const int32_t *p) { return (ivec){p[0], p[1], p[2], p[3]}; }
typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));

/* Sums and products wrap around. */
static inline ivec ivec_add(ivec a, ivec b) { return (ivec)((vec_bits)a + (vec_bits)b); }
static inline ivec ivec_mul(ivec a, ivec b) { return (ivec)((vec_bits)a * (vec_bits)b); }

static inline vec_mask vec_greater(vec a, vec b) { return a > b; }
static inline vec_mask ivec_less(ivec a, ivec b) { return a < b; }
static inline vec_mask mask_and(vec_mask a, vec_mask b) { return a & b; }

/* Bit i is set if the mask has lane i. */
static inline unsigned mask_bits(vec_mask mask)
{
    return (unsigned)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8));
}

static inline __attribute__((unused)) vec vec_select(vec_mask mask, vec then, vec otherwise)
{
    return (vec)((mask & (ivec)then) | (~mask & (ivec)otherwise));
}

/* b if it beats a, else a: so a wins ties, a NaN in a stays and a NaN in b is skipped. */
static inline vec vec_larger(vec a, vec b)
{
#ifdef __SSE__
    return _mm_max_ps(b, a);
#else
    return vec_select(b > a, b, a);
#endif
}

/* The even and the odd lanes of a followed by b. */
static inline vec vec_even(vec a, vec b) { return (vec){a[0], a[2], b[0], b[2]}; }
static inline vec vec_odd(vec a, vec b) { return (vec){a[1], a[3], b[1], b[3]}; }

typedef int32_t vec_ints __attribute__((vector_size(sizeof(vec))));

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

/* How windows lie along one axis of an image. Neighbours in a tile are step outputs apart. */
typedef struct { ptrdiff_t kernel, stride, dilation, pad, size, pitch, step; } window_axis;

/* Windows over one group's channels, which lie pitch floats apart. */
typedef struct { window_axis y, x; ptrdiff_t channels, pitch; } windows;

static inline ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t greater(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* n, held to 0 to LANES. */
static inline int lane_count(ptrdiff_t n) { return (int)greater(0, lesser(n, LANES)); }

/* p + floats, where that may lie outside the array: for masked loads and prefetches. */
static inline float *displaced(const float *p, ptrdiff_t floats)
{
    return (float *)((uintptr_t)p + (uintptr_t)floats * sizeof(float));
}

/* The lanes from first up to last, both 0 to LANES. */
INLINE vec_mask vec_lanes(int first, int last)
{
    return mask_and(ivec_less(ivec_splat(first - 1), ivec_iota()), ivec_less(ivec_iota(), ivec_splat(last)));
}

static inline ivec ivec_select(vec_mask mask, ivec then, ivec otherwise)
{
    return (ivec)vec_select(mask, (vec)then, (vec)otherwise);
}

/* A pooling index in each lane. They are unsigned, so that sums and differences wrap. */
typedef uint32_t offsets __attribute__((vector_size(sizeof(vec))));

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

INLINE void ivec_store_n(int32_t *p, ivec v, int n)
{
    if (n == LANES) {
        memcpy(p, &v, sizeof v);
        return;
    }
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            p[i] = ((vec_ints)v)[i];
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

/* Touches only the lanes of the mask; the others come from fill. */
INLINE vec vec_load_in(const float *p, vec_mask mask, vec fill)
{
    const unsigned bits = mask_bits(mask);
    return bits == (1u << LANES) - 1 ? vec_load(p) : load_lane_by_lane(p, 1, bits, fill);
}

/* In each lane, the largest value so far and where it was: -1 if nothing has beaten the floor. */
typedef struct { vec value; ivec index; } winner;

/* v wins where it is greater. */
INLINE void challenge(winner *best, vec v, ivec index)
{
    best->index = ivec_select(vec_greater(v, best->value), index, best->index);
    best->value = vec_larger(best->value, v);
}

/* Lane i is first + i * step, wrapped around to 32 bits. */
INLINE ivec ivec_ramp(ptrdiff_t first, ptrdiff_t step)
{
    return ivec_add(ivec_splat((int32_t)first), ivec_mul(ivec_iota(), ivec_splat((int32_t)step)));
}
#pragma GCC diagnostic pop

/* ---------------------------------------------------------------------------------------------------------------
 * maxpool2x2s2_1x16x26x26_indexed_strips
 * with indices, vectors along rows, by rows and then columns, 7 rows at a time
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 16                    /* channels of the input */
#define IN_H 52                    /* rows of the input */
#define IN_W 52                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 2704            /* elements between channels of the input */
#define IN_ROW 52                  /* elements between rows of the input */
#define OUT_H 26                   /* rows of the output */
#define OUT_W 26                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 676            /* elements between channels of the output */
#define OUT_ROW 26                 /* elements between rows of the output */
#define OUT_PIXEL 1                /* elements between pixels of the output */
#define KERNEL_H 2
#define KERNEL_W 2
#define STRIDE_H 2
#define STRIDE_W 2
#define PAD_TOP 0
#define PAD_LEFT 0
#define TILE_H 7                   /* output rows in a tile */
#define ROW_GROUPS 4               /* groups of output rows in an image */
#define INDEX_IMAGE 0
#define INDEX_CHANNEL 676
#define INDEX_ROW 26
#define INDEX_PIXEL 1
#define PLANE 2704                 /* cells in a plane of the input */
#define REACH_H 14                 /* input rows that a tile reads */
#define INNER_TO 24
#define RIGHT_FROM 24

/* Tap kx of n neighbouring windows, and -infinity outside the row. Inner windows need no masks. */
INLINE vec k0_tap(const float *row, ptrdiff_t left, ptrdiff_t kx, int n, int inner)
{
    vec halves[2]; /* the same for a pair of taps */
    UNROLL for (ptrdiff_t i = 0; i < 2; i++) {
        const ptrdiff_t ix = left + kx / 2 * 2 + i * LANES;
        const vec_mask inside = vec_lanes(lane_count(-ix), lane_count(lesser(IN_W - ix, 2 * n - i * LANES)));
        halves[i] = inner ? vec_load(row + ix) : vec_load_in(displaced(row, ix), inside, vec_splat(-INFINITY));
    }
    return kx % 2 ? vec_odd(halves[0], halves[1]) : vec_even(halves[0], halves[1]);
}

/* The winner in one row of n neighbouring windows. Its index is the column. */
INLINE winner k0_row_winner(const float *row, ptrdiff_t left, int n, int inner)
{
    const ivec first = ivec_ramp(left, STRIDE_W), zero = ivec_splat(0);
    winner best = {k0_tap(row, left, 0, n, inner), inner ? first : ivec_select(ivec_less(first, zero), zero, first)};
    best.value = vec_larger(vec_splat(-__FLT_MAX__), best.value);
    UNROLL for (ptrdiff_t kx = 1; kx < KERNEL_W; kx++) {
        challenge(&best, k0_tap(row, left, kx, n, inner), ivec_ramp(left + kx, STRIDE_W));
    }
    return best;
}

/* TILE_H windows, from row oy down. The nearest cell stands in for one outside the image, which changes no winner.
 * plane is the number of the plane's first cell. */
INLINE void k0_tile(const float *restrict x, float *restrict y, int32_t *restrict indices, ivec plane, ptrdiff_t oy,
    ptrdiff_t ox, int n, int inner)
{
    winner rows[REACH_H];
    UNROLL for (ptrdiff_t i = 0; i < REACH_H; i++) {
        const ptrdiff_t iy = greater(0, lesser(oy * STRIDE_H - PAD_TOP + i, IN_H - 1));
        rows[i] = k0_row_winner(x + iy * IN_ROW, ox * STRIDE_W - PAD_LEFT, n, inner);
        rows[i].index = ivec_add(rows[i].index, ivec_splat((int32_t)(iy * IN_W)));

        const ptrdiff_t top = i + 1 - KERNEL_H, r = top / STRIDE_H; /* of the window that ends here, if one does */
        if (top < 0 || top % STRIDE_H || oy + r >= OUT_H)
            continue;
        winner best = rows[top];
        UNROLL for (ptrdiff_t ky = 1; ky < KERNEL_H; ky++)
            challenge(&best, rows[top + ky].value, rows[top + ky].index);
        const ivec cells = ivec_select(vec_greater(best.value, vec_splat(-__FLT_MAX__)), ivec_add(plane, best.index),
            ivec_splat(-1));
        vec_store_n(y + (oy + r) * OUT_ROW + ox * OUT_PIXEL, best.value, n);
        ivec_store_n(indices + (oy + r) * INDEX_ROW + ox * INDEX_PIXEL, cells, n);
    }
}

STEP void maxpool2x2s2_1x16x26x26_indexed_strips(const float *x, float *y, int32_t *indices, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / ROW_GROUPS / IN_C, c = unit / ROW_GROUPS % IN_C, oy = unit % ROW_GROUPS * TILE_H;
        const float *image = x + n * IN_IMAGE + c * IN_CHANNEL;
        float *values = y + n * OUT_IMAGE + c * OUT_CHANNEL;
        int32_t *cells = indices + n * INDEX_IMAGE + c * INDEX_CHANNEL;
        const ivec plane = ivec_ramp((n * IN_C + c) * PLANE, 0);
        for (ptrdiff_t ox = 0; ox < INNER_TO; ox += LANES)
            k0_tile(image, values, cells, plane, oy, ox, LANES, 1);
        k0_tile(image, values, cells, plane, oy, RIGHT_FROM, lane_count(OUT_W - RIGHT_FROM), 0);
    }
}

#undef OUT_H
#undef OUT_W

/* ---------------------------------------------------------------------------------------------------------------
 * scatter_add_1x16x52x52
 * scatter by index into 16 planes of 2704 cells, 1 at a time
 * ------------------------------------------------------------------------------------------------------------- */

#define CELLS 2704                 /* floats in a plane of dx */
#define OUTPUTS 676                /* floats in a plane of dy */
#define GROUP 1                    /* planes in a unit */

/* The pointers are those of the first plane, whose cells are numbered from start. Less that start and unsigned,
 * index -1 lies past the end of any plane. */
INLINE void k1_scatter(const float *restrict dy, const int32_t *restrict indices, float *restrict dx,
    uint32_t start)
{
    UNROLL for (ptrdiff_t o = 0; o < OUTPUTS; o++) {
        const ptrdiff_t cell = (uint32_t)indices[o] - start;
        if (__builtin_expect(cell < CELLS, 1))
            dx[cell] += dy[o];
    }
}

STEP void scatter_add_1x16x52x52(const float *dy, const int32_t *indices, float *dx, range units)
{
    for (ptrdiff_t first = units.first * GROUP; first < units.last * GROUP; first += GROUP) {
        const ptrdiff_t from = first * OUTPUTS, to = first * CELLS;
        const uint32_t start = (uint32_t)to; /* the index of the first cell */
        k1_scatter(dy + from, indices + from, dx + to, start);
    }
}

/* ---------------------------------------------------------------------------------------------------------------
 * scatter_1x16x52x52
 * scatter by index into 16 planes of 2704 cells, 1 at a time
 * ------------------------------------------------------------------------------------------------------------- */

#define CELLS 2704                 /* floats in a plane of dx */
#define OUTPUTS 676                /* floats in a plane of dy */
#define GROUP 1                    /* planes in a unit */

/* The pointers are those of the first plane, whose cells are numbered from start. Less that start and unsigned,
 * index -1 lies past the end of any plane. */
INLINE void k2_scatter(const float *restrict dy, const int32_t *restrict indices, float *restrict dx,
    uint32_t start)
{
    memset(dx, 0, (size_t)(CELLS) * sizeof(float));
    UNROLL for (ptrdiff_t o = 0; o < OUTPUTS; o++) {
        const ptrdiff_t cell = (uint32_t)indices[o] - start;
        if (__builtin_expect(cell < CELLS, 1))
            dx[cell] += dy[o];
    }
}

STEP void scatter_1x16x52x52(const float *dy, const int32_t *indices, float *dx, range units)
{
    for (ptrdiff_t first = units.first * GROUP; first < units.last * GROUP; first += GROUP) {
        const ptrdiff_t from = first * OUTPUTS, to = first * CELLS;
        const uint32_t start = (uint32_t)to; /* the index of the first cell */
        k2_scatter(dy + from, indices + from, dx + to, start);
    }
}

/* Whether this thread's part of the indices has one that the pooling could not have given. */
int kernel_check_portable(const int32_t *indices, int member, int size)
{
    const ptrdiff_t length = 676; /* of a run of indices that are neighbours in memory */
    const uint32_t cells = 2704u; /* that each may name */
    const range runs = share(16, (team_t){member, size});
    offsets invalid = {0};
    for (ptrdiff_t run = runs.first; run < runs.last; run++) {
        const uint32_t start = (uint32_t)(run) * cells;
        for (ptrdiff_t next = 0; next < length; next += LANES) {
            const ptrdiff_t i = next;
            const offsets index = (offsets)ivec_load(indices + run * length + i);
            const offsets cell = index - start;
            invalid |= (offsets)(cell >= cells) & ~index; /* ~index is zero just for -1 */
        }
    }
    const offsets none = {0};
    return memcmp(&invalid, &none, sizeof none) != 0;
}

/* kernel's entry points. They pick the target, align the buffers and start the threads. */
/* The interface.
 *
 * Nothing here allocates or keeps state. The caller brings every buffer; plain malloc will do, and none may overlap.
 * Functions return 0, or else write nothing and return
 *
 *   1  if this CPU runs none of the targets: portable;
 *   2  if an index cannot have come from this pooling;
 *   3  if threads is less than 1.
 */
#ifndef LAYERGEN_KERNEL_H
#define LAYERGEN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* input0, "x": float[1][16][52][52], in NCHW order. */
#define KERNEL_INPUT0_FLOATS 43264
/* output0, "y": float[1][16][26][26], in NCHW order. */
#define KERNEL_OUTPUT0_FLOATS 10816
/* output1, "indices": int32_t[1][16][26][26], in NCHW order.
 * Each is a maximum's offset in the whole input, counted in NCHW order whatever the layout, or -1 if there is none. */
#define KERNEL_OUTPUT1_FLOATS 10816
#define KERNEL_OUTPUT1_ELEMENTS 10816

/* There are no weights. */
#define KERNEL_WEIGHT_FLOATS 0
#define KERNEL_WEIGHT_BYTES 0
#define KERNEL_PACKED_BYTES 0
#define KERNEL_WORKSPACE_BYTES(threads) ((size_t)128 + 0 * (size_t)(threads))

/* There is nothing to pack, so this only tests the CPU. It need not be called, and both pointers may be NULL. */
int kernel_pack(const float *weights, void *packed);

/* The forward pass, on at most that many threads. Calls that overlap in time each need their own workspace, of
 * KERNEL_WORKSPACE_BYTES(threads) bytes; what it holds beforehand does not matter to the result.
 * Use it again for the next call: it remembers when the cores are too busy for that many threads. */
int kernel_run(const void *packed, const float *input0, float *output0, int32_t *output1, void *workspace, int threads);

/* Adds the input's gradient to dx, which is laid out like input0. dy is laid out like output0.
 * indices are those of the forward pass; -1 is skipped. The workspace is as for kernel_run. */
int kernel_backward(const float *dy, const int32_t *indices, float *dx, void *workspace, int threads);

/* The same, but it overwrites dx. */
int kernel_gradient(const float *dy, const int32_t *indices, float *dx, void *workspace, int threads);

#ifdef __cplusplus
}
#endif

#endif

#ifdef _OPENMP
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#endif

enum { UNSUPPORTED_CPU = 1, INVALID_INDEX, INVALID_ARGUMENT };
enum { ALIGNMENT = 64, ACCOUNT_BYTES = 64 }; /* the workspace starts with the team's account */

struct kernel_member;

void kernel_run_portable(const float *input0, float *output0, int32_t *output1, int member, int size);
void kernel_backward_portable(const float *dy, const int32_t *indices, float *dx, int member, int size);
void kernel_gradient_portable(const float *dy, const int32_t *indices, float *dx, int member, int size);
int kernel_check_portable(const int32_t *indices, int member, int size);

typedef struct {
    void (*run)(const float *input0, float *output0, int32_t *output1, int member, int size);
    void (*backward)(const float *dy, const int32_t *indices, float *dx, int member, int size);
    void (*gradient)(const float *dy, const int32_t *indices, float *dx, int member, int size);
    int (*check)(const int32_t *indices, int member, int size);
} target_t;

/* The functions for the best instruction set that this CPU has. */
static target_t best_target(void)
{
    return (target_t){kernel_run_portable, kernel_backward_portable, kernel_gradient_portable, kernel_check_portable};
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
    (void)weights;
    (void)packed;
    return best_target().run ? 0 : UNSUPPORTED_CPU;
}

int kernel_run(const void *packed, const float *input0, float *output0, int32_t *output1, void *workspace, int threads)
{
    (void)packed;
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
            target.run(input0, output0, output1, self.number, self.size);
            report(&self);
        }
        close_account(team);
        return 0;
    }
#endif
    target.run(input0, output0, output1, 0, 1);
#ifdef _OPENMP
    if (team)
        close_account(team);
#endif
    return 0;
}

int kernel_backward(const float *dy, const int32_t *indices, float *dx, void *workspace, int threads)
{
    const target_t target = best_target();
    if (!target.run)
        return UNSUPPORTED_CPU;
    if (threads < 1)
        return INVALID_ARGUMENT;
    (void)workspace; /* only a team has a use for it */
#ifdef _OPENMP
    account *const team = threads > 1 ? (void *)aligned(workspace) : NULL;
    const int size = team ? open_account(team, (uintptr_t)target.backward, threads) : 1;
    if (size > 1) {
        atomic_int invalid = 0;
#pragma omp parallel num_threads(size)
        {
            struct kernel_member self = {team, omp_get_thread_num(), omp_get_num_threads(), omp_get_wtime()};
            if (target.check(indices, self.number, self.size))
                invalid = 1;
            kernel_wait(&self);
            if (!invalid)
                target.backward(dy, indices, dx, self.number, self.size);
            report(&self);
        }
        close_account(team);
        return invalid ? INVALID_INDEX : 0;
    }
#endif
    if (target.check(indices, 0, 1))
        return INVALID_INDEX;
    target.backward(dy, indices, dx, 0, 1);
#ifdef _OPENMP
    if (team)
        close_account(team);
#endif
    return 0;
}

int kernel_gradient(const float *dy, const int32_t *indices, float *dx, void *workspace, int threads)
{
    const target_t target = best_target();
    if (!target.run)
        return UNSUPPORTED_CPU;
    if (threads < 1)
        return INVALID_ARGUMENT;
    (void)workspace; /* only a team has a use for it */
#ifdef _OPENMP
    account *const team = threads > 1 ? (void *)aligned(workspace) : NULL;
    const int size = team ? open_account(team, (uintptr_t)target.gradient, threads) : 1;
    if (size > 1) {
        atomic_int invalid = 0;
#pragma omp parallel num_threads(size)
        {
            struct kernel_member self = {team, omp_get_thread_num(), omp_get_num_threads(), omp_get_wtime()};
            if (target.check(indices, self.number, self.size))
                invalid = 1;
            kernel_wait(&self);
            if (!invalid)
                target.gradient(dy, indices, dx, self.number, self.size);
            report(&self);
        }
        close_account(team);
        return invalid ? INVALID_INDEX : 0;
    }
#endif
    if (target.check(indices, 0, 1))
        return INVALID_INDEX;
    target.gradient(dy, indices, dx, 0, 1);
#ifdef _OPENMP
    if (team)
        close_account(team);
#endif
    return 0;
}
