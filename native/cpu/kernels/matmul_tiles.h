/* The micro-kernel of a compute-bound product, and the two loops around it.
 *
 * The micro-kernel keeps a tile of sums in registers. For each of the k terms, it loads one row
 * of a panel of b, broadcasts one scalar from each row of a, and adds their outer product to
 * the tile. With AVX2 and float32 a tile is 6 x 16, which is 12 vectors:
 *
 *                          panel 0     panel 1
 *                        +-----------+-----------+
 *                      k |           |           |  b
 *              k         +-----------+-----------+
 *         +---------+    +-----------+-----------+
 *       6 | strip 0 |    |  tile 0   |  tile 1   |
 *         +---------+    +-----------+-----------+  sums
 *       6 | strip 1 |    |  tile 2   |  tile 3   |
 *         +---------+    +-----------+-----------+
 *              a              16          16
 *
 * A strip is the rows of a that one tile needs (a micro-panel, in BLIS). Unlike BLIS, we read
 * it in place, since a broadcast works at any stride. */
#pragma once

#include "cpu/kernels/register_tile.h"

/* The micro-kernel: one tile of `rows` x `cols` sums, at `c`. Its columns fill `vectors`
 * vectors, the last perhaps in part. `rows` and `vectors` are constants, so the loops over them
 * unroll. */
INLINE void multiply_tile(int rows, int vectors, const ndv_block *block, const char *a,
                          const char *b, char *c, int64_t cols) {
    const int64_t a_row = block->a.row, a_col = block->a.col, b_row = block->b.row;
    const int64_t c_row = block->sums.row, last_lanes = cols - (vectors - 1) * LANES;
    tile_sums sums;
    UNROLL for (int r = 0; r < rows; r++) {
        __builtin_prefetch(c + r * c_row + vectors * VECTOR_BYTES - 1, 1);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }

    /* Unrolling saves loop instructions, which matters when another hardware thread takes half of
     * the core's decoding. */
    int64_t left = block->k;
    const char *a_rows[TILE_ROWS];
    for (; SCALAR_IS_FLOAT && a_col == SCALAR_SIZE && left >= TILE_DEPTH; left -= TILE_DEPTH) {
        UNROLL for (int r = 0; r < rows; r++) a_rows[r] = a + r * a_row;
        UNROLL for (int d = 0; d < TILE_DEPTH; d++, b = opaque(b + b_row)) {
            add_outer_product(rows, vectors * LANES, sums, a_rows, d, b, last_lanes);
        }
        a = opaque(a + TILE_DEPTH * SCALAR_SIZE);
    }
    for (; left > 0; left--, a += a_col, b += b_row) {
        UNROLL for (int r = 0; r < rows; r++) a_rows[r] = a + r * a_row;
        add_outer_product(rows, vectors * LANES, sums, a_rows, 0, b, last_lanes);
    }

    const bool add = block->add;
    UNROLL for (int r = 0; r < rows; r++, c += c_row) {
        UNROLL for (int v = 0; v < vectors; v++) {
            char *place = c + v * VECTOR_BYTES;
            int64_t count = v < vectors - 1 ? LANES : last_lanes;
            put_some(place, add ? get_some(place, count) + sums[r][v] : sums[r][v], count);
        }
    }
}

/* Multiplies the strip that starts at row `top` by each panel of b. The strip stays in L1. */
INLINE void multiply_strip(int rows, const ndv_block *block, int64_t top) {
    const char *a = block->a.data + top * block->a.row, *b = block->b.data;
    char *c = block->sums.data + top * block->sums.row;
    const char *next = a + rows * block->a.row; /* the next strip, prefetched bit by bit */
    int64_t cols = block->n;
    for (; cols >= PANEL_COLS; cols -= PANEL_COLS, b += block->b_panel, c += PANEL_BYTES) {
        UNROLL for (int r = 0; r < rows; r++) __builtin_prefetch(next + r * block->a.row, 0, 2);
        next += NDV_CACHE_LINE;
        multiply_tile(rows, PANEL_VECTORS, block, a, b, c, PANEL_COLS);
    }
    /* The last, narrow panel. This loop turns its width in vectors into a constant. */
    UNROLL for (int vectors = 1; vectors <= PANEL_VECTORS; vectors++) {
        if (cols > (vectors - 1) * LANES && cols <= vectors * LANES)
            multiply_tile(rows, vectors, block, a, b, c, cols);
    }
}

/* One function for each height, so that each gets all the registers to itself. */
#define STRIP(rows)                                                                                \
    static void multiply_##rows##_rows(const ndv_block *block, int64_t top) {                      \
        multiply_strip(rows, block, top);                                                          \
    }
STRIP(1)
STRIP(2)
STRIP(3)
STRIP(4)
STRIP(5)
STRIP(6)

static void multiply(const ndv_block *block) {
    static void (*const strips[TILE_ROWS])(const ndv_block *, int64_t) = {
        multiply_1_rows, multiply_2_rows, multiply_3_rows,
        multiply_4_rows, multiply_5_rows, multiply_6_rows};
    for (int64_t top = 0, rows; top < block->m; top += rows) {
        /* A very short strip has too few chains to hide their latency, so the last two strips share
         * their rows: 13 rows are taken as 6, 3 and 4, not as 6, 6 and 1. */
        int64_t left = block->m - top;
        rows = left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? left / 2 : TILE_ROWS;
        strips[rows - 1](block, top);
    }
}

/* As many independent chains as a tile has, with no loads: the most that the core can do. */
static int64_t spin_fma(int64_t rounds) {
    enum { CHAINS = TILE_ROWS * PANEL_VECTORS };
    volatile scalar unknown = 0;
    vec factor = splat(unknown), chains[CHAINS], total = {0};
    for (int i = 0; i < CHAINS; i++) chains[i] = splat(unknown);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            chains[i] = multiply_add(chains[i], factor, factor);
        }
    }
    for (int i = 0; i < CHAINS; i++) total += chains[i];
    unknown = total[0];
    return rounds * CHAINS * LANES * 2;
}
