/* The keys and values of one sequence and one head, whether they lie together or in pages. */
#pragma once

#include "core/attention.h"
#include "cpu/kernels/attention_api.h"

/* The keys, or the values: a matrix with a row for each key. */
typedef struct {
    ndv_matrix rows; /* from key 0 or, if they are paged, from the start of page 0 of the cache */
    int64_t page_stride;
    const ndv_attention_call *paged; /* the call that has the block table; null if there is none */
    int64_t item;                    /* the sequence's row of that table */
} ndv_key_rows;

/* The keys from `begin` up to `end`. Those given to the functions below lie in one block, and
 * start on a group. */
typedef struct {
    int64_t begin, end;
} ndv_key_range;

static inline int64_t ndv_key_count(ndv_key_range range) { return range.end - range.begin; }

/* Finds the groups of a range. Entries past its last group repeat that one. */
void ndv_find_groups(ndv_key_groups *groups, const ndv_key_rows *x, ndv_key_range range);

/* Packs the transpose of `depth` columns of the keys, from column `start` on, as the b of a
 * product. */
void ndv_pack_keys(const ndv_kernels *kernels, char *panels, const ndv_key_rows *keys,
                   ndv_key_range range, int64_t start, int64_t depth);

/* Packs `cols` columns of the values as the b of a product. */
void ndv_pack_values(const ndv_kernels *kernels, char *panels, const ndv_key_rows *values,
                     ndv_key_range range, int64_t cols);

/* Converts `cols` columns of the values to rows of scalars. */
void ndv_load_values(const ndv_kernels *kernels, ndv_rows to, const ndv_key_rows *values,
                     ndv_key_range range, int64_t cols);
