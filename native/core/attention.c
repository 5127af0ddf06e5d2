/* Holds an attention instruction, and the indices in it, to the contract in attention.h. */
#include "core/attention.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "core/attributes.h"
#include "core/checks.h"

static bool is_given(const ndv_attention_attributes *options, int role) {
    return role < NDV_MASK || options->optional >> (role - NDV_MASK) & 1;
}

static int64_t extent_from_end(const ndv_tensor *x, int back) { return x->shape[x->rank - back]; }

static int64_t mask_coverage(const ndv_tensor *mask, int back) {
    return mask && extent_from_end(mask, back) != 1 ? extent_from_end(mask, back) : NDV_UNBOUNDED;
}

static void find_operands(const ndv_instruction *in, const ndv_tensor **operands) {
    const ndv_tensor *next = in->operands;
    for (int role = 0; role < NDV_ATTENTION_ROLES; role++)
        operands[role] =
            is_given((const ndv_attention_attributes *)in->attributes, role) ? next++ : NULL;
}

ndv_attention_call ndv_describe_attention(const ndv_instruction *in) {
    ndv_attention_call call;
    call.options = (const ndv_attention_attributes *)in->attributes;
    find_operands(in, call.operands);
    const ndv_tensor *out = in->operands, *k = call.operands[NDV_KEYS];
    const ndv_tensor *cu_q = call.operands[NDV_CU_SEQLENS_Q];
    const ndv_tensor *table = call.operands[NDV_BLOCK_TABLE];

    call.batch_rank = cu_q ? 1 : out->rank - 3;
    call.sequences = cu_q ? cu_q->shape[0] - 1 : 1;
    for (int axis = 0; axis < out->rank - 3; axis++) call.sequences *= out->shape[axis];
    call.heads = extent_from_end(out, 3), call.kv_heads = extent_from_end(k, 3);
    call.query_rows = extent_from_end(out, 2), call.key_rows = extent_from_end(k, 2);
    call.value_dim = extent_from_end(out, 1), call.dim = extent_from_end(k, 1);
    if (__builtin_mul_overflow(call.key_rows, table ? table->shape[1] : 1, &call.capacity) ||
        call.capacity > NDV_UNBOUNDED)
        call.capacity = NDV_UNBOUNDED;
    call.mask_queries = mask_coverage(call.operands[NDV_MASK], 2);
    call.mask_keys = mask_coverage(call.operands[NDV_MASK], 1);
    return call;
}

bool ndv_has_batch_axes(const ndv_attention_call *call, ndv_attention_role role) {
    const ndv_tensor *const *x = call->operands;
    switch (role) {
    case NDV_ATTENTION_OUT:
    case NDV_QUERIES: return !x[NDV_CU_SEQLENS_Q];
    case NDV_KEYS:
    case NDV_VALUES: return !x[NDV_CU_SEQLENS_K] && !x[NDV_CACHE_BATCH_IDX] && !x[NDV_BLOCK_TABLE];
    case NDV_CU_SEQLENS_Q:
    case NDV_CU_SEQLENS_K:
    case NDV_SINKS: return false;
    default: return x[role];
    }
}

bool ndv_sequences_are_alike(const ndv_attention_call *call) {
    const ndv_tensor *lengths = call->operands[NDV_KV_LEN];
    for (int axis = 0; lengths && axis < lengths->rank; axis++)
        if (lengths->shape[axis] > 1 && lengths->strides[axis] != 0) return false;
    for (int role = NDV_CU_SEQLENS_Q; role <= NDV_BLOCK_TABLE; role++)
        if (call->operands[role]) return false;
    return true;
}

/* ---- The values of indices ---- */

ndv_bounds ndv_attention_bounds(const ndv_attention_call *call, ndv_attention_role role) {
    switch (role) {
    case NDV_KV_LEN: return (ndv_bounds){0, call->capacity + 1};
    case NDV_CU_SEQLENS_Q: return (ndv_bounds){0, call->query_rows + 1};
    case NDV_CU_SEQLENS_K: return (ndv_bounds){0, call->key_rows + 1};
    default: return (ndv_bounds){0, call->operands[NDV_KEYS]->shape[0]}; /* slots or pages */
    }
}

