/* Attention, cut into tasks for the threads.
 *
 * Each sequence is cut in proportion to its cost, so that no task is much of the whole. Suppose
 * that 4 threads, which want 16 tiles between them, get three sequences with 3 heads of keys:
 *
 *   queries, keys   share of the cost   tiles wanted   cut
 *   100, 100        just over a half    9              each head's rows into 3 tiles
 *   1, 2000         just under a half   8              each head is one tile, its keys in 4 parts
 *   1, 30           little              1              each head is one tile
 *
 * No cut changes the bits of the result. */
#include <stdatomic.h>

#include "cpu/ops/attention_tile.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    MOST_TILE_ROWS = 36 * NDV_BAND_ROWS, /* enough to spread the cost of packing; they fit in L2 */
    MOST_TILE_COLS = 512,       /* wider values are split, and their scores computed again */
    TILES_PER_THREAD = 4,       /* at least, where there is a choice */
    MOST_TASKS_PER_THREAD = 64, /* beyond which a task takes several tiles */
    MOST_PARTIAL_BYTES_PER_THREAD = 4 << 20,
};

/* The cost model, in cycles. These are rough fits to timings on AVX2 and AVX-512. They only decide
 * how many threads to wake and how finely to cut. */
static const double CYCLES_PER_MULTIPLY_ADD = 0.5; /* of vectors; a core starts two in a cycle */
static const double CYCLES_TO_READ_A_VECTOR = 3;   /* of keys or values, and to pack it */
static const double CYCLES_TO_WEIGH_A_VECTOR = 12; /* of scores, which is mostly exp */
static const double CYCLES_TO_MOVE_A_VECTOR = 4;   /* of queries in, or of results out */
static const double CYCLES_PER_ROW = 100;          /* to reduce its maximum and total, and divide */
static const double CYCLES_PER_TILE = 300;         /* to find its operands and buffers */

/* How some sequences of the same lengths are cut. If a call's sequences are all alike it has one
 * plan, and otherwise a plan for each. */
typedef struct {
    ndv_sequence sequence;
    int64_t first_item, items; /* in the batch */
    double cycles;             /* for all of them */
    int64_t tile_rows, row_parts;
    int64_t tiles; /* items x heads of keys x row_parts x the job's col_parts */
    int64_t first_task, tiles_per_task;

    /* If key_parts > 1, each task is a part of one tile's keys. A tile's `partials` take
     * `partial_bytes`, and the first tile's start `partials_offset` into the job's. */
    int64_t key_parts, partial_bytes, partials_offset;
} plan;

/* What the parts of a tile leave for the last of them to merge. */
typedef struct {
    _Atomic int64_t finished_parts;
    _Alignas(NDV_CACHE_LINE) char results[];
} partials;

typedef struct {
    ndv_attention_call call;
    ndv_attention_tile common; /* what does not vary from tile to tile */
    int64_t col_parts;         /* of the values */
    plan *plans;
    int64_t plan_count;
    int threads;
    int64_t tasks, most_tile_rows, partial_bytes; /* over all plans */
    char *partials;
} attention_job;

/* ---- Finding a tile ---- */

/* One head of an operand from a row and a column on, in batch item `item` if it has batch axes. */
static inline ndv_heads heads_at(const ndv_tensor *x, int64_t item, int64_t head, int64_t row,
                                 int64_t col) {
    const int64_t head_stride = ndv_stride_from_end(x, 3);
    const ndv_matrix matrix = {x->data + ndv_item_offset(x, x->rank - 3, item) + head * head_stride,
                               ndv_stride_from_end(x, 2), x->strides[x->rank - 1], x->dtype};
    return (ndv_heads){ndv_matrix_at(matrix, row, col), head_stride};
}

static inline ndv_key_rows key_rows_at(const ndv_attention_call *call, const ndv_tensor *x,
                                       const plan *p, int64_t item, int64_t kv_head, int64_t col) {
    const bool paged = call->operands[NDV_BLOCK_TABLE];
    const int64_t slot = paged ? 0 : p->sequence.slot + (item - p->first_item);
    const ndv_heads heads = heads_at(x, slot, kv_head, p->sequence.first_key, col);
    return (ndv_key_rows){heads, x->strides[0], paged ? call : NULL, item};
}

/* All the rows of one of a plan's sequences, as a tile with no operands. */
static ndv_attention_tile whole_sequence(const attention_job *job, const plan *p) {
    ndv_attention_tile t = job->common;
    t.rows = p->sequence.queries * t.heads;
    t.key_count = p->sequence.keys;
    t.first_position = p->sequence.keys - p->sequence.queries;
    return t;
}

/* Takes the fastest-varying coordinate, of an axis of this size, from a flat index. */
static int64_t next_digit(int64_t *index, int64_t size) {
    if (size == 1) return 0; /* the usual case, which spares a division */
    const int64_t digit = *index % size;
    *index /= size;
    return digit;
}

/* Turns `t`, which came from whole_sequence or an earlier call for the same plan, into the plan's
 * index-th tile. */
