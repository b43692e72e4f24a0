/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x32x224x224_columns
 * Winograd F(6, 3) down the columns, vectors along channels, tiles of 6 pixels by 16 channels
 *
 * Down a column, Winograd's minimal filtering gives TILE_H outputs from POINTS products. Across a row the sum is
 * direct. The input transform runs along whole rows, so it fills its vectors however few channels there are.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 3                     /* channels of the input */
#define IN_H 224                   /* rows of the input */
#define IN_W 224                   /* columns of the input */
#define IN_IMAGE 0                 /* floats between images of the input, which has just one */
#define IN_CHANNEL 1               /* floats between channels of the input */
#define IN_ROW 672                 /* floats between rows of the input */
#define IN_PIXEL 3                 /* floats between pixels of the input */
#define OUT_C 32                   /* channels of the output */
#define OUT_H 224                  /* rows of the output */
#define OUT_W 224                  /* columns of the output */
#define OUT_IMAGE 0                /* floats between images of the output, which has just one */
#define OUT_CHANNEL 1              /* floats between channels of the output */
#define OUT_ROW 7168               /* floats between rows of the output */
#define OUT_PIXEL 32               /* floats between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_W 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define STAGED_W 230               /* columns of the staged input */
#define STAGED_CHANNEL 1           /* floats between channels of the staged input */
#define STAGED_ROW 696             /* floats between rows of the staged input */
#define STAGED_PIXEL 3             /* floats between pixels of the staged input */
#define GROUP_IN 3                 /* input channels in a group */
#define GROUP_OUT 32               /* output channels in a group */
#define STRIPS 38                  /* units in an image */
#define BAND 38                    /* tiles whose input is transformed together */
#define ROW_TILES 38               /* tiles across a row */
#define WIDE_TILES 34              /* how many of them have the full width */
#define PANELS 2                   /* panels of output channels */
#define PANEL_C 16                 /* output channels in a full panel */
#define PANEL_FLOATS 1168          /* packed floats for a full panel */
#define TILE_H 6                   /* output rows in a tile */
#define POINTS 8                   /* products down a column of a tile */
#define PLAIN_WEIGHTS 2336         /* where the untransformed weights start */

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

/* F(6, 3) at the points 1, -1, 0.5, -0.5, 2, -2, 0.0 and infinity. A row of factors takes a filter to one point. */
static const float tap_factors[8][3] = {
    {-0.22222222f, -0.22222222f, -0.22222222f},
    {-0.22222222f, 0.22222222f, -0.22222222f},
    {0.7111111f, 0.35555556f, 0.17777778f},
    {0.7111111f, -0.35555556f, 0.17777778f},
    {0.011111111f, 0.022222223f, 0.044444446f},
    {0.011111111f, -0.022222223f, 0.044444446f},
    {-1.0f, 0.0f, 0.0f},
    {0.0f, 0.0f, 1.0f},
};

/* From neighbouring inputs to their values at the points. Points a and -a share two halves. */
INLINE void to_points(const vec d[8], vec t[8])
{
    const vec low0 = vec_scale_add(-4.25f, d[3], vec_add(d[1], d[5]));
    const vec high0 = vec_scale_add(-4.25f, d[4], vec_add(d[2], d[6]));
    t[0] = vec_add(high0, low0);
    t[1] = vec_sub(high0, low0);
    const vec low1 = vec_scale_add(-5.0f, d[3], vec_scale_add(4.0f, d[1], d[5]));
    const vec high1 = vec_scale_add(-5.0f, d[4], vec_scale_add(4.0f, d[2], d[6]));
    t[2] = vec_scale_add(0.5f, low1, high1);
    t[3] = vec_scale_add(-0.5f, low1, high1);
    const vec low2 = vec_scale_add(-1.25f, d[3], vec_scale_add(0.25f, d[1], d[5]));
    const vec high2 = vec_scale_add(-1.25f, d[4], vec_scale_add(0.25f, d[2], d[6]));
    t[4] = vec_scale_add(2.0f, low2, high2);
    t[5] = vec_scale_add(-2.0f, low2, high2);
    t[6] = vec_scale_add(-5.25f, d[4], vec_scale_add(5.25f, d[2], vec_sub(d[6], d[0])));
    t[7] = vec_scale_add(-5.25f, d[5], vec_scale_add(5.25f, d[3], vec_sub(d[7], d[1])));
}

