/* n floats, 1 to LANES, that lie step apart. Other lanes hold anything. */
INLINE vec vec_load_spaced(const float *p, ptrdiff_t step, int n)
{
    if (step == 0)
        return vec_splat(*p);
    if (step == 1)
        return vec_load_n(p, n);
    if (step == 2) {
        const int floats = 2 * n - 1;
        if (floats <= LANES)
            return vec_even(vec_load_n(p, floats), vec_zero());
        return vec_even(vec_load(p), vec_load_n(p + LANES, floats - LANES));
    }
    return vec_load_every(p, step, vec_lanes(0, n), vec_zero());
}
