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

/* The same, with fill in the other lanes. */
INLINE vec vec_load_or(const float *p, ptrdiff_t step, int n, float fill)
{
    return n == LANES ? vec_load_spaced(p, step, n) : vec_load_every(p, step, vec_lanes(0, n), vec_splat(fill));
}

/* Lane i is p[i * step] if it is one of those lanes, and else fill. */
INLINE vec vec_load_lanes(const float *p, ptrdiff_t step, range lanes, float fill)
{
    if (step != 2)
        return vec_load_every(p, step, vec_lanes((int)lanes.first, (int)lanes.last), vec_splat(fill));
    const ptrdiff_t first = 2 * lanes.first, last = greater(first, 2 * lanes.last - 1);
    const vec_mask low = vec_lanes(lane_count(first), lane_count(last));
    const vec_mask high = vec_lanes(lane_count(first - LANES), lane_count(last - LANES));
    return vec_even(vec_load_in(p, low, vec_splat(fill)), vec_load_in(displaced(p, LANES), high, vec_splat(fill)));
}
