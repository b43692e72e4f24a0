/* ---------------------------------------------------------------------------------------------------------------
 * matmul_4x48x48_scaled_matmul
 * 16-bit products, tiles of 6 rows by 16 columns
 *
 * Scales a group of the right side's columns into panels, and then the left side's rows, a block at a time. Their
 * products
 * are sums of 16-bit integers. A row or a group that is too small, too large or not finite is computed in float32.
 * ------------------------------------------------------------------------------------------------------------- */

#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 0                  /* elements between rows of the output, which has just one */
#define OUT_PIXEL 48               /* elements between pixels of the output */
#define K 32                       /* terms of each sum */
#define N 48                       /* columns of the result */
#define MR 6                       /* rows in a tile */
#define NR 16                      /* columns in a tile */
#define A_ROW 32
#define A_STEP 1
#define B_ROW 48
#define TERMS 32                   /* of a sum */
#define PAIRED 0                   /* whether two products share a multiplication */
#define STEPS 16                   /* of a register tile, for one sum */
#define HALF 16                    /* words between the halves of a paired row */
#define PITCH 16                   /* words between scaled rows */
#define SCALED_ROWS 18             /* rows that scaled filters take in a panel */
#define GROUP 48                   /* columns that are scaled together */
#define BLOCK 48                   /* rows that are scaled together */
#define CHUNKS 1                   /* of TERMS, in each sum */
#define OUTER1_SIZE 1
#define A_OUTER0_STRIDE 1536
#define A_RUN_STRIDE 32
#define B_OUTER0_STRIDE 1536
#define Y_OUTER0_STRIDE 2304
#define Y_RUN_STRIDE 48
#define COLUMN_OUTER1_STRIDE 48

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
    vec acc[6][2];
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = vec_zero();
    for (ptrdiff_t k = 0; k < K; k++) {
        vec row[2];
        UNROLL for (int v = 0; v < vectors; v++)
            row[v] = vec_load_n(b + k * B_ROW + v * LANES, lane_count(columns - v * LANES));
        UNROLL for (int s = 0; s < mr; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                acc[s][v] = vec_fma(vec_splat(a[s * A_ROW + k * A_STEP]), row[v], acc[s][v]);
    }
    UNROLL for (int s = 0; s < mr; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            finish(out, v * LANES, 0, s, acc[s][v], lane_count(columns - v * LANES));
}

static __attribute__((noinline)) void unscaled_row(const float *a, const float *b, cursor out, ptrdiff_t columns)
{
    ptrdiff_t j = 0;
    for (; j + NR <= columns; j += NR)
        register_tile(1, NR, a, b + j, move(out, 0, j, 0, 0));
}

/* A tile, of which `count` rows are stored. */
INLINE void scaled_tile(int columns, const int32_t *x, const float *levels, const int32_t *crosses, const int32_t *w,
    cursor out, ptrdiff_t count)
{
    const int vectors = (columns + LANES - 1) / LANES;
    (void)crosses;
    ivec acc[6][2];
    UNROLL for (int s = 0; s < MR; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = ivec_zero();
    const int has_fused = has_fused_dot();
    UNROLL for (int fused = 0; fused < 2; fused++) /* one loop for each kind of CPU */
        if (fused == has_fused)
            for (ptrdiff_t k = 0; k < STEPS; k++) {
                ivec row[2];
                UNROLL for (int v = 0; v < vectors; v++)
                    row[v] = ivec_load(w + (2 + k) * vectors * LANES + v * LANES);
                UNROLL for (int s = 0; s < MR; s++)
                    UNROLL for (int v = 0; v < vectors; v++)
                        acc[s][v] = halves_dot(ivec_splat(x[s * PITCH + k]), row[v], acc[s][v], fused);
            }
    UNROLL for (int s = 0; s < MR; s++)
        UNROLL for (int v = 0; v < vectors; v++) {
            if (s == 0 || s < count)
                finish(out, v * LANES, 0, s,
                    vec_mul(vec_mul(vec_of_ints(acc[s][v]), vec_splat(levels[s])), (vec)ivec_load(w + v * LANES)),
                    lane_count(columns - v * LANES));
        }
}

/* A block by one panel. A tile needs every register, and compilers spill some among other work. */
static __attribute__((noinline)) void sweep(const int32_t *x, const float *levels, const int32_t *crosses,
    const int32_t *w, cursor out, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i += MR)
        scaled_tile(NR, x + i * PITCH, levels + i, crosses + i, w, move(out, 0, 0, 0, i), count - i);
}

/* Returns whether every column could be scaled. */
static int scale_group(const float *b, ptrdiff_t columns, int32_t *panels)
{
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
        const ptrdiff_t first = j / NR * NR, width = lesser(NR, (columns - first + LANES - 1) / LANES * LANES);
        int32_t *panel = panels + first * SCALED_ROWS + j % NR;
        const int lanes = N % LANES ? lane_count(columns - j) : LANES;
        for (ptrdiff_t chunk = 0; chunk < CHUNKS; chunk++)
            if (!scale_columns(b + chunk * TERMS * B_ROW + j, B_ROW, lanes, TERMS, PAIRED, panel
                + chunk * GROUP * SCALED_ROWS, width))
                return 0;
    }
    return 1;
}

