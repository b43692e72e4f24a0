/* ---------------------------------------------------------------------------------------------------------------
 * matmul_4x48x48
 * tiles of 4 rows by 24 columns, from packed panels
 * ------------------------------------------------------------------------------------------------------------- */

#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 0                  /* elements between rows of the output, which has just one */
#define OUT_PIXEL 48               /* elements between pixels of the output */
#define K 32                       /* terms of each sum */
#define MR 4                       /* rows in a tile */
#define NR 24                      /* columns in a tile */
#define A_ROW 32
#define A_STEP 1
#define B_ROW 48
#define OUTER1_SIZE 2
#define A_OUTER0_STRIDE 1536
#define A_RUN_STRIDE 32
#define B_OUTER0_STRIDE 1536
#define Y_OUTER0_STRIDE 2304
#define Y_RUN_STRIDE 48
#define COLUMN_OUTER1_STRIDE 24

/* A position in the output. */
typedef struct { float *y; } cursor;

INLINE cursor move(cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

/* Stores the first lanes of a finished vector, that far from the cursor. */
INLINE void finish(cursor at, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox, vec sum, int lanes)
{
    at = move(at, 0, oc, oy, ox);
    vec_store_n(at.y, sum, lanes);
}

/* That many rows and columns of the result, in registers. */
INLINE void register_tile(int mr, int columns, const float *a, const float *b, cursor out)
{
    const int vectors = (columns + LANES - 1) / LANES;
    vec acc[4][3];
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = vec_zero();
    for (ptrdiff_t k = 0; k < K; k++) {
        vec row[3];
        UNROLL for (int v = 0; v < vectors; v++)
            row[v] = vec_load_n(b + k * NR + v * LANES, lane_count(columns - v * LANES));
        UNROLL for (int s = 0; s < mr; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                acc[s][v] = vec_fma(vec_splat(a[s * A_ROW + k * A_STEP]), row[v], acc[s][v]);
    }
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            finish(out, v * LANES, 0, s, acc[s][v], lane_count(columns - v * LANES));
}

/* That many columns of some rows. */
INLINE void panel(int columns, const float *a, const float *b, cursor out, ptrdiff_t rows, float *panel)
{
    for (ptrdiff_t k = 0; k < K; k++)
        copy_floats(panel + k * NR, b + k * B_ROW, columns);
    ptrdiff_t i = 0;
    for (; i + MR <= rows; i += MR)
        register_tile(MR, columns, a + i * A_ROW, panel, move(out, 0, 0, 0, i));
}

INLINE void columns(const float *a, const float *b, float *y, ptrdiff_t column, ptrdiff_t rows, float *scratch)
{
    const cursor out = move((cursor){y}, 0, column, 0, 0);
    panel(NR, a, b + column, out, rows, scratch);
}

STEP void matmul_4x48x48(const float *a, const float *b, float *y, float *scratch, range units)
{
    const ptrdiff_t length = 48, grain = 4;
    span s;
    while (take_span(&units, length, grain, &s))
        columns(a + s.outer / OUTER1_SIZE * A_OUTER0_STRIDE + s.first * A_RUN_STRIDE, b
            + s.outer / OUTER1_SIZE * B_OUTER0_STRIDE, y + s.outer / OUTER1_SIZE * Y_OUTER0_STRIDE
            + s.first * Y_RUN_STRIDE, s.outer % OUTER1_SIZE * COLUMN_OUTER1_STRIDE, s.last - s.first, scratch);
}

