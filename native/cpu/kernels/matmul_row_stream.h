/* A few rows of a times a b whose rows are contiguous.
 *
 * Each element of b is used only m times, so packing it would cost more than the product. The
 * micro-kernel's roles are swapped instead: a small tile of b is held in registers, and the
 * unfinished chains, which wait in `block->chains`, are loaded, extended and stored again.
 *
 *   for each chain of 256 rows of b
 *       for each `depth` of those rows               extend_chains
 *           for each panel, from left to right       extend_panel
 *               load depth x PANEL_COLS of b
 *               for each row of a: chains[panel][row] += a[row, those terms] @ that tile
 *       sums += chains                               commit_panel
 *
 * So b is read once, as `depth` sequential streams. */
#pragma once

#include "cpu/kernels/elements.h"
#include "cpu/kernels/matmul_tiles.h"

/* sums (+)= chains, for `count` contiguous scalars. */
INLINE void commit(char *sums, const char *chains, int64_t count, bool add) {
    for (; count > 0; count -= LANES, sums += VECTOR_BYTES, chains += VECTOR_BYTES) {
        vec chain = get_some(chains, count);
        put_some(sums, add ? get_some(sums, count) + chain : chain, count);
    }
}

/* Rows of b that are read side by side. A tile of B_TILE_DEPTH rows fills three quarters of the
 * registers. If a has one row, each vector of b is used once and need not be kept, so the
 * registers can hold ONE_ROW_DEPTH scalars of a instead. */
enum { B_TILE_DEPTH = TILE_ROWS, ONE_ROW_DEPTH = 8 };

/* The rows that are left at the end of a chain: 256 = 42 * 6 + 4. */
enum { LEFTOVER_DEPTH = 4 };

/* How far ahead b is prefetched. A wider vector gets there sooner. */
enum { ROW_STREAM_AHEAD_BYTES = 12 * VECTOR_BYTES };

/* Extends the chains of one panel by `depth` rows of b. `chains` is m x PANEL_COLS, and
 * `factors` is the matching m x depth of a. Both are dense and row-major. */
INLINE void extend_panel(ndv_dtype dtype, int depth, const scalar *factors, int64_t m,
                         const char *b, int64_t b_row, char *chains) {
    vec b_tile[ONE_ROW_DEPTH][PANEL_VECTORS];
    UNROLL for (int d = 0; d < depth; d++, b += b_row) {
        UNROLL for (int at = 0; at < PANEL_COLS * element_size(dtype); at += NDV_CACHE_LINE) {
            if (m > 1) __builtin_prefetch(b + at + ROW_STREAM_AHEAD_BYTES);
        }
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            b_tile[d][v] = read_vector(dtype, b + v * LANES * element_size(dtype));
        }
    }
    do {
        vec sums[PANEL_VECTORS];
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[v] = get(chains + v * VECTOR_BYTES);
        UNROLL for (int d = 0; d < depth; d++) {
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                sums[v] = multiply_add(splat(factors[d]), b_tile[d][v], sums[v]);
            }
        }
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) put(chains + v * VECTOR_BYTES, sums[v]);
        factors += depth, chains += PANEL_BYTES;
    } while (--m > 0);
}

/* Extends every chain by terms p to p + depth. */
INLINE void extend_chains(ndv_dtype dtype, int depth, const ndv_block *block, int64_t m,
                          int64_t p) {
    /* A copy, because rows of a that are a power of two apart would evict each other from L1. */
    scalar factors[NDV_ROW_STREAM_ROWS * ONE_ROW_DEPTH];
    for (int64_t i = 0; i < m; i++)
        memcpy(factors + i * depth, block->a.data + i * block->a.row + p * SCALAR_SIZE,
               depth * SCALAR_SIZE);
    const ndv_matrix b = ndv_matrix_at(block->b, p, 0);
    const int64_t n = block->n;
    char *chains = block->chains;
    for (int64_t j = 0; j < n; j += PANEL_COLS, chains += m * PANEL_BYTES) {
        int64_t first = min64(j, n - PANEL_COLS); /* the last panel overlaps its neighbour */
        extend_panel(dtype, depth, factors, m, opaque(b.data + first * element_size(dtype)), b.row,
                     chains);
    }
}

/* Adds one panel's finished chains to the sums, from column j on. The last panel overlaps its
 * neighbour, so only its last `fresh` columns are new. */
INLINE void commit_panel(const ndv_block *block, int64_t j, bool add) {
    const int64_t fresh = min64(PANEL_COLS, block->n - j);
    const char *chains = block->chains + (j * block->m + PANEL_COLS - fresh) * SCALAR_SIZE;
    for (int64_t i = 0; i < block->m; i++, chains += PANEL_BYTES)
        commit(block->sums.data + i * block->sums.row + j * SCALAR_SIZE, chains, fresh, add);
}

INLINE void stream_rows_as(ndv_dtype dtype, const ndv_block *block) {
    const int64_t m = block->m;
    for (int64_t start = 0; start < block->k; start += NDV_CHAIN_LENGTH) {
        memset(block->chains, 0, m * round_up(block->n, PANEL_COLS) * SCALAR_SIZE);
        int64_t p = start, end = min64(start + NDV_CHAIN_LENGTH, block->k);
        for (; m == 1 && p + ONE_ROW_DEPTH <= end; p += ONE_ROW_DEPTH)
            extend_chains(dtype, ONE_ROW_DEPTH, block, 1, p);
        for (; p + B_TILE_DEPTH <= end; p += B_TILE_DEPTH)
            extend_chains(dtype, B_TILE_DEPTH, block, m, p);
        for (; p + LEFTOVER_DEPTH <= end; p += LEFTOVER_DEPTH)
            extend_chains(dtype, LEFTOVER_DEPTH, block, m, p);
        for (; p < end; p++) extend_chains(dtype, 1, block, m, p);
        for (int64_t j = 0; j < block->n; j += PANEL_COLS)
            commit_panel(block, j, block->add || start > 0);
    }
}

static void stream_rows(const ndv_block *block) {
    WITH_CONSTANT_DTYPE(block->b.dtype, stream_rows_as(DTYPE, block))
}
