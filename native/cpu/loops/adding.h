/* The arithmetic of a scatter that adds. */
#pragma once

#include "cpu/kernels/api.h"

/* Adds each row of `from`, in order, to the row that starts `offsets[row]` bytes into `to`. */
void ndv_add_runs(const ndv_kernels *const *kernels, ndv_matrix to, const int64_t *offsets,
                  ndv_matrix from, int64_t rows, int64_t cols);
