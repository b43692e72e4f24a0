/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x32x16x16_tapwise
 * a tap at a time, tiles of 6 pixels by 16 channels, blocks of 16 rows
 *
 * Most of these windows lie partly in the padding. So each tap is taken on its own, as a 1x1 convolution on the
 * rectangle of outputs for which it meets the image, and added to their sums.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_H 16                    /* rows of the input */
#define IN_W 16                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 1024                /* elements between rows of the input */
#define IN_PIXEL 64                /* elements between pixels of the input */
#define OUT_C 32                   /* channels of the output */
#define OUT_H 16                   /* rows of the output */
#define OUT_W 16                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 512                /* elements between rows of the output */
#define OUT_PIXEL 32               /* elements between pixels of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 12
#define DILATION_W 12
#define PAD_TOP 12
#define PAD_LEFT 12
#define GROUP_IN 64                /* input channels in a group */
#define GROUP_OUT 32               /* output channels in a group */
#define GROUP_PANELS 2             /* panels in a group */
#define GROUP_FLOATS 18752         /* packed floats for a group */
#define PANEL_C 16                 /* output channels in a full panel */
#define PANEL_FLOATS 9376          /* packed floats for a full panel */
#define PIXELS 6                   /* pixels in a tile */
#define BLOCK 16                   /* output rows in a unit */
#define BLOCKS 1                   /* blocks in all */
#define IMAGE_BLOCKS 1             /* blocks in an image */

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

/* A panel of PANEL_C output channels has a row of biases. Then each tap has a row for each input channel, and one
 * for what it makes of the padding: zero, or NaN if a weight is not finite. */
static void conv3x3_1x32x16x16_tapwise_pack(const float *weight, const float *bias, float *packed)
{
    const ptrdiff_t taps = KERNEL_H * KERNEL_W;
    for (ptrdiff_t oc = 0, channels; oc < OUT_C; oc += channels) {
        channels = lesser(PANEL_C, GROUP_OUT - oc % GROUP_OUT);
        const ptrdiff_t width = (channels + LANES - 1) / LANES * LANES;
        pack_row(packed, width, bias ? bias + oc : NULL, channels, 1);
        packed += width;
        for (ptrdiff_t tap = 0; tap < taps; tap++, packed += (GROUP_IN + 1) * width) {
            float *of_padding = packed + GROUP_IN * width;
            pack_row(of_padding, width, NULL, 0, 0);
            for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
                pack_row(packed + ic * width, width, weight + (oc * GROUP_IN + ic) * taps + tap, channels,
                    GROUP_IN * taps);
                for (ptrdiff_t c = 0; c < width; c += LANES)
                    vec_store(of_padding + c,
                        vec_fma(vec_zero(), vec_load(packed + ic * width + c), vec_load(of_padding + c)));
            }
        }
    }
}

/* Adds one tap's products to the sums of PIXELS pixels, for that many vectors of channels. */
INLINE void register_tile(int vectors, const float *const cells[PIXELS], const float *w, float *const sums[PIXELS])
{
    vec acc[6][2];
    UNROLL for (int s = 0; s < PIXELS; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = vec_zero();
    for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++) {
        vec row[2];
        UNROLL for (int v = 0; v < vectors; v++)
            row[v] = vec_load(w + v * LANES);
        UNROLL for (int s = 0; s < PIXELS; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                acc[s][v] = vec_fma(vec_splat(cells[s][ic]), row[v], acc[s][v]);
        w += vectors * LANES;
    }
    UNROLL for (int s = 0; s < PIXELS; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            vec_store_or_add(sums[s] + v * LANES, acc[s][v], 1);
}

/* Adds a tap to the sums of a block of output rows. Its output (0, 0) would read input (top, left). */
static __attribute__((noinline)) void add_tap(const float *image, ptrdiff_t top, ptrdiff_t left, const float *w,
    ptrdiff_t width, ptrdiff_t height,
    float *sums)
{
    const range rows = {first_tap_from(0, top, STRIDE_H, height), first_tap_from(IN_H, top, STRIDE_H, height)};
    const range columns = {first_tap_from(0, left, STRIDE_W, OUT_W), first_tap_from(IN_W, left, STRIDE_W, OUT_W)};
    for (ptrdiff_t oy = rows.first, ox = columns.first; oy < rows.last && ox < columns.last;) {
        const float *cells[PIXELS];
        float *tile_sums[PIXELS];
        for (int p = 0; p < PIXELS; p++) { /* the last tile's spare pixels add to sums past the block */
            const int spare = oy >= rows.last;
            cells[p] = spare ? cells[0] : displaced(image, (top + oy * STRIDE_H) * IN_ROW
                + (left + ox * STRIDE_W) * IN_PIXEL);
            tile_sums[p] = sums + (spare ? height * OUT_W + p : oy * OUT_W + ox) * PANEL_C;
            if (++ox == columns.last)
                ox = columns.first, oy++;
        }
        register_tile(PANEL_C / LANES, cells, w, tile_sums);
    }
    const float *of_padding = w + GROUP_IN * width;
    if (!all_finite(of_padding, width))
        for (ptrdiff_t i = 0; i < height * OUT_W; i++)
            if (i / OUT_W < rows.first || i / OUT_W >= rows.last || i % OUT_W < columns.first
                || i % OUT_W >= columns.last)
                for (ptrdiff_t c = 0; c < width; c++)
                    sums[i * PANEL_C + c] += of_padding[c];
}

/* A unit is BLOCK output rows of one panel. */
STEP void conv3x3_1x32x16x16_tapwise(const float *x, float *y, const float *packed, float *scratch, range units)
{
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t panel = unit / BLOCKS % GROUP_PANELS, group = unit / BLOCKS / GROUP_PANELS;
        const ptrdiff_t n = unit % BLOCKS / IMAGE_BLOCKS, oy = unit % IMAGE_BLOCKS * BLOCK,
            height = lesser(BLOCK, OUT_H - oy);
        const ptrdiff_t channels = lesser(PANEL_C, GROUP_OUT - panel * PANEL_C),
            width = (channels + LANES - 1) / LANES * LANES;
        const float *image = x + n * IN_IMAGE + group * GROUP_IN, *w = packed + group * GROUP_FLOATS
            + panel * PANEL_FLOATS;
        memset(scratch, 0, (height * OUT_W + PIXELS) * PANEL_C * sizeof(float));
        for (ptrdiff_t tap = 0; tap < KERNEL_H * KERNEL_W; tap++)
            add_tap(image, oy * STRIDE_H + tap / KERNEL_W * DILATION_H - PAD_TOP,
                tap % KERNEL_W * DILATION_W - PAD_LEFT,
                w + (1 + tap * (GROUP_IN + 1)) * width, width, height, scratch);
        const cursor out = move((cursor){y}, n, group * GROUP_OUT + panel * PANEL_C, oy, 0);
        for (ptrdiff_t i = 0; i < height; i++)
            for (ptrdiff_t ox = 0; ox < OUT_W; ox++)
                for (ptrdiff_t c = 0; c < width; c += LANES)
                    finish(out, c, i, ox, vec_add(vec_load(scratch + (i * OUT_W + ox) * PANEL_C + c), vec_load(w + c)),
                        LANES);
    }
}

