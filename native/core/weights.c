/* The checks of the ops on packed weights. */
#include "core/weights.h"

#include "core/attributes.h"
#include "core/checks.h"

const char *ndv_format_name(int format) {
#define NAME(name, ...) #name,
    static const char *const names[] = {NDV_FLOAT_FORMATS(NAME) NDV_QUANTISED_FORMATS(NAME)};
    return within(format, 0, NDV_FORMAT_COUNT - 1) ? names[format] : NULL;
}

void ndv_format_block(int format, int *elements, int *bytes) {
    *elements = ndv_format_of(format).elements, *bytes = ndv_format_of(format).bytes;
}

int ndv_panel_rows(void) { return NDV_PANEL_ROWS; }

/* The first of `count` attributes names a format. */
static int require_format(const ndv_instruction *in, int64_t count) {
    return require_attributes(in->attribute_count == count &&
                              within(in->attributes[0], 0, NDV_FORMAT_COUNT - 1));
}

/* A weight that has rows `first` to `first` + `rows` - 1, each of whole blocks with no gaps. */
static int require_weight(const ndv_instruction *in, const ndv_tensor *weight, int64_t first,
                          int64_t rows) {
    NDV_TRY(require_dtypes(weight->dtype == NDV_UINT8));
    const bool in_panels = ndv_is_in_panels(weight);
    NDV_TRY(require_shapes(in_panels ? weight->shape[2] == NDV_PANEL_ROWS : weight->rank == 2));
    const int64_t spread = in_panels ? NDV_PANEL_ROWS : 1, row_bytes = weight->shape[1];
    NDV_TRY(require_shapes(first >= 0 && within(rows, 0, INT64_MAX - first) &&
                           (rows == 0 || (first + rows - 1) / spread < weight->shape[0]) &&
                           row_bytes % ndv_format_of(in->attributes[0]).bytes == 0));
    const bool is_dense = weight->strides[1] == spread && weight->strides[weight->rank - 1] == 1;
    return require(is_dense || row_bytes == 0, NDV_ERROR_ARGUMENT,
                   "the bytes of a weight's row must be adjacent");
}

/* The last axis of `values` has the elements of one of the weight's rows. */
static int require_width(const ndv_instruction *in, const ndv_tensor *weight,
                         const ndv_tensor *values) {
    const ndv_format format = ndv_format_of(in->attributes[0]);
    const int64_t width = values->shape[values->rank - 1];
    return require_shapes(width % format.elements == 0 &&
                          width / format.elements == weight->shape[1] / format.bytes);
}

int ndv_check_quantise(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    NDV_TRY(require_format(in, 1));
    NDV_TRY(require_attributes(ndv_can_quantise(in->attributes[0])));
    const ndv_tensor *out = in->operands, *x = out + 1;
    NDV_TRY(require_shapes(out->rank == 2 && x->rank == 2 && out->shape[0] == x->shape[0]));
    NDV_TRY(require_weight(in, out, 0, x->shape[0]));
    NDV_TRY(require_width(in, out, x));
    return require_dtypes(ndv_is_float(x->dtype));
}

int ndv_check_repack(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    NDV_TRY(require_format(in, NDV_WORDS(ndv_repack)));
    const ndv_repack *what = (const ndv_repack *)in->attributes;
    const ndv_tensor *out = in->operands, *weight = out + 1;
    NDV_TRY(require_weight(in, out, what->to, what->rows));
    NDV_TRY(require_weight(in, weight, what->from, what->rows));
    return require_shapes(out->shape[1] == weight->shape[1]);
}

int ndv_check_unpack(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 3));
    NDV_TRY(require_format(in, NDV_WORDS(ndv_unpack)));
    const int64_t rows = ((const ndv_unpack *)in->attributes)->rows;
    const ndv_tensor *out = in->operands, *weight = out + NDV_UNPACK_WEIGHT;
    NDV_TRY(require_shapes(out->rank == 2));
    NDV_TRY(require_weight(in, weight, 0, rows));
    NDV_TRY(require_width(in, weight, out));
    NDV_TRY(require_dtypes(ndv_is_float(out->dtype)));
    if (in->count <= NDV_UNPACK_INDICES) return require_shapes(out->shape[0] == rows);
    const ndv_tensor *indices = out + NDV_UNPACK_INDICES;
    NDV_TRY(require_shapes(indices->rank == 1 && indices->shape[0] == out->shape[0]));
    return require_dtypes(ndv_is_integer(indices->dtype));
}

bool ndv_unpack_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    (void)operand;
    *bounds = ndv_axis_bounds(((const ndv_unpack *)in->attributes)->rows);
    return true;
}

/* What both products ask of out, x, the bias's dtype, and a weight of at least so many rows. */
static int require_product(const ndv_instruction *in, const ndv_tensor *bias, int64_t rows) {
    const ndv_tensor *out = in->operands, *x = out + NDV_LINEAR_X,
                     *weight = out + NDV_LINEAR_WEIGHT;
    NDV_TRY(require_shapes(x->rank == out->rank && ndv_same_extents(x, out, out->rank - 1) &&
                           ndv_is_in_panels(weight)));
    NDV_TRY(require_weight(in, weight, 0, rows));
    NDV_TRY(require_width(in, weight, x));
    return require_dtypes(widens_to(out->dtype, NDV_FLOAT32) && widens_to(x->dtype, out->dtype) &&
                          widens_to(bias->dtype, out->dtype));
}

int ndv_check_linear(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 3, 4));
    NDV_TRY(require_format(in, 1));
    const ndv_tensor *out = in->operands;
    const ndv_tensor *bias = in->count > NDV_LINEAR_BIAS ? out + NDV_LINEAR_BIAS : out;
    NDV_TRY(require_shapes(out->rank > 0 && ndv_same_shape(bias, out)));
    return require_product(in, bias, out->shape[out->rank - 1]);
}

int ndv_check_linear_experts(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 4, 5));
    NDV_TRY(require_format(in, NDV_WORDS(ndv_stack)));
    const int64_t experts = ((const ndv_stack *)in->attributes)->experts;
    NDV_TRY(require_attributes(within(experts, 0, INT32_MAX)));
    const ndv_tensor *out = in->operands, *ids = out + NDV_EXPERTS_IDS;
    const ndv_tensor *bias = in->count > NDV_EXPERTS_BIAS ? out + NDV_EXPERTS_BIAS : out;
    NDV_TRY(require_shapes(out->rank == ids->rank + 1 && ndv_same_extents(ids, out, ids->rank)));
    const int64_t n = out->shape[ids->rank];
    int64_t rows;
    NDV_TRY(require_shapes(!__builtin_mul_overflow(experts, n, &rows)));
    if (bias != out)
        NDV_TRY(
            require_shapes(bias->rank == 2 && bias->shape[0] == experts && bias->shape[1] == n));
    NDV_TRY(require_dtypes(ndv_is_integer(ids->dtype)));
    return require_product(in, bias, rows);
}

static int refuse_expert(const char *value, long long experts) {
    return ndv_fail(NDV_ERROR_BOUNDS, "there is no expert %s in a stack of %lld", value, experts);
}

/* Elsewhere -1 often stands for no expert, so here it must not stand for the last. */
bool ndv_expert_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    (void)operand;
    *bounds = (ndv_bounds){0, ((const ndv_stack *)in->attributes)->experts, refuse_expert};
    return true;
}