/* From the products at the points to neighbouring outputs. */
INLINE void from_points(const vec d[8], vec t[6])
{
    const vec sum0 = vec_add(d[0], d[1]);
    const vec gap0 = vec_sub(d[0], d[1]);
    const vec sum1 = vec_add(d[2], d[3]);
    const vec gap1 = vec_sub(d[2], d[3]);
    const vec sum2 = vec_add(d[4], d[5]);
    const vec gap2 = vec_sub(d[4], d[5]);
    t[0] = vec_add(vec_add(vec_add(sum0, sum1), sum2), d[6]);
    t[1] = vec_scale_add(2.0f, gap2, vec_scale_add(0.5f, gap1, gap0));
    t[2] = vec_scale_add(4.0f, sum2, vec_scale_add(0.25f, sum1, sum0));
    t[3] = vec_scale_add(8.0f, gap2, vec_scale_add(0.125f, gap1, gap0));
    t[4] = vec_scale_add(16.0f, sum2, vec_scale_add(0.0625f, sum1, sum0));
    t[5] = vec_scale_add(32.0f, gap2, vec_scale_add(0.03125f, gap1, vec_add(gap0, d[7])));
}

/* Panels of PANEL_C output channels: a row of biases, then each point's rows of transformed weights.
 * After them come the plain weights, which only a tile that is not finite reads. */
static void conv3x3_1x32x224x224_columns_pack(const float *weight, const float *bias, float *packed)
{
    const ptrdiff_t filter = GROUP_IN * KERNEL_H * KERNEL_W;
    memcpy(packed + PLAIN_WEIGHTS, weight, OUT_C * filter * sizeof(float));
    for (ptrdiff_t oc = 0, channels; oc < OUT_C; oc += channels) {
        channels = lesser(PANEL_C, GROUP_OUT - oc % GROUP_OUT);
        const ptrdiff_t width = (channels + LANES - 1) / LANES * LANES;
        pack_row(packed, width, bias ? bias + oc : NULL, channels, 1);
        packed += width;
        for (ptrdiff_t point = 0; point < POINTS; point++)
            for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
                for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                    const float *taps = weight + oc * filter + ic * KERNEL_H * KERNEL_W + kx;
                    memset(packed, 0, width * sizeof(float));
                    for (ptrdiff_t c = 0; c < channels; c++)
                        for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++)
                            packed[c] += tap_factors[point][ky] * taps[c * filter + ky * KERNEL_W];
                    packed += width;
                }
    }
}

/* Up to TILE_H rows of 6 pixels by 16 channels. Returns whether all are finite. */
static inline int tile_6x16(const float *x, const float *w, cursor out, ptrdiff_t height)
{
    const float *bias = w;
    vec products[6][2][POINTS], total = vec_zero();
    w += PANEL_C;
    for (ptrdiff_t point = 0; point < POINTS; point++) {
        vec acc0_0 = vec_zero(), acc0_1 = vec_zero();
        vec acc1_0 = vec_zero(), acc1_1 = vec_zero();
        vec acc2_0 = vec_zero(), acc2_1 = vec_zero();
        vec acc3_0 = vec_zero(), acc3_1 = vec_zero();
        vec acc4_0 = vec_zero(), acc4_1 = vec_zero();
        vec acc5_0 = vec_zero(), acc5_1 = vec_zero();
        for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
            UNROLL for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                const float *in = afresh(x + point * STAGED_ROW + ic * STAGED_CHANNEL + kx * DILATION_W * STAGED_PIXEL);
                const vec v0 = vec_load(w);
                const vec v1 = vec_load(w + LANES);
                const vec s0 = vec_splat(in[0 * STAGED_PIXEL]);
                acc0_0 = vec_fma(s0, v0, acc0_0);
                acc0_1 = vec_fma(s0, v1, acc0_1);
                const vec s1 = vec_splat(in[1 * STAGED_PIXEL]);
                acc1_0 = vec_fma(s1, v0, acc1_0);
                acc1_1 = vec_fma(s1, v1, acc1_1);
                const vec s2 = vec_splat(in[2 * STAGED_PIXEL]);
                acc2_0 = vec_fma(s2, v0, acc2_0);
                acc2_1 = vec_fma(s2, v1, acc2_1);
                const vec s3 = vec_splat(in[3 * STAGED_PIXEL]);
                acc3_0 = vec_fma(s3, v0, acc3_0);
                acc3_1 = vec_fma(s3, v1, acc3_1);
                const vec s4 = vec_splat(in[4 * STAGED_PIXEL]);
                acc4_0 = vec_fma(s4, v0, acc4_0);
                acc4_1 = vec_fma(s4, v1, acc4_1);
                const vec s5 = vec_splat(in[5 * STAGED_PIXEL]);
                acc5_0 = vec_fma(s5, v0, acc5_0);
                acc5_1 = vec_fma(s5, v1, acc5_1);
                w += PANEL_C;
            }
        products[0][0][point] = acc0_0;
        products[0][1][point] = acc0_1;
        products[1][0][point] = acc1_0;
        products[1][1][point] = acc1_1;
        products[2][0][point] = acc2_0;
        products[2][1][point] = acc2_1;
        products[3][0][point] = acc3_0;
        products[3][1][point] = acc3_1;
        products[4][0][point] = acc4_0;
        products[4][1][point] = acc4_1;
        products[5][0][point] = acc5_0;
        products[5][1][point] = acc5_1;
    }
    for (ptrdiff_t s = 0; s < 6; s++)
        for (ptrdiff_t v = 0; v < 2; v++) {
            const vec start = vec_load(bias + v * LANES);
            const int count = LANES;
            vec sums[TILE_H], column_total = vec_zero();
            from_points(products[s][v], sums);
            UNROLL for (ptrdiff_t i = 0; i < TILE_H; i++) {
                column_total = vec_add(column_total, sums[i]);
                if (i < height)
                    finish(out, v * LANES, i, s, vec_add(sums[i], start), count);
            }
            total = vec_add(total, column_total);
        }
    return vec_all_finite(total);
}

