/* Makes packed weights and takes them apart: quantise, repack and unpack. See core/formats.h. */
#include <stdatomic.h>
#include <string.h>

#include "core/ops.h"
#include "core/weights.h"
#include "cpu/kernels/weights_api.h"
#include "cpu/loops/convert.h"
#include "cpu/ops/indexing.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

/* Each op works on this many elements of up to a panel's rows at a time, which stay in L1. It is a
 * whole number of blocks in every format. */
enum { STEP = 256 };

/* The costs, for ndv_threads_for, of a byte that is repacked and of an element otherwise. */
static const double CYCLES_PER_BYTE = 0.5, CYCLES_PER_ELEMENT = 2;

typedef struct {
    const ndv_kernels *const *kernels;
    const ndv_weight_kernels *weight_kernels;
    const ndv_instruction *in;
    ndv_format_code code;
    ndv_format format;
    atomic_bool *refused;
} weight_job;

static int run(void (*task)(const void *, int64_t, char *), const ndv_instruction *in, int64_t rows,
               double cycles, int64_t scratch_bytes, atomic_bool *refused) {
    const ndv_format_code code = in->attributes[0];
    const weight_job job = {ndv_current_kernels(),
                            ndv_current_weight_kernels(),
                            in,
                            code,
                            ndv_format_of(code),
                            refused};
    const int64_t tasks = ceil_div(rows, NDV_PANEL_ROWS);
    return ndv_run_job(&(ndv_job){task, &job, tasks, ndv_threads_for(cycles), scratch_bytes});
}

/* Some rows in either layout, starting at some block. A field of `size` bytes, at `offset` in its
 * row, is at offset * spread in the layout, and `step` or else `size` bytes from the next row's. */
typedef struct {
    char *data;
    int64_t row, spread, step;
} weight_rows;

static weight_rows rows_of(const ndv_tensor *weight, int64_t row, int64_t offset) {
    const int64_t stride = weight->strides[0];
    if (!ndv_is_in_panels(weight)) return (weight_rows){weight->data + offset, row, 1, stride};
    char *panel = weight->data + row / NDV_PANEL_ROWS * stride;
    return (weight_rows){panel + offset * NDV_PANEL_ROWS, row % NDV_PANEL_ROWS, NDV_PANEL_ROWS};
}

/* One field, by row and by block. */
static ndv_matrix field_of(weight_rows rows, const ndv_format *format, int offset, int size) {
    const int64_t step = rows.spread == 1 ? rows.step : size;
    return (ndv_matrix){rows.data + offset * rows.spread + rows.row * step, step,
                        format->bytes * rows.spread};
}

static inline __attribute__((always_inline)) void
copy_field(int size, ndv_matrix to, ndv_matrix from, int64_t rows, int64_t blocks) {
    if (rows > blocks) { /* the longer loop goes inside */
        const int64_t longer = rows;
        to = ndv_transposed(to), from = ndv_transposed(from), rows = blocks, blocks = longer;
    }
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < blocks; j++)
            memcpy(ndv_matrix_at(to, i, j).data, ndv_matrix_at(from, i, j).data, size);
}

static void reorder_bit_masks(ndv_matrix masks, int64_t rows, int64_t blocks, bool for_panel) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < blocks; j++) {
            uint32_t mask;
            memcpy(&mask, ndv_matrix_at(masks, i, j).data, sizeof mask);
            mask = ndv_reorder_bit_mask(mask, for_panel);
            memcpy(ndv_matrix_at(masks, i, j).data, &mask, sizeof mask);
        }
    }
}

/* Copies blocks between any two layouts. The rows must not cross the edge of a panel. */
static void copy_blocks(const ndv_format *format, weight_rows to, weight_rows from, int64_t rows,
                        int64_t blocks) {
    for (int offset = 0, size; offset < format->bytes; offset += size) {
        size = ndv_field_size(format, offset);
        const ndv_matrix target = field_of(to, format, offset, size);
        const ndv_matrix source = field_of(from, format, offset, size);
        if (size == 1)
            copy_field(1, target, source, rows, blocks);
        else if (size == 2)
            copy_field(2, target, source, rows, blocks);
        else
            copy_field(4, target, source, rows, blocks);
        if (offset > 0 && offset == format->bit_mask_at && to.spread != from.spread)
            reorder_bit_masks(target, rows, blocks, to.spread > 1);
    }
}

static void repack_rows(const void *context, int64_t task, char *scratch) {
    (void)scratch;
    const weight_job *job = context;
    const ndv_tensor *out = job->in->operands, *weight = out + 1;
    const ndv_repack *what = (const ndv_repack *)job->in->attributes;
    const int64_t row_bytes = out->shape[1], block_bytes = job->format.bytes;
    const int64_t step_bytes = STEP / job->format.elements * block_bytes;
    const int64_t end = min64((task + 1) * NDV_PANEL_ROWS, what->rows);
    for (int64_t i = task * NDV_PANEL_ROWS, rows; i < end; i += rows) {
        const int64_t to = what->to + i, from = what->from + i;
        rows = min64(end - i, NDV_PANEL_ROWS - max64(to % NDV_PANEL_ROWS, from % NDV_PANEL_ROWS));
        for (int64_t at = 0; at < row_bytes; at += step_bytes)
            copy_blocks(&job->format, rows_of(out, to, at), rows_of(weight, from, at), rows,
                        min64(step_bytes, row_bytes - at) / block_bytes);
    }
}