static int refuse_entry(const ndv_attention_call *call, ndv_attention_role role, long long item,
                        int64_t value) {
    char text[24];
    snprintf(text, sizeof text, call->operands[role]->dtype == NDV_UINT64 ? "%llu" : "%lld",
             (long long)value);
    const long long end = ndv_attention_bounds(call, role).end;
    if (role == NDV_KV_LEN)
        return ndv_fail(NDV_ERROR_BOUNDS, "kv_len %s is outside 0 to %lld, the number of keys%s",
                        text, end - 1,
                        call->operands[NDV_BLOCK_TABLE] ? " that a row of block_table holds" : "");
    if (role == NDV_CACHE_BATCH_IDX)
        return ndv_fail(NDV_ERROR_BOUNDS,
                        "cache_batch_idx names slot %s for sequence %lld, but the cache has %lld",
                        text, item, end);
    if (role == NDV_BLOCK_TABLE)
        return ndv_fail(NDV_ERROR_BOUNDS,
                        "block_table names page %s for sequence %lld, but the cache has %lld", text,
                        item, end);
    const char name = role == NDV_CU_SEQLENS_Q ? 'q' : 'k';
    return ndv_fail(NDV_ERROR_BOUNDS, "cu_seqlens_%c holds %s, outside 0 to %lld, the length of %c",
                    name, text, end - 1, name);
}

/* Reads an entry of an index operand for sequence `item`. */
static int read_entry(const ndv_attention_call *call, ndv_attention_role role, int64_t item,
                      int64_t offset, int64_t *value) {
    *value = ndv_read_integer(call->operands[role], offset);
    if (within(*value, 0, ndv_attention_bounds(call, role).end - 1)) return NDV_OK;
    return refuse_entry(call, role, item, *value);
}

/* The rows that cu_seqlens_q or cu_seqlens_k gives to a sequence. */
static int read_rows(const ndv_attention_call *call, ndv_attention_role role, int64_t item,
                     int64_t *first, int64_t *count) {
    const int64_t stride = call->operands[role]->strides[0];
    const char name = role == NDV_CU_SEQLENS_Q ? 'q' : 'k';
    int64_t end;
    NDV_TRY(read_entry(call, role, item, item * stride, first));
    NDV_TRY(read_entry(call, role, item, (item + 1) * stride, &end));
    *count = end - *first;
    if (item == 0 && *first != 0)
        return ndv_fail(NDV_ERROR_BOUNDS,
                        "cu_seqlens_%c starts at %lld, but must be 0 and then the running totals "
                        "of the lengths",
                        name, (long long)*first);
    if (*count < 0)
        return ndv_fail(NDV_ERROR_BOUNDS,
                        "cu_seqlens_%c falls from %lld to %lld at sequence %lld, but must hold the "
                        "running totals of the lengths",
                        name, (long long)*first, (long long)end, (long long)item);
    return NDV_OK;
}

static int64_t page_entry(const ndv_attention_call *call, int64_t item, int64_t index) {
    const int64_t *strides = call->operands[NDV_BLOCK_TABLE]->strides;
    return item * strides[0] + index * strides[1];
}

/* Only the pages that hold a key which some query sees are ever looked up. */
static int check_pages(const ndv_attention_call *call, int64_t item, const ndv_sequence *s) {
    if (s->queries == 0 || s->keys == 0) return NDV_OK;
    const int64_t first_seen = max64(s->keys - s->queries - call->options->left, 0);
    const int64_t end = ceil_div(s->keys, call->key_rows);
    for (int64_t index = first_seen / call->key_rows, page; index < end; index++)
        NDV_TRY(read_entry(call, NDV_BLOCK_TABLE, item, page_entry(call, item, index), &page));
    return NDV_OK;
}

int64_t ndv_page_of(const ndv_attention_call *call, int64_t item, int64_t index) {
    const int64_t page =
        ndv_read_integer(call->operands[NDV_BLOCK_TABLE], page_entry(call, item, index));
    /* A wrapped array can change after it was checked. */
    return within(page, 0, call->operands[NDV_KEYS]->shape[0] - 1) ? page : 0;
}

