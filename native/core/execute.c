/* The one gate between any caller and any kernel. */
#include "core/instruction.h"

/* An input that has been set aside. */
typedef struct {
    int64_t strides[NDV_MAX_RANK];
    void *memory;
} input_copy;

static bool is_empty(ndv_span span) { return span.low == span.high; }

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

static bool is_endangered(const ndv_instruction *in, const ndv_span *spans, int input) {
    bool in_place = ndv_signatures[in->opcode].in_place >> input & 1;
    for (int output = 0; output < in->outputs; output++) {
        if (in_place && ndv_same_elements(&in->operands[output], &in->operands[input])) continue;
        if (may_overlap(in->operands, spans, output, input)) return true;
    }
    return false;
}

/* Points `input` at a copy of itself: a dense one in which broadcast axes stay broadcast or, if
 * that would be larger, as for a sliding window, one of its whole span. */
static int set_aside(const ndv_device *device, ndv_tensor *input, ndv_span span, input_copy *copy,
                     void *stream) {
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

/* Launches once every endangered input from `first` on has been set aside. */
static int launch_safely(const ndv_device *device, const ndv_instruction *in, const ndv_span *spans,
                         int first, void *stream) {
    for (int input = first; input < in->count; input++) {
        if (!is_endangered(in, spans, input)) continue;
        input_copy copy;
        int status = set_aside(device, &in->operands[input], spans[input], &copy, stream);
        if (status == NDV_OK) status = launch_safely(device, in, spans, input + 1, stream);
        device->free(copy.memory, stream);
        return status;
    }
    return device->launch(in, stream);
}

int ndv_execute(const ndv_device *device, const ndv_instruction *in, void *stream) {
    NDV_TRY(device->status());
    const ndv_signature *signature = &ndv_signatures[in->opcode];
    ndv_span spans[NDV_MAX_OPERANDS];
    bool writes = false;
    for (int i = 0; i < in->count; i++) {
        NDV_TRY(ndv_check_tensor(&in->operands[i], &spans[i]));
        writes |= i < in->outputs && !is_empty(spans[i]);
    }
    NDV_TRY(signature->check(in));
    if (!writes && !signature->runs_when_empty) return NDV_OK;
    NDV_TRY(check_outputs(in, spans));
    if (in->opcode == NDV_OP_CHECK) return NDV_OK;
    if (in->opcode == NDV_OP_SHIFT) return ndv_shift(in);
    return launch_safely(device, in, spans, in->outputs, stream);
}
