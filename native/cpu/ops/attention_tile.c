/* A tile walks its keys and values a block at a time. The block is packed once and stays in L2,
 * while the tile's bands pass through L1. For each band, a product gives the scores, the scores
 * become weights, and a second product weighs the values. A tile of very few rows reads the block
 * in place instead of packing it.
 *
 * Take a causal prompt of 300 tokens, with one head. Block 0 is keys 0 to 255. The band of rows 0
 * to 23 scores only the first 24 of them, the next band 48, and so on. Block 1 is keys 256 to 299,
 * and the ten bands that end before row 256 skip it. The others merge it into their results.
 *
 * Nothing that a row computes depends on the rows beside it. */
#include "cpu/ops/attention_tile.h"

#include <float.h>
#include <math.h>

enum {
    /* Queries and keys with a greater dim do not stay in scratch, but are converted for each use.
     */
    MOST_KEPT_DIM = 4 * NDV_CHAIN_LENGTH,
    MOST_STREAMED_ROWS = 8, /* more rows than this repay the cost of packing */
};

/* A tile, with its buffers. */
typedef struct {
    const ndv_attention_tile *tile;
    const ndv_kernels *kernels;
    ndv_partial running;            /* of all the rows, over the blocks so far */
    ndv_partial latest;             /* of one band, over one block */
    ndv_rows queries;               /* of all the rows, already scaled */
    ndv_rows scores, weights, mask; /* of one band and one block */
    char *key_panels, *value_panels;
    ndv_rows value_rows; /* only for a block with values that are not finite */
    char *end;
} workspace;

/* The part of a block that the tile sees, and which of the buffers hold it so far. */
typedef struct {
    ndv_key_range keys;
    bool packed_keys, packed_values;
} key_block;

/* Some rows of the tile, and the keys of one block that they are scored against. */
typedef struct {
    int64_t top, rows;
    ndv_key_range keys;
} band;

/* ---- Buffers ---- */

static ndv_rows rows_from(ndv_rows x, int64_t row) {
    return (ndv_rows){x.data + row * x.row, x.row};
}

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

static workspace lay_out(const ndv_attention_tile *t, char *scratch) {
    const ndv_kernels *kernels = t->kernels;
    const int64_t band_rows = min64(t->rows, NDV_BAND_ROWS), dim = min64(t->dim, MOST_KEPT_DIM);
    const int64_t panel_cols = round_up(t->cols, kernels->panel_cols);
    workspace w;
    w.tile = t, w.kernels = kernels, w.end = scratch;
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
    return (ndv_partial){all.maxima + skipped, all.totals + skipped, rows_from(all.sums, top), rows,
                         all.cols};
}

/* Loads some of the tile's rows of an operand as scalars or, if `storing`, the reverse. The rows of
 * one head are evenly spaced on both sides, so each head takes one call. */
static void move_rows(const ndv_attention_tile *t, const ndv_heads *x, bool storing,
                      ndv_rows scalars, int64_t top, int64_t rows, int64_t left, int64_t cols) {
    for (int64_t i = 0; i < min64(rows, t->heads); i++) {
        const int64_t row = t->top + top + i, count = ceil_div(rows - i, t->heads);
        ndv_matrix head = ndv_matrix_at(x->first_head, row / t->heads, left);
        head.data += row % t->heads * x->head_stride;
        const ndv_rows its_scalars = {rows_from(scalars, i).data, scalars.row * t->heads};
        if (storing)
            t->kernels->store(&head, its_scalars, count, cols);
        else
            t->kernels->load(its_scalars, &head, count, cols);
    }
}

/* ---- Which keys a row sees ---- */

static int64_t clamp(int64_t x, int64_t least, int64_t most) {
    return min64(max64(x, least), most);
}

/* Those of `keys` that lie in a row's window. Neither end moves back from one row to the next. */
static ndv_key_range seen_by(const ndv_attention_tile *t, int64_t row, ndv_key_range keys) {
    const int64_t position = t->first_position + (t->top + row) / t->heads;
    return (ndv_key_range){clamp(position - t->options->left, keys.begin, keys.end),
                           clamp(position + t->options->right + 1, keys.begin, keys.end)};
}

ndv_key_range ndv_tile_keys(const ndv_attention_tile *t) {
    const ndv_key_range all = {0, t->key_count};
    const int64_t begin = seen_by(t, 0, all).begin;
    return (ndv_key_range){begin - begin % NDV_KEY_GROUP, seen_by(t, t->rows - 1, all).end};
}

