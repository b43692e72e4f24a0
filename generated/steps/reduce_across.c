/* ---------------------------------------------------------------------------------------------------------------
 * mean_1x64x1x1_reduce_across
 * mean of 196 terms, 64 results at a time
 * ------------------------------------------------------------------------------------------------------------- */

#define VECTORS 8
#define ROUNDS 196
#define TILE 64
#define SPACING 1
#define ROUND_STEP 64
#define OUT_STEP 1

/* The terms are scaled down, exactly, so that their sum cannot overflow. */
INLINE void fold(vec acc[VECTORS], const float *x, int floats)
{
    UNROLL
    for (int j = 0; j < VECTORS; j++) {
        const int n = lane_count(floats - j * LANES);
        if (n)
            acc[j] = vec_scale_add(0.00390625f, vec_load_or(x + (ptrdiff_t)j * LANES * SPACING, SPACING, n, 0.0f),
                acc[j]);
    }
}

/* A lane for each of that many results. */
INLINE void tile(const float *x, float *y, int results)
{
    vec acc[VECTORS];
    UNROLL
    for (int j = 0; j < VECTORS; j++)
        acc[j] = vec_splat(0.0f);
    for (ptrdiff_t r = 0; r < ROUNDS; r++)
        fold(acc, x + r * ROUND_STEP, results);

    UNROLL
    for (int j = 0; j < VECTORS; j++) {
        const int n = lane_count(results - j * LANES);
        if (n)
            vec_store_every(y + (ptrdiff_t)j * LANES * OUT_STEP, OUT_STEP, vec_div(acc[j], vec_splat(0.765625f)), n);
    }
}

INLINE void run(const float *x, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + TILE <= count; i += TILE)
        tile(x + i, y + i, TILE);
}

STEP void mean_1x64x1x1_reduce_across(const float *x, float *y, range units)
{
    for (span s; take_span(&units, 64, 64, &s);)
        run(x + s.first, y + s.first, s.last - s.first);
}

#undef VECTORS
#undef ROUNDS
#undef TILE
#undef SPACING
#undef ROUND_STEP
#undef OUT_STEP
