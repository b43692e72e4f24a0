/* ---------------------------------------------------------------------------------------------------------------
 * recurrent_1x40x2x32
 * tiles of 1x48
 *
 * At each step, each stage multiplies one state by its matrix to get its gates, and then updates every state. The
 * states
 * are kept in the result, so a step reads those that the one before wrote.
 * ------------------------------------------------------------------------------------------------------------- */

#define BATCH 1                    /* sequences */
#define LENGTH 40                  /* steps in a sequence */
#define WIDTH 32                   /* floats in a state, a gate or an input */
#define MR 1                       /* sequences that run together */
#define VECTORS 6                  /* in a panel of a matrix */
#define GATE_ROW 144               /* floats for one sequence's gates */
#define IN_SEQUENCE 0              /* floats between sequences */
#define IN_TIME 128                /* between their steps */
#define IN_VECTOR 32               /* between a step's inputs */
#define FIRST_SEQUENCE 0           /* floats between sequences' first states */
#define FIRST_STATE 32             /* between the states of one */
#define OUT_SEQUENCE 0             /* floats between sequences' results */
#define OUT_TIME 64                /* between their steps */
#define OUT_STATE 32               /* between a step's states */

/* Cuts a matrix into panels. Each has its bias, and then a row for each float of the state. */
static void pack_matrix(const float *matrix, ptrdiff_t columns, float *packed)
{
    for (ptrdiff_t first = 0; first < columns; first += VECTORS * LANES)
        for (ptrdiff_t row = 0; row <= WIDTH; row++)
            for (ptrdiff_t column = first; column < first + VECTORS * LANES; column++)
                *packed++ = column < columns ? matrix[row * columns + column] : 0;
}

static void recurrent_1x40x2x32_pack(const float *matrix0, float *packed)
{
    pack_matrix(matrix0, 4 * WIDTH, packed);
}

/* The gates of count sequences, whose states lie stride apart. Spare rows of the tile repeat the last. */
static void multiply(const float *state, ptrdiff_t stride, ptrdiff_t count, const float *w, ptrdiff_t columns,
    float *gates)
{
    const float *rows[MR];
    UNROLL for (int r = 0; r < MR; r++)
        rows[r] = state + lesser(r, count - 1) * stride;
    for (ptrdiff_t first = 0; first < columns; first += VECTORS * LANES) {
        vec acc[MR][VECTORS];
        UNROLL for (int r = 0; r < MR; r++)
            UNROLL for (int j = 0; j < VECTORS; j++)
                acc[r][j] = vec_load(w + j * LANES);
        w += VECTORS * LANES;
        for (ptrdiff_t i = 0; i < WIDTH; i++, w += VECTORS * LANES)
            UNROLL for (int r = 0; r < MR; r++)
                UNROLL for (int j = 0; j < VECTORS; j++)
                    acc[r][j] = vec_fma(vec_splat(rows[r][i]), vec_load(w + j * LANES), acc[r][j]);
        UNROLL for (int r = 0; r < MR; r++)
            UNROLL for (int j = 0; j < VECTORS; j++)
                vec_store(gates + r * GATE_ROW + first + j * LANES, acc[r][j]);
    }
}

INLINE vec stage0_state0(const vec *v)
{
    const vec t0 = vec_mul(vec_sigmoid(vec_add(v[3], v[7])), v[1]);
    const vec t1 = vec_mul(vec_sigmoid(vec_add(v[2], v[6])), vec_tanh(vec_add(v[5], v[9])));
    return vec_mul(vec_sigmoid(vec_add(v[4], v[8])), vec_tanh(vec_add(t0, t1)));
}

INLINE vec stage0_state1(const vec *v)
{
    const vec t0 = vec_mul(vec_sigmoid(vec_add(v[3], v[7])), v[1]);
    const vec t1 = vec_mul(vec_sigmoid(vec_add(v[2], v[6])), vec_tanh(vec_add(v[5], v[9])));
    return vec_add(t0, t1);
}

/* Updates some lanes of one sequence's states. The old ones lie stride apart. */
INLINE void stage0(const float *old, ptrdiff_t stride, const float *x, const float *gates, float *y, int lanes)
{
    vec v[10];
    UNROLL for (int j = 0; j < 2; j++)
        v[j] = vec_load_n(old + j * stride, lanes);
    UNROLL for (int j = 0; j < 4; j++)
        v[2 + j] = vec_load_n(x + j * IN_VECTOR, lanes);
    UNROLL for (int j = 0; j < 4; j++)
        v[6 + j] = vec_load_n(gates + j * WIDTH, lanes);
    const vec updated[] = {stage0_state0(v), stage0_state1(v)};
    UNROLL for (int j = 0; j < 2; j++)
        vec_store_n(y + j * OUT_STATE, updated[j], lanes);
}

STEP void recurrent_1x40x2x32(const float *x, const float *first, float *y, const float *packed, float *scratch,
    range units)
{
    for (ptrdiff_t n = units.first * MR; n < units.last * MR; n += MR) {
        const ptrdiff_t count = lesser(MR, BATCH - n);
        const float *old = first + n * FIRST_SEQUENCE;
        ptrdiff_t old_sequence = FIRST_SEQUENCE, old_state = FIRST_STATE;
        for (ptrdiff_t t = 0; t < LENGTH; t++) {
            const float *in = x + n * IN_SEQUENCE + t * IN_TIME;
            float *out = y + n * OUT_SEQUENCE + t * OUT_TIME;
            multiply(old, old_sequence, count, packed, 4 * WIDTH, scratch);
            for (ptrdiff_t r = 0; r < count; r++) {
                ptrdiff_t i = 0;
                for (; i + LANES <= WIDTH; i += LANES)
                    stage0(old + r * old_sequence + i, old_state, in + r * IN_SEQUENCE + i, scratch + r * GATE_ROW + i,
                        out + r * OUT_SEQUENCE + i, LANES);
                if (i < WIDTH)
                    stage0(old + r * old_sequence + i, old_state, in + r * IN_SEQUENCE + i, scratch + r * GATE_ROW + i,
                        out + r * OUT_SEQUENCE + i, WIDTH % LANES);
            }
            old = out, old_sequence = OUT_SEQUENCE, old_state = OUT_STATE;
        }
    }
}

