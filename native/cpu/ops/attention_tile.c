/* A tile walks its keys and values a block at a time. The block is packed once and stays in L2,
 * while bands of rows pass through L1: a product gives their scores, those become weights, and a
 * second product weighs the values. A tile of very few rows streams the block instead of packing
 * it. Nothing that a row computes depends on the rows beside it. */
#include "cpu/ops/attention_tile.h"

enum {
    MOST_KEPT_CHANNELS = 4 * NDV_CHAIN_LENGTH, /* of queries and keys; more are converted again */
    MOST_STREAMED_ROWS = 8,
};

/* A tile, with its buffers. */
typedef struct {
    const ndv_attention_tile *tile;
    const ndv_kernels *kernels;
    ndv_means means, band_means; /* of the blocks so far; of one band and one block */
    ndv_rows queries, scores, weights, mask, value_rows;
    char *key_panels, *value_panels;
    char *end;
} workspace;

typedef struct {
    int64_t first, count;
    bool packed_keys, packed_values, loaded_values;
} key_block;

static ndv_rows rows_from(ndv_rows x, int64_t row) {
    return (ndv_rows){x.data + row * x.row, x.row};
}

/* Rows are an odd number of cache lines long, so that they fall in different cache sets. */
static ndv_rows take_rows(const ndv_kernels *kernels, char **memory, int64_t rows, int64_t cols) {
    ndv_rows taken = {*memory, ndv_padded_row(cols * kernels->scalar_size)};
    *memory = (char *)((uintptr_t)*memory + rows * taken.row); /* it is null when only measuring */
    return taken;
}

static ndv_means take_means(const ndv_attention_tile *t, char **memory, int64_t rows) {
    ndv_means means = {.rows = rows, .cols = t->cols};
    means.peaks = take_rows(t->kernels, memory, 1, rows).data;
    means.totals = take_rows(t->kernels, memory, 1, rows).data;
    means.sums = take_rows(t->kernels, memory, rows, t->cols);
    return means;
}

static workspace lay_out(const ndv_attention_tile *t, char *scratch) {
    const ndv_kernels *kernels = t->kernels;
    const int64_t band = min64(t->rows, NDV_BAND_ROWS);
    const int64_t channels = min64(t->channels, MOST_KEPT_CHANNELS);
    workspace w = {t, kernels, .end = scratch};
    w.means = take_means(t, &w.end, t->rows);
    w.band_means = take_means(t, &w.end, band);
    w.queries = take_rows(kernels, &w.end, t->rows, channels);
    w.scores = take_rows(kernels, &w.end, band, NDV_KEY_BLOCK);
    w.weights = take_rows(kernels, &w.end, band, NDV_KEY_BLOCK);
    w.mask = take_rows(kernels, &w.end, band, NDV_KEY_BLOCK);
    w.key_panels = take_rows(kernels, &w.end, 1, NDV_KEY_BLOCK * channels).data;
    w.value_panels =
        take_rows(kernels, &w.end, 1, NDV_KEY_BLOCK * round_up(t->cols, kernels->panel_cols)).data;
    w.value_rows = take_rows(kernels, &w.end, NDV_KEY_BLOCK, t->cols);
    return w;
}

int64_t ndv_tile_scratch_bytes(const ndv_attention_tile *t) {
    return (int64_t)(uintptr_t)lay_out(t, NULL).end;
}

static ndv_means band_of(const ndv_kernels *kernels, ndv_means all, int64_t top, int64_t rows) {
    const int64_t skipped = top * kernels->scalar_size;
    return (ndv_means){all.peaks + skipped, all.totals + skipped, rows_from(all.sums, top), rows,
                       all.cols};
}

/* Loads some rows of an operand as scalars or, if `storing`, the reverse, a head at a time. */
static void move_rows(const ndv_attention_tile *t, const ndv_heads *x, bool storing, ndv_rows lanes,
                      int64_t top, int64_t rows, int64_t left, int64_t cols) {
    for (int64_t i = 0; i < min64(rows, t->group); i++) {
        const int64_t row = t->top + top + i, count = ceil_div(rows - i, t->group);
        ndv_matrix head = ndv_matrix_at(x->first_head, row / t->group, left);
        head.data += row % t->group * x->head;
        const ndv_rows its_lanes = {rows_from(lanes, i).data, lanes.row * t->group};
        if (storing)
            t->kernels->store(&head, its_lanes, count, cols);
        else
            t->kernels->load(its_lanes, &head, count, cols);
    }
}

static bool keeps_channels(const ndv_attention_tile *t) {
    return t->channels <= MOST_KEPT_CHANNELS;
}

