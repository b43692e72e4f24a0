/* ---------------------------------------------------------------------------------------------------------------
 * top_k_1x100_heap
 * a heap of the best 100
 *
 * A heap holds the best values so far, with the worst of them on top. The row is compared with that one a vector at a
 * time, and few values get past it.
 * ------------------------------------------------------------------------------------------------------------- */

#define LENGTH 8400                /* values in a row */
#define AXIS_STEP 1                /* floats between them */
#define COUNT 100                  /* values to select */
#define RANK_STEP 1                /* between their positions in the result */

/* A number that is larger for a larger value, for NaN, and among equals for an earlier position. */
INLINE uint64_t key_of(float value, ptrdiff_t position)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t size = bits & 0x7fffffffu;
    const uint32_t rank = size > 0x7f800000u ? 0xffffffffu : bits >> 31 ? 0x80000000u - size : 0x80000000u + size;
    return (uint64_t)rank << 32 | ~(uint32_t)position;
}

/* Replaces the smallest of count keys. heap[count] is no smaller than any of them. */
static inline void replace_top(uint64_t *heap, ptrdiff_t count, uint64_t key)
{
    ptrdiff_t hole = 0;
    for (ptrdiff_t child = 1; child < count; child = 2 * hole + 1) {
        child += heap[child + 1] < heap[child];
        if (key <= heap[child])
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = key;
}

static void row(const float *x, int32_t *y, float *scratch)
{
    uint64_t *heap = (uint64_t *)scratch;
    memset(heap, 0, COUNT * sizeof *heap);
    heap[COUNT] = UINT64_MAX;
    float worst = NAN; /* which lets every value past, until the heap is full */
    for (ptrdiff_t first = 0; first < LENGTH; first += LANES) {
        const int lanes = lane_count(LENGTH - first);
        const float *part = x + first * AXIS_STEP;
        const vec values = lanes == LANES ? vec_load_spaced(part, AXIS_STEP, LANES) : vec_splat(NAN);
        const vec_mask beaten = mask_or(vec_greater(vec_splat(worst), values), vec_equal(vec_splat(worst), values));
        for (unsigned left = ~mask_bits(beaten) & ((1u << lanes) - 1); left; left &= left - 1) {
            const ptrdiff_t i = first + __builtin_ctz(left);
            const uint64_t key = key_of(x[i * AXIS_STEP], i);
            if (key > heap[0]) {
                replace_top(heap, COUNT, key);
                worst = heap[0] ? x[(ptrdiff_t)~(uint32_t)heap[0] * AXIS_STEP] : NAN;
            }
        }
    }
    for (ptrdiff_t last = COUNT - 1; last >= 0; last--) {
        const uint64_t key = heap[last];
        y[last * RANK_STEP] = (int32_t)~(uint32_t)heap[0];
        heap[last] = UINT64_MAX;
        replace_top(heap, last, key);
    }
}

STEP void top_k_1x100_heap(const float *x, int32_t *y, float *scratch, range units)
{
    const ptrdiff_t length = 1, grain = 1;
    span s;
    if (take_span(&units, length, grain, &s))
        for (ptrdiff_t i0 = s.first; i0 < s.last; i0++)
            row(x + i0, y + i0, scratch);
}

