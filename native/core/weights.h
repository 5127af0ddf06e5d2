/* The operands and attributes of the ops on packed weights; see include/ndview_ops.h. */
#pragma once

#include "core/bounds.h"
#include "core/formats.h"

enum { NDV_LINEAR_OUT, NDV_LINEAR_X, NDV_LINEAR_WEIGHT, NDV_LINEAR_BIAS };
enum { NDV_EXPERTS_IDS = NDV_LINEAR_WEIGHT + 1, NDV_EXPERTS_BIAS };
enum { NDV_UNPACK_OUT, NDV_UNPACK_WEIGHT, NDV_UNPACK_INDICES };

typedef struct {
    int64_t format;
    int64_t to, from; /* the first row in out and in the weight */
    int64_t rows;
} ndv_repack;

typedef struct {
    int64_t format;
    int64_t rows; /* of the weight, without those that fill up its last panel */
} ndv_unpack;

typedef struct {
    int64_t format;
    int64_t experts; /* whose rows follow one another in the weight, with no padding between */
} ndv_stack;

static inline bool ndv_can_quantise(int64_t format) {
    return format == NDV_FORMAT_q8_0 || format == NDV_FORMAT_q4_0;
}

static inline bool ndv_is_in_panels(const ndv_tensor *weight) { return weight->rank == 3; }

ndv_bounds_rule ndv_unpack_bounds, ndv_expert_bounds;
