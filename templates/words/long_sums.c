/* Kahan's summation: excess is what rounding has added to total so far. */
typedef struct { vec total, excess; } long_sum;

/* Moves count partial sums into long ones. */
INLINE void carry_sums(long_sum *sums, vec *parts, int count)
{
    UNROLL
    for (int j = 0; j < count; j++) {
        const vec term = vec_sub(parts[j], sums[j].excess), total = vec_add(sums[j].total, term);
        const vec excess = vec_sub(vec_sub(total, sums[j].total), term);
        sums[j].total = total;
        sums[j].excess = vec_if_greater(vec_splat(INFINITY), vec_abs(excess), excess, vec_zero());
        parts[j] = vec_zero();
    }
}

/* The least power of two that is at least terms. Divided by it, exactly, they have a sum that cannot overflow. */
static inline float headroom_of(ptrdiff_t terms) { return (float)(INT64_C(1) << (63 - __builtin_clzll(2 * (uint64_t)terms - 1))); }