/* Scaling the queries is cheaper than scaling the scores. */
static void load_queries(const workspace *w, int64_t top, int64_t rows, int64_t left,
                         int64_t cols) {
    const ndv_attention_tile *t = w->tile;
    const float narrow = (float)t->scale;
    const void *scale = w->kernels->dtype == NDV_FLOAT32 ? (const void *)&narrow : &t->scale;
    move_rows(t, &t->queries, false, rows_from(w->queries, top), top, rows, left, cols);
    w->kernels->scale(rows_from(w->queries, top), scale, NULL, scale, rows, cols);
}

static bool can_stream(const ndv_attention_tile *t, const ndv_matrix *x) {
    return t->rows <= MOST_STREAMED_ROWS && x->col == ndv_dtype_size(x->dtype);
}

/* Multiplies by panels that were packed with `depth` rows. */
static void multiply_packed(const ndv_kernels *kernels, ndv_block product, char *panels,
                            int64_t depth) {
    const int64_t panel_row = kernels->panel_cols * kernels->scalar_size;
    product.b = ndv_matrix_of(kernels, (ndv_rows){panels, panel_row});
    product.b_panel = depth * panel_row;
    kernels->multiply(&product);
}

static void score_band(const workspace *w, key_block *block, int64_t top, int64_t rows,
                       int64_t keys) {
    const ndv_attention_tile *t = w->tile;
    const ndv_kernels *kernels = w->kernels;
    const ndv_block whole = {.a = ndv_matrix_of(kernels, rows_from(w->queries, top)),
                             .b = ndv_transposed(ndv_matrix_at(t->keys, block->first, 0)),
                             .sums = w->scores,
                             .m = rows,
                             .n = keys,
                             .k = t->channels};
    if (can_stream(t, &t->keys) && keys >= kernels->panel_cols &&
        within(t->channels, 1, MOST_KEPT_CHANNELS)) {
        kernels->attention->stream_keys(&whole);
        return;
    }
    for (int64_t start = 0; start == 0 || start < t->channels; start += NDV_CHAIN_LENGTH) {
        const int64_t kept = keeps_channels(t) ? start : 0;
        char *panels = w->key_panels + kept * NDV_KEY_BLOCK * kernels->scalar_size;
        ndv_block chain = whole;
        chain.a = ndv_matrix_at(whole.a, 0, kept), chain.b = ndv_matrix_at(whole.b, start, 0);
        chain.k = min64(NDV_CHAIN_LENGTH, t->channels - start), chain.add = start > 0;
        if (!keeps_channels(t)) load_queries(w, top, rows, start, chain.k);
        if (!block->packed_keys) kernels->pack(panels, &chain.b, chain.k, block->count);
        multiply_packed(kernels, chain, panels, chain.k);
    }
    block->packed_keys = keeps_channels(t);
}

static void weigh_values(const workspace *w, key_block *block, const ndv_means *means,
                         int64_t keys) {
    const ndv_kernels *kernels = w->kernels;
    ndv_block product = {.a = ndv_matrix_of(kernels, w->weights),
                         .b = ndv_matrix_at(w->tile->values, block->first, 0),
                         .sums = means->sums,
                         .m = means->rows,
                         .n = means->cols,
                         .k = keys};
    if (can_stream(w->tile, &product.b)) {
        kernels->attention->stream_values(&product);
    } else {
        if (!block->packed_values)
            kernels->pack(w->value_panels, &product.b, block->count, product.n);
        block->packed_values = true;
        multiply_packed(kernels, product, w->value_panels, block->count);
    }

    /* An excluded key's weight of zero makes NaN of a value that is not finite. That is rare, so it
     * is put right afterwards. Any such value shows in the sums of every row. */
    if (kernels->attention->all_finite(means->sums.data, means->cols)) return;
    if (!block->loaded_values) kernels->load(w->value_rows, &product.b, block->count, product.n);
    block->loaded_values = true;
    product.b = ndv_matrix_of(kernels, w->value_rows);
    kernels->attention->stream_included(&product, w->scores);
}

/* The number of keys that kv_len and causality leave to a row. */
static int64_t visible_keys(const ndv_attention_tile *t, int64_t row) {
    return max64(min64(t->first_visible + (t->top + row) / t->group, t->valid_keys), 0);
}

static int64_t visible_in(const ndv_attention_tile *t, int64_t row, const key_block *block) {
    return max64(min64(visible_keys(t, row) - block->first, block->count), 0);
}

/* The band's part of the mask as scalars: where it is if possible. */
static ndv_rows fetch_mask(const workspace *w, const key_block *block, int64_t top, int64_t rows) {
    const ndv_attention_tile *t = w->tile;
    if (t->group == 1 && ndv_is_rows(w->kernels, &t->mask.first_head))
        return ndv_rows_of(ndv_matrix_at(t->mask.first_head, t->top + top, block->first));
    move_rows(t, &t->mask, false, w->mask, top, rows, block->first,
              visible_in(t, top + rows - 1, block));
    return w->mask;
}

