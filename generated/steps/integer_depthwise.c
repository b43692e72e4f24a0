/* ---------------------------------------------------------------------------------------------------------------
 * depthwise3x3_1x64x28x28_integer_depthwise
 * exact products of bytes from four rows at once, tiles of 3 pixels by 32 channels
 *
 * Four input rows are woven into a quad, whose words each hold one channel of one column. A dot product then takes in
 * four taps at once. The output rows of a unit share their quads, and each has the kernel at another height in them.
 * ------------------------------------------------------------------------------------------------------------- */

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
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 1                 /* input channels in a group */
#define ZERO_POINT 128             /* the input that stands for zero */
#define FACTORS 80                 /* floats in a packed row of first sums, scales or biases */
#define TILE 3                     /* pixels in a tile */
#define UNIT_H 2                   /* output rows in a unit */
#define ROW_GROUPS 14              /* groups of output rows in an image */
#define QUADS 1                    /* that cover a unit's windows */
#define WOVEN_W 32                 /* columns in a quad */
#define PANELS 2                   /* panels of output channels */
#define PANEL_C 32                 /* output channels in a full panel */
#define STEPS 3                    /* of a register tile, for one sum */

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

/* After the factors comes a vector of words for each vector of channels, row of a unit, quad and column of the
 * kernel. */
static void depthwise3x3_1x64x28x28_integer_depthwise_pack(const int8_t *weight, const float *bias, const float *scale,
    float *packed)
{
    for (ptrdiff_t oc = 0; oc < FACTORS; oc++) {
        uint32_t first = 0;
        for (ptrdiff_t term = 0; oc < OUT_C && term < GROUP_IN * KERNEL_H * KERNEL_W; term++)
            first -= (uint32_t)(ZERO_POINT - BYTE_OFFSET) * (uint32_t)weight[oc * GROUP_IN * KERNEL_H * KERNEL_W
                + term];
        ((int32_t *)packed)[oc] = (int32_t)first;
    }
    pack_row(packed + FACTORS, FACTORS, scale, OUT_C, 1);
    pack_row(packed + 2 * FACTORS, FACTORS, bias, OUT_C, 1);
    int8_t *w = (int8_t *)(packed + 3 * FACTORS);
    memset(w, 0, (OUT_C + LANES - 1) / LANES * UNIT_H * STEPS * sizeof(ivec));
    for (ptrdiff_t c = 0; c < OUT_C; c++)
        for (ptrdiff_t r = 0; r < UNIT_H; r++)
            for (ptrdiff_t ky = 0, row = r * STRIDE_H; ky < KERNEL_H; ky++, row++)
                for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++) {
                    const ptrdiff_t step = (c / LANES * UNIT_H + r) * STEPS + row / 4 * KERNEL_W + kx;
                    w[(step * LANES + c % LANES) * 4 + row % 4] = weight[(c * KERNEL_H + ky) * KERNEL_W + kx];
                }
}

/* Weaves that many channels of the rows that output row oy and the rest of its unit read. */
INLINE void weave(const uint8_t *image, ptrdiff_t oy, int channels, int32_t *quads)
{
    const vec_bytes padding = bytes_splat(ZERO_POINT);
    const ptrdiff_t last = lesser(oy + UNIT_H, OUT_H) - 1,
        end = lesser(IN_H, last * STRIDE_H - PAD_TOP + (KERNEL_H - 1) * DILATION_H + 1);
    for (ptrdiff_t q = 0; q < QUADS; q++)
        for (ptrdiff_t ix = 0; ix < lesser(IN_W, WOVEN_W - PAD_LEFT); ix++) {
            vec_bytes rows[4];
            UNROLL for (ptrdiff_t i = 0; i < 4; i++) {
                const ptrdiff_t iy = oy * STRIDE_H - PAD_TOP + (4 * q + i) * DILATION_H;
                rows[i] = iy >= 0 && iy < end ? bytes_load_n(image + iy * IN_ROW + ix * IN_PIXEL, channels) : padding;
            }
            weave_bytes(quads + (q * WOVEN_W + PAD_LEFT + ix) * PANEL_C, rows, (channels + LANES - 1) / LANES);
        }
}

/* TILE pixels of row r of a unit, of which `count` are stored. */
INLINE void tile(int channels, const int32_t *quads, const int32_t *w, const float *factors, cursor out,
    ptrdiff_t count, int fused)
{
    ivec acc[TILE][4];
    UNROLL for (int v = 0; v < (channels + LANES - 1) / LANES; v++, quads += LANES, w += UNIT_H * STEPS * LANES) {
        UNROLL for (int s = 0; s < TILE; s++)
            acc[s][v] = ivec_load((const int32_t *)factors + v * LANES);
        UNROLL for (ptrdiff_t q = 0; q < QUADS; q++)
            UNROLL for (int kx = 0; kx < KERNEL_W; kx++)
                UNROLL for (int s = 0; s < TILE; s++) {
                    const ivec taps = ivec_load(quads + (q * WOVEN_W + s * STRIDE_W + kx * DILATION_W) * PANEL_C);
                    acc[s][v] = bytes_dot(taps, ivec_load(w + (q * KERNEL_W + kx) * LANES), acc[s][v], fused);
                }
    }
    UNROLL for (int s = 0; s < TILE; s++)
        if (s == 0 || OUT_W % TILE == 0 || s < count)
            finish(move(out, 0, 0, 0, s), acc[s], factors + FACTORS, channels);
}

/* One unit of one panel. */
static __attribute__((noinline)) void sweep(const uint8_t *image, ptrdiff_t oy, const int32_t *w, const float *factors,
    cursor out, int32_t *quads)
{
    const int channels = PANEL_C;
    weave(image, oy, channels, quads);
    const int has_fused = has_fused_dot();
    UNROLL for (int fused = 0; fused < 2; fused++) /* one loop for each kind of CPU */
        if (fused == has_fused)
            for (ptrdiff_t r = 0; r < lesser(UNIT_H, OUT_H - oy); r++)
                for (ptrdiff_t ox = 0; ox < OUT_W; ox += TILE)
                    tile(channels, quads + ox * STRIDE_W * PANEL_C, w + r * STEPS * LANES, factors,
                        move(out, 0, 0, r, ox), OUT_W - ox, fused);
}

/* A unit is UNIT_H output rows. */
STEP void depthwise3x3_1x64x28x28_integer_depthwise(const uint8_t *x, uint8_t *y, const float *packed, float *scratch,
    range units)
{
    const ptrdiff_t left = lesser(PAD_LEFT, WOVEN_W), right = lesser(left + IN_W, WOVEN_W);
    for (float *quad = scratch; quad < scratch + QUADS * WOVEN_W * PANEL_C; quad += WOVEN_W * PANEL_C) {
        fill_bytes((uint8_t *)quad, ZERO_POINT, 4 * left * PANEL_C);
        fill_bytes((uint8_t *)(quad + right * PANEL_C), ZERO_POINT, 4 * (WOVEN_W - right) * PANEL_C);
    }
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / ROW_GROUPS, oy = unit % ROW_GROUPS * UNIT_H;
        const range panels = {0, PANELS};
        for (ptrdiff_t panel = panels.first; panel < panels.last; panel++) {
            const ptrdiff_t c = panel * PANEL_C;
            const int32_t *w = (const int32_t *)packed + 3 * FACTORS + c * UNIT_H * STEPS;
            const cursor out = move((cursor){y}, n, c, oy, 0);
            sweep(x + n * IN_IMAGE + c, oy, w, packed + c, out, (int32_t *)scratch);
        }
    }
}

