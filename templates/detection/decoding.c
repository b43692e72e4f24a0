/* The centre and size are fractions of the photo. It may be of the classes from `first_class` to before `end_class`. */
typedef struct {
    float x, y, w, h, objectness, weight;
    const float *probabilities;
    ptrdiff_t stride;
    int logits, first_class, end_class, id;
} box;

typedef void visitor(const query *, const box *, void *state);

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static float class_score(const box *b, int class_id)
{
    const float probability = b->probabilities[class_id * b->stride];
    return b->weight * (b->logits ? sigmoid(probability) : probability);
}

/* Goes by row, column and anchor. Darknet takes the photo to be at the very centre, even if it is half a pixel off. */
static void decode_grid(const query *q, const head *h, int id, visitor visit, void *state)
{
    const rectangle inner = fitted(q);
    const float zoom_x = (float)q->input.width / (float)inner.width;
    const float zoom_y = (float)q->input.height / (float)inner.height;
    const tensor out = h->output;
    const ptrdiff_t next = out.channel * (h->gaussian ? 2 : 1), next_anchor = out.channels / h->anchors * out.channel;
    for (int i = 0; i < out.height * out.width * h->anchors; i++) {
        const int anchor = i % h->anchors, column = i / h->anchors % out.width, row = i / h->anchors / out.width;
        const float *v = (const float *)out.data + row * out.row + column * out.pixel + anchor * next_anchor;
        const float objectness = h->logits ? sigmoid(v[4 * next]) : v[4 * next];
        if (!h->region && !(objectness > q->threshold))
            continue;
        box b = {v[0], v[next], v[2 * next], v[3 * next], h->region ? 1 : objectness, objectness,
            v + 4 * next + out.channel, out.channel, h->logits, 0, h->classes, id + i};
        if (h->region || h->logits)
            b.x = sigmoid(b.x), b.y = sigmoid(b.y);
        if (h->gaussian)
            b.weight *= 1 - (v[b.stride] + v[3 * b.stride] + v[5 * b.stride] + v[7 * b.stride]) / 4;
        b.w = h->anchor_sizes[2 * anchor] * (h->new_coords ? 4 * b.w * b.w : expf(b.w));
        b.h = h->anchor_sizes[2 * anchor + 1] * (h->new_coords ? 4 * b.h * b.h : expf(b.h));
        b.x = ((float)column + b.x) / (float)out.width, b.y = ((float)row + b.y) / (float)out.height;
        if (h->centre_shift != 0)
            b.x += h->centre_shift * b.w, b.y += h->centre_shift * b.h;
        if (q->fit != STRETCH) {
            b.x = (b.x - 0.5f) * zoom_x + 0.5f, b.w *= zoom_x;
            b.y = (b.y - 0.5f) * zoom_y + 0.5f, b.h *= zoom_y;
        }
        visit(q, &b, state);
    }
}

static float element(const tensor *t, ptrdiff_t channel, ptrdiff_t pixel)
{
    const ptrdiff_t place = channel * t->channel + pixel * t->pixel;
    if (t->type == FLOATS)
        return ((const float *)t->data)[place];
    const uint32_t half = ((const uint16_t *)t->data)[place];
    const uint32_t special = (half & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    const union { uint32_t bits; float value; } scaled = {(half & 0x8000) << 16 | (half & 0x7FFF) << 13 | special};
    return scaled.value * 0x1p112f;
}

enum { RUN = 256 };

/* Most boxes score too little. Where they lie side by side, this finds which in a run do not, without a branch. */
static void mark_likely(const query *q, const head *h, int first, int count, int *restrict likely)
{
    const int side_by_side = h->form != RANKED && h->output.type == FLOATS && h->output.pixel == 1 && count == RUN;
    const float threshold = q->threshold;
    for (int i = 0; i < RUN; i++)
        likely[i] = !side_by_side;
    for (int k = 0; side_by_side && k < h->classes; k++) {
        const float *restrict scores = (const float *)h->output.data + (4 + k) * h->output.channel + first;
        for (int i = 0; i < RUN; i++)
            likely[i] |= scores[i] > threshold;
    }
}

/* A box is of its likeliest class alone. */
static void decode_list(const query *q, const head *h, visitor visit, void *state)
{
    query uncut = *q;
    uncut.stride = 0; /* Ultralytics works the photo's place out again, from the input's size alone */
    const rectangle inner = fitted(&uncut);
    const tensor *out = &h->output;
    int likely[RUN];
    for (int i = 0; i < out->width; i++) {
        if (i % RUN == 0)
            mark_likely(q, h, i, within(out->width - i, RUN), likely);
        if (!likely[i % RUN])
            continue;
        float score = element(out, 4, i), class_id = h->form == RANKED ? element(out, 5, i) : 0;
        for (int k = 1; h->form != RANKED && k < h->classes; k++)
            if (element(out, 4 + k, i) > score)
                score = element(out, 4 + k, i), class_id = (float)k;
        if (!(score > q->threshold && class_id >= 0 && class_id < (float)h->classes))
            continue;
        box b = {element(out, 0, i), element(out, 1, i), element(out, 2, i), element(out, 3, i), 1, 1, &score, 0, 0,
            (int)class_id, (int)class_id + 1, i};
        if (h->form != CENTRES)
            b.w -= b.x, b.h -= b.y, b.x += b.w / 2, b.y += b.h / 2;
        b.x = (b.x - (float)inner.left) / (float)inner.width, b.w /= (float)inner.width;
        b.y = (b.y - (float)inner.top) / (float)inner.height, b.h /= (float)inner.height;
        visit(q, &b, state);
    }
}

/* Visits each box that may pass the threshold. */
static void decode(const query *q, visitor visit, void *state)
{
    int id = 0;
    for (const head *h = q->heads; h < q->heads + q->head_count; h++) {
        if (h->form == GRID)
            decode_grid(q, h, id, visit, state);
        else
            decode_list(q, h, visit, state);
        id += h->output.height * h->output.width * h->anchors;
    }
}
