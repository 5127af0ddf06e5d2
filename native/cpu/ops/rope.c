/* Rotary position embedding.
 *
 * The axes of x are of two kinds. Positions vary along some, such as the tokens, and are shared
 * along others, such as the heads. A task takes a block of tokens, gets their sines and cosines
 * into L1, and applies them to every head. For x of shape (32 heads, 1000 tokens, 128) in
 * float32, a block is about 30 tokens, and each sine is used 32 times.
 *
 * The sines and cosines are looked up if the instruction has tables, and otherwise computed. */
#include <math.h>
#include <string.h>

#include "core/attributes.h"
#include "core/axes.h"
#include "cpu/kernels/rope_api.h"
#include "cpu/loops/convert.h"
#include "cpu/ops/indexing.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    OUT = NDV_ROPE_OUT,
    X = NDV_ROPE_X,
    POSITIONS = NDV_ROPE_POSITIONS,
};

enum {
    TABLE_BYTES = 16 << 10, /* of a block's sines and cosines: half of a small L1 */
    MOST_ROWS = 64,         /* in one call of the kernel, which bounds the buffer */
    BUFFER_CHANNELS = 1024, /* of those that pass through unrotated, copied at a time */

    /* An x this large is prefetched. For one in the cache, that costs a quarter more time. */
    LARGE_BYTES = 6 << 20,

    /* For a vector of each: a load and a store, and the polynomials of sin and cos. */
    ROTATION_CYCLES = 2,
    ANGLE_CYCLES = 12,
};

typedef struct {
    const ndv_instruction *in;
    const ndv_rope_attributes *rope;
    const ndv_kernels *const *all, *kernels; /* of every arithmetic type, and of x's */
    ndv_axes varying, shared; /* the axes along which positions do and do not change */
    ndv_axis tokens;          /* the innermost varying axis */
    ndv_axis
        heads; /* the innermost shared axis if the kernel's rows run along it, else of extent 1 */
    int64_t pairs, channels, coordinates;
    bool is_large;
    int64_t block, blocks_across;       /* the tokens in a task, and the tasks along that axis */
    int64_t heads_per_task, head_parts; /* the same for the points of `shared` */

    /* Scratch holds a row of cosines and sines for each token, then the positions, then a buffer.
     */
    int64_t table_row, positions_offset, buffer_offset;
} rope_job;

static ndv_matrix channels_of(const ndv_tensor *t, int64_t offset, int64_t row) {
    return (ndv_matrix){t->data + offset, row, t->strides[t->rank - 1], t->dtype};
}

/* Copies one token's cosines and sines from the caller's tables, a section at a time. */
static void look_up(const rope_job *job, const int64_t *position, char *cos, char *sin) {
    const ndv_tensor *tables = &job->in->operands[NDV_ROPE_SIN];
    int64_t at = 0;
    for (int64_t s = 0; s < ndv_section_count(job->in); s++) {
        ndv_section section = job->rope->sections[s];
        /* Clamped, because a wrapped array can change after it was checked. */
        int64_t row = (uint64_t)position[section.axis] < (uint64_t)tables->shape[0]
                          ? position[section.axis]
                          : 0;
        for (int t = 0; t < 2; t++) {
            ndv_matrix from = channels_of(&tables[t], row * tables[t].strides[0], 0);
            char *to = (t ? cos : sin) + at;
            if (ndv_is_rows(job->kernels, &from))
                memcpy(to, from.data, section.pairs * from.col);
            else
                job->kernels->load((ndv_rows){to}, &from, 1, section.pairs);
        }
        at += section.pairs * job->kernels->scalar_size;
    }
}

/* Multiplies positions by frequencies, and reduces the angles to within a quarter turn. That is
 * done in float64: in float32, position 10^5 would be off by 0.004 radians. */
static void compute_angles(const rope_job *job, ndv_rows positions, ndv_rope_tables tables,
                           char *buffer) {
    const ndv_kernels *wide = job->all[NDV_FLOAT64];
    double *frequencies = (double *)buffer, fastest = 0;
    ndv_matrix given = channels_of(&job->in->operands[NDV_ROPE_FREQUENCIES], 0, 0);
    wide->load((ndv_rows){buffer}, &given, 1, job->pairs);
    for (int64_t j = 0; j < job->pairs; j++)
        fastest = fabs(frequencies[j]) > fastest ? fabs(frequencies[j]) : fastest;
    memset(frequencies + job->pairs, 0, 2 * job->kernels->lanes * sizeof(double));

    for (int64_t s = 0, count = ndv_section_count(job->in), done = 0; s < count; s++) {
        ndv_section section = job->rope->sections[s];
        ndv_angles angles = {{positions.data + section.axis * sizeof(double), positions.row},
                             frequencies + done,
                             fastest,
                             tables};
        /* The last section also fills the padding, where stray bits could be slow subnormals. */
        angles.tables.pairs =
            s < count - 1 ? section.pairs : round_up(job->pairs, job->kernels->lanes) - done;
        angles.tables.cos += done * job->kernels->scalar_size;
        angles.tables.sin += done * job->kernels->scalar_size;
        wide->rope->reduce_angles(&angles, job->kernels->dtype);
        done += section.pairs;
    }
}

