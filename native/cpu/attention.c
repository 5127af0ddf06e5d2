/* Attention, without the matrix of scores.
 *
 * A row is one query of one head. A task owns a tile of rows that share their keys and values, and
 * walks those a block at a time. The block is packed once and stays in L2, while bands of rows pass
 * through L1: a product gives their scores, those become weights, and a second product adds the
 * weighted values to their sums. A tile of very few rows streams the block instead of packing it.
 * Nothing that a row computes depends on the rows beside it. */
#include "cpu/attention.h"

#include "core/attributes.h"
#include "core/axes.h"
#include "cpu/indexing.h"
#include "cpu/ops.h"
#include "cpu/pool.h"
#include "cpu/settings.h"

enum {
    OUT = NDV_ATTENTION_OUT,
    MOST_OPERANDS = NDV_MASK + 2,
    MOST_TILE_ROWS = 12 * NDV_BAND_ROWS,
    MOST_TILE_COLS = 512, /* of the values; wider ones are split, and their scores computed again */
    MOST_KEPT_CHANNELS = 4 * NDV_CHAIN_LENGTH, /* of queries and keys; more are converted again */
    MOST_STREAMED_ROWS = 8,
    TASKS_PER_THREAD = 4,
};

/* Where each buffer starts in a thread's scratch. */
typedef struct {
    int64_t queries, keys, values, scores, weights, mask, sums, peaks, totals, chains, end;
} scratch_layout;

typedef struct {
    const ndv_instruction *in;
    const ndv_attention *options;
    const ndv_kernels *kernels;
    ndv_axes batch;
    int64_t batch_strides[NDV_MAX_RANK * MOST_OPERANDS];
    int64_t kv_heads, group; /* of query heads that share one */
    int64_t queries, keys, channels, value_channels;
    int64_t tile_rows, row_parts, col_parts, tiles, tiles_per_task;
    int64_t query_row, score_row, sums_row; /* strides in scratch */
    scratch_layout at;
} attention_job;

typedef struct {
    const attention_job *job;
    char *scratch;
    char *origins[NDV_MASK + 1]; /* each operand, at this batch item and group of heads */
    ndv_matrix keys, values;     /* as the products' right operands */
    int64_t valid_keys;
    int64_t top, left;
    ndv_means means;
    bool streams_keys, streams_values;
    bool careful; /* not to multiply an excluded key's value by its weight of zero */
} tile;

/* Some keys, and how many of them have been made ready for the products. */
typedef struct {
    int64_t first, count, packed;
} key_block;

static int64_t stride_from_end(const ndv_tensor *t, int place) {
    return t->strides[t->rank - place];
}

/* A row of out, q or the mask. Heads vary fastest, so that a band spans few positions. */
static ndv_matrix row_of(const tile *t, int operand, int64_t row, int64_t col) {
    const ndv_tensor *x = &t->job->in->operands[operand];
    const int64_t query = (t->top + row) / t->job->group, head = (t->top + row) % t->job->group;
    char *data = t->origins[operand] + head * stride_from_end(x, 3) + query * stride_from_end(x, 2);
    return ndv_matrix_at((ndv_matrix){data, 0, stride_from_end(x, 1), x->dtype}, 0, col);
}

/* The number of keys that kv_len and causality leave to a row, which may be negative. */
static int64_t visible_keys(const tile *t, int64_t row) {
    if (!t->job->options->causal) return t->valid_keys;
    return t->valid_keys - (t->job->queries - 1 - (t->top + row) / t->job->group);
}

static ndv_rows buffer(const tile *t, int64_t offset, int64_t row) {
    return (ndv_rows){t->scratch + offset, row};
}

static ndv_rows rows_from(ndv_rows x, int64_t row) {
    return (ndv_rows){x.data + row * x.row, x.row};
}

static ndv_means band_of(const tile *t, int64_t top, int64_t rows) {
    const int64_t skipped = top * t->job->kernels->lane_size;
    return (ndv_means){t->means.peaks + skipped, t->means.totals + skipped,
                       rows_from(t->means.sums, top), rows, t->means.cols};
}

static bool keeps_channels(const attention_job *job) { return job->channels <= MOST_KEPT_CHANNELS; }

/* Scaling the queries is cheaper than scaling the scores. */
static void load_queries(const tile *t, int64_t top, int64_t rows, int64_t first, int64_t count) {
    const attention_job *job = t->job;
    const ndv_rows queries = rows_from(buffer(t, job->at.queries, job->query_row), top);
    for (int64_t i = 0; i < rows; i++) {
        ndv_matrix query = row_of(t, NDV_QUERIES, top + i, first);
        job->kernels->load(rows_from(queries, i), &query, 1, count);
    }
    const float narrow = (float)job->options->scale;
    const void *scale =
        job->kernels->dtype == NDV_FLOAT32 ? (const void *)&narrow : &job->options->scale;
    job->kernels->scale(queries, scale, NULL, scale, rows, count);
}

