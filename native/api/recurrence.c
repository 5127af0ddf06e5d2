/* The ops that carry a state from token to token. */
#include "api/call.h"

/* The state is the second operand, so the options are read before the inputs are added. */
static int recur(const char *function, ndv_opcode opcode, const ndv_view *out,
                 const ndv_argument *inputs, int count, const ndv_recurrence_options *given,
                 void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out)));
    ndv_recurrence_options options = {0};
    NDV_TRY(ndv_read_options(function, &options, sizeof options, given));
    if (!options.start_slots != !options.save_slots)
        return ndv_refuse(function, NDV_ERROR_ARGUMENT, "start_slots and save_slots come together");

    NDV_TRY(ndv_add_argument(
        &call, (ndv_argument){"state", options.state, .is_output = true, .is_optional = true}));
    for (int i = 0; i < count; i++) NDV_TRY(ndv_add_argument(&call, inputs[i]));
    const ndv_argument indices[] = {INDICES(options, cu_seqlens), INDICES(options, start_slots),
                                    INDICES(options, save_slots)};
    for (int i = 0; i < NDV_LENGTH(indices); i++) NDV_TRY(ndv_add_argument(&call, indices[i]));
    const int64_t attributes[] = {options.cu_seqlens != NULL, options.start_slots != NULL};
    return ndv_finish(&call, opcode, attributes, NDV_LENGTH(attributes), stream);
}

int ndv_gated_delta_rule(const ndv_view *out, const ndv_view *q, const ndv_view *k,
                         const ndv_view *v, const ndv_view *decay, const ndv_view *beta,
                         const ndv_recurrence_options *options, void *stream) {
    const ndv_argument inputs[] = {INPUT(q), INPUT(k), INPUT(v), INPUT(decay), INPUT(beta)};
    return recur(__func__, NDV_OP_DELTA_RULE, out, inputs, NDV_LENGTH(inputs), options, stream);
}

int ndv_causal_conv1d(const ndv_view *out, const ndv_view *x, const ndv_view *weight,
                      const ndv_recurrence_options *options, void *stream) {
    const ndv_argument inputs[] = {INPUT(x), INPUT(weight)};
    return recur(__func__, NDV_OP_CAUSAL_CONV, out, inputs, NDV_LENGTH(inputs), options, stream);
}
