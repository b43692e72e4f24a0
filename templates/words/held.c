/* v, kept in a register: compilers otherwise load it again for each use. */
static inline vec vec_held(vec v) { return v; }
