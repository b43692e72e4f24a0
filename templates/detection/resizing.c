enum { BLOCK = 16 }; /* compilers vectorise a loop of known length even at -O2 */

/* Stores a level from 0 to 1. */
static inline void put(void *input, int type, ptrdiff_t place, float level)
{
    if (type == FLOATS) {
        ((float *)input)[place] = level;
    } else if (type == BYTES) {
        ((uint8_t *)input)[place] = (uint8_t)(level * 255 + 0.5f);
    } else {
        const union { float value; uint32_t bits; } scaled = {level * 0x1p-112f}; /* to a half's exponent */
        ((uint16_t *)input)[place] = (uint16_t)((scaled.bits + 0xFFF + (scaled.bits >> 13 & 1)) >> 13);
    }
}

/* An output lies `share` of the way from input `first` to input `second`. The corners are aligned. */
typedef struct { ptrdiff_t first, second; float share; } tap;

static tap tap_at(int output, int outputs, int inputs, ptrdiff_t stride)
{
    const double position = outputs > 1 ? output * (inputs - 1.0) / (outputs - 1) : 0;
    const ptrdiff_t first = (ptrdiff_t)position;
    return (tap){first * stride, (first + (first + 1 < inputs)) * stride, (float)(position - (double)first)};
}

static void blend_rows(const uint8_t *restrict above, const uint8_t *restrict below, float share,
    float *restrict blended, ptrdiff_t count)
{
    const float upper = (1 - share) / 255, lower = share / 255;
    ptrdiff_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            blended[i + j] = above[i + j] * upper + below[i + j] * lower;
    for (; i < count; i++)
        blended[i] = above[i] * upper + below[i] * lower;
}

/* Resizes bilinearly, in strips of columns that fit on the stack. The photo's channel stride is 1, -1 or 0. */
static void resize_as_darknet(const query *q, rectangle inner, void *input, ptrdiff_t corner)
{
    enum { STRIP = 256, SPAN = 2048 };
    const tensor photo = q->photo, to = q->input;
    const ptrdiff_t red = photo.channel < 0 ? photo.channels - 1 : 0; /* channel 0's place in a pixel */
    for (int left = 0, count; left < inner.width; left += count) {
        tap columns[STRIP];
        float blended[SPAN];
        const ptrdiff_t start = tap_at(left, inner.width, photo.width, photo.pixel).first;
        ptrdiff_t bytes = 0;
        for (count = 0; count < STRIP && left + count < inner.width; count++) {
            const tap column = tap_at(left + count, inner.width, photo.width, photo.pixel);
            if (column.second - start + photo.channels > SPAN)
                break;
            bytes = column.second - start + photo.channels;
            columns[count] = (tap){column.first - start, column.second - start, column.share};
        }
        const uint8_t *pixels = (const uint8_t *)photo.data - red + start;
        for (int y = 0; y < inner.height; y++) {
            const tap row = tap_at(y, inner.height, photo.height, photo.row);
            blend_rows(pixels + row.first, pixels + row.second, row.share, blended, bytes);
            for (int c = 0; c < to.channels; c++) {
                const float *from = blended + red + c * photo.channel;
                ptrdiff_t place = corner + c * to.channel + y * to.row + left * to.pixel;
                for (const tap *column = columns; column < columns + count; column++, place += to.pixel) {
                    const float first = from[column->first];
                    put(input, to.type, place, first + (from[column->second] - first) * column->share);
                }
            }
        }
    }
}

/* An output is a sum of two inputs, with weights in 2048ths. The pixels' centres are aligned. */
typedef struct { ptrdiff_t first, second; int16_t near, far; } whole_tap;

