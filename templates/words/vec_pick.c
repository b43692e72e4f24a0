/* Lane i is float number cells[i] of the count vectors v. It is meant for constant cells, which fold away. */
INLINE vec vec_pick(const vec *v, int count, const int32_t cells[LANES])
{
    vec picked = v[0];
    UNROLL
    for (int j = 1; j < count; j++) {
        int32_t lanes[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            lanes[i] = cells[i] / LANES == j ? LANES + cells[i] % LANES : j == 1 ? cells[i] % LANES : i;
        picked = vec_permute2(picked, v[j], lanes);
    }
    return picked;
}