/* Sets `means` to those of a band and a block. Returns false, having set nothing, if all of the
 * block is excluded. */
static bool attend_band(const workspace *w, key_block *block, int64_t top, const ndv_means *means) {
    const ndv_attention_tile *t = w->tile;
    const ndv_attention_kernels *kernels = w->kernels->attention;
    const bool masked = t->mask.first_head.data, boolean = t->mask.first_head.dtype == NDV_BOOL;
    const int64_t rows = means->rows, visible = visible_in(t, top + rows - 1, block);
    if (visible == 0) return false;

    /* Only the keys up to the last that some row admits are computed. */
    const ndv_rows mask = masked ? fetch_mask(w, block, top, rows) : (ndv_rows){0};
    const bool excludes = masked || visible_in(t, top, block) < visible;
    int64_t reaches[NDV_BAND_ROWS], keys = excludes ? 0 : visible;
    for (int64_t i = 0; excludes && i < rows; i++) {
        reaches[i] = visible_in(t, top + i, block);
        if (masked) reaches[i] = kernels->reach(rows_from(mask, i).data, boolean, reaches[i]);
        keys = max64(keys, reaches[i]);
    }
    if (keys == 0) return false;
    score_band(w, block, top, rows, keys);
    for (int64_t i = 0; excludes && i < rows; i++)
        kernels->exclude(rows_from(w->scores, i).data, masked ? rows_from(mask, i).data : NULL,
                         boolean, reaches[i], keys);
    kernels->weigh(means, w->weights, w->scores, keys);
    weigh_values(w, block, means, keys);
    return true;
}

/* At least one, so that a tile with no keys gets its zeros in the usual way. */
static int64_t count_blocks(const ndv_attention_tile *t) {
    return max64(ceil_div(visible_keys(t, t->rows - 1), NDV_KEY_BLOCK), 1);
}

static key_block block_at(const ndv_attention_tile *t, int64_t index) {
    const int64_t first = index * NDV_KEY_BLOCK;
    return (key_block){first, min64(NDV_KEY_BLOCK, visible_keys(t, t->rows - 1) - first)};
}

static void deliver(const ndv_attention_tile *t, const ndv_means *means, int64_t top) {
    t->kernels->attention->finish(means);
    move_rows(t, &t->out, true, means->sums, top, means->rows, 0, t->cols);
}

void ndv_attend_tile(const ndv_attention_tile *t, char *scratch) {
    const workspace w = lay_out(t, scratch);
    for (int64_t index = 0, blocks = count_blocks(t); index < blocks; index++) {
        key_block block = block_at(t, index);
        for (int64_t top = 0; top < t->rows; top += NDV_BAND_ROWS) {
            const int64_t rows = min64(NDV_BAND_ROWS, t->rows - top);
            const ndv_means means = band_of(t->kernels, w.means, top, rows);
            const ndv_means later = band_of(t->kernels, w.band_means, 0, rows);
            if (index == 0) {
                if (keeps_channels(t)) load_queries(&w, top, rows, 0, t->channels);
                if (!attend_band(&w, &block, top, &means)) t->kernels->attention->clear(&means);
            } else if (attend_band(&w, &block, top, &later)) {
                t->kernels->attention->merge(&means, &later);
            }
            if (index == blocks - 1) deliver(t, &means, top);
        }
    }
}

int64_t ndv_block_bytes(const ndv_attention_tile *t) {
    char *end = NULL;
    take_means(t, &end, t->rows);
    return (int64_t)(uintptr_t)end;
}

void ndv_attend_part(const ndv_attention_tile *t, int64_t part, int64_t parts, char *shared,
                     char *scratch) {
    const int64_t blocks = count_blocks(t), first = blocks * part / parts;
    const workspace w = lay_out(t, scratch);
    if (keeps_channels(t)) load_queries(&w, 0, t->rows, 0, t->channels);
    shared += first * ndv_block_bytes(t);
    for (int64_t index = first; index < blocks * (part + 1) / parts; index++) {
        key_block block = block_at(t, index);
        const ndv_means means = take_means(t, &shared, t->rows);
        if (!attend_band(&w, &block, 0, &means)) t->kernels->attention->clear(&means);
    }
}

void ndv_merge_parts(const ndv_attention_tile *t, char *shared) {
    const ndv_means means = take_means(t, &shared, t->rows);
    for (int64_t left = count_blocks(t) - 1; left > 0; left--) {
        const ndv_means later = take_means(t, &shared, t->rows);
        t->kernels->attention->merge(&means, &later);
    }
    deliver(t, &means, 0);
}
