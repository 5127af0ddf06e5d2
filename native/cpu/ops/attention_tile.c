/* A tile walks its keys and values a block at a time. The block stays in L2, while the tile's bands
 * pass through L1.
 *
 * Take a causal prompt of 300 tokens, with one head. Block 0 is keys 0 to 255. The band of rows 0
 * to 23 scores only the first 24 of them, the next band 48, and so on. Block 1 is keys 256 to 299,
 * and the ten bands that end before row 256 skip it. The others merge it into their results.
 *
 * Nothing that a row computes depends on the rows beside it. */
#include "cpu/ops/attention_band.h"

/* ---- Buffers ---- */

/* Takes a buffer from the front of `*memory`, which is null when only measuring. */
static ndv_rows take_rows(const ndv_kernels *kernels, char **memory, int64_t rows, int64_t cols) {
    ndv_rows taken = {*memory, ndv_padded_row(cols * kernels->scalar_size)};
    *memory = (char *)((uintptr_t)*memory + rows * taken.row);
    return taken;
}

static ndv_partial take_partial(const ndv_attention_tile *t, char **memory, int64_t rows) {
    ndv_partial partial = {.rows = rows, .cols = t->cols};
    partial.maxima = take_rows(t->kernels, memory, 1, rows).data;
    partial.totals = take_rows(t->kernels, memory, 1, rows).data;
    partial.sums = take_rows(t->kernels, memory, rows, t->cols);
    return partial;
}

static ndv_workspace lay_out(const ndv_attention_tile *t, char *scratch) {
    const ndv_kernels *kernels = t->kernels;
    const int64_t band_rows = min64(t->rows, NDV_BAND_ROWS), dim = min64(t->dim, NDV_MOST_KEPT_DIM);
    const int64_t panel_cols = round_up(t->cols, kernels->panel_cols);
    ndv_workspace w;
    w.tile = t, w.kernels = kernels, w.keys = ndv_tile_keys(t), w.end = scratch;
    w.running = take_partial(t, &w.end, t->rows);
    w.latest = take_partial(t, &w.end, band_rows);
    w.queries = take_rows(kernels, &w.end, t->rows, dim);
    w.scores = take_rows(kernels, &w.end, band_rows, NDV_KEY_BLOCK);
    w.weights = take_rows(kernels, &w.end, band_rows, NDV_KEY_BLOCK);
    w.mask = take_rows(kernels, &w.end, band_rows, NDV_KEY_BLOCK);
    w.key_panels = take_rows(kernels, &w.end, 1, NDV_KEY_BLOCK * dim).data;
    w.value_panels = take_rows(kernels, &w.end, 1, NDV_KEY_BLOCK * panel_cols).data;
    w.value_rows = take_rows(kernels, &w.end, NDV_KEY_BLOCK, t->cols);
    return w;
}

int64_t ndv_tile_scratch_bytes(const ndv_attention_tile *t) {
    return (int64_t)(uintptr_t)lay_out(t, NULL).end;
}

static ndv_partial some_rows(const ndv_kernels *kernels, ndv_partial all, int64_t top,
                             int64_t rows) {
    const int64_t skipped = top * kernels->scalar_size;
    return (ndv_partial){all.maxima + skipped, all.totals + skipped, ndv_rows_from(all.sums, top),
                         rows, all.cols};
}

/* ---- Blocks of keys ---- */

ndv_key_range ndv_tile_keys(const ndv_attention_tile *t) {
    const ndv_key_range all = {0, t->key_count};
    const int64_t begin = ndv_seen_by(t, 0, all).begin;
    return (ndv_key_range){begin - begin % NDV_KEY_GROUP, ndv_seen_by(t, t->rows - 1, all).end};
}

/* At least one, so that a tile with no keys gets its zeros in the usual way. */
static int64_t count_blocks(ndv_key_range keys) {
    return max64(ceil_div(keys.end, NDV_KEY_BLOCK) - keys.begin / NDV_KEY_BLOCK, 1);
}

int64_t ndv_tile_blocks(const ndv_attention_tile *t) { return count_blocks(ndv_tile_keys(t)); }

