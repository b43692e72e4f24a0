/* In each lane, the largest value so far and where it was: -1 if nothing has beaten the floor. */
typedef struct { vec value; ivec index; } winner;

INLINE winner no_winner(float floor) { return (winner){vec_splat(floor), ivec_splat(-1)}; }

/* v wins where it is greater. */
INLINE void challenge(winner *best, vec v, ivec index)
{
    best->index = ivec_select(vec_greater(v, best->value), index, best->index);
    best->value = vec_larger(best->value, v);
}

/* v wins where it is greater or NaN. */
INLINE void challenge_with_nan(winner *best, vec v, ivec index)
{
    const vec_mask wins = mask_or(vec_greater(v, best->value), vec_is_nan(v));
    best->index = ivec_select(wins, index, best->index);
    best->value = vec_select(wins, v, best->value);
}

/* Lane i is first + i * step, wrapped around to 32 bits. */
INLINE ivec ivec_ramp(ptrdiff_t first, ptrdiff_t step)
{
    return ivec_add(ivec_splat((int32_t)first), ivec_mul(ivec_iota(), ivec_splat((int32_t)step)));
}

/* Lane i is its index times scale, plus first + i * step; or -1 if it has no winner. */
INLINE ivec winning_cells(winner best, int32_t scale, ptrdiff_t first, ptrdiff_t step)
{
    const ivec cells = ivec_add(ivec_mul(best.index, ivec_splat(scale)), ivec_ramp(first, step));
    return ivec_select(ivec_less(best.index, ivec_splat(0)), best.index, cells);
}

/* Stores each of the first n lanes at p[lane * stride]. */
INLINE void ivec_store_every(int32_t *p, ptrdiff_t stride, ivec v, int n)
{
    int32_t lanes[LANES];
    ivec_store_n(stride == 1 ? p : lanes, v, stride == 1 ? n : LANES);
    for (int i = 0; stride != 1 && i < n && i < LANES; i++)
        p[i * stride] = lanes[i];
}

/* Of count taps that lie step apart, those that fall in 0 up to size from some start between lowest and highest. */
INLINE range taps_inside(ptrdiff_t lowest, ptrdiff_t highest, ptrdiff_t count, size_t step, ptrdiff_t size)
{
    const ptrdiff_t first = lesser((greater(-highest, 0) + step - 1) / step, count);
    return (range){first, lesser((greater(size - lowest, 0) + step - 1) / step, count)};
}
