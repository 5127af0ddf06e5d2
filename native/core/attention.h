/* The operands and attributes of NDV_OP_ATTENTION. */
#pragma once

#include "core/attributes.h"
#include "core/bounds.h"

/* After the same batch axes, out is (heads, queries, value_dim), q is (heads, queries, dim), k is
 * (kv_heads, keys, dim), v is (kv_heads, keys, value_dim) and a mask is (heads, queries, keys).
 * Lengths are integers from 0 to `keys`, and have only the batch axes. Where out is float32, any
 * input may be a half type. False or -inf in a mask excludes a key. */
typedef struct {
    double scale;
    int64_t causal, has_mask, has_lengths;
} ndv_attention;

enum { NDV_ATTENTION_OUT, NDV_QUERIES, NDV_KEYS, NDV_VALUES, NDV_MASK };

ndv_bounds_rule ndv_attention_bounds;
