/* Attention's operands and attributes, and the sequences that they describe. */
#pragma once

#include "core/bounds.h"

/* The operands, in order. Those from the mask on are optional, and an absent one takes no place.
 * "..." stands for the batch axes, which have one item for each sequence. */
typedef enum {
    NDV_ATTENTION_OUT, /* (..., heads, queries, value_dim), of a float dtype */
    NDV_QUERIES,       /* (..., heads, queries, dim) */
    NDV_KEYS,          /* (..., kv_heads, keys, dim); kv_heads divides heads */
    NDV_VALUES,        /* (..., kv_heads, keys, value_dim) */

    /* (..., heads, queries, keys), indexed by position within the sequence. False or -inf excludes
     * a key, and other floats are added to its score. Either of the last two axes may have size 1,
     * and is then repeated. Where the operands below set the lengths, it must cover each. */
    NDV_MASK,

    /* The next five hold integers. All but the first need exactly one batch axis, of n sequences.
     */

    /* (...): how many keys each sequence has. */
    NDV_KV_LEN,
    /* (n + 1): out and q have no batch axis, and sequence i has their rows from entry i up to entry
     * i + 1. The entries start at 0 and never decrease. Rows of out past the last get zeros. */
    NDV_CU_SEQLENS_Q,
    /* (n + 1): the same for k and v. It goes with none of kv_len and the next two. */
    NDV_CU_SEQLENS_K,
    /* (n): the first axis of k and v has any size, and sequence i uses the slot named by entry i.
     */
    NDV_CACHE_BATCH_IDX,
    /* (n, most pages): k and v are (pages, kv_heads, page size, ...), and key j of sequence i is in
     * the page named by entry (i, j / page size). It needs kv_len, and replaces cache_batch_idx. */
    NDV_BLOCK_TABLE,

    /* (heads): for each head, a score that joins the softmax, but has no key and no value. */
    NDV_SINKS,
    NDV_ATTENTION_ROLES
} ndv_attention_role;

enum { NDV_PAGE_MULTIPLE = 16 }; /* of a page's size */

/* Where out is float32, any of q, k, v, the mask and the sinks may be a half type. */
typedef struct {
    double scale;   /* of the dot products */
    double softcap; /* if positive, a scaled score s becomes softcap * tanh(s / softcap) */

    /* The window. The last query of a sequence has the position of its last key, and a query at
     * position p sees the keys from p - left to p + right. Causal attention has right = 0. Both lie
     * between 0 and NDV_UNBOUNDED. */
    int64_t left, right;

    int64_t optional; /* which operands are given: bit 0 for the mask, bit 1 for kv_len, ... */
} ndv_attention_attributes;

#define NDV_UNBOUNDED (INT64_C(1) << 60) /* longer than any axis, yet safe to add to a position */

/* A checked instruction, taken apart. */
typedef struct {
    const ndv_attention_attributes *options;
    const ndv_tensor *operands[NDV_ATTENTION_ROLES]; /* null if absent */
    int batch_rank;
    int64_t sequences;
    int64_t heads, kv_heads, dim, value_dim;
    int64_t query_rows, key_rows;    /* the lengths of q and k; key_rows is a page's size */
    int64_t capacity;                /* the most keys that k can hold for one sequence */
    int64_t mask_queries, mask_keys; /* the most that the mask covers */
} ndv_attention_call;

ndv_attention_call ndv_describe_attention(const ndv_instruction *in);

/* Whether an operand is given, and starts with axes that have an item for each sequence. */
bool ndv_has_batch_axes(const ndv_attention_call *call, ndv_attention_role role);

/* The values that one entry of an index operand may hold. */
ndv_bounds ndv_attention_bounds(const ndv_attention_call *call, ndv_attention_role role);

/* Whether the operands' shapes alone show that all sequences have the same lengths, and that each
 * is in its own batch item. */
bool ndv_sequences_are_alike(const ndv_attention_call *call);

/* One sequence of a call. */
typedef struct {
    int64_t queries, keys;          /* how many it has */
    int64_t first_query, first_key; /* its first rows, if q or k is packed; else 0 */
    int64_t slot;                   /* its item of k and v, unless they are packed or paged */
} ndv_sequence;

/* Reads what the index operands, which must be on the host, say about sequence `item`. Refuses any
 * value that would lead outside an operand, those of the block table that will be read included. */
int ndv_read_sequence(const ndv_attention_call *call, int64_t item, ndv_sequence *sequence);

/* The index-th page of sequence `item`. */
int64_t ndv_page_of(const ndv_attention_call *call, int64_t item, int64_t index);

/* The byte offset of the item-th point of x's first `batch_rank` axes, in row-major order. */
static inline int64_t ndv_item_offset(const ndv_tensor *x, int batch_rank, int64_t item) {
    int64_t offset = 0;
    for (int axis = batch_rank - 1; axis > 0; item /= x->shape[axis--])
        offset += item % x->shape[axis] * x->strides[axis];
    return batch_rank > 0 ? offset + item * x->strides[0] : 0;
}

/* The stride of x's axis `back` from the end, which is 0 if the axis is to be repeated. */
static inline int64_t ndv_stride_from_end(const ndv_tensor *x, int back) {
    return x->shape[x->rank - back] == 1 ? 0 : x->strides[x->rank - back];
}
