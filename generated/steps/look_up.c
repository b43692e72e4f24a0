/* ---------------------------------------------------------------------------------------------------------------
 * gather_20x64_look_up
 * a run for each position
 * ------------------------------------------------------------------------------------------------------------- */

#define LENGTH 1000                /* positions along the axis */
#define AXIS_STEP 64               /* elements between them */
#define Y_LOOP0_STRIDE 64
#define RUN_SIZE 64

/* The table's entry at a position, or NULL if it has none. */
INLINE const float *find_entry(const float *x, float position)
{
    if (!(position >= -(float)LENGTH && position < (float)LENGTH))
        return NULL;
    const ptrdiff_t whole = (ptrdiff_t)position;
    return x + (whole < 0 ? whole + LENGTH : whole) * AXIS_STEP;
}

INLINE void run(const float *x, const float *positions, float *y, ptrdiff_t count)
{
    const float *entry = find_entry(x, *positions);
    if (entry)
        memcpy(y, entry, (size_t)count * sizeof *y);
    else
        memset(y, 0, (size_t)count * sizeof *y);
}

STEP void gather_20x64_look_up(const float *x, const float *positions, float *y, range units)
{
    const ptrdiff_t length = 20, grain = 1;
    span s;
    if (take_span(&units, length, grain, &s))
        for (ptrdiff_t i0 = s.first; i0 < s.last; i0++)
            run(x, positions + i0, y + i0 * Y_LOOP0_STRIDE, RUN_SIZE);
}