/* Makes the cosines and sines for `tokens` tokens, whose positions start at byte `offset`. */
static ndv_rope_tables fill_tables(const rope_job *job, int64_t offset, int64_t tokens,
                                   char *scratch) {
    const bool given_tables = ndv_rope_has_tables(job->in);
    const ndv_rope_tables tables = {scratch,        scratch + job->table_row / 2,
                                    job->table_row, tokens,
                                    job->pairs,     job->rope->pairing == NDV_PAIRS_ADJACENT};
    ndv_rows positions = {scratch + job->positions_offset, job->coordinates * sizeof(int64_t)};
    ndv_matrix given =
        channels_of(&job->in->operands[POSITIONS], offset, job->tokens.strides[POSITIONS]);
    const ndv_kernels *reader = job->all[given_tables ? NDV_INT64 : NDV_FLOAT64];
    if (job->coordinates == 1) { /* as one row, which is far quicker */
        given = ndv_transposed(given);
        reader->load(positions, &given, 1, tokens);
    } else {
        reader->load(positions, &given, tokens, job->coordinates);
    }
    if (!given_tables) compute_angles(job, positions, tables, scratch + job->buffer_offset);
    for (int64_t t = 0; given_tables && t < tokens; t++)
        look_up(job, (const int64_t *)(positions.data + t * positions.row),
                tables.cos + t * tables.row, tables.sin + t * tables.row);
    job->kernels->rope->finish_tables(&tables, !given_tables, job->rope->scale);
    return tables;
}

/* Rotates in place if the channels are contiguous, and otherwise by way of the buffer. Then it
 * copies the channels that are not rotated. */
static void rotate_rows(const rope_job *job, ndv_rotation r, char *buffer) {
    const ndv_matrix out = r.out, x = r.x;
    const int64_t size = ndv_dtype_size(x.dtype), rotated = 2 * job->pairs;
    if (x.col == size && out.col == size) {
        job->kernels->rope->rotate(&r);
    } else {
        ndv_rows scalars = {buffer, rotated * job->kernels->scalar_size};
        r.x_ahead = 0;
        job->kernels->load(scalars, &x, r.tables.rows, rotated);
        r.out = r.x = ndv_matrix_of(job->kernels, scalars);
        job->kernels->rope->rotate(&r);
        job->kernels->store(&out, scalars, r.tables.rows, rotated);
    }
    for (int64_t j = rotated; j < job->channels && out.data != x.data; j += BUFFER_CHANNELS)
        ndv_copy_block(job->all, size, ndv_matrix_at(out, 0, j), ndv_matrix_at(x, 0, j),
                       r.tables.rows, min64(BUFFER_CHANNELS, job->channels - j), buffer);
}

/* A block of one head is too short a run for the hardware's prefetcher. So the kernel
 * prefetches the same block of the next head or, after the last head, the next block of the
 * first. */
static void aim_at_next_head(const rope_job *job, int64_t group, ndv_rotation *r) {
    const ndv_axis *heads = ndv_axis_at(&job->shared, job->shared.rank - 1);
    const bool wraps = group + 1 == heads->extent && job->shared.rank <= 1;
    const int64_t by_heads = wraps ? 1 - heads->extent : 1, by_tokens = wraps ? job->block : 0;
    r->out_ahead = by_heads * heads->strides[OUT] + by_tokens * job->tokens.strides[OUT];
    r->x_ahead = by_heads * heads->strides[X] + by_tokens * job->tokens.strides[X];
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const rope_job *job = context;
    const ndv_tensor *operands = job->in->operands;
    int64_t block = task / job->head_parts, first = block % job->blocks_across * job->block;
    int64_t tokens = min64(job->block, job->tokens.extent - first), starts[3], offsets[3];
    ndv_axes_offsets(&job->varying, block / job->blocks_across, starts);
    for (int i = 0; i < 3; i++) starts[i] += first * job->tokens.strides[i];
    const ndv_rope_tables tables = fill_tables(job, starts[POSITIONS], tokens, scratch);

    /* Rows run over whichever of tokens and heads lie closer in memory. */
    const ndv_axis *along = job->heads.extent > 1 ? &job->heads : &job->tokens;
    int64_t group = task % job->head_parts * job->heads_per_task;
    for (int64_t end = min64(group + job->heads_per_task, ndv_axes_volume(&job->shared));
         group < end; group++) {
        ndv_axes_offsets(&job->shared, group, offsets);
        ndv_matrix out =
            channels_of(&operands[OUT], starts[OUT] + offsets[OUT], along->strides[OUT]);
        ndv_matrix x = channels_of(&operands[X], starts[X] + offsets[X], along->strides[X]);
        ndv_rotation r = {out, x, tables};
        if (along == &job->tokens) {
            if (job->is_large) aim_at_next_head(job, group, &r);
            rotate_rows(job, r, scratch + job->buffer_offset);
            continue;
        }
        r.tables.rows = along->extent, r.tables.row = 0;
        for (int64_t t = 0; t < tokens; t++) {
            rotate_rows(job, r, scratch + job->buffer_offset);
            r.out.data += job->tokens.strides[OUT], r.x.data += job->tokens.strides[X];
            r.tables.cos += job->table_row, r.tables.sin += job->table_row;
        }
    }
}

