/* Sums of products in 16 bits. A row of inputs and a filter are each scaled so that the product of their L2 norms is
 * under 2^31: then no sum can overflow, however long. Each int32 holds two of their values, as its halves. */

/* So that an input and a weight can be added in 16 bits, for pairing. */
#define LARGEST_HALF 16383.0f

/* The longest scaled filter that no row can overflow with. Rounding may lengthen both a little. */
#define FILTER_NORM (0.99f * 0x1p31f / (LARGEST_HALF * sqrtf(LANES)))

/* A filter's level is this much too large, and a row's too small, so that both are normal floats. */
#define LEVEL_SHIFT 0x1p14f

/* The range of a row's squares that can be scaled. */
#define LEAST_SQUARES 0x1p-100f
#define MOST_SQUARES 0x1p100f

typedef uint16_t vec_halves __attribute__((vector_size(sizeof(vec))));

static inline ivec ivec_zero(void) { return ivec_splat(0); }
static inline ivec ivec_sub(ivec a, ivec b) { return (ivec)((vec_bits)a - (vec_bits)b); }
static inline void ivec_store(int32_t *p, ivec v) { memcpy(p, &v, sizeof v); }

static inline vec vec_of_ints(ivec v)
{
    vec result = vec_zero();
    for (int i = 0; i < LANES; i++)
        result[i] = (float)((vec_ints)v)[i];
    return result;
}

/* Each lane's field of that many bits from that one upwards, with its sign. */
static inline vec_ints bit_field(ivec v, int lowest, int bits)
{
    return (vec_ints)((vec_bits)v << (32 - bits - lowest)) >> (32 - bits);
}

static inline ivec halves_add(ivec a, ivec b) { return (ivec)((vec_halves)a + (vec_halves)b); }

/* Whether this CPU has one instruction for halves_dot. */
static inline int has_fused_dot(void) { return 0; }

/* sum plus the products of the low and of the high halves, wrapping around. */
INLINE ivec halves_dot(ivec a, ivec b, ivec sum, int fused)
{
    (void)fused;
    const vec_ints low = bit_field(a, 0, 16) * bit_field(b, 0, 16), high = bit_field(a, 16, 16) * bit_field(b, 16, 16);
    return ivec_add(sum, ivec_add((ivec)low, (ivec)high));
}

/* The low halves of both. */
static inline ivec join_halves(ivec low, ivec high) { return (ivec)(((vec_bits)low & 0xffff) | (vec_bits)high << 16); }

/* The last place of 1.5 * 2^23 is worth one, so adding it leaves a small number, rounded, in the lowest bits. */
INLINE ivec round_to_halves(vec low, vec high, vec scale)
{
    const vec big = vec_splat(0x1.8p23f);
    return join_halves((ivec)vec_fma(low, scale, big), (ivec)vec_fma(high, scale, big));
}

/* vec_max, for values that are not negative. */
static inline vec max_of_sizes(vec a, vec b) { return vec_max(a, b); }

enum { MOST_ROWS = 64 }; /* that are scaled together, and points in a patch */
enum { BY_SUM, BY_MAX, BY_INTEGER_SUM };

/* Lane i combines all the lanes of v[i], for count vectors, at most LANES. It overwrites them. */
INLINE vec combine_lanes(vec *v, int count, int how)
{
    UNROLL for (int step = 0; step < __builtin_ctz(LANES); step++) {
        const int last = (count - 1) >> step;
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            if (2 * i > last)
                continue;
            const vec a = v[2 * i], b = v[2 * i + (2 * i < last)], even = vec_even(a, b), odd = vec_odd(a, b);
            v[i] = how == BY_SUM ? vec_add(even, odd) : how == BY_MAX ? max_of_sizes(even, odd) : (vec)ivec_add((ivec)even, (ivec)odd);
        }
    }
    return v[0];
}

/* The same for up to MOST_ROWS vectors, into whole vectors at `results`. */
INLINE void combine_each(vec *v, int count, int how, void *results)
{
    for (int first = 0; first < count; first += LANES) {
        const vec result = first + LANES <= count ? combine_lanes(v + first, LANES, how) : combine_lanes(v + first, count % LANES, how);
        memcpy((float *)results + first, &result, sizeof result);
    }
}

/* A row's terms are cut into two segments, which become the low and the high halves. A paired row has four. */
static inline ptrdiff_t segment_of(ptrdiff_t terms, int paired) { return paired ? (terms + 3) / 4 : (terms + 1) / 2; }

