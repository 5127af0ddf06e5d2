/* Builds the table of ops from ops.def. */
#include "core/ops.h"

#include "core/attention.h"
#include "core/attributes.h"
#include "core/weights.h"

#define OPERAND(place) (UINT64_C(1) << (place))
#define EVERY_OPERAND UINT64_MAX

const ndv_op ndv_ops[NDV_OP_COUNT] = {
#define OP(opcode, check, on_cpu, on_gpu, ...) [opcode] = {check, __VA_ARGS__},
#include "core/ops.def"
#undef OP
};

enum {
#define OP(opcode, ...) ROW_OF_##opcode,
#include "core/ops.def"
#undef OP
    ROWS
};
_Static_assert((int)ROWS == NDV_OP_COUNT, "every opcode needs a row in ops.def");

const ndv_op_traits *ndv_traits_of(int opcode) {
    return within(opcode, 0, NDV_OP_COUNT - 1) ? &ndv_ops[opcode].traits : NULL;
}
