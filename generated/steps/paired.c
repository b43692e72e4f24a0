/* ---------------------------------------------------------------------------------------------------------------
 * conv1x1_1x256x28x28_paired
 * paired inner products, tiles of 7 pixels, units of 196
 *
 * AMD's cores can add while their multipliers are busy, so this trades a multiplication for two additions:
 *
 *     a0 * w0 + a1 * w1 = (a0 + w1) * (a1 + w0) - a0 * a1 - w0 * w1
 *
 * The last two terms are summed once for each pixel and each filter. Inputs and weights are first scaled to about 1,
 * and a tile is summed plainly unless its outputs are known to be large enough to bear the rounding error.
 * ------------------------------------------------------------------------------------------------------------- */

#define IN_C 256                   /* channels of the input */
#define IN_IMAGE 0                 /* elements between images of the input, which has just one */
#define IN_CHANNEL 1               /* elements between channels of the input */
#define IN_ROW 7168                /* elements between rows of the input */
#define IN_PIXEL 256               /* elements between pixels of the input */
#define OUT_C 256                  /* channels of the output */
#define OUT_H 28                   /* rows of the output */
#define OUT_W 28                   /* columns of the output */
#define OUT_IMAGE 0                /* elements between images of the output, which has just one */
#define OUT_CHANNEL 1              /* elements between channels of the output */
#define OUT_ROW 7168               /* elements between rows of the output */
#define OUT_PIXEL 256              /* elements between pixels of the output */
#define STRIDE_H 1
#define STRIDE_W 1
#define TILE 7                     /* pixels in a tile */
#define UNIT 196                   /* pixels in a unit */
#define UNIT_TILES 28              /* tiles in a unit */
#define SPAN 784                   /* pixels that are cut into units together */
#define SPAN_UNITS 4               /* units in a span */
#define PART_UNITS 4               /* units for one part of the panels */
#define PANELS 6                   /* panels of output channels */
#define WIDE_PANELS 4              /* panels that have three vectors */
#define PAIRS 128                  /* channel k pairs with channel k + PAIRS */
#define HALF 128                   /* floats between the halves of a scaled pixel */
#define PITCH 272                  /* floats between scaled pixels */
#define DEPTH 260                  /* rows in a packed panel */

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

/* A panel has three vectors of output channels, or two. All but its last vector can be paired. */
typedef struct { ptrdiff_t oc, width; } panel;

INLINE panel panel_at(ptrdiff_t index)
{
    return (panel){(2 * index + lesser(index, WIDE_PANELS)) * LANES, (index < WIDE_PANELS ? 3 : 2) * LANES};
}

/* The size of output, in units of risk, beside which a paired sum's error is under half of what is promised. */
static const float least_output = 2 * PAIRED_ERROR * IN_C / LAYER_TOLERANCE;

/* A panel's rows: bias, level, cross sum and the least size of output that allows pairing; then the scaled weights. */
static void conv1x1_1x256x28x28_paired_pack(const float *weight, const float *bias, float *packed)
{
    memset(packed, 0, (OUT_C + LANES - 1) / LANES * LANES * DEPTH * sizeof(float));
    for (ptrdiff_t index = 0; index < PANELS; index++) {
        const panel panel = panel_at(index);
        for (ptrdiff_t oc = panel.oc; oc < lesser(OUT_C, panel.oc + panel.width); oc++) {
            float scaled[2 * HALF], *column = packed + panel.oc * DEPTH + (oc - panel.oc);
            const float *row = weight + oc * IN_C;
            const paired_row filter = prepare_pairs(row, IN_C, mean_square_of(row, IN_C), PAIRS, scaled, HALF);
            column[0] = bias ? bias[oc] : 0;
            column[1 * panel.width] = filter.level;
            column[2 * panel.width] = filter.cross;
            column[3 * panel.width] = filter.risk * least_output;
            if (filter.level == LEAST_LEVEL) { /* a dead filter must not keep its panel from pairing */
                const float norm = traits_of(row, IN_C, 1).norm;
                column[1 * panel.width] = norm > 0 ? LEAST_LEVEL : 0;
                column[3 * panel.width] = norm > 0 ? LEAST_LEVEL * 0x1p10f * least_output : 0;
            }
            for (ptrdiff_t k = 0; k < PAIRS; k++) {
                column[(4 + 2 * k) * panel.width] = scaled[k];
                column[(5 + 2 * k) * panel.width] = scaled[HALF + k];
            }
        }
    }
}

