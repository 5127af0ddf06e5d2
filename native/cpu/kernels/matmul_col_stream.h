/* A few rows times a b whose columns are contiguous, as (out, in) weights are. A chain cannot be
 * vectorised without reordering it, so each lane takes a column, and b is transposed in registers.
 */
#pragma once

#include "cpu/kernels/elements.h"

enum {
    /* Two chains hide half of a multiply-add's latency, which is enough to keep up with memory.
     * More rows than PAIRED_ROWS have that many with one vector of columns. */
    GROUP_VECTORS = 2,
    PAIRED_ROWS = 2,

    /* Addresses this far apart fall in one set of L1, which has ways for one vector's lanes. */
    L1_WAY_BYTES = 4096,
};

/* Where a vector has got to: at term `start` of its first lane's column. */
typedef struct {
    int64_t column, start;
} cursor;

typedef vec row_vectors[NDV_COL_STREAM_ROWS][GROUP_VECTORS];

INLINE int group_vectors(int64_t rows) { return rows <= PAIRED_ROWS ? GROUP_VECTORS : 1; }

/* Starts the chains, and takes them through `quads` quads of b. Vectors that are `in_step` share
 * their elements of a. */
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
            fetch_columns(b[v] + 4 * NDV_CACHE_LINE, stride, quads, true);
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

/* One chain for each row of a and each lane, whose columns are `stride` bytes apart. */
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

/* Adds vector v's chains to its totals, and moves its cursor on. At the end of the columns it
 * stores the totals of those from `fresh` on. */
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

/* Neighbouring columns in one vector would make many short runs, which defeat the hardware's
 * prefetcher. So each lane takes `apart` columns of its own, and reads them as one long run. */
INLINE void stream_stretches(const ndv_block *block, int64_t first, int64_t apart, int64_t fresh) {
    const int vectors = group_vectors(block->m);
    const int64_t stride = apart * block->b.col;
    const int64_t count = apart * ceil_div(block->k, NDV_CHAIN_LENGTH);
    /* If all lanes would share a set, the second vector stays half a way behind. Before its start
     * and after the first one's end, a vector shadows the other. */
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

static void stream_cols(const ndv_block *block) {
    const int width = group_vectors(block->m) * LANES;
    for (int64_t done = 0, apart; done < block->n; done += apart * width) {
        int64_t first = min64(done, block->n - width); /* the last ones overlap their neighbours */
        apart = (block->n - first) / width;
        /* An odd number spreads the lanes over the most sets. */
        if (apart * block->b.col % (L1_WAY_BYTES / 2) == 0) apart = (apart - 1) | 1;
        stream_stretches(block, first, apart, done);
    }
}
