/* ---------------------------------------------------------------------------------------------------------------
 * copy_1x28x28x64_blocks
 * transposes 64 rows of 784, in strips of 64
 * ------------------------------------------------------------------------------------------------------------- */

#define STRIP 64
#define WIDTH 64
#define BLOCK 8
#define IN_ROW 784                 /* floats between rows of the input */
#define IN_STEP 1
#define OUT_ROW 64                 /* floats between rows of the output */

/* WIDTH rows of length floats. The last block across overlaps the one before it. */
INLINE void matrix(const float *x, float *y, ptrdiff_t length)
{
    for (ptrdiff_t strip = 0; strip < length; strip += STRIP) {
        const ptrdiff_t end = lesser(strip + STRIP, length);
        for (ptrdiff_t across = 0; across < WIDTH; across += LANES) {
            const ptrdiff_t j = lesser(across, WIDTH - BLOCK);
            ptrdiff_t i = strip;
            for (; i + LANES <= end; i += LANES)
                transpose_block(x + j * IN_ROW + i * IN_STEP, IN_ROW, IN_STEP, y + i * OUT_ROW + j, OUT_ROW, BLOCK,
                    LANES);
            if (i < end)
                transpose_block(x + j * IN_ROW + i * IN_STEP, IN_ROW, IN_STEP, y + i * OUT_ROW + j, OUT_ROW, BLOCK,
                    (int)(end - i));
        }
    }
}

STEP void copy_1x28x28x64_blocks(const float *x0, float *y, range units)
{
    for (span s; take_span(&units, 784, 16, &s);)
        matrix(x0 + s.first, y + 64 * s.first, s.last - s.first);
}

#undef STRIP
#undef WIDTH
#undef BLOCK
#undef IN_ROW
#undef IN_STEP
#undef OUT_ROW
