/* ---------------------------------------------------------------------------------------------------------------
 * channel_max_1x2x26x26_channel_max_across
 * the largest of 32 channels, 64 results at a time
 * ------------------------------------------------------------------------------------------------------------- */

#define TILE 64
#define IN_C 64                    /* channels of the input */
#define IN_CHANNEL 676             /* elements between channels of the input */
#define IN_STEP 1
#define OUT_C 2                    /* channels of the output */
#define OUT_STEP 1
#define VECTORS 8
#define X_OUTER_STRIDE 676
#define Y_OUTER_STRIDE 676

/* A lane for each of that many results. The first is of output channel first. */
INLINE void tile(const float *x, float *y, ptrdiff_t first, int results)
{
    winner best[VECTORS];
    UNROLL for (int j = 0; j < VECTORS; j++)
        best[j] = no_winner(-__FLT_MAX__);
    for (ptrdiff_t c = 0; first + c < IN_C; c += OUT_C) {
        UNROLL for (ptrdiff_t j = 0; j < VECTORS; j++) {
            const int n = lane_count(results - j * LANES);
            if (n) {
                const vec v = vec_load_or(x + c * IN_CHANNEL + j * LANES * IN_STEP, IN_STEP, n, -INFINITY);
                challenge(&best[j], v, ivec_splat((int32_t)c));
            }
        }
    }
    UNROLL for (ptrdiff_t j = 0; j < VECTORS; j++) {
        const int n = lane_count(results - j * LANES);
        if (n) {
            vec_store_every(y + j * LANES * OUT_STEP, OUT_STEP, best[j].value, n);
        }
    }
}

INLINE void run(const float *x, float *y, ptrdiff_t first, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + TILE <= count; i += TILE)
        tile(x + i, y + i, first, TILE);
    const int rest = 36;
    if (i < count)
        tile(x + i, y + i, first, rest);
}

STEP void channel_max_1x2x26x26_channel_max_across(const float *x, float *y, range units)
{
    const ptrdiff_t length = 676, grain = 64;
    span s;
    while (take_span(&units, length, grain, &s))
        run(x + s.outer * X_OUTER_STRIDE + s.first, y + s.outer * Y_OUTER_STRIDE + s.first, s.outer, s.last - s.first);
}

