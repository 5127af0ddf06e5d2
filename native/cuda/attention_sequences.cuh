/* Where each sequence of an attention is, as a kernel reads it from the index operands. These may
 * be on the device, so the host knows no sequence's length. */
#pragma once

#include "cuda/elements.cuh"

enum {
    OUT = NDV_ATTENTION_OUT,
    Q = NDV_QUERIES,
    K = NDV_KEYS,
    V = NDV_VALUES,
    MASK = NDV_MASK,
    KV_LEN = NDV_KV_LEN,
};

struct KeyRange {
    int64_t begin, end;

    DEVICE bool is_empty() const { return begin >= end; }
};

struct Sequence {
    int64_t item;
    Offsets<KV_LEN + 1> offsets; /* of its batch item, or its slot, in each operand */
    int64_t queries, keys;
    int64_t first_query, first_key; /* its first rows, if q or k is packed */
};

/* An index operand with one axis of sequences. It has no data if it is absent. */
struct Entries : Indices {
    int64_t stride;

    Entries() = default;
    Entries(const ndv_attention_call &call, ndv_attention_role role, const ndv_queue *queue)
        : Indices(), stride() {
        const ndv_tensor *x = call.operands[role];
        if (!x) return;
        data = x->data, dtype = x->dtype, fault = queue->fault;
        bounds = ndv_attention_bounds(&call, role), stride = x->rank > 0 ? x->strides[0] : 0;
    }

    /* As read, with other bounds. */
    DEVICE bool read_within(int64_t offset, int64_t least, int64_t most, int64_t &value) const {
        Indices narrowed = *this;
        narrowed.bounds.least = least, narrowed.bounds.end = lesser(most + 1, bounds.end);
        return narrowed.read(offset, value);
    }

    /* For running totals: a sequence's rows, which may number at most `most`. */
    DEVICE bool read_rows(int64_t item, int64_t most, int64_t &first, int64_t &count) const {
        int64_t end;
        if (!read_within(item * stride, 0, item > 0 ? NDV_UNBOUNDED : 0, first) ||
            !read_within((item + 1) * stride, first, first + most, end))
            return false;
        count = end - first;
        return true;
    }
};

/* A sequence with a bad index gets no keys, or no queries if its rows are unknown, and the fault is
 * noted. */
struct Sequences {
    LoopNest<KV_LEN + 1> batch;
    Entries kv_len, cu_seqlens_q, cu_seqlens_k, cache_batch_idx, block_table;
    int64_t query_rows, key_rows, mask_queries, mask_keys; /* as in ndv_attention_call */
    int64_t key_slot_stride, value_slot_stride;            /* between slots or pages */
    int64_t table_stride;                                  /* along a row of block_table */

    Sequences() = default;
    Sequences(const ndv_attention_call &call, const ndv_queue *queue)
        : batch(batch_of(call)), kv_len(call, NDV_KV_LEN, queue),
          cu_seqlens_q(call, NDV_CU_SEQLENS_Q, queue), cu_seqlens_k(call, NDV_CU_SEQLENS_K, queue),
          cache_batch_idx(call, NDV_CACHE_BATCH_IDX, queue),
          block_table(call, NDV_BLOCK_TABLE, queue), query_rows(call.query_rows),
          key_rows(call.key_rows), mask_queries(call.mask_queries), mask_keys(call.mask_keys),
          key_slot_stride(call.operands[K]->strides[0]),
          value_slot_stride(call.operands[V]->strides[0]),
          table_stride(block_table.data ? call.operands[NDV_BLOCK_TABLE]->strides[1] : 0) {}

    /* The batch axes, with strides of 0 for an operand that does not have them. */
    static LoopNest<KV_LEN + 1> batch_of(const ndv_attention_call &call) {
        static const int64_t zeros[NDV_MAX_RANK] = {};
        const ndv_tensor *const *x = call.operands;
        ndv_tensor batched[KV_LEN + 1] = {};
        for (int role = 0; role <= KV_LEN; role++) {
            batched[role].rank = call.batch_rank;
            batched[role].shape = call.batch_rank == 1 ? &call.sequences : x[OUT]->shape;
            batched[role].strides =
                ndv_has_batch_axes(&call, ndv_attention_role(role)) ? x[role]->strides : zeros;
        }
        return LoopNest<KV_LEN + 1>(batched, KV_LEN + 1, 0);
    }

