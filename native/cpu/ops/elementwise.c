/* Runs the elementwise bytecode, one step at a time over a tile that stays in L1.
 *
 * Each register of the bytecode has a slot in scratch that holds one tile. For out = a * b + c,
 * the first step reads tiles of a and b in place and writes a slot, and the second reads that
 * slot and c and writes `out`. An operand whose strides the kernels cannot take passes through
 * its own slot. */
#include "core/attributes.h"
#include "cpu/kernels/steps_api.h"
#include "cpu/loops/convert.h"
#include "cpu/loops/tiles.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

enum {
    L1_ELEMENTS = 8192,              /* in all the slots of intermediate values: 32 KB of float32 */
    FEWEST_TILE_ELEMENTS = 512,      /* in a smaller tile, starting each step would dominate */
    TILE_MULTIPLE = 256,             /* a tile's size is a multiple of this */
    STEP_WIDTH = 32,                 /* a step takes about this many elements of a row at a time */
    SHORTEST_NONTEMPORAL_ROW = 1024, /* so that few cache lines are written in part */
};

/* For each byte of a step's result. With 32-byte vectors they are 2.5 and 16 cycles a vector. */
static const double QUICK_STEP_CYCLES = 0.08, SLOW_STEP_CYCLES = 0.5;

/* Which part of an input was last copied into its slot. A scalar or a bias is copied only once. */
typedef struct {
    const char *data;
    int64_t rows, cols;
} slot_contents;

/* Scratch holds a slot_contents for each operand, then a slot for each register, and then one
 * more slot that casts use. */
typedef struct {
    const ndv_kernels *const *kernels;
    const ndv_instruction *in;
    const ndv_bytecode *code;
    int64_t steps, slots_offset, slot_bytes;
    bool nontemporal;
} interpreter;

static ndv_matrix slot(const interpreter *m, const ndv_tile *tile, int64_t number,
                       ndv_dtype dtype) {
    int64_t size = ndv_dtype_size(dtype);
    return (ndv_matrix){tile->scratch + m->slots_offset + number * m->slot_bytes, tile->cols * size,
                        size, dtype};
}

static bool is_dense(const ndv_tile *tile, const ndv_matrix *x) {
    return x->col == ndv_dtype_size(x->dtype) && (tile->rows == 1 || x->row == tile->cols * x->col);
}

static void cast(const interpreter *m, const ndv_tile *tile, const ndv_matrix *to,
                 const ndv_matrix *from) {
    ndv_cast_block(m->kernels, to, from, tile->rows, tile->cols,
                   slot(m, tile, m->code->registers, NDV_FLOAT64).data);
}

/* Whether rounding a row up to STEP_WIDTH adds no more than a quarter. Otherwise it is quicker
 * to copy the rows end to end, and take them as one. */
static bool has_long_rows(const ndv_tile *tile) {
    return tile->rows == 1 || (-tile->cols & (STEP_WIDTH - 1)) <= tile->cols / 4;
}

/* Whether a step can read or write this operand where it is. */
static bool is_usable_in_place(const ndv_tile *tile, const ndv_matrix *x) {
    return is_dense(tile, x) || (x->col == ndv_dtype_size(x->dtype) && has_long_rows(tile));
}

/* Copies an input's tile to its slot, unless it is there already. Halves are widened on the
 * way, since the load kernel does that at no extra cost. */
static ndv_matrix copied_to_slot(const interpreter *m, const ndv_tile *tile, int64_t number) {
    const ndv_matrix *input = &tile->operands[number];
    ndv_matrix own = slot(m, tile, number, ndv_is_half(input->dtype) ? NDV_FLOAT32 : input->dtype);
    slot_contents *last = (slot_contents *)tile->scratch + number;
    if (last->data != input->data || last->rows != tile->rows || last->cols != tile->cols) {
        cast(m, tile, &own, input);
        *last = (slot_contents){input->data, tile->rows, tile->cols};
    }
    return own;
}

