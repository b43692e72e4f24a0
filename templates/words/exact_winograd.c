/* Winograd's F(4, 3) in whole numbers, on the points 0, 1, -1, 2, -2 and infinity. */

enum { EXACT_POINTS = 36 };

/* Three weights, step apart, become six points in their place. At most sevenfold, so twice over they fit in 14 bits. */
INLINE void exact_filter_points(vec_ints *g, int step)
{
    const vec_ints a = g[0], b = g[step], c = g[2 * step];
    g[0] = 6 * a, g[step] = -a - b - c, g[2 * step] = b - a - c;
    g[3 * step] = a + 2 * b + 4 * c, g[4 * step] = a - 2 * b + 4 * c, g[5 * step] = 6 * c;
}

/* Transforms a vector of `count` filters into a column of a panel whose rows are width long, and whose points lie pitch apart. */
static void pack_exact_filters(const int8_t *filters, int count, ptrdiff_t channels, ptrdiff_t steps, int paired, int32_t *column,
    ptrdiff_t width, ptrdiff_t pitch)
{
    for (int point = 0; point < EXACT_POINTS; point++)
        ivec_store(column + point * pitch + width, ivec_zero());
    for (ptrdiff_t row = 0; row < steps << paired; row++) {
        const ptrdiff_t first = 2 * ((row >> paired) + (row & paired) * steps);
        vec_ints g[2][EXACT_POINTS];
        for (int half = 0; half < 2; half++) {
            for (int i = 0; i < LANES; i++)
                UNROLL for (int tap = 0; tap < 9; tap++)
                    g[half][tap / 3 * 6 + tap % 3][i] = i < count && first + half < channels ? filters[(i * channels + first + half) * 9 + tap] : 0;
            for (int j = 0; j < 3; j++)
                exact_filter_points(g[half] + j, 6);
            for (int i = 0; i < 6; i++)
                exact_filter_points(g[half] + 6 * i, 1);
        }
        for (int point = 0; point < EXACT_POINTS; point++) {
            int32_t *cross = column + point * pitch + width, *words = cross + (1 + row) * width;
            ivec_store(words, join_halves((ivec)g[0][point], (ivec)g[1][point]));
            if (row & paired)
                ivec_store(cross, halves_dot(ivec_load(words - width), ivec_load(words), ivec_load(cross), 0));
        }
    }
}

/* Six inputs become six points, in their place. Twice over, bytes grow to at most 68 times 255. */
INLINE void exact_input_points(vec_halves *d)
{
    const vec_halves even = d[4] - d[2], odd = d[3] - d[1];
    const vec_halves wide_even = d[4] - (d[2] << 2), wide_odd = d[3] - (d[1] << 2);
    d[0] = ((d[0] - d[2]) << 2) + even, d[5] = d[5] - d[3] - (odd << 2);
    d[1] = wide_even + wide_odd, d[2] = wide_even - wide_odd;
    d[3] = even + odd + odd, d[4] = even - (odd + odd);
}

/* Transforms 6x6 pixels less their zero point, which are listed or else lie evenly from `corner`. Points lie pitch apart. */
INLINE void transform_exact_patch(const uint8_t *const *listed, const uint8_t *corner, ptrdiff_t row, ptrdiff_t pixel, ptrdiff_t channels,
    int zero_point, int32_t *points, ptrdiff_t pitch)
{
    for (ptrdiff_t c = 0; c < channels; c += 2 * LANES) {
        const int lanes = channels % (2 * LANES) ? (int)lesser(channels - c, 2 * LANES) : 2 * LANES;
        vec_halves down[6][6], line[6];
        UNROLL for (int j = 0; j < 6; j++) {
            UNROLL for (int i = 0; i < 6; i++)
                down[j][i] = halves_load_uint8((listed ? listed[6 * i + j] : corner + i * row + j * pixel) + c, lanes);
            exact_input_points(down[j]);
        }
        UNROLL for (int i = 0; i < 6; i++) {
            UNROLL for (int j = 0; j < 6; j++)
                line[j] = down[j][i];
            exact_input_points(line);
            if (i == 1) /* a constant shows at no other point */
                line[1] -= (uint16_t)(36 * zero_point);
            UNROLL for (int j = 0; j < 6; j++)
                ivec_store(points + (6 * i + j) * pitch + c / 2, (ivec)line[j]);
        }
    }
}

/* At each point, the dot product of a row's two halves, which pairing adds. It stores whole vectors. */
INLINE void cross_points(const int32_t *points, ptrdiff_t pitch, ptrdiff_t half, int32_t *crosses)
{
    vec each[EXACT_POINTS];
    for (int point = 0; point < EXACT_POINTS; point++, points += pitch) {
        ivec cross = ivec_zero();
        for (ptrdiff_t k = 0; k < half; k += LANES) {
            const int lanes = half % LANES ? lane_count(half - k) : LANES;
            cross = halves_dot(ivec_load_n(points + k, lanes), ivec_load_n(points + half + k, lanes), cross, 0);
        }
        each[point] = (vec)cross;
    }
    combine_each(each, EXACT_POINTS, BY_INTEGER_SUM, crosses);
}

/* Six sums of products, pitch apart, give four outputs: 24, 12, 6 and 6 times the true ones. */
INLINE void exact_outputs(const int32_t *m, ptrdiff_t pitch, vec_bits *y)
{
    vec_bits p[6];
    UNROLL for (int i = 0; i < 6; i++)
        p[i] = (vec_bits)ivec_load(m + i * pitch);
    const vec_bits sum = p[1] + p[2], difference = p[1] - p[2], far_sum = p[3] + p[4], far_difference = p[3] - p[4];
    y[0] = p[0] + (sum << 2) + far_sum;
    y[1] = difference + difference + far_difference;
    y[2] = sum + far_sum;
    y[3] = difference + far_difference + far_difference + p[5];
}

INLINE void restore_exact_columns(int32_t *products, ptrdiff_t pitch)
{
    UNROLL for (int j = 0; j < 6; j++) {
        vec_bits y[4];
        exact_outputs(products + j * pitch, 6 * pitch, y);
        UNROLL for (int i = 0; i < 4; i++)
            ivec_store(products + (6 * i + j) * pitch, (ivec)y[i]);
    }
}

/* Then the sums of output row i, as vector v of each column. Multiplying by the inverse of 9 leaves 64 times each. */
INLINE void restore_exact_row(const int32_t *products, ptrdiff_t pitch, ptrdiff_t i, ivec sums[4][4], int v)
{
    const uint32_t ninth = 0x38e38e39u << lesser(i, 2);
    vec_bits y[4];
    exact_outputs(products + 6 * i * pitch, pitch, y);
    UNROLL for (int j = 0; j < 4; j++)
        sums[j][v] = (ivec)((vec_ints)(y[j] * (ninth << lesser(j, 2))) >> 6);
}
