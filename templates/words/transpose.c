/* Exchanges lane j of v[i] with lane i of v[j]. */
INLINE void vec_transpose(vec v[LANES])
{
    UNROLL
    for (int done = 1; done < LANES; done *= 2) {
        vec zipped[LANES];
        UNROLL
        for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = vec_zip_low(v[i], v[i + LANES / 2]);
            zipped[2 * i + 1] = vec_zip_high(v[i], v[i + LANES / 2]);
        }
        UNROLL
        for (int i = 0; i < LANES; i++)
            v[i] = zipped[i];
    }
}
