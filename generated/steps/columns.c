/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x32x224x224_columns
 * Winograd F(6, 3) down the columns, vectors along channels, tiles of 6 pixels by 16 channels
 *
 * Down a column, Winograd's minimal filtering gives TILE_H outputs from POINTS products. Across a row the sum is
 * direct. The input transform runs along whole rows, so it fills its vectors however few channels there are.
 *
 * The transform spreads rounding errors, NaN and infinity down a whole tile. So a tile is computed by definition if
 * one of its windows holds nothing near the size of the largest input around it, or if it is not finite.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 3                     /* channels of the input */
#define IN_H 224                   /* rows of the input */
#define IN_W 224                   /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 672                 /* elements between rows of the input */
#define IN_PIXEL 3                 /* elements between pixels of the input */
#define OUT_C 32                   /* channels of the output */
#define OUT_H 224                  /* rows of the output */
#define OUT_W 224                  /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 7168               /* elements between rows of the output */
#define OUT_PIXEL 32               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 3                 /* input channels in a group */
#define GROUP_OUT 32               /* output channels in a group */
#define STAGED_W 230               /* columns of the staged input */
#define STAGED_IMAGE 0             /* elements between images of the staged input, which has just one */
#define STAGED_CHANNEL 1           /* elements between channels of the staged input */
#define STAGED_ROW 696             /* elements between rows of the staged input */
#define STAGED_PIXEL 3             /* elements between pixels of the staged input */
#define STRIPS 38                  /* units in an image */
#define BLOCK 38                   /* tiles whose input is transformed together */
#define ROW_TILES 38               /* tiles across a row */
#define TILE_ITEMS 6               /* pixels across a tile */
#define WIDE_TILES 34              /* how many of them have the full width */
#define PANELS 2                   /* panels of output channels */
#define PANEL_C 16                 /* output channels in a full panel */
#define PANEL_FLOATS 1600          /* packed floats for a full panel */
#define TILE_H 6                   /* output rows in a tile */
#define POINTS 8                   /* products down a column of a tile */
#define NOISE 7                    /* how many times the transform and the sums amplify rounding errors */
#define TERMS 9                    /* of the sum at one point */
#define GAIN 3200                  /* where the filters' greatest gain is packed */
#define PLAIN_ROWS 5568            /* where the untransformed rows start in scratch */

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

/* F(6, 3): from a filter's taps to their values at the points 1, -1, 0.5, -0.5, 2, -2, 0.0 and infinity. */
INLINE void filter_to_points(const vec d[3], vec t[8])
{
    const vec even0 = vec_scale_add(-0.22222222f, d[2], vec_mul(vec_splat(-0.22222222f), d[0]));
    t[0] = vec_scale_add(-0.22222222f, d[1], even0);
    t[1] = vec_scale_add(0.22222222f, d[1], even0);
    const vec even1 = vec_scale_add(0.17777778f, d[2], vec_mul(vec_splat(0.7111111f), d[0]));
    t[2] = vec_scale_add(0.35555556f, d[1], even1);
    t[3] = vec_scale_add(-0.35555556f, d[1], even1);
    const vec even2 = vec_scale_add(0.044444446f, d[2], vec_mul(vec_splat(0.011111111f), d[0]));
    t[4] = vec_scale_add(0.022222223f, d[1], even2);
    t[5] = vec_scale_add(-0.022222223f, d[1], even2);
    t[6] = vec_mul(vec_splat(-1.0f), d[0]);
    t[7] = d[2];
}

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

/* Panels of PANEL_C output channels: a row of biases, each point's rows of transformed weights, then the plain ones. */
static void conv3x3_1x32x224x224_columns_pack(const float *weight, const float *bias, float *packed)
{
    const ptrdiff_t filter = GROUP_IN * KERNEL_H * KERNEL_W;
    packed[GAIN] = 1;
    for (ptrdiff_t oc = 0; oc < OUT_C; oc++)
        packed[GAIN] = fmaxf(packed[GAIN], traits_of(weight + oc * filter, GROUP_IN, KERNEL_H * KERNEL_W).gain);
    for (ptrdiff_t oc = 0, channels; oc < OUT_C; oc += channels) {
        channels = lesser(PANEL_C, GROUP_OUT - oc % GROUP_OUT);
        const ptrdiff_t width = (channels + LANES - 1) / LANES * LANES;
        pack_row(packed, width, bias ? bias + oc : NULL, channels, 1);
        packed += width;
        for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
            for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++)
                    pack_row(packed + (POINTS + ky) * TERMS * width, width,
                        weight + oc * filter + (ic * KERNEL_H + ky) * KERNEL_W + kx, channels, filter);
                for (ptrdiff_t c = 0; c < width; c += LANES) {
                    vec taps[KERNEL_H], points[POINTS];
                    for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++)
                        taps[ky] = vec_mul(vec_load_n(packed + (POINTS + ky) * TERMS * width + c,
                            lane_count(width - c)), vec_splat(WEIGHT_SCALE));
                    filter_to_points(taps, points);
                    for (ptrdiff_t point = 0; point < POINTS; point++)
                        vec_store_n(packed + point * TERMS * width + c, points[point], lane_count(width - c));
                }
                packed += width;
            }
        packed += (POINTS + KERNEL_H - 1) * TERMS * width;
    }
}

