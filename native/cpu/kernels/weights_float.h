/* The product with a panel of floats. It has the bits of matmul: see NDV_CHAIN_LENGTH.
 *
 * One chain of the panel, 256 x 32, stays in L1 while the rows of x pass by in register tiles. Each
 * tile fetches its share of the next chain, so reading the weight overlaps with the arithmetic. */
#pragma once

#include "cpu/kernels/weights_panel.h"

enum {
    TILE_SUMS = VECTOR_REGISTERS * 3 / 4, /* the other registers hold weights and an x */
    TILE_ROWS = TILE_SUMS / 2,
    STEPS_PER_FETCH = 16,
    WIDEN_FROM_ROWS = 3 *
        TILE_ROWS, /* from here, widening halves once beats doing it in each tile */
};

typedef struct {
    const char *weights;
    int64_t depth;
    bool add;
    weight_fetcher fetcher;
    output_fetcher outputs;
    const ndv_panel_product *product;
} float_chain;

/* A few rows take wider tiles, to have enough sums in flight. */
INLINE int tile_vectors(int rows) { return rows <= 2 && PANEL_VECTORS >= 4 ? 4 : 2; }

typedef vec tile_sums[TILE_ROWS][4];

INLINE void add_outer_product(ndv_dtype dtype, int rows, tile_sums sums, const char *column,
                              const char *weights) {
    vec w[4];
    UNROLL for (int v = 0; v < tile_vectors(rows); v++) {
        w[v] = read_vector(dtype, weights + v * LANES * element_size(dtype));
    }
    UNROLL for (int r = 0; r < rows; r++) {
        const vec factor = splat(get_scalar(column + r * sizeof(ndv_float_block)));
        UNROLL for (int v = 0; v < tile_vectors(rows); v++) {
            sums[r][v] = add_product(sums[r][v], factor, w[v]);
        }
    }
}

/* The micro-kernel. */
INLINE void multiply_float_tile(ndv_dtype dtype, int rows, float_chain *chain, int first_vector,
                                const ndv_float_block *x, panel_sums *totals) {
    const int vectors = tile_vectors(rows), size = element_size(dtype);
    const char *weights = chain->weights + first_vector * LANES * size;
    const int step_bytes = NDV_PANEL_ROWS * size;
    weight_fetcher fetcher = chain->fetcher;
    tile_sums sums;
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }
    const char *column = (const char *)x;
    int64_t left = chain->depth;
    for (; left >= STEPS_PER_FETCH; left -= STEPS_PER_FETCH) {
        fetch_share(&fetcher);
        _Pragma("GCC unroll 4") for (int i = 0; i < STEPS_PER_FETCH; i++) {
            add_outer_product(dtype, rows, sums, column + i * SCALAR_SIZE,
                              weights + i * step_bytes);
        }
        column = opaque(column + STEPS_PER_FETCH * SCALAR_SIZE);
        weights = opaque(weights + STEPS_PER_FETCH * step_bytes);
    }
    NO_UNROLL for (; left > 0; left--, column += SCALAR_SIZE, weights += step_bytes)
        add_outer_product(dtype, rows, sums, column, weights);
    chain->fetcher = fetcher;
    const bool add = chain->add;
    UNROLL for (int r = 0; r < rows; r++) {
        vec *total = totals[r] + first_vector;
        UNROLL for (int v = 0; v < vectors; v++) total[v] =
            add ? total[v] + sums[r][v] : sums[r][v];
    }
}

INLINE void multiply_float_chain(ndv_dtype dtype, float_chain *chain, const ndv_float_block *x,
                                 int64_t rows, panel_sums *totals) {
    /* The tiles share the rows evenly, since a very short one would be slow. */
    for (int64_t tiles = ceil_div(rows, TILE_ROWS); tiles > 0; tiles--) {
        const int height = (uint32_t)rows / (uint32_t)tiles;
        fetch_outputs(&chain->outputs, chain->product);
        UNROLL for (int constant = 1; constant <= TILE_ROWS; constant++) {
            if (height != constant) continue;
            NO_UNROLL for (int v = 0; v < PANEL_VECTORS; v += tile_vectors(constant)) {
                multiply_float_tile(dtype, constant, chain, v, x, totals);
            }
        }
        rows -= height, x += height, totals += height;
    }
}

static __attribute__((noinline)) void multiply_float32_chain(float_chain *chain,
                                                             const ndv_float_block *x, int64_t rows,
                                                             panel_sums *totals) {
    multiply_float_chain(NDV_FLOAT32, chain, x, rows, totals);
}

INLINE void multiply_floats(ndv_dtype dtype, const ndv_panel_product *p) {
    const int64_t rows = p->rows, step_bytes = NDV_PANEL_ROWS * element_size(dtype);
    const int64_t tiles = ceil_div(rows, TILE_ROWS) * PANEL_VECTORS / tile_vectors(rows);
    panel_sums *totals = (panel_sums *)p->scratch;
    vec *widened = totals[rows];
    const ndv_float_block *x = p->x;
    float_chain chain = {.fetcher = start_fetching(p, STEPS_PER_FETCH * step_bytes, tiles),
                         .outputs = start_fetching_outputs(p, ceil_div(rows, TILE_ROWS) *
                                                                  ceil_div(p->k, NDV_CHAIN_LENGTH)),
                         .product = p};
    for (int64_t start = 0; start == 0 || start < p->k; start += NDV_CHAIN_LENGTH, x += p->rows) {
        const char *weights = p->panel + start * step_bytes;
        const int64_t depth = min64(NDV_CHAIN_LENGTH, p->k - start);
        chain.weights = weights, chain.depth = depth, chain.add = start > 0;
        if (dtype != NDV_FLOAT32 && rows < WIDEN_FROM_ROWS) {
            multiply_float_chain(dtype, &chain, x, rows, totals);
            continue;
        }
        if (dtype != NDV_FLOAT32) {
            for (int64_t i = 0; i < depth * PANEL_VECTORS; i++)
                widened[i] = read_vector(dtype, weights + i * LANES * element_size(dtype));
            chain.weights = (const char *)widened;
        }
        multiply_float32_chain(&chain, x, rows, totals);
    }
    write_outputs(p, totals);
}
