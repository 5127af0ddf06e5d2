/* Rotary position embedding. A task gets the sines and cosines of a few tokens into L1, from tables
 * or from angles, and applies them to every head that has those positions. */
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
    TABLE_BYTES = 16 << 10,
    LARGE_BYTES = 6 << 20, /* of x; in the cache, prefetching costs a quarter more time */
    MOST_ROWS = 64,
    STAGED_CHANNELS = 1024
};

typedef struct {
    const ndv_instruction *in;
    const ndv_rope *rope;
    const ndv_kernels *const *all, *kernels;
    ndv_axes varying, shared; /* the axes along which positions do and do not change */
    ndv_axis tokens, heads;   /* the innermost of each */
    int64_t pairs, channels, coordinates;
    bool is_large;
    int64_t block, blocks_across; /* of tokens */
    int64_t head_parts, heads_per_task;
    int64_t table_row, positions_offset, stage_offset; /* scratch: cos, sin, positions, stage */
} rope_job;

static ndv_matrix channels_of(const ndv_tensor *t, int64_t offset, int64_t row) {
    return (ndv_matrix){t->data + offset, row, t->strides[t->rank - 1], t->dtype};
}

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

/* Angles are reduced in float64. In float32, position 10^5 would be off by 0.004 radians. */
static void compute(const rope_job *job, ndv_rows positions, ndv_rope_tables tables, char *stage) {
    const ndv_kernels *wide = job->all[NDV_FLOAT64];
    double *frequencies = (double *)stage, fastest = 0;
    ndv_matrix given = channels_of(&job->in->operands[NDV_ROPE_FREQUENCIES], 0, 0);
    wide->load((ndv_rows){stage}, &given, 1, job->pairs);
    for (int64_t j = 0; j < job->pairs; j++)
        fastest = fabs(frequencies[j]) > fastest ? fabs(frequencies[j]) : fastest;
    memset(frequencies + job->pairs, 0, 2 * job->kernels->lanes * sizeof(double));

    for (int64_t s = 0, count = ndv_section_count(job->in), done = 0; s < count; s++) {
        ndv_section section = job->rope->sections[s];
        ndv_angles angles = {{positions.data + section.axis * sizeof(double), positions.row},
                             frequencies + done,
                             fastest,
                             tables};
        /* The last one also fills the padding, where stray bits could be slow subnormals. */
        angles.tables.pairs =
            s < count - 1 ? section.pairs : round_up(job->pairs, job->kernels->lanes) - done;
        angles.tables.cos += done * job->kernels->scalar_size;
        angles.tables.sin += done * job->kernels->scalar_size;
        wide->rope->reduce_angles(&angles, job->kernels->dtype);
        done += section.pairs;
    }
}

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
    if (!given_tables) compute(job, positions, tables, scratch + job->stage_offset);
    for (int64_t t = 0; given_tables && t < tokens; t++)
        look_up(job, (const int64_t *)(positions.data + t * positions.row),
                tables.cos + t * tables.row, tables.sin + t * tables.row);
    job->kernels->rope->finish_tables(&tables, !given_tables, job->rope->scale);
    return tables;
}

static void rotate_rows(const rope_job *job, ndv_rotation r, char *stage) {
    const ndv_matrix out = r.out, x = r.x;
    const int64_t size = ndv_dtype_size(x.dtype), turned = 2 * job->pairs;
    if (x.col == size && out.col == size) {
        job->kernels->rope->rotate(&r);
    } else {
        ndv_rows lanes = {stage, turned * job->kernels->scalar_size};
        r.x_ahead = 0;
        job->kernels->load(lanes, &x, r.tables.rows, turned);
        r.out = r.x = ndv_matrix_of(job->kernels, lanes);
        job->kernels->rope->rotate(&r);
        job->kernels->store(&out, lanes, r.tables.rows, turned);
    }
    for (int64_t j = turned; j < job->channels && out.data != x.data; j += STAGED_CHANNELS)
        ndv_copy_block(job->all, size, ndv_matrix_at(out, 0, j), ndv_matrix_at(x, 0, j),
                       r.tables.rows, min64(STAGED_CHANNELS, job->channels - j), stage);
}

/* A head's share of a task is too short a run for the hardware's prefetcher. */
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
            rotate_rows(job, r, scratch + job->stage_offset);
            continue;
        }
        r.tables.rows = along->extent, r.tables.row = 0;
        for (int64_t t = 0; t < tokens; t++) {
            rotate_rows(job, r, scratch + job->stage_offset);
            r.out.data += job->tokens.strides[OUT], r.x.data += job->tokens.strides[X];
            r.tables.cos += job->table_row, r.tables.sin += job->table_row;
        }
    }
}

static void sort_axes(rope_job *job) {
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
        heads->extent <= MOST_ROWS && job->pairs <= STAGED_CHANNELS &&
        (job->tokens.extent == 1 || abs64(heads->strides[OUT]) < abs64(job->tokens.strides[OUT]));
    job->heads = ndv_take_axis(&job->shared, closer ? innermost : -1);
}

static double cycles(const rope_job *job) {
    const double angles =
        (double)(ndv_axes_volume(&job->varying) * job->tokens.extent * job->pairs);
    return (2 * (double)ndv_element_count(&job->in->operands[X]) + 12 * angles) /
           job->kernels->lanes;
}

int ndv_cpu_rope(const ndv_instruction *in) {
    const ndv_tensor *x = &in->operands[X], *positions = &in->operands[POSITIONS];
    NDV_TRY(ndv_check_indices(in, POSITIONS));

    rope_job job;
    job.in = in, job.rope = (const ndv_rope *)in->attributes;
    job.all = ndv_current_kernels(), job.kernels = job.all[ndv_arithmetic_type(x->dtype)];
    job.channels = x->shape[x->rank - 1], job.coordinates = positions->shape[x->rank - 1];
    job.is_large = ndv_element_count(x) * x->item_size >= LARGE_BYTES;
    job.pairs = 0;
    for (int64_t s = 0; s < ndv_section_count(in); s++) job.pairs += job.rope->sections[s].pairs;
    sort_axes(&job);

    const int64_t entries = round_up(job.pairs, job.kernels->lanes)
                            << (job.rope->pairing == NDV_PAIRS_ADJACENT);
    job.table_row = 2 * (entries + job.kernels->lanes) * job.kernels->scalar_size;
    int threads = ndv_threads_for(cycles(&job));
    int64_t most = min64(ceil_div(TABLE_BYTES, job.table_row), MOST_ROWS);
    job.block =
        even_piece(job.tokens.extent, round_up(ceil_div(job.tokens.extent, most), threads), 1);
    job.blocks_across = ceil_div(job.tokens.extent, job.block);
    int64_t blocks = ndv_axes_volume(&job.varying) * job.blocks_across,
            groups = ndv_axes_volume(&job.shared);
    job.heads_per_task = ceil_div(groups, ceil_div(threads, blocks));
    job.head_parts = ceil_div(groups, job.heads_per_task);

    job.positions_offset = job.block * job.table_row;
    job.stage_offset =
        round_up(job.positions_offset + job.block * job.coordinates * 8, NDV_CACHE_LINE);
    int64_t stage_bytes =
        max64(job.block, job.heads.extent) * max64(2 * job.pairs, STAGED_CHANNELS) * 8 +
        2 * NDV_CACHE_LINE;
    return ndv_run_job(&(ndv_job){run_task, &job, blocks * job.head_parts, threads,
                                  job.stage_offset + stage_bytes});
}