/* The vector from term k of one segment of a row, with zeros past its end. */
INLINE vec load_segment(const float *row, ptrdiff_t terms, ptrdiff_t segment, int index, ptrdiff_t k)
{
    const ptrdiff_t length = lesser(segment, terms - index * segment);
    return vec_load_n(displaced(row, index * segment + k), length == segment && segment % LANES == 0 ? LANES : lane_count(length - k));
}

/* The scales of rows in which no value's square, nor a LANESth of all their squares, is over `squares`. It stores their
 * levels, and notes which are zero, or too small or too large to scale: their level is zero. NaN gives a NaN level. */
INLINE vec scales_for(vec squares, float *levels, unsigned *extreme)
{
    const vec least = vec_splat(LEAST_SQUARES), root = vec_sqrt(max_of_sizes(squares, least));
    const vec_mask outside = mask_or(vec_greater(least, squares), vec_greater(squares, vec_splat(MOST_SQUARES)));
    vec_store(levels, vec_select(outside, vec_zero(), vec_mul(root, vec_splat(1 / LARGEST_HALF / LEVEL_SHIFT))));
    *extreme = mask_bits(outside);
    return vec_div(vec_splat(LARGEST_HALF), root);
}

/* Like scale_rows for LANES rows that lie across the lanes of a vector for each term. Their words lie pitch apart. */
INLINE unsigned scale_lanes(const vec *values, ptrdiff_t terms, int paired, int32_t *scaled, ptrdiff_t pitch, float *levels, int32_t *crosses)
{
    vec squares[4] = {vec_zero(), vec_zero(), vec_zero(), vec_zero()}, peaks[2] = {vec_zero(), vec_zero()};
    const ptrdiff_t segment = segment_of(terms, paired);
    const int segments = 2 << paired;
    for (ptrdiff_t k = 0; k < segment; k++)
        UNROLL for (int index = 0; index < segments; index++) { /* the values end in zeros */
            const vec value = values[index * segment + k];
            squares[index] = vec_fma(value, value, squares[index]);
            peaks[index % 2] = vec_peak(peaks[index % 2], value);
        }
    const vec peak = vec_larger(peaks[0], peaks[1]), sum = vec_add(vec_add(squares[0], squares[1]), vec_add(squares[2], squares[3]));
    unsigned extreme;
    const vec scale = scales_for(max_of_sizes(vec_mul(peak, peak), vec_mul(sum, vec_splat(1.0f / LANES))), levels, &extreme);
    ivec cross = ivec_zero();
    for (ptrdiff_t k = 0; k < segment; k++) {
        const ivec first = round_to_halves(values[k], values[segment + k], scale);
        ivec_store(scaled + k * pitch, first);
        if (paired) {
            const ivec second = round_to_halves(values[2 * segment + k], values[3 * segment + k], scale);
            ivec_store(scaled + (segment + k) * pitch, second);
            cross = halves_dot(first, second, cross, 0);
        }
    }
    if (paired)
        ivec_store(crosses, cross);
    return extreme;
}

/* Scales count rows to pitch apart, and stores whole vectors of their levels. A paired row's second
 * half starts at a whole vector, and its cross sum is what pairing adds.
 * Returns a bit for each row whose level is zero. */
INLINE uint64_t scale_rows(const float *const *rows, int count, ptrdiff_t terms, int paired, int32_t *scaled, ptrdiff_t pitch,
    float *levels, int32_t *crosses)
{
    /* One lane's squares bound both the largest value and the norm. */
    vec each[MOST_ROWS];
    _Alignas(vec) float scales[MOST_ROWS];
    uint64_t extreme = 0;
    for (int i = 0; i < count; i++)
        each[i] = squares_of(rows[i], terms);
    combine_each(each, count, BY_MAX, scales);
    for (int i = 0; i < count; i += LANES) {
        unsigned bits;
        vec_store(scales + i, scales_for(vec_load(scales + i), levels + i, &bits));
        extreme |= (uint64_t)bits << i;
    }

    const ptrdiff_t segment = segment_of(terms, paired), half = (segment + LANES - 1) / LANES * LANES;
    for (int i = 0; i < count; i++) {
        const float *row = rows[i];
        const vec scale = vec_splat(scales[i]);
        ivec cross = ivec_zero();
        for (ptrdiff_t k = 0; k < segment; k += LANES) {
            const ivec first = round_to_halves(load_segment(row, terms, segment, 0, k), load_segment(row, terms, segment, 1, k), scale);
            ivec_store(scaled + i * pitch + k, first);
            if (paired) {
                const ivec second = round_to_halves(load_segment(row, terms, segment, 2, k), load_segment(row, terms, segment, 3, k), scale);
                ivec_store(scaled + i * pitch + half + k, second);
                cross = halves_dot(first, second, cross, 0);
            }
        }
        each[i] = (vec)cross;
    }
    if (paired)
        combine_each(each, count, BY_INTEGER_SUM, crosses);
    return extreme & UINT64_MAX >> (MOST_ROWS - count);
}

