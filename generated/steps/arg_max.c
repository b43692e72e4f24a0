/* ---------------------------------------------------------------------------------------------------------------
 * arg_max_1x1x32x32
 * a row in each lane
 * ------------------------------------------------------------------------------------------------------------- */

#define LENGTH 21                  /* values in a row */
#define AXIS_STEP 1024             /* floats between them */
#define IN_STEP 1                  /* floats between rows */
#define OUT_STEP 1                 /* between their results */

INLINE void rows(const float *x, int32_t *y, int lanes)
{
    vec best = vec_load_spaced(x, IN_STEP, lanes), position = vec_zero();
    for (ptrdiff_t i = 1; i < LENGTH; i++) {
        const vec value = vec_load_spaced(x + i * AXIS_STEP, IN_STEP, lanes);
        const vec_mask wins = mask_or(vec_greater(value, best), mask_and_not(vec_is_nan(value), vec_is_nan(best)));
        best = vec_select(wins, value, best);
        position = vec_select(wins, vec_splat((float)i), position);
    }
    store_bits(y, 4, OUT_STEP, int32_bits(position), lanes);
}

INLINE void run(const float *x, int32_t *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        rows(x + i, y + i, LANES);
}

STEP void arg_max_1x1x32x32(const float *x, int32_t *y, range units)
{
    const ptrdiff_t length = 1024, grain = 16;
    span s;
    if (take_span(&units, length, grain, &s))
        run(x + s.first, y + s.first, s.last - s.first);
}

