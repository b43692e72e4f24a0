/* ---------------------------------------------------------------------------------------------------------------
 * copy_1x28x28x64_blocks
 * transposes 64 rows of 784, in blocks of 64
 * ------------------------------------------------------------------------------------------------------------- */

#define BLOCK 64
#define WIDTH 64
#define SQUARE 8
#define IN_ROW 784                 /* elements between rows of the input */
#define IN_STEP 1
#define OUT_ROW 64                 /* elements between rows of the output */
#define Y_RUN_STRIDE 64

/* WIDTH rows of length floats. The last square across overlaps the one before it. */
INLINE void matrix(const float *x, float *y, ptrdiff_t length)
{
    for (ptrdiff_t block = 0; block < length; block += BLOCK) {
        const ptrdiff_t end = lesser(block + BLOCK, length);
        for (ptrdiff_t across = 0; across < WIDTH; across += LANES) {
            const ptrdiff_t j = lesser(across, WIDTH - SQUARE);
            ptrdiff_t i = block;
            for (; i + LANES <= end; i += LANES)
                transpose_block(x + j * IN_ROW + i * IN_STEP, IN_ROW, IN_STEP, y + i * OUT_ROW + j, OUT_ROW, SQUARE,
                    LANES);
            if (i < end)
                transpose_block(x + j * IN_ROW + i * IN_STEP, IN_ROW, IN_STEP, y + i * OUT_ROW + j, OUT_ROW, SQUARE,
                    (int)(end - i));
        }
    }
}

STEP void copy_1x28x28x64_blocks(const float *x0, float *y, range units)
{
    const ptrdiff_t length = 784, grain = 16;
    span s;
    if (take_span(&units, length, grain, &s))
        matrix(x0 + s.first, y + s.first * Y_RUN_STRIDE, s.last - s.first);
}