/* Multiplies by panels that were packed with `depth` rows. */
static void multiply_packed(const ndv_kernels *kernels, ndv_block *product, char *panels,
                            int64_t depth) {
    const int64_t panel_row = kernels->panel_cols * kernels->lane_size;
    product->b = ndv_matrix_of(kernels, (ndv_rows){panels, panel_row});
    product->b_panel = depth * panel_row;
    kernels->multiply(product);
}

static void score_band(const tile *t, const key_block *block, int64_t top, int64_t rows,
                       int64_t keys) {
    const attention_job *job = t->job;
    const ndv_kernels *kernels = job->kernels;
    const ndv_rows queries = rows_from(buffer(t, job->at.queries, job->query_row), top);
    for (int64_t start = 0; start == 0 || start < job->channels; start += NDV_CHAIN_LENGTH) {
        const int64_t depth = min64(NDV_CHAIN_LENGTH, job->channels - start);
        const int64_t kept = keeps_channels(job) ? start : 0;
        if (!keeps_channels(job)) load_queries(t, top, rows, start, depth);
        ndv_block product = {.a = ndv_matrix_at(ndv_matrix_of(kernels, queries), 0, kept),
                             .b = ndv_matrix_at(t->keys, start, block->first),
                             .sums = buffer(t, job->at.scores, job->score_row),
                             .m = rows,
                             .n = keys,
                             .k = depth,
                             .add = start > 0,
                             .chains = t->scratch + job->at.chains};
        if (t->streams_keys && block->first + keys >= kernels->panel_cols) {
            for (int64_t left = rows; left > 0; left -= product.m) {
                product.m = min64(left, NDV_COL_STREAM_ROWS);
                kernels->stream_cols(&product);
                product.a = ndv_matrix_at(product.a, product.m, 0);
                product.sums = rows_from(product.sums, product.m);
            }
            continue;
        }
        char *panels = t->scratch + job->at.keys + kept * NDV_KEY_BLOCK * kernels->lane_size;
        if (!block->packed || !keeps_channels(job))
            kernels->pack(panels, &product.b, depth, block->count);
        multiply_packed(kernels, &product, panels, depth);
    }
}

static void add_values(const tile *t, const key_block *block, const ndv_means *band,
                       ndv_rows weights, int64_t keys) {
    const attention_job *job = t->job;
    const ndv_kernels *kernels = job->kernels;
    const ndv_rows staged = buffer(t, job->at.values, job->sums_row);
    ndv_block product = {.a = ndv_matrix_of(kernels, weights),
                         .b = ndv_matrix_at(t->values, block->first, 0),
                         .sums = band->sums,
                         .m = band->rows,
                         .n = band->cols,
                         .k = keys,
                         .add = true,
                         .chains = t->scratch + job->at.chains};
    if (t->careful) {
        if (!block->packed) kernels->load(staged, &product.b, block->count, band->cols);
        kernels->attention->add_included(band, weights, buffer(t, job->at.scores, job->score_row),
                                         staged, keys);
    } else if (t->streams_values) {
        kernels->stream_rows(&product);
    } else {
        if (!block->packed) kernels->pack(staged.data, &product.b, block->count, band->cols);
        multiply_packed(kernels, &product, staged.data, block->count);
    }
}

static void attend_band(const tile *t, key_block *block, int64_t top, int64_t rows) {
    const attention_job *job = t->job;
    const ndv_kernels *kernels = job->kernels;
    const bool boolean = job->options->has_mask && job->in->operands[NDV_MASK].dtype == NDV_BOOL;

    /* Only the keys up to the last that some row admits are computed. */
    const char *masks[NDV_BAND_ROWS] = {0};
    int64_t reaches[NDV_BAND_ROWS], keys = 0;
    for (int64_t i = 0; i < rows; i++) {
        reaches[i] = max64(min64(visible_keys(t, top + i) - block->first, block->count), 0);
        if (job->options->has_mask) {
            ndv_matrix mask = row_of(t, NDV_MASK, top + i, block->first);
            ndv_rows lanes = ndv_rows_of(mask);
            if (!ndv_is_rows(kernels, &mask)) {
                lanes = rows_from(buffer(t, job->at.mask, job->score_row), i);
                kernels->load(lanes, &mask, 1, reaches[i]);
            }
            masks[i] = lanes.data;
            reaches[i] = kernels->attention->reach(masks[i], boolean, reaches[i]);
        }
        keys = max64(keys, reaches[i]);
    }
    if (keys == 0) return;

    const ndv_rows scores = buffer(t, job->at.scores, job->score_row);
    const ndv_rows weights = t->careful ? buffer(t, job->at.weights, job->score_row) : scores;
    const ndv_means band = band_of(t, top, rows);
    score_band(t, block, top, rows, keys);
    for (int64_t i = 0; i < rows; i++)
        if (masks[i] || reaches[i] < keys)
            kernels->attention->exclude(rows_from(scores, i).data, masks[i], boolean, reaches[i],
                                        keys);
    kernels->attention->weigh(&band, weights, scores, keys);
    add_values(t, block, &band, weights, keys);
    block->packed = block->count;
}

