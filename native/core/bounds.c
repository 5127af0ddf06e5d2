#include "core/bounds.h"

#include <stdio.h>
#include <string.h>

#include "core/attributes.h"
#include "core/ops.h"

bool ndv_index_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    const ndv_op *op = &ndv_ops[in->opcode];
    return op->bounds && operand >= op->traits.first_index &&
           ndv_is_integer(in->operands[operand].dtype) && op->bounds(in, operand, bounds);
}

int64_t ndv_read_integer(const ndv_tensor *x, int64_t offset) {
    int64_t value = 0;
#define READ(type)                                                                                 \
    {                                                                                              \
        type stored;                                                                               \
        memcpy(&stored, x->data + offset, sizeof stored);                                          \
        value = (int64_t)stored;                                                                   \
    }
    switch (x->dtype) {
    case NDV_INT8: READ(int8_t) break;
    case NDV_UINT8: READ(uint8_t) break;
    case NDV_INT16: READ(int16_t) break;
    case NDV_UINT16: READ(uint16_t) break;
    case NDV_INT32: READ(int32_t) break;
    case NDV_UINT32: READ(uint32_t) break;
    default: READ(int64_t)
    }
#undef READ
    return value;
}

static int refuse_index(const char *value, long long extent) {
    return ndv_fail(NDV_ERROR_BOUNDS, "index %s is out of range for an axis of size %lld", value,
                    extent);
}

ndv_bounds ndv_axis_bounds(int64_t extent) { return (ndv_bounds){-extent, extent, refuse_index}; }

bool ndv_gather_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    *bounds = ndv_axis_bounds(in->operands[1].shape[operand - NDV_FIRST_INDEX]);
    return true;
}

bool ndv_scatter_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    *bounds = ndv_axis_bounds(in->operands[0].shape[operand - NDV_FIRST_INDEX]);
    return true;
}

static int refuse_position(const char *value, long long rows) {
    return ndv_fail(NDV_ERROR_BOUNDS, "position %s is outside a table of %lld rows", value, rows);
}

static int refuse_long_sequence(const char *value, long long length) {
    return ndv_fail(NDV_ERROR_BOUNDS,
                    "position %s is past the original %lld, where this scaling depends on the "
                    "sequence's length; give the Rope that as length=",
                    value, length);
}

bool ndv_rope_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    (void)operand;
    const int64_t length = ((const ndv_rope_attributes *)in->attributes)->length;
    if (ndv_rope_has_tables(in))
        *bounds = (ndv_bounds){0, in->operands[NDV_ROPE_SIN].shape[0], refuse_position};
    else
        *bounds = (ndv_bounds){-length, length, refuse_long_sequence};
    return ndv_rope_has_tables(in) || length > 0;
}

int ndv_cpu_shift(const ndv_instruction *in) {
    const int64_t least = in->attributes[0], extent = in->attributes[1], stride = in->attributes[2];
    int64_t index, shift;
    memcpy(&index, in->operands[1].data, sizeof index);
    memcpy(&shift, in->operands[2].data, sizeof shift);
    if (!within(index, least, extent - 1)) {
        char value[24]; /* `least` is 0 for an index that was unsigned before it became an int64 */
        snprintf(value, sizeof value, least ? "%lld" : "%llu", (long long)index);
        return refuse_index(value, extent);
    }
    shift += (index < 0 ? index + extent : index) * stride;
    memcpy(in->operands[0].data, &shift, sizeof shift);
    return NDV_OK;
}
