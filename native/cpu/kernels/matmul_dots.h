/* Products whose output is too small to vectorise: a batch of dot products, and the sum of chains
 * that were computed apart. */
#pragma once

#include "cpu/kernels/matmul_row_stream.h"
#include "cpu/kernels/transfer.h"

/* Vectorising one chain would change the order of its sum, so each lane takes a different dot
 * product. DEPTH terms of each are first loaded side by side into a and b. */
static void dots(const ndv_block *block) {
    enum { DEPTH = 64, VECTORS = 2, COLS = VECTORS * LANES };
    vec a[DEPTH][VECTORS] = {0}, b[DEPTH][VECTORS] = {0};
    for (int64_t j = 0; j < block->n; j += COLS) {
        int64_t cols = min64(COLS, block->n - j);
        vec sums[VECTORS] = {0};
        for (int64_t p = 0; p < block->k; p += DEPTH) {
            int64_t depth = min64(DEPTH, block->k - p);
            ndv_matrix from_a = ndv_matrix_at(block->a, p, j),
                       from_b = ndv_matrix_at(block->b, p, j);
            load((ndv_rows){(char *)a, sizeof *a}, &from_a, depth, cols);
            load((ndv_rows){(char *)b, sizeof *b}, &from_b, depth, cols);
            for (int64_t d = 0; d < depth; d++) {
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    sums[v] = multiply_add(a[d][v], b[d][v], sums[v]);
                }
            }
        }
        commit(block->sums.data + j * SCALAR_SIZE, (const char *)sums, cols, block->add);
    }
}

static void add_rows(char *total, ndv_rows rows, int64_t count, int64_t n) {
    if (n > LANES) {
        for (int64_t i = 0; i < count; i++) commit(total, rows.data + i * rows.row, n, true);
        return;
    }
    vec sum = get_some(total, n);
    for (int64_t i = 0; i < count; i++) sum += get_some(rows.data + i * rows.row, n);
    put_some(total, sum, n);
}