/* Gives one term of a vector of filters, at each of Winograd's points or at just one. */
typedef void filter_terms(const float *filters, ptrdiff_t width, ptrdiff_t term, vec *values);

/* Scales some terms of a vector of filters into a column of a panel whose rows are width long: their levels, their cross sums,
 * and then the halves in the order of scale_rows. Each point has a panel, pitch after the one before. */
INLINE void scale_filters(filter_terms *load, const float *filters, ptrdiff_t filters_width, int points, ptrdiff_t first, ptrdiff_t terms, int paired,
    int32_t *column, ptrdiff_t width, ptrdiff_t pitch)
{
    vec values[4][MOST_ROWS], peaks[MOST_ROWS], scales[MOST_ROWS];
    for (int p = 0; p < points; p++)
        peaks[p] = vec_splat(0x1p-126f), scales[p] = vec_zero();
    for (ptrdiff_t term = 0; term < terms; term++) {
        load(filters, filters_width, first + term, values[0]);
        for (int p = 0; p < points; p++) { /* the squares, in units of the largest so far */
            const vec peak = vec_max(peaks[p], vec_abs(values[0][p]));
            const vec kept = vec_div(peaks[p], peak), ratio = vec_div(values[0][p], peak);
            scales[p] = vec_fma(ratio, ratio, vec_mul(scales[p], vec_mul(kept, kept)));
            peaks[p] = peak;
        }
    }
    for (int p = 0; p < points; p++) { /* a whole scale leaves equal weights exact */
        scales[p] = vec_floor(vec_min(vec_splat(LARGEST_HALF), vec_div(vec_splat(FILTER_NORM), vec_sqrt(scales[p]))));
        ivec_store(column + p * pitch, (ivec)vec_mul(peaks[p], vec_div(vec_splat(LEVEL_SHIFT), scales[p])));
        ivec_store(column + p * pitch + width, ivec_zero());
    }
    const ptrdiff_t segment = segment_of(terms, paired);
    for (ptrdiff_t k = 0; k < segment; k++) {
        for (int index = 0; index < 2 << paired; index++) {
            const ptrdiff_t term = index * segment + k;
            load(filters, filters_width, first + lesser(term, terms - 1), values[index]);
            for (int p = 0; p < points; p++)
                values[index][p] = term < terms ? vec_div(values[index][p], peaks[p]) : vec_zero();
        }
        for (int p = 0; p < points; p++) {
            int32_t *cross = column + p * pitch + width, *row = cross + (1 + (k << paired)) * width;
            ivec_store(row, round_to_halves(values[0][p], values[1][p], scales[p]));
            if (paired) {
                ivec_store(row + width, round_to_halves(values[2][p], values[3][p], scales[p]));
                ivec_store(cross, halves_dot(ivec_load(row), ivec_load(row + width), ivec_load(cross), 0));
            }
        }
    }
}

/* Infinity times a weight that was rounded to zero needs the weight's sign. An int32 holds this many, two bits each. */
enum { SIGNS = 16 };

INLINE void pack_signs(filter_terms *load, const float *filters, ptrdiff_t filters_width, ptrdiff_t first, ptrdiff_t terms, int32_t *signs, ptrdiff_t width)
{
    vec_bits bits = {0};
    for (ptrdiff_t term = 0; term < terms; term++) {
        vec weight;
        load(filters, filters_width, first + term, &weight);
        const vec_bits sign = ((vec_bits)(weight < 0) & 3) | ((vec_bits)(weight > 0) & 1);
        bits = term % SIGNS ? bits | sign << term % SIGNS * 2 : sign;
        ivec_store(signs + term / SIGNS * width, (ivec)bits);
    }
}

static inline int only_zeros(const float *row, ptrdiff_t terms)
{
    vec peaks = vec_zero();
    for (ptrdiff_t k = 0; k < terms; k += LANES)
        peaks = vec_peak(peaks, vec_load_n(row + k, lane_count(terms - k)));
    return !mask_any(vec_greater(peaks, vec_zero()));
}

