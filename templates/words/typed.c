/* Tensors of other types than float. A lane holds an element's bits, or its value as a float. */

/* The bits of n elements, 1 to LANES, of 1, 2 or 4 bytes, that lie step apart. Other lanes hold anything. */
INLINE ivec load_bits(const void *p, int size, ptrdiff_t step, int n)
{
    const uint8_t *bytes = p;
    const uint16_t *halves = p;
    if (size == 4)
        return (ivec)vec_load_spaced(p, step, n);
    if (step == 0)
        return ivec_splat(size == 1 ? *bytes : *halves);
    if (size == 1 && step == 1)
        return ivec_load_uint8(bytes, n);
    vec_ints v = {0};
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < n)
            v[i] = size == 1 ? bytes[i * step] : halves[i * step];
    return (ivec)v;
}

/* Stores the lowest bits of each lane. */
INLINE void store_bits(void *p, int size, ptrdiff_t step, ivec v, int n)
{
    if (size == 4)
        vec_store_every(p, step, (vec)v, n);
    else if (size == 1 && step == 1)
        ivec_store_uint8(p, v, n);
    else
        UNROLL for (int i = 0; i < LANES; i++)
            if (i < n) {
                if (size == 1)
                    ((uint8_t *)p)[i * step] = (uint8_t)((vec_ints)v)[i];
                else
                    ((uint16_t *)p)[i * step] = (uint16_t)((vec_ints)v)[i];
            }
}

/* From the bits of signed integers of that many bytes. */
INLINE vec vec_of_signed(ivec v, int size)
{
    const int spare = 32 - 8 * size;
    return vec_of_ints((ivec)((vec_ints)((vec_bits)v << spare) >> spare));
}

/* The bits of whole numbers of up to 16 bits. The last place of 1.5 * 2^23 is worth one. */
static inline ivec short_bits(vec x) { return (ivec)vec_add(x, vec_splat(0x1.8p23f)); }

/* The same for 32 bits. What does not fit, which C leaves undefined, gives the nearest that does. */
static inline ivec int32_bits(vec x)
{
    const vec top = vec_splat(0x1.fffffep30f), held = vec_smaller(top, vec_larger(vec_splat(-0x1p31f), x));
    vec_ints v = {0};
    UNROLL for (int i = 0; i < LANES; i++)
        v[i] = (int32_t)held[i];
    return ivec_select(vec_greater(x, top), ivec_splat(INT32_MAX), (ivec)v);
}

INLINE vec vec_load_int64(const int64_t *p, ptrdiff_t step, int n)
{
    vec v = vec_zero();
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < n)
            v[i] = (float)p[i * step];
    return v;
}
INLINE void vec_store_int64(int64_t *p, ptrdiff_t step, vec v, int n)
{
    for (int i = 0; i < n; i++)
        p[i * step] = whole_of(v[i]);
}

/* The nearest float16. A sum with 2^13 times its leading bit keeps the 11 bits that fit. */
static inline vec vec_to_half(vec x)
{
    const vec size = vec_abs(x), held = vec_smaller(vec_splat(0x1p16f), vec_larger(vec_splat(0x1p-14f), size));
    const vec big = (vec)(((vec_bits)held & 0x7f800000u) + (13u << 23)), nearest = vec_sub(vec_add(size, big), big);
    return vec_copysign(vec_if_greater(nearest, vec_splat(65504), vec_splat(INFINITY), nearest), x);
}

/* From and to the bits of float16, whose exponent's bias is 112 less. No float here is subnormal. */
static inline vec vec_of_half(ivec v)
{
    const vec_bits size = (vec_bits)v & 0x7fffu, normal = (size << 13) + (112u << 23);
    const vec finite = vec_select(ivec_less((ivec)size, ivec_splat(0x400)),
        vec_mul(vec_of_ints((ivec)size), vec_splat(0x1p-24f)), (vec)normal);
    const vec any = vec_select(ivec_less((ivec)size, ivec_splat(0x7c00)), finite, (vec)(normal | 0x7f800000u));
    return vec_copysign(any, (vec)((vec_bits)v << 16));
}
static inline ivec half_bits(vec x)
{
    const vec size = vec_abs(vec_to_half(x));
    const ivec finite = ivec_select(vec_greater(vec_splat(0x1p-14f), size),
        (ivec)vec_add(size, vec_splat(0.5f)), (ivec)(((vec_bits)size >> 13) - (112u << 10)));
    const ivec other = ivec_select(vec_is_nan(x), ivec_splat(0x7e00), ivec_splat(0x7c00));
    const ivec any = ivec_select(vec_greater(vec_splat(INFINITY), size), finite, other);
    return (ivec)((vec_bits)any | ((vec_bits)x >> 16 & 0x8000u));
}

/* A vector at a time. The last overlaps the one before it. */
INLINE void copy_bytes(void *to, const void *from, ptrdiff_t count)
{
    typedef char piece __attribute__((vector_size(sizeof(vec)), aligned(1), may_alias));
    const ptrdiff_t last = count - (ptrdiff_t)sizeof(piece);
    if (last < 0) {
        memcpy(to, from, (size_t)count);
        return;
    }
    for (ptrdiff_t i = 0; i < last; i += sizeof(piece)) {
        *(piece *)((char *)to + i) = *(const piece *)((const char *)from + i);
        __asm__(""); /* or it becomes a string instruction, which starts slowly */
    }
    *(piece *)((char *)to + last) = *(const piece *)((const char *)from + last);
}