/* An input with one value for each row needs only that value, as a scalar. */
static ndv_matrix broadcast_column(const interpreter *m, const ndv_tile *tile, int64_t number) {
    const ndv_matrix *input = &tile->operands[number];
    if (!ndv_is_half(input->dtype)) return *input;
    ndv_matrix own = slot(m, tile, number, NDV_FLOAT32), across = ndv_transposed(*input);
    m->kernels[NDV_FLOAT32]->load(ndv_rows_of(own), &across, 1, input->row ? tile->rows : 1);
    ((slot_contents *)tile->scratch)[number].data = NULL;
    return (ndv_matrix){own.data, input->row ? own.col : 0, 0, own.dtype};
}

/* Where a step should read register `number`. */
static ndv_matrix source(const interpreter *m, const ndv_tile *tile, int64_t number,
                         ndv_dtype dtype) {
    if (number >= m->in->count) return slot(m, tile, number, dtype);
    const ndv_matrix *input = &tile->operands[number];
    if (input->col == 0 && dtype != NDV_BOOL && (input->row == 0 || has_long_rows(tile)))
        return broadcast_column(m, tile, number);
    /* A short row that every tile repeats, such as a bias, is better copied out once. */
    bool repeats = input->row == 0 && tile->rows > 1 && tile->cols < NDV_LONG_ROW;
    return is_usable_in_place(tile, input) && !repeats ? *input : copied_to_slot(m, tile, number);
}

static void run_step(const ndv_step_kernels *kernels, ndv_step_code code, const ndv_step_tile *t) {
    const bool divides_by_scalar = within(code, NDV_STEP_FLOOR_DIVIDE, NDV_STEP_REMAINDER) &&
                                   !t->sources[1].row && !t->sources[1].col && t->sources[0].col;
    if (divides_by_scalar && ndv_is_integer(t->dtype) &&
        kernels->integers[t->dtype].divide_by_scalar(t, code == NDV_STEP_REMAINDER))
        return;
    if (t->dtype == NDV_BOOL)
        kernels->combine_masks(code, t);
    else if (kernels->integers[t->dtype].narrow_step)
        kernels->integers[t->dtype].narrow_step(code, t);
    else if (t->dtype == NDV_UINT64 && kernels->unsigned_steps[code])
        kernels->unsigned_steps[code](t);
    else
        kernels->by_code[code](t);
}

/* Runs one step over the tile. If all of its operands are dense, the tile is one long row. */
static void compute(const interpreter *m, const ndv_tile *tile, const ndv_step *step,
                    ndv_matrix out, bool nontemporal) {
    ndv_step_tile t;
    t.out = out, t.rows = tile->rows, t.cols = tile->cols, t.dtype = step->dtype;
    bool flat = out.row == tile->cols * out.col;
    for (int i = 0; i < 3; i++) {
        bool repeats_first = i > 0 && step->sources[i] == step->sources[0];
        t.sources[i] =
            repeats_first ? t.sources[0] : source(m, tile, step->sources[i], step->dtype);
        flat &= t.sources[i].row == tile->cols * t.sources[i].col;
    }
    if (flat) t.cols *= t.rows, t.rows = 1;
    t.nontemporal = nontemporal && t.cols >= SHORTEST_NONTEMPORAL_ROW;
    run_step(m->kernels[ndv_arithmetic_type(step->dtype)]->steps, step->code, &t);
}

/* Between bools and bytes, a cast is one pass of logic. Any other goes by way of scalars. */
static void run_cast(const interpreter *m, const ndv_tile *tile, const ndv_matrix *to,
                     const ndv_matrix *from) {
    const bool are_bytes = ndv_dtype_size(to->dtype) == 1 && ndv_dtype_size(from->dtype) == 1;
    if (are_bytes && (to->dtype == NDV_BOOL) != (from->dtype == NDV_BOOL) && is_dense(tile, to) &&
        is_dense(tile, from)) {
        const ndv_step_tile t = {*to, {*from, *from}, 1, tile->rows * tile->cols};
        m->kernels[NDV_INT32]->steps->combine_masks(NDV_STEP_BITWISE_OR, &t);
    } else {
        cast(m, tile, to, from);
    }
}

/* A comparison of bytes gives 1 or 0, so a last cast of that to bool would only copy it. */
static bool is_mask_already(const interpreter *m, const ndv_step *step) {
    const ndv_step *next = step + 1;
    return next == m->code->steps + m->steps - 1 && ndv_dtype_size(step->dtype) == 1 &&
           within(step->code, NDV_STEP_EQUAL, NDV_STEP_GREATER_EQUAL) &&
           next->code == NDV_STEP_CAST && next->dtype == NDV_BOOL &&
           next->sources[0] == step->target && next->target < m->in->outputs;
}

