/* Fills count floats from row[start] onwards, reading zeros outside row[0] to row[length - 1]. */
static inline void copy_padded(float *to, ptrdiff_t count, const float *row, ptrdiff_t start, ptrdiff_t length)
{
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const ptrdiff_t from = start + i;
        if (from >= 0 && from + LANES <= length && i + LANES <= count) {
            vec_store(to + i, vec_load(row + from));
        } else {
            const vec_mask inside = vec_lanes(lane_count(-from), lane_count(length - from));
            vec_store_n(to + i, vec_load_in(displaced(row, from), inside, vec_zero()), lane_count(count - i));
        }
    }
}

/* Fills a row of width floats with count values that lie stride apart, then zeros. Without values it is all zeros. */
static void pack_row(float *row, ptrdiff_t width, const float *values, ptrdiff_t count, ptrdiff_t stride)
{
    for (ptrdiff_t i = 0; i < width; i++)
        row[i] = values && i < count ? values[i * stride] : 0.0f;
}

static int all_finite(const float *values, ptrdiff_t count)
{
    int finite = 1;
    for (ptrdiff_t i = 0; i < count; i += LANES)
        finite &= vec_all_finite(vec_load_n(values + i, lane_count(count - i)));
    return finite;
}

/* p, in a form that the compiler cannot see through. Windows overlap, and it would otherwise keep the cells that they
 * share, in registers that the sums need. */
INLINE const float *afresh(const float *p)
{
    __asm__("" : "+r"(p));
    return p;
}

/* Like copy_padded, but deals the floats out in turn to two rows of count floats, which have room for whole vectors. */
static inline void deal_padded(float *even, float *odd, ptrdiff_t count, const float *row, ptrdiff_t start, ptrdiff_t length)
{
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        vec halves[2];
        UNROLL for (ptrdiff_t half = 0; half < 2; half++) {
            const ptrdiff_t from = start + 2 * i + half * LANES;
            if (from >= 0 && from + LANES <= length)
                halves[half] = vec_load(row + from);
            else
                halves[half] = vec_load_in(displaced(row, from), vec_lanes(lane_count(-from), lane_count(length - from)), vec_zero());
        }
        vec_store(even + i, vec_even(halves[0], halves[1]));
        vec_store(odd + i, vec_odd(halves[0], halves[1]));
    }
}
