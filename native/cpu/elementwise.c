/* Runs the elementwise bytecode, one step at a time over a tile that stays in L1. */
#include "core/attributes.h"
#include "cpu/convert.h"
#include "cpu/ops.h"
#include "cpu/settings.h"
#include "cpu/tiles.h"

enum {
    L1_ELEMENTS = 8192,
    FEWEST_TILE_ELEMENTS = 512,
    TINY = 64,      /* so few need no more scratch than the stack has */
    LONG_ROW = 128, /* a call for each row costs less than gathering them */
};

/* Which part of an input was last copied into its slot. A scalar or a bias is copied only once. */
typedef struct {
    const char *data;
    int64_t rows, cols;
} staging;

/* Scratch holds the stagings, then a slot for each register, then a spare one. */
typedef struct {
    const ndv_kernels *const *kernels;
    const ndv_instruction *in;
    const ndv_bytecode *code;
    int64_t steps, slots_offset, slot_bytes;
} machine;

static ndv_matrix slot(const machine *m, const ndv_tile *tile, int64_t number, ndv_dtype dtype) {
    int64_t size = ndv_dtype_size(dtype);
    return (ndv_matrix){tile->scratch + m->slots_offset + number * m->slot_bytes, tile->cols * size,
                        size, dtype};
}

static bool is_dense(const ndv_tile *tile, const ndv_matrix *x) {
    return x->col == ndv_dtype_size(x->dtype) && (tile->rows == 1 || x->row == tile->cols * x->col);
}

static void cast(const machine *m, const ndv_tile *tile, const ndv_matrix *to,
                 const ndv_matrix *from) {
    bool flat = is_dense(tile, to) && is_dense(tile, from);
    ndv_cast_block(m->kernels, to, from, flat ? 1 : tile->rows,
                   tile->cols * (flat ? tile->rows : 1),
                   slot(m, tile, m->code->registers, NDV_FLOAT64).data);
}

/* A step can take such an operand where it is, if need be a row at a time. */
static bool is_in_reach(const ndv_tile *tile, const ndv_matrix *x) {
    return is_dense(tile, x) || (x->col == ndv_dtype_size(x->dtype) && tile->cols >= LONG_ROW);
}

static ndv_rows source_rows(const machine *m, const ndv_tile *tile, int64_t number,
                            ndv_dtype dtype) {
    ndv_matrix own = slot(m, tile, number, dtype);
    if (number >= m->in->count) return ndv_rows_of(own);
    const ndv_matrix *input = &tile->operands[number];
    if (is_in_reach(tile, input)) return ndv_rows_of(*input);
    staging *last = (staging *)tile->scratch + number;
    if (last->data != input->data || last->rows != tile->rows || last->cols != tile->cols) {
        cast(m, tile, &own, input);
        *last = (staging){input->data, tile->rows, tile->cols};
    }
    return ndv_rows_of(own);
}

static void compute(const machine *m, const ndv_tile *tile, const ndv_step *step, ndv_rows out) {
    const int64_t dense_row = tile->cols * ndv_dtype_size(step->dtype);
    bool flat = out.row == dense_row;
    ndv_rows x[3];
    for (int i = 0; i < 3; i++) {
        bool repeats = i > 0 && step->sources[i] == step->sources[0];
        x[i] = repeats ? x[0] : source_rows(m, tile, step->sources[i], step->dtype);
        flat &= x[i].row == dense_row;
    }
    const int64_t count = tile->cols * (flat ? tile->rows : 1);
    for (int64_t left = flat ? 1 : tile->rows; left > 0; left--, out.data += out.row) {
        if (step->dtype == NDV_BOOL)
            m->kernels[NDV_INT32]->combine_masks(step->code, out.data, x[0].data, x[1].data, count);
        else
            m->kernels[step->dtype]->steps[step->code](out.data, x[0].data, x[1].data, x[2].data,
                                                       count);
        for (int i = 0; i < 3; i++) x[i].data += x[i].row;
    }
}

static void run_tile(const void *context, const ndv_tile *tile) {
    const machine *m = context;
    const int operands = m->in->count;
    for (int i = 0; tile->fresh && i < operands; i++) ((staging *)tile->scratch)[i].data = NULL;

    uint8_t dtypes[NDV_MAX_REGISTERS];
    for (const ndv_step *step = m->code->steps; step < m->code->steps + m->steps; step++) {
        ndv_matrix own = slot(m, tile, step->target, step->dtype);
        const ndv_matrix *target = step->target < operands ? &tile->operands[step->target] : &own;
        if (step->code == NDV_STEP_CAST) {
            const int64_t source = step->sources[0];
            ndv_matrix from =
                source < operands ? tile->operands[source] : slot(m, tile, source, dtypes[source]);
            cast(m, tile, target, &from);
        } else {
            bool direct = is_in_reach(tile, target);
            compute(m, tile, step, ndv_rows_of(direct ? *target : own));
            if (!direct) cast(m, tile, target, &own);
        }
        dtypes[step->target] = (uint8_t)step->dtype;
    }
}

/* As many as keep the intermediate values in L1. Operands only pass through. */
static int64_t tile_elements(const machine *m) {
    if (ndv_element_count(m->in->operands) <= TINY) return TINY;
    int64_t widest = 1;
    for (int i = 0; i < m->in->count; i++) widest = max64(widest, m->in->operands[i].item_size);
    int64_t values = m->code->registers - m->in->count + 1;
    return max64((widest == 1 ? 4 : 1) * L1_ELEMENTS / values & -256, FEWEST_TILE_ELEMENTS);
}

static double step_cycles(const ndv_step *step) {
    return (ndv_is_slow_step(step->code) ? 0.5 : 0.08) * (double)ndv_dtype_size(step->dtype);
}

int ndv_cpu_elementwise(const ndv_instruction *in) {
    machine m = {ndv_current_kernels(), in, (const ndv_bytecode *)in->attributes,
                 ndv_step_count(in)};
    int64_t elements = tile_elements(&m);
    m.slots_offset = round_up(in->count * sizeof(staging), NDV_CACHE_LINE);
    m.slot_bytes = elements * sizeof(double) + NDV_CACHE_LINE; /* staggers their cache sets */
    ndv_tile_job job = {run_tile, &m, elements,
                        m.slots_offset + (m.code->registers + 1) * m.slot_bytes};
    for (int64_t i = 0; i < m.steps; i++) job.cycles_per_element += step_cycles(&m.code->steps[i]);
    return ndv_for_each_tile(&job, in->operands, in->count);
}
