/* ---------------------------------------------------------------------------------------------------------------
 * conv1x1_1x128x28x28_scaled
 * 16-bit products, tiles of 6 pixels by 16 channels, units of 132
 *
 * Each output pixel's window is scaled to 16-bit integers on its own, and so is each filter. Their sums of products
 * are exact. A window that cannot be scaled, such as one with an infinity, is summed in float32.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 64                    /* channels of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 1792                /* elements between rows of the input */
#define IN_PIXEL 64                /* elements between pixels of the input */
#define OUT_C 128                  /* channels of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 0                  /* elements between rows of the output, which has just one */
#define OUT_PIXEL 128              /* elements between pixels of the output */
#define TILE 6                     /* pixels in a tile */
#define UNIT 132                   /* pixels in a unit */
#define SPAN 784                   /* output pixels that lie evenly apart */
#define SPAN_UNITS 6               /* units in a span */
#define PART_UNITS 6               /* units for one part of the panels */
#define PANELS 8                   /* panels of output channels */
#define TERMS 64                   /* of a window that are scaled as one row */
#define PAIRED 0                   /* whether two products share a multiplication */
#define STEPS 32                   /* of a register tile, for one sum */
#define HALF 32                    /* words between the halves of a paired row */
#define PITCH 32                   /* words between scaled rows */
#define SCALED_ROWS 34             /* rows that scaled filters take in a panel */
#define INPUT_STEP 64              /* floats between the inputs of a span's pixels */
#define BATCH 44                   /* windows that are scaled together */
#define VECTORS 2                  /* of output channels in a panel */
#define SIGN_ROWS 4                /* rows of signs for a chunk */
#define SIGNS_START 4480           /* where the weights' signs are packed */
#define FILTER 64                  /* weights in a filter */
#define CHUNKS 1                   /* such rows in a window */
#define PANEL_ROWS 35              /* rows in a packed panel */
#define LEVELS 4416                /* where the rows' levels start in scratch */
#define CROSSES 4576               /* where the rows' cross sums start in scratch */
#define CHUNK_PITCH 4736           /* floats between the rows of two chunks, in scratch */

/* A position in the output. */
typedef struct { float *y; } cursor;

INLINE cursor move(cursor at, ptrdiff_t n, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox)
{
    at.y += n * OUT_IMAGE + oc * OUT_CHANNEL + oy * OUT_ROW + ox * OUT_PIXEL;
    return at;
}

/* Stores the first lanes of a finished vector, that far from the cursor. */
INLINE void finish(cursor at, ptrdiff_t oc, ptrdiff_t oy, ptrdiff_t ox, vec sum, int lanes)
{
    at = move(at, 0, oc, oy, ox);
    vec_store_n(at.y, sum, lanes);
}

typedef struct { ptrdiff_t oc, width; } panel;

INLINE panel panel_at(ptrdiff_t index)
{
    return (panel){index * VECTORS * LANES, VECTORS * LANES};
}

INLINE ptrdiff_t halves_at(panel panel, ptrdiff_t chunk) { return (1 + chunk * SCALED_ROWS) * panel.width; }
INLINE ptrdiff_t signs_at(panel panel, ptrdiff_t chunk)
{
    return SIGNS_START + (panel.oc * CHUNKS + chunk * panel.width) * SIGN_ROWS;
}

/* A window's terms go by tap, then by channel. */
static inline void load_term(const float *filters, ptrdiff_t count, ptrdiff_t term, vec *values)
{
    *values = vec_load_every(filters + term % IN_C * (FILTER / IN_C) + term / IN_C, FILTER,
        vec_lanes(0, lane_count(count)), vec_zero());
}

/* Each panel has a row of biases and then its scaled filters, chunk by chunk. After all panels come the weights'
 * signs. */
static void conv1x1_1x128x28x28_scaled_pack(const float *weight, const float *bias, float *packed)
{
    for (ptrdiff_t index = 0; index < PANELS; index++) {
        const panel panel = panel_at(index);
        float *w = packed + panel.oc * PANEL_ROWS;
        pack_row(w, panel.width, bias ? bias + panel.oc : NULL, lesser(panel.width, OUT_C - panel.oc), 1);
        const ptrdiff_t chunk = 0;
        for (ptrdiff_t v = 0; v < panel.width / LANES; v++) {
            const ptrdiff_t oc = panel.oc + v * LANES;
            scale_filters(load_term, weight + oc * FILTER, OUT_C - oc, 1, chunk * TERMS, TERMS, PAIRED, (int32_t *)w
                + halves_at(panel, chunk) + v * LANES, panel.width, 0);
            pack_signs(load_term, weight + oc * FILTER, OUT_C - oc, chunk * TERMS, TERMS, (int32_t *)packed
                + signs_at(panel, chunk) + v * LANES, panel.width);
        }
    }
}

/* The terms of an output pixel. Pixels are numbered span after span. */
INLINE const float *window_at(const float *x, size_t span, size_t pixel)
{
    return displaced(x, span * IN_IMAGE + pixel * INPUT_STEP);
}

