/* Copies rows by columns floats, both 1 to LANES, to columns by rows. The floats of a row of x lie step apart. */
INLINE void transpose_block(const float *x, ptrdiff_t x_row, ptrdiff_t step, float *y, ptrdiff_t y_row, int rows,
    int columns)
{
    vec v[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        v[i] = i < rows ? vec_load_spaced(x + i * x_row, step, columns) : vec_zero();
    vec_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < columns)
            vec_store_n(y + i * y_row, v[i], rows);
}
