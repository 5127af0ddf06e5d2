/* The memory-bound product: with only a few rows in a, packing b would cost more than using it.
 * Here a piece of b sits in registers, and the unfinished chains wait in L1. */
#pragma once

#include "cpu/kernels/matmul_tiles.h"

/* sums (+)= chains, for `count` adjacent lanes. */
INLINE void commit(char *sums, const char *chains, int64_t count, bool add) {
    for (; count > 0; count -= LANES, sums += VECTOR_BYTES, chains += VECTOR_BYTES) {
        vec chain = get_some(chains, count);
        put_some(sums, add ? get_some(sums, count) + chain : chain, count);
    }
}

/* Extends the chains of one panel by `depth` rows of b. They lie row after row at `chains`. */
INLINE void extend_panel(ndv_dtype dtype, int depth, const ndv_matrix *a, int64_t m, const char *b,
                         int64_t b_row, char *chains) {
    vec piece[TILE_ROWS][PANEL_VECTORS];
    UNROLL for (int d = 0; d < depth; d++) {
        __builtin_prefetch(b + d * b_row + 6 * NDV_CACHE_LINE);
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            piece[d][v] = read_vector(dtype, b + d * b_row + v * LANES * element_size(dtype));
        }
    }
    const char *factors = a->data;
    for (int64_t i = 0; i < m; i++, factors += a->row, chains += PANEL_BYTES) {
        vec sums[PANEL_VECTORS];
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[v] = get(chains + v * VECTOR_BYTES);
        UNROLL for (int d = 0; d < depth; d++) {
            vec factor = splat(get_lane(factors + d * LANE_SIZE));
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                sums[v] = multiply_add(factor, piece[d][v], sums[v]);
            }
        }
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) put(chains + v * VECTOR_BYTES, sums[v]);
    }
}

INLINE void extend_chains(ndv_dtype dtype, int depth, const ndv_block *block, int64_t p) {
    const ndv_matrix a = ndv_matrix_at(block->a, 0, p), b = ndv_matrix_at(block->b, p, 0);
    const int64_t m = block->m, n = block->n;
    char *chains = block->chains;
    for (int64_t j = 0; j < n; j += PANEL_COLS, chains += m * PANEL_BYTES) {
        int64_t first = min64(j, n - PANEL_COLS); /* the last panel overlaps its neighbour */
        extend_panel(dtype, depth, &a, m, b.data + first * element_size(dtype), b.row, chains);
    }
}

/* Commits the chains of the panel that is responsible for the columns from j on. */
INLINE void commit_panel(const ndv_block *block, const char *chains, int64_t j, int width,
                         bool add) {
    int64_t fresh = min64(width, block->n - j);
    for (int64_t i = 0; i < block->m; i++)
        commit(block->sums.data + i * block->sums.row + j * LANE_SIZE,
               chains + (i * width + width - fresh) * LANE_SIZE, fresh, add);
}

INLINE void stream_rows_as(ndv_dtype dtype, const ndv_block *block) {
    enum { DEPTH = TILE_ROWS };
    for (int64_t start = 0; start < block->k; start += NDV_CHAIN_LENGTH) {
        memset(block->chains, 0, block->m * round_up(block->n, PANEL_COLS) * LANE_SIZE);
        int64_t p = start, end = min64(start + NDV_CHAIN_LENGTH, block->k);
        for (; p + DEPTH <= end; p += DEPTH) extend_chains(dtype, DEPTH, block, p);
        for (; p + 4 <= end; p += 4) extend_chains(dtype, 4, block, p);
        for (; p < end; p++) extend_chains(dtype, 1, block, p);
        for (int64_t j = 0; j < block->n; j += PANEL_COLS)
            commit_panel(block, block->chains + j * block->m * LANE_SIZE, j, PANEL_COLS,
                         block->add || start > 0);
    }
}

static void stream_rows(const ndv_block *block) {
    WITH_CONSTANT_DTYPE(block->b.dtype, stream_rows_as(DTYPE, block))
}

/* Columns in flight at once. Two chains hide half of a multiply-add's latency, which is enough to
 * keep up with memory. */
enum { GROUP_VECTORS = 2, GROUP_COLS = GROUP_VECTORS * LANES };

typedef vec group_sums[NDV_COL_STREAM_ROWS][GROUP_VECTORS];

INLINE void extend_vector(int rows, group_sums sums, int v, const char *a, int64_t a_row, vec b) {
    UNROLL for (int r = 0; r < rows; r++) {
        sums[r][v] = multiply_add(splat(get_lane(a + r * a_row)), b, sums[r][v]);
    }
}

