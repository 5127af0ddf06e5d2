/* The exact operands of each op. Python words these rules for users; here they keep any caller from
 * making a kernel stray. */
#include "core/instruction.h"

static int require(bool holds, int status, const char *complaint) {
    return holds ? NDV_OK : ndv_fail(status, "%s", complaint);
}

static int require_operands(const ndv_instruction *in, int fewest, int most) {
    return require(in->outputs == 1 && in->count >= fewest && in->count <= most, NDV_ERROR_ARGUMENT,
                   "wrong number of operands");
}

static int check_copy(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    NDV_TRY(require(ndv_same_shape(out, x), NDV_ERROR_SHAPE, "the shapes differ"));
    bool castable = out->dtype != NDV_OPAQUE && x->dtype != NDV_OPAQUE;
    return require(castable || (out->dtype == x->dtype && out->item_size == x->item_size),
                   NDV_ERROR_DTYPE, "no cast between these dtypes");
}

static int check_matmul(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 3, 4));
    NDV_TRY(require(in->attribute_count == 2 || (in->attribute_count == 0 && in->count == 3),
                    NDV_ERROR_ARGUMENT, "alpha and beta come together, and c needs them"));
    const ndv_tensor *out = &in->operands[0], *a = &in->operands[1], *b = &in->operands[2];
    int row = out->rank - 2, col = out->rank - 1;
    bool shapes_agree = row >= 0 && a->rank == out->rank && b->rank == out->rank &&
                        ndv_same_extents(a, out, col) && ndv_same_extents(b, out, row) &&
                        a->shape[col] == b->shape[row] && b->shape[col] == out->shape[col] &&
                        (in->count == 3 || ndv_same_shape(&in->operands[3], out));
    NDV_TRY(require(shapes_agree, NDV_ERROR_SHAPE, "the shapes do not form a product"));

    bool dtypes_agree = (int)out->dtype < NDV_ARITHMETIC_TYPES || ndv_is_half(out->dtype);
    for (int i = 1; i < in->count; i++) {
        ndv_dtype dtype = in->operands[i].dtype;
        dtypes_agree &= dtype == out->dtype || (out->dtype == NDV_FLOAT32 && ndv_is_half(dtype));
    }
    return require(dtypes_agree, NDV_ERROR_DTYPE, "these dtypes cannot be multiplied");
}

const ndv_signature ndv_signatures[NDV_OP_COUNT] = {
    [NDV_OP_COPY] = {check_copy, .first_in_place = 1},
    [NDV_OP_MATMUL] = {check_matmul, .first_in_place = 3},
};
