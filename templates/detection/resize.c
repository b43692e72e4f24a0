/* Bilinear resizing of 8-bit pixels to floats from 0 to 1. Sizes arrive in tables, so one build serves every photo. */
#include <stdint.h>

enum { BLOCK = 16 }; /* compilers vectorise a loop of known length even at -O2 */

/* An output lies `share` of the way from input `first` to input `second`. */
struct tap {
    int32_t first, second;
    float share;
};

struct sizes {
    int64_t photo_stride; /* bytes from one row to the next */
    int64_t row_bytes;
    int64_t out_stride; /* floats from one row to the next */
    int64_t out_rows, row_floats;
};

static void blend_rows(const uint8_t *restrict above, const uint8_t *restrict below, float share,
    float *restrict blended, int64_t count)
{
    const float above_weight = (1 - share) / 255, below_weight = share / 255;
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            blended[i + j] = above[i + j] * above_weight + below[i + j] * below_weight;
    for (; i < count; i++)
        blended[i] = above[i] * above_weight + below[i] * below_weight;
}

static void blend_columns(const float *restrict row, const struct tap *restrict taps, float *restrict out,
    int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const float first = row[taps[i].first];
        out[i] = first + (row[taps[i].second] - first) * taps[i].share;
    }
}

/* `rows` has a tap for each output row. `columns` has one for each float of a row, which names bytes of the photo's
 * row and so also picks the channel. `scratch` holds `row_bytes` floats. */
int resize(const struct sizes *sizes, const uint8_t *photo, const struct tap *rows, const struct tap *columns,
    float *scratch, float *out)
{
    for (int64_t oy = 0; oy < sizes->out_rows; oy++) {
        const uint8_t *above = photo + rows[oy].first * sizes->photo_stride;
        const uint8_t *below = photo + rows[oy].second * sizes->photo_stride;
        blend_rows(above, below, rows[oy].share, scratch, sizes->row_bytes);
        blend_columns(scratch, columns, out + oy * sizes->out_stride, sizes->row_floats);
    }
    return 0;
}