int ndv_read_sequence(const ndv_attention_call *call, int64_t item, ndv_sequence *s) {
    const ndv_tensor *lengths = call->operands[NDV_KV_LEN];
    const ndv_tensor *slots = call->operands[NDV_CACHE_BATCH_IDX];
    *s = (ndv_sequence){call->query_rows, call->key_rows, .slot = item};
    if (call->operands[NDV_CU_SEQLENS_Q])
        NDV_TRY(read_rows(call, NDV_CU_SEQLENS_Q, item, &s->first_query, &s->queries));
    if (call->operands[NDV_CU_SEQLENS_K])
        NDV_TRY(read_rows(call, NDV_CU_SEQLENS_K, item, &s->first_key, &s->keys));
    if (lengths)
        NDV_TRY(read_entry(call, NDV_KV_LEN, item, ndv_item_offset(lengths, lengths->rank, item),
                           &s->keys));
    if (slots)
        NDV_TRY(read_entry(call, NDV_CACHE_BATCH_IDX, item, item * slots->strides[0], &s->slot));
    if (s->queries > 0 && (s->queries > call->mask_queries || s->keys > call->mask_keys))
        return ndv_fail(
            NDV_ERROR_BOUNDS,
            "sequence %lld has %lld queries and %lld keys, but the mask's last two axes "
            "are (%lld, %lld)",
            (long long)item, (long long)s->queries, (long long)s->keys,
            (long long)extent_from_end(call->operands[NDV_MASK], 2),
            (long long)extent_from_end(call->operands[NDV_MASK], 1));
    return call->operands[NDV_BLOCK_TABLE] ? check_pages(call, item, s) : NDV_OK;
}

/* A GPU's kernel checks the indices too, but can report a bad one only later. */
static int check_host_indices(const ndv_attention_call *call) {
    for (int role = NDV_KV_LEN; role <= NDV_BLOCK_TABLE; role++)
        if (call->operands[role] && !call->operands[role]->on_host) return NDV_OK;
    ndv_sequence sequence;
    const int64_t count = ndv_sequences_are_alike(call) ? 1 : call->sequences;
    for (int64_t item = 0; item < count; item++) NDV_TRY(ndv_read_sequence(call, item, &sequence));
    return NDV_OK;
}

/* ---- Attributes, dtypes and shapes ---- */

static int check_reals(const ndv_attention_attributes *options, ndv_dtype dtype) {
    if (!isfinite(options->scale))
        return ndv_fail(NDV_ERROR_ARGUMENT, "scale must be finite, not %g", options->scale);
    if (fabs(options->scale) > FLT_MAX && dtype != NDV_FLOAT64)
        return ndv_fail(NDV_ERROR_ARGUMENT, "scale %g overflows float32; use float64 operands",
                        options->scale);
    if (!(isfinite(options->softcap) && options->softcap >= 0))
        return ndv_fail(NDV_ERROR_ARGUMENT,
                        "softcap must be positive and finite, or 0 for none, not %g",
                        options->softcap);
    return NDV_OK;
}

static int check_attributes(const ndv_instruction *in) {
    NDV_TRY(require_attributes(in->attribute_count == NDV_WORDS(ndv_attention_attributes)));
    const ndv_attention_attributes *options = (const ndv_attention_attributes *)in->attributes;
    const bool packed_keys = is_given(options, NDV_CU_SEQLENS_K);
    const bool slots = is_given(options, NDV_CACHE_BATCH_IDX);
    const bool pages = is_given(options, NDV_BLOCK_TABLE), lengths = is_given(options, NDV_KV_LEN);
    NDV_TRY(require_attributes(
        within(options->optional, 0, (1 << (NDV_ATTENTION_ROLES - NDV_MASK)) - 1) &&
        within(options->left, 0, NDV_UNBOUNDED) && within(options->right, 0, NDV_UNBOUNDED)));
    NDV_TRY(require(packed_keys + slots + pages <= 1, NDV_ERROR_ARGUMENT,
                    "give at most one of cu_seqlens_k, cache_batch_idx and block_table"));
    NDV_TRY(require(!(packed_keys && lengths), NDV_ERROR_ARGUMENT,
                    "cu_seqlens_k and kv_len cannot be given together"));
    NDV_TRY(require(lengths || !pages, NDV_ERROR_ARGUMENT,
                    "block_table needs kv_len, each sequence's number of keys"));
    const int count = NDV_MASK + __builtin_popcountll(options->optional);
    NDV_TRY(require_operands(in, count, count));
    return check_reals(options, in->operands->dtype);
}

