/* Attention, cut into tiles for the threads. If the tiles are too few, as when decoding, their keys
 * are cut too. */
#include "core/attention.h"
#include "core/axes.h"
#include "cpu/ops/attention_tile.h"
#include "cpu/ops/indexing.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    MOST_OPERANDS = NDV_MASK + 2,
    MOST_TILE_ROWS = 36 * NDV_BAND_ROWS, /* over which the cost of packing is spread */
    MOST_TILE_COLS = 512, /* wider values are split, and their scores computed again */
    MOST_SHARED_BYTES_PER_THREAD = 4 << 20,
    TILES_PER_THREAD = 4,
    MOST_TASKS_PER_THREAD = 64,
};

typedef struct {
    const ndv_instruction *in;
    const ndv_attention *options;
    ndv_axes batch;
    int64_t batch_strides[NDV_MAX_RANK * MOST_OPERANDS];
    ndv_attention_tile largest; /* with only what does not vary from tile to tile */
    int64_t kv_heads, queries, value_channels;
    int64_t row_parts, col_parts, tiles, tiles_per_task;
    int64_t key_parts, shared_bytes; /* of each tile */
    char *shared;
} attention_job;

static int64_t read_length(const attention_job *job, const int64_t *offsets) {
    const int64_t most = job->largest.valid_keys;
    if (!job->options->has_lengths) return most;
    const int last = job->in->count - 1;
    const ndv_tensor *lengths = &job->in->operands[last];
    const ndv_matrix given = {lengths->data + offsets[last], 0, 0, lengths->dtype};
    int64_t length;
    ndv_current_kernels()[NDV_INT64]->load((ndv_rows){(char *)&length}, &given, 1, 1);
    /* Clamped, because a wrapped array can change after it was checked. */
    return within(length, 0, most) ? length : 0;
}

static int64_t longest_length(const attention_job *job) {
    int64_t longest = 0, offsets[MOST_OPERANDS];
    for (int64_t item = ndv_axes_volume(&job->batch) - 1;
         item >= 0 && longest < job->largest.valid_keys; item--) {
        ndv_axes_offsets(&job->batch, item, offsets);
        longest = max64(longest, read_length(job, offsets));
    }
    return longest;
}

static ndv_heads heads_from(const attention_job *job, int operand, const int64_t *offsets,
                            int64_t head, int64_t col) {
    const ndv_tensor *x = &job->in->operands[operand];
    const int64_t *strides = x->strides + x->rank - 3;
    char *data = x->data + offsets[operand] + head * strides[0] + col * strides[2];
    return (ndv_heads){{data, strides[1], strides[2], x->dtype}, strides[0]};
}

static ndv_attention_tile tile_at(const attention_job *job, int64_t index) {
    ndv_attention_tile t = job->largest;
    const int64_t left = index % job->col_parts * t.cols;
    t.cols = min64(t.cols, job->value_channels - left), index /= job->col_parts;
    /* Under causality the last rows take longest, so they go first. */
    t.top = (job->row_parts - 1 - index % job->row_parts) * t.rows;
    t.rows = min64(t.rows, job->queries * t.group - t.top), index /= job->row_parts;

    int64_t kv_head = index % job->kv_heads, head = kv_head * t.group, offsets[MOST_OPERANDS];
    ndv_axes_offsets(&job->batch, index / job->kv_heads, offsets);
    t.out = heads_from(job, NDV_ATTENTION_OUT, offsets, head, left);
    t.queries = heads_from(job, NDV_QUERIES, offsets, head, 0);
    t.keys = heads_from(job, NDV_KEYS, offsets, kv_head, 0).first_head;
    t.values = heads_from(job, NDV_VALUES, offsets, kv_head, left).first_head;
    if (job->options->has_mask) t.mask = heads_from(job, NDV_MASK, offsets, head, 0);
    t.valid_keys = read_length(job, offsets);
    t.first_visible = t.valid_keys - (job->options->causal ? job->queries - 1 : 0);
    return t;
}

static void attend_tiles(const void *context, int64_t task, char *scratch) {
    const attention_job *job = context;
    int64_t index = task * job->tiles_per_task;
    for (int64_t end = min64(index + job->tiles_per_task, job->tiles); index < end; index++) {
        const ndv_attention_tile t = tile_at(job, index);
        ndv_attend_tile(&t, scratch);
    }
}