/* A row's products with a column of scale_filters, summed in float32. */
static vec unscaled_sum(const float *row, ptrdiff_t terms, int paired, const int32_t *column, const int32_t *signs, ptrdiff_t width)
{
    const vec level = (vec)ivec_load(column);
    const ptrdiff_t segment = segment_of(terms, paired);
    vec sum = vec_zero();
    for (ptrdiff_t index = 0, term = 0; term < terms; index++)
        for (ptrdiff_t k = 0; k < segment && term < terms; k++, term++) {
            const ivec halves = ivec_load(column + (2 + (k << paired) + index / 2) * width);
            const vec whole = vec_of_ints((ivec)bit_field(halves, index % 2 * 16, 16));
            const vec weight = isinf(row[term]) ? vec_of_ints((ivec)bit_field(ivec_load(signs + term / SIGNS * width), term % SIGNS * 2, 2))
                                                : vec_mul(vec_mul(whole, vec_splat(1 / LEVEL_SHIFT)), level);
            sum = vec_fma(vec_splat(row[term]), weight, sum);
        }
    return sum;
}

/* What a window's squares must reach, beside the variance of its output's error in units of a rounding's. */
#define QUIET_SQUARES 0.012f

/* Whether each window of a tile is large enough to bear the error that the levels of all its points bring to it.
 * The tile has height by width windows, at stride 1, and rows by columns points. The variance that a point adds to
 * output (i, j) is its level squared, times down[i][its row], times across[its column][j]. */
INLINE int bears_rounding(const windows *w, const float *image, ptrdiff_t oy, ptrdiff_t ox, ptrdiff_t height, ptrdiff_t width, int rows,
    int columns, const float *levels, const float *down, const float *across, float gain)
{
    vec each[MOST_ROWS], by_lane = vec_zero();
    _Alignas(vec) float squares[MOST_ROWS], points[MOST_ROWS];
    for (ptrdiff_t i = 0, iy = oy - w->y.pad; i < rows; i++, iy += w->y.step)
        UNROLL for (ptrdiff_t j = 0; j < columns; j++) {
            const ptrdiff_t ix = ox - w->x.pad + j * w->x.step;
            const int inside = (size_t)iy < (size_t)w->y.size && (size_t)ix < (size_t)w->x.size;
            each[i * columns + j] = inside ? squares_of(displaced(image, iy * w->y.pitch + ix * w->x.pitch), w->channels) : vec_zero();
            by_lane = vec_add(by_lane, each[i * columns + j]);
        }
    combine_each(each, rows * columns, BY_SUM, squares);
    const float total = vec_sum_lanes(by_lane);
    if (!(total > 0x1p-54f && total < 0x1p76f)) /* only zeros are safe */
        return total == 0 && !mask_any(vec_greater(tile_peaks(w, image, oy, ox, height, width), vec_zero()));
    /* A level follows the fullest lane. The weights' rounding meets all lanes, and is finer the fewer lanes there are. */
    const float quiet_squares = QUIET_SQUARES * gain * (1 + total / vec_first(vec_loudest(by_lane)) * (LANES / 64.0f));
    for (int p = 0; p < rows * columns; p += LANES) {
        const vec root = vec_mul(vec_load(levels + p), vec_splat(LARGEST_HALF * LEVEL_SHIFT));
        vec_store(points + p, vec_fma(root, root, vec_splat(LEAST_SQUARES))); /* a level of zero may hide that much */
    }
    int quiet = 0;
    for (ptrdiff_t j = 0; j < width; j += LANES) {
        const int lanes = lane_count(width - j);
        for (int p = 0; p < rows; p++) {
            each[p] = vec_zero();
            UNROLL for (int q = 0; q < columns; q++)
                each[p] = vec_fma(vec_splat(points[p * columns + q]), vec_load_n(across + q * (columns - w->x.kernel + 1) + j, lanes), each[p]);
        }
        for (ptrdiff_t i = 0; i < height; i++) {
            vec sums = vec_zero(), variance = vec_zero();
            UNROLL for (int p = 0; p < rows; p++)
                variance = vec_fma(vec_splat(down[i * rows + p]), each[p], variance);
            UNROLL for (ptrdiff_t ky = 0; ky < w->y.kernel; ky++)
                UNROLL for (ptrdiff_t kx = 0; kx < w->x.kernel; kx++)
                    sums = vec_add(sums, vec_load_n(squares + (i + ky) * columns + j + kx, lanes));
            quiet |= mask_any(vec_greater(vec_mul(variance, vec_splat(quiet_squares)), sums));
        }
    }
    return !quiet;
}
