/* ---------------------------------------------------------------------------------------------------------------
 * resample_1x64x40x40_resize_along
 * 2 by 2 taps, permuting along rows
 * ------------------------------------------------------------------------------------------------------------- */

typedef struct { ptrdiff_t at0, at1; } resample_1x64x40x40_resize_along_dims;
#define LENGTH 40
#define IN_LENGTH dims.at0
#define CHANNELS 1
#define TAPS 2
#define SLOT_FLOATS 40
#define SLOTS 2
#define ROW_TAPS 2
#define IN_ROW dims.at0             /* elements between rows of the input */
#define OUT_ROW 40                 /* elements between rows of the output */
#define INPUTS0_AT 0
#define WEIGHTS0_AT 80
#define INPUTS1_AT 160
#define WEIGHTS1_AT 240
#define WINDOW_AT 320
#define STARTS_AT 336
#define LANE_INPUTS_AT 352
#define LANE_WEIGHTS_AT 432
#define CACHE_AT 512
#define AXIS0_SIZE dims.at1
#define AXIS0_OUTPUTS 40
#define AXIS0_TAPS 2
#define AXIS1_SIZE dims.at0
#define AXIS1_OUTPUTS 40
#define AXIS1_TAPS 2
#define X_OUTER_STRIDE (dims.at1 * dims.at0)
#define Y_OUTER_STRIDE 1600
#define Y_RUN_STRIDE 40

static void tabulate0(resample_1x64x40x40_resize_along_dims dims, int32_t *inputs, float *weights)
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

static void tabulate1(resample_1x64x40x40_resize_along_dims dims, int32_t *inputs, float *weights)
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

/* For each vector of a row: where its inputs start, and for each tap which of them its lanes take. They lie within a
 * window of one vector or two, unless it is 0. Lanes past the row's end repeat the last. */
static void spread(resample_1x64x40x40_resize_along_dims dims, float *tables)
{
    int32_t *const starts = (int32_t *)tables + STARTS_AT, *const lanes = (int32_t *)tables + LANE_INPUTS_AT;
    ptrdiff_t pixel = 0, channel = 0, reach = 0;
    for (ptrdiff_t i = 0; i < LENGTH; i += LANES) {
        ptrdiff_t low = IN_LENGTH, high = 0;
        for (int lane = 0; lane < LANES; lane++) {
            for (int t = 0; t < TAPS; t++) {
                const ptrdiff_t cell = ((const int32_t *)tables + INPUTS1_AT)[pixel * TAPS + t] * CHANNELS + channel;
                lanes[i * TAPS + t * LANES + lane] = (int32_t)cell;
                tables[LANE_WEIGHTS_AT + i * TAPS + t * LANES + lane] = (tables + WEIGHTS1_AT)[pixel * TAPS + t];
                low = lesser(low, cell), high = greater(high, cell);
            }
            if (i + lane + 1 < LENGTH && ++channel == CHANNELS)
                channel = 0, pixel++;
        }
        starts[i / LANES] = (int32_t)low;
        reach = greater(reach, high - low + 1);
    }
    const ptrdiff_t needed = reach <= LANES ? LANES : 2 * LANES;
    const ptrdiff_t window = reach <= needed && needed <= IN_LENGTH ? needed : 0;
    ((int32_t *)tables)[WINDOW_AT] = (int32_t)window;
    for (ptrdiff_t i = 0; i < LENGTH; i += LANES) {
        const int32_t start = starts[i / LANES] = (int32_t)lesser(starts[i / LANES], IN_LENGTH - window);
        for (int entry = 0; entry < TAPS * LANES; entry++)
            lanes[i * TAPS + entry] -= start;
    }
}

INLINE vec pick(const float *x, const int32_t *lanes, int window)
{
    if (window == LANES)
        return vec_permute(vec_load(x), lanes);
    return window ? vec_permute2(vec_load(x), vec_load(x + LANES), lanes) : vec_gather(x, lanes);
}