/* That many pixels by that many channels, at each of that many staged rows. */
INLINE void register_tile(int items, int channels, const float *x, const float *w, ptrdiff_t points,
    vec products[6][2][POINTS])
{
    const int mr = items, vectors = (channels + LANES - 1) / LANES, width = vectors * LANES;
    for (ptrdiff_t point = 0; point < points; point++) {
        vec acc[6][2];
        UNROLL for (int s = 0; s < mr; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                acc[s][v] = vec_zero();
        for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++)
            UNROLL for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                const float *in = afresh(x + point * STAGED_ROW + ic * STAGED_CHANNEL + kx * DILATION_W * STAGED_PIXEL);
                vec row[2];
                UNROLL for (int v = 0; v < vectors; v++)
                    row[v] = vec_load(w + v * LANES);
                UNROLL for (int s = 0; s < mr; s++)
                    UNROLL for (int v = 0; v < vectors; v++)
                        acc[s][v] = vec_fma(vec_splat(in[s * STAGED_PIXEL]), row[v], acc[s][v]);
                w += width;
            }
        UNROLL for (int s = 0; s < mr; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                products[s][v][point] = acc[s][v];
    }
}

/* Out of line, since it serves both ways of computing a tile. */
static __attribute__((noinline)) void multiply(ptrdiff_t tile, const float *x, const float *w, ptrdiff_t points,
    vec products[6][2][POINTS])
{
    if (tile < WIDE_TILES)
        register_tile(TILE_ITEMS, PANEL_C, x, w, points, products);
    else
        register_tile(TILE_ITEMS - 1, PANEL_C, x, w, points, products);
}

/* Stages POINTS input rows from row top, count floats of each from float start, transformed unless they are to be
 * plain. Around the image lie zeros. Returns the largest |x| in each lane, if that is more than peaks. */
INLINE vec stage_rows(const float *plane, ptrdiff_t top, ptrdiff_t start, ptrdiff_t length, ptrdiff_t count, int plain,
    float *staged, vec peaks)
{
    const int interior = top >= 0 && top + POINTS <= IN_H;
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const vec_mask inside = vec_lanes(lane_count(-start - i), lane_count(length - start - i));
        vec d[POINTS], points[POINTS], peak = vec_zero();
        UNROLL for (ptrdiff_t row = 0; row < POINTS; row++) {
            const float *cells = displaced(plane, (top + row) * IN_ROW + start + i);
            d[row] = interior || (top + row >= 0 && top + row < IN_H) ? vec_load_in(cells, inside, vec_zero())
                : vec_zero();
            peak = vec_peak(peak, d[row]);
        }
        peaks = vec_larger(peaks, peak);
        to_points(d, points);
        UNROLL for (ptrdiff_t point = 0; point < POINTS; point++)
            vec_store(staged + point * STAGED_ROW + i, plain ? d[point] : points[point]);
    }
    return peaks;
}

/* The same for every channel, from column left. Returns the largest |x|. */
INLINE float stage(const float *image, ptrdiff_t top, ptrdiff_t left, int plain, float *staged)
{
    return vec_max_lanes(stage_rows(image, top, left * IN_C, IN_W * IN_C, STAGED_W * IN_C, plain, staged, vec_zero()));
}

static const windows shape = {
    .y = {KERNEL_H, STRIDE_H, DILATION_H, PAD_TOP, IN_H, IN_ROW, 1},
    .x = {KERNEL_W, STRIDE_W, DILATION_W, PAD_LEFT, IN_W, IN_PIXEL, 1},
    .channels = GROUP_IN, .pitch = 1,
};