static void run_tile(const void *context, const ndv_tile *tile) {
    const interpreter *m = context;
    const int operands = m->in->count;
    for (int i = 0; tile->fresh && i < operands; i++)
        ((slot_contents *)tile->scratch)[i].data = NULL;

    uint8_t dtypes[NDV_MAX_REGISTERS]; /* what each register holds now */
    for (const ndv_step *step = m->code->steps; step < m->code->steps + m->steps; step++) {
        ndv_matrix own = slot(m, tile, step->target, step->dtype);
        const ndv_matrix *target = step->target < operands ? &tile->operands[step->target] : &own;
        if (is_mask_already(m, step) && is_usable_in_place(tile, &tile->operands[step[1].target])) {
            compute(m, tile, step, tile->operands[step[1].target], false);
            return;
        }
        if (step->code == NDV_STEP_CAST) {
            const int64_t number = step->sources[0];
            ndv_matrix from =
                number < operands ? tile->operands[number] : slot(m, tile, number, dtypes[number]);
            run_cast(m, tile, target, &from);
        } else {
            bool direct = is_usable_in_place(tile, target);
            if (!direct && ndv_is_half(own.dtype)) own = slot(m, tile, step->target, NDV_FLOAT32);
            compute(m, tile, step, direct ? *target : own,
                    m->nontemporal && direct && step->target == 0);
            if (!direct) cast(m, tile, target, &own);
        }
        dtypes[step->target] = (uint8_t)step->dtype;
    }
}

/* The size of a tile: as large as keeps the intermediate values in L1. Operands only pass
 * through, so they count as one value together. Four bools take the room of one float32. */
static int64_t tile_elements(const interpreter *m, int64_t elements) {
    if (elements <= NDV_TINY_TILE) return NDV_TINY_TILE; /* its scratch fits on the stack */
    int64_t widest = 1;
    for (int i = 0; i < m->in->count; i++) widest = max64(widest, m->in->operands[i].item_size);
    int64_t values = m->code->registers - m->in->count + 1;
    return max64((widest == 1 ? 4 : 1) * L1_ELEMENTS / values & -TILE_MULTIPLE,
                 FEWEST_TILE_ELEMENTS);
}

/* Whether to write the first output with non-temporal stores. That pays if the op moves too
 * much data for the cache, unless the output is also an input, and so is read anyway. */
static bool should_bypass_cache(const ndv_instruction *in, int64_t elements) {
    const ndv_tensor *out = in->operands;
    /* A quick test first: a typical op has three operands of the output's size. */
    const bool could_stay = elements * out->item_size < NDV_NONTEMPORAL_FROM_BYTES / 3;
    if (could_stay || out->item_size < 4) return false; /* only scalars are written so */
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
    return (ndv_is_slow_step(step->code) ? SLOW_STEP_CYCLES : QUICK_STEP_CYCLES) *
           (double)ndv_dtype_size(step->dtype);
}

int ndv_cpu_elementwise(const ndv_instruction *in) {
    interpreter m = {ndv_current_kernels(), in, (const ndv_bytecode *)in->attributes,
                     ndv_step_count(in)};
    const int64_t all = ndv_element_count(in->operands), elements = tile_elements(&m, all);
    m.nontemporal = should_bypass_cache(in, all);
    m.slots_offset = round_up(in->count * sizeof(slot_contents), NDV_CACHE_LINE);
    m.slot_bytes = elements * sizeof(double) + NDV_CACHE_LINE; /* staggers their cache sets */
    ndv_tile_job job = {run_tile, &m, elements,
                        m.slots_offset + (m.code->registers + 1) * m.slot_bytes,
                        .keeps_repeats = true};
    /* A single step on long rows uses no slot, so its tiles may be of any size. */
    const ndv_step *first = m.code->steps;
    job.takes_long_rows = m.steps == 1 && first->code != NDV_STEP_CAST && first->dtype != NDV_BOOL;
    for (int64_t i = 0; i < m.steps; i++) job.cycles_per_element += step_cycles(&m.code->steps[i]);
    return ndv_for_each_tile(&job, in->operands, in->count);
}
