/* ---------------------------------------------------------------------------------------------------------------
 * maxpool3x3_1x16x26x26_indexed_strips
 * with indices, vectors across channels, by rows and then columns, 4 rows at a time
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 16                    /* channels of the input */
#define IN_H 28                    /* rows of the input */
#define IN_W 28                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 448                 /* elements between rows of the input */
#define IN_PIXEL 16                /* elements between pixels of the input */
#define OUT_H 26                   /* rows of the output */
#define OUT_W 26                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 416                /* elements between rows of the output */
#define OUT_PIXEL 16               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define STRIDE_W 1
#define PAD_TOP 0
#define PAD_LEFT 0
#define TILE_H 4                   /* output rows in a tile */
#define ROW_GROUPS 7               /* groups of output rows in an image */
#define INDEX_IMAGE 0
#define INDEX_CHANNEL 1
#define INDEX_ROW 416
#define INDEX_PIXEL 16
#define PLANE 784                  /* cells in a plane of the input */
#define REACH_H 6                  /* input rows that a tile reads */

/* The winner in one row of a window, in n channels. Its index is the column. */
INLINE winner row_winner(const float *row, ptrdiff_t left, int n)
{
    winner best = {vec_load_n(row + greater(left, 0) * IN_PIXEL, n), ivec_splat((int32_t)greater(left, 0))};
    UNROLL for (ptrdiff_t kx = 1; kx < KERNEL_W; kx++) {
        const ptrdiff_t ix = greater(0, lesser(left + kx, IN_W - 1));
        challenge_with_nan(&best, vec_load_n(row + ix * IN_PIXEL, n), ivec_splat((int32_t)ix));
    }
    return best;
}

/* TILE_H windows, from row oy down. The nearest cell stands in for one outside the image, which changes no winner.
 * plane is the number of each lane's plane's first cell. */
INLINE void tile(const float *restrict x, float *restrict y, int32_t *restrict indices, ivec plane, ptrdiff_t oy,
    ptrdiff_t ox, int n)
{
    winner rows[REACH_H];
    UNROLL for (ptrdiff_t i = 0; i < REACH_H; i++) {
        const ptrdiff_t iy = greater(0, lesser(oy * STRIDE_H - PAD_TOP + i, IN_H - 1));
        rows[i] = row_winner(x + iy * IN_ROW, ox * STRIDE_W - PAD_LEFT, n);
        rows[i].index = ivec_add(rows[i].index, ivec_splat((int32_t)(iy * IN_W)));

        const ptrdiff_t top = i + 1 - KERNEL_H, r = top / STRIDE_H; /* of the window that ends here, if one does */
        if (top < 0 || top % STRIDE_H || oy + r >= OUT_H)
            continue;
        winner best = rows[top];
        UNROLL for (ptrdiff_t ky = 1; ky < KERNEL_H; ky++)
            challenge_with_nan(&best, rows[top + ky].value, rows[top + ky].index);
        const ivec cells = ivec_add(plane, best.index);
        vec_store_n(y + (oy + r) * OUT_ROW + ox * OUT_PIXEL, best.value, n);
        ivec_store_n(indices + (oy + r) * INDEX_ROW + ox * INDEX_PIXEL, cells, n);
    }
}

STEP void maxpool3x3_1x16x26x26_indexed_strips(const float *x, float *y, int32_t *indices, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / ROW_GROUPS, oy = unit % ROW_GROUPS * TILE_H;
        for (ptrdiff_t ox = 0; ox < OUT_W; ox++) {
            for (ptrdiff_t c = 0; c < IN_C; c += LANES) {
                const float *image = x + n * IN_IMAGE + c * IN_CHANNEL;
                float *values = y + n * OUT_IMAGE + c * OUT_CHANNEL;
                int32_t *cells = indices + n * INDEX_IMAGE + c * INDEX_CHANNEL;
                const ivec plane = ivec_ramp((n * IN_C + c) * PLANE, PLANE);
                tile(image, values, cells, plane, oy, ox, LANES);
            }
        }
    }
}

