/* ---------------------------------------------------------------------------------------------------------------
 * channel_max_1x2x26x26_channel_max_along
 * the largest of 64 channels into 2, on transposed blocks
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 64                    /* channels of the input */
#define IN_STEP 64
#define OUT_C 2                    /* channels of the output */
#define OUT_CHANNEL 676            /* floats between channels of the output */
#define OUT_STEP 1
#define CHUNK 8                    /* terms or channels that are summed in registers */

/* Takes in count channels of n pixels, from channel c on. */
INLINE void block(winner best[OUT_C], const float *x, int32_t c, int count, int n)
{
    vec v[LANES];
    UNROLL
    for (ptrdiff_t i = 0; i < LANES; i++)
        v[i] = i < n ? vec_load_n(x + i * IN_STEP + c, count) : vec_zero();
    vec_transpose(v);
    UNROLL
    for (int i = 0; i < count; i++)
        challenge(&best[i % OUT_C], v[i], ivec_splat(c + i));
}

/* A lane for each of n pixels. */
INLINE void lanes(const float *x, float *y, int n)
{
    winner best[OUT_C];
    UNROLL
    for (int g = 0; g < OUT_C; g++)
        best[g] = no_winner(-3.4028235e+38f);
    int32_t c = 0;
    for (; c <= IN_C - CHUNK; c += CHUNK)
        block(best, x, c, CHUNK, n);
    for (ptrdiff_t g = 0; g < OUT_C; g++) {
        vec_store_every(y + g * OUT_CHANNEL, OUT_STEP, best[g].value, n);
    }
}

INLINE void run(const float *x, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes(x + 64 * i, y + i, LANES);
    if (i < count)
        lanes(x + 64 * i, y + i, 4);
}

STEP void channel_max_1x2x26x26_channel_max_along(const float *x, float *y, range units)
{
    for (span s; take_span(&units, 676, 8, &s);)
        run(x + 64 * s.first, y + s.first, s.last - s.first);
}

#undef IN_C
#undef IN_STEP
#undef OUT_C
#undef OUT_CHANNEL
#undef OUT_STEP
#undef CHUNK
