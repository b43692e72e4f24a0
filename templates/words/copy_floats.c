INLINE void copy_floats(float *to, const float *from, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, vec_load(from + i));
    if (i < count)
        vec_store_n(to + i, vec_load_n(from + i, (int)(count - i)), (int)(count - i));
}