static void attend_part(const void *context, int64_t task, char *scratch) {
    const attention_job *job = context;
    const int64_t index = task / job->key_parts;
    const ndv_attention_tile t = tile_at(job, index);
    ndv_attend_part(&t, task % job->key_parts, job->key_parts,
                    job->shared + index * job->shared_bytes, scratch);
}

static int attend_in_parts(attention_job *job, int threads) {
    job->shared = ndv_allocate(job->tiles * job->shared_bytes, false);
    if (!job->shared) return NDV_ERROR_MEMORY;
    int status = ndv_run_job(&(ndv_job){attend_part, job, job->tiles * job->key_parts, threads,
                                        ndv_tile_scratch_bytes(&job->largest)});
    for (int64_t index = 0; status == NDV_OK && index < job->tiles; index++) {
        const ndv_attention_tile t = tile_at(job, index);
        ndv_merge_parts(&t, job->shared + index * job->shared_bytes);
    }
    ndv_free(job->shared);
    return status;
}

static double cycles_per_kv_head(const attention_job *job) {
    const ndv_attention_tile *t = &job->largest;
    const double rows = (double)(job->queries * t->group), keys = (double)t->valid_keys;
    const double channels = (double)(t->channels + job->value_channels);
    const double lane_steps = keys * (channels * (rows / 2 + 3) + 12 * rows) + 4 * rows * channels;
    return lane_steps / t->kernels->lanes + 100 * rows + 300;
}

static int attend(attention_job *job) {
    ndv_attention_tile *t = &job->largest;
    const int64_t rows = job->queries * t->group;
    const int64_t kv_heads = ndv_axes_volume(&job->batch) * job->kv_heads;
    const int threads = ndv_threads_for(cycles_per_kv_head(job) * (double)kv_heads);
    const int64_t wanted = threads > 1 ? threads * TILES_PER_THREAD : 1;

    t->cols = min64(job->value_channels, MOST_TILE_COLS);
    job->col_parts = ceil_div(job->value_channels, t->cols);
    const int64_t parts =
        max64(ceil_div(rows, MOST_TILE_ROWS), ceil_div(wanted, kv_heads * job->col_parts));
    t->rows = min64(even_piece(rows, parts, NDV_BAND_ROWS), rows);
    job->row_parts = ceil_div(rows, t->rows);
    job->tiles = kv_heads * job->col_parts * job->row_parts;

    const int64_t blocks = ceil_div(t->valid_keys, NDV_KEY_BLOCK), block_bytes = ndv_block_bytes(t);
    const int64_t room = (int64_t)threads * MOST_SHARED_BYTES_PER_THREAD / job->tiles / block_bytes;
    if (job->tiles < wanted && t->rows <= NDV_BAND_ROWS && within(blocks, 2, room)) {
        job->key_parts = min64(round_up(ceil_div(wanted, job->tiles), threads), blocks);
        job->shared_bytes = blocks * block_bytes;
        return attend_in_parts(job, threads);
    }
    job->tiles_per_task = ceil_div(job->tiles, threads * MOST_TASKS_PER_THREAD);
    return ndv_run_job(&(ndv_job){attend_tiles, job, ceil_div(job->tiles, job->tiles_per_task),
                                  threads, ndv_tile_scratch_bytes(t)});
}

int ndv_cpu_attention(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[NDV_ATTENTION_OUT], *k = &in->operands[NDV_KEYS];
    const int head = out->rank - 3;
    const int64_t keys = k->shape[head + 1];
    attention_job job;
    job.in = in, job.options = (const ndv_attention *)in->attributes;

    if (job.options->has_lengths) NDV_TRY(ndv_check_indices(in, in->count - 1));

    ndv_collapse_axes_in(&job.batch, in->operands, in->count, UINT64_C(7) << head, true,
                         job.batch_strides);
    job.kv_heads = k->shape[head];
    job.queries = out->shape[head + 1], job.value_channels = out->shape[head + 2];
    job.largest = (ndv_attention_tile){
        .kernels = ndv_current_kernels()[ndv_arithmetic_type(out->dtype)],
        .group = out->shape[head] / job.kv_heads,
        .channels = k->shape[head + 2],
        .valid_keys = keys,
        .scale = job.options->scale,
    };
    job.largest.valid_keys = longest_length(&job);
    return attend(&job);
}
