/* Which operands say where to read or write, and what they may hold. */
#include <stdio.h>
#include <string.h>

#include "core/attributes.h"

bool ndv_index_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    switch (in->opcode) {
    case NDV_OP_GATHER:
    case NDV_OP_SCATTER:
        if (operand < NDV_FIRST_INDEX) return false;
        bounds->end = in->operands[in->opcode == NDV_OP_GATHER].shape[operand - NDV_FIRST_INDEX];
        bounds->least = -bounds->end;
        return true;
    case NDV_OP_ROPE:
        if (operand != NDV_ROPE_POSITIONS || !ndv_rope_has_tables(in)) return false;
        *bounds = (ndv_bounds){0, in->operands[NDV_ROPE_SIN].shape[0]};
        return true;
    case NDV_OP_ATTENTION:
        if (!ndv_is_integer(in->operands[operand].dtype)) return false;
        *bounds = (ndv_bounds){0, in->operands[NDV_KEYS].shape[in->operands->rank - 2] + 1};
        return true;
    default: return false;
    }
}

int ndv_refuse_index(const ndv_instruction *in, ndv_bounds bounds, const char *value) {
    const long long end = bounds.end;
    if (in->opcode == NDV_OP_ROPE)
        return ndv_fail(NDV_ERROR_BOUNDS, "position %s is outside a table of %lld rows", value,
                        end);
    if (in->opcode == NDV_OP_ATTENTION)
        return ndv_fail(NDV_ERROR_BOUNDS, "kv_len %s is outside 0 to %lld, the number of keys",
                        value, end - 1);
    return ndv_fail(NDV_ERROR_BOUNDS, "index %s is out of range for an axis of size %lld", value,
                    end);
}

int ndv_shift(const ndv_instruction *in) {
    const ndv_bounds bounds = {in->attributes[0], in->attributes[1]};
    int64_t index, shift;
    memcpy(&index, in->operands[1].data, sizeof index);
    memcpy(&shift, in->operands[2].data, sizeof shift);
    if (!within(index, bounds.least, bounds.end - 1)) {
        char value[24];
        snprintf(value, sizeof value, bounds.least ? "%lld" : "%llu", (long long)index);
        return ndv_refuse_index(in, bounds, value);
    }
    shift += (index < 0 ? index + bounds.end : index) * in->attributes[2];
    memcpy(in->operands[0].data, &shift, sizeof shift);
    return NDV_OK;
}
