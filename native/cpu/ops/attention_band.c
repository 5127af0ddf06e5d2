/* A product gives a band's scores, the scores become weights, and a second product weighs the
 * values. Both products use the matmul's micro-kernel, on a block that the first band packs. A tile
 * of very few rows streams instead: it reads the keys and values where they lie. */
#include "cpu/ops/attention_band.h"

#include <float.h>
#include <math.h>

enum {
    MOST_STREAMED_ROWS = 8,    /* more rows than this repay the cost of packing */
    MOST_PREFETCHED_ROWS = 128 /* in a taller tile, waiting for the operands is a small part */
};

/* Some rows of the tile, and the keys of one block that they are scored against. */
typedef struct {
    int64_t top, rows;
    ndv_key_range keys;
} band;

/* ---- Queries ---- */

static bool keeps_queries(const ndv_attention_tile *t) { return t->dim <= NDV_MOST_KEPT_DIM; }

/* Scaling the queries is cheaper than scaling the scores. A scale that is too small for float32 is
 * applied as two factors. */
static void load_queries(const ndv_workspace *w, int64_t top, int64_t rows, int64_t left,
                         int64_t cols) {
    const ndv_attention_tile *t = w->tile;
    const ndv_kernels *kernels = w->kernels;
    const double scale = t->options->scale;
    const bool tiny = kernels->dtype == NDV_FLOAT32 && fabs(scale) < FLT_MIN;
    const ndv_scalar factor = ndv_as_scalar(kernels, tiny ? scale / FLT_MIN : scale);
    for (int64_t i = 0; i < min64(rows, t->heads); i++) {
        const int64_t count = ceil_div(rows - i, t->heads);
        const ndv_rows to = ndv_rows_of_head(t, w->queries, top + i);
        ndv_matrix from = ndv_head_at(t, &t->queries, top + i, left);
        if (!ndv_has_dense_rows(&from)) {
            kernels->load(to, &from, count, cols);
            from = ndv_matrix_of(kernels, to);
        }
        kernels->attention->load_scaled(to, &from, &factor, count, cols);
    }
    const float rest = FLT_MIN;
    if (tiny) kernels->scale(ndv_rows_from(w->queries, top), &rest, NULL, &rest, rows, cols);
}

void ndv_prepare_queries(const ndv_workspace *w, int64_t top, int64_t rows) {
    if (keeps_queries(w->tile) && w->keys.end > 0) load_queries(w, top, rows, 0, w->tile->dim);
}

/* ---- The two products ---- */

static bool can_stream(const ndv_attention_tile *t, const ndv_key_rows *x) {
    return t->rows <= MOST_STREAMED_ROWS && ndv_has_dense_rows(&x->heads.first_head);
}

/* Short texts side by side, with q, k and v from one projection, give many small tiles. Each reads
 * a line or two from rows that are kilobytes apart, which the hardware does not prefetch. So a band
 * prefetches its own rows of the next head: of q and k during the first product, and of v and the
 * output during the second. */
static bool prefetches_next_head(const ndv_attention_tile *t) {
    return t->precedes_head && t->heads == 1 && t->first_position == 0 && !t->keys.paged &&
           within(t->rows, MOST_STREAMED_ROWS + 1, MOST_PREFETCHED_ROWS);
}

/* Inlined, as GCC drops a call to a function that does nothing but prefetch. */
static inline __attribute__((always_inline)) void
prefetch_next_head(const ndv_heads *x, int64_t top, int64_t rows, int64_t cols) {
    const int64_t bytes = cols * x->first_head.col, stride = x->first_head.row;
    if (!ndv_has_dense_rows(&x->first_head) || stride == bytes) return;
    const char *row = x->first_head.data + x->head_stride + top * stride;
    for (; rows > 0; rows--, row += stride)
        for (int64_t at = 0; at < bytes; at += NDV_CACHE_LINE) __builtin_prefetch(row + at, 0, 2);
}

/* Multiplies a band by panels that were packed with `depth` rows. `x` and `y` are the operands to
 * prefetch, which have `cols` columns. */
