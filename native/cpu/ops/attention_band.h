/* The step that a tile repeats: one band of its rows against one block of its keys. */
#pragma once

#include "cpu/ops/attention_tile.h"

/* Queries and keys with a greater dim do not stay in scratch, but are converted for each use. */
enum { NDV_MOST_KEPT_DIM = 4 * NDV_CHAIN_LENGTH };

/* A tile, with its buffers. */
typedef struct {
    const ndv_attention_tile *tile;
    const ndv_kernels *kernels;
    ndv_key_range keys;             /* that some row sees */
    ndv_partial running;            /* of all the rows, over the blocks so far */
    ndv_partial latest;             /* of one band, over one block */
    ndv_rows queries;               /* of all the rows, already scaled */
    ndv_rows scores, weights, mask; /* of one band and one block */
    char *key_panels, *value_panels;
    ndv_rows value_rows; /* only for a block with values that are not finite */
    char *end;
} ndv_workspace;

/* The part of a block that the tile sees, and which of the buffers hold it so far. */
typedef struct {
    ndv_key_range keys;
    bool packed_keys, packed_values;
} ndv_key_block;

/* Makes some rows of the queries ready for ndv_attend_band. */
void ndv_prepare_queries(const ndv_workspace *w, int64_t top, int64_t rows);

/* Sets `partial` to the result of one block for the rows from `top` on. Returns false, having set
 * nothing, if they see none of the block. */
bool ndv_attend_band(const ndv_workspace *w, ndv_key_block *block, int64_t top,
                     const ndv_partial *partial);

static inline ndv_rows ndv_rows_from(ndv_rows x, int64_t row) {
    return (ndv_rows){x.data + row * x.row, x.row};
}

/* Row i of a buffer that has the tile's rows, and every later row of the same head. */
static inline ndv_rows ndv_rows_of_head(const ndv_attention_tile *t, ndv_rows x, int64_t i) {
    return (ndv_rows){x.data + i * x.row, x.row * t->heads};
}

/* The same rows in an operand. With 3 heads, row 7 gives head 1 from query 2 on. */
static inline ndv_matrix ndv_head_at(const ndv_attention_tile *t, const ndv_heads *x, int64_t row,
                                     int64_t col) {
    ndv_matrix head = ndv_matrix_at(x->first_head, (t->top + row) / t->heads, col);
    head.data += (t->top + row) % t->heads * x->head_stride;
    return head;
}

/* Those of `keys` that lie in a row's window. Neither end moves back from one row to the next. */
static inline ndv_key_range ndv_seen_by(const ndv_attention_tile *t, int64_t row,
                                        ndv_key_range keys) {
    const int64_t position = t->first_position + (t->top + row) / t->heads;
    const int64_t begin = position - t->options->left, end = position + t->options->right + 1;
    return (ndv_key_range){min64(max64(begin, keys.begin), keys.end),
                           min64(max64(end, keys.begin), keys.end)};
}