/* Up to TILE_H rows of 5 pixels by 16 channels. Returns whether all are finite. */
static inline int tile_5x16(const float *x, const float *w, cursor out, ptrdiff_t height)
{
    const float *bias = w;
    vec products[5][2][POINTS], total = vec_zero();
    w += PANEL_C;
    for (ptrdiff_t point = 0; point < POINTS; point++) {
        vec acc0_0 = vec_zero(), acc0_1 = vec_zero();
        vec acc1_0 = vec_zero(), acc1_1 = vec_zero();
        vec acc2_0 = vec_zero(), acc2_1 = vec_zero();
        vec acc3_0 = vec_zero(), acc3_1 = vec_zero();
        vec acc4_0 = vec_zero(), acc4_1 = vec_zero();
        for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
            UNROLL for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                const float *in = afresh(x + point * STAGED_ROW + ic * STAGED_CHANNEL + kx * DILATION_W * STAGED_PIXEL);
                const vec v0 = vec_load(w);
                const vec v1 = vec_load(w + LANES);
                const vec s0 = vec_splat(in[0 * STAGED_PIXEL]);
                acc0_0 = vec_fma(s0, v0, acc0_0);
                acc0_1 = vec_fma(s0, v1, acc0_1);
                const vec s1 = vec_splat(in[1 * STAGED_PIXEL]);
                acc1_0 = vec_fma(s1, v0, acc1_0);
                acc1_1 = vec_fma(s1, v1, acc1_1);
                const vec s2 = vec_splat(in[2 * STAGED_PIXEL]);
                acc2_0 = vec_fma(s2, v0, acc2_0);
                acc2_1 = vec_fma(s2, v1, acc2_1);
                const vec s3 = vec_splat(in[3 * STAGED_PIXEL]);
                acc3_0 = vec_fma(s3, v0, acc3_0);
                acc3_1 = vec_fma(s3, v1, acc3_1);
                const vec s4 = vec_splat(in[4 * STAGED_PIXEL]);
                acc4_0 = vec_fma(s4, v0, acc4_0);
                acc4_1 = vec_fma(s4, v1, acc4_1);
                w += PANEL_C;
            }
        products[0][0][point] = acc0_0;
        products[0][1][point] = acc0_1;
        products[1][0][point] = acc1_0;
        products[1][1][point] = acc1_1;
        products[2][0][point] = acc2_0;
        products[2][1][point] = acc2_1;
        products[3][0][point] = acc3_0;
        products[3][1][point] = acc3_1;
        products[4][0][point] = acc4_0;
        products[4][1][point] = acc4_1;
    }
    for (ptrdiff_t s = 0; s < 5; s++)
        for (ptrdiff_t v = 0; v < 2; v++) {
            const vec start = vec_load(bias + v * LANES);
            const int count = LANES;
            vec sums[TILE_H], column_total = vec_zero();
            from_points(products[s][v], sums);
            UNROLL for (ptrdiff_t i = 0; i < TILE_H; i++) {
                column_total = vec_add(column_total, sums[i]);
                if (i < height)
                    finish(out, v * LANES, i, s, vec_add(sums[i], start), count);
            }
            total = vec_add(total, column_total);
        }
    return vec_all_finite(total);
}

/* The first WIDE_TILES tiles of a row are one pixel wider than the rest. */
INLINE ptrdiff_t tile_start(ptrdiff_t tile) { return (tile * 5 + lesser(tile, WIDE_TILES)); }

/* Transforms POINTS input rows from row top, count floats of each from float start. Around the image lie zeros. */
static void transform_rows(const float *plane, ptrdiff_t top, ptrdiff_t start, ptrdiff_t length, ptrdiff_t count,
    float *staged)
{
    const int interior = top >= 0 && top + POINTS <= IN_H;
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const vec_mask inside = vec_lanes(lane_count(-start - i), lane_count(length - start - i));
        vec d[POINTS], points[POINTS];
        UNROLL for (ptrdiff_t row = 0; row < POINTS; row++) {
            const float *cells = displaced(plane, (top + row) * IN_ROW + start + i);
            d[row] = interior || (top + row >= 0 && top + row < IN_H) ? vec_load_in(cells, inside, vec_zero())
                : vec_zero();
        }
        to_points(d, points);
        UNROLL for (ptrdiff_t point = 0; point < POINTS; point++)
            vec_store(staged + point * STAGED_ROW + i, points[point]);
    }
}

