/* ---------------------------------------------------------------------------------------------------------------
 * resample_1x64x64x64_resample_across
 * 1 by 1 taps, on runs of 64
 * ------------------------------------------------------------------------------------------------------------- */

#define TILE 32
#define VECTORS 4
#define OUT_STEP 1

static const int32_t table0_inputs[][1] = {{0}, {0}};
static const int32_t table1_inputs[][1] = {{0}, {0}};

INLINE void tile(const float *x, float *y, ptrdiff_t o0, ptrdiff_t o1, int floats)
{
    const table_place at0 = look_up(o0, 0, 2, 32, 1);
    const table_place at1 = look_up(o1, 0, 2, 32, 1);
    x += (table0_inputs[at0.entry][0] + at0.shift) * 2048;
    x += (table1_inputs[at1.entry][0] + at1.shift) * 64;
    vec acc[VECTORS] = {0};
    UNROLL
    for (ptrdiff_t j = 0; j < VECTORS; j++)
        if (j * LANES < floats)
            acc[j] = vec_load_spaced(x + j * LANES, 1, lane_count(floats - j * LANES));
    UNROLL
    for (ptrdiff_t j = 0; j < VECTORS; j++)
        if (j * LANES < floats)
            vec_store_every(y + j * LANES * OUT_STEP, OUT_STEP, acc[j], lane_count(floats - j * LANES));
}

INLINE void run(const float *x, float *y, ptrdiff_t o0, ptrdiff_t o1, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + TILE <= count; i += TILE)
        tile(x + i, y + i, o0, o1, TILE);
}

STEP void resample_1x64x64x64_resample_across(const float *x, float *y, range units)
{
    for (span s; take_span(&units, 64, 1, &s);)
        for (ptrdiff_t i0 = s.first; i0 < s.last; i0++)
            run(x, y + 4096 * s.outer + 64 * i0, s.outer, i0, 64);
}

#undef TILE
#undef VECTORS
#undef OUT_STEP
