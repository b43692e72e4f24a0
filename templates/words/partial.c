/* Loads and stores of some of the lanes, for targets that have no instruction for it. */

/* The _n forms touch exactly n values, 0 to LANES. Other lanes load as zero. */
INLINE vec vec_load_n(const float *p, int n)
{
    if (n == LANES)
        return vec_load(p);
    vec v = vec_zero();
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            v[i] = p[i];
    return v;
}
INLINE void vec_store_n(float *p, vec v, int n)
{
    if (n == LANES)
        vec_store(p, v);
    else
        store_lane_by_lane(p, 1, v, n);
}
INLINE ivec ivec_load_n(const int32_t *p, int n)
{
    if (n == LANES)
        return ivec_load(p);
    vec_ints v = {0};
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            v[i] = p[i];
    return (ivec)v;
}
INLINE void ivec_store_n(int32_t *p, ivec v, int n)
{
    if (n == LANES) {
        memcpy(p, &v, sizeof v);
        return;
    }
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            p[i] = ((vec_ints)v)[i];
}

/* Touches only the lanes of the mask; the others come from fill. */
INLINE vec vec_load_in(const float *p, vec_mask mask, vec fill)
{
    const unsigned bits = mask_bits(mask);
    return bits == (1u << LANES) - 1 ? vec_load(p) : load_lane_by_lane(p, 1, bits, fill);
}