/* Leaves the results in the sums. Returns whether the values put a NaN among them. */
static bool attend(const tile *t) {
    const int64_t rows = t->means.rows, end = visible_keys(t, rows - 1);
    t->job->kernels->attention->start(&t->means);
    for (int64_t first = 0; first < end; first += NDV_KEY_BLOCK) {
        key_block block = {first, min64(NDV_KEY_BLOCK, end - first)};
        for (int64_t top = 0; top < rows; top += NDV_BAND_ROWS)
            attend_band(t, &block, top, min64(NDV_BAND_ROWS, rows - top));
    }
    return t->job->kernels->attention->finish(&t->means);
}

static int64_t read_length(const attention_job *job, const int64_t *offsets) {
    if (!job->options->has_lengths) return job->keys;
    const int last = job->in->count - 1;
    const ndv_tensor *lengths = &job->in->operands[last];
    int64_t length;
    ndv_matrix given = {lengths->data + offsets[last], 0, 0, lengths->dtype};
    ndv_current_kernels()[NDV_INT64]->load((ndv_rows){(char *)&length}, &given, 1, 1);
    /* Clamped, because a wrapped array can change after it was checked. */
    return within(length, 0, job->keys) ? length : 0;
}

static ndv_matrix matrix_of(const tile *t, int operand) {
    const ndv_tensor *x = &t->job->in->operands[operand];
    return (ndv_matrix){t->origins[operand], stride_from_end(x, 2), stride_from_end(x, 1),
                        x->dtype};
}

static tile find_tile(const attention_job *job, int64_t index, char *scratch) {
    tile t = {job, scratch};
    t.left = index % job->col_parts * MOST_TILE_COLS, index /= job->col_parts;
    /* Under causality the last rows take longest, so they go first. */
    t.top = (job->row_parts - 1 - index % job->row_parts) * job->tile_rows, index /= job->row_parts;
    int64_t kv_head = index % job->kv_heads, offsets[MOST_OPERANDS];
    ndv_axes_offsets(&job->batch, index / job->kv_heads, offsets);
    for (int i = 0; i < NDV_MASK + !!job->options->has_mask; i++) {
        const ndv_tensor *x = &job->in->operands[i];
        int64_t head = i == NDV_KEYS || i == NDV_VALUES ? kv_head : kv_head * job->group;
        t.origins[i] = x->data + offsets[i] + head * stride_from_end(x, 3);
    }
    t.keys = ndv_transposed(matrix_of(&t, NDV_KEYS));
    t.values = ndv_matrix_at(matrix_of(&t, NDV_VALUES), 0, t.left);
    t.valid_keys = read_length(job, offsets);
    t.means = (ndv_means){scratch + job->at.peaks, scratch + job->at.totals,
                          buffer(&t, job->at.sums, job->sums_row),
                          min64(job->tile_rows, job->queries * job->group - t.top),
                          min64(MOST_TILE_COLS, job->value_channels - t.left)};
    const bool few = t.means.rows <= MOST_STREAMED_ROWS;
    t.streams_keys = few && t.keys.row == ndv_dtype_size(t.keys.dtype) && job->channels > 0;
    t.streams_values = few && t.values.col == ndv_dtype_size(t.values.dtype) &&
                       t.means.cols >= job->kernels->panel_cols;
    return t;
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const attention_job *job = context;
    int64_t index = task * job->tiles_per_task;
    for (int64_t end = min64(index + job->tiles_per_task, job->tiles); index < end; index++) {
        tile t = find_tile(job, index, scratch);
        if (keeps_channels(job)) load_queries(&t, 0, t.means.rows, 0, job->channels);
        /* Zero times an infinity or a NaN is NaN. That is rare, so it is put right afterwards. */
        t.careful = attend(&t);
        if (t.careful) attend(&t);
        for (int64_t i = 0; i < t.means.rows; i++) {
            ndv_matrix out = row_of(&t, OUT, i, t.left);
            job->kernels->store(&out, rows_from(t.means.sums, i), 1, t.means.cols);
        }
    }
}

