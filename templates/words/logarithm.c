/* Logarithms and powers. Subnormals must be flushed. */

/* log x for x from 0.75 to 1.5, by a minimax fit for relative error. */
static inline vec log_near_one(vec x)
{
    static const float c[] = {1, -0.5000006f, 0.3333355f, -0.24993442f, 0.19977078f, -0.16822812f, 0.14983916f,
        -0.120673664f, 0.054132465f};
    const vec offset = vec_sub(x, vec_splat(1));
    return vec_mul(offset, vec_polynomial(offset, c, 9));
}

static inline vec vec_log(vec x)
{
    vec exponent;
    const vec fraction = vec_frexp(x, &exponent);
    return vec_fma(exponent, vec_splat(0.6931472f), log_near_one(fraction));
}

/* log(1 + x), corrected for what that sum rounds away. */
static inline vec vec_log1p(vec x)
{
    const vec one = vec_splat(1), sum = vec_add(x, one);
    const vec lost = vec_div(vec_sub(x, vec_sub(sum, one)), sum);
    return vec_add(vec_log(sum), vec_select(vec_is_nan(lost), vec_zero(), lost));
}

/* (fraction 2^exponent)^y for a finite exponent and |y| up to 4. */
static inline vec pow_of_parts(vec fraction, vec exponent, vec y)
{
    const vec rounder = vec_splat(0x1.8p23f), log2_fraction = vec_mul(log_near_one(fraction), vec_splat(1.442695f));
    const vec estimate = vec_between(vec_mul(y, vec_add(exponent, log2_fraction)), -127, 129);
    const vec n = vec_sub(vec_add(estimate, rounder), rounder);

    /* y * exponent cancels with n, so it must be exact: where no multiply-add sees to that, y goes in two parts. */
    const vec short_y = FUSED ? y : (vec)((vec_bits)y & 0xfffff000u);
    vec r = vec_fma(y, log2_fraction, vec_fma(short_y, exponent, vec_neg(n)));
    if (!FUSED)
        r = vec_fma(vec_sub(y, short_y), exponent, r);
    return vec_ldexp(exp_small(vec_mul(vec_between(r, -1, 1), vec_splat(0.6931472f)), 1), n);
}

/* x^y, given `usual`, which is |x|^y wherever x is finite and not zero and y is from -4 to 4. */
static vec pow_unusual(vec x, vec y, vec exponent, vec usual)
{
    const vec zero = vec_zero(), infinity = vec_splat(INFINITY), half_y = vec_mul(y, vec_splat(0.5f));
    const vec_mask finite = vec_greater(infinity, vec_abs(exponent));
    const vec_mask whole = vec_equal(vec_round(y), y), even = vec_equal(vec_round(half_y), half_y);
    const vec size = vec_select(finite, usual, vec_relu(vec_mul(y, exponent)));
    const vec root = vec_select(mask_and(finite, vec_greater(zero, x)), vec_splat(NAN), size);
    const vec power = vec_select(whole, vec_select(even, size, vec_copysign(size, x)), root);
    const vec result = vec_select(vec_equal(y, zero), vec_splat(1), power);
    const vec_mask steep = mask_or(vec_is_nan(y), vec_greater(vec_abs(y), vec_splat(4)));
    return mask_any(steep) ? vec_select(steep, each_pair(powf, x, y), result) : result;
}

/* The logarithm's error grows with y, so exponents beyond 4 are left to the C library. */
static inline vec vec_pow(vec x, vec y)
{
    vec exponent;
    const vec fraction = vec_frexp(vec_abs(x), &exponent), usual = pow_of_parts(fraction, exponent, y);
    const vec_mask positive = mask_and(vec_greater(x, vec_zero()), vec_greater(vec_splat(INFINITY), x));
    const vec_mask easy = mask_and(positive, vec_greater(vec_splat(0x1.000002p2f), vec_abs(y)));
    return mask_any(mask_not(easy)) ? pow_unusual(x, y, exponent, usual) : usual;
}
