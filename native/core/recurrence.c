/* Holds a recurrent op, and the indices in it, to the contract in recurrence.h. */
#include "core/recurrence.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/checks.h"

static int own_inputs(const ndv_instruction *in) {
    return in->opcode == NDV_OP_DELTA_RULE ? (int)NDV_DELTA_INPUTS : (int)NDV_CAUSAL_INPUTS;
}

static ndv_recurrence find_operands(const ndv_instruction *in) {
    const bool is_packed = in->attributes[0], has_slots = in->attributes[1];
    const ndv_tensor *inputs = in->operands + in->outputs, *indices = inputs + own_inputs(in);
    return (ndv_recurrence){.out = in->operands,
                            .state = in->outputs == 2 ? &in->operands[1] : NULL,
                            .inputs = inputs,
                            .cu_seqlens = is_packed ? indices : NULL,
                            .start_slots = has_slots ? indices + is_packed : NULL,
                            .save_slots = has_slots ? indices + is_packed + 1 : NULL};
}

ndv_recurrence ndv_describe_recurrence(const ndv_instruction *in) {
    ndv_recurrence r = find_operands(in);
    const bool is_delta = in->opcode == NDV_OP_DELTA_RULE;
    r.sequences = r.cu_seqlens ? r.cu_seqlens->shape[0] - 1 : 1;
    r.tokens = r.out->shape[0], r.columns = r.out->shape[r.out->rank - 1];
    r.heads = is_delta ? r.out->shape[1] : 1;
    r.depth = is_delta ? r.inputs[NDV_DELTA_K].shape[2] : r.inputs[NDV_CAUSAL_WEIGHT].shape[1] - 1;
    return r;
}

/* ---- The values of indices ---- */

static int refuse_edge(const char *value, long long end) {
    return ndv_fail(NDV_ERROR_BOUNDS,
                    "cu_seqlens holds %s, outside 0 to %lld, the number of tokens", value, end - 1);
}

static int refuse_slot(const char *value, long long slots) {
    return ndv_fail(NDV_ERROR_BOUNDS, "there is no slot %s in a state of %lld; -1 stands for none",
                    value, slots);
}

bool ndv_recurrence_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    const ndv_recurrence r = find_operands(in);
    *bounds = &in->operands[operand] == r.cu_seqlens
                  ? (ndv_bounds){0, r.out->shape[0] + 1, refuse_edge}
                  : (ndv_bounds){NDV_NO_SLOT, r.state->shape[0], refuse_slot};
    return true;
}

static int read_entry(const ndv_instruction *in, const ndv_tensor *x, int64_t at, int64_t *value) {
    ndv_bounds bounds;
    ndv_recurrence_bounds(in, (int)(x - in->operands), &bounds);
    *value = ndv_read_integer(x, at * x->strides[0]);
    const bool is_huge = x->dtype == NDV_UINT64 && *value < 0;
    if (!is_huge && within(*value, bounds.least, bounds.end - 1)) return NDV_OK;
    char text[24];
    snprintf(text, sizeof text, is_huge ? "%llu" : "%lld", (long long)*value);
    return bounds.refuse(text, bounds.end);
}

static int read_sequences(const ndv_instruction *in, const ndv_recurrence *r, ndv_schedule *s) {
    int64_t first = 0, end = r->tokens;
    if (r->cu_seqlens) NDV_TRY(read_entry(in, r->cu_seqlens, 0, &first));
    for (int64_t i = 0; i < r->sequences; i++, first = end) {
        if (r->cu_seqlens) NDV_TRY(read_entry(in, r->cu_seqlens, i + 1, &end));
        NDV_TRY(require(end >= first && (i > 0 || first == 0), NDV_ERROR_BOUNDS,
                        "cu_seqlens must hold 0 and then the running totals of the lengths"));
        if (end == first) continue;
        int64_t slot = r->state ? i : NDV_NO_SLOT;
        for (int64_t t = first; t < end; t++) {
            s->save_slots[t] = t == end - 1 ? slot : NDV_NO_SLOT;
            if (r->save_slots) NDV_TRY(read_entry(in, r->save_slots, t, &s->save_slots[t]));
        }
        if (r->start_slots) NDV_TRY(read_entry(in, r->start_slots, i, &slot));
        s->sequences[s->count++] = (ndv_stretch){first, end, slot};
    }
    return NDV_OK;
}

/* `writers` has a zero for each slot, and gets the number of the sequence that writes it, plus 1.
 */
static int refuse_sharing(const ndv_schedule *s, int64_t *writers) {
    int64_t shared = NDV_NO_SLOT;
    for (int64_t i = 0; i < s->count; i++) {
        for (int64_t t = s->sequences[i].first; t < s->sequences[i].end; t++) {
            const int64_t slot = s->save_slots[t];
            if (slot == NDV_NO_SLOT) continue;
            if (writers[slot] && writers[slot] != i + 1) shared = slot;
            writers[slot] = i + 1;
        }
    }
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t slot = s->sequences[i].start_slot;
        if (slot != NDV_NO_SLOT && writers[slot] && writers[slot] != i + 1) shared = slot;
    }
    if (shared == NDV_NO_SLOT) return NDV_OK;
    return ndv_fail(NDV_ERROR_BOUNDS, "one sequence saves to slot %lld, which another uses too",
                    (long long)shared);
}

