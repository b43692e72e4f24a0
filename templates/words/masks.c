/* Masks, and choices between lanes. */

/* The lanes from first up to last, both 0 to LANES. */
INLINE vec_mask vec_lanes(int first, int last)
{
    return mask_and(ivec_less(ivec_splat(first - 1), ivec_iota()), ivec_less(ivec_iota(), ivec_splat(last)));
}

static inline int vec_all_finite(vec v) { return !mask_any(mask_not(vec_greater(vec_splat(INFINITY), vec_abs(v)))); }

static inline ivec ivec_select(vec_mask mask, ivec then, ivec otherwise)
{
    return (ivec)vec_select(mask, (vec)then, (vec)otherwise);
}

static inline vec vec_if_greater(vec a, vec b, vec then, vec otherwise)
{
    return vec_select(vec_greater(a, b), then, otherwise);
}
