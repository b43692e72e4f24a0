/* Functions made of straight lines. All keep NaN. */

/* x held to a bound, which is not NaN. A NaN in x stays; where x and the bound are both zeros, it is either. */
static inline vec vec_at_least(vec x, vec low) { return vec_larger(x, low); }
static inline vec vec_at_most(vec x, vec high) { return vec_smaller(x, high); }

static inline vec vec_relu(vec x) { return vec_at_least(x, vec_zero()); }
static inline vec vec_clamp(vec x, vec low, vec high) { return vec_at_most(vec_at_least(x, low), high); }
static inline vec vec_leaky_relu(vec x, vec slope) { return vec_if_greater(x, vec_zero(), x, vec_mul(x, slope)); }
static inline vec vec_sign(vec x) { return vec_if_greater(vec_abs(x), vec_zero(), vec_copysign(vec_splat(1), x), x); }
