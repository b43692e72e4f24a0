/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x64x28x28_integer_winograd
 * exact Winograd F(4x4, 3x3), 16-bit products, tiles of 5 patches by 16 channels, blocks of 25, channels in 2 parts
 *
 * A patch of 6x6 inputs and a filter are each transformed to 36 points, in 16-bit integers with no rounding. Their
 * products, summed over the channels modulo 2^32, transform back to exactly the 4x4 sums of the direct algorithm.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_N 1                     /* images of the input */
#define IN_C 64                    /* channels of the input */
#define IN_H 28                    /* rows of the input */
#define IN_W 28                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 1792                /* elements between rows of the input */
#define IN_PIXEL 64                /* elements between pixels of the input */
#define OUT_C 64                   /* channels of the output */
#define OUT_H 28                   /* rows of the output */
#define OUT_W 28                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 1792               /* elements between rows of the output */
#define OUT_PIXEL 64               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 64                /* input channels in a group */
#define ZERO_POINT 128             /* the input that stands for zero */
#define FACTORS 80                 /* floats in a packed row of first sums, scales or biases */
#define PAIRED 0                   /* whether two products share a multiplication */
#define STEPS 32                   /* of a register tile, for one sum */
#define HALF 32                    /* words between the halves of a paired row */
#define PITCH 32                   /* words between the patches of a point */
#define SCALED_ROWS 34             /* packed rows for a point */
#define PRODUCTS 30480             /* where one panel's products start in scratch */
#define PADDING 45280              /* where a pixel of zero points lies in scratch */
#define POINT_PITCH 816            /* words between points */
#define POINTS 36
#define TILE 5                     /* patches in a register tile */
#define BLOCK 25                   /* patches that share one pass over the weights */
#define ROW_PATCHES 7              /* patches across the image */
#define ROW_GROUPS 7               /* groups of output rows in an image */
#define PARTS 2                    /* how many ways threads share the panels */
#define PANELS 4                   /* panels of output channels */
#define PANEL_C 16                 /* output channels in a full panel */

/* A position in the output. */
typedef struct { uint8_t *y; } cursor;