/* Returns a bit for each row that it could not scale. */
static uint64_t block(const float *a, ptrdiff_t count, ptrdiff_t columns, cursor out, int32_t *panels)
{
    const float *rows[BLOCK];
    float levels[MOST_ROWS];
    int32_t crosses[MOST_ROWS], *x = panels + CHUNKS * GROUP * SCALED_ROWS;
    uint64_t unscalable = 0;
    for (int chunk = 0; chunk < CHUNKS; chunk++, panels += GROUP * SCALED_ROWS) {
        for (int i = 0; i < BLOCK; i++)
            rows[i] = a + lesser(i, count - 1) * A_ROW + chunk * TERMS;
        const uint64_t extreme = scale_rows(rows, BLOCK, TERMS, PAIRED, x, PITCH, levels, crosses);
        for (int i = 0; extreme && i < count; i++)
            unscalable |= (uint64_t)(extreme >> i & 1 && !only_zeros(rows[i], TERMS)) << i;
        for (ptrdiff_t j = 0; j < columns; j += NR)
            sweep(x, levels, crosses, panels + j * SCALED_ROWS, move(out, 0, j, 0, 0), count);
    }
    return unscalable;
}

INLINE void columns(const float *a, const float *b, float *y, ptrdiff_t column, ptrdiff_t rows, float *scratch)
{
    const cursor out = move((cursor){y}, 0, column, 0, 0);
    const ptrdiff_t columns = lesser(GROUP, N - column);
    const int scaled = scale_group(b + column, columns, (int32_t *)scratch);
    for (ptrdiff_t first = 0; first < rows; first += BLOCK) {
        const ptrdiff_t count = lesser(BLOCK, rows - first);
        uint64_t left = scaled ? block(a + first * A_ROW, count, columns, move(out, 0, 0, 0, first),
            (int32_t *)scratch) : UINT64_MAX;
        for (ptrdiff_t i = first; left && i < first + count; i++, left >>= 1)
            if (left & 1)
                unscaled_row(a + i * A_ROW, b + column, move(out, 0, 0, 0, i), columns);
    }
}

STEP void matmul_4x48x48_scaled_matmul(const float *a, const float *b, float *y, float *scratch, range units)
{
    const ptrdiff_t length = 48, grain = 6;
    span s;
    while (take_span(&units, length, grain, &s))
        columns(a + s.outer / OUTER1_SIZE * A_OUTER0_STRIDE + s.first * A_RUN_STRIDE, b
            + s.outer / OUTER1_SIZE * B_OUTER0_STRIDE, y + s.outer / OUTER1_SIZE * Y_OUTER0_STRIDE
            + s.first * Y_RUN_STRIDE, s.outer % OUTER1_SIZE * COLUMN_OUTER1_STRIDE, s.last - s.first, scratch);
}

