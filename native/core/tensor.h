/* A strided operand, and what can be asked about its memory. */
#pragma once

#include "core/dtype.h"

typedef struct {
    char *data; /* the element whose indices are all zero */
    ndv_dtype dtype;
    int rank;
    int64_t item_size;
    const int64_t *shape;
    const int64_t *strides; /* in bytes */
    bool on_host;           /* in host memory; only the GPU's side looks at this */
} ndv_tensor;

/* The bytes that a tensor touches lie in [low, high), counted from its data pointer. */
typedef struct {
    int64_t low, high;
} ndv_span;

/* Refuses a tensor whose sizes or addresses would overflow. Everything below relies on it. */
int ndv_check_tensor(const ndv_tensor *tensor, ndv_span *span);

int64_t ndv_element_count(const ndv_tensor *tensor);
bool ndv_repeats_one_element(const ndv_tensor *tensor);
bool ndv_same_extents(const ndv_tensor *a, const ndv_tensor *b, int leading_axes);
bool ndv_same_shape(const ndv_tensor *a, const ndv_tensor *b);

/* Lays out a dense copy in which broadcast axes stay broadcast, and returns its size in bytes.
 * `shape` gets the distinct elements: a float32 row of 4, broadcast to (100, 4), gives the shape
 * (1, 4), the strides (0, 4) and 16 bytes. */
int64_t ndv_dense_layout(const ndv_tensor *tensor, int64_t *shape, int64_t *strides);

/* Whether each index names the same bytes in both. */
bool ndv_same_elements(const ndv_tensor *a, const ndv_tensor *b);

typedef enum { NDV_DISJOINT, NDV_OVERLAPPING, NDV_UNDECIDED } ndv_overlap;

/* Exact, except that strides too tangled to settle in about a millisecond give NDV_UNDECIDED.
 * The tensors must not be empty. */
ndv_overlap ndv_overlap_between(const ndv_tensor *a, const ndv_tensor *b);
ndv_overlap ndv_overlap_within(const ndv_tensor *tensor);