typedef struct { paired_row row; cursor out; } pixel;

/* TILE pixels by one panel, whose first paired vectors use pairing. Without any, it raises peaks to its outputs'
 * size. */
INLINE void register_tile(int vectors, int paired, const float *x, const pixel *pixels, const float *w, ptrdiff_t oc,
    vec *peaks)
{
    const ptrdiff_t width = vectors * LANES;
    vec acc[7][3];
    UNROLL for (int s = 0; s < TILE; s++)
        UNROLL for (int v = 0; v < vectors; v++)
            acc[s][v] = v < paired ? vec_sub(vec_splat(-pixels[s].row.cross), vec_load(w + 2 * width + v * LANES))
                : vec_zero();
    for (ptrdiff_t k = 0; k < PAIRS; k++) {
        vec w0[3], w1[3];
        UNROLL for (int v = 0; v < vectors; v++) {
            w0[v] = vec_load(w + (4 + 2 * k) * width + v * LANES);
            w1[v] = vec_load(w + (5 + 2 * k) * width + v * LANES);
        }
        UNROLL for (int s = 0; s < TILE; s++) {
            const vec a0 = vec_splat(x[s * PITCH + k]), a1 = vec_splat(x[s * PITCH + HALF + k]);
            UNROLL for (int v = paired; v < vectors; v++)
                acc[s][v] = vec_accumulate(a1, w1[v], vec_accumulate(a0, w0[v], acc[s][v]));
            UNROLL for (int v = 0; v < paired; v++)
                acc[s][v] = vec_accumulate(vec_add(a0, w1[v]), vec_add(a1, w0[v]), acc[s][v]);
        }
    }
    UNROLL for (int s = 0; s < TILE; s++)
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec level = vec_mul(vec_splat(pixels[s].row.level), vec_load(w + width + v * LANES));
            const vec sum = vec_fma(acc[s][v], level, vec_load(w + v * LANES));
            if (!paired && v < vectors - 1)
                peaks[v] = vec_larger(peaks[v], vec_abs(sum));
            finish(pixels[s].out, oc + v * LANES, 0, 0, sum, LANES);
        }
}

/* Where terms cancel, a plain sum errs as much as a paired one. So the sum of their sizes also says what is
 * bearable. */
INLINE void raise_to_term_sizes(int vectors, const float *x, float level, const float *w, vec *peaks)
{
    const ptrdiff_t width = vectors * LANES;
    UNROLL for (int v = 0; v < vectors - 1; v++) {
        vec first = vec_zero(), second = vec_zero();
        for (ptrdiff_t k = 0; k < PAIRS; k++) {
            first = vec_add(first, vec_abs(vec_mul(vec_splat(x[k]), vec_load(w + (4 + 2 * k) * width + v * LANES))));
            second = vec_add(second, vec_abs(vec_mul(vec_splat(x[HALF + k]),
                vec_load(w + (5 + 2 * k) * width + v * LANES))));
        }
        const vec scale = vec_mul(vec_splat(level * (CANCELLING_TOLERANCE / LAYER_TOLERANCE)),
            vec_load(w + width + v * LANES));
        peaks[v] = vec_larger(peaks[v], vec_mul(vec_add(first, second), scale));
    }
}

