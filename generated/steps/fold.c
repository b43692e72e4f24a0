/* ---------------------------------------------------------------------------------------------------------------
 * fold3x3s2_1x3x128x128
 * adds up the patches that cover each row
 *
 * The input has a plane for each tap. A hop is the STRIDE_W outputs that one input column advances by, and each lane
 * takes one hop. So a tap adds neighbouring inputs to one phase of the hops, and the phases are interleaved at the end.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_H 64                    /* rows of the input */
#define IN_W 64                    /* columns of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 4096            /* elements between channels of the input */
#define IN_ROW 64                  /* elements between rows of the input */
#define OUT_C 3                    /* channels of the output */
#define OUT_H 128                  /* rows of the output */
#define OUT_W 128                  /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 16384          /* elements between channels of the output */
#define OUT_ROW 128                /* elements between rows of the output */
#define KERNEL_H 3
#define KERNEL_W 3
#define STRIDE_H 2
#define STRIDE_W 2
#define DILATION_H 1
#define DILATION_W 1
#define CROP_TOP 1                 /* rows of the canvas above the output */
#define CROP_LEFT 1                /* columns to its left */

/* Output row oy of one channel, from that hop on. The row has that many floats left. */
INLINE void hops(const float *x, vec bias, float *y, ptrdiff_t oy, ptrdiff_t hop, ptrdiff_t floats, int inner)
{
    vec sums[STRIDE_W];
    UNROLL for (int phase = 0; phase < STRIDE_W; phase++)
        sums[phase] = vec_zero();
    for (ptrdiff_t ky = 0; ky < KERNEL_H; ky++) {
        const size_t top = (size_t)(oy + CROP_TOP - ky * DILATION_H); /* of the patch whose row ky this is */
        if (top % STRIDE_H || top / STRIDE_H >= (size_t)IN_H)
            continue;
        const float *row = x + ky * KERNEL_W * IN_CHANNEL + (ptrdiff_t)(top / STRIDE_H) * IN_ROW;
        UNROLL for (ptrdiff_t kx = 0; kx < KERNEL_W; kx++) {
            const ptrdiff_t shift = kx * DILATION_W - CROP_LEFT, phase = (shift % STRIDE_W + STRIDE_W) % STRIDE_W;
            const ptrdiff_t ix = hop - (shift - phase) / STRIDE_W;
            const float *in = displaced(row, kx * IN_CHANNEL + ix);
            if (inner)
                sums[phase] = vec_add(sums[phase], vec_load(in));
            else if (-LANES < ix && ix < IN_W)
                sums[phase] = vec_add(sums[phase],
                    vec_load_in(in, vec_lanes(lane_count(-ix), lane_count(IN_W - ix)), vec_zero()));
        }
    }
    UNROLL for (int phase = 0; phase < STRIDE_W; phase++)
        sums[phase] = vec_add(sums[phase], bias);
    float woven[STRIDE_W * LANES];
    vec_store_woven(woven, sums, STRIDE_W, LANES);
    UNROLL for (int v = 0; v < STRIDE_W; v++)
        if (floats > v * LANES)
            vec_store_n(y + hop * STRIDE_W + v * LANES, vec_load(woven + v * LANES), lane_count(floats - v * LANES));
}

/* A unit is an output row of one channel. */
STEP void fold3x3s2_1x3x128x128(const float *x, const float *bias, float *y, range units)
{
    for (size_t unit = units.first; unit < (size_t)units.last; unit++) {
        const ptrdiff_t n = unit / OUT_H / OUT_C, c = unit / OUT_H % OUT_C, oy = unit % OUT_H;
        const float *taps = x + n * IN_IMAGE + c * KERNEL_H * KERNEL_W * IN_CHANNEL;
        float *row = y + n * OUT_IMAGE + c * OUT_CHANNEL + oy * OUT_ROW;
        for (ptrdiff_t hop = 0; hop * STRIDE_W < OUT_W; hop += LANES) {
            const ptrdiff_t ox = hop * STRIDE_W, end = ox + LANES * STRIDE_W;
            if (ox + CROP_LEFT >= (KERNEL_W - 1) * DILATION_W && end + CROP_LEFT <= IN_W * STRIDE_W && end <= OUT_W)
                hops(taps, vec_splat(bias[c]), row, oy, hop, LANES * STRIDE_W, 1);
            else
                hops(taps, vec_splat(bias[c]), row, oy, hop, OUT_W - ox, 0);
        }
    }
}