static int64_t reserve(int64_t *end, int64_t bytes) {
    int64_t start = *end;
    *end += round_up(bytes, NDV_CACHE_LINE);
    return start;
}

/* An odd number of cache lines, so that the rows of a buffer fall in different cache sets. */
static int64_t row_bytes(const ndv_kernels *kernels, int64_t lanes) {
    return round_up(round_up(lanes, kernels->panel_cols) * kernels->lane_size, NDV_CACHE_LINE) |
           NDV_CACHE_LINE;
}

static void lay_out_scratch(attention_job *job) {
    const ndv_kernels *kernels = job->kernels;
    const int64_t channels = min64(job->channels, MOST_KEPT_CHANNELS), size = kernels->lane_size;
    const int64_t rows = job->tile_rows, band = min64(rows, NDV_BAND_ROWS);
    job->query_row = row_bytes(kernels, channels);
    job->score_row = row_bytes(kernels, NDV_KEY_BLOCK);
    job->sums_row = row_bytes(kernels, min64(job->value_channels, MOST_TILE_COLS));
    scratch_layout *at = &job->at;
    at->end = 0;
    at->queries = reserve(&at->end, rows * job->query_row);
    at->sums = reserve(&at->end, rows * job->sums_row);
    at->peaks = reserve(&at->end, rows * size);
    at->totals = reserve(&at->end, rows * size);
    at->chains = reserve(&at->end, MOST_STREAMED_ROWS * job->sums_row);
    at->scores = reserve(&at->end, band * job->score_row);
    at->mask = reserve(&at->end, band * job->score_row);
    at->keys = reserve(&at->end, NDV_KEY_BLOCK * channels * size);
    at->values = reserve(&at->end, NDV_KEY_BLOCK * job->sums_row);
    at->weights = reserve(&at->end, band * job->score_row);
}

/* The lengths are read later; the first stands for them all in the estimate of the work. */
static int choose_threads(const attention_job *job) {
    const double rows = (double)(job->queries * job->group);
    const double keys = (double)read_length(job, (int64_t[MOST_OPERANDS]){0});
    const double channels = (double)(job->channels + job->value_channels);
    const double per_head = (keys * (channels * (rows / 2 + 2) + 12 * rows) + 4 * rows * channels) /
                                job->kernels->lanes +
                            100 * rows;
    return ndv_threads_for(per_head * (double)(ndv_axes_volume(&job->batch) * job->kv_heads));
}

int ndv_cpu_attention(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[OUT], *k = &in->operands[NDV_KEYS];
    const int head = out->rank - 3;
    attention_job job;
    job.in = in, job.options = (const ndv_attention *)in->attributes;
    job.kernels = ndv_current_kernels()[ndv_arithmetic_type(out->dtype)];
    job.kv_heads = k->shape[head], job.group = out->shape[head] / job.kv_heads;
    job.queries = out->shape[head + 1], job.value_channels = out->shape[head + 2];
    job.keys = k->shape[head + 1], job.channels = k->shape[head + 2];

    char stray[24];
    if (job.options->has_lengths &&
        ndv_find_stray_index(&in->operands[in->count - 1], 0, job.keys + 1, stray))
        return ndv_fail(NDV_ERROR_BOUNDS, "kv_len %s is outside 0 to %lld, the number of keys",
                        stray, (long long)job.keys);

    ndv_collapse_axes_in(&job.batch, in->operands, in->count, UINT64_C(7) << head, true,
                         job.batch_strides);
    const int threads = choose_threads(&job);
    const int64_t rows = job.queries * job.group, tasks = threads * TASKS_PER_THREAD;
    job.col_parts = ceil_div(job.value_channels, MOST_TILE_COLS);
    const int64_t columns = ndv_axes_volume(&job.batch) * job.kv_heads * job.col_parts;
    int64_t parts =
        max64(ceil_div(rows, MOST_TILE_ROWS), threads > 1 ? ceil_div(tasks, columns) : 1);
    job.tile_rows = min64(even_piece(rows, parts, NDV_BAND_ROWS), rows);
    job.row_parts = ceil_div(rows, job.tile_rows);
    job.tiles = columns * job.row_parts;
    job.tiles_per_task = max64(job.tiles / (tasks * 16), 1);
    lay_out_scratch(&job);
    return ndv_run_job(
        &(ndv_job){run_task, &job, ceil_div(job.tiles, job.tiles_per_task), threads, job.at.end});
}
