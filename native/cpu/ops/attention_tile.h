/* The part of an attention that one thread computes at a time.
 *
 * The query heads that share a head of keys and values are computed together, so that those are
 * read once for all of them. A row is one query of one such head, and heads vary fastest: with 3
 * heads, rows 0 to 2 are query 0, and row 7 is query 2 of head 1. Neighbouring rows thus see nearly
 * the same keys. A tile is some consecutive rows of one sequence. */
#pragma once

#include "cpu/ops/attention_keys.h"

/* A band is the rows of a tile that pass through L1 together. It is a whole number of the matmul's
 * micro-tiles, which are 6 rows high. */
enum { NDV_BAND_ROWS = 24 };

typedef struct {
    const ndv_kernels *kernels;
    const ndv_attention_attributes *options;
    ndv_heads out, queries, mask;
    ndv_matrix sinks; /* one row, from the first of `heads` on; no data if there are none */
    ndv_key_rows keys, values;
    int64_t heads;          /* that share the keys and values */
    int64_t top, rows;      /* the first of the sequence's rows that the tile has, and how many */
    int64_t dim, cols;      /* of the keys; of the values, which may be a part of their dim */
    int64_t key_count;      /* of the sequence */
    int64_t first_position; /* of query 0 among the keys: key_count less the number of queries */
    bool precedes_head; /* whether the next head of keys is likely to be this thread's next tile */
} ndv_attention_tile;

/* Enough scratch for any tile that has no more rows or columns. */
int64_t ndv_tile_scratch_bytes(const ndv_attention_tile *tile);

void ndv_attend_tile(const ndv_attention_tile *tile, char *scratch);

/* The keys that some row of the tile sees, and the number of blocks that they touch, which is at
 * least 1. */
ndv_key_range ndv_tile_keys(const ndv_attention_tile *tile);
int64_t ndv_tile_blocks(const ndv_attention_tile *tile);

/* A tile of one band can be shared among threads, each of which takes a part of its blocks.
 * `partials` has ndv_partial_bytes for each block. Once every part has left its blocks' partial
 * results there, ndv_merge_parts merges them in order and writes the output. */
int64_t ndv_partial_bytes(const ndv_attention_tile *tile);
void ndv_attend_part(const ndv_attention_tile *tile, int64_t part, int64_t parts, char *partials,
                     char *scratch);
void ndv_merge_parts(const ndv_attention_tile *tile, char *partials);
