/* ---------------------------------------------------------------------------------------------------------------
 * maxpool3x3s2_1x16x13x13_indexed_pool
 * with indices, vectors across channels, 16 channels
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 16                    /* channels of the input */
#define IN_H 28                    /* rows of the input */
#define IN_W 28                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 448                 /* elements between rows of the input */
#define IN_PIXEL 16                /* elements between pixels of the input */
#define OUT_H 13                   /* rows of the output */
#define OUT_W 13                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 208                /* elements between rows of the output */
#define OUT_PIXEL 16               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 2
#define STRIDE_W 2
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 0
#define PAD_LEFT 0
#define INDEX_IMAGE 0
#define INDEX_CHANNEL 1
#define INDEX_ROW 208
#define INDEX_PIXEL 16
#define PLANE 784
#define TILE 16
#define TILES 1
#define VECTORS 2

/* One window, in that many channels. plane is the number of the first channel's first cell. */
INLINE void tile(const float *x, float *y, int32_t *indices, ptrdiff_t plane, ptrdiff_t top, ptrdiff_t left,
    int channels)
{
    const range rows = taps_inside(top, top, KERNEL_H, DILATION_H, IN_H);
    const range columns = taps_inside(left, left, KERNEL_W, DILATION_W, IN_W);
    winner start = no_winner(-INFINITY);
    if (rows.first < rows.last && columns.first < columns.last)
        start.index = ivec_splat((int32_t)((top + rows.first * DILATION_H) * IN_W + left + columns.first * DILATION_W));
    winner best[VECTORS];
    UNROLL for (int j = 0; j < VECTORS; j++)
        best[j] = start;

    for (ptrdiff_t ky = rows.first; ky < rows.last; ky++) {
        for (ptrdiff_t kx = columns.first; kx < columns.last; kx++) {
            const ptrdiff_t iy = top + ky * DILATION_H, ix = left + kx * DILATION_W;
            const ivec cells = ivec_splat((int32_t)(iy * IN_W + ix));
            UNROLL for (int j = 0; j < VECTORS; j++)
                if (j * LANES < channels)
                    challenge_with_nan(&best[j],
                        vec_load_n(x + iy * IN_ROW + ix * IN_PIXEL + j * LANES, lane_count(channels - j * LANES)),
                        cells);
        }
    }

    UNROLL for (ptrdiff_t j = 0; j < VECTORS; j++) {
        const int n = lane_count(channels - j * LANES);
        if (n) {
            vec_store_n(y + j * LANES, best[j].value, n);
            ivec_store_n(indices + j * LANES, winning_cells(best[j], 1, plane + j * LANES * PLANE, PLANE), n);
        }
    }
}

STEP void maxpool3x3s2_1x16x13x13_indexed_pool(const float *x, float *y, int32_t *indices, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / OUT_H / TILES, c = unit / OUT_H % TILES * TILE, oy = unit % OUT_H;
        for (ptrdiff_t ox = 0; ox < OUT_W; ox++) {
            const float *image = x + n * IN_IMAGE + c * IN_CHANNEL;
            float *values = y + n * OUT_IMAGE + c * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
            int32_t *cells = indices + n * INDEX_IMAGE + c * INDEX_CHANNEL + oy * INDEX_ROW + ox * INDEX_PIXEL;
            const ptrdiff_t plane = (n * IN_C + c) * PLANE, top = oy * STRIDE_H - PAD_TOP,
                left = ox * STRIDE_W - PAD_LEFT;
            tile(image, values, cells, plane, top, left, TILE);
        }
    }
}