int ndv_cpu_repack(const ndv_instruction *in) {
    const int64_t rows = ((const ndv_repack *)in->attributes)->rows;
    return run(repack_rows, in, rows, CYCLES_PER_BYTE * rows * in->operands->shape[1], 0, NULL);
}

static ndv_matrix matrix_of(const ndv_tensor *t) {
    return (ndv_matrix){t->data, t->strides[0], t->strides[1], t->dtype};
}

typedef struct {
    float values[NDV_PANEL_ROWS][STEP];
    double for_casts[NDV_PANEL_ROWS * STEP];
    char panel[STEP * NDV_PANEL_ROW_BYTES];
} workspace;

static void quantise_rows(const void *context, int64_t task, char *scratch) {
    const weight_job *job = context;
    workspace *work = (workspace *)scratch;
    const ndv_tensor *out = job->in->operands, *x = out + 1;
    const int64_t top = task * NDV_PANEL_ROWS, rows = min64(NDV_PANEL_ROWS, x->shape[0] - top);
    const ndv_matrix values = {(char *)work->values, sizeof *work->values, 4, NDV_FLOAT32};
    for (int64_t left = 0; left < x->shape[1]; left += STEP) {
        const int64_t cols = min64(STEP, x->shape[1] - left);
        const int64_t offset = left / job->format.elements * job->format.bytes;
        const ndv_matrix part = ndv_matrix_at(matrix_of(x), top, left);
        ndv_cast_block(job->kernels, &values, &part, rows, cols, (char *)work->for_casts);
        for (int64_t i = 0; i < rows; i++) {
            char *blocks = ndv_matrix_at(matrix_of(out), top + i, offset).data;
            if (!job->weight_kernels->quantise[job->code](blocks, work->values[i],
                                                          cols / job->format.elements))
                *job->refused = true;
        }
    }
}

int ndv_cpu_quantise(const ndv_instruction *in) {
    const ndv_tensor *x = &in->operands[1];
    atomic_bool refused = false;
    NDV_TRY(run(quantise_rows, in, x->shape[0], CYCLES_PER_ELEMENT * ndv_element_count(x),
                sizeof(workspace), &refused));
    if (!refused) return NDV_OK;
    return ndv_fail(NDV_ERROR_ARGUMENT,
                    "%s cannot hold a NaN, an infinity, or a value so large that the float16 scale "
                    "of its block overflows",
                    ndv_format_name(in->attributes[0]));
}

/* The rows that out's rows from `top` on are taken from. */
static void find_rows(const weight_job *job, int64_t top, int64_t count, int64_t *rows) {
    const int64_t extent = ((const ndv_unpack *)job->in->attributes)->rows;
    for (int64_t i = 0; i < count; i++) rows[i] = top + i;
    if (job->in->count <= NDV_UNPACK_INDICES) return;
    const ndv_tensor *indices = &job->in->operands[NDV_UNPACK_INDICES];
    const int64_t step = indices->strides[0];
    const ndv_matrix from = {indices->data + top * step, 0, step, indices->dtype};
    job->kernels[NDV_INT64]->load((ndv_rows){(char *)rows}, &from, 1, count);
    for (int64_t i = 0; i < count; i++) {
        /* Clamped, because a wrapped array can change after it was checked. */
        const uint64_t row = rows[i] < 0 ? rows[i] + extent : rows[i];
        rows[i] = row < (uint64_t)extent ? row : 0;
    }
}

/* Gathers the wanted rows into a panel of their own, which the products' unpacking then reads. */
static void unpack_rows(const void *context, int64_t task, char *scratch) {
    const weight_job *job = context;
    const ndv_format *format = &job->format;
    workspace *work = (workspace *)scratch;
    const ndv_tensor *out = job->in->operands, *weight = out + 1;
    const int64_t top = task * NDV_PANEL_ROWS, count = min64(NDV_PANEL_ROWS, out->shape[0] - top);
    int64_t rows[NDV_PANEL_ROWS];
    find_rows(job, top, count, rows);
    for (int64_t left = 0; left < out->shape[1]; left += STEP) {
        const int64_t cols = min64(STEP, out->shape[1] - left);
        const int64_t offset = left / format->elements * format->bytes;
        for (int64_t i = 0; i < count; i++)
            copy_blocks(format, (weight_rows){work->panel, i, NDV_PANEL_ROWS},
                        rows_of(weight, rows[i], offset), 1, cols / format->elements);
        const int64_t size = ndv_dtype_size(format->dtype);
        ndv_matrix values = {work->panel, size, NDV_PANEL_ROWS * size, format->dtype};
        if (format->group) {
            values.data = (char *)work->values;
            job->weight_kernels->dequantise(job->code, values.data, work->panel, count, cols);
        }
        const ndv_matrix part = ndv_matrix_at(matrix_of(out), top, left);
        ndv_cast_block(job->kernels, &part, &values, count, cols, (char *)work->for_casts);
    }
}

int ndv_cpu_unpack(const ndv_instruction *in) {
    if (in->count > NDV_UNPACK_INDICES) NDV_TRY(ndv_check_indices(in, NDV_UNPACK_INDICES));
    if (ndv_element_count(in->operands) == 0) return NDV_OK;
    return run(unpack_rows, in, in->operands->shape[0],
               CYCLES_PER_ELEMENT * ndv_element_count(in->operands), sizeof(workspace), NULL);
}