/* At least one, so that a tile with no keys gets its zeros in the usual way. */
static int64_t count_blocks(ndv_key_range keys) {
    return max64(ceil_div(keys.end, NDV_KEY_BLOCK) - keys.begin / NDV_KEY_BLOCK, 1);
}

int64_t ndv_tile_blocks(const ndv_attention_tile *t) { return count_blocks(ndv_tile_keys(t)); }

/* The index-th of the blocks that `keys` touch. Keys 496 to 600 give 496 to 512, and 512 to 600. */
static key_block block_at(ndv_key_range keys, int64_t index) {
    const int64_t first = (keys.begin / NDV_KEY_BLOCK + index) * NDV_KEY_BLOCK;
    return (key_block){{max64(first, keys.begin), min64(first + NDV_KEY_BLOCK, keys.end)}};
}

/* ---- The two products ---- */

static bool keeps_queries(const ndv_attention_tile *t) { return t->dim <= MOST_KEPT_DIM; }

/* A number as the kernels take it. */
typedef union {
    float f32;
    double f64;
} any_scalar;

static any_scalar as_scalar(const ndv_kernels *kernels, double x) {
    return kernels->dtype == NDV_FLOAT32 ? (any_scalar){.f32 = (float)x} : (any_scalar){.f64 = x};
}

static void scale_rows(const ndv_kernels *kernels, ndv_rows x, double factor, int64_t rows,
                       int64_t cols) {
    const any_scalar scalar = as_scalar(kernels, factor);
    kernels->scale(x, &scalar, NULL, &scalar, rows, cols);
}

/* Scaling the queries is cheaper than scaling the scores. A scale that is too small for float32 is
 * applied as two factors. */
static void load_queries(const workspace *w, int64_t top, int64_t rows, int64_t left,
                         int64_t cols) {
    const ndv_attention_tile *t = w->tile;
    const ndv_rows queries = rows_from(w->queries, top);
    const double scale = t->options->scale;
    const bool tiny = w->kernels->dtype == NDV_FLOAT32 && fabs(scale) < FLT_MIN;
    move_rows(t, &t->queries, false, queries, top, rows, left, cols);
    scale_rows(w->kernels, queries, tiny ? scale / FLT_MIN : scale, rows, cols);
    if (tiny) scale_rows(w->kernels, queries, FLT_MIN, rows, cols);
}

static bool can_stream(const ndv_attention_tile *t, const ndv_key_rows *x) {
    return t->rows <= MOST_STREAMED_ROWS && x->rows.col == ndv_dtype_size(x->rows.dtype);
}

/* Multiplies by panels that were packed with `depth` rows. */
static void multiply_packed(const ndv_kernels *kernels, ndv_block *product, char *panels,
                            int64_t depth) {
    const int64_t panel_row = kernels->panel_cols * kernels->scalar_size;
    product->b = ndv_matrix_of(kernels, (ndv_rows){panels, panel_row});
    product->b_panel = depth * panel_row;
    kernels->multiply(product);
}

/* Sets the scores from the keys where they lie. Returns false if the kernel cannot. */
static bool score_in_place(const workspace *w, const band *b) {
    const ndv_attention_tile *t = w->tile;
    /* A page has room for a whole last group, and the extra scores are never used. */
    const int64_t keys = round_up(ndv_key_count(b->keys), t->keys.paged ? NDV_KEY_GROUP : 1);
    if (!can_stream(t, &t->keys) || keys < w->kernels->lanes || !within(t->dim, 1, MOST_KEPT_DIM))
        return false;
    ndv_key_groups groups, values;
    ndv_find_groups(&groups, &t->keys, b->keys);
    ndv_find_groups(&values, &t->values, b->keys);
    w->kernels->attention->stream_keys(
        &(ndv_streamed_product){w->queries, w->scores, &groups, &values, b->rows, keys, t->dim});
    return true;
}

/* Sets the scores, one chain of the dot products at a time. The first band packs the keys. */
static void score_packed(const workspace *w, key_block *block, const band *b) {
    const ndv_attention_tile *t = w->tile;
    const ndv_kernels *kernels = w->kernels;
    const int64_t skipped = b->keys.begin - block->keys.begin; /* whole panels */
    for (int64_t start = 0; start == 0 || start < t->dim; start += NDV_CHAIN_LENGTH) {
        const int64_t depth = min64(NDV_CHAIN_LENGTH, t->dim - start);
        const int64_t kept = keeps_queries(t) ? start : 0; /* where this chain is in the buffers */
        char *panels = w->key_panels + kept * NDV_KEY_BLOCK * kernels->scalar_size;
        if (!keeps_queries(t)) load_queries(w, b->top, b->rows, start, depth);
        if (!block->packed_keys)
            ndv_pack_keys(kernels, panels, &t->keys, block->keys, start, depth);
        ndv_block chain = {.a = ndv_matrix_at(ndv_matrix_of(kernels, w->queries), b->top, kept),
                           .sums = w->scores,
                           .m = b->rows,
                           .n = ndv_key_count(b->keys),
                           .k = depth,
                           .add = start > 0};
        multiply_packed(kernels, &chain, panels + skipped * depth * kernels->scalar_size, depth);
    }
    block->packed_keys = keeps_queries(t);
}