static void multiply_packed(const ndv_workspace *w, const band *b, ndv_block *product, char *panels,
                            int64_t depth, const ndv_heads *x, const ndv_heads *y, int64_t cols) {
    const ndv_kernels *kernels = w->kernels;
    const int64_t panel_row = kernels->panel_cols * kernels->scalar_size;
    product->b = ndv_matrix_of(kernels, (ndv_rows){panels, panel_row});
    product->b_panel = depth * panel_row;
    if (!prefetches_next_head(w->tile)) {
        kernels->multiply(product);
        return;
    }
    /* A few rows at a time, since the core stalls if it has too many prefetches in flight. */
    for (int64_t done = 0; done < b->rows; done += product->m) {
        const int64_t left = b->rows - done, most = kernels->tile_rows;
        product->m = left <= most ? left : min64(left / 2, most);
        prefetch_next_head(x, b->top + done, product->m, cols);
        prefetch_next_head(y, b->top + done, product->m, cols);
        kernels->multiply(product);
        product->a.data += product->m * product->a.row;
        product->sums.data += product->m * product->sums.row;
    }
}

/* Sets the scores from the keys where they lie. Returns false if the kernel cannot. */
static bool score_in_place(const ndv_workspace *w, const band *b) {
    const ndv_attention_tile *t = w->tile;
    /* A page has room for a whole last group, and the extra scores are never used. */
    const int64_t keys = round_up(ndv_key_count(b->keys), t->keys.paged ? NDV_KEY_GROUP : 1);
    if (!can_stream(t, &t->keys) || keys < w->kernels->lanes ||
        !within(t->dim, 1, NDV_MOST_KEPT_DIM))
        return false;
    ndv_key_groups groups;
    ndv_find_groups(&groups, &t->keys, b->keys, &t->values, b->keys);
    w->kernels->attention->stream_keys(
        &(ndv_streamed_product){w->queries, w->scores, &groups, b->rows, keys, t->dim});
    return true;
}

/* Sets the scores, one chain of the dot products at a time. The first band packs the keys. */
static void score_packed(const ndv_workspace *w, ndv_key_block *block, const band *b) {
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
                           .n = round_up(ndv_key_count(b->keys), kernels->lanes),
                           .k = depth,
                           .add = start > 0};
        multiply_packed(w, b, &chain, panels + skipped * depth * kernels->scalar_size, depth,
                        &t->queries, &t->keys.heads, t->dim);
    }
    block->packed_keys = keeps_queries(t);
}

static void cap_scores(const ndv_workspace *w, const band *b) {
    double cap = w->tile->options->softcap;
    if (w->kernels->dtype == NDV_FLOAT32) cap = fmin(fmax(cap, FLT_MIN), FLT_MAX);
    const ndv_scalar limit = ndv_as_scalar(w->kernels, cap);
    w->kernels->attention->soft_cap(w->scores, &limit, b->rows, ndv_key_count(b->keys));
}

static void weigh_in_place(const ndv_workspace *w, const ndv_key_block *block, const band *b,
                           ndv_rows sums) {
    const ndv_attention_tile *t = w->tile;
    /* What comes next is the next block of keys or, after the last, the next head's first. */
    ndv_key_rows next = t->keys;
    ndv_key_range next_keys = {block->keys.end, w->keys.end};
    if (ndv_key_count(next_keys) == 0 && t->precedes_head)
        next.heads.first_head.data += next.heads.head_stride, next_keys = w->keys;
    ndv_key_groups groups;
    ndv_find_groups(&groups, &t->values, b->keys, &next, next_keys);
    w->kernels->attention->stream_values(&(ndv_streamed_product){w->weights, sums, &groups, b->rows,
                                                                 ndv_key_count(b->keys), t->cols});
}

static void weigh_packed(const ndv_workspace *w, ndv_key_block *block, const band *b,
                         ndv_rows sums) {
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
    multiply_packed(w, b, &product, w->value_panels + skipped * kernels->scalar_size,
                    ndv_key_count(block->keys), &w->tile->values.heads, &w->tile->out,
                    w->tile->cols);
}

