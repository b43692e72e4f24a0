/* In a chain of steps, the rows of a tensor that this thread holds. They lie in planes, or in one if channels are last. */
typedef struct {
    float *data;
    ptrdiff_t height, row_floats, planes, plane_floats;
    ptrdiff_t unit_rows; /* its writer computes this many rows at a time */
    ptrdiff_t image, top, end;
} band;

/* The input rows that a window reads for these output rows, padding included. */
static inline range rows_read(range rows, ptrdiff_t extent, ptrdiff_t stride, ptrdiff_t pad)
{
    return rows.first < rows.last ? (range){rows.first * stride - pad, (rows.last - 1) * stride - pad + extent} : rows;
}

/* The units that compute these rows of image n. */
static inline range units_for(range rows, ptrdiff_t n, ptrdiff_t height, ptrdiff_t unit_rows)
{
    const ptrdiff_t before = n * ((height + unit_rows - 1) / unit_rows), count = (rows.last - rows.first + unit_rows - 1) / unit_rows;
    return (range){before + rows.first / unit_rows, before + rows.first / unit_rows + count};
}

/* Moves the band down to the wanted rows of image n, keeping those that it has. Returns the rows still to compute. */
static range slide(band *b, ptrdiff_t n, range wanted)
{
    const ptrdiff_t first = greater(wanted.first, 0), last = lesser(wanted.last, b->height);
    if (first >= last || (n == b->image && last <= b->end))
        return (range){0, 0};
    if (n != b->image || first >= b->end) {
        b->image = n;
        b->top = b->end = first / b->unit_rows * b->unit_rows;
    } else if (first > b->top) {
        for (float *plane = b->data; plane < b->data + b->planes * b->plane_floats; plane += b->plane_floats)
            memmove(plane, plane + (first - b->top) * b->row_floats, (b->end - first) * b->row_floats * sizeof(float));
        b->top = first;
    }
    const range missing = {b->end, lesser(b->height, (last + b->unit_rows - 1) / b->unit_rows * b->unit_rows)};
    b->end = missing.last;
    return missing;
}

/* Where row 0 would be, so that steps address a band as if it were the whole image. */
static inline float *origin(const band *b) { return displaced(b->data, -b->top * b->row_floats); }