static void classify_axes(rope_job *job) {
    const ndv_tensor *operands = job->in->operands;
    const int last = operands[X].rank - 1;
    uint64_t varying = 0;
    for (int axis = 0; axis < last; axis++)
        varying |= (uint64_t)(operands[POSITIONS].strides[axis] != 0) << axis;
    ndv_collapse_axes(&job->varying, operands, 3, ~varying);
    ndv_collapse_axes(&job->shared, operands, 3, varying | UINT64_C(1) << last);
    job->tokens = ndv_take_axis(&job->varying, job->varying.rank - 1);

    int innermost = job->shared.rank - 1;
    const ndv_axis *heads = ndv_axis_at(&job->shared, innermost);
    bool closer =
        heads->extent <= MOST_ROWS && job->pairs <= BUFFER_CHANNELS &&
        (job->tokens.extent == 1 || abs64(heads->strides[OUT]) < abs64(job->tokens.strides[OUT]));
    job->heads = ndv_take_axis(&job->shared, closer ? innermost : -1);
}

static double cycles(const rope_job *job) {
    const double angles =
        (double)(ndv_axes_volume(&job->varying) * job->tokens.extent * job->pairs);
    return (ROTATION_CYCLES * (double)ndv_element_count(&job->in->operands[X]) +
            ANGLE_CYCLES * angles) /
           job->kernels->lanes;
}

/* Cuts the tokens into blocks and, if those are fewer than the threads, the heads into parts.
 * Returns the number of tasks. */
static int64_t size_tasks(rope_job *job, int threads) {
    const int64_t tokens = job->tokens.extent, heads = ndv_axes_volume(&job->shared);
    const int64_t most = min64(ceil_div(TABLE_BYTES, job->table_row), MOST_ROWS);
    job->block = ceil_div(tokens, round_up(ceil_div(tokens, most), threads));
    job->blocks_across = ceil_div(tokens, job->block);
    const int64_t blocks = ndv_axes_volume(&job->varying) * job->blocks_across;
    job->heads_per_task = ceil_div(heads, ceil_div(threads, blocks));
    job->head_parts = ceil_div(heads, job->heads_per_task);
    return blocks * job->head_parts;
}

/* Returns the size of a thread's scratch. The buffer has room for rows of x as doubles, or for the
 * frequencies and their padding. */
static int64_t lay_out_scratch(rope_job *job) {
    job->positions_offset = job->block * job->table_row;
    const int64_t positions_bytes = job->block * job->coordinates * sizeof(int64_t);
    job->buffer_offset = round_up(job->positions_offset + positions_bytes, NDV_CACHE_LINE);
    const int64_t rows = max64(job->block, job->heads.extent);
    const int64_t row_bytes = max64(2 * job->pairs, BUFFER_CHANNELS) * sizeof(double);
    return job->buffer_offset + rows * row_bytes + 2 * NDV_CACHE_LINE;
}

int ndv_cpu_rope(const ndv_instruction *in) {
    const ndv_tensor *x = &in->operands[X], *positions = &in->operands[POSITIONS];
    NDV_TRY(ndv_check_indices(in, POSITIONS));

    rope_job job;
    job.in = in, job.rope = (const ndv_rope_attributes *)in->attributes;
    job.all = ndv_current_kernels(), job.kernels = job.all[ndv_arithmetic_type(x->dtype)];
    job.channels = x->shape[x->rank - 1], job.coordinates = positions->shape[x->rank - 1];
    job.is_large = ndv_element_count(x) * x->item_size >= LARGE_BYTES;
    job.pairs = 0;
    for (int64_t s = 0; s < ndv_section_count(in); s++) job.pairs += job.rope->sections[s].pairs;
    classify_axes(&job);

    const int64_t entries = round_up(job.pairs, job.kernels->lanes)
                            << (job.rope->pairing == NDV_PAIRS_ADJACENT);
    job.table_row = 2 * (entries + job.kernels->lanes) * job.kernels->scalar_size;
    const int threads = ndv_threads_for(cycles(&job));
    const int64_t tasks = size_tasks(&job, threads), scratch_bytes = lay_out_scratch(&job);
    return ndv_run_job(&(ndv_job){run_task, &job, tasks, threads, scratch_bytes});
}
