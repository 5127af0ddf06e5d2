/* Runs the elementwise bytecode, one step at a time over a tile that stays in L1. */
#include "core/attributes.h"
#include "cpu/loops/convert.h"
#include "cpu/loops/tiles.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

enum {
    L1_ELEMENTS = 8192,
    FEWEST_TILE_ELEMENTS = 512,
    ROW_QUANTUM = 32,             /* a step takes about this many elements of a row at a time */
    SHORTEST_UNCACHED_ROW = 1024, /* so that few lines are written in part */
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
    bool nontemporal;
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
    ndv_cast_block(m->kernels, to, from, tile->rows, tile->cols,
                   slot(m, tile, m->code->registers, NDV_FLOAT64).data);
}

/* Rows that would waste much of their last quantum are better gathered into one. */
static bool has_long_rows(const ndv_tile *tile) {
    return tile->rows == 1 || (-tile->cols & (ROW_QUANTUM - 1)) <= tile->cols / 4;
}

/* A step can take such an operand where it is. */
static bool is_in_reach(const ndv_tile *tile, const ndv_matrix *x) {
    return is_dense(tile, x) || (x->col == ndv_dtype_size(x->dtype) && has_long_rows(tile));
}

/* Halves are widened on the way, since that is how they are gathered. */
static ndv_matrix staged(const machine *m, const ndv_tile *tile, int64_t number) {
    const ndv_matrix *input = &tile->operands[number];
    ndv_matrix own = slot(m, tile, number, ndv_is_half(input->dtype) ? NDV_FLOAT32 : input->dtype);
    staging *last = (staging *)tile->scratch + number;
    if (last->data != input->data || last->rows != tile->rows || last->cols != tile->cols) {
        cast(m, tile, &own, input);
        *last = (staging){input->data, tile->rows, tile->cols};
    }
    return own;
}

/* An input with one value for each row needs only that value, as a lane. */
static ndv_matrix column(const machine *m, const ndv_tile *tile, int64_t number) {
    const ndv_matrix *input = &tile->operands[number];
    if (!ndv_is_half(input->dtype)) return *input;
    ndv_matrix own = slot(m, tile, number, NDV_FLOAT32), across = ndv_transposed(*input);
    m->kernels[NDV_FLOAT32]->load(ndv_rows_of(own), &across, 1, input->row ? tile->rows : 1);
    ((staging *)tile->scratch)[number].data = NULL;
    return (ndv_matrix){own.data, input->row ? own.col : 0, 0, own.dtype};
}

static ndv_matrix source(const machine *m, const ndv_tile *tile, int64_t number, ndv_dtype dtype) {
    if (number >= m->in->count) return slot(m, tile, number, dtype);
    const ndv_matrix *input = &tile->operands[number];
    if (input->col == 0 && dtype != NDV_BOOL && (input->row == 0 || has_long_rows(tile)))
        return column(m, tile, number);
    /* A short row that every tile repeats is better staged, once. */
    bool repeats = input->row == 0 && tile->rows > 1 && tile->cols < NDV_LONG_ROW;
    return is_in_reach(tile, input) && !repeats ? *input : staged(m, tile, number);
}

static void compute(const machine *m, const ndv_tile *tile, const ndv_step *step, ndv_matrix out,
                    bool nontemporal) {
    ndv_step_tile t;
    t.out = out, t.rows = tile->rows, t.cols = tile->cols;
    bool flat = out.row == tile->cols * out.col;
    for (int i = 0; i < 3; i++) {
        bool is_first = i > 0 && step->sources[i] == step->sources[0];
        t.sources[i] = is_first ? t.sources[0] : source(m, tile, step->sources[i], step->dtype);
        flat &= t.sources[i].row == tile->cols * t.sources[i].col;
    }
    if (flat) t.cols *= t.rows, t.rows = 1;
    t.nontemporal = nontemporal && t.cols >= SHORTEST_UNCACHED_ROW;
    if (step->dtype == NDV_BOOL)
        m->kernels[NDV_INT32]->combine_masks(step->code, &t);
    else
        m->kernels[ndv_arithmetic_type(step->dtype)]->steps[step->code](&t);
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
            const int64_t number = step->sources[0];
            ndv_matrix from =
                number < operands ? tile->operands[number] : slot(m, tile, number, dtypes[number]);
            cast(m, tile, target, &from);
        } else {
            bool direct = is_in_reach(tile, target);
            if (!direct && ndv_is_half(own.dtype)) own = slot(m, tile, step->target, NDV_FLOAT32);
            compute(m, tile, step, direct ? *target : own,
                    m->nontemporal && direct && step->target == 0);
            if (!direct) cast(m, tile, target, &own);
        }
        dtypes[step->target] = (uint8_t)step->dtype;
    }
}

/* As many as keep the intermediate values in L1. Operands only pass through. */
static int64_t tile_elements(const machine *m, int64_t elements) {
    if (elements <= NDV_TINY_TILE) return NDV_TINY_TILE; /* whose scratch fits on the stack */
    int64_t widest = 1;
    for (int i = 0; i < m->in->count; i++) widest = max64(widest, m->in->operands[i].item_size);
    int64_t values = m->code->registers - m->in->count + 1;
    return max64((widest == 1 ? 4 : 1) * L1_ELEMENTS / values & -256, FEWEST_TILE_ELEMENTS);
}

/* Whether to write the first output past the cache. If it is also read, it is there anyway. */
static bool should_bypass_cache(const ndv_instruction *in, int64_t elements) {
    const ndv_tensor *out = in->operands;
    const bool could_stay = elements * out->item_size < NDV_NONTEMPORAL_FROM_BYTES / 3;
    if (could_stay || out->item_size < 4) return false; /* only lanes are written so */
    int64_t moved = 0, shape[NDV_MAX_RANK], strides[NDV_MAX_RANK];
    for (const ndv_tensor *x = out; x < out + in->count; x++) {
        if (x != out && x->data == out->data) return false;
        moved += ndv_dense_layout(x, shape, strides);
    }
    bool aligned = (uintptr_t)out->data % out->item_size == 0;
    for (int axis = 0; axis < out->rank; axis++)
        aligned &= out->strides[axis] % out->item_size == 0;
    return aligned && moved >= NDV_NONTEMPORAL_FROM_BYTES;
}

static double step_cycles(const ndv_step *step) {
    return (ndv_is_slow_step(step->code) ? 0.5 : 0.08) * (double)ndv_dtype_size(step->dtype);
}

int ndv_cpu_elementwise(const ndv_instruction *in) {
    machine m = {ndv_current_kernels(), in, (const ndv_bytecode *)in->attributes,
                 ndv_step_count(in)};
    const int64_t all = ndv_element_count(in->operands), elements = tile_elements(&m, all);
    m.nontemporal = should_bypass_cache(in, all);
    m.slots_offset = round_up(in->count * sizeof(staging), NDV_CACHE_LINE);
    m.slot_bytes = elements * sizeof(double) + NDV_CACHE_LINE; /* staggers their cache sets */
    ndv_tile_job job = {run_tile, &m, elements,
                        m.slots_offset + (m.code->registers + 1) * m.slot_bytes,
                        .keeps_repeats = true};
    /* A lone step on long rows uses no slot, so none limits its tile. */
    const ndv_step *first = m.code->steps;
    job.takes_long_rows = m.steps == 1 && first->code != NDV_STEP_CAST && first->dtype != NDV_BOOL;
    for (int64_t i = 0; i < m.steps; i++) job.cycles_per_element += step_cycles(&m.code->steps[i]);
    return ndv_for_each_tile(&job, in->operands, in->count);
}
