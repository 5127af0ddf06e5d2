#include "cpu/ops/epilogue.h"

#include "core/ops.h"

enum { MOST_OPERANDS = 8 }; /* which bounds the stack of a task */

/* A product's matrix is rows by columns, and a convolution's is filters by pixels. -1 for none. */
static int first_column_axis(const ndv_instruction *product) {
    if (product->opcode == NDV_OP_LINEAR || product->opcode == NDV_OP_MATMUL)
        return product->operands->rank - 1;
    return product->opcode == NDV_OP_CONV ? 2 : -1;
}

/* Whether the axes from `first` up to `end` step evenly, as one axis with this stride would. */
static bool merge_axes(const ndv_tensor *x, int first, int end, int64_t *stride) {
    int64_t extent = 1;
    *stride = 0;
    for (int axis = end - 1; axis >= first; extent *= x->shape[axis--]) {
        if (x->shape[axis] == 1) continue;
        if (extent == 1) *stride = x->strides[axis];
        if (x->strides[axis] != extent * *stride) return false;
    }
    return true;
}

static bool as_matrix(const ndv_tensor *x, int split, int64_t strides[2]) {
    return merge_axes(x, 0, split, &strides[0]) && merge_axes(x, split, x->rank, &strides[1]);
}

bool ndv_can_be_epilogue(const ndv_instruction *product, const ndv_instruction *next) {
    const ndv_tensor *result = product->operands;
    const int split = first_column_axis(product);
    int64_t strides[2];
    if (split < 0 || next->opcode != NDV_OP_ELEMENTWISE || next->outputs != 1 ||
        next->count > MOST_OPERANDS || !ndv_same_shape(next->operands, result) ||
        !ndv_same_elements(next->operands, result))
        return false;
    /* Drivers count rows and columns in the order of memory. */
    if (!as_matrix(result, split, strides) || strides[0] < 0 || strides[1] < 0) return false;
    for (int i = 1; i < next->count; i++)
        if (!as_matrix(&next->operands[i], split, strides)) return false;
    return true;
}

int ndv_launch_with_epilogue(ndv_instruction *product, const ndv_instruction *next) {
    ndv_epilogue epilogue = {next, first_column_axis(product)};
    product->epilogue = &epilogue;
    const int status = ndv_cpu.launch(product, NULL);
    product->epilogue = NULL;
    NDV_TRY(status);
    return epilogue.status ? ndv_fail(epilogue.status, "cannot allocate scratch memory") : NDV_OK;
}

void ndv_run_epilogue(ndv_epilogue *epilogue, int64_t top, int64_t left, int64_t rows,
                      int64_t cols) {
    ndv_instruction block = *epilogue->elementwise;
    ndv_tensor operands[MOST_OPERANDS];
    int64_t shape[] = {rows, cols}, strides[MOST_OPERANDS][2];
    for (int i = 0; i < block.count; i++) {
        ndv_tensor *x = &operands[i];
        *x = block.operands[i];
        as_matrix(x, epilogue->first_column_axis, strides[i]);
        x->data += top * strides[i][0] + left * strides[i][1];
        x->rank = 2, x->shape = shape, x->strides = strides[i];
    }
    block.operands = operands;
    const int status = ndv_cpu_elementwise(&block);
    if (status != NDV_OK) epilogue->status = status;
}
