/* The part of an attention that one thread computes at a time. */
#pragma once

#include "cpu/kernels/attention_api.h"

/* Rows that pass through L1 together: whole strips of the product, and whole vectors. */
enum { NDV_BAND_ROWS = 24 };

/* A row is one query of one head. Heads vary fastest, so that a band spans few positions. */
typedef struct {
    ndv_matrix first_head; /* a row for each query; no data if the operand is absent */
    int64_t head;          /* stride */
} ndv_heads;

/* Some rows of the heads that share one head of keys and values. */
typedef struct {
    const ndv_kernels *kernels;
    ndv_heads out, queries, mask;
    ndv_matrix keys, values; /* a row for each key */
    int64_t group;           /* how many heads those are */
    int64_t top, rows;
    int64_t channels, cols; /* of the keys; of the values */
    int64_t valid_keys;
    int64_t first_visible; /* how many keys query 0 sees; each query sees one more, while valid */
    double scale;
} ndv_attention_tile;

/* Enough scratch for any tile that has no more rows or columns. */
int64_t ndv_tile_scratch_bytes(const ndv_attention_tile *tile);

void ndv_attend_tile(const ndv_attention_tile *tile, char *scratch);

/* For a tile of one band, whose keys are shared among threads. Each of `parts` parts leaves the
 * means of its blocks in `shared`, which has ndv_block_bytes for each block. Then they are merged.
 */
int64_t ndv_block_bytes(const ndv_attention_tile *tile);
void ndv_attend_part(const ndv_attention_tile *tile, int64_t part, int64_t parts, char *shared,
                     char *scratch);
void ndv_merge_parts(const ndv_attention_tile *tile, char *shared);