/* Turns a tile's products into outputs. Returns whether all of them are finite. */
INLINE int transform_output(vec products[6][2][POINTS], const float *w, cursor out, ptrdiff_t channels,
    ptrdiff_t height, ptrdiff_t width)
{
    vec total = vec_zero();
    for (ptrdiff_t s = 0; s < width; s++)
        for (ptrdiff_t v = 0; v < (channels + LANES - 1) / LANES; v++) {
            const vec bias = vec_load(w + v * LANES);
            const int lanes = LANES;
            const cursor at = move(out, 0, v * LANES, 0, s);
            vec sums[TILE_H], column_total = vec_zero();
            from_points(products[s][v], sums);
            UNROLL for (ptrdiff_t i = 0; i < TILE_H; i++) {
                column_total = i ? vec_add(column_total, sums[i]) : sums[i];
                if (i < height)
                    finish(at, 0, i, 0, vec_scale_add(1 / WEIGHT_SCALE, sums[i], bias), lanes);
            }
            total = vec_add(total, column_total);
        }
    return vec_all_finite(total);
}

/* One row of a tile by definition, from the products of the filter's rows. */
static __attribute__((noinline)) void add_rows(vec products[6][2][POINTS], const float *w, cursor out,
    ptrdiff_t channels,
    ptrdiff_t width)
{
    for (ptrdiff_t s = 0; s < width; s++)
        for (ptrdiff_t v = 0; v < (channels + LANES - 1) / LANES; v++) {
            const vec bias = vec_load(w + v * LANES);
            const int lanes = LANES;
            const cursor at = move(out, 0, v * LANES, 0, s);
            vec sum = products[s][v][0];
            UNROLL for (ptrdiff_t ky = 1; ky < KERNEL_H; ky++)
                sum = vec_add(sum, products[s][v][ky]);
            finish(at, 0, 0, 0, vec_add(sum, bias), lanes);
        }
}

/* A unit is TILE_H output rows. Their input is transformed for BLOCK tiles at a time. */
STEP void conv3x3_1x32x224x224_columns(const float *x, float *y, const float *packed, float *scratch, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / STRIPS, oy = unit % STRIPS * TILE_H, height = lesser(TILE_H, OUT_H - oy);
        const float *image = x + n * IN_IMAGE;
        const cursor result = move((cursor){y}, n, 0, 0, 0);
        for (ptrdiff_t first = 0; first < ROW_TILES; first += BLOCK) {
            const ptrdiff_t left = (first * (TILE_ITEMS - 1) + lesser(first, WIDE_TILES)) * STRIDE_W - PAD_LEFT;
            const float peak = stage(image, oy - PAD_TOP, left, 0, scratch);
            const vec least = vec_splat(peak < LEAST_INPUT ? INFINITY
                : peak * packed[GAIN] * QUIET_BESIDE_PEAK * NOISE);
            unsigned char sound[BLOCK] = {0};
            int has_plain_rows = 0;
            for (ptrdiff_t tile = first; tile < lesser(ROW_TILES, first + BLOCK); tile++)
                for (ptrdiff_t panel = 0; panel < PANELS; panel++) {
                    const ptrdiff_t oc = panel * PANEL_C;
                    const float *source = scratch, *w = packed + panel * PANEL_FLOATS;
                    const ptrdiff_t channels = PANEL_C;
                    const ptrdiff_t row = (channels + LANES - 1) / LANES * LANES; /* of packed weights */
                    const ptrdiff_t ox = tile * (TILE_ITEMS - 1) + lesser(tile, WIDE_TILES);
                    const ptrdiff_t width = lesser(OUT_W, (tile + 1) * (TILE_ITEMS - 1)
                        + lesser((tile + 1), WIDE_TILES)) - ox;
                    const float *in = source + (ox * STRIDE_W - PAD_LEFT - left) * STAGED_PIXEL;
                    const cursor out = move(result, 0, oc, oy, ox);
                    vec products[6][2][POINTS];
                    if (panel == 0)
                        sound[tile - first] = peak == 0 || windows_reach(&shape, image, oy, ox, height, width, least);
                    if (sound[tile - first]) {
                        multiply(tile, in, w + row, POINTS, products);
                        if (transform_output(products, w, out, channels, height, width))
                            continue;
                    }
                    if (!has_plain_rows++)
                        stage(image, oy - PAD_TOP, left, 1, scratch + PLAIN_ROWS);
                    for (ptrdiff_t i = 0; i < height; i++) {
                        multiply(tile, in + PLAIN_ROWS + i * STAGED_ROW, w + (1 + POINTS * TERMS) * row, KERNEL_H,
                            products);
                        add_rows(products, w, move(out, 0, 0, i, 0), channels, width);
                    }
                }
        }
    }
}

