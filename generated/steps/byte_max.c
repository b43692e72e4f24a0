/* ---------------------------------------------------------------------------------------------------------------
 * maxpool2x2s2_1x64x14x14_byte_max
 * maxima of bytes, with vectors along channels
 *
 * No byte is less than zero, so a window's maximum starts there and skips the padding.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 64                    /* channels of the input */
#define IN_H 28                    /* rows of the input */
#define IN_W 28                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_ROW 1792                /* elements between rows of the input */
#define IN_PIXEL 64                /* elements between pixels of the input */
#define OUT_H 14                   /* rows of the output */
#define OUT_W 14                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_ROW 896                /* elements between rows of the output */
#define OUT_PIXEL 64               /* elements between pixels of the output */
#define KERNEL_H 2
#define KERNEL_W 2
#define STRIDE_H 2
#define STRIDE_W 2
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 0
#define PAD_LEFT 0

/* Taps `rows` by `columns` of one window, whose first tap would lie `start` bytes into the image. */
INLINE void pool(const uint8_t *image, ptrdiff_t start, range rows, range columns, uint8_t *y)
{
    UNROLL for (ptrdiff_t c = 0; c < IN_C; c += BYTE_LANES) {
        const int lanes = IN_C % BYTE_LANES ? (int)lesser(IN_C - c, BYTE_LANES) : BYTE_LANES;
        vec_bytes best = bytes_splat(0);
        for (ptrdiff_t ky = rows.first; ky < rows.last; ky++)
            UNROLL for (ptrdiff_t kx = columns.first; kx < columns.last; kx++)
                best = bytes_max(best, bytes_load_n(image
                    + (start + ky * DILATION_H * IN_ROW + kx * DILATION_W * IN_PIXEL + c), lanes));
        bytes_store_n(y + c, best, lanes);
    }
}

/* A unit is one output row. */
STEP void maxpool2x2s2_1x64x14x14_byte_max(const uint8_t *x, uint8_t *y, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / OUT_H, oy = unit % OUT_H, top = oy * STRIDE_H - PAD_TOP;
        const range rows = {first_tap_from(0, top, DILATION_H, KERNEL_H),
            first_tap_from(IN_H, top, DILATION_H, KERNEL_H)};
        for (ptrdiff_t ox = 0, left = -PAD_LEFT; ox < OUT_W; ox++, left += STRIDE_W) {
            const ptrdiff_t start = top * IN_ROW + left * IN_PIXEL;
            uint8_t *out = y + n * OUT_IMAGE + oy * OUT_ROW + ox * OUT_PIXEL;
            if (rows.last - rows.first == KERNEL_H && left >= 0 && left + (KERNEL_W - 1) * DILATION_W < IN_W) {
                pool(x + n * IN_IMAGE, start, (range){0, KERNEL_H}, (range){0, KERNEL_W}, out);
            } else {
                const range columns = {first_tap_from(0, left, DILATION_W, KERNEL_W),
                    first_tap_from(IN_W, left, DILATION_W, KERNEL_W)};
                pool(x + n * IN_IMAGE, start, rows, columns, out);
            }
        }
    }
}

