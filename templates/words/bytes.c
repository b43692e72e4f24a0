/* Tensors of bytes. */

/* The nearest of 0 to 255, or 0 for NaN. */
static inline vec vec_to_byte(vec x) { return vec_round(vec_smaller(vec_splat(255), vec_larger(vec_zero(), x))); }

/* Like the _n forms, for values that lie in memory as bytes. A store keeps each lane's lowest. */
INLINE ivec ivec_load_uint8(const uint8_t *p, int n)
{
    vec_ints v = {0};
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < n)
            v[i] = p[i];
    return (ivec)v;
}
INLINE void ivec_store_uint8(uint8_t *p, ivec v, int n)
{
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < n)
            p[i] = (uint8_t)((vec_ints)v)[i];
}

/* vec_to_byte as an integer, in the lowest bits. The last place of 1.5 * 2^23 is worth one. */
static inline ivec byte_bits(vec x)
{
    return (ivec)vec_add(vec_smaller(vec_splat(255), vec_larger(vec_zero(), x)), vec_splat(0x1.8p23f));
}

/* The same for floats. A store applies vec_to_byte itself. */
INLINE vec vec_load_uint8(const uint8_t *p, int n) { return vec_of_ints(ivec_load_uint8(p, n)); }
INLINE void vec_store_uint8(uint8_t *p, vec v, int n) { ivec_store_uint8(p, byte_bits(v), n); }
