/* Holds each instruction to its contract in ndview_ops.h. The package has already explained these
 * rules to the user in its own errors; here they keep any caller from making a kernel stray. */
#include "core/checks.h"

#include "core/attributes.h"

static int require_one_shape(const ndv_instruction *in) {
    for (int i = 1; i < in->count; i++)
        NDV_TRY(require_shapes(ndv_same_shape(in->operands, &in->operands[i])));
    return NDV_OK;
}

static bool same_items(const ndv_tensor *a, const ndv_tensor *b) {
    return a->dtype == b->dtype && a->item_size == b->item_size;
}

int ndv_check_nothing(const ndv_instruction *in) {
    return require_attributes(in->attribute_count == 0);
}

int ndv_check_shift(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 3, 3));
    for (const ndv_tensor *x = in->operands; x < in->operands + 3; x++)
        NDV_TRY(require_dtypes(x->dtype == NDV_INT64 && x->rank == 0 && x->on_host));
    return require_attributes(in->attribute_count == 3);
}

int ndv_check_copy(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    NDV_TRY(require_one_shape(in));
    return require_dtypes(same_items(&in->operands[0], &in->operands[1]));
}

int ndv_check_matmul(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 3, 4));
    NDV_TRY(require(in->attribute_count == 2 || (in->attribute_count == 0 && in->count == 3),
                    NDV_ERROR_ARGUMENT, "alpha and beta come together, and c needs them"));
    const ndv_tensor *out = &in->operands[0], *a = &in->operands[1], *b = &in->operands[2];
    int row = out->rank - 2, col = out->rank - 1;
    bool shapes_agree = row >= 0 && a->rank == out->rank && b->rank == out->rank &&
                        ndv_same_extents(a, out, col) && ndv_same_extents(b, out, row) &&
                        a->shape[col] == b->shape[row] && b->shape[col] == out->shape[col] &&
                        (in->count == 3 || ndv_same_shape(&in->operands[3], out));
    NDV_TRY(require_shapes(shapes_agree));

    bool dtypes_agree = (int)out->dtype < NDV_ARITHMETIC_TYPES || ndv_is_half(out->dtype);
    for (int i = 1; i < in->count; i++)
        dtypes_agree &= widens_to(in->operands[i].dtype, out->dtype);
    return require_dtypes(dtypes_agree);
}

/* For an op on out and x, of one shape, whose first attribute is an axis. */
static int check_along_axis(const ndv_instruction *in, int attributes) {
    NDV_TRY(require_operands(in, 2, 2));
    NDV_TRY(require_one_shape(in));
    return require_attributes(in->attribute_count == attributes &&
                              within(in->attributes[0], 0, in->operands[0].rank - 1));
}

int ndv_check_softmax(const ndv_instruction *in) {
    NDV_TRY(check_along_axis(in, 2));
    return require_dtypes(ndv_is_float(in->operands[0].dtype) &&
                          same_items(&in->operands[0], &in->operands[1]));
}

static bool can_reduce(ndv_dtype dtype) { return dtype != NDV_OPAQUE; }

ndv_dtype ndv_reduced_dtype(ndv_reduction reduction, ndv_dtype dtype) {
    switch (reduction) {
    case NDV_SUM:
    case NDV_PROD:
        if (ndv_is_float(dtype)) return dtype;
        return within(dtype, NDV_UINT8, NDV_UINT64) ? NDV_UINT64 : NDV_INT64;
    case NDV_MEAN:
    case NDV_VAR:
    case NDV_STD: return ndv_is_float(dtype) ? dtype : NDV_FLOAT64;
    case NDV_ANY:
    case NDV_ALL: return NDV_BOOL;
    case NDV_LOGSUMEXP:
    case NDV_MAX:
    case NDV_MIN: return dtype;
    default: return NDV_INT64;
    }
}

int ndv_check_scan(const ndv_instruction *in) {
    NDV_TRY(check_along_axis(in, 1));
    ndv_dtype dtype = in->operands[1].dtype;
    return require_dtypes(can_reduce(dtype) &&
                          in->operands[0].dtype == ndv_reduced_dtype(NDV_SUM, dtype));
}

int ndv_check_reduce(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    const ndv_reduce *how = (const ndv_reduce *)in->attributes;
    NDV_TRY(require_attributes(in->attribute_count == NDV_WORDS(ndv_reduce) &&
                               within(how->reduction, NDV_SUM, NDV_ARGMIN)));
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    NDV_TRY(require_shapes(out->rank == x->rank));
    for (int axis = 0; axis < x->rank; axis++) {
        bool reduced = how->axes >> axis & 1;
        NDV_TRY(require_shapes(out->shape[axis] == (reduced ? 1 : x->shape[axis])));
        NDV_TRY(require(!reduced || x->shape[axis] > 0 || how->reduction < NDV_MAX, NDV_ERROR_SHAPE,
                        "an empty axis has no extreme"));
    }
    NDV_TRY(require_dtypes(how->reduction == NDV_LOGSUMEXP ? ndv_is_float(x->dtype)
                                                           : can_reduce(x->dtype)));
    return require_dtypes(out->dtype == ndv_reduced_dtype(how->reduction, x->dtype));
}

