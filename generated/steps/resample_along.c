/* ---------------------------------------------------------------------------------------------------------------
 * resample_1x64x64x64_resample_along
 * 1 by 1 taps, permuting along rows
 * ------------------------------------------------------------------------------------------------------------- */

#define WHOLE 64
#define WINDOW 8
#define PERIOD 1
#define LAPS 7
#define ADVANCE 4
#define SLOTS 1
#define SLOT_FLOATS 64
#define ROW_TAPS 1
#define IN_ROW 32                  /* elements between rows of the input */
#define OUT_ROW 64                 /* elements between rows of the output */
#define X_OUTER_STRIDE 1024
#define Y_OUTER_STRIDE 4096
#define Y_RUN_STRIDE 64

/* An entry is a vector of outputs: where its inputs start, and for each tap which of them its lanes take. */
static const int32_t starts[][1] = {{0}, {0}};
static const int32_t lanes[][8] = {{0, 0, 1, 1, 2, 2, 3, 3}, {4, 4, 5, 5, 6, 6, 7, 7}};

INLINE void vector(const float *x, float *y, ptrdiff_t lap, ptrdiff_t entry, int n)
{
    const ptrdiff_t i = (lap * PERIOD + entry) * LANES;
    x += lap * ADVANCE + starts[entry][0];
    const vec cells = vec_load_n(x, WINDOW);
    (void)n, vec_store(y + i, vec_permute(cells, lanes[entry])); /* whole, or the load that follows would wait for it */
}

INLINE void row(const float *x, float *y)
{
    for (ptrdiff_t lap = 0; lap < LAPS; lap++)
        vector(x, y, lap, 0, LANES);
    vector(x, y, LAPS - 1, 1, LANES);
}

static const int32_t row_inputs[][1] = {{0}, {0}};

INLINE void blend(const float *const *lines, float *y, ptrdiff_t i, int n)
{
    vec sum = vec_load(lines[0] + i);
    vec_store_n(y + i, sum, n);
}

/* Output rows from first on. Input row r, once resampled, stays in slot r % SLOTS of the cache. */
INLINE void rows(const float *x, float *y, ptrdiff_t first, ptrdiff_t count, float *cache)
{
    size_t held[SLOTS];
    memset(held, 0xff, sizeof held);
    for (ptrdiff_t o = 0; o < count; o++) {
        const table_place at = look_up(first + o, /* prefix */ 0, /* period */ 2, /* laps */ 32, /* advance */ 1);
        const float *lines[ROW_TAPS];
        const ptrdiff_t t = 0;
        const size_t r = row_inputs[at.entry][t] + at.shift, slot = r % SLOTS;
        if (held[slot] != r)
            row(x + (ptrdiff_t)r * IN_ROW, cache + slot * SLOT_FLOATS);
        held[slot] = r;
        lines[t] = cache + slot * SLOT_FLOATS;
        UNROLL for (ptrdiff_t i = 0; i < WHOLE; i += LANES)
            blend(lines, y + o * OUT_ROW, i, LANES);
    }
}

STEP void resample_1x64x64x64_resample_along(const float *x, float *y, float *scratch, range units)
{
    const ptrdiff_t length = 64, grain = 1;
    span s;
    while (take_span(&units, length, grain, &s))
        rows(x + s.outer * X_OUTER_STRIDE, y + s.outer * Y_OUTER_STRIDE + s.first * Y_RUN_STRIDE, s.first,
            s.last - s.first, scratch);
}

