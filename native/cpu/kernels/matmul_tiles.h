/* The compute-bound product: a tile of sums stays in registers while a and b pass by. */
#pragma once

#include "cpu/kernels/arithmetic.h"

/* Three quarters of the registers hold sums; the rest, a row of b and an element of a. */
enum {
    TILE_ROWS = 6,
    TILE_DEPTH = 4,
    PANEL_VECTORS = VECTOR_REGISTERS / 8,
    PANEL_COLS = PANEL_VECTORS * LANES,
    PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES,
};

typedef vec tile_sums[TILE_ROWS][PANEL_VECTORS];

/* Takes the lane at index `at` of each row of a. */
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

/* The micro-kernel: `rows` x `cols` of the block, where the columns fill `vectors` vectors. */
INLINE void multiply_tile(int rows, int vectors, const ndv_block *block, const char *a,
                          const char *b, char *c, int64_t cols) {
    const int64_t a_row = block->a.row, a_col = block->a.col, b_row = block->b.row;
    const int64_t c_row = block->sums.row;
    tile_sums sums;
    UNROLL for (int r = 0; r < rows; r++) {
        __builtin_prefetch(c + r * c_row + vectors * VECTOR_BYTES - 1, 1);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }

    /* Unrolling matters when another hardware thread takes half of the core's decoding. */
    int64_t left = block->k;
    const char *each[TILE_ROWS];
    for (; SCALAR_IS_FLOAT && a_col == SCALAR_SIZE && left >= TILE_DEPTH; left -= TILE_DEPTH) {
        UNROLL for (int r = 0; r < rows; r++) each[r] = a + r * a_row;
        UNROLL for (int d = 0; d < TILE_DEPTH; d++, b = opaque(b + b_row)) {
            add_outer_product(rows, vectors, sums, each, d, b);
        }
        a = opaque(a + TILE_DEPTH * SCALAR_SIZE);
    }
    for (; left > 0; left--, a += a_col, b += b_row) {
        UNROLL for (int r = 0; r < rows; r++) each[r] = a + r * a_row;
        add_outer_product(rows, vectors, sums, each, 0, b);
    }

    const bool add = block->add;
    UNROLL for (int r = 0; r < rows; r++, c += c_row) {
        UNROLL for (int v = 0; v < vectors; v++) {
            char *place = c + v * VECTOR_BYTES;
            int64_t count = v < vectors - 1 ? LANES : cols - v * LANES;
            put_some(place, add ? get_some(place, count) + sums[r][v] : sums[r][v], count);
        }
    }
}

/* These rows of a stay in L1 while every panel of b goes by. */
INLINE void multiply_strip(int rows, const ndv_block *block, int64_t top) {
    const char *a = block->a.data + top * block->a.row, *b = block->b.data;
    char *c = block->sums.data + top * block->sums.row;
    const char *next = a + rows * block->a.row; /* fetched a little at each panel */
    int64_t cols = block->n;
    for (; cols >= PANEL_COLS; cols -= PANEL_COLS, b += block->b_panel, c += PANEL_BYTES) {
        UNROLL for (int r = 0; r < rows; r++) __builtin_prefetch(next + r * block->a.row, 0, 2);
        next += NDV_CACHE_LINE;
        multiply_tile(rows, PANEL_VECTORS, block, a, b, c, PANEL_COLS);
    }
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
        /* A very short strip has too few chains to hide their latency, so the last two share. */
        int64_t left = block->m - top;
        rows = left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? left / 2 : TILE_ROWS;
        strips[rows - 1](block, top);
    }
}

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
