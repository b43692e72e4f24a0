/* Activations made of straight lines. All keep NaN. */

static inline vec vec_if_greater(vec a, vec b, vec then, vec otherwise)
{
    return vec_select(vec_greater(a, b), then, otherwise);
}

static inline vec vec_relu(vec x) { return vec_larger(x, vec_zero()); }
static inline vec vec_clamp(vec x, vec low, vec high) { return vec_smaller(vec_larger(x, low), high); }
static inline vec vec_leaky_relu(vec x, vec slope) { return vec_if_greater(x, vec_zero(), x, vec_mul(x, slope)); }
