/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x3x28x28_inner
 * inner products along the input channels, tiles of 2 pixels by 3 filters
 *
 * There are too few output channels to fill a vector, so vectors run along the input channels. Each output has a vector
 * of sums, and their lanes are added at the end. A tap in the padding reads a pixel of zeros.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_H 28                    /* rows of the input */
#define IN_W 28                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 1792                /* elements between rows of the input */
#define IN_PIXEL 64                /* elements between pixels of the input */
#define OUT_C 3                    /* channels of the output */
#define OUT_H 28                   /* rows of the output */
#define OUT_W 28                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 84                 /* elements between rows of the output */
#define OUT_PIXEL 3                /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 64                /* input channels in a group */
#define GROUP_OUT 3                /* output channels in a group */
#define TILE 2                     /* pixels in a tile */
#define FILTERS 3                  /* in a tile */
#define VECTORS 8                  /* of a group's input channels */
#define PANELS 1                   /* panels of output channels */
#define GROUP_PANELS 1             /* panels in a group */
#define PANEL_FLOATS 1736          /* packed floats for a full panel */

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

/* A pixel of zeros comes first, and whether all weights are finite. Each panel then has its biases, and for each tap
 * and
 * vector of input channels, a vector of each of its filters. */
static void conv3x3_1x3x28x28_inner_pack(const float *weight, const float *bias, float *packed)
{
    const ptrdiff_t taps = KERNEL_H * KERNEL_W;
    pack_row(packed, (VECTORS + 1) * LANES, NULL, 0, 0);
    packed[VECTORS * LANES] = (float)all_finite(weight, OUT_C * GROUP_IN * taps);
    packed += (VECTORS + 1) * LANES;
    for (ptrdiff_t oc = 0, filters; oc < OUT_C; oc += filters) {
        filters = lesser(FILTERS, GROUP_OUT - oc % GROUP_OUT);
        pack_row(packed, LANES, bias ? bias + oc : NULL, filters, 1);
        packed += LANES;
        for (ptrdiff_t tap = 0; tap < taps; tap++)
            for (ptrdiff_t c = 0; c < GROUP_IN; c += LANES)
                for (ptrdiff_t f = 0; f < FILTERS; f++, packed += LANES)
                    pack_row(packed, LANES, f < filters ? weight + ((oc + f) * GROUP_IN + c) * taps + tap : NULL,
                        GROUP_IN - c, taps);
    }
}

/* The sums of TILE pixels with one panel, pixel by pixel. Their windows start at these rows and columns. */
static __attribute__((noinline)) void register_tile(const float *image, const ptrdiff_t *tops, const ptrdiff_t *lefts,
    const float *zeros,
    const float *panel, float *sums)
{
    vec acc[2][3];
    UNROLL for (int s = 0; s < TILE; s++)
        UNROLL for (int v = 0; v < FILTERS; v++)
            acc[s][v] = vec_zero();
    vec totals[TILE * FILTERS];
    for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++) {
        if ((tops[TILE - 1] + ky * DILATION_H < 0 || tops[0] + ky * DILATION_H >= IN_H) && zeros[VECTORS * LANES])
            continue; /* only an infinite weight makes something of the padding */
        for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++) {
            const float *cells[TILE], *w = panel + (1 + (ky * KERNEL_W + kx) * VECTORS * FILTERS) * LANES;
            UNROLL for (int s = 0; s < TILE; s++) {
                const ptrdiff_t iy = tops[s] + ky * DILATION_H, ix = lefts[s] + kx * DILATION_W;
                cells[s] = (size_t)iy < (size_t)IN_H && (size_t)ix < (size_t)IN_W ? image + iy * IN_ROW
                    + ix * IN_PIXEL : zeros;
            }
            for (ptrdiff_t c = 0; c < GROUP_IN; c += LANES, w += FILTERS * LANES) {
                vec row[3];
                UNROLL for (int v = 0; v < FILTERS; v++)
                    row[v] = vec_load(w + v * LANES);
                UNROLL for (int s = 0; s < TILE; s++)
                    UNROLL for (int v = 0; v < FILTERS; v++)
                        acc[s][v] = vec_fma(vec_load_n(cells[s] + c, LANES), row[v], acc[s][v]);
            }
        }
    }
    UNROLL for (int s = 0; s < TILE; s++)
        UNROLL for (int v = 0; v < FILTERS; v++)
            totals[s * FILTERS + v] = acc[s][v];
    combine_each(totals, TILE * FILTERS, BY_SUM, sums);
}

/* A unit is one output row. A tile's pixels follow one another across the rows of an image. */
STEP void conv3x3_1x3x28x28_inner(const float *x, float *y, const float *packed, range units)
{
    float sums[TILE * FILTERS + LANES] = {0};
    for (ptrdiff_t unit = units.first, rows; unit < units.last; unit += rows) {
        const ptrdiff_t n = unit / OUT_H;
        rows = lesser(OUT_H - unit % OUT_H, units.last - unit);
        for (ptrdiff_t oy = unit % OUT_H, ox = 0, pixels = rows * OUT_W; pixels > 0; pixels -= TILE) {
            ptrdiff_t tops[TILE], lefts[TILE];
            cursor outs[TILE];
            for (int s = 0; s < TILE; s++) { /* the last tile repeats the last pixel */
                tops[s] = oy * STRIDE_H - PAD_TOP, lefts[s] = ox * STRIDE_W - PAD_LEFT;
                outs[s] = move((cursor){y}, n, 0, oy, ox);
                if (s + 1 < pixels && ++ox == OUT_W)
                    ox = 0, oy++;
            }
            for (ptrdiff_t panel = 0; panel < PANELS; panel++) {
                const ptrdiff_t group = panel / GROUP_PANELS, first = panel % GROUP_PANELS * FILTERS;
                const float *w = packed + (VECTORS + 1) * LANES + panel * PANEL_FLOATS;
                register_tile(x + n * IN_IMAGE + group * GROUP_IN, tops, lefts, packed, w, sums);
                for (int s = 0; s < lesser(TILE, pixels); s++)
                    finish(outs[s], group * GROUP_OUT + first, 0, 0, vec_add(vec_load(sums + s * FILTERS), vec_load(w)),
                        FILTERS);
            }
        }
    }
}

