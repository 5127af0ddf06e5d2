/* The one place that checks operands, and protects inputs from the outputs that overlap them. Every
 * instruction passes through here, at each run or, in a prepared program, once beforehand. */
#include <stdlib.h>

#include "core/ops.h"

int ndv_add_operand_copy(ndv_operand_copy **list) {
    ndv_operand_copy *copy = malloc(sizeof *copy);
    if (!copy) return ndv_fail(NDV_ERROR_MEMORY, "cannot allocate a copy of an operand");
    copy->next = *list, copy->memory = NULL;
    *list = copy;
    return NDV_OK;
}

void ndv_free_operand_copies(ndv_operand_copy *list, const ndv_device *device, void *stream) {
    while (list) {
        ndv_operand_copy *next = list->next;
        device->free(list->memory, stream);
        free(list);
        list = next;
    }
}

static bool is_empty(ndv_span span) { return span.low == span.high; }

/* Comparing the spans first settles most pairs cheaply. */
static bool may_overlap(const ndv_tensor *operands, const ndv_span *spans, int a, int b) {
    uintptr_t a_data = (uintptr_t)operands[a].data, b_data = (uintptr_t)operands[b].data;
    return !is_empty(spans[a]) && !is_empty(spans[b]) &&
           a_data + spans[a].low < b_data + spans[b].high &&
           b_data + spans[b].low < a_data + spans[a].high &&
           ndv_overlap_between(&operands[a], &operands[b]) != NDV_DISJOINT;
}

static int check_outputs(const ndv_instruction *in, const ndv_span *spans) {
    for (int i = 0; i < in->outputs; i++) {
        if (is_empty(spans[i])) continue;
        ndv_overlap overlap = ndv_overlap_within(&in->operands[i]);
        if (overlap == NDV_OVERLAPPING)
            return ndv_fail(NDV_ERROR_OVERLAP, "the output overlaps itself");
        if (overlap == NDV_UNDECIDED)
            return ndv_fail(NDV_ERROR_OVERLAP,
                            "the output's strides are too tangled to rule out that it "
                            "overlaps itself");
        for (int earlier = 0; earlier < i; earlier++)
            if (may_overlap(in->operands, spans, earlier, i))
                return ndv_fail(NDV_ERROR_OVERLAP, "two outputs overlap");
    }
    return NDV_OK;
}

/* Whether an output may change an element of this input before the op has read it. */
static bool would_be_overwritten(const ndv_instruction *in, const ndv_span *spans, int input) {
    bool in_place = ndv_ops[in->opcode].in_place >> input & 1;
    for (int output = 0; output < in->outputs; output++) {
        if (in_place && ndv_same_elements(&in->operands[output], &in->operands[input])) continue;
        if (may_overlap(in->operands, spans, output, input)) return true;
    }
    return false;
}

/* Points `input` at a copy of itself. That is a dense array, in which broadcast axes stay
 * broadcast, or else all the bytes that the input spans, whichever is smaller. For 100 sliding
 * windows of 50 elements, the dense array would have 5000 elements and the span has 149. */
static int copy_input(const ndv_device *device, ndv_tensor *input, ndv_span span,
                      ndv_operand_copy *copy, void *stream) {
    int64_t shape[NDV_MAX_RANK], bytes = ndv_dense_layout(input, shape, copy->strides);
    const int64_t spanned = span.high - span.low, one = 1;
    copy->memory = device->allocate(min64(bytes, spanned), stream);
    if (!copy->memory) return NDV_ERROR_MEMORY;

    ndv_tensor from = *input, to;
    if (spanned < bytes) {
        to = from = (ndv_tensor){input->data + span.low, NDV_UINT8, 1, 1, &spanned, &one};
        input->data = (char *)copy->memory - span.low;
    } else {
        from.shape = shape, to = from;
        to.strides = input->strides = copy->strides;
        input->data = copy->memory;
    }
    to.data = copy->memory;
    return device->launch(&(ndv_instruction){NDV_OP_COPY, 1, 2, (ndv_tensor[]){to, from}}, stream);
}

/* Copies each input that an output would overwrite, and launches the op on the copies. */
static int launch_safely(const ndv_device *device, const ndv_instruction *in, const ndv_span *spans,
                         void *stream) {
    ndv_operand_copy *copies = NULL;
    int status = NDV_OK;
    for (int i = in->outputs; i < in->count && status == NDV_OK; i++) {
        if (!would_be_overwritten(in, spans, i)) continue;
        status = ndv_add_operand_copy(&copies);
        if (status == NDV_OK)
            status = copy_input(device, &in->operands[i], spans[i], copies, stream);
    }
    if (status == NDV_OK) status = device->launch(in, stream);
    ndv_free_operand_copies(copies, device, stream);
    return status;
}

/* Also finds the operands' spans, and whether there is anything to run. */
static int check(const ndv_instruction *in, ndv_span *spans, bool *runs) {
    const ndv_op *op = &ndv_ops[in->opcode];
    bool writes = false;
    for (int i = 0; i < in->count; i++) {
        NDV_TRY(ndv_check_tensor(&in->operands[i], &spans[i]));
        writes |= i < in->outputs && !is_empty(spans[i]);
    }
    NDV_TRY(op->check(in));
    *runs = (writes || op->runs_when_empty) && in->opcode != NDV_OP_CHECK;
    return writes ? check_outputs(in, spans) : NDV_OK;
}

int ndv_execute(const ndv_device *device, const ndv_instruction *in, void *stream) {
    NDV_TRY(device->status());
    ndv_span spans[NDV_MAX_OPERANDS];
    bool runs;
    NDV_TRY(check(in, spans, &runs));
    return runs ? launch_safely(device, in, spans, stream) : NDV_OK;
}

bool ndv_is_ready_to_launch(const ndv_instruction *in) {
    ndv_span spans[NDV_MAX_OPERANDS];
    bool runs;
    if (check(in, spans, &runs) != NDV_OK || !runs) return false;
    for (int i = in->outputs; i < in->count; i++)
        if (would_be_overwritten(in, spans, i)) return false;
    return true;
}
