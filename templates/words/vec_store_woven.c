/* Interleaves n lanes, 1 to LANES, of ways vectors, 2 to 16: p[i * ways + j] is lane i of v[j]. It overwrites v. */
INLINE void vec_store_woven(float *p, vec *v, int ways, int n)
{
    vec woven[16];
    if (ways & (ways - 1)) {
        UNROLL
        for (int j = 0; j < ways; j++) {
            int32_t cells[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                cells[i] = (j * LANES + i) % ways * LANES + (j * LANES + i) / ways;
            woven[j] = vec_pick(v, ways, cells);
        }
    } else {
        UNROLL
        for (int round = 0; round < __builtin_ctz(ways); round++) {
            UNROLL
            for (int j = 0; j < ways / 2; j++) {
                woven[2 * j] = vec_zip_low(v[j], v[j + ways / 2]);
                woven[2 * j + 1] = vec_zip_high(v[j], v[j + ways / 2]);
            }
            UNROLL
            for (int j = 0; j < ways; j++)
                v[j] = woven[j];
        }
    }
    UNROLL
    for (int j = 0; j < ways; j++) {
        const int floats = n == LANES ? LANES : lane_count(n * ways - j * LANES);
        if (floats)
            vec_store_n(p + j * LANES, woven[j], floats);
    }
}