static void place_tile(ndv_attention_tile *t, const attention_job *job, const plan *p,
                       int64_t index) {
    const ndv_attention_call *call = &job->call;
    const ndv_tensor *const *operands = call->operands;
    const int64_t col = next_digit(&index, job->col_parts) * MOST_TILE_COLS;
    t->cols = min64(MOST_TILE_COLS, call->value_dim - col);
    /* Under causality the last rows take longest, so they go first. */
    t->top = (p->row_parts - 1 - next_digit(&index, p->row_parts)) * p->tile_rows;
    t->rows = min64(p->tile_rows, p->sequence.queries * t->heads - t->top);
    const int64_t kv_head = next_digit(&index, call->kv_heads), head = kv_head * t->heads;
    const int64_t item = p->first_item + index;
    t->precedes_head = kv_head + 1 < call->kv_heads && p->row_parts == 1;

    t->out = heads_at(operands[NDV_ATTENTION_OUT], item, head, p->sequence.first_query, col);
    if (t->key_count == 0) return;
    t->queries = heads_at(operands[NDV_QUERIES], item, head, p->sequence.first_query, 0);
    t->keys = key_rows_at(call, operands[NDV_KEYS], p, item, kv_head, 0);
    t->values = key_rows_at(call, operands[NDV_VALUES], p, item, kv_head, col);
    const ndv_tensor *sinks = operands[NDV_SINKS];
    if (sinks)
        t->sinks =
            ndv_matrix_at((ndv_matrix){sinks->data, 0, sinks->strides[0], sinks->dtype}, 0, head);
    if (operands[NDV_MASK]) {
        t->mask = heads_at(operands[NDV_MASK], item, head, 0, 0);
        t->mask.first_head.col = ndv_stride_from_end(operands[NDV_MASK], 1);
    }
}

/* ---- Planning ---- */

static double cycles_per_kv_head(const attention_job *job, const plan *p) {
    if (p->sequence.queries == 0) return 0;
    const ndv_attention_tile t = whole_sequence(job, p);
    const int64_t keys = ndv_key_count(ndv_tile_keys(&t));
    const int64_t keys_per_row = min64(keys, t.options->left + t.options->right + NDV_BAND_ROWS);
    const double rows = (double)t.rows, scores = rows * (double)keys_per_row;
    const double dims = (double)(job->call.dim + job->call.value_dim);
    const double vector_cycles =
        scores * (dims * CYCLES_PER_MULTIPLY_ADD + CYCLES_TO_WEIGH_A_VECTOR) +
        dims * ((double)keys * CYCLES_TO_READ_A_VECTOR + rows * CYCLES_TO_MOVE_A_VECTOR);
    return vector_cycles / t.kernels->lanes + rows * CYCLES_PER_ROW + CYCLES_PER_TILE;
}

/* Shares each tile's keys among several tasks, if that is possible and there is room. */
static void cut_keys(attention_job *job, plan *p, int64_t wanted_tiles) {
    ndv_attention_tile t = whole_sequence(job, p);
    const int64_t blocks = ndv_tile_blocks(&t);
    t.rows = p->tile_rows;
    const int64_t room = (int64_t)job->threads * MOST_PARTIAL_BYTES_PER_THREAD - job->partial_bytes;
    if (t.rows > NDV_BAND_ROWS || !within(blocks, 2, room / p->tiles / ndv_partial_bytes(&t)))
        return;
    p->key_parts = min64(round_up(ceil_div(wanted_tiles, p->tiles), job->threads), blocks);
    p->partial_bytes = sizeof(partials) + blocks * ndv_partial_bytes(&t);
    p->partials_offset = job->partial_bytes;
    job->partial_bytes += p->tiles * p->partial_bytes;
}

/* A share of `count`, rounded up. */
static int64_t share_of(int64_t count, double share) {
    const int64_t whole = (int64_t)((double)count * share);
    return whole + ((double)whole < (double)count * share);
}

/* Cuts a plan that has this share of the job's cost, and gives it the job's next tasks. */
static void cut(attention_job *job, plan *p, double share) {
    p->first_task = job->tasks, p->key_parts = 1, p->tiles = 0;
    const int64_t rows = p->sequence.queries * job->common.heads;
    if (rows == 0) return;

    const bool alone = job->threads == 1;
    const int64_t wanted = alone ? 1 : share_of(job->threads * TILES_PER_THREAD, share);
    const int64_t uncut = p->items * job->call.kv_heads * job->col_parts;
    const int64_t parts = max64(ceil_div(rows, MOST_TILE_ROWS), ceil_div(wanted, uncut));
    p->tile_rows = min64(even_piece(rows, parts, NDV_BAND_ROWS), rows);
    p->row_parts = ceil_div(rows, p->tile_rows);
    p->tiles = uncut * p->row_parts;
    job->most_tile_rows = max64(job->most_tile_rows, p->tile_rows);

    if (p->tiles < wanted) cut_keys(job, p, wanted);
    const int64_t most_tasks = alone ? 1 : share_of(job->threads * MOST_TASKS_PER_THREAD, share);
    p->tiles_per_task = ceil_div(p->tiles, most_tasks);
    job->tasks +=
        p->key_parts > 1 ? p->tiles * p->key_parts : ceil_div(p->tiles, p->tiles_per_task);
}

