/* What lg.Detector calls. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct { int class_id; float score, x0, y0, x1, y1; int box_id; } detection;

#include "query.c"
#include "resizing.c"
#include "decoding.c"
#include "suppression.c"

static void count_box(const query *q, const box *b, void *count) { (void)q, (void)b, ++*(int *)count; }

static void write_row(const query *q, const box *b, void *cursor)
{
    float **next = cursor, *row = *next;
    *row++ = b->x, *row++ = b->y, *row++ = b->w, *row++ = b->h, *row++ = b->objectness;
    for (int k = 0; k < q->heads->classes; k++) {
        const float score = k >= b->first_class && k < b->end_class ? class_score(b, k) : 0;
        *row++ = score > q->threshold ? score : 0;
    }
    *next = row;
}

int input_size(const query *q, extent *size) { return *size = least_input(q), 0; }
int prepare(const query *q, void *input) { return fit_photo(q, input), 0; }
int count(const query *q, int *boxes) { return decode(q, count_box, boxes), 0; }
int candidates(const query *q, float *rows) { return decode(q, write_row, &rows), 0; }
int objects(const query *q, detection *found) { return find_objects(q, found); }
