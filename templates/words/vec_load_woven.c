/* Parts n groups, 1 to LANES, of ways floats, up to 16: lane i of v[j] is p[i * ways + j]. */
INLINE void vec_load_woven(const float *p, vec *v, int ways, int n)
{
    vec woven[16];
    UNROLL
    for (int j = 0; j < ways; j++) {
        const int floats = n == LANES ? LANES : lane_count(n * ways - j * LANES);
        v[j] = woven[j] = floats ? vec_load_n(p + j * LANES, floats) : vec_zero();
    }
    if (ways & (ways - 1)) {
        UNROLL
        for (int j = 0; j < ways; j++) {
            int32_t cells[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                cells[i] = i * ways + j;
            v[j] = vec_pick(woven, ways, cells);
        }
        return;
    }
    UNROLL
    for (int round = 0; round < __builtin_ctz(ways); round++) {
        UNROLL
        for (int j = 0; j < ways / 2; j++) {
            v[j] = vec_even(woven[2 * j], woven[2 * j + 1]);
            v[j + ways / 2] = vec_odd(woven[2 * j], woven[2 * j + 1]);
        }
        UNROLL
        for (int j = 0; j < ways; j++)
            woven[j] = v[j];
    }
}