/* Vector v of a group computes chain number which[v], into that entry of `chains`. */
INLINE void stream_group(ndv_dtype dtype, int rows, const ndv_block *block, const char *columns,
                         const int64_t *which, int64_t length, group_sums *chains,
                         const char *ahead) {
    const int depth = quad_elements(dtype), size = element_size(dtype);
    const int64_t a_row = block->a.row, b_col = block->b.col;
    const char *a[GROUP_VECTORS], *b[GROUP_VECTORS];
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        a[v] = block->a.data + which[v] * NDV_CHAIN_LENGTH * LANE_SIZE;
        b[v] = columns + v * LANES * b_col + which[v] * NDV_CHAIN_LENGTH * size;
    }
    group_sums sums = {0};
    int64_t p = 0;
    for (; p + depth <= length; p += depth) {
        if (ahead) {
            UNROLL for (int i = 0; i < GROUP_COLS * QUAD_BYTES; i += NDV_CACHE_LINE) {
                __builtin_prefetch(ahead + p * size * GROUP_COLS + i, 0, 2);
            }
        }
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            vec piece[MOST_QUAD_ELEMENTS];
            read_columns(dtype, b[v] + p * size, b_col, piece);
            UNROLL for (int d = 0; d < depth; d++) {
                extend_vector(rows, sums, v, a[v] + (p + d) * LANE_SIZE, a_row, piece[d]);
            }
        }
    }
    for (; p < length; p++) {
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            extend_vector(rows, sums, v, a[v] + p * LANE_SIZE, a_row,
                          gather(dtype, b[v] + p * size, b_col, LANES));
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) chains[which[v]][r][v] = sums[r][v];
    }
}

INLINE void stream_cols_as(ndv_dtype dtype, const ndv_block *block) {
    group_sums *chains = (group_sums *)block->chains;
    const int64_t whole = block->k / NDV_CHAIN_LENGTH, count = ceil_div(block->k, NDV_CHAIN_LENGTH);
    /* Many short runs defeat the hardware's prefetcher. If the next group is one run that fits in
     * L2 beside this one, it is fetched in order meanwhile, which doubles the speed. */
    const int size = element_size(dtype);
    const bool fetch_ahead =
        block->b.col == block->k * size && GROUP_COLS * block->b.col <= 128 << 10;
    for (int64_t j = 0; j < block->n; j += GROUP_COLS) {
        const char *b = block->b.data + min64(j, block->n - GROUP_COLS) * block->b.col;
        for (int64_t c = 0; c < count; c++) {
            /* Columns a power of two apart all fall in one cache set, which has too few ways for a
             * whole group. So the second vector runs one chain ahead. */
            int64_t which[GROUP_VECTORS] = {c, c == whole ? c : c + 1 == whole ? 0 : c + 1};
            int64_t length = min64(NDV_CHAIN_LENGTH, block->k - c * NDV_CHAIN_LENGTH);
            const char *ahead =
                fetch_ahead ? b + GROUP_COLS * (block->b.col + c * NDV_CHAIN_LENGTH * size) : NULL;
            UNROLL for (int rows = 1; rows <= NDV_COL_STREAM_ROWS; rows++) {
                if (rows == block->m)
                    stream_group(dtype, rows, block, b, which, length, chains, ahead);
            }
        }
        for (int64_t c = 0; c < count; c++)
            commit_panel(block, (const char *)chains[c], j, GROUP_COLS, block->add || c > 0);
    }
}

static void stream_cols(const ndv_block *block) {
    WITH_CONSTANT_DTYPE(block->b.dtype, stream_cols_as(DTYPE, block))
}

/* One chain cannot be vectorised without reordering it, so each lane takes a different product. */
static void dots(const ndv_block *block) {
    enum { DEPTH = 64 };
    vec a[DEPTH][GROUP_VECTORS] = {0}, b[DEPTH][GROUP_VECTORS] = {0};
    for (int64_t j = 0; j < block->n; j += GROUP_COLS) {
        int64_t cols = min64(GROUP_COLS, block->n - j);
        vec sums[GROUP_VECTORS] = {0};
        for (int64_t p = 0; p < block->k; p += DEPTH) {
            int64_t depth = min64(DEPTH, block->k - p);
            ndv_matrix from_a = ndv_matrix_at(block->a, p, j),
                       from_b = ndv_matrix_at(block->b, p, j);
            load((ndv_rows){(char *)a, sizeof *a}, &from_a, depth, cols);
            load((ndv_rows){(char *)b, sizeof *b}, &from_b, depth, cols);
            for (int64_t d = 0; d < depth; d++) {
                UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
                    sums[v] = multiply_add(a[d][v], b[d][v], sums[v]);
                }
            }
        }
        commit(block->sums.data + j * LANE_SIZE, (const char *)sums, cols, block->add);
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
