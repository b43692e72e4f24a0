/* ---------------------------------------------------------------------------------------------------------------
 * spread_rows_1x8x40x40
 * sums the rows of dy that cover a row, then the columns that cover each cell
 * ------------------------------------------------------------------------------------------------------------- */

#define HEIGHT 40                  /* rows of dx */
#define WIDTH 40                   /* columns of dx */
#define OUT_H 30                   /* rows of dy */
#define OUT_W 30                   /* columns of dy */
#define KERNEL_H 11
#define KERNEL_W 11
#define STRIDE_H 1
#define STRIDE_W 1
#define PAD_TOP 0
#define PAD_LEFT 0
#define DEPTH 8                    /* floats for each column of a row */

/* Of that many windows, those that cover a cell of the padded image. */
INLINE range covering(ptrdiff_t cell, ptrdiff_t kernel, size_t stride, ptrdiff_t windows)
{
    return (range){greater(cell - kernel + (ptrdiff_t)stride, 0) / stride, lesser(cell / stride + 1, windows)};
}

/* The first lanes of a weighted sum over those windows, whose gradients lie step apart. */
INLINE vec sum(const float *dy, ptrdiff_t step, range windows, const float *weights, ptrdiff_t cell, ptrdiff_t stride,
    int lanes)
{
    vec sum = vec_zero();
    for (ptrdiff_t o = windows.first; o < windows.last; o++)
        sum = vec_scale_add(weights[cell - o * stride], vec_load_n(dy + o * step, lanes), sum);
    return sum;
}

/* A unit is a row of dx. */
STEP void spread_rows_1x8x40x40(const float *dy, float *dx, float *scratch, range units)
{
    static const float row_weights[KERNEL_H] = {1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f};
    static const float column_weights[KERNEL_W] = {1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f};
    const ptrdiff_t floats = OUT_W * DEPTH;
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const float *image = dy + unit / HEIGHT * OUT_H * floats;
        const ptrdiff_t y = unit % HEIGHT + PAD_TOP;
        const range rows = covering(y, KERNEL_H, STRIDE_H, OUT_H);
        for (ptrdiff_t i = 0; i < floats; i += LANES) {
            const int n = lane_count(floats - i);
            vec_store_n(scratch + i, sum(image + i, floats, rows, row_weights, y, STRIDE_H, n), n);
        }
        for (ptrdiff_t x = 0; x < WIDTH; x++) {
            const range columns = covering(x + PAD_LEFT, KERNEL_W, STRIDE_W, OUT_W);
            float *cell = dx + (unit * WIDTH + x) * DEPTH;
            for (ptrdiff_t c = 0; c < DEPTH; c += LANES) {
                const int n = lane_count(DEPTH - c);
                const vec sum = sum(scratch + c, DEPTH, columns, column_weights, x + PAD_LEFT, STRIDE_W, n);
                vec_store_n(cell + c, sum, n);
            }
        }
    }
}

