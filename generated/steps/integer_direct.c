/* ---------------------------------------------------------------------------------------------------------------
 * conv3x3_1x64x28x28_integer_direct
 * exact products of bytes, tiles of 6 pixels by 16 channels, units of 392
 *
 * Each step of a tile broadcasts a word of each pixel's window, which is four bytes or two 16-bit integers, and takes
 * its dot product with a word of each filter. A sum starts at minus what the zero point will add to it.
 * ------------------------------------------------------------------------------------------------------------- */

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
#define STRIDE_H 1
#define STRIDE_W 1
#define DILATION_H 1
#define DILATION_W 1
#define PAD_TOP 1
#define PAD_LEFT 1
#define GROUP_IN 64                /* input channels in a group */
#define GROUP_OUT 64               /* output channels in a group */
#define ZERO_POINT 128             /* the input that stands for zero */
#define FACTORS 80                 /* floats in a packed row of first sums, scales or biases */
#define SOURCE_ROW 1984            /* elements between the rows that tiles read */
#define SOURCE_PIXEL 64            /* elements between their pixels */
#define STAGED_W 30                /* columns of the staged input */
#define STAGED_START 400           /* where the staged rows start in scratch, after each window's offset */
#define TILE 6                     /* pixels in a tile */
#define UNIT_H 14                  /* output rows in a unit */
#define ROW_GROUPS 2               /* groups of output rows in an image */
#define PANELS 4                   /* panels of output channels */
#define PANEL_C 16                 /* output channels in a full panel */
#define BUNDLE_IN 64               /* input channels of the groups that are taken as one */
#define BUNDLE_OUT 64              /* their output channels */
#define RUN_W 3                    /* columns of a window that lie side by side, as one run of terms */
#define RUN_STEPS 48               /* words in a run */
#define STEPS 144                  /* of a register tile, for one sum */
#define TERMS 4                    /* in a word */

/* A position in the output. */
typedef struct { uint8_t *y; } cursor;

