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

/* a + b in the lanes of the mask, and a in the others, where -0 may become 0. */
static inline vec vec_add_in(vec_mask mask, vec a, vec b) { return vec_add(a, (vec)((ivec)mask & (ivec)b)); }

/* counts, with one more in the lanes of the mask. */
static inline ivec ivec_count(ivec counts, vec_mask mask) { return (ivec)((vec_bits)counts - (vec_bits)mask); }

static inline vec_mask mask_and_not(vec_mask a, vec_mask b) { return mask_and(a, mask_not(b)); }