static int check_ranks_and_dtypes(const ndv_instruction *in) {
    const ndv_tensor *operands[NDV_ATTENTION_ROLES], *out = in->operands;
    find_operands(in, operands);
    const bool packed_q = operands[NDV_CU_SEQLENS_Q], packed_k = operands[NDV_CU_SEQLENS_K];
    const bool indexed =
        packed_q || packed_k || operands[NDV_CACHE_BATCH_IDX] || operands[NDV_BLOCK_TABLE];
    const int batch = indexed ? 1 : out->rank - 3;
    const int q_rank = packed_q ? 3 : batch + 3, k_rank = packed_k ? 3 : batch + 3;
    const int ranks[NDV_ATTENTION_ROLES] = {q_rank, q_rank, k_rank, k_rank, batch + 3,
                                            batch,  1,      1,      1,      2};
    for (int role = 0; role < NDV_ATTENTION_ROLES; role++) {
        const ndv_tensor *x = operands[role];
        if (!x) continue;
        NDV_TRY(require_shapes(batch >= 0 && (x->rank == ranks[role] || role == NDV_SINKS)));
        const bool is_index = within(role, NDV_KV_LEN, NDV_BLOCK_TABLE);
        NDV_TRY(require_dtypes(is_index ? ndv_is_integer(x->dtype)
                                        : widens_to(x->dtype, out->dtype) ||
                                              (role == NDV_MASK && x->dtype == NDV_BOOL)));
    }
    return require_dtypes(ndv_is_float(out->dtype));
}

static bool batches_agree(const ndv_attention_call *call) {
    const ndv_tensor *out = call->operands[NDV_ATTENTION_OUT];
    const ndv_tensor *cu_k = call->operands[NDV_CU_SEQLENS_K];
    for (int role = NDV_QUERIES; role < NDV_ATTENTION_ROLES; role++) {
        const ndv_tensor *x = call->operands[role];
        if (ndv_has_batch_axes(call, role) &&
            !(call->batch_rank == 1 ? x->shape[0] == call->sequences
                                    : ndv_same_extents(x, out, call->batch_rank)))
            return false;
    }
    return call->sequences >= 0 && (!cu_k || cu_k->shape[0] == call->sequences + 1);
}

static int check_matrices(const ndv_attention_call *call) {
    const ndv_tensor *const *x = call->operands;
    const ndv_tensor *q = x[NDV_QUERIES], *k = x[NDV_KEYS], *v = x[NDV_VALUES];
    const long long heads = call->heads, kv_heads = call->kv_heads;
    NDV_TRY(require(extent_from_end(q, 1) == call->dim, NDV_ERROR_SHAPE,
                    "q and k must have the same dim"));
    NDV_TRY(require(ndv_same_extents(k, v, k->rank - 1), NDV_ERROR_SHAPE,
                    "k and v must have the same heads and length"));
    NDV_TRY(require_shapes(ndv_same_extents(q, x[NDV_ATTENTION_OUT], q->rank - 1) &&
                           extent_from_end(v, 1) == call->value_dim));
    if (kv_heads ? heads % kv_heads : heads)
        return ndv_fail(NDV_ERROR_SHAPE, "the %lld heads of q must be a multiple of the %lld of k",
                        heads, kv_heads);
    if (x[NDV_SINKS] && !(x[NDV_SINKS]->rank == 1 && x[NDV_SINKS]->shape[0] == heads))
        return ndv_fail(NDV_ERROR_SHAPE, "sinks must have shape (%lld,), as q's heads", heads);
    if (x[NDV_BLOCK_TABLE] && call->key_rows % NDV_PAGE_MULTIPLE)
        return ndv_fail(NDV_ERROR_SHAPE, "the page size must be a multiple of %d",
                        NDV_PAGE_MULTIPLE);
    return NDV_OK;
}

/* Lengths that an index operand gives are compared with the mask when they are read. */
static bool mask_agrees(const ndv_attention_call *call) {
    const ndv_tensor *const *x = call->operands;
    return !x[NDV_MASK] ||
           (extent_from_end(x[NDV_MASK], 3) == call->heads &&
            (x[NDV_CU_SEQLENS_Q] || call->mask_queries >= call->query_rows) &&
            (x[NDV_CU_SEQLENS_K] || x[NDV_KV_LEN] || call->mask_keys >= call->key_rows));
}

int ndv_check_attention(const ndv_instruction *in) {
    NDV_TRY(check_attributes(in));
    NDV_TRY(check_ranks_and_dtypes(in));
    const ndv_attention_call call = ndv_describe_attention(in);
    NDV_TRY(check_matrices(&call));
    NDV_TRY(require_shapes(batches_agree(&call) && mask_agrees(&call)));
    const bool runs_on_gpu = !in->operands->on_host && ndv_element_count(in->operands) > 0;
    return runs_on_gpu ? check_host_indices(&call) : NDV_OK;
}
