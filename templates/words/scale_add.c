static inline vec vec_scale_add(float factor, vec x, vec sum) { return vec_fma(vec_splat(factor), x, sum); }

static inline void vec_store_or_add(float *p, vec v, int add) { vec_store(p, add ? vec_add(vec_load(p), v) : v); }