/* The lengths are read once, here, because a wrapped array could change after it was checked. */
static int read_sequences(attention_job *job) {
    const ndv_attention_call *call = &job->call;
    const int64_t items = ndv_sequences_are_alike(call) ? call->sequences : 1;
    int64_t used_rows = 0;
    for (int64_t i = 0; i < job->plan_count; i++) {
        plan *p = &job->plans[i];
        p->first_item = i, p->items = items;
        if (i < call->sequences) {
            NDV_TRY(ndv_read_sequence(call, i, &p->sequence));
            used_rows = p->sequence.first_query + p->sequence.queries;
        } else { /* The unused rows of a packed q are a sequence with no keys, which gives zeros. */
            p->sequence = (ndv_sequence){call->query_rows - used_rows, .first_query = used_rows};
        }
    }
    return NDV_OK;
}

static void plan_tasks(attention_job *job) {
    double cycles = 0;
    for (plan *p = job->plans; p < job->plans + job->plan_count; p++) {
        p->cycles = cycles_per_kv_head(job, p) * (double)(p->items * job->call.kv_heads);
        cycles += p->cycles;
    }
    job->threads = ndv_threads_for(cycles);
    for (plan *p = job->plans; p < job->plans + job->plan_count; p++)
        cut(job, p, p->cycles / cycles);
}

/* ---- Running ---- */

/* The last plan whose tasks start no later than `task`. */
static const plan *plan_of(const attention_job *job, int64_t task) {
    const plan *p = job->plans;
    for (int64_t count = job->plan_count; count > 1; count -= count / 2)
        if (p[count / 2].first_task <= task) p += count / 2;
    return p;
}

static partials *partials_of(const attention_job *job, const plan *p, int64_t tile) {
    return (partials *)(job->partials + p->partials_offset + tile * p->partial_bytes);
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const attention_job *job = context;
    const plan *p = plan_of(job, task);
    task -= p->first_task;
    ndv_attention_tile t = whole_sequence(job, p);
    if (p->key_parts > 1) {
        const int64_t index = task / p->key_parts;
        place_tile(&t, job, p, index);
        partials *shared = partials_of(job, p, index);
        ndv_attend_part(&t, task % p->key_parts, p->key_parts, shared->results, scratch);
        if (++shared->finished_parts == p->key_parts) ndv_merge_parts(&t, shared->results);
        return;
    }
    const int64_t first = task * p->tiles_per_task;
    for (int64_t index = first; index < min64(first + p->tiles_per_task, p->tiles); index++) {
        place_tile(&t, job, p, index);
        ndv_attend_tile(&t, scratch);
    }
}

static int allocate_partials(attention_job *job) {
    if (!(job->partials = ndv_allocate(job->partial_bytes, false))) return NDV_ERROR_MEMORY;
    for (const plan *p = job->plans; p < job->plans + job->plan_count; p++)
        for (int64_t tile = 0; p->key_parts > 1 && tile < p->tiles; tile++)
            atomic_init(&partials_of(job, p, tile)->finished_parts, 0);
    return NDV_OK;
}

static int attend(attention_job *job) {
    NDV_TRY(read_sequences(job));
    plan_tasks(job);
    if (job->partial_bytes > 0) NDV_TRY(allocate_partials(job));
    ndv_attention_tile largest = job->common;
    largest.rows = job->most_tile_rows;
    const int status = ndv_run_job(
        &(ndv_job){run_task, job, job->tasks, job->threads, ndv_tile_scratch_bytes(&largest)});
    ndv_free(job->partials);
    return status;
}

int ndv_cpu_attention(const ndv_instruction *in) {
    attention_job job = {ndv_describe_attention(in)};
    const ndv_attention_call *call = &job.call;
    job.common = (ndv_attention_tile){
        .kernels = ndv_current_kernels()[ndv_arithmetic_type(in->operands->dtype)],
        .options = call->options,
        .heads = call->heads / call->kv_heads,
        .dim = call->dim,
        .cols = min64(call->value_dim, MOST_TILE_COLS),
    };
    job.col_parts = ceil_div(call->value_dim, job.common.cols);

    plan only;
    job.plan_count =
        ndv_sequences_are_alike(call) ? 1 : call->sequences + !!call->operands[NDV_CU_SEQLENS_Q];
    if (job.plan_count > NDV_UNBOUNDED / (int64_t)sizeof(plan))
        return ndv_fail(NDV_ERROR_MEMORY, "there are too many sequences");
    job.plans =
        job.plan_count == 1 ? &only : (plan *)ndv_allocate(job.plan_count * sizeof(plan), false);
    if (!job.plans) return NDV_ERROR_MEMORY;
    const int status = attend(&job);
    if (job.plans != &only) ndv_free(job.plans);
    return status;
}
