/* Gather, dense = indexed[i, j, ...], and scatter, indexed[i, j, ...] = dense or += dense.
 *
 * A pick is one position in the index tensors. For a table of shape (1000, 64) and indices of
 * shape (8, 30), there are 240 picks, and each selects a run of 64 elements. A task turns a
 * chunk of picks into byte offsets, and then moves their data: a run at a time if the runs are
 * long, and otherwise one item of each pick at a time. */
#include <string.h>

#include "core/attributes.h"
#include "core/axes.h"
#include "cpu/loops/adding.h"
#include "cpu/loops/convert.h"
#include "cpu/ops/indexing.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { DENSE, INDEXED };

enum {
    CHUNK = NDV_MOST_INDICES, /* the most picks in a task, and the most runs */
    LONG_RUN = 16,            /* elements that repay a call of the copy kernel */
    COPY_ELEMENTS = 2048,     /* of a run, copied at a time */
};

/* For each element. A run is copied in vectors, but single items are loaded one by one. */
static const double RUN_CYCLES = 0.25, ITEM_CYCLES = 2;
static const double CYCLES_TO_START_A_RUN = 40;

/* `picks` runs over the indices, with the dense tensor as operand 0 and the index tensors after it.
 * `rest` runs over what each pick selects, in the dense and in the indexed tensor. */
typedef struct {
    const ndv_kernels *const *kernels;
    const ndv_tensor *dense, *indexed, *indices;
    bool scatter, adds;
    ndv_axes picks, rest;
    ndv_axis pick, run;                     /* the innermost of each */
    int64_t chunk, chunks_across;           /* the picks in a task, and the tasks along `pick` */
    int64_t runs, runs_per_task, run_parts; /* the runs of one pick, and how tasks share them */
} move_job;

/* Finds the byte offsets in the indexed tensor of `count` picks, from number `first` along the
 * innermost axis on. `starts` are the operands' offsets on the outer axes. */
static void locate(const move_job *job, const int64_t *starts, int64_t first, int64_t count,
                   int64_t *offsets) {
    for (int axis = 0; axis < job->picks.operands - 1; axis++) {
        const ndv_tensor *index = &job->indices[axis];
        const int64_t step = job->pick.strides[axis + 1];
        const ndv_matrix from = {index->data + starts[axis + 1] + first * step, 0, step,
                                 index->dtype};
        job->kernels[NDV_INT64]->add_offsets(offsets, axis == 0, &from, count,
                                             job->indexed->shape[axis],
                                             job->indexed->strides[axis]);
    }
}

static inline __attribute__((always_inline)) void move_items_of(int64_t size, const move_job *job,
                                                                char *dense, char *indexed,
                                                                const int64_t *offsets,
                                                                int64_t count) {
    const int64_t step = job->pick.strides[DENSE];
    if (job->scatter)
        for (int64_t i = 0; i < count; i++) memcpy(indexed + offsets[i], dense + i * step, size);
    else
        for (int64_t i = 0; i < count; i++) memcpy(dense + i * step, indexed + offsets[i], size);
}

/* One item for each pick. Constant sizes make each memcpy a single move. */
static void move_items(const move_job *job, char *dense, char *indexed, const int64_t *offsets,
                       int64_t count) {
    switch (job->dense->item_size) {
    case 1: move_items_of(1, job, dense, indexed, offsets, count); break;
    case 2: move_items_of(2, job, dense, indexed, offsets, count); break;
    case 4: move_items_of(4, job, dense, indexed, offsets, count); break;
    case 8: move_items_of(8, job, dense, indexed, offsets, count); break;
    default: move_items_of(job->dense->item_size, job, dense, indexed, offsets, count);
    }
}

static void move_run(const move_job *job, char *dense, char *indexed, char *scratch) {
    ndv_matrix sides[] = {{dense, 0, job->run.strides[DENSE]},
                          {indexed, 0, job->run.strides[INDEXED]}};
    for (int64_t j = 0; j < job->run.extent; j += COPY_ELEMENTS)
        ndv_copy_block(job->kernels, job->dense->item_size,
                       ndv_matrix_at(sides[job->scatter], 0, j),
                       ndv_matrix_at(sides[!job->scatter], 0, j), 1,
                       min64(COPY_ELEMENTS, job->run.extent - j), scratch);
}