INLINE vec vector(const float *x, const float *tables, ptrdiff_t v, int window)
{
    const int32_t *const lanes = (const int32_t *)tables + LANE_INPUTS_AT + v * TAPS * LANES;
    x += ((const int32_t *)tables)[STARTS_AT + v];
    vec sum = vec_zero();
    UNROLL for (int t = 0; t < TAPS; t++) {
        const vec weight = vec_load(tables + LANE_WEIGHTS_AT + (v * TAPS + t) * LANES);
        sum = vec_fma(weight, pick(x, lanes + t * LANES, window), sum);
    }
    return sum;
}

INLINE void vectors(const float *x, float *y, const float *tables, int window)
{
    const ptrdiff_t whole = SLOT_FLOATS / LANES;
    for (ptrdiff_t v = 0; v < whole; v++)
        vec_store(y + v * LANES, vector(x, tables, v, window));
}

INLINE void row(const float *x, float *y, const float *tables)
{
    const int window = ((const int32_t *)tables)[WINDOW_AT];
    if (window == LANES)
        vectors(x, y, tables, LANES);
    else if (window)
        vectors(x, y, tables, 2 * LANES);
    else
        vectors(x, y, tables, 0);
}

INLINE vec blend(const float *const *lines, const vec *weights, ptrdiff_t i)
{
    vec sum = vec_zero();
    UNROLL for (int t = 0; t < ROW_TAPS; t++)
        sum = vec_fma(weights[t], vec_load(lines[t] + i), sum);
    return sum;
}

/* Output rows from first on. Input row r, once resampled, stays in slot r % SLOTS of the cache. */
INLINE void rows(resample_1x64x40x40_resize_along_dims dims, const float *x, float *y, ptrdiff_t first, ptrdiff_t count,
    float *tables)
{
    const ptrdiff_t length = LENGTH;
    size_t held[SLOTS];
    memset(held, 0xff, sizeof held);
    for (ptrdiff_t o = first; o < first + count; o++, y += OUT_ROW) {
        const float *lines[ROW_TAPS];
        vec weights[ROW_TAPS];
        for (int t = 0; t < ROW_TAPS; t++) {
            const size_t r = (size_t)((const int32_t *)tables + INPUTS0_AT)[o * ROW_TAPS + t], slot = r % SLOTS;
            float *const line = tables + CACHE_AT + (ptrdiff_t)slot * SLOT_FLOATS;
            if (held[slot] != r)
                row(x + (ptrdiff_t)r * IN_ROW, line, tables);
            held[slot] = r;
            lines[t] = line;
            weights[t] = vec_splat((tables + WEIGHTS0_AT)[o * ROW_TAPS + t]);
        }
        ptrdiff_t i = 0;
        for (; i + LANES <= length; i += LANES)
            vec_store(y + i, blend(lines, weights, i));
        if (i < length)
            vec_store_n(y + i, blend(lines, weights, i), (int)(length - i));
    }
}

STEP void walk(resample_1x64x40x40_resize_along_dims dims, const float *x, float *y, float *scratch, range units)
{
    const ptrdiff_t length = 40, grain = 1;
    span s;
    while (take_span(&units, length, grain, &s))
        rows(dims, x + s.outer * X_OUTER_STRIDE, y + s.outer * Y_OUTER_STRIDE + s.first * Y_RUN_STRIDE, s.first,
            s.last - s.first, scratch);
}

STEP void resample_1x64x40x40_resize_along(const ptrdiff_t *all_dims, const float *x, float *y, float *scratch,
    range units)
{
    const resample_1x64x40x40_resize_along_dims dims = {all_dims[0], all_dims[1]};
    if (units.first >= units.last)
        return;
    tabulate0(dims, (int32_t *)scratch + INPUTS0_AT, scratch + WEIGHTS0_AT);
    tabulate1(dims, (int32_t *)scratch + INPUTS1_AT, scratch + WEIGHTS1_AT);
    spread(dims, scratch);
    walk(dims, x, y, scratch, units);
}

