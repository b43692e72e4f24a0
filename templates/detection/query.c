enum { FLOATS, HALVES, BYTES };

/* An image, or a head's output. `channel`, `row` and `pixel` are the elements from one to the next. */
typedef struct { const void *data; int channels, height, width; ptrdiff_t channel, row, pixel; int type; } tensor;

/* Darknet's heads are grids. Ultralytics' are lists: one row with a pixel for each box. */
enum {
    GRID, /* each anchor of each cell has x, y, w, h, objectness, then a probability for each class */
    CENTRES, /* x, y, w and h in the input's pixels, then a probability for each class */
    CORNERS, /* the same, but with x0, y0, x1 and y1 */
    RANKED, /* x0, y0, x1, y1, a score and a class, of boxes that need no suppression */
};

typedef struct {
    tensor output;
    int form, classes;
    /* The rest is for a grid. */
    const float *anchor_sizes; /* width and height, as fractions of the input */
    int anchors;
    int region; /* x and y still lack their sigmoid, and every box is a candidate */
    int logits; /* all but w and h still lack their sigmoid */
    int gaussian; /* x, y, w and h are each followed by an uncertainty */
    int new_coords; /* a side is its anchor's times (2v)^2 rather than exp(v) */
    float centre_shift; /* the share of a box's size from x and y to its centre */
} head;

/* How a photo fills the input: wholly, or keeping its proportions as Darknet or Ultralytics does. */
enum { STRETCH, DARKNET, ULTRALYTICS };

typedef struct { int width, height; } extent;

typedef struct {
    tensor photo, input;
    const head *heads;
    int head_count, fit;
    int distance_iou, across_classes; /* how boxes suppress each other */
    float beta, threshold, nms;
    int capacity, most; /* the room for detections, and the most that are wanted */
    extent frame; /* of an input whose size is open: the most that a photo is given */
    int stride; /* which the frame may be cut by, where it would hold only padding; or 0 */
} query;

static int within(int64_t size, int most) { return size < 1 ? 1 : size > most ? most : (int)size; }

/* The photo, as large as Ultralytics makes it in that room. */
static extent zoomed(tensor photo, extent room)
{
    const double zoom = fmin((double)room.width / photo.width, (double)room.height / photo.height);
    return (extent){within(llrint(photo.width * zoom), room.width), within(llrint(photo.height * zoom), room.height)};
}

/* The size to give an open input. */
static extent least_input(const query *q)
{
    if (!q->stride)
        return q->frame;
    const extent inner = zoomed(q->photo, q->frame);
    return (extent){inner.width + (q->frame.width - inner.width) % q->stride,
        inner.height + (q->frame.height - inner.height) % q->stride};
}

typedef struct { int left, top, width, height; } rectangle;

/* The part of the input that the photo fills. */
static rectangle fitted(const query *q)
{
    const tensor photo = q->photo, input = q->input;
    int width = input.width, height = input.height;
    if (q->fit == DARKNET) {
        width = within((int64_t)photo.width * input.height / photo.height, input.width);
        height = within((int64_t)photo.height * input.width / photo.width, input.height);
    } else if (q->fit == ULTRALYTICS) {
        const extent least = least_input(q); /* zooming to that could round the other side down */
        const int cut = least.width == width && least.height == height;
        const extent inner = zoomed(photo, cut ? q->frame : (extent){width, height});
        width = inner.width, height = inner.height;
    }
    return (rectangle){(input.width - width) / 2, (input.height - height) / 2, width, height};
}