/* The transform spreads a NaN or an infinity down its tile, so such a tile is computed again by definition. */
static __attribute__((cold, noinline)) void redo_directly(const float *image, const float *weights, const float *bias,
    cursor result, ptrdiff_t first_oc, ptrdiff_t first_oy, ptrdiff_t tile)
{
    for (ptrdiff_t oc = first_oc; oc < first_oc + lesser(PANEL_C, GROUP_OUT - first_oc % GROUP_OUT); oc++)
        for (ptrdiff_t oy = first_oy; oy < lesser(OUT_H, first_oy + TILE_H); oy++)
            for (ptrdiff_t ox = tile_start(tile); ox < lesser(OUT_W, tile_start(tile + 1)); ox++) {
                const ptrdiff_t terms = GROUP_IN * KERNEL_H * KERNEL_W;
                double sum = bias[oc - first_oc];
                for (ptrdiff_t term = 0; term < terms && !isnan(sum); term++) {
                    const ptrdiff_t ic = oc / GROUP_OUT * GROUP_IN + term / KERNEL_W / KERNEL_H;
                    const ptrdiff_t iy = oy + term / KERNEL_W % KERNEL_H - PAD_TOP;
                    const ptrdiff_t ix = ox * STRIDE_W + term % KERNEL_W * DILATION_W - PAD_LEFT;
                    const int inside = iy >= 0 && iy < IN_H && ix >= 0 && ix < IN_W;
                    sum += (double)weights[oc * terms
                        + term] * (inside ? image[ic * IN_CHANNEL + iy * IN_ROW + ix * IN_PIXEL] : 0);
                }
                finish(result, oc, oy, ox, vec_splat((float)sum), 1);
            }
}

/* A unit is TILE_H output rows. Their input is transformed for BAND tiles at a time. */
STEP void conv3x3_1x32x224x224_columns(const float *x, float *y, const float *packed, float *scratch, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / STRIPS, oy = unit % STRIPS * TILE_H, height = lesser(TILE_H, OUT_H - oy);
        const float *image = x + n * IN_IMAGE;
        const cursor result = move((cursor){y}, n, 0, 0, 0);
        for (ptrdiff_t first = 0; first < ROW_TILES; first += BAND) {
            const ptrdiff_t left = tile_start(first) * STRIDE_W - PAD_LEFT;
            transform_rows(image, oy - PAD_TOP, left * IN_C, IN_W * IN_C, STAGED_W * IN_C, scratch);
            for (ptrdiff_t tile = first; tile < lesser(ROW_TILES, first + BAND); tile++)
                for (ptrdiff_t panel = 0; panel < PANELS; panel++) {
                    const ptrdiff_t oc = panel * PANEL_C;
                    const float *source = scratch, *w = packed + panel * PANEL_FLOATS;
                    const ptrdiff_t ox = tile_start(tile);
                    const float *in = source + (ox * STRIDE_W - PAD_LEFT - left) * STAGED_PIXEL;
                    const cursor out = move(result, 0, oc, oy, ox);
                    int finite;
                    if (tile < WIDE_TILES)
                        finite = tile_6x16(in, w, out, height);
                    else
                        finite = tile_5x16(in, w, out, height);
                    if (!finite)
                        redo_directly(image, packed + PLAIN_WEIGHTS, w, result, oc, oy, tile);
                }
        }
    }
}

#undef IN_C
#undef IN_H
#undef IN_W
#undef IN_IMAGE
#undef IN_CHANNEL
#undef IN_ROW
#undef IN_PIXEL
#undef OUT_C
#undef OUT_H
#undef OUT_W
#undef OUT_IMAGE
#undef OUT_CHANNEL
#undef OUT_ROW
#undef OUT_PIXEL
#undef KERNEL_H
#undef KERNEL_W
#undef STRIDE_W
#undef DILATION_W
#undef PAD_TOP
#undef PAD_LEFT
#undef STAGED_W
#undef STAGED_CHANNEL
#undef STAGED_ROW
#undef STAGED_PIXEL
#undef GROUP_IN
#undef GROUP_OUT
#undef STRIPS
#undef BAND
#undef ROW_TILES
#undef WIDE_TILES
#undef PANELS
#undef PANEL_C
#undef PANEL_FLOATS
#undef TILE_H
#undef POINTS
#undef PLAIN_WEIGHTS
