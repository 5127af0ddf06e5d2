/* What the ops that carry a state from token to token have in common.
 *
 * Sequences lie end to end along the first axis of `out`. Each column of a head has a state of its
 * own, of `depth` scalars. The operands are:
 *
 *   out          (tokens, heads, columns) floats; the rows past the last sequence get zeros
 *   state        an optional second output; (slots, heads, depth, columns), of out's
 *                arithmetic type
 *   ...          the op's own inputs, of out's dtype, or half types if out is float32
 *   cu_seqlens   optional; (n + 1,) integers: 0, and then the running totals of the lengths
 *   start_slots  optional, and only with a state; (n,) integers: where each sequence's state is,
 *                or -1 for zeros
 *   save_slots   with start_slots; (tokens,) integers: where the state after each token goes, or -1
 *   attributes   whether there is a cu_seqlens; whether there are slots
 *
 * With a state but no slots, sequence i starts from slot i and ends in it. A convolution's operands
 * have no axis of heads. */
#pragma once

#include "core/instruction.h"

enum { NDV_DELTA_Q, NDV_DELTA_K, NDV_DELTA_V, NDV_DELTA_DECAY, NDV_DELTA_BETA, NDV_DELTA_INPUTS };
enum { NDV_CAUSAL_X, NDV_CAUSAL_WEIGHT, NDV_CAUSAL_INPUTS };

enum { NDV_NO_SLOT = -1, NDV_MOST_DEPTH = 4096 };

/* An instruction's operands by name. Those that it lacks are null. */
typedef struct {
    const ndv_tensor *out, *state, *inputs, *cu_seqlens, *start_slots, *save_slots;
    int64_t sequences, tokens, heads, depth, columns;
} ndv_recurrence;

ndv_recurrence ndv_describe_recurrence(const ndv_instruction *in);

/* The stride of the heads in `out`, in a tensor of its shape, or in the state. */
static inline int64_t ndv_head_stride(const ndv_recurrence *r, const ndv_tensor *x) {
    return r->out->rank == 3 ? x->strides[1] : 0;
}

typedef struct {
    int64_t first, end; /* its tokens */
    int64_t start_slot;
} ndv_stretch;

/* A checked copy of the indices, since a wrapped array can change while the op runs. */
typedef struct {
    ndv_stretch *sequences; /* those that have tokens; free() this to free all */
    int64_t count;
    int64_t *save_slots; /* of each token */
} ndv_schedule;

/* Refuses a slot that one sequence writes and another uses, as they run in any order. */
int ndv_read_schedule(const ndv_instruction *in, ndv_schedule *schedule);
