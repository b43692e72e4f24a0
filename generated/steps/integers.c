/* ---------------------------------------------------------------------------------------------------------------
 * add_4x100_integers
 * y = add(x0, x1), in runs of 100
 *
 * Integers of 32 and 64 bits do not fit a float, so they are computed one at a time, as int64_t.
 * ------------------------------------------------------------------------------------------------------------- */

#define X0_STEP 1
#define X1_STEP 1
#define OUT_STEP 1
#define X0_LOOP0_STRIDE 100
#define Y_LOOP0_STRIDE 100
#define RUN_SIZE 100

INLINE void run(const int64_t *x0, const int64_t *x1, int64_t *y, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++)
        y[i * OUT_STEP] = (int64_t)whole_add((int64_t)x0[i * X0_STEP], (int64_t)x1[i * X1_STEP]);
}

STEP void add_4x100_integers(const int64_t *x0, const int64_t *x1, int64_t *y, range units)
{
    const ptrdiff_t length = 4, grain = 1;
    span s;
    if (take_span(&units, length, grain, &s))
        for (ptrdiff_t i0 = s.first; i0 < s.last; i0++)
            run(x0 + i0 * X0_LOOP0_STRIDE, x1, y + i0 * Y_LOOP0_STRIDE, RUN_SIZE);
}

