/* Facts about element types. */
#pragma once

#include "core/base.h"

enum { NDV_ARITHMETIC_TYPES = NDV_INT64 + 1 };

static inline int64_t ndv_dtype_size(ndv_dtype dtype) {
    switch (dtype) {
    case NDV_BOOL:
    case NDV_INT8:
    case NDV_UINT8: return 1;
    case NDV_FLOAT16:
    case NDV_BFLOAT16:
    case NDV_INT16:
    case NDV_UINT16: return 2;
    case NDV_FLOAT32:
    case NDV_INT32:
    case NDV_UINT32: return 4;
    default: return 8;
    }
}

static inline bool ndv_is_half(ndv_dtype dtype) {
    return dtype == NDV_FLOAT16 || dtype == NDV_BFLOAT16;
}

static inline bool ndv_is_float(ndv_dtype dtype) {
    return dtype == NDV_FLOAT32 || dtype == NDV_FLOAT64 || ndv_is_half(dtype);
}

static inline bool ndv_is_integer(ndv_dtype dtype) {
    return !ndv_is_float(dtype) && dtype != NDV_BOOL && dtype != NDV_OPAQUE;
}

/* The narrowest arithmetic type that holds all of a dtype's bits. */
static inline ndv_dtype ndv_arithmetic_type(ndv_dtype dtype) {
    bool wide = ndv_dtype_size(dtype) == 8 || dtype == NDV_UINT32;
    if (ndv_is_float(dtype)) return wide ? NDV_FLOAT64 : NDV_FLOAT32;
    return wide ? NDV_INT64 : NDV_INT32;
}
