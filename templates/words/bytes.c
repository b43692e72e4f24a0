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

/* a * b + c, rounded once, so that every target gives the same bytes. A double holds the product exactly. */
static inline vec vec_exact_fma(vec a, vec b, vec c)
{
    if (FUSED)
        return vec_fma(a, b, c);
    for (int i = 0; i < LANES; i++)
        c[i] = (float)((double)a[i] * b[i] + c[i]);
    return c;
}

typedef uint8_t vec_bytes __attribute__((vector_size(sizeof(vec))));
enum { BYTE_LANES = sizeof(vec) };

static inline vec_bytes bytes_splat(uint8_t x) { return (vec_bytes)ivec_splat((int32_t)(x * 0x01010101u)); }

/* These touch exactly n bytes. Other lanes load as zero. */
INLINE vec_bytes bytes_load_n(const uint8_t *p, int n)
{
    vec_bytes v = {0};
    memcpy(&v, p, n);
    return v;
}
INLINE void bytes_store_n(uint8_t *p, vec_bytes v, int n) { memcpy(p, &v, n); }

static inline vec_bytes bytes_max(vec_bytes a, vec_bytes b) { return a ^ ((a ^ b) & (vec_bytes)(a < b)); }

/* vec_to_byte of one to four vectors, in order. */
INLINE vec_bytes bytes_of(const vec *v, int count)
{
    vec_bytes bytes = {0};
    UNROLL for (int i = 0; i < count; i++)
        vec_store_uint8((uint8_t *)&bytes + i * LANES, v[i], LANES);
    return bytes;
}

/* Each lane's entry in a table of 256. */
static inline vec_bytes bytes_look_up(vec_bytes v, const uint8_t *table)
{
    for (int i = 0; i < BYTE_LANES; i++)
        v[i] = table[v[i]];
    return v;
}

/* Stores that many vectors of words. Word i holds lane i of each of four rows. */
INLINE void weave_bytes(int32_t *words, const vec_bytes *rows, int vectors)
{
    for (int i = 0; i < vectors * LANES; i++)
        UNROLL for (int row = 0; row < 4; row++)
            ((uint8_t *)words)[4 * i + row] = rows[row][i];
}

/* Bytes as 16-bit integers: n of them, at most twice LANES. */
INLINE vec_halves halves_load_uint8(const uint8_t *p, int n)
{
    vec_halves v = {0};
    for (int i = 0; i < n; i++)
        v[i] = p[i];
    return v;
}

static inline int32_t word_at(const void *p)
{
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

/* What bytes_dot takes off each unsigned byte. */
enum { BYTE_OFFSET = 0 };

/* bytes_dot as two dot products of 16-bit integers, which cannot saturate. */
INLINE ivec widened_dot(ivec a, ivec b, ivec sum)
{
    typedef int16_t signed_halves __attribute__((vector_size(sizeof(vec))));
    sum = halves_dot((ivec)((vec_halves)a & 0xff), (ivec)((signed_halves)((vec_halves)b << 8) >> 8), sum, 0);
    return halves_dot((ivec)((vec_halves)a >> 8), (ivec)((signed_halves)b >> 8), sum, 0);
}

/* sum plus the four products of a's unsigned bytes with b's signed ones, wrapping around. */
INLINE ivec bytes_dot(ivec a, ivec b, ivec sum, int fused)
{
    (void)fused;
    return widened_dot(a, b, sum);
}

/* These write whole vectors, so they may run over by one. */
INLINE void fill_bytes(uint8_t *to, int value, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i += BYTE_LANES)
        bytes_store_n(to + i, bytes_splat((uint8_t)value), BYTE_LANES);
}
INLINE void stage_bytes(uint8_t *to, const uint8_t *from, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + BYTE_LANES <= count; i += BYTE_LANES) {
        bytes_store_n(to + i, bytes_load_n(from + i, BYTE_LANES), BYTE_LANES);
        __asm__(""); /* or it becomes a string instruction, which starts slowly */
    }
    if (i < count)
        bytes_store_n(to + i, bytes_load_n(from + i, (int)(count - i)), BYTE_LANES);
}
INLINE void widen_bytes(int16_t *to, const uint8_t *from, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i += 2 * LANES) {
        const vec_halves v = i + 2 * LANES <= count ? halves_load_uint8(from + i, 2 * LANES) : halves_load_uint8(from + i, (int)(count - i));
        memcpy(to + i, &v, sizeof v);
    }
}

INLINE void stage_halves(int16_t *to, const int16_t *from, ptrdiff_t count) { memcpy(to, from, count * sizeof *to); }
INLINE void fill_halves(int16_t *to, int value, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i++)
        to[i] = (int16_t)value;
}