/* The slow way, in which each row skips the keys that it excludes. */
static void weigh_included(const ndv_workspace *w, const band *b, ndv_rows sums) {
    const ndv_attention_tile *t = w->tile;
    const int64_t keys = ndv_key_count(b->keys);
    const ndv_key_rows loaded = {{ndv_matrix_of(w->kernels, w->value_rows)}};
    ndv_load_values(w->kernels, w->value_rows, &t->values, b->keys, t->cols);
    ndv_key_groups groups;
    ndv_find_groups(&groups, &loaded, (ndv_key_range){0, keys}, &loaded, (ndv_key_range){0});
    w->kernels->attention->stream_included(
        &(ndv_streamed_product){w->weights, sums, &groups, b->rows, keys, t->cols}, w->scores);
}

static void weigh_values(const ndv_workspace *w, ndv_key_block *block, const band *b,
                         ndv_rows sums) {
    if (can_stream(w->tile, &w->tile->values))
        weigh_in_place(w, block, b, sums);
    else
        weigh_packed(w, block, b, sums);

    /* An excluded key must have no effect, but its weight of 0 times a NaN or an infinity is NaN.
     * That is rare, so it is put right afterwards. Every row multiplies every value, so any such
     * value shows in the first row's sums. */
    if (!w->kernels->attention->all_finite(sums.data, w->tile->cols)) weigh_included(w, b, sums);
}

/* ---- Masks and windows ---- */

/* The band's part of the mask as scalars, where it lies if possible. */
static ndv_rows fetch_mask(const ndv_workspace *w, const band *b) {
    const ndv_attention_tile *t = w->tile;
    if (t->heads == 1 && ndv_is_rows(w->kernels, &t->mask.first_head))
        return ndv_rows_of(ndv_matrix_at(t->mask.first_head, t->top + b->top, b->keys.begin));
    for (int64_t i = 0; i < min64(b->rows, t->heads); i++) {
        const ndv_matrix from = ndv_head_at(t, &t->mask, b->top + i, b->keys.begin);
        w->kernels->load(ndv_rows_of_head(t, w->mask, i), &from, ceil_div(b->rows - i, t->heads),
                         ndv_key_count(b->keys));
    }
    return w->mask;
}

/* What each row of a band excludes. */
typedef struct {
    ndv_rows mask; /* no data if there is none */
    bool boolean;
    ndv_key_range seen[NDV_BAND_ROWS]; /* counted from the band's first key */
} exclusions;

/* Also drops the band's last keys, if the mask hides them from every row. */
static void find_exclusions(const ndv_workspace *w, band *b, exclusions *e) {
    const ndv_attention_tile *t = w->tile;
    e->mask = t->mask.first_head.data ? fetch_mask(w, b) : (ndv_rows){0};
    e->boolean = t->mask.first_head.dtype == NDV_BOOL;
    int64_t longest = 0;
    for (int64_t i = 0; i < b->rows; i++) {
        const ndv_key_range seen = ndv_seen_by(t, b->top + i, b->keys);
        int64_t end = seen.end - b->keys.begin;
        if (e->mask.data)
            end = w->kernels->attention->mask_end(ndv_rows_from(e->mask, i).data, e->boolean, end);
        e->seen[i] = (ndv_key_range){min64(seen.begin - b->keys.begin, end), end};
        longest = max64(longest, end);
    }
    b->keys.end = b->keys.begin + longest;
}

static void exclude_keys(const ndv_workspace *w, const band *b, const exclusions *e) {
    for (int64_t i = 0; i < b->rows; i++)
        w->kernels->attention->exclude(
            ndv_rows_from(w->scores, i).data, e->mask.data ? ndv_rows_from(e->mask, i).data : NULL,
            e->boolean, e->seen[i].begin, e->seen[i].end, ndv_key_count(b->keys));
}

/* ---- A band ---- */

bool ndv_attend_band(const ndv_workspace *w, ndv_key_block *block, int64_t top,
                     const ndv_partial *partial) {
    const ndv_attention_tile *t = w->tile;
    const ndv_key_range first = ndv_seen_by(t, top, block->keys);
    const ndv_key_range last = ndv_seen_by(t, top + partial->rows - 1, block->keys);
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