INLINE cursor move(cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

/* The activation of each byte. */
static const _Alignas(64) uint8_t table[256] = {
    9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9,
    9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9,
    9, 9, 9, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
    8, 8, 8, 8, 8, 8, 8, 8, 8, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 6, 6, 6, 6, 6, 6, 6, 6, 5, 5, 5, 5,
    5, 5, 4, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 2, 2, 2,
    2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8,
    9, 10, 11, 12, 13, 14, 16, 17, 18, 20, 21, 23, 24, 26, 28, 29,
    31, 33, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60,
    62, 64, 66, 68, 70, 72, 74, 76, 78, 80, 82, 84, 87, 89, 91, 93,
    95, 97, 99, 101, 103, 105, 107, 109, 111, 113, 115, 117, 119, 121, 123, 125,
    127, 129, 131, 133, 135, 137, 139, 141, 143, 144, 146, 148, 150, 152, 154, 156,
    158, 160, 162, 164, 166, 168, 170, 171, 173, 175, 177, 179, 181, 183, 185, 187,
    189, 190, 192, 194, 196, 198, 200, 202, 204, 206, 207, 209, 211, 213, 215, 217,
    219, 221, 223, 224, 226, 228, 230, 232, 234, 236, 238, 240, 241, 243, 245, 247,
};

/* Stores that many channels of a pixel, from their sums. `scales` points at the first one's; the biases are a row
 * further. */
INLINE void finish(cursor at, const ivec *sums, const float *scales, int channels)
{
    const int vectors = (channels + LANES - 1) / LANES;
    vec values[4];
    UNROLL for (int v = 0; v < vectors; v++)
        values[v] = vec_exact_fma(vec_of_ints(sums[v]), vec_load(scales + v * LANES),
            vec_load(scales + FACTORS + v * LANES));
    bytes_store_n(at.y, bytes_look_up(bytes_of(values, vectors), table), channels);
}

/* After the factors come panels of PANEL_C output channels. Each has a row for each step, with a word for each
 * channel. */
static void conv3x3_1x64x28x28_integer_direct_pack(const int8_t *weight, const float *bias, const float *scale,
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
    int8_t *w = (void *)(packed + 3 * FACTORS);
    for (ptrdiff_t first = 0, channels; first < OUT_C; first += channels) {
        channels = lesser(PANEL_C, BUNDLE_OUT - first % BUNDLE_OUT);
        const ptrdiff_t width = (channels + LANES - 1) / LANES * LANES;
        memset(w, 0, STEPS * width * sizeof(int32_t));
        for (ptrdiff_t oc = first; oc < first + channels; oc++)
            for (ptrdiff_t ic = 0; ic < GROUP_IN; ic++)
                for (size_t tap = 0; tap < KERNEL_H * KERNEL_W; tap++) {
                    const size_t term = tap / RUN_W * RUN_STEPS * TERMS + tap % RUN_W * BUNDLE_IN
                        + oc % BUNDLE_OUT / GROUP_OUT * GROUP_IN + ic;
                    w[(term / TERMS * width + oc - first) * TERMS
                        + term % TERMS] = weight[(oc * GROUP_IN + ic) * KERNEL_H * KERNEL_W + tap];
                }
        w += STEPS * width * TERMS;
    }
}

/* Copies the input from row `top` onwards, with the zero point around the image: then no tile has a border. */
static void stage(const uint8_t *image, ptrdiff_t top, ptrdiff_t rows, uint8_t *staged)
{
    for (ptrdiff_t iy = top; iy < top + rows; iy++, staged += SOURCE_ROW) {
        const ptrdiff_t left = lesser(PAD_LEFT, STAGED_W), columns = lesser(IN_W, STAGED_W - left);
        if (iy < 0 || iy >= IN_H) {
            fill_bytes(staged, ZERO_POINT, STAGED_W * IN_C);
            continue;
        }
        fill_bytes(staged, ZERO_POINT, left * IN_C);
        stage_bytes(staged + left * IN_C, image + iy * IN_ROW, columns * IN_C);
        fill_bytes(staged + (left + columns) * IN_C, ZERO_POINT, (STAGED_W - left - columns) * IN_C);
    }
}

/* Every tile of a unit's `count` pixels, by one panel. The last tile repeats the last pixel. */
static __attribute__((noinline)) void sweep(const uint8_t *x, const int32_t *offsets, const int32_t *panel,
    const float *factors, cursor out, ptrdiff_t count)
{
    const int channels = PANEL_C, vectors = (channels + LANES - 1) / LANES;
    for (ptrdiff_t p = 0; p < count; p += TILE) {
        const uint8_t *windows[TILE];
        UNROLL for (int s = 0; s < TILE; s++)
            windows[s] = x + offsets[lesser(p + s, count - 1)];
        const int32_t *w = panel;
        ivec acc[6][2];
        UNROLL for (int s = 0; s < TILE; s++)
            UNROLL for (int v = 0; v < vectors; v++)
                acc[s][v] = ivec_load((const int32_t *)factors + v * LANES);
        const int has_fused = has_fused_dot();
        UNROLL for (int fused = 0; fused < 2; fused++) /* one loop for each kind of CPU */
            if (fused == has_fused) {
                const ptrdiff_t kx = 0;
                for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++)
                    for (ptrdiff_t k = 0; k < RUN_STEPS; k++) {
                        const ptrdiff_t term = ky * DILATION_H * SOURCE_ROW + kx * DILATION_W * SOURCE_PIXEL
                            + k * TERMS;
                        ivec row[2];
                        UNROLL for (int v = 0; v < vectors; v++)
                            row[v] = ivec_load(w + v * LANES);
                        UNROLL for (int s = 0; s < TILE; s++)
                            UNROLL for (int v = 0; v < vectors; v++)
                                acc[s][v] = bytes_dot(ivec_splat(word_at(windows[s] + term)), row[v], acc[s][v], fused);
                        w += vectors * LANES;
                    }
            }
        UNROLL for (int s = 0; s < TILE; s++)
            if (s == 0 || p + s < count)
                finish(move(out, 0, 0, 0, p + s), acc[s], factors + FACTORS, channels);
    }
}

/* A unit is UNIT_H output rows. */
STEP void conv3x3_1x64x28x28_integer_direct(const uint8_t *x, uint8_t *y, const float *packed, float *scratch,
    range units)
{
    int32_t *offsets = (int32_t *)scratch;
    for (ptrdiff_t oy = 0; oy < UNIT_H; oy++)
        for (ptrdiff_t ox = 0; ox < OUT_W; ox++)
            offsets[oy * OUT_W + ox] = (int32_t)(oy * STRIDE_H * SOURCE_ROW + ox * STRIDE_W * SOURCE_PIXEL);
    for (ptrdiff_t unit = units.first; unit < units.last; unit++) {
        const ptrdiff_t n = unit / ROW_GROUPS, oy = unit % ROW_GROUPS * UNIT_H, rows = lesser(UNIT_H, OUT_H - oy);
        uint8_t *source = (void *)(scratch + STAGED_START);
        stage(x + n * IN_IMAGE, oy * STRIDE_H - PAD_TOP, (rows - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1,
            source);
        const range panels = {0, PANELS};
        for (ptrdiff_t panel = panels.first; panel < panels.last; panel++) {
            const ptrdiff_t oc = panel * PANEL_C;
            const int32_t *w = (const int32_t *)packed + 3 * FACTORS + oc * STEPS;
            const cursor out = move((cursor){y}, n, oc, oy, 0);
            sweep(source, offsets, w, packed + oc, out, rows * OUT_W);
        }
    }
}

