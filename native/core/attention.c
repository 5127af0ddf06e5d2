/* Holds an attention instruction to the contract in attention.h. */
#include "core/attention.h"

#include "core/checks.h"

int ndv_check_attention(const ndv_instruction *in) {
    NDV_TRY(require_attributes(in->attribute_count == NDV_WORDS(ndv_attention)));
    const ndv_attention *options = (const ndv_attention *)in->attributes;
    int matrices = NDV_MASK + !!options->has_mask, count = matrices + !!options->has_lengths;
    NDV_TRY(require_operands(in, count, count));
    const ndv_tensor *out = in->operands, *q = out + NDV_QUERIES, *k = out + NDV_KEYS,
                     *v = out + NDV_VALUES, *mask = out + NDV_MASK, *lengths = out + matrices;
    const int head = out->rank - 3, row = head + 1, col = head + 2;
    for (const ndv_tensor *x = q; x < out + matrices; x++) {
        NDV_TRY(
            require_shapes(head >= 0 && x->rank == out->rank && ndv_same_extents(x, out, head)));
        NDV_TRY(
            require_dtypes(widens_to(x->dtype, out->dtype) || (x == mask && x->dtype == NDV_BOOL)));
    }
    int64_t heads = out->shape[head], kv_heads = k->shape[head];
    NDV_TRY(require_shapes(ndv_same_extents(q, out, col) && ndv_same_extents(k, v, col) &&
                           k->shape[col] == q->shape[col] && v->shape[col] == out->shape[col] &&
                           (kv_heads > 0 ? heads % kv_heads == 0 : heads == 0)));
    NDV_TRY(require_shapes(!options->has_mask || (ndv_same_extents(mask, out, col) &&
                                                  mask->shape[col] == k->shape[row])));
    NDV_TRY(require_shapes(!options->has_lengths ||
                           (lengths->rank == head && ndv_same_extents(lengths, out, head))));
    return require_dtypes(ndv_is_float(out->dtype) &&
                          (!options->has_lengths || ndv_is_integer(lengths->dtype)));
}

static int refuse_length(const char *value, long long end) {
    return ndv_fail(NDV_ERROR_BOUNDS, "kv_len %s is outside 0 to %lld, the number of keys", value,
                    end - 1);
}

bool ndv_attention_bounds(const ndv_instruction *in, int operand, ndv_bounds *bounds) {
    (void)operand;
    const ndv_tensor *k = &in->operands[NDV_KEYS];
    *bounds = (ndv_bounds){0, k->shape[k->rank - 2] + 1, refuse_length};
    return true;
}
