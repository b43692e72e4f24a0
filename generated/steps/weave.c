/* ---------------------------------------------------------------------------------------------------------------
 * copy_1x64x64x3_weave
 * interleaves 3 planes of 4096
 * ------------------------------------------------------------------------------------------------------------- */

#define PLANES 3

INLINE void lanes(const float *x0, float *y, int n)
{
    vec v[PLANES];
    v[0] = vec_load_spaced(x0, 1, n);
    v[1] = vec_load_spaced(x0 + 4096, 1, n);
    v[2] = vec_load_spaced(x0 + 8192, 1, n);
    vec_store_woven(y, v, PLANES, n);
}

INLINE void run(const float *x0, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes(x0 + i, y + 3 * i, LANES);
    if (i < count)
        lanes(x0 + i, y + 3 * i, (int)(count - i));
}

STEP void copy_1x64x64x3_weave(const float *x0, float *y, range units)
{
    for (span s; take_span(&units, 4096, 16, &s);)
        run(x0 + s.first, y + 3 * s.first, s.last - s.first);
}

#undef PLANES
