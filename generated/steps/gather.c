/* ---------------------------------------------------------------------------------------------------------------
 * gather_1x32x56x56
 * compares each cell's index with those of the windows that cover it, vectors along channels
 * ------------------------------------------------------------------------------------------------------------- */

#define CHANNELS 32
#define CELLS 3136
#define OUTPUTS 784
#define GROUP 16
#define GROUPS 2
#define HEIGHT 56
#define WIDTH 56
#define OUT_H 28
#define OUT_W 28
#define KERNEL_H 2
#define KERNEL_W 2
#define STRIDE_H 2
#define STRIDE_W 2
#define PAD_TOP 0
#define PAD_LEFT 0

/* An output of each plane. Those that do not exist carry nothing; the flags say where all do. */
INLINE parcel fetch(const float *dy, const int32_t *indices, ptrdiff_t oy, ptrdiff_t ox, int lanes, int rows_exist,
    int columns_exist)
{
    if (!rows_exist && (oy < 0 || oy >= OUT_H))
        return no_parcel();
    if (!columns_exist && (ox < 0 || ox >= OUT_W))
        return no_parcel();
    const ptrdiff_t o = (oy * OUT_W + ox) * CHANNELS;
    return (parcel){vec_load_n(dy + o, lanes), (offsets)ivec_load_n(indices + o, lanes)};
}

INLINE void put(float *dx, vec sum, int lanes)
{
    vec_store_n(dx, sum, lanes);
}

/* A block is the STRIDE_H by STRIDE_W cells of dx that one step of the window passes. Each lane has its own, in the
 * next plane; corner is the index of cell 0 as seen from there. Returns how many gradients they received. */
INLINE offsets block(const float *restrict dy, const int32_t *restrict indices, float *restrict dx,
    offsets corner, ptrdiff_t by, ptrdiff_t bx, int lanes, int rows_exist, int columns_exist)
{
    const parcel w00 = fetch(dy, indices, by, bx, lanes, rows_exist, columns_exist);
    const ptrdiff_t y = by * STRIDE_H, x = bx * STRIDE_W;
    offsets delivered = {0};
    {
        const ptrdiff_t cell = y * WIDTH + x;
        vec sum0 = vec_zero();
        const offsets own0 = corner + (uint32_t)cell;
        deliver(w00, own0, &sum0, &delivered);
        put(dx + cell * CHANNELS, sum0, lanes);
        if (columns_exist || x + 1 < WIDTH) {
            vec sum1 = vec_zero();
            const offsets own1 = corner + (uint32_t)(cell + 1);
            deliver(w00, own1, &sum1, &delivered);
            put(dx + (cell + 1) * CHANNELS, sum1, lanes);
        }
    }
    if (rows_exist || y + 1 < HEIGHT) {
        const ptrdiff_t cell = (y + 1) * WIDTH + x;
        vec sum0 = vec_zero();
        const offsets own0 = corner + (uint32_t)cell;
        deliver(w00, own0, &sum0, &delivered);
        put(dx + cell * CHANNELS, sum0, lanes);
        if (columns_exist || x + 1 < WIDTH) {
            vec sum1 = vec_zero();
            const offsets own1 = corner + (uint32_t)(cell + 1);
            deliver(w00, own1, &sum1, &delivered);
            put(dx + (cell + 1) * CHANNELS, sum1, lanes);
        }
    }
    return delivered;
}

/* One block of each of that many planes, whose cells are numbered from corner. */
INLINE offsets blocks(const float *dy, const int32_t *indices, float *dx, offsets corner, ptrdiff_t planes,
    ptrdiff_t by, ptrdiff_t bx, int exist)
{
    offsets delivered = {0};
    for (ptrdiff_t p = 0; p < planes; p += LANES, corner += (uint32_t)CELLS * LANES) {
        const int lanes = LANES;
        delivered += block(dy + p, indices + p, dx + p, corner, by, bx, lanes, exist, exist);
    }
    return delivered;
}

/* Adds the gradients of one plane whose indices lie outside their own windows, where no block looks for them. */
static void add_wanderers(const float *dy, const int32_t *indices, float *dx, uint32_t start)
{
    for (ptrdiff_t o = 0; o < OUTPUTS; o++) {
        const ptrdiff_t cell = (uint32_t)indices[o * CHANNELS] - start;
        const ptrdiff_t ky = cell / WIDTH - (o / OUT_W * STRIDE_H - PAD_TOP);
        const ptrdiff_t kx = cell % WIDTH - (o % OUT_W * STRIDE_W - PAD_LEFT);
        if (cell < CELLS && (ky < 0 || ky >= KERNEL_H || kx < 0 || kx >= KERNEL_W))
            dx[cell * CHANNELS] += dy[o * CHANNELS];
    }
}

/* A unit is GROUP planes of an image. If every gradient was delivered, none can have wandered. */
STEP void gather_1x32x56x56(const float *dy, const int32_t *indices, float *dx, range units)
{
    offsets delivered = {0};
    for (ptrdiff_t n = units.first / GROUPS; n * GROUPS < units.last; n++, delivered = (offsets){0}) {
        const ptrdiff_t first = greater(units.first - n * GROUPS, 0) * GROUP;
        const ptrdiff_t planes = lesser((units.last - n * GROUPS) * GROUP, CHANNELS) - first;
        const ptrdiff_t from = n * OUTPUTS * CHANNELS + first, to = n * CELLS * CHANNELS + first;
        const ptrdiff_t start = (n * CHANNELS + first) * CELLS;
        const offsets corner = (offsets)ivec_ramp(start, CELLS);
        for (ptrdiff_t by = 0; by < 28; by++)
            for (ptrdiff_t bx = 0; bx < 28; bx++)
                delivered += blocks(dy + from, indices + from, dx + to, corner, planes, by, bx, 1);
        if (offsets_total(delivered) != (uint32_t)(planes * OUTPUTS))
            for (ptrdiff_t p = 0; p < planes; p++)
                add_wanderers(dy + from + p, indices + from + p, dx + to + p, (uint32_t)(start + p * CELLS));
    }
}

#undef CHANNELS
#undef CELLS
#undef OUTPUTS
#undef GROUP
#undef GROUPS
#undef HEIGHT
#undef WIDTH
#undef OUT_H
#undef OUT_W
#undef KERNEL_H
#undef KERNEL_W
#undef STRIDE_H
#undef STRIDE_W
#undef PAD_TOP
#undef PAD_LEFT
