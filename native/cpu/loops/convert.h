/* Moves a small block between any two dtypes and layouts. */
#pragma once

#include "cpu/kernels/api.h"

/* Casts rows x cols elements. `kernels` are those of every arithmetic type, and `scratch` has
 * room for the block as doubles. */
void ndv_cast_block(const ndv_kernels *const *kernels, const ndv_matrix *to, const ndv_matrix *from,
                    int64_t rows, int64_t cols, char *scratch);

/* The same for items of `size` bytes whose bits must not change. */
void ndv_copy_block(const ndv_kernels *const *kernels, int64_t size, ndv_matrix to, ndv_matrix from,
                    int64_t rows, int64_t cols, char *scratch);
