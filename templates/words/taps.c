/* The first of count taps, step apart from start, that lies at or past limit; count if none does. */
static inline ptrdiff_t first_tap_from(ptrdiff_t limit, ptrdiff_t start, ptrdiff_t step, ptrdiff_t count)
{
    return lesser(count, (greater(0, limit - start) + step - 1) / step);
}

/* In each lane, how many of count taps, step apart from start, lie from low up to high. */
static inline vec vec_count_taps(vec start, float step, float count, float low, float high)
{
    const vec first = vec_ceil(vec_div(vec_sub(vec_splat(low), start), vec_splat(step)));
    const vec end = vec_ceil(vec_div(vec_sub(vec_splat(high), start), vec_splat(step)));
    return vec_relu(vec_sub(vec_smaller(end, vec_splat(count)), vec_relu(first)));
}
