/* The tile of sums that a micro-kernel keeps in registers; matmul_tiles.h draws it. */
#pragma once

#include "cpu/kernels/arithmetic.h"

/* The sums take 12 of 16 registers, or 24 of 32. The rest hold a row of b and a scalar of a. */
enum {
    TILE_ROWS = 6,
    TILE_DEPTH = 4, /* terms in one turn of the unrolled loop */
    PANEL_VECTORS = VECTOR_REGISTERS / 8,
    PANEL_COLS = PANEL_VECTORS * LANES,
    PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES,
};

typedef vec tile_sums[TILE_ROWS][PANEL_VECTORS];

/* sums += the outer product of a column of a and a row of b. The column is element `at` of each
 * of the rows that `a` points to. */
INLINE void add_outer_product(int rows, int vectors, tile_sums sums, const char *const *a,
                              int64_t at, const char *b) {
    vec b_row[PANEL_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) b_row[v] = get(b + v * VECTOR_BYTES);
    UNROLL for (int r = 0; r < rows; r++) {
        vec factor = splat(get_scalar(a[r] + at * SCALAR_SIZE));
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = add_product(sums[r][v], factor, b_row[v]);
        }
    }
}