static whole_tap whole_tap_at(int output, int outputs, int inputs, ptrdiff_t stride)
{
    const float position = (float)((output + 0.5) * (1 / ((double)outputs / inputs)) - 0.5);
    const float first = floorf(position), share = position - first;
    return (whole_tap){(within((int64_t)first + 1, inputs) - 1) * stride, (within((int64_t)first + 2, inputs) - 1) * stride,
        (int16_t)lrintf((1 - share) * 2048), (int16_t)lrintf(share * 2048)};
}

static inline int16_t blend_pixels(const uint8_t *row, whole_tap column)
{
    return (int16_t)((row[column.first] * column.near + row[column.second] * column.far) >> 4);
}

/* Gives 128ths of a level, for 1 or 3 channels. */
static void blend_columns(const uint8_t *restrict row, ptrdiff_t channel, int channels, const whole_tap *columns,
    int count, int16_t *restrict blended)
{
    for (int x = 0; x < count; x++) {
        *blended++ = blend_pixels(row, columns[x]);
        if (channels == 3) {
            *blended++ = blend_pixels(row + channel, columns[x]);
            *blended++ = blend_pixels(row + 2 * channel, columns[x]);
        }
    }
}

/* Bilinear too, and rounded at the same points as OpenCV's resizing of bytes. */
static void resize_as_opencv(const query *q, rectangle inner, void *input, ptrdiff_t corner)
{
    enum { STRIP = 256 };
    const tensor photo = q->photo, to = q->input;
    for (int left = 0; left < inner.width; left += STRIP) {
        const int count = within(inner.width - left, STRIP);
        whole_tap columns[STRIP];
        for (int x = 0; x < count; x++)
            columns[x] = whole_tap_at(left + x, inner.width, photo.width, photo.pixel);
        int16_t lines[2][3 * STRIP] = { {0} }; /* the last even row of the photo, and the last odd one */
        ptrdiff_t held[2] = {-1, -1};
        for (int y = 0; y < inner.height; y++) {
            const whole_tap row = whole_tap_at(y, inner.height, photo.height, 1);
            for (ptrdiff_t r = row.first; r <= (row.far ? row.second : row.first); held[r % 2] = r, r++)
                if (held[r % 2] != r)
                    blend_columns((const uint8_t *)photo.data + r * photo.row, photo.channel, to.channels, columns,
                        count, lines[r % 2]);
            const int16_t *above = lines[row.first % 2], *below = lines[row.second % 2];
            uint8_t levels[3 * STRIP];
            for (int block = 0; block < count * to.channels; block += BLOCK)
                for (int j = 0; j < BLOCK; j++) {
                    const int16_t upper = (int16_t)(above[block + j] * row.near >> 16);
                    const int16_t lower = (int16_t)(below[block + j] * row.far >> 16);
                    levels[block + j] = (uint8_t)((upper + lower + 2) >> 2);
                }
            const ptrdiff_t start = corner + y * to.row + left * to.pixel;
            if (to.type == BYTES) /* whose channels are last */
                memcpy((uint8_t *)input + start, levels, (size_t)(count * to.channels));
            else
                for (int c = 0; c < to.channels; c++)
                    for (int x = 0; x < count; x++)
                        put(input, to.type, start + c * to.channel + x * to.pixel, levels[x * to.channels + c] / 255.f);
        }
    }
}

static void fit_photo(const query *q, void *input)
{
    const rectangle inner = fitted(q);
    const ptrdiff_t elements = (ptrdiff_t)q->input.channels * q->input.height * q->input.width;
    if (q->fit != STRETCH && q->input.type == BYTES)
        memset(input, q->fit == DARKNET ? 128 : 114, (size_t)elements);
    else if (q->fit != STRETCH)
        for (ptrdiff_t i = 0; i < elements; i++)
            put(input, q->input.type, i, q->fit == DARKNET ? 0.5f : 114 / 255.f);
    const ptrdiff_t corner = inner.top * q->input.row + inner.left * q->input.pixel;
    (q->fit == ULTRALYTICS ? resize_as_opencv : resize_as_darknet)(q, inner, input, corner);
}