int ndv_read_schedule(const ndv_instruction *in, ndv_schedule *s) {
    const ndv_recurrence r = ndv_describe_recurrence(in);
    const int64_t most = min64(r.sequences, r.tokens), slots = r.save_slots ? r.state->shape[0] : 0;
    const bool fits = max64(r.tokens, slots) < INT64_MAX / 64;
    *s = (ndv_schedule){
        fits ? calloc(1, most * sizeof(ndv_stretch) + (r.tokens + slots + 1) * sizeof(int64_t))
             : NULL};
    if (!s->sequences) return ndv_fail(NDV_ERROR_MEMORY, "cannot allocate a copy of the indices");
    s->save_slots = (int64_t *)(s->sequences + most);
    int status = read_sequences(in, &r, s);
    if (status == NDV_OK && r.save_slots) status = refuse_sharing(s, s->save_slots + r.tokens);
    if (status != NDV_OK) free(s->sequences);
    return status;
}

/* A GPU's kernel checks only the bounds, and can report a bad index only later. */
static int check_host_indices(const ndv_instruction *in) {
    for (int i = in->outputs + own_inputs(in); i < in->count; i++)
        if (!in->operands[i].on_host) return NDV_OK;
    ndv_schedule schedule;
    NDV_TRY(ndv_read_schedule(in, &schedule));
    free(schedule.sequences);
    return NDV_OK;
}

/* ---- Attributes, dtypes and shapes ---- */

/* `ranks` are those of the op's own inputs. The first is also that of `out`. */
static int check_ranks_and_dtypes(const ndv_instruction *in, const int *ranks) {
    NDV_TRY(require_attributes(in->attribute_count == 2 && within(in->attributes[0], 0, 1) &&
                               within(in->attributes[1], 0, 1)));
    const int own = own_inputs(in), indices = in->attributes[0] + 2 * in->attributes[1];
    NDV_TRY(
        require(!in->attributes[1] || in->outputs == 2, NDV_ERROR_ARGUMENT, "slots need a state"));
    NDV_TRY(require(within(in->outputs, 1, 2) && in->count == in->outputs + own + indices,
                    NDV_ERROR_ARGUMENT, "wrong number of operands"));
    const ndv_recurrence r = find_operands(in);
    for (int i = 0; i < own + indices; i++) {
        const ndv_tensor *x = &r.inputs[i];
        NDV_TRY(require_shapes(x->rank == (i < own ? ranks[i] : 1)));
        NDV_TRY(
            require_dtypes(i < own ? widens_to(x->dtype, r.out->dtype) : ndv_is_integer(x->dtype)));
    }
    NDV_TRY(require_shapes(r.out->rank == ranks[0] && (!r.state || r.state->rank == ranks[0] + 1)));
    return require_dtypes(ndv_is_float(r.out->dtype) &&
                          (!r.state || r.state->dtype == ndv_arithmetic_type(r.out->dtype)));
}

static int check_state_and_indices(const ndv_instruction *in, const ndv_recurrence *r) {
    NDV_TRY(require_shapes(r->sequences >= 0 && within(r->depth, 0, NDV_MOST_DEPTH)));
    if (r->state) {
        const int64_t *last = r->state->shape + r->state->rank - 2;
        NDV_TRY(require_shapes(last[0] == r->depth && last[1] == r->columns &&
                               (r->out->rank == 2 || last[-1] == r->heads)));
        NDV_TRY(require_shapes(r->start_slots ? r->start_slots->shape[0] == r->sequences &&
                                                    r->save_slots->shape[0] == r->tokens
                                              : r->state->shape[0] == r->sequences));
    }
    const bool runs_on_gpu = !r->out->on_host && ndv_element_count(r->out) > 0;
    return runs_on_gpu ? check_host_indices(in) : NDV_OK;
}

int ndv_check_delta_rule(const ndv_instruction *in) {
    NDV_TRY(check_ranks_and_dtypes(in, (const int[]){3, 3, 3, 2, 2}));
    const ndv_recurrence r = ndv_describe_recurrence(in);
    const ndv_tensor *x = r.inputs, *k = &x[NDV_DELTA_K];
    NDV_TRY(require_shapes(ndv_same_shape(&x[NDV_DELTA_Q], k) && k->shape[0] == r.tokens &&
                           (k->shape[1] ? r.heads % k->shape[1] : r.heads) == 0 &&
                           ndv_same_shape(&x[NDV_DELTA_V], r.out) &&
                           ndv_same_extents(&x[NDV_DELTA_DECAY], r.out, 2) &&
                           ndv_same_extents(&x[NDV_DELTA_BETA], r.out, 2)));
    return check_state_and_indices(in, &r);
}

int ndv_check_causal_conv(const ndv_instruction *in) {
    NDV_TRY(check_ranks_and_dtypes(in, (const int[]){2, 2}));
    const ndv_recurrence r = ndv_describe_recurrence(in);
    NDV_TRY(require_shapes(ndv_same_shape(&r.inputs[NDV_CAUSAL_X], r.out) &&
                           r.inputs[NDV_CAUSAL_WEIGHT].shape[0] == r.columns));
    return check_state_and_indices(in, &r);
}
