/* A batch of matrix products. ops/matmul.c may have transposed them to suit the kernels. */
#pragma once

#include "core/axes.h"
#include "cpu/kernels/api.h"
#include "cpu/ops/epilogue.h"

/* out = alpha * a @ b + beta * c */
typedef struct {
    const ndv_kernels *kernels;
    ndv_matrix out, a, b, c; /* c.data is null if there is no c */
    int64_t m, n, k;
    const void *alpha, *beta; /* scalars; null if there is nothing to scale or add */
    bool transposed;          /* a and b have changed places */
    ndv_epilogue *epilogue;   /* if not null, ndv_multiply_tiles runs it */
} ndv_product;

/* The operands of a batch, as they were before any transposing. */
enum { NDV_PRODUCT_OUT, NDV_PRODUCT_A, NDV_PRODUCT_B, NDV_PRODUCT_C };

/* The index-th product of a batch. */
ndv_product ndv_product_at(const ndv_product *first, const ndv_axes *batch, int64_t index);

/* Scales finished sums, adds c, and stores them to the part of `out` that starts at (top, left). */
void ndv_finish_product(const ndv_product *p, ndv_rows sums, int64_t top, int64_t left,
                        int64_t rows, int64_t cols);

/* About how many cycles one product takes one core. */
double ndv_product_cycles(const ndv_product *p);

/* Computes the batch in cache-sized tiles, on the pool. */
int ndv_multiply_tiles(const ndv_product *first, const ndv_axes *batch);

/* The same for products whose result is one element. It removes an axis from `batch`. */
int ndv_multiply_dots(const ndv_product *first, ndv_axes *batch);