int ndv_check_topk(const ndv_instruction *in) {
    NDV_TRY(require(in->outputs == 2 && in->count == 3, NDV_ERROR_ARGUMENT,
                    "wrong number of operands"));
    const ndv_tensor *values = &in->operands[0], *indices = &in->operands[1], *x = &in->operands[2];
    int last = x->rank - 1;
    NDV_TRY(require_shapes(last >= 0 && values->rank == x->rank &&
                           ndv_same_shape(values, indices) && ndv_same_extents(values, x, last) &&
                           values->shape[last] <= x->shape[last]));
    return require_dtypes(can_reduce(x->dtype) && same_items(values, x) &&
                          indices->dtype == NDV_INT64);
}

static int check_sorting(const ndv_instruction *in, bool gives_places) {
    NDV_TRY(require_operands(in, 2, 2));
    NDV_TRY(require_attributes(in->attribute_count == 1));
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    NDV_TRY(require_shapes(x->rank > 0 && ndv_same_shape(out, x)));
    return require_dtypes(can_reduce(x->dtype) &&
                          out->dtype == (gives_places ? NDV_INT64 : x->dtype));
}

int ndv_check_sort(const ndv_instruction *in) { return check_sorting(in, false); }
int ndv_check_argsort(const ndv_instruction *in) { return check_sorting(in, true); }

int ndv_check_searchsorted(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 3, 3));
    NDV_TRY(require_attributes(in->attribute_count == 1));
    const ndv_tensor *out = &in->operands[0], *values = &in->operands[1],
                     *sorted = &in->operands[2];
    NDV_TRY(require_shapes(ndv_same_shape(out, values) && sorted->rank == 1));
    return require_dtypes(out->dtype == NDV_INT64 && can_reduce(values->dtype) &&
                          same_items(values, sorted));
}

int ndv_check_rope(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, NDV_ROPE_FREQUENCIES + 1, NDV_ROPE_COS + 1));
    const ndv_rope_attributes *rope = (const ndv_rope_attributes *)in->attributes;
    NDV_TRY(require_attributes(ndv_section_count(in) > 0));
    NDV_TRY(require(within(rope->pairing, NDV_PAIRS_ADJACENT, NDV_PAIRS_HALF), NDV_ERROR_ARGUMENT,
                    "unknown pairing"));
    const ndv_tensor *x = &in->operands[NDV_ROPE_X], *positions = &in->operands[NDV_ROPE_POSITIONS];
    int last = x->rank - 1;
    NDV_TRY(require_shapes(last >= 0 && ndv_same_shape(&in->operands[NDV_ROPE_OUT], x) &&
                           positions->rank == x->rank && ndv_same_extents(positions, x, last)));
    NDV_TRY(require_dtypes(ndv_is_float(x->dtype) && same_items(&in->operands[NDV_ROPE_OUT], x) &&
                           ndv_is_integer(positions->dtype)));

    int64_t pairs = 0, widest = 0;
    for (int64_t s = 0; s < ndv_section_count(in); s++) {
        ndv_section section = rope->sections[s];
        NDV_TRY(require_shapes(within(section.axis, 0, positions->shape[last] - 1) &&
                               within(section.pairs, 1, x->shape[last] / 2 - pairs)));
        pairs += section.pairs, widest = max64(widest, section.pairs);
    }
    if (!ndv_rope_has_tables(in)) {
        const ndv_tensor *frequencies = &in->operands[NDV_ROPE_FREQUENCIES];
        NDV_TRY(require_shapes(frequencies->rank == 1 && frequencies->shape[0] == pairs));
        return require_dtypes(frequencies->dtype == NDV_FLOAT64);
    }
    const ndv_tensor *sin = &in->operands[NDV_ROPE_SIN], *cos = &in->operands[NDV_ROPE_COS];
    NDV_TRY(require_shapes(sin->rank == 2 && ndv_same_shape(sin, cos) && sin->shape[1] >= widest));
    return require_dtypes(sin->dtype == ndv_arithmetic_type(x->dtype) && same_items(sin, cos));
}

static bool step_exists(int64_t code, int64_t dtype) {
    if (code == NDV_STEP_CAST) return within(dtype, 0, NDV_OPAQUE - 1);
    if (dtype == NDV_BOOL)
        return within(code, NDV_STEP_BITWISE_AND, NDV_STEP_LOGICAL_NOT) && code != NDV_STEP_INVERT;
    if (within(dtype, 0, NDV_OPAQUE - 1) && ndv_is_integer(dtype))
        return within(code, NDV_STEP_BITWISE_AND, NDV_STEP_WHERE) ||
               within(code, NDV_STEP_SIGN, NDV_STEP_BITWISE_RIGHT_SHIFT);
    return within(dtype, 0, NDV_OPAQUE - 1) && ndv_is_float(dtype) &&
           within(code, NDV_STEP_ADD, NDV_STEP_SIGN);
}