    /* Tiles of `height` rows, where a query is `group` rows, are numbered across the sequences.
     *
     * If q is packed, a sequence's first tile must follow from its number and its first query. Two
     * rules each leave room enough: a spare tile for every sequence, or whole tiles for every
     * query. So does the lesser of them, and in decoding it leaves no tile empty. With a height of
     * 32, sequences of 40, 0 and 30 rows start at tiles 0, 2 and 3. */
    static HOST_DEVICE uint64_t tiles_before(uint64_t item, uint64_t query, uint64_t group,
                                             int height) {
        return lesser(query * group / height + item, query * ((group + height - 1) / height));
    }

    /* The rows after the last sequence count as one more. */
    int64_t row_tiles(int64_t group, int height) const {
        return cu_seqlens_q.data ? tiles_before(batch.volume + 1, query_rows, group, height)
                                 : ceil_div(query_rows * group, height) * batch.volume;
    }

    /* The sequence that has a tile, and the tile's first row within it. */
    DEVICE int64_t owner_of(uint64_t tile, uint64_t group, int height, uint64_t &first_row) const {
        if (!cu_seqlens_q.data) {
            const uint64_t each = (query_rows * group + height - 1) / height;
            first_row = tile % each * height;
            return tile / each;
        }
        uint64_t item = 0, first_tile = 0;
        for (uint64_t count = batch.volume + 1; count > 1; count -= count / 2) {
            const uint64_t middle = item + count / 2;
            const uint64_t first_query = cu_seqlens_q.unchecked(middle * cu_seqlens_q.stride);
            const uint64_t start = tiles_before(middle, first_query, group, height);
            if (start <= tile) item = middle, first_tile = start;
        }
        first_row = (tile - first_tile) * height;
        return item;
    }

    DEVICE Sequence read(int64_t item) const {
        Sequence s = {item, {}, query_rows};
        if (item == batch.volume) { /* the unused rows of a packed q, which get zeros */
            const bool known =
                item == 0 || cu_seqlens_q.read(item * cu_seqlens_q.stride, s.first_query);
            s.queries = known ? query_rows - s.first_query : 0;
            return s;
        }
        s.offsets = batch.offsets(item);
        if (cu_seqlens_q.data &&
            !cu_seqlens_q.read_rows(item, mask_queries, s.first_query, s.queries))
            s.queries = 0;
        if (!read_keys(s, s.queries > 0 ? mask_keys : NDV_UNBOUNDED)) s.keys = 0;
        return s;
    }

    DEVICE bool read_keys(Sequence &s, int64_t most) const {
        if (cu_seqlens_k.data) return cu_seqlens_k.read_rows(s.item, most, s.first_key, s.keys);
        s.keys = key_rows;
        if (kv_len.data && !kv_len.read_within(s.offsets[KV_LEN], 0, most, s.keys)) return false;
        if (!cache_batch_idx.data) return true;
        int64_t slot;
        if (!cache_batch_idx.read(s.item * cache_batch_idx.stride, slot)) return false;
        s.offsets.of[K] = slot * key_slot_stride, s.offsets.of[V] = slot * value_slot_stride;
        return true;
    }

    /* Notes the faults of sequences that owner_of would not find, as when cu_seqlens_q falls. */
    DEVICE void check_all() const {
        if (!cu_seqlens_q.data) return;
        FOR_EACH_ITEM (item, batch.volume) read(item);
    }

    /* The byte offset of a key's row in k or v. False if its page does not exist. */
    DEVICE bool find_key(const Sequence &s, int operand, int64_t row_stride, uint64_t key,
                         int64_t &offset) const {
        if (!block_table.data) {
            offset = s.offsets[operand] + (s.first_key + int64_t(key)) * row_stride;
            return true;
        }
        const int64_t index = key / key_rows, row = key - index * key_rows;
        int64_t page;
        if (!block_table.read(s.item * block_table.stride + index * table_stride, page))
            return false;
        offset = page * (operand == K ? key_slot_stride : value_slot_stride) + row * row_stride;
        return true;
    }
};