/* Whether every channel that would be paired is large enough to bear the error of a tile with this risk. */
INLINE int bearable(int vectors, float risk, const float *w, const vec *peaks)
{
    int result = risk < INFINITY;
    UNROLL for (int v = 0; v < vectors - 1; v++) {
        const vec least = vec_mul(vec_splat(risk), vec_load(w + (3 * vectors + v) * LANES));
        result &= !mask_any(vec_greater(least, peaks[v])) && vec_all_finite(peaks[v]);
    }
    return result;
}

/* Every tile of a unit by one panel. A tile is paired once earlier ones have shown each channel to be large enough. */
INLINE void sweep(int vectors, const float *scaled, const pixel *pixels, const float *risks, ptrdiff_t tiles,
    const float *w, ptrdiff_t oc)
{
    vec peaks[2] = {vec_zero(), vec_zero()};
    for (ptrdiff_t t = 0; t < tiles; t++) {
        if (t == 1 && risks[t] < INFINITY && !bearable(vectors, risks[t], w, peaks))
            raise_to_term_sizes(vectors, scaled + TILE * PITCH, pixels[TILE].row.level, w, peaks);
        const float *x = scaled + t * TILE * PITCH;
        if (bearable(vectors, risks[t], w, peaks))
            register_tile(vectors, vectors - 1, x, pixels + t * TILE, w, oc, peaks);
        else
            register_tile(vectors, 0, x, pixels + t * TILE, w, oc, peaks);
    }
}

/* What an output pixel reads. Pixels are numbered row by row, image after image. */
INLINE const float *input_at(const float *x, size_t index)
{
    const ptrdiff_t n = index / OUT_W / OUT_H, oy = index / OUT_W % OUT_H, ox = index % OUT_W;
    return displaced(x, n * IN_IMAGE + oy * STRIDE_H * IN_ROW + ox * STRIDE_W * IN_PIXEL);
}

/* Scales the inputs of TILE pixels from first, repeating last if they run out. Returns their greatest risk. */
INLINE float prepare_tile(const float *x, cursor result, size_t first, size_t last, pixel *pixels, float *scaled)
{
    const float *inputs[TILE];
    float mean_squares[TILE], risk = has_spare_adders() ? 0 : INFINITY;
    for (int p = 0; p < TILE; p++) {
        const size_t index = lesser(first + p, last);
        inputs[p] = input_at(x, index);
        mean_squares[p] = mean_square_of(inputs[p], IN_C);
        pixels[p].out = move(result, index / OUT_W / OUT_H, 0, index / OUT_W % OUT_H, index % OUT_W);
    }
    for (int p = 0; p < TILE; p++) {
        pixels[p].row = prepare_pairs(inputs[p], IN_C, mean_squares[p], PAIRS, scaled + p * PITCH, HALF);
        risk = pixels[p].row.risk > risk ? pixels[p].row.risk : risk;
    }
    return risk;
}

/* A unit is UNIT pixels. */
STEP void conv1x1_1x256x28x28_paired(const float *x, float *y, const float *packed, float *scratch, range units)
{
    for (size_t unit = units.first; unit < (size_t)units.last; unit++) {
        const size_t span = unit % PART_UNITS / SPAN_UNITS;
        const size_t start = unit % SPAN_UNITS * UNIT;
        const ptrdiff_t count = lesser(UNIT, SPAN - start);
        const ptrdiff_t tiles = (count + TILE - 1) / TILE;
        pixel pixels[UNIT_TILES * TILE];
        float risks[UNIT_TILES];
        for (ptrdiff_t t = 0; t < tiles; t++) {
            const size_t first = span * SPAN + start;
            risks[t] = prepare_tile(x, (cursor){y}, first + t * TILE, first + count - 1,
                pixels + t * TILE, scratch + t * TILE * PITCH);
        }
        for (ptrdiff_t index = 0; index < PANELS; index++) {
            const panel panel = panel_at(index);
            if (index < WIDE_PANELS)
                sweep(3, scratch, pixels, risks, tiles, packed + panel.oc * DEPTH, panel.oc);
            else
                sweep(2, scratch, pixels, risks, tiles, packed + panel.oc * DEPTH, panel.oc);
        }
    }
}