int ndv_check_elementwise(const ndv_instruction *in) {
    NDV_TRY(require_one_shape(in));
    const ndv_bytecode *code = (const ndv_bytecode *)in->attributes;
    NDV_TRY(require_attributes(ndv_step_count(in) > 0 &&
                               within(code->registers, in->count, NDV_MAX_REGISTERS)));
    /* The dtype in each register as the steps run, or NDV_OPAQUE while it has no value. */
    uint8_t holds[NDV_MAX_REGISTERS];
    for (int r = 0; r < code->registers; r++)
        holds[r] = r < in->count ? in->operands[r].dtype : NDV_OPAQUE;

    for (const ndv_step *step = code->steps; step < code->steps + ndv_step_count(in); step++) {
        bool valid = step_exists(step->code, step->dtype);
        for (int i = 0; i < 3 && valid; i++) {
            int64_t source = step->sources[i];
            valid =
                within(source, in->outputs, code->registers - 1) &&
                (step->code == NDV_STEP_CAST ? holds[source] != NDV_OPAQUE && source != step->target
                                             : holds[source] == step->dtype);
        }
        bool to_output = within(step->target, 0, in->outputs - 1);
        valid = valid && (to_output ? holds[step->target] == step->dtype
                                    : within(step->target, in->count, code->registers - 1));
        NDV_TRY(require_attributes(valid));
        holds[step->target] = (uint8_t)step->dtype;
    }
    return NDV_OK;
}

int ndv_check_call(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, NDV_MAX_CALL_ARGUMENTS + 1));
    NDV_TRY(require(in->attribute_count == 1 && in->attributes[0], NDV_ERROR_ARGUMENT,
                    "the function is a null pointer"));
    for (int i = 0; i < in->count; i++)
        NDV_TRY(require_dtypes((int)in->operands[i].dtype < NDV_ARITHMETIC_TYPES &&
                               same_items(in->operands, &in->operands[i])));
    return require_one_shape(in);
}

/* `indexed` is the operand that the indices point into, and `dense` the one that is walked. */
static int check_indexing(const ndv_instruction *in, const ndv_tensor *dense,
                          const ndv_tensor *indexed) {
    NDV_TRY(require_operands(in, NDV_FIRST_INDEX + 1, NDV_FIRST_INDEX + NDV_MAX_RANK));
    const ndv_tensor *indices = &in->operands[NDV_FIRST_INDEX];
    int axes = in->count - NDV_FIRST_INDEX, rest = indexed->rank - axes;
    NDV_TRY(require_shapes(rest >= 0 && dense->rank == indices->rank + rest &&
                           ndv_same_extents(dense, indices, indices->rank)));
    for (int axis = 0; axis < rest; axis++)
        NDV_TRY(require_shapes(dense->shape[indices->rank + axis] == indexed->shape[axes + axis]));
    for (int axis = 0; axis < axes; axis++) {
        NDV_TRY(require_shapes(ndv_same_shape(indices, &indices[axis])));
        NDV_TRY(require_dtypes(ndv_is_integer(indices[axis].dtype)));
    }
    return require_dtypes(same_items(dense, indexed));
}

int ndv_check_gather(const ndv_instruction *in) {
    return check_indexing(in, &in->operands[0], &in->operands[1]);
}

int ndv_check_scatter(const ndv_instruction *in) {
    NDV_TRY(check_indexing(in, &in->operands[1], &in->operands[0]));
    return require_dtypes(in->opcode == NDV_OP_SCATTER || in->operands[0].dtype != NDV_OPAQUE);
}

int ndv_check_nonzero(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    const ndv_tensor *out = &in->operands[0], *mask = &in->operands[1];
    NDV_TRY(require_shapes(mask->rank > 0 && out->rank == 2 && out->shape[1] == mask->rank));
    return require_dtypes(out->dtype == NDV_INT64 && mask->dtype == NDV_BOOL);
}

int ndv_check_norm(const ndv_instruction *in) {
    NDV_TRY(require_attributes(in->attribute_count == NDV_WORDS(ndv_norm)));
    const ndv_norm *norm = (const ndv_norm *)in->attributes;
    int count = 2 + !!norm->has_weight + !!norm->has_bias;
    NDV_TRY(require_operands(in, count, count));
    NDV_TRY(require_one_shape(in));
    NDV_TRY(require_shapes(in->operands[0].rank > 0));
    ndv_dtype result = in->operands[0].dtype;
    for (int i = 1; i < count; i++)
        NDV_TRY(require_dtypes(widens_to(in->operands[i].dtype, result)));
    return require_dtypes(ndv_is_float(result));
}