static void cap_scores(const workspace *w, const band *b) {
    double cap = w->tile->options->softcap;
    if (w->kernels->dtype == NDV_FLOAT32) cap = fmin(fmax(cap, FLT_MIN), FLT_MAX);
    const any_scalar limit = as_scalar(w->kernels, cap);
    w->kernels->attention->soft_cap(w->scores, &limit, b->rows, ndv_key_count(b->keys));
}

static void weigh_in_place(const workspace *w, const key_block *block, const band *b,
                           ndv_rows sums) {
    const ndv_attention_tile *t = w->tile;
    const ndv_key_range next = {block->keys.end,
                                min64(block->keys.end + NDV_KEY_BLOCK, ndv_tile_keys(t).end)};
    ndv_key_groups groups, next_keys;
    ndv_find_groups(&groups, &t->values, b->keys);
    if (ndv_key_count(next) > 0) ndv_find_groups(&next_keys, &t->keys, next);
    w->kernels->attention->stream_values(&(ndv_streamed_product){
        w->weights, sums, &groups, ndv_key_count(next) > 0 ? &next_keys : &groups, b->rows,
        ndv_key_count(b->keys), t->cols});
}

static void weigh_packed(const workspace *w, key_block *block, const band *b, ndv_rows sums) {
    const ndv_kernels *kernels = w->kernels;
    if (!block->packed_values)
        ndv_pack_values(kernels, w->value_panels, &w->tile->values, block->keys, w->tile->cols);
    block->packed_values = true;
    const int64_t skipped = (b->keys.begin - block->keys.begin) * kernels->panel_cols;
    ndv_block product = {.a = ndv_matrix_of(kernels, w->weights),
                         .sums = sums,
                         .m = b->rows,
                         .n = w->tile->cols,
                         .k = ndv_key_count(b->keys)};
    multiply_packed(kernels, &product, w->value_panels + skipped * kernels->scalar_size,
                    ndv_key_count(block->keys));
}

/* The slow way, in which each row skips the keys that it excludes. */
static void weigh_included(const workspace *w, const band *b, ndv_rows sums) {
    const ndv_attention_tile *t = w->tile;
    const int64_t keys = ndv_key_count(b->keys);
    const ndv_key_rows loaded = {ndv_matrix_of(w->kernels, w->value_rows)};
    ndv_key_groups groups;
    ndv_load_values(w->kernels, w->value_rows, &t->values, b->keys, t->cols);
    ndv_find_groups(&groups, &loaded, (ndv_key_range){0, keys});
    w->kernels->attention->stream_included(
        &(ndv_streamed_product){w->weights, sums, &groups, &groups, b->rows, keys, t->cols},
        w->scores);
}

static void weigh_values(const workspace *w, key_block *block, const band *b, ndv_rows sums) {
    if (can_stream(w->tile, &w->tile->values))
        weigh_in_place(w, block, b, sums);
    else
        weigh_packed(w, block, b, sums);

    /* An excluded key must have no effect, but its weight of 0 times a NaN or an infinity is NaN.
     * That is rare, so it is put right afterwards. Every row multiplies every value, so any such
     * value shows in the first row's sums. */
    if (!w->kernels->attention->all_finite(sums.data, w->tile->cols)) weigh_included(w, b, sums);
}

/* ---- One band and one block ---- */

/* The band's part of the mask as scalars, where it lies if possible. */
static ndv_rows fetch_mask(const workspace *w, const band *b) {
    const ndv_attention_tile *t = w->tile;
    if (t->heads == 1 && ndv_is_rows(w->kernels, &t->mask.first_head))
        return ndv_rows_of(ndv_matrix_at(t->mask.first_head, t->top + b->top, b->keys.begin));
    move_rows(t, &t->mask, false, w->mask, b->top, b->rows, b->keys.begin, ndv_key_count(b->keys));
    return w->mask;
}

/* What each row of a band excludes. */
typedef struct {
    ndv_rows mask; /* no data if there is none */
    bool boolean;
    ndv_key_range seen[NDV_BAND_ROWS]; /* counted from the band's first key */
} exclusions;

