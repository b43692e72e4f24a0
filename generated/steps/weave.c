/* ---------------------------------------------------------------------------------------------------------------
 * copy_1x64x64x3_weave
 * interleaves 3 planes of 4096
 * ------------------------------------------------------------------------------------------------------------- */

#define PLANES 3
#define X0_STEP 1
#define OUT_STEP 3
#define X0_PLANE_STRIDE 4096
#define Y_RUN_STRIDE 3

INLINE void lanes(const float *x0, float *y, int n)
{
    vec v[PLANES];
    UNROLL for (int p = 0; p < PLANES; p++) {
        const vec v0 = vec_load_spaced(x0 + p * X0_PLANE_STRIDE, X0_STEP, n);
        v[p] = v0;
    }
    vec_store_woven(y, v, PLANES, n);
}

INLINE void run(const float *x0, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes(x0 + i, y + i * Y_RUN_STRIDE, LANES);
}

STEP void copy_1x64x64x3_weave(const float *x0, float *y, range units)
{
    const ptrdiff_t length = 4096, grain = 16;
    span s;
    if (take_span(&units, length, grain, &s))
        run(x0 + s.first, y + s.first * Y_RUN_STRIDE, s.last - s.first);
}

