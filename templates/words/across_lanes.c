/* One value from all the lanes of a vector. A NaN in any lane gives NaN. */

static inline float vec_sum_lanes(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_add(v, vec_swap(v, half));
    return vec_first(v);
}

static inline float vec_prod_lanes(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_mul(v, vec_swap(v, half));
    return vec_first(v);
}

static inline float vec_max_lanes(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_max(v, vec_swap(v, half));
    return vec_first(v);
}

static inline float vec_min_lanes(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_min(v, vec_swap(v, half));
    return vec_first(v);
}
