static float least(float a, float b) { return a < b ? a : b; }
static float most(float a, float b) { return a > b ? a : b; }
static float area(const detection *d) { return (d->x1 - d->x0) * (d->y1 - d->y0); }

/* By intersection over union. Distance-IoU takes off a penalty for the distance between the centres. */
static inline int overlaps(const query *q, const detection *a, const detection *b)
{
    const float across = least(a->x1, b->x1) - most(a->x0, b->x0), down = least(a->y1, b->y1) - most(a->y0, b->y0);
    if (!(least(across, down) > 0))
        return 0;
    const float shared = across * down, iou = shared / (area(a) + area(b) - shared);
    if (!(iou > q->nms) || !q->distance_iou)
        return iou > q->nms;
    const float width = (float)q->photo.width, height = (float)q->photo.height;
    const float dx = (a->x0 + a->x1 - b->x0 - b->x1) / 2 / width, dy = (a->y0 + a->y1 - b->y0 - b->y1) / 2 / height;
    const float w = (most(a->x1, b->x1) - least(a->x0, b->x0)) / width;
    const float h = (most(a->y1, b->y1) - least(a->y0, b->y0)) / height;
    return iou - powf((dx * dx + dy * dy) / (w * w + h * h), q->beta) > q->nms;
}

static int suppressed(const query *q, const detection *candidate, const detection *better, const detection *end)
{
    for (; better < end && q->heads->form != RANKED; better++)
        if ((q->across_classes || better->class_id == candidate->class_id) && overlaps(q, better, candidate))
            return 1;
    return 0;
}

/* Best first, or class by class and then so. */
static int before(const detection *a, const detection *b, int by_class)
{
    if (by_class && a->class_id != b->class_id)
        return a->class_id < b->class_id;
    if (a->score != b->score)
        return a->score > b->score;
    return a->box_id != b->box_id ? a->box_id < b->box_id : a->class_id < b->class_id;
}

/* Puts `item` at or below `place`, in a heap whose root comes last in order. (qsort may allocate.) */
static void sift(detection *heap, ptrdiff_t count, ptrdiff_t place, detection item, int by_class)
{
    for (ptrdiff_t child; (child = 2 * place + 1) < count; heap[place] = heap[child], place = child) {
        child += child + 1 < count && before(&heap[child], &heap[child + 1], by_class);
        if (!before(&item, &heap[child], by_class))
            break;
    }
    heap[place] = item;
}

static void make_heap(detection *items, ptrdiff_t count, int by_class)
{
    for (ptrdiff_t place = count / 2; place-- > 0;)
        sift(items, count, place, items[place], by_class);
}

static void sort(detection *items, ptrdiff_t count, int by_class)
{
    for (make_heap(items, count, by_class); count-- > 1;) {
        const detection item = items[count];
        items[count] = items[0];
        sift(items, count, 0, item, by_class);
    }
}

/* The detections from `found` to `queue` are settled. The queue has the best candidates that come after `last`. */
typedef struct { detection *found, *queue, last; ptrdiff_t count, room; } search;

/* A full queue is a heap, whose worst waits for another round. */
static void offer(const query *q, const box *b, void *state)
{
    search *s = state;
    const float width = (float)q->photo.width, height = (float)q->photo.height;
    detection d = {b->first_class, 0, (b->x - b->w / 2) * width, (b->y - b->h / 2) * height,
        (b->x + b->w / 2) * width, (b->y + b->h / 2) * height, b->id};
    for (; d.class_id < b->end_class; d.class_id++) {
        d.score = class_score(b, d.class_id);
        if (!(d.score > q->threshold) || !before(&s->last, &d, 0) || (s->count == s->room && !before(&d, s->queue, 0))
            || suppressed(q, &d, s->found, s->queue))
            continue;
        if (s->count == s->room) {
            sift(s->queue, s->count, 0, d, 0);
        } else {
            s->queue[s->count++] = d;
            if (s->count == s->room)
                make_heap(s->queue, s->count, 0);
        }
    }
}

static void clip(detection *d, float width, float height)
{
    d->x0 = least(most(d->x0, 0), width), d->y0 = least(most(d->y0, 0), height);
    d->x1 = least(most(d->x1, 0), width), d->y1 = least(most(d->y1, 0), height);
}

/* The free part of found serves as the queue, so one round is enough unless there are more candidates than room. */
static int find_objects(const query *q, detection *found)
{
    search s = {found, found, {.score = INFINITY, .box_id = -1}, 0, 0};
    while (s.count == s.room && s.queue - found < q->capacity && s.queue - found < q->most) {
        s.count = 0, s.room = q->capacity - (s.queue - found);
        decode(q, offer, &s);
        if (s.count == s.room)
            s.last = s.queue[0];
        sort(s.queue, s.count, !q->across_classes);
        detection *rivals = s.queue, *end = s.queue;
        for (const detection *next = s.queue; next < s.queue + s.count; next++) {
            if (!q->across_classes && next->class_id != rivals->class_id)
                rivals = end;
            if (!suppressed(q, next, rivals, end))
                *end++ = *next;
        }
        sort(s.queue, end - s.queue, 0);
        s.queue = end;
    }
    const int count = s.queue - found < q->most ? (int)(s.queue - found) : q->most;
    for (int i = 0; q->fit == ULTRALYTICS && i < count; i++)
        clip(&found[i], (float)q->photo.width, (float)q->photo.height);
    return count;
}