/* Also drops the band's last keys, if the mask hides them from every row. */
static void find_exclusions(const workspace *w, band *b, exclusions *e) {
    const ndv_attention_tile *t = w->tile;
    e->mask = t->mask.first_head.data ? fetch_mask(w, b) : (ndv_rows){0};
    e->boolean = t->mask.first_head.dtype == NDV_BOOL;
    int64_t longest = 0;
    for (int64_t i = 0; i < b->rows; i++) {
        const ndv_key_range seen = seen_by(t, b->top + i, b->keys);
        int64_t end = seen.end - b->keys.begin;
        if (e->mask.data)
            end = w->kernels->attention->mask_end(rows_from(e->mask, i).data, e->boolean, end);
        e->seen[i] = (ndv_key_range){min64(seen.begin - b->keys.begin, end), end};
        longest = max64(longest, end);
    }
    b->keys.end = b->keys.begin + longest;
}

static void exclude_keys(const workspace *w, const band *b, const exclusions *e) {
    for (int64_t i = 0; i < b->rows; i++)
        w->kernels->attention->exclude(rows_from(w->scores, i).data,
                                       e->mask.data ? rows_from(e->mask, i).data : NULL, e->boolean,
                                       e->seen[i].begin, e->seen[i].end, ndv_key_count(b->keys));
}

/* Sets `partial` to the result of one block for the rows from `top` on. Returns false, having set
 * nothing, if they see none of the block. */
static bool attend_band(const workspace *w, key_block *block, int64_t top,
                        const ndv_partial *partial) {
    const ndv_attention_tile *t = w->tile;
    const ndv_key_range first = seen_by(t, top, block->keys);
    const ndv_key_range last = seen_by(t, top + partial->rows - 1, block->keys);
    if (first.begin >= last.end) return false;

    /* The keys before the first row's window are skipped in whole panels and whole groups. */
    const int64_t step = max64(w->kernels->panel_cols, NDV_KEY_GROUP);
    const int64_t begin = first.begin - (first.begin - block->keys.begin) % step;
    band b = {top, partial->rows, {begin, last.end}};

    const bool excludes = t->mask.first_head.data || last.begin > begin || first.end < last.end;
    exclusions excluded;
    if (excludes) find_exclusions(w, &b, &excluded);
    if (ndv_key_count(b.keys) == 0) return false;

    if (!score_in_place(w, &b)) score_packed(w, block, &b);
    if (t->options->softcap > 0) cap_scores(w, &b);
    if (excludes) exclude_keys(w, &b, &excluded);
    w->kernels->attention->weigh(partial, w->weights, w->scores, ndv_key_count(b.keys));
    weigh_values(w, block, &b, partial->sums);
    return true;
}

/* ---- Whole tiles ---- */

static void write_output(const ndv_attention_tile *t, const ndv_partial *partial, int64_t top) {
    t->kernels->attention->finish(partial);
    move_rows(t, &t->out, true, partial->sums, top, partial->rows, 0, t->cols);
}

void ndv_attend_tile(const ndv_attention_tile *t, char *scratch) {
    const ndv_attention_kernels *kernels = t->kernels->attention;
    const workspace w = lay_out(t, scratch);
    const ndv_key_range keys = ndv_tile_keys(t);
    for (int64_t index = 0, blocks = count_blocks(keys); index < blocks; index++) {
        key_block block = block_at(keys, index);
        for (int64_t top = 0; top < t->rows; top += NDV_BAND_ROWS) {
            const int64_t rows = min64(NDV_BAND_ROWS, t->rows - top);
            const ndv_partial running = some_rows(t->kernels, w.running, top, rows);
            const ndv_partial latest = some_rows(t->kernels, w.latest, 0, rows);
            if (index == 0) {
                if (keeps_queries(t) && keys.end > 0) load_queries(&w, top, rows, 0, t->dim);
                if (!attend_band(&w, &block, top, &running)) kernels->clear(&running);
            } else if (attend_band(&w, &block, top, &latest)) {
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
    const ndv_key_range keys = ndv_tile_keys(t);
    const int64_t blocks = count_blocks(keys), first = blocks * part / parts;
    const workspace w = lay_out(t, scratch);
    if (keeps_queries(t)) load_queries(&w, 0, t->rows, 0, t->dim);
    partials += first * ndv_partial_bytes(t);
    for (int64_t index = first; index < blocks * (part + 1) / parts; index++) {
        key_block block = block_at(keys, index);
        const ndv_partial partial = take_partial(t, &partials, t->rows);
        if (!attend_band(&w, &block, 0, &partial)) t->kernels->attention->clear(&partial);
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
