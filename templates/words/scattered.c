/* Loads and stores whose lanes are not neighbours in memory. */

/* Lane i is p[i * stride] if bit i is set, and else comes from v. */
INLINE vec load_lane_by_lane(const float *p, ptrdiff_t stride, unsigned bits, vec v)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (bits >> i & 1) {
            const float *lane = displaced(p, i * stride);
            /* Hides the address from gcc's vectoriser, which would put a wide v together in memory. */
            if (LANES > 4 && stride != 1)
                __asm__("" : "+r"(lane));
            v[i] = *lane;
        }
    return v;
}

INLINE void store_lane_by_lane(float *p, ptrdiff_t stride, vec v, int n)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < n)
            p[i * stride] = v[i];
}

/* Lane i is p[i * stride]. Touches only the lanes of the mask; the others come from fill. */
INLINE vec vec_load_every(const float *p, ptrdiff_t stride, vec_mask mask, vec fill)
{
    return stride == 1 ? vec_load_in(p, mask, fill) : load_lane_by_lane(p, stride, mask_bits(mask), fill);
}

/* Stores each of the first n lanes at p[lane * stride]. */
INLINE void vec_store_every(float *p, ptrdiff_t stride, vec v, int n)
{
    if (stride == 1)
        vec_store_n(p, v, n);
    else
        store_lane_by_lane(p, stride, v, n);
}

/* Lane i is p[offsets[i]]. */
static inline vec vec_gather(const float *p, const int32_t *offsets)
{
    vec v = vec_zero();
    UNROLL
    for (int i = 0; i < LANES; i++)
        v[i] = p[offsets[i]];
    return v;
}
