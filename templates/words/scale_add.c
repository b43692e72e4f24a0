static inline vec vec_scale_add(float factor, vec x, vec sum) { return vec_fma(vec_splat(factor), x, sum); }
