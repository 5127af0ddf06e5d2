/* The values that an operand of indices, positions or lengths may hold. */
#pragma once

#include "core/instruction.h"

typedef struct {
    int64_t least, end; /* the values from `least` to `end` - 1 are allowed */
    /* Fails with the message for any other value. That comes as text, as it may be a uint64. */
    int (*refuse)(const char *value, long long end);
} ndv_bounds;

/* Gives the bounds of one of an op's index operands, or false if it may hold any value. */
typedef bool ndv_bounds_rule(const ndv_instruction *in, int operand, ndv_bounds *bounds);
ndv_bounds_rule ndv_gather_bounds, ndv_scatter_bounds, ndv_rope_bounds, ndv_recurrence_bounds;

/* The same for any operand of any op. */
bool ndv_index_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds);

/* The element that is `offset` bytes into x. The upper half of uint64 reads as negative. */
int64_t ndv_read_integer(const ndv_tensor *x, int64_t offset);

/* An index into an axis, where -1 is the last element. */
ndv_bounds ndv_axis_bounds(int64_t extent);
