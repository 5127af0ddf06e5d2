/* The keys and values of one sequence and one head, whether they lie together or in pages. */
#pragma once

#include "core/attention.h"
#include "cpu/kernels/attention_api.h"

/* An operand from some head on. */
typedef struct {
    ndv_matrix first_head; /* a row for each query or key; no data if the operand is absent */
    int64_t head_stride;
} ndv_heads;

/* The keys, or the values. */
typedef struct {
    ndv_heads heads; /* from key 0 or, if they are paged, from the start of page 0 of the cache */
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

/* Whether each row of a matrix is contiguous. */
static inline bool ndv_has_dense_rows(const ndv_matrix *x) {
    return x->col == ndv_dtype_size(x->dtype);
}

/* A number as the kernels take it. */
typedef union {
    float f32;
    double f64;
} ndv_scalar;

static inline ndv_scalar ndv_as_scalar(const ndv_kernels *kernels, double x) {
    return kernels->dtype == NDV_FLOAT32 ? (ndv_scalar){.f32 = (float)x} : (ndv_scalar){.f64 = x};
}

/* Finds the groups of a range of x, for a streaming kernel. The range `next_range` of `next` is
 * what will be read afterwards, and may be empty. */
void ndv_find_groups(ndv_key_groups *groups, const ndv_key_rows *x, ndv_key_range range,
                     const ndv_key_rows *next, ndv_key_range next_range);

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
