/* ---------------------------------------------------------------------------------------------------------------
 * merging_1x32x19x19
 * sums the neighbours that share a winner in runs of 19 windows, then scatters by index
 * ------------------------------------------------------------------------------------------------------------- */

#define OUT_H 19
#define OUT_W 19
#define CELLS 361
#define OUTPUTS 361
#define GROUP 1
#define RUN 19

/* Zeroes cells first up to last of each plane. */
INLINE void clear(float *dx, ptrdiff_t planes, ptrdiff_t first, ptrdiff_t last)
{
    for (ptrdiff_t p = 0; p < planes; p++)
        memset(dx + p * CELLS + first, 0, (size_t)(last - first) * sizeof(float));
}

/* The cells that n indices name, counted from start. Other lanes, and index -1, lie outside any plane. */
INLINE ivec winners(const int32_t *indices, offsets start, int n)
{
    const ivec cells = (ivec)((offsets)ivec_load_n(indices, n) - start);
    return known(n == LANES) ? cells : ivec_select(vec_lanes(0, n), cells, ivec_splat(-1));
}

/* Each of n lanes follows that many windows down a column, and lists its sum wherever the winner changes. */
INLINE void follow(const float *restrict dy, const int32_t *restrict indices, float *restrict dx,
    float *restrict scratch, offsets start, ptrdiff_t windows, int n)
{
    float *sums = scratch, *places = scratch + RUN * LANES;
    ptrdiff_t listed = 0;
    ivec cell = winners(indices, start, n);
    vec sum = vec_zero();
    for (ptrdiff_t o = 0; o < windows; o++) {
        const ivec next = o + 1 < windows ? winners(indices + (o + 1) * OUT_W, start, n) : ivec_splat(-1);
        const vec_mask stays = ivec_equal(cell, next);
        const vec_mask inside = mask_and(ivec_less(ivec_splat(-1), cell), ivec_less(cell, ivec_splat(CELLS)));
        const vec_mask ends = mask_and(inside, mask_not(stays));
        sum = vec_add(sum, vec_load_n(dy + o * OUT_W, n));
        vec_store_listed(sums + listed, sum, ends);
        listed += vec_store_listed(places + listed, (vec)cell, ends);
        sum = vec_select(stays, sum, vec_zero());
        cell = next;
    }
    for (ptrdiff_t i = 0; i < listed; i++) {
        uint32_t place;
        memcpy(&place, places + i, sizeof place);
        dx[place] += sums[i];
    }
}

/* The pointers are those of the first plane, whose cells are numbered from start. */
INLINE void merge(const float *dy, const int32_t *indices, float *dx, float *scratch, uint32_t start)
{
    clear(dx, 1, 0, CELLS);
    const offsets starts = (offsets)ivec_splat((int32_t)start);
    for (ptrdiff_t oy = 0; oy < OUT_H; oy += RUN) {
        for (ptrdiff_t ox = 0; ox < OUT_W; ox += LANES) {
            const ptrdiff_t o = oy * OUT_W + ox;
            follow(dy + o, indices + o, dx, scratch, starts, lesser(OUT_H - oy, RUN), lane_count(OUT_W - ox));
        }
    }
}

STEP void merging_1x32x19x19(const float *dy, const int32_t *indices, float *dx, float *scratch, range units)
{
    for (ptrdiff_t first = units.first * GROUP; first < units.last * GROUP; first += GROUP) {
        const ptrdiff_t from = first * OUTPUTS, to = first * CELLS;
        const uint32_t start = (uint32_t)to; /* the index of the first cell */
        merge(dy + from, indices + from, dx + to, scratch, start);
    }
}

#undef OUT_H
#undef OUT_W
#undef CELLS
#undef OUTPUTS
#undef GROUP
#undef RUN