static void move_chunk(const void *context, int64_t task, char *scratch) {
    const move_job *job = context;
    int64_t starts[NDV_MAX_OPERANDS], offsets[CHUNK], chunk = task / job->run_parts;
    ndv_axes_offsets(&job->picks, chunk / job->chunks_across, starts);
    int64_t first = chunk % job->chunks_across * job->chunk, step = job->pick.strides[DENSE];
    int64_t count = min64(job->chunk, job->pick.extent - first);
    locate(job, starts, first, count, offsets);

    int64_t run = task % job->run_parts * job->runs_per_task;
    for (int64_t end = min64(run + job->runs_per_task, job->runs); run < end; run++) {
        int64_t inside[2];
        ndv_axes_offsets(&job->rest, run, inside);
        char *dense = job->dense->data + starts[DENSE] + first * step + inside[DENSE];
        char *indexed = job->indexed->data + inside[INDEXED];
        if (job->adds)
            ndv_add_runs(job->kernels, (ndv_matrix){indexed, 0, job->run.strides[INDEXED]}, offsets,
                         (ndv_matrix){dense, step, job->run.strides[DENSE], job->dense->dtype},
                         count, job->run.extent);
        else if (job->run.extent == 1)
            move_items(job, dense, indexed, offsets, count);
        else
            for (int64_t i = 0; i < count; i++)
                move_run(job, dense + i * step, indexed + offsets[i], scratch);
    }
}

/* Two picks may write one place, and the later must win. So a task takes all of the picks in
 * order, and threads share out only the runs within each pick. */
static void scatter_runs(const void *context, int64_t run_part, char *scratch) {
    const move_job *job = context;
    for (int64_t chunk = 0; chunk < ndv_axes_volume(&job->picks) * job->chunks_across; chunk++)
        move_chunk(job, chunk * job->run_parts + run_part, scratch);
}

/* The axes of a tensor from `first` on. */
static ndv_tensor trailing(ndv_tensor t, int first) {
    t.rank -= first, t.shape += first, t.strides += first;
    return t;
}

/* Chooses between runs and items, and runs the tasks. */
static int share_out(move_job *job, int64_t elements) {
    const ndv_axis *inner = ndv_axis_at(&job->rest, job->rest.rank - 1);
    const bool nearly_contiguous = abs64(inner->strides[INDEXED]) <= 2 * job->dense->item_size;
    const bool by_runs =
        inner->extent >= LONG_RUN && (job->pick.extent < LONG_RUN || nearly_contiguous);
    job->run = ndv_take_axis(&job->rest, by_runs ? job->rest.rank - 1 : -1);

    const double each =
        by_runs ? RUN_CYCLES + CYCLES_TO_START_A_RUN / job->run.extent : ITEM_CYCLES;
    const double cycles = (double)elements * each;
    const int threads = job->scatter && !by_runs ? 1 : ndv_threads_for(cycles);
    const int64_t scratch_bytes = by_runs ? COPY_ELEMENTS * sizeof(double) : 0;
    job->runs = ndv_axes_volume(&job->rest);
    job->runs_per_task = min64(ceil_div(job->runs, job->scatter ? threads : 1), CHUNK);
    job->run_parts = ceil_div(job->runs, job->runs_per_task);
    const bool shares_picks = by_runs && !job->scatter;
    job->chunk = shares_picks ? min64(ceil_div(job->pick.extent, threads), CHUNK) : CHUNK;
    job->chunks_across = ceil_div(job->pick.extent, job->chunk);
    if (job->scatter && threads > 1)
        return ndv_run_job(&(ndv_job){scatter_runs, job, job->run_parts, threads, scratch_bytes});
    const int64_t tasks = ndv_axes_volume(&job->picks) * job->chunks_across * job->run_parts;
    return ndv_run_job(&(ndv_job){move_chunk, job, tasks, threads, scratch_bytes});
}

static int move(const ndv_instruction *in, bool scatter) {
    move_job job;
    job.kernels = ndv_current_kernels(), job.scatter = scatter;
    job.adds = in->opcode == NDV_OP_SCATTER_ADD;
    job.dense = &in->operands[scatter], job.indexed = &in->operands[!scatter];
    job.indices = &in->operands[NDV_FIRST_INDEX];
    const int axes = in->count - NDV_FIRST_INDEX, pick_rank = job.indices->rank;

    ndv_tensor pickers[axes + 1];
    pickers[DENSE] = *job.dense, pickers[DENSE].rank = pick_rank;
    for (int axis = 0; axis < axes; axis++) {
        NDV_TRY(ndv_check_indices(in, NDV_FIRST_INDEX + axis));
        pickers[axis + 1] = job.indices[axis];
    }
    int64_t elements = ndv_element_count(job.dense);
    if (elements == 0) return NDV_OK;

    /* Picks go in logical order, so that of two writes to one place the later wins. */
    int64_t room[pick_rank * (axes + 1) + 1];
    ndv_collapse_axes_in(&job.picks, pickers, axes + 1, 0, false, room);
    job.pick = ndv_take_axis(&job.picks, job.picks.rank - 1);
    ndv_tensor parts[] = {trailing(*job.dense, pick_rank), trailing(*job.indexed, axes)};
    ndv_collapse_axes(&job.rest, parts, 2, 0);
    return share_out(&job, elements);
}

int ndv_cpu_gather(const ndv_instruction *in) { return move(in, false); }
int ndv_cpu_scatter(const ndv_instruction *in) { return move(in, true); }
