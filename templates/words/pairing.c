/* A power of two near the root of mean_square, held to 2^-50 to 2^50. Dividing by it is exact. */
static inline float level_of(float mean_square)
{
    const float held = mean_square < 0x1p100f ? mean_square > 0x1p-100f ? mean_square : 0x1p-100f : 0x1p100f;
    uint32_t bits;
    memcpy(&bits, &held, sizeof bits);
    bits = ((bits >> 23) + 128) / 2 << 23;
    float level;
    memcpy(&level, &bits, sizeof level);
    return level;
}

/* A vector of channels that is ready for pairing. Its first half pairs with its second. */
typedef struct {
    float level; /* what it was divided by */
    float cross; /* the sum of its pairs' products, which a paired sum has too much of */
    float risk;  /* in proportion to the rounding error that it brings to a paired sum */
} paired_row;

/* Scales count floats into two halves of pairs floats, half apart, and fills those up with zeros. */
INLINE paired_row prepare_pairs(const float *row, ptrdiff_t count, ptrdiff_t pairs, float *scaled, ptrdiff_t half)
{
    vec squares = vec_zero(), crosses = vec_zero(), cross_squares = vec_zero();
    for (ptrdiff_t k = 0; k < pairs; k += LANES) {
        const int whole = count % (2 * LANES) == 0;
        const vec first = vec_load_n(row + k, whole ? LANES : lane_count(pairs - k));
        const vec second = vec_load_n(displaced(row, pairs + k), whole ? LANES : lane_count(count - pairs - k));
        squares = vec_add(squares, vec_fma(first, first, vec_mul(second, second)));
        vec_store(scaled + k, first);
        vec_store(scaled + half + k, second);
    }
    const float mean_square = vec_sum_lanes(squares) * (1.0f / (float)count), level = level_of(mean_square);
    /* Every other pair has one sign flipped, in inputs and weights alike, so that products of like sign cancel. */
    const vec scale = vec_splat(1 / level), flipping = vec_zip_low(scale, vec_neg(scale));
    for (ptrdiff_t k = 0; k < pairs; k += LANES) {
        const vec first = vec_mul(vec_load(scaled + k), scale), second = vec_mul(vec_load(scaled + half + k), flipping);
        const vec product = vec_mul(first, second);
        crosses = vec_add(crosses, product);
        cross_squares = vec_fma(product, product, cross_squares);
        vec_store(scaled + k, first);
        vec_store(scaled + half + k, second);
    }
    const float cross = vec_sum_lanes(crosses);
    /* Products that are few and large, or that fail to cancel, swell the sum and its error beyond the usual. */
    const float swelling = (cross * cross + vec_sum_lanes(cross_squares)) * (0.5f / (float)count);
    const float risk = level * (swelling > 1 ? vec_first(vec_sqrt(vec_splat(swelling))) : 1);
    return (paired_row){level, cross, mean_square < 0x1p100f ? risk : INFINITY};
}
