/* Weights are scaled up before they are transformed, and outputs down again, so that no product underflows. */
#define WEIGHT_SCALE 0x1p24f

/* Smaller inputs would underflow in their own transform. */
#define LEAST_INPUT 0x1p-100f

/* A tile's worst error, for each unit of its noise factor, its filter's L2 norm and its patch's size: as measured on
 * rough patches, and on flat ones. */
#define ROUGH_ERROR 2e-6f
#define FLAT_ERROR 1e-7f

/* The errors that are promised: beside a filter's norm times its window's peak, beside a channel's largest output,
 * and beside its largest sum of |x * w|. */
#define WINDOW_TOLERANCE 1e-3f
#define LAYER_TOLERANCE 5e-5f
#define CANCELLING_TOLERANCE 2e-6f

/* What some input in each window must reach, for each unit of noise: beside its patch's level, or beside its peak. */
#define QUIET_BESIDE_LEVEL (2 * ROUGH_ERROR / WINDOW_TOLERANCE)
#define QUIET_BESIDE_PEAK (0.8f * ROUGH_ERROR / WINDOW_TOLERANCE)

/* How windows lie along one axis of an image. Neighbours in a tile are step outputs apart. */
typedef struct { ptrdiff_t kernel, stride, dilation, pad, size, pitch, step; } window_axis;

/* Windows over one group's channels, which lie pitch floats apart. */
typedef struct { window_axis y, x; ptrdiff_t channels, pitch; } windows;

/* |x| if that beats peak, which is not negative. A NaN in x is skipped. */
static inline vec vec_peak(vec peak, vec x) { return vec_larger(peak, vec_abs(x)); }

/* Fills every lane with the largest. */
INLINE vec vec_loudest(vec v)
{
    UNROLL
    for (int half = 1; half < LANES; half *= 2)
        v = vec_larger(v, vec_swap(v, half));
    return v;
}

/* In each lane, the largest |x| among one pixel's channels that fall to it. */
INLINE vec pixel_peaks(const windows *w, const float *pixel, vec peaks)
{
    for (ptrdiff_t c = 0; c < w->channels; c += LANES)
        peaks = vec_peak(peaks, vec_load_n(pixel + c, w->channels % LANES ? lane_count(w->channels - c) : LANES));
    return peaks;
}

/* Whether an |x| reaches least, among the first rows by columns taps of output (oy, ox). */
INLINE int taps_reach(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t rows,
    ptrdiff_t columns, vec least)
{
    vec peaks = vec_zero();
    for (ptrdiff_t ky = 0, iy = oy * w->y.stride - w->y.pad; ky < rows; ky++, iy += w->y.dilation)
        for (ptrdiff_t kx = 0, ix = ox * w->x.stride - w->x.pad; kx < columns; kx++, ix += w->x.dilation) {
            if (iy < 0 || iy >= w->y.size || ix < 0 || ix >= w->x.size)
                continue;
            const float *pixel = displaced(image, iy * w->y.pitch + ix * w->x.pitch);
            if (w->pitch != 1) {
                for (ptrdiff_t c = 0; c < w->channels; c++)
                    if (fabsf(pixel[c * w->pitch]) > vec_first(least))
                        return 1;
            } else {
                peaks = pixel_peaks(w, pixel, peaks);
                if (mask_any(vec_greater(peaks, least)))
                    return 1;
            }
        }
    return 0;
}

/* How many neighbouring windows hold the first tap of the last among them. */
INLINE ptrdiff_t overlapping(window_axis a) { return a.step == a.dilation ? (a.kernel - 1) / a.stride + 1 : 1; }

/* Whether every window of a tile of outputs has an |x| that reaches least. One pixel mostly settles several. */
INLINE int windows_reach(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t height,
    ptrdiff_t width, vec least)
{
    for (ptrdiff_t top = 0; top < height; top += overlapping(w->y))
        for (ptrdiff_t left = 0; left < width; left += overlapping(w->x)) {
            const ptrdiff_t bottom = lesser(height, top + overlapping(w->y)) - 1;
            const ptrdiff_t right = lesser(width, left + overlapping(w->x)) - 1;
            if (taps_reach(w, image, oy + bottom * w->y.step, ox + right * w->x.step, 1, 1, least))
                continue;
            for (ptrdiff_t i = top; i <= bottom; i++)
                for (ptrdiff_t j = left; j <= right; j++)
                    if (!taps_reach(w, image, oy + i * w->y.step, ox + j * w->x.step, w->y.kernel, w->x.kernel, least))
                        return 0;
        }
    return 1;
}

/* The root mean square of a patch's loudest row, and the patch's standard deviation, in its loudest channel.
 * An infinite level says that the tile must be computed by definition. */
