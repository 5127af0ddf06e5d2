/* A few rows of a times a b whose columns are contiguous, as a weight of shape (out, in) is.
 *
 * The obvious kernel would put consecutive terms of a column in a vector, but that changes the
 * order of the sum. Here each lane works on a column of its own, and b is transposed in
 * registers, a quad of each column at a time.
 *
 * If the lanes took neighbouring columns, each would read one column and then jump, which
 * defeats the hardware's prefetcher. So each lane takes `apart` consecutive columns, which are
 * one long run of memory. With 4 lanes, 2 vectors and 24 columns, `apart` is 3:
 *
 *                    vector 0           vector 1
 *   lane           0   1   2   3      0   1   2   3
 *   first column   0   3   6   9     12  15  18  21
 *   then           1   4   7  10     13  16  19  22
 *   then           2   5   8  11     14  17  20  23 */
#pragma once

#include "cpu/kernels/elements.h"

enum {
    /* Two independent chains hide half of a multiply-add's latency, which is enough to keep up with
     * memory. Up to PAIRED_ROWS rows of a work on a group of two vectors of columns. More rows have
     * enough chains with one vector. */
    GROUP_VECTORS = 2,
    PAIRED_ROWS = 2,

    /* Addresses this far apart fall in the same set of L1. A set has about as many ways as one
     * vector has lanes, so two vectors that read from one set evict each other's data. */
    L1_WAY_BYTES = 4096,

    COL_STREAM_AHEAD_BYTES = 4 * NDV_CACHE_LINE, /* how far ahead each column is prefetched */
};

/* Where a vector has got to: the column of its first lane, and the first term of its next
 * chain. */
typedef struct {
    int64_t column, start;
} cursor;

/* A vector of sums for each row of a and each vector of the group. */
typedef vec row_vectors[NDV_COL_STREAM_ROWS][GROUP_VECTORS];

INLINE int group_vectors(int64_t rows) { return rows <= PAIRED_ROWS ? GROUP_VECTORS : 1; }

/* The inner loop. It starts the chains from zero, and takes them through `quads` quads of each
 * lane's column. If the vectors are `in_step`, they are at the same term, and share their loads
 * of a. */
INLINE void stream_quads(ndv_dtype dtype, int rows, bool in_step, const ndv_block *block,
                         const cursor *at, int64_t stride, int64_t quads, row_vectors chains) {
    const int depth = quad_elements(dtype), vectors = group_vectors(rows);
    const int64_t a_row = block->a.row;
    const char *a[GROUP_VECTORS], *b[GROUP_VECTORS];
    row_vectors sums;
    UNROLL for (int v = 0; v < vectors; v++) {
        a[v] = block->a.data + at[v].start * SCALAR_SIZE;
        b[v] = block->b.data + at[v].column * block->b.col + at[v].start * element_size(dtype);
        UNROLL for (int r = 0; r < rows; r++) sums[r][v] = splat(0);
    }
    for (; quads > 0; quads--) {
        vec raw[GROUP_VECTORS][QUAD_LANES];
        UNROLL for (int v = 0; v < vectors; v++) {
            get_columns(b[v], stride, raw[v]);
            fetch_columns(b[v] + COL_STREAM_AHEAD_BYTES, stride, quads, true);
            b[v] = opaque(b[v] + QUAD_BYTES);
        }
        UNROLL for (int i = 0, packed = depth / QUAD_LANES; i < QUAD_LANES; i++) {
            vec terms[GROUP_VECTORS][2];
            UNROLL for (int v = 0; v < vectors; v++) widen_column(dtype, raw[v][i], terms[v]);
            UNROLL for (int d = 0; d < packed; d++) {
                UNROLL for (int r = 0; r < rows; r++) {
                    UNROLL for (int v = 0; v < vectors; v++) {
                        const char *factor =
                            a[in_step ? 0 : v] + r * a_row + (i * packed + d) * SCALAR_SIZE;
                        sums[r][v] =
                            add_product(sums[r][v], splat(get_scalar(factor)), terms[v][d]);
                    }
                }
            }
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            if (v == 0 || !in_step) a[v] = opaque(a[v] + depth * SCALAR_SIZE);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) chains[r][v] = sums[r][v];
    }
}

/* Calls stream_quads with the number of rows as a constant. */
INLINE void stream_quads_as(ndv_dtype dtype, const ndv_block *block, const cursor *at,
                            int64_t stride, int64_t quads, row_vectors chains) {
    const int64_t m = block->m;
    UNROLL for (int rows = 1; rows <= NDV_COL_STREAM_ROWS; rows++) {
        if (rows != m) continue;
        if (group_vectors(rows) == 1 || at[0].start == at[1].start)
            stream_quads(dtype, rows, true, block, at, stride, quads, chains);
        else
            stream_quads(dtype, rows, false, block, at, stride, quads, chains);
    }
}

/* Computes one chain for each row of a and each lane. The lanes' columns are `stride` bytes
 * apart. Terms that do not fill a quad are gathered one at a time. */
