/* ---------------------------------------------------------------------------------------------------------------
 * grid_sample_linear_1x32x30x4
 * 4 taps, zeros outside
 * ------------------------------------------------------------------------------------------------------------- */

#define POINTS 120                 /* for each image */
#define IN_C 32                    /* channels of the input */
#define TAPS 2                     /* along each axis */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define GRID_IMAGE 0               /* floats between images' points */
#define GRID_POINT 2               /* floats between points */
#define GRID_AXIS 1                /* floats between a point's coordinates */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_PIXEL 32               /* elements between pixels of the output */
#define AXIS0_STEP 640
#define AXIS1_STEP 32
#define AXIS0_SIZE 20
#define AXIS1_SIZE 20

INLINE vec first_cell(vec x)
{
    return vec_floor(x);
}

INLINE vec weight0(vec x)
{
    return vec_sub(vec_splat(1.0f), x);
}

INLINE vec weight1(vec x)
{
    return x;
}

/* The taps of a vector of points along one axis. Cell -1 lies outside the image. */
typedef struct { float cells[TAPS][LANES], weights[TAPS][LANES]; } axis_taps;

INLINE void find_taps(axis_taps *taps, vec coordinates, float side)
{
    const vec last = vec_splat(side - 1), farthest = vec_splat(4.194304e+06f);
    const vec exact = vec_fma(coordinates, vec_splat(side / 2), vec_splat((side - 1) / 2));
    const vec at = vec_clamp(exact, vec_neg(farthest), farthest), past = vec_sub(at, vec_floor(at));
    vec_store(taps->weights[0], weight0(past));
    vec_store(taps->weights[1], weight1(past));
    UNROLL for (int t = 0; t < TAPS; t++) {
        vec cell = vec_add(first_cell(at), vec_splat((float)t));
        const vec inside = vec_smaller(vec_larger(vec_zero(), cell), last); /* also for NaN */
        vec_store(taps->cells[t], vec_if_greater(vec_abs(vec_sub(cell, inside)), vec_zero(), vec_splat(-1), inside));
    }
}

/* Some channels of point p. */
INLINE vec interpolate(const float *x, const axis_taps *taps, int p, int lanes)
{
    vec sum = vec_zero();
    UNROLL for (int t0 = 0; t0 < TAPS; t0++) {
        const ptrdiff_t cell0 = (ptrdiff_t)taps[0].cells[t0][p];
        if (cell0 < 0)
            continue;
        const float *x0 = x + cell0 * AXIS0_STEP;
        const float w0 = taps[0].weights[t0][p];
        UNROLL for (int t1 = 0; t1 < TAPS; t1++) {
            const ptrdiff_t cell1 = (ptrdiff_t)taps[1].cells[t1][p];
            if (cell1 < 0)
                continue;
            const float *x1 = x0 + cell1 * AXIS1_STEP;
            const float w1 = w0 * taps[1].weights[t1][p];
            sum = vec_fma(vec_splat(w1), vec_load_spaced(x1, IN_CHANNEL, lanes), sum);
        }
    }
    return sum;
}

STEP void grid_sample_linear_1x32x30x4(const float *x, const float *grid, float *y, range units)
{
    span s;
    while (take_span(&units, POINTS, LANES, &s))
        for (ptrdiff_t first = s.first; first < s.last; first += LANES) {
            const int count = lane_count(s.last - first);
            const float *image = x + s.outer * IN_IMAGE, *points = grid + s.outer * GRID_IMAGE + first * GRID_POINT;
            axis_taps taps[2];
            find_taps(&taps[0], vec_load_spaced(points + GRID_AXIS, GRID_POINT, count), AXIS0_SIZE);
            find_taps(&taps[1], vec_load_spaced(points, GRID_POINT, count), AXIS1_SIZE);
            for (int p = 0; p < count; p++) {
                float *out = y + s.outer * OUT_IMAGE + (first + p) * OUT_PIXEL;
                ptrdiff_t c = 0;
                for (; c + LANES <= IN_C; c += LANES)
                    vec_store_every(out + c * OUT_CHANNEL, OUT_CHANNEL,
                        interpolate(image + c * IN_CHANNEL, taps, p, LANES), LANES);
                if (c < IN_C)
                    vec_store_every(out + c * OUT_CHANNEL, OUT_CHANNEL,
                        interpolate(image + c * IN_CHANNEL, taps, p, IN_C % LANES), IN_C % LANES);
            }
        }
}

