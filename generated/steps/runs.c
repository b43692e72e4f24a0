/* ---------------------------------------------------------------------------------------------------------------
 * silu_1x32x28x28_runs
 * y = silu(x0), in runs of 25088
 * ------------------------------------------------------------------------------------------------------------- */


INLINE vec formula(vec x0)
{
    return vec_silu(x0);
}

INLINE void lanes(const float *x0, float *y, int n)
{
    const vec v0 = vec_load_spaced(x0, 1, n);
    vec_store_every(y, 1, formula(v0), n);
}

INLINE void run(const float *x0, float *y, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes(x0 + i, y + i, LANES);
    if (i < count)
        lanes(x0 + i, y + i, (int)(count - i));
}

STEP void silu_1x32x28x28_runs(const float *x0, float *y, range units)
{
    for (span s; take_span(&units, 25088, 16, &s);)
        run(x0 + s.first, y + s.first, s.last - s.first);
}

