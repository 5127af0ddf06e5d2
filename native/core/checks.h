/* What the checks of ops are written with. Each `require` gives NDV_OK or fails with a message. */
#pragma once

#include "core/ops.h"

static inline int require(bool holds, int status, const char *complaint) {
    return holds ? NDV_OK : ndv_fail(status, "%s", complaint);
}

/* One output, and from `fewest` to `most` operands with it. */
static inline int require_operands(const ndv_instruction *in, int fewest, int most) {
    return require(in->outputs == 1 && within(in->count, fewest, most), NDV_ERROR_ARGUMENT,
                   "wrong number of operands");
}

static inline int require_attributes(bool valid) {
    return require(valid, NDV_ERROR_ARGUMENT, "malformed attributes");
}

static inline int require_shapes(bool agree) {
    return require(agree, NDV_ERROR_SHAPE, "the shapes do not agree");
}

static inline int require_dtypes(bool suit) {
    return require(suit, NDV_ERROR_DTYPE, "the dtypes do not suit the op");
}

/* Whether an op whose result has dtype `result` may read an input of `dtype`. */
static inline bool widens_to(ndv_dtype dtype, ndv_dtype result) {
    return dtype == result || (result == NDV_FLOAT32 && ndv_is_half(dtype));
}
