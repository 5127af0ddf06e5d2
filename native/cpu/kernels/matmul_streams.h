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

/* Two chains hide half of a multiply-add's latency, which is enough to keep up with memory. */
enum { GROUP_VECTORS = 2, GROUP_COLS = GROUP_VECTORS * LANES };

typedef vec group_sums[GROUP_VECTORS][NDV_COL_STREAM_ROWS];

/* Where a vector has got to: at term `start` of its first lane's column. */
typedef struct {
    int64_t column, start;
} cursor;

/* Extends a chain for each row of a by `depth` terms. */
INLINE void extend_rows(int rows, int depth, vec *sums, const char *a, int64_t a_row,
                        const vec *b) {
    const char *each[NDV_COL_STREAM_ROWS];
    UNROLL for (int r = 0; r < rows; r++) each[r] = a + r * a_row;
    UNROLL for (int d = 0; d < depth; d++) {
        UNROLL for (int r = 0; r < rows; r++) {
            sums[r] = add_product(sums[r], splat(get_lane(each[r] + d * LANE_SIZE)), b[d]);
        }
    }
}

/* One chain for each lane of each vector. The lanes' columns are `stride` bytes apart. */
INLINE void stream_chains(ndv_dtype dtype, int rows, int vectors, const ndv_block *block,
                          const cursor *at, int64_t stride, group_sums chains) {
    const int depth = quad_elements(dtype), size = element_size(dtype);
    const int64_t a_row = block->a.row, length = min64(NDV_CHAIN_LENGTH, block->k - at->start);
    const char *a[GROUP_VECTORS], *b[GROUP_VECTORS];
    group_sums sums;
    UNROLL for (int v = 0; v < vectors; v++) {
        a[v] = block->a.data + at[v].start * LANE_SIZE;
        b[v] = block->b.data + at[v].column * block->b.col + at[v].start * size;
        UNROLL for (int r = 0; r < rows; r++) sums[v][r] = splat(0);
    }
    for (int64_t quads = length / depth; quads > 0; quads--) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vec piece[MOST_QUAD_ELEMENTS];
            read_columns(dtype, b[v], stride, piece);
            fetch_columns(b[v] + 4 * NDV_CACHE_LINE, stride, quads);
            extend_rows(rows, depth, sums[v], a[v], a_row, piece);
            a[v] = opaque(a[v] + depth * LANE_SIZE), b[v] = opaque(b[v] + QUAD_BYTES);
        }
    }
    for (int64_t p = 0; p < length % depth; p++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vec piece = gather(dtype, b[v] + p * size, stride, LANES);
            extend_rows(rows, 1, sums[v], a[v] + p * LANE_SIZE, a_row, &piece);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        UNROLL for (int r = 0; r < rows; r++) chains[v][r] = sums[v][r];
    }
}

/* Adds a vector's chains to its totals, and moves its cursor on. At the end of the columns, which
 * are `apart`, it stores the totals of those from `fresh` on. */
INLINE void commit_chains(int rows, const ndv_block *block, cursor *at, int64_t apart,
                          int64_t fresh, const vec *chains, vec *totals) {
    const bool first = at->start == 0, last = at->start + NDV_CHAIN_LENGTH >= block->k;
    const int64_t skipped = max64(fresh - at->column, 0), step = apart * LANE_SIZE;
    char *sums = block->sums.data + at->column * LANE_SIZE;
    for (int r = 0; r < rows; r++, sums += block->sums.row) {
        for (int64_t i = skipped; first && block->add && i < LANES; i++)
            totals[r][i] = get_lane(sums + i * step);
        totals[r] = first && !block->add ? chains[r] : totals[r] + chains[r];
        for (int64_t i = skipped; last && i < LANES; i++) put_lane(sums + i * step, totals[r][i]);
    }
    *at = last ? (cursor){at->column + 1, 0} : (cursor){at->column, at->start + NDV_CHAIN_LENGTH};
}

/* Addresses this far apart fall in one set of L1, which has ways for the lanes of one vector. */
enum { L1_WAY_BYTES = 4096 };

/* Neighbouring columns in one vector would make many short runs, which defeat the hardware's
 * prefetcher. So each lane takes `apart` columns of its own, and reads them as one long run. */
INLINE void stream_stretches(ndv_dtype dtype, int rows, int vectors, const ndv_block *block,
                             int64_t first, int64_t apart, int64_t fresh) {
    const int64_t stride = apart * block->b.col,
                  count = apart * ceil_div(block->k, NDV_CHAIN_LENGTH);
    /* If all lanes would share a set, the second vector stays half a way behind. Before its start
     * and after the first one's end, a vector shadows the other. */
    const bool collide = stride % L1_WAY_BYTES == 0 && block->k % NDV_CHAIN_LENGTH == 0;
    const int64_t half_way = L1_WAY_BYTES / 2 / (NDV_CHAIN_LENGTH * element_size(dtype));
    const int64_t lag = vectors > 1 && collide && count > 2 * half_way ? half_way : 0;

    cursor at[GROUP_VECTORS] = {{first}, {first + LANES * apart}};
    group_sums chains, totals = {0};
    for (int64_t step = 0; step < count + lag; step++) {
        const bool active[GROUP_VECTORS] = {step < count, step >= lag};
        const cursor reading[GROUP_VECTORS] = {at[!active[0]], at[active[1]]};
        stream_chains(dtype, rows, vectors, block, reading, stride, chains);
        UNROLL for (int v = 0; v < vectors; v++) {
            if (active[v]) commit_chains(rows, block, &at[v], apart, fresh, chains[v], totals[v]);
        }
    }
}

INLINE void stream_cols_as(ndv_dtype dtype, int rows, const ndv_block *block) {
    const int vectors = rows <= 2 ? GROUP_VECTORS : 1, width = vectors * LANES;
    for (int64_t done = 0, apart; done < block->n; done += apart * width) {
        int64_t first = min64(done, block->n - width); /* the last ones overlap their neighbours */
        apart = (block->n - first) / width;
        if (apart * block->b.col % (L1_WAY_BYTES / 2) == 0) apart = (apart - 1) | 1;
        stream_stretches(dtype, rows, vectors, block, first, apart, done);
    }
}

static void stream_cols(const ndv_block *block) {
    UNROLL for (int rows = 1; rows <= NDV_COL_STREAM_ROWS; rows++) {
        if (rows == block->m)
            WITH_CONSTANT_DTYPE(block->b.dtype, stream_cols_as(DTYPE, rows, block))
    }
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