/* Scales the windows of BATCH pixels from first, repeating last if they run out. Returns those that could not be. */
static inline uint64_t scale_batch(const float *x, size_t span, size_t first, size_t last, ptrdiff_t row,
    float *scratch)
{
    const float *rows[BATCH];
    for (int i = 0; i < BATCH; i++)
        rows[i] = window_at(x, span, lesser(first + i, last));
    return scale_rows(rows, BATCH, TERMS, PAIRED, (int32_t *)scratch + row * PITCH, PITCH, scratch + LEVELS + row,
        (int32_t *)scratch + CROSSES + row);
}

/* TILE pixels by one panel, of which `count` are stored. */
INLINE void register_tile(int vectors, const int32_t *x, const float *levels, const float *bias, ptrdiff_t oc,
    cursor out,
    ptrdiff_t count)
{
    const int32_t *w = (const int32_t *)bias + vectors * LANES;
    ivec acc[6][2];
    UNROLL for (int s = 0; s < TILE; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = ivec_zero();
    const int has_fused = has_fused_dot();
    UNROLL for (int fused = 0; fused < 2; fused++) /* one loop for each kind of CPU */
        if (fused == has_fused)
            for (ptrdiff_t k = 0; k < STEPS; k++) {
                ivec row[2];
                UNROLL for (int v = 0; v < vectors; v++)
                    row[v] = ivec_load(w + (2 + k) * vectors * LANES + v * LANES);
                UNROLL for (int s = 0; s < TILE; s++)
                    UNROLL for (int v = 0; v < vectors; v++)
                        acc[s][v] = halves_dot(ivec_splat(x[s * PITCH + k]), row[v], acc[s][v], fused);
            }
    UNROLL for (int s = 0; s < TILE; s++)
        UNROLL for (int v = 0; v < vectors; v++) {
            if (s == 0 || s < count)
                finish(out, oc + v * LANES, 0, s,
                    vec_fma(vec_mul(vec_of_ints(acc[s][v]), vec_splat(levels[s])), (vec)ivec_load(w + v * LANES),
                    vec_load(bias + v * LANES)), LANES);
        }
}

/* Every tile of a unit by one panel. A tile needs every register, and compilers spill some among other work. */
static __attribute__((noinline)) void sweep(const float *scratch, const float *w, ptrdiff_t oc, cursor out,
    ptrdiff_t count)
{
    const int vectors = VECTORS;
    for (ptrdiff_t p = 0; p < count; p += TILE) {
        const cursor at = move(out, 0, 0, 0, p);
        register_tile(vectors, (const int32_t *)scratch + p * PITCH, scratch + LEVELS + p, w, oc, at,
            count - p);
    }
}

/* One pixel in float32, if some chunk has a level of zero and is not all zeros. */
static __attribute__((noinline)) void unscaled(const float *window, const float *levels, const float *packed,
    range panels, cursor out)
{
    int scaled = 1;
    const ptrdiff_t chunk = 0;
    scaled &= levels[chunk * CHUNK_PITCH] != 0 || only_zeros(window + chunk * TERMS, TERMS);
    if (scaled)
        return;
    for (ptrdiff_t index = panels.first; index < panels.last; index++) {
        const panel panel = panel_at(index);
        const float *w = packed + panel.oc * PANEL_ROWS;
        for (ptrdiff_t c = 0; c < panel.width; c += LANES) {
            vec sum = vec_zero();
            const ptrdiff_t chunk = 0;
            sum = vec_add(sum, unscaled_sum(window + chunk * TERMS, TERMS, PAIRED, (const int32_t *)w
                + halves_at(panel, chunk) + c, (const int32_t *)packed + signs_at(panel, chunk) + c, panel.width));
            finish(out, panel.oc + c, 0, 0, vec_add(sum, vec_load(w + c)), LANES);
        }
    }
}

/* A unit is UNIT pixels. */
STEP void conv1x1_1x128x28x28_scaled(const float *x, float *y, const float *packed, float *scratch, range units)
{
    for (size_t unit = units.first; unit < (size_t)units.last; unit++) {
        const ptrdiff_t span = unit % PART_UNITS / SPAN_UNITS;
        const ptrdiff_t first = unit % SPAN_UNITS * UNIT;
        const ptrdiff_t count = lesser(UNIT, SPAN - first);
        const range panels = {0, PANELS};
        const cursor out = move((cursor){y}, span, 0, 0, first);
        uint64_t unscalable = 0;
        for (ptrdiff_t p = 0; p < count; p += BATCH)
            unscalable |= scale_batch(x, span, first + p, first + count - 1, p, scratch);
        for (ptrdiff_t index = panels.first; index < panels.last; index++) {
            const ptrdiff_t oc = panel_at(index).oc;
            sweep(scratch, packed + oc * PANEL_ROWS, oc, out, count);
        }
        for (ptrdiff_t p = 0; unscalable && p < count; p++) {
            int suspect = 0;
            const ptrdiff_t chunk = 0;
            suspect |= scratch[chunk * CHUNK_PITCH + LEVELS + p] == 0;
            if (suspect)
                unscaled(window_at(x, span, first + p), scratch + LEVELS + p, packed, panels, move(out, 0, 0, 0, p));
        }
    }
}

