/* ---------------------------------------------------------------------------------------------------------------
 * resample_1x64x40x40_resize_across
 * 2 by 2 taps, on runs of 64
 * ------------------------------------------------------------------------------------------------------------- */

typedef struct { ptrdiff_t at0, at1; } resample_1x64x40x40_resize_across_dims;
#define TILE 32
#define VECTORS 4
#define IN_STEP 1
#define OUT_STEP 1
#define AXIS0_STEP (64 * dims.at0)
#define AXIS1_STEP 64
#define INPUTS0_AT 0
#define WEIGHTS0_AT 80
#define INPUTS1_AT 160
#define WEIGHTS1_AT 240
#define AXIS0_SIZE dims.at1
#define AXIS0_OUTPUTS 40
#define AXIS0_TAPS 2
#define AXIS1_SIZE dims.at0
#define AXIS1_OUTPUTS 40
#define AXIS1_TAPS 2
#define Y_OUTER_STRIDE 2560
#define Y_LOOP0_STRIDE 64
#define RUN_SIZE 64

static void tabulate0(resample_1x64x40x40_resize_across_dims dims, int32_t *inputs, float *weights)
{
    const ptrdiff_t size = AXIS0_SIZE, outputs = AXIS0_OUTPUTS, taps = AXIS0_TAPS;
    for (ptrdiff_t o = 0; o < outputs; o++, inputs += taps, weights += taps) {
        const double source = (((volatile double){((double)o + 0.5) * (double)dims.at1} / 40.0) - 0.5);
        const double inside = source < 0 ? 0 : source > (double)(size - 1) ? (double)(size - 1) : source;
        inputs[0] = (int32_t)inside;
        const double part = inside - inputs[0];
        /* A tap of no weight would make NaN of infinity, so the other is split in two. */
        inputs[1] = inputs[0] + (part > 0);
        weights[0] = part > 0 ? (float)(1 - part) : 0.5f;
        weights[1] = part > 0 ? (float)part : 0.5f;
    }
}
static void tabulate1(resample_1x64x40x40_resize_across_dims dims, int32_t *inputs, float *weights)
{
    const ptrdiff_t size = AXIS1_SIZE, outputs = AXIS1_OUTPUTS, taps = AXIS1_TAPS;
    for (ptrdiff_t o = 0; o < outputs; o++, inputs += taps, weights += taps) {
        const double source = (((volatile double){((double)o + 0.5) * (double)dims.at0} / 40.0) - 0.5);
        const double inside = source < 0 ? 0 : source > (double)(size - 1) ? (double)(size - 1) : source;
        inputs[0] = (int32_t)inside;
        const double part = inside - inputs[0];
        /* A tap of no weight would make NaN of infinity, so the other is split in two. */
        inputs[1] = inputs[0] + (part > 0);
        weights[0] = part > 0 ? (float)(1 - part) : 0.5f;
        weights[1] = part > 0 ? (float)part : 0.5f;
    }
}

INLINE void tile(resample_1x64x40x40_resize_across_dims dims, const float *x, float *y, ptrdiff_t o0, ptrdiff_t o1,
    const float *tables, int floats)
{
    vec acc[VECTORS] = {0};
    UNROLL for (int t0 = 0; t0 < AXIS0_TAPS; t0++) {
        const float w0 = (tables + WEIGHTS0_AT)[o0 * AXIS0_TAPS + t0];
        const float *x0 = x + ((const int32_t *)tables + INPUTS0_AT)[o0 * AXIS0_TAPS + t0] * AXIS0_STEP;
        UNROLL for (int t1 = 0; t1 < AXIS1_TAPS; t1++) {
            const float w1 = (tables + WEIGHTS1_AT)[o1 * AXIS1_TAPS + t1];
            const float *x1 = x0 + ((const int32_t *)tables + INPUTS1_AT)[o1 * AXIS1_TAPS + t1] * AXIS1_STEP;
            UNROLL for (ptrdiff_t j = 0; j < VECTORS; j++)
                if (j * LANES < floats)
                    acc[j] = vec_fma(vec_splat(w0 * w1),
                        vec_load_spaced(x1 + j * LANES * IN_STEP, IN_STEP, lane_count(floats - j * LANES)), acc[j]);
        }
    }
    UNROLL for (ptrdiff_t j = 0; j < VECTORS; j++)
        if (j * LANES < floats)
            vec_store_every(y + j * LANES * OUT_STEP, OUT_STEP, acc[j], lane_count(floats - j * LANES));
}

INLINE void run(resample_1x64x40x40_resize_across_dims dims, const float *x, float *y, ptrdiff_t o0, ptrdiff_t o1,
    const float *tables, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + TILE <= count; i += TILE)
        tile(dims, x + i, y + i, o0, o1, tables, TILE);
}

STEP void walk(resample_1x64x40x40_resize_across_dims dims, const float *x, float *y, const float *tables, range units)
{
    const ptrdiff_t length = 40, grain = 1;
    span s;
    while (take_span(&units, length, grain, &s))
        for (ptrdiff_t i0 = s.first; i0 < s.last; i0++)
            run(dims, x, y + s.outer * Y_OUTER_STRIDE + i0 * Y_LOOP0_STRIDE, s.outer, i0, tables, RUN_SIZE);
}

STEP void resample_1x64x40x40_resize_across(const ptrdiff_t *all_dims, const float *x, float *y, float *scratch,
    range units)
{
    const resample_1x64x40x40_resize_across_dims dims = {all_dims[0], all_dims[1]};
    if (units.first >= units.last)
        return;
    tabulate0(dims, (int32_t *)scratch + INPUTS0_AT, scratch + WEIGHTS0_AT);
    tabulate1(dims, (int32_t *)scratch + INPUTS1_AT, scratch + WEIGHTS1_AT);
    walk(dims, x, y, scratch, units);
}