typedef struct { vec level, spread; } magnitude;

static inline int is_sound(magnitude patch) { return vec_first(patch.level) < INFINITY; }

/* The largest |x| in all of a tile's windows. */
INLINE vec tile_peaks(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t height, ptrdiff_t width)
{
    const ptrdiff_t top = oy * w->y.stride - w->y.pad, bottom = top + ((height - 1) * w->y.stride + w->y.kernel) * w->y.step;
    const ptrdiff_t left = ox * w->x.stride - w->x.pad, right = left + ((width - 1) * w->x.stride + w->x.kernel) * w->x.step;
    vec peaks = vec_zero();
    for (ptrdiff_t iy = top; iy < lesser(bottom, w->y.size); iy += w->y.step)
        for (ptrdiff_t ix = left; ix < lesser(right, w->x.size); ix += w->x.step)
            if (iy >= 0 && ix >= 0)
                peaks = pixel_peaks(w, displaced(image, iy * w->y.pitch + ix * w->x.pitch), peaks);
    return vec_loudest(peaks);
}

/* A tile's error follows its whole patch. It is sound unless a window is quiet beside that. */
INLINE magnitude judge_tile(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t height,
    ptrdiff_t width, vec mean_square, vec variance, float noise, float gain)
{
    magnitude patch = {vec_sqrt(vec_loudest(mean_square)), vec_sqrt(vec_loudest(variance))};
    const vec_mask lost = vec_greater(vec_splat(0x1p-50f), patch.level); /* zeros, or squares that underflow */
    int sound = vec_all_finite(vec_add(mean_square, variance));
    if (mask_any(lost)) {
        const vec peaks = tile_peaks(w, image, oy, ox, height, width);
        patch.level = vec_select(lost, vec_mul(peaks, vec_splat(0.5f)), patch.level);
        patch.spread = vec_select(lost, patch.level, patch.spread);
        sound &= !mask_any(mask_and(vec_greater(vec_splat(LEAST_INPUT), peaks), vec_greater(peaks, vec_zero())));
        if (!mask_any(vec_greater(peaks, vec_zero())) && sound)
            return patch;
    }
    const vec least = vec_mul(vec_splat(QUIET_BESIDE_LEVEL * noise), vec_larger(patch.level, vec_mul(vec_splat(gain), patch.spread)));
    if (!sound || !windows_reach(w, image, oy, ox, height, width, least))
        patch.level = vec_splat(INFINITY);
    return patch;
}

/* What a filter does to the rounding errors of Winograd's transforms. */
typedef struct {
    float norm;    /* L2 */
    float density; /* L1 over L2: 1 for a single weight, and more the more of them there are */
    float gain;    /* how many times the usual error an output may have, beside the inputs that count towards it */
} filter_traits;

static filter_traits traits_of(const float *filter, ptrdiff_t channels, ptrdiff_t taps)
{
    double squares = 0, sizes = 0, summed = 0, if_equal = 0, gain = 1;
    for (ptrdiff_t tap = 0; tap < taps; tap++) {
        double tap_sum = 0, tap_squares = 0, count = 0;
        for (ptrdiff_t c = 0; c < channels; c++) {
            const double weight = filter[c * taps + tap];
            tap_sum += weight, tap_squares += weight * weight, sizes += fabs(weight), count += weight != 0;
        }
        squares += tap_squares, summed += tap_sum * tap_sum, if_equal += count * tap_squares;
        gain = count ? gain : 3; /* through an empty tap, a bright edge brings nothing but error */
    }
    if (squares == 0)
        return (filter_traits){0, INFINITY, 1};
    /* Where weights are much alike along the channels, the errors of like channels add up. */
    gain = fmax(gain, sqrt(summed / squares) * (2 * summed / if_equal - 1));
    return (filter_traits){(float)sqrt(squares), (float)(sizes / sqrt(squares)), (float)gain};
}

/* How large a tile's outputs must be, in units of the filter's norm times the patch's spread. A filter of very few
 * weights has to show that they bear the error. For any other it is enough that they do not cancel by design. */
static inline float least_for_spread(filter_traits filter, float noise)
{
    const float bearing = ROUGH_ERROR * noise / LAYER_TOLERANCE;
    return filter.density < 0.75f * bearing ? bearing : bearing / 200;
}

/* The same in units of its level. The terms of a dense filter are large enough to bear a flat patch's error. */
static inline float least_for_level(filter_traits filter, float noise)
{
    return filter.density * CANCELLING_TOLERANCE < FLAT_ERROR * noise ? FLAT_ERROR * noise / LAYER_TOLERANCE : 0;
}
