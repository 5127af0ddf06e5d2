/* Attention. */
#include "core/attention.h"

#include <math.h>

#include "api/call.h"
#include "cpu/runtime/machine.h"

/* Adds the optional operands that are given, and sets the bit of each in `given`. */
static int add_optional(ndv_call *call, const ndv_attention_options *options, int64_t *given) {
#define FIELD(name)                                                                                \
    {                                                                                              \
        #name, options->name, .is_optional = true, .is_anywhere = true                             \
    }
    const ndv_argument arguments[NDV_ATTENTION_ROLES - NDV_MASK] = {
        FIELD(mask),         FIELD(kv_len),          FIELD(cu_seqlens_q),
        FIELD(cu_seqlens_k), FIELD(cache_batch_idx), FIELD(block_table),
        FIELD(sinks)};
#undef FIELD
    for (int i = 0; i < NDV_LENGTH(arguments); i++) {
        NDV_TRY(ndv_add_argument(call, arguments[i]));
        *given |= (arguments[i].view != NULL) << i;
    }
    return NDV_OK;
}

static int read_side(const ndv_call *call, const int64_t *window, int side, int64_t *keys) {
    const int64_t given = window ? window[side] : -1;
    *keys = given == -1 ? NDV_UNBOUNDED : min64(given, NDV_UNBOUNDED);
    if (*keys >= 0) return NDV_OK;
    return ndv_refuse(call->function, NDV_ERROR_ARGUMENT,
                      "each side of the window is at least 0, or -1 for all, not %lld",
                      (long long)given);
}

/* Whatever the caller's rounding mode. Volatile keeps the arithmetic between the two switches. */
static double default_scale(const ndv_view *q) {
    const volatile int64_t dim = q->rank > 0 ? max64(q->shape[q->rank - 1], 1) : 1;
    const uint64_t callers_mode = ndv_enter_default_fp_mode();
    const volatile double scale = 1 / sqrt((double)dim);
    ndv_restore_fp_mode(callers_mode);
    return scale;
}

int ndv_attention(const ndv_view *out, const ndv_view *q, const ndv_view *k, const ndv_view *v,
                  const ndv_attention_options *given, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(q), INPUT(k), INPUT(v)));
    ndv_attention_options options = {0};
    NDV_TRY(ndv_read_options(__func__, &options, sizeof options, given));
    ndv_attention_attributes how = {options.scale ?: default_scale(q), options.softcap};
    NDV_TRY(read_side(&call, options.window, 0, &how.left));
    NDV_TRY(read_side(&call, options.window, 1, &how.right));
    if (options.causal) how.right = 0;
    NDV_TRY(add_optional(&call, &options, &how.optional));
    return ndv_finish(&call, NDV_OP_ATTENTION, &how, NDV_WORDS(how), stream);
}
