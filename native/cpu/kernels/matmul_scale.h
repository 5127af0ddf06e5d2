/* The epilogue of gemm and linear: sums = alpha * sums + beta * c. */
#pragma once

#include "cpu/kernels/elements.h"

INLINE void scale_as(ndv_dtype dtype, ndv_rows sums, vec alpha, const ndv_matrix *c, vec beta,
                     int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < cols; j += LANES) {
            char *place = sums.data + i * sums.row + j * SCALAR_SIZE;
            vec value = alpha * get_some(place, cols - j);
            if (c) {
                const char *term = ndv_matrix_at(*c, i, j).data;
                value +=
                    beta * (c->col == element_size(dtype) ? read_some(dtype, term, cols - j)
                                                          : gather(dtype, term, c->col, cols - j));
            }
            put_some(place, value, cols - j);
        }
    }
}

static void scale(ndv_rows sums, const void *alpha, const ndv_matrix *c, const void *beta,
                  int64_t rows, int64_t cols) {
    vec alphas = splat(get_scalar(alpha)), betas = splat(get_scalar(beta));
    WITH_CONSTANT_DTYPE(c ? c->dtype : SCALAR_DTYPE,
                        scale_as(DTYPE, sums, alphas, c, betas, rows, cols))
}