/* The index-th of the blocks that `keys` touch. Keys 496 to 600 give 496 to 512, and 512 to 600. */
static ndv_key_block block_at(ndv_key_range keys, int64_t index) {
    const int64_t first = (keys.begin / NDV_KEY_BLOCK + index) * NDV_KEY_BLOCK;
    return (ndv_key_block){{max64(first, keys.begin), min64(first + NDV_KEY_BLOCK, keys.end)}};
}

/* ---- Whole tiles ---- */

/* For row i of `partial`, which is the tile's row top + i, and the later rows of its head. */
static void add_sink(const ndv_attention_tile *t, const ndv_partial *partial, int64_t top,
                     int64_t i) {
    const ndv_matrix stored = ndv_matrix_at(t->sinks, 0, (t->top + top + i) % t->heads);
    ndv_scalar sink;
    t->kernels->load((ndv_rows){(char *)&sink}, &stored, 1, 1);
    t->kernels->attention->add_sink(partial, &sink, i, t->heads);
}

/* Divides the sums of the rows from `top` on by their totals, straight into the output if it holds
 * rows of scalars. */
static void write_output(const ndv_attention_tile *t, const ndv_partial *partial, int64_t top) {
    const ndv_rows totals = {partial->totals, t->kernels->scalar_size};
    for (int64_t i = 0; i < min64(partial->rows, t->heads); i++) {
        const int64_t count = ceil_div(partial->rows - i, t->heads);
        const ndv_matrix out = ndv_head_at(t, &t->out, top + i, 0);
        const ndv_rows sums = ndv_rows_of_head(t, partial->sums, i);
        const bool direct = ndv_is_rows(t->kernels, &out);
        if (t->sinks.data) add_sink(t, partial, top, i);
        t->kernels->attention->divide(direct ? ndv_rows_of(out) : sums, sums,
                                      ndv_rows_of_head(t, totals, i), count, t->cols);
        if (!direct) t->kernels->store(&out, sums, count, t->cols);
    }
}

void ndv_attend_tile(const ndv_attention_tile *t, char *scratch) {
    const ndv_attention_kernels *kernels = t->kernels->attention;
    const ndv_workspace w = lay_out(t, scratch);
    for (int64_t index = 0, blocks = count_blocks(w.keys); index < blocks; index++) {
        ndv_key_block block = block_at(w.keys, index);
        for (int64_t top = 0; top < t->rows; top += NDV_BAND_ROWS) {
            const int64_t rows = min64(NDV_BAND_ROWS, t->rows - top);
            const ndv_partial running = some_rows(t->kernels, w.running, top, rows);
            const ndv_partial latest = some_rows(t->kernels, w.latest, 0, rows);
            if (index == 0) {
                ndv_prepare_queries(&w, top, rows);
                if (!ndv_attend_band(&w, &block, top, &running)) kernels->clear(&running);
            } else if (ndv_attend_band(&w, &block, top, &latest)) {
                kernels->merge(&running, &latest);
            }
            if (index == blocks - 1) write_output(t, &running, top);
        }
    }
}

int64_t ndv_partial_bytes(const ndv_attention_tile *t) {
    char *end = NULL;
    take_partial(t, &end, t->rows);
    return (int64_t)(uintptr_t)end;
}

void ndv_attend_part(const ndv_attention_tile *t, int64_t part, int64_t parts, char *partials,
                     char *scratch) {
    const ndv_workspace w = lay_out(t, scratch);
    const int64_t blocks = count_blocks(w.keys), first = blocks * part / parts;
    ndv_prepare_queries(&w, 0, t->rows);
    partials += first * ndv_partial_bytes(t);
    for (int64_t index = first; index < blocks * (part + 1) / parts; index++) {
        ndv_key_block block = block_at(w.keys, index);
        const ndv_partial partial = take_partial(t, &partials, t->rows);
        if (!ndv_attend_band(&w, &block, 0, &partial)) t->kernels->attention->clear(&partial);
    }
}

void ndv_merge_parts(const ndv_attention_tile *t, char *partials) {
    const ndv_partial running = take_partial(t, &partials, t->rows);
    for (int64_t left = ndv_tile_blocks(t) - 1; left > 0; left--) {
        const ndv_partial later = take_partial(t, &partials, t->rows);
        t->kernels->attention->merge(&running, &later);
    }
    write_output(t, &running, 0);
}
