/* ---------------------------------------------------------------------------------------------------------------
 * maxpool13x13_1x512x19x19_separable
 * running maxima along rows, then down columns, 19 rows at a time
 *
 * The maximum over a window is the maximum down a column of maxima along rows. Each of those passes takes three
 * comparisons for an output, however long the window is.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 512                   /* channels of the input */
#define IN_H 19                    /* rows of the input */
#define IN_W 19                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_ROW 9728                /* elements between rows of the input */
#define IN_PIXEL 512               /* elements between pixels of the input */
#define OUT_H 19                   /* rows of the output */
#define OUT_W 19                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_ROW 9728               /* elements between rows of the output */
#define OUT_PIXEL 512              /* elements between pixels of the output */
#define KERNEL_H 13
#define KERNEL_W 13
#define PAD_TOP 6
#define PAD_LEFT 6
#define TILE_H 19                  /* output rows in a tile */
#define ROW_GROUPS 1               /* groups of output rows in an image */
#define BLOCKS 8                   /* blocks of channels */
#define BLOCK_C 64                 /* channels in a block */
#define PLANE 361                  /* vectors in a plane of scratch */
#define PITCH 152                  /* floats between rows of scratch */

/* Pools a line of length cells with windows of size cells, the first of which starts at cell start. y may be x.
 * The line is cut into segments of size cells. A window is then the tail of one segment and the head of the next. */
INLINE void pool_line(const float *x, ptrdiff_t x_step, ptrdiff_t length, ptrdiff_t start, int size,
    float *y, ptrdiff_t y_step, ptrdiff_t outputs, int lanes)
{
    const vec none = vec_splat(-INFINITY);
    vec segment[KERNEL_H > KERNEL_W ? KERNEL_H : KERNEL_W];
    UNROLL for (int i = 0; i < size; i++)
        segment[i] = start + i >= 0 && start + i < length ? vec_load_n(x + (start + i) * x_step, lanes) : none;
    _Pragma("GCC unroll 4") for (ptrdiff_t first = 0; first < outputs; first += size) {
        UNROLL for (int i = size - 2; i >= 0; i--)
            segment[i] = vec_max(segment[i], segment[i + 1]);
        vec head = none;
        UNROLL for (int i = 0; i < size; i++) {
            const ptrdiff_t next = start + first + size + i;
            if (first + i >= outputs)
                break;
            vec_store(y + (first + i) * y_step, i ? vec_max(segment[i], head) : segment[i]);
            segment[i] = next >= 0 && next < length ? vec_load_n(x + next * x_step, lanes) : none;
            head = i ? vec_max(head, segment[i]) : segment[i];
        }
    }
}

/* A unit is BLOCK_C channels. Each vector of channels has a plane of scratch. */
STEP void maxpool13x13_1x512x19x19_separable(const float *x, float *y, float *scratch, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / BLOCKS / ROW_GROUPS, oc = unit % BLOCKS * BLOCK_C,
            channels = lesser(BLOCK_C, IN_C - oc);
        const ptrdiff_t oy = 0, height = lesser(TILE_H, OUT_H - oy);
        const ptrdiff_t top = greater(0, oy - PAD_TOP), rows = lesser(IN_H, oy - PAD_TOP + height + KERNEL_H - 1) - top;
        for (ptrdiff_t row = 0; row < rows; row++)
            for (ptrdiff_t c = 0; c < channels; c += LANES)
                pool_line(x + n * IN_IMAGE + (top + row) * IN_ROW + oc + c, IN_PIXEL, IN_W, -PAD_LEFT, KERNEL_W,
                    scratch + c * PLANE + row * PITCH, LANES, OUT_W, LANES);
        for (ptrdiff_t c = 0; c < channels; c += LANES)
            for (float *column = scratch + c * PLANE; column < scratch + c * PLANE + OUT_W * LANES; column += LANES)
                pool_line(column, PITCH, rows, oy - PAD_TOP - top, KERNEL_H, column, PITCH, height, LANES);
        /* Stores go row by row, since the outputs of a column tend to fall in one set of the cache. */
        for (ptrdiff_t row = 0; row < height; row++)
            for (ptrdiff_t ox = 0; ox < OUT_W; ox++)
                for (ptrdiff_t c = 0; c < channels; c += LANES)
                    vec_store_n(y + n * OUT_IMAGE + (oy + row) * OUT_ROW + ox * OUT_PIXEL + oc + c,
                        vec_load(scratch + c * PLANE + row * PITCH + ox * LANES), LANES);
    }
}

