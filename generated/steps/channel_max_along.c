/* ---------------------------------------------------------------------------------------------------------------
 * channel_max_1x2x26x26_channel_max_along
 * the largest of 64 channels into 2, on transposed squares
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 64                    /* channels of the input */
#define IN_STEP 64
#define OUT_C 2                    /* channels of the output */
#define OUT_CHANNEL 676            /* elements between channels of the output */
#define OUT_STEP 1
#define SQUARE_C 8
#define X_RUN_STRIDE 64

/* Takes in count channels of n pixels, from channel c on. */
INLINE void square(winner best[OUT_C], const float *x, int32_t c, int count, int n)
{
    vec v[LANES];
    UNROLL for (ptrdiff_t i = 0; i < LANES; i++)
        v[i] = i < n ? vec_load_n(x + i * IN_STEP + c, count) : vec_zero();
    vec_transpose(v);
    UNROLL for (int i = 0; i < count; i++)
        challenge(&best[i % OUT_C], v[i], ivec_splat(c + i));
}

/* A lane for each of n pixels. */
INLINE void lanes(const float *x, float *y, int n)
{
    winner best[OUT_C];
    UNROLL for (int g = 0; g < OUT_C; g++)
        best[g] = no_winner(-__FLT_MAX__);
    int32_t c = 0;
    for (; c <= IN_C - SQUARE_C; c += SQUARE_C)
        square(best, x, c, SQUARE_C, n);
    for (ptrdiff_t g = 0; g < OUT_C; g++) {
        vec_store_every(y + g * OUT_CHANNEL, OUT_STEP, best[g].value, n);
    }
}

INLINE void run(const float *x, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes(x + i * X_RUN_STRIDE, y + i, LANES);
    const int rest = 4;
    if (i < count)
        lanes(x + i * X_RUN_STRIDE, y + i, rest);
}

STEP void channel_max_1x2x26x26_channel_max_along(const float *x, float *y, range units)
{
    const ptrdiff_t length = 676, grain = 8;
    span s;
    if (take_span(&units, length, grain, &s))
        run(x + s.first * X_RUN_STRIDE, y + s.first, s.last - s.first);
}