INLINE cursor move(cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

/* Stores that many channels of a pixel, from their sums. `scales` points at the first one's; the biases are a row
 * further. */
INLINE void finish(cursor at, const ivec *sums, const float *scales, int channels)
{
    const int vectors = (channels + LANES - 1) / LANES;
    vec values[4];
    UNROLL for (int v = 0; v < vectors; v++)
        values[v] = vec_exact_fma(vec_of_ints(sums[v]), vec_load(scales + v * LANES),
            vec_load(scales + FACTORS + v * LANES));
    bytes_store_n(at.y, bytes_of(values, vectors), channels);
}

/* After the factors come panels of PANEL_C output channels. Each point has a spare row, a row of cross sums, and then
 * rows of words that hold two channels. */
static void conv3x3_1x64x28x28_integer_winograd_pack(const int8_t *weight, const float *bias, const float *scale,
    float *packed)
{
    for (ptrdiff_t oc = 0; oc < FACTORS; oc++) {
        uint32_t first = 0;
        for (ptrdiff_t term = 0; oc < OUT_C && term < GROUP_IN * KERNEL_H * KERNEL_W; term++)
            first -= (uint32_t)(ZERO_POINT) * (uint32_t)weight[oc * GROUP_IN * KERNEL_H * KERNEL_W + term];
        ((int32_t *)packed)[oc] = (int32_t)first;
    }
    pack_row(packed + FACTORS, FACTORS, scale, OUT_C, 1);
    pack_row(packed + 2 * FACTORS, FACTORS, bias, OUT_C, 1);
    for (ptrdiff_t oc = 0; oc < OUT_C; oc += LANES) {
        const ptrdiff_t first = oc / PANEL_C * PANEL_C,
            width = (lesser(PANEL_C, OUT_C - first) + LANES - 1) / LANES * LANES;
        int32_t *column = (int32_t *)packed + 3 * FACTORS + first * POINTS * SCALED_ROWS + oc - first;
        pack_exact_filters(weight + oc * IN_C * 9, lane_count(OUT_C - oc), IN_C, STEPS, PAIRED, column, width,
            SCALED_ROWS * width);
    }
}

/* Transforms the patch for the outputs from row oy and column ox. */
static void transform(const uint8_t *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t patch, int32_t *scratch)
{
    const ptrdiff_t top = oy - PAD_TOP, left = ox - PAD_LEFT;
    int32_t *points = scratch + patch * PITCH;
    if (top >= 0 && top + 6 <= IN_H && left >= 0 && left + 6 <= IN_W) {
        transform_exact_patch(NULL, image + top * IN_ROW + left * IN_PIXEL, IN_ROW, IN_PIXEL, IN_C, ZERO_POINT, points,
            POINT_PITCH);
    } else {
        const uint8_t *pixels[POINTS];
        for (ptrdiff_t i = 0, iy = top; i < 6; i++, iy++)
            UNROLL for (ptrdiff_t j = 0; j < 6; j++) {
                const int inside = (size_t)iy < (size_t)IN_H && (size_t)(left + j) < (size_t)IN_W;
                pixels[6 * i + j] = inside ? image + iy * IN_ROW + (left + j) * IN_PIXEL
                    : (const uint8_t *)(scratch + PADDING);
            }
        transform_exact_patch(pixels, NULL, 0, 0, IN_C, ZERO_POINT, points, POINT_PITCH);
    }
}

/* The products of `count` patches with one panel, at every point. */
static __attribute__((noinline)) void multiply(const int32_t *w, int32_t *scratch, ptrdiff_t count)
{
    const int channels = PANEL_C, vectors = (channels + LANES - 1) / LANES;
    for (ptrdiff_t point = 0; point < POINTS; point++, w += SCALED_ROWS * vectors * LANES) {
        for (ptrdiff_t p = 0; p < count; p += TILE) {
            const int32_t *x = scratch + point * POINT_PITCH + p * PITCH;
            int32_t *products = scratch + PRODUCTS + (p * (POINTS + 1) + point) * PANEL_C;
            ivec acc[5][2];
            UNROLL for (int s = 0; s < TILE; s++)
                UNROLL for (int v = 0; v < vectors; v++)
                    acc[s][v] = ivec_zero();
            const int has_fused = has_fused_dot();
            UNROLL for (int fused = 0; fused < 2; fused++) /* one loop for each kind of CPU */
                if (fused == has_fused)
                    for (ptrdiff_t k = 0; k < STEPS; k++) {
                        ivec row[2];
                        UNROLL for (int v = 0; v < vectors; v++)
                            row[v] = ivec_load(w + (2 + k) * vectors * LANES + v * LANES);
                        UNROLL for (int s = 0; s < TILE; s++)
                            UNROLL for (int v = 0; v < vectors; v++)
                                acc[s][v] = halves_dot(ivec_splat(x[s * PITCH + k]), row[v], acc[s][v], fused);
                    }
            UNROLL for (int s = 0; s < TILE; s++)
                UNROLL for (int v = 0; v < vectors; v++)
                    ivec_store(products + s * (POINTS + 1) * PANEL_C + v * LANES, acc[s][v]);
        }
    }
}

/* Transforms one patch's products back, and stores that many rows and columns of them. */
static __attribute__((noinline)) void restore(int32_t *products, const float *scales, cursor out, ptrdiff_t rows,
    ptrdiff_t columns)
{
    const int channels = PANEL_C, vectors = (channels + LANES - 1) / LANES;
    for (int v = 0; v < vectors; v++)
        restore_exact_columns(products + v * LANES, PANEL_C);
    for (ptrdiff_t i = 0; i < rows; i++) {
        ivec sums[4][4];
        UNROLL for (int v = 0; v < vectors; v++)
            restore_exact_row(products + v * LANES, PANEL_C, i, sums, v);
        UNROLL for (ptrdiff_t j = 0; j < 4; j++)
            if (j == 0 || OUT_W % 4 == 0 || j < columns)
                finish(move(out, 0, 0, i, j), sums[j], scales, channels);
    }
}

/* A unit is a row of patches, for one part of the channels. A block's patches follow one another across units. */
STEP void conv3x3_1x64x28x28_integer_winograd(const uint8_t *x, uint8_t *y, const float *packed, float *scratch,
    range units)
{
    int32_t *words = (int32_t *)scratch;
    fill_bytes((uint8_t *)(words + PADDING), ZERO_POINT, IN_C);
    for (ptrdiff_t first = units.first * ROW_PATCHES, count; first < units.last * ROW_PATCHES; first += count) {
        const ptrdiff_t patches = IN_N * ROW_GROUPS * ROW_PATCHES;
        count = lesser(BLOCK, lesser(units.last * ROW_PATCHES - first, patches - first % patches));
        struct { ptrdiff_t n, oy, ox; } at[BLOCK];
        for (ptrdiff_t p = 0; p < count; p++) {
            const size_t patch = (first + p) % patches, row = patch / ROW_PATCHES;
            at[p].n = row / ROW_GROUPS, at[p].oy = row % ROW_GROUPS * 4, at[p].ox = patch % ROW_PATCHES * 4;
            transform(x + at[p].n * IN_IMAGE, at[p].oy, at[p].ox, p, words);
        }
        const range panels = part_of((range){0, PANELS}, first / patches, PARTS);
        for (ptrdiff_t panel = panels.first; panel < panels.last; panel++) {
            const ptrdiff_t oc = panel * PANEL_C;
            multiply((const int32_t *)packed + 3 * FACTORS + oc * POINTS * SCALED_ROWS, words, count);
            for (ptrdiff_t p = 0; p < count; p++) {
                int32_t *products = words + PRODUCTS + p * (POINTS + 1) * PANEL_C;
                const cursor out = move((cursor){y}, at[p].n, oc, at[p].oy, at[p].ox);
                restore(products, packed + FACTORS + oc, out, lesser(4, OUT_H - at[p].oy), OUT_W - at[p].ox);
            }
        }
    }
}