static __attribute__((noinline)) void stream_chains(const ndv_block *block, const cursor *at,
                                                    int64_t stride, row_vectors chains) {
    const int64_t m = block->m, length = min64(NDV_CHAIN_LENGTH, block->k - at->start);
    const int64_t quads = length * element_size(block->b.dtype) / QUAD_BYTES;
    WITH_CONSTANT_DTYPE(block->b.dtype, stream_quads_as(DTYPE, block, at, stride, quads, chains))
    for (int64_t p = quads * quad_elements(block->b.dtype); p < length; p++) {
        for (int v = 0; v < group_vectors(m); v++) {
            const char *a = ndv_matrix_at(block->a, 0, at[v].start + p).data;
            const char *terms = ndv_matrix_at(block->b, at[v].start + p, at[v].column).data;
            vec b;
            WITH_CONSTANT_DTYPE(block->b.dtype, b = gather(DTYPE, terms, stride, LANES))
            for (int64_t r = 0; r < m; r++, a += block->a.row)
                chains[r][v] = multiply_add(splat(get_scalar(a)), b, chains[r][v]);
        }
    }
}

/* Adds vector v's chains to its running totals, and moves its cursor to the next chain. After a
 * column's last chain it stores the totals to the sums, and moves to the next column.
 *
 * Columns before `fresh` were finished by an earlier sweep, so their lanes are not stored. That
 * happens only in the last sweep, where `apart` is 1. */
INLINE void commit_chains(const ndv_block *block, int v, cursor *at, int64_t apart, int64_t fresh,
                          row_vectors chains, row_vectors totals) {
    const bool first = at->start == 0, last = at->start + NDV_CHAIN_LENGTH >= block->k;
    const int64_t skipped = max64(fresh - at->column, 0), step = apart * SCALAR_SIZE;
    char *sums = block->sums.data + at->column * SCALAR_SIZE;
    for (int64_t r = 0; r < block->m; r++, sums += block->sums.row) {
        vec *total = &totals[r][v];
        for (int64_t i = skipped; first && block->add && i < LANES; i++)
            (*total)[i] = get_scalar(sums + i * step);
        *total = first && !block->add ? chains[r][v] : *total + chains[r][v];
        if (last && skipped == 0) scatter(SCALAR_DTYPE, sums, step, *total, LANES);
        for (int64_t i = skipped; last && within(i, 1, LANES - 1); i++)
            put_scalar(sums + i * step, (*total)[i]);
    }
    *at = last ? (cursor){at->column + 1, 0} : (cursor){at->column, at->start + NDV_CHAIN_LENGTH};
}

/* Computes `apart` columns for each lane of the group, from column `first` on, in the order
 * that is drawn at the top of this file. Each step is one chain of each lane. */
INLINE void sweep_columns(const ndv_block *block, int64_t first, int64_t apart, int64_t fresh) {
    const int vectors = group_vectors(block->m);
    const int64_t stride = apart * block->b.col;
    const int64_t count = apart * ceil_div(block->k, NDV_CHAIN_LENGTH);
    /* If the stride puts every lane in the same set of L1, the second vector starts `lag` steps
     * late, which keeps it half a way behind and so in another set. While only one vector is
     * active, the other repeats its work, and that result is dropped. */
    const bool collide = stride % L1_WAY_BYTES == 0 && block->k % NDV_CHAIN_LENGTH == 0;
    const int64_t half_way = L1_WAY_BYTES / 2 / NDV_CHAIN_LENGTH / element_size(block->b.dtype);
    const int64_t lag = vectors > 1 && collide && count > 2 * half_way ? half_way : 0;

    cursor at[GROUP_VECTORS] = {{first}, {first + LANES * apart}};
    row_vectors chains, totals = {0};
    for (int64_t step = 0; step < count + lag; step++) {
        const bool active[GROUP_VECTORS] = {step < count, step >= lag};
        if (active[0] && active[1])
            stream_chains(block, at, stride, chains);
        else
            stream_chains(block, (cursor[]){at[active[1]], at[active[1]]}, stride, chains);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            if (v < vectors && active[v])
                commit_chains(block, v, &at[v], apart, fresh, chains, totals);
        }
    }
}

/* The first sweep takes as many columns as divide evenly among the lanes. Later ones take the
 * rest, and the last is moved back to end at column n, overlapping the one before. */
static void stream_cols(const ndv_block *block) {
    const int width = group_vectors(block->m) * LANES;
    for (int64_t done = 0, apart; done < block->n; done += apart * width) {
        int64_t first = min64(done, block->n - width);
        apart = (block->n - first) / width;
        /* If the lanes would crowd into one or two sets of L1, an odd `apart` spreads them out. */
        if (apart * block->b.col % (L1_WAY_BYTES / 2) == 0) apart = (apart - 1) | 1;
        sweep_columns(block, first, apart, done);
    }
}
