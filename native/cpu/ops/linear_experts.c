/* The product of each row of x with the expert that it names, out of a stack of packed weights.
 *
 * The rows are sorted by expert, and each expert's are cut into bands, so an expert is read once
 * for all its rows. A task multiplies one band by a part of its expert's panels. The kernels are
 * those of linear.c, so a row gets the bits that it would get from its expert alone. */
#include <string.h>

#include "core/axes.h"
#include "core/ops.h"
#include "core/weights.h"
#include "cpu/loops/bands.h"
#include "cpu/ops/indexing.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { MOST_PREFETCHED_BYTES = 4096 }; /* of a row, after which the hardware has caught on */

/* One row of the product. Its places are byte offsets. */
typedef struct {
    int64_t out, x, expert;
} routed_row;

typedef struct {
    const routed_row *rows; /* all of one expert */
    int64_t count;
} expert_band;

typedef struct {
    ndv_banding how;
    const ndv_tensor *out, *x, *weight, *bias; /* bias may be null */
    int64_t m, n, experts;
    expert_band *bands;
    int64_t band_count, parts; /* each band is so many tasks */
} experts_job;

typedef struct {
    ndv_band_scratch shared;
    float out[NDV_MOST_BAND_ROWS][NDV_PANEL_ROWS], bias[NDV_PANEL_ROWS];
    int64_t out_offsets[NDV_MOST_BAND_ROWS];
    char band[];
} workspace;

static ndv_matrix row_of(const ndv_tensor *t, int64_t offset, int64_t left) {
    const int64_t step = t->strides[t->rank - 1];
    return (ndv_matrix){t->data + offset + left * step, 0, step, t->dtype};
}

/* The hardware cannot foresee which row of x comes next. */
static void fill_band(const experts_job *job, workspace *work, expert_band band) {
    const int64_t row_bytes = min64(job->how.k * job->x->item_size, MOST_PREFETCHED_BYTES);
    for (int64_t i = 0; i < band.count; i++) {
        for (int64_t at = 0; i + 1 < band.count && at < row_bytes; at += NDV_CACHE_LINE)
            __builtin_prefetch(job->x->data + band.rows[i + 1].x + at);
        ndv_fill_band(&job->how, &work->shared, work->band, band.count, i, 0,
                      row_of(job->x, band.rows[i].x, 0), 1, job->how.k);
        work->out_offsets[i] = band.rows[i].out;
    }
}

/* Multiplies by the stack's rows from `top`, where a panel starts, up to `end`. Two experts may
 * share a panel, and then the other's results are dropped. */
static void multiply_panel(const experts_job *job, workspace *work, expert_band band,
                           ndv_panel_product *p, int64_t top, int64_t end) {
    const int64_t expert = band.rows->expert, skipped = max64(expert * job->n - top, 0);
    const int64_t left = top + skipped - expert * job->n, cols = end - top - skipped;
    if (job->bias) {
        const ndv_matrix bias = row_of(job->bias, expert * job->bias->strides[0], left);
        memset(work->bias, 0, skipped * sizeof(float));
        job->how.floats->load((ndv_rows){(char *)(work->bias + skipped)}, &bias, 1, cols);
        p->bias = (ndv_rows){(char *)work->bias};
    }
    const ndv_matrix first = row_of(job->out, 0, left);
    const bool is_direct = skipped == 0 && ndv_is_rows(job->how.floats, &first);
    p->panel = job->weight->data + top / NDV_PANEL_ROWS * job->weight->strides[0];
    p->cols = end - top, p->out_offsets = is_direct ? work->out_offsets : NULL;
    p->out = (ndv_rows){is_direct ? first.data : (char *)work->out, sizeof *work->out};
    job->how.kernels->multiply[job->how.code](p);
    for (int64_t i = 0; !is_direct && i < band.count; i++) {
        const ndv_matrix out = row_of(job->out, band.rows[i].out, left);
        job->how.floats->store(&out, (ndv_rows){(char *)&work->out[i][skipped]}, 1, cols);
    }
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const experts_job *job = context;
    const ndv_weight_kernels *kernels = job->how.kernels;
    workspace *work = (workspace *)scratch;
    const int64_t number = task / job->parts, part = task % job->parts;
    const expert_band band = job->bands[number];
    if (work->shared.band_held != number + 1) fill_band(job, work, band);
    work->shared.band_held = number + 1;

    const int64_t last_row = (band.rows->expert + 1) * job->n;
    const int64_t first_panel = (last_row - job->n) / NDV_PANEL_ROWS;
    const int64_t panels = ceil_div(last_row, NDV_PANEL_ROWS) - first_panel;
    const int64_t from = panels * part / job->parts, to = panels * (part + 1) / job->parts;
    const int64_t end = min64((first_panel + to) * NDV_PANEL_ROWS, last_row);

    /* The prefetching runs on into the band's next part, which is likely this thread's too. */
    ndv_panel_product p = {.x = work->band, .rows = band.count, .k = job->how.k};
    p.range = job->weight->data + (first_panel + from) * job->weight->strides[0];
    p.range_bytes = (panels - from) * job->weight->strides[0];
    p.prefetching = ndv_choose_prefetching(&job->how, band.count);
    p.scratch = work->shared.for_kernel;

    ndv_saved_state saved;
    const bool entered = kernels->enter && kernels->enter(job->how.code, band.count, &saved);
    for (int64_t top = (first_panel + from) * NDV_PANEL_ROWS; top < end; top += NDV_PANEL_ROWS)
        multiply_panel(job, work, band, &p, top, min64(top + NDV_PANEL_ROWS, end));
    if (entered) kernels->leave(&saved);
}

/* ---- Planning ---- */

static void read_rows(const experts_job *job, const ndv_tensor *ids, routed_row *rows) {
    ndv_tensor by_rows[] = {*job->out, *job->x, *ids};
    by_rows[0].rank = by_rows[1].rank = ids->rank;
    ndv_axes axes;
    ndv_collapse_axes(&axes, by_rows, NDV_LENGTH(by_rows), 0);
    const ndv_kernels *integers = ndv_current_kernels()[NDV_INT64];
    for (int64_t i = 0; i < job->m; i++) {
        int64_t offsets[NDV_FEW_OPERANDS] = {0}, expert;
        ndv_axes_offsets(&axes, i, offsets);
        const ndv_matrix id = {ids->data + offsets[2], 0, ids->item_size, ids->dtype};
        integers->load((ndv_rows){(char *)&expert}, &id, 1, 1);
        /* Clamped, because a wrapped array can change after it was checked. */
        rows[i] =
            (routed_row){offsets[0], offsets[1], within(expert, 0, job->experts - 1) * expert};
    }
}

/* A counting sort, which then cuts each expert's rows into even bands. `ends` starts as zeros. */
static void sort_into_bands(experts_job *job, const routed_row *rows, routed_row *sorted,
                            int64_t *ends) {
    for (int64_t i = 0; i < job->m; i++) ends[rows[i].expert + 1]++;
    for (int64_t expert = 1; expert < job->experts; expert++) ends[expert] += ends[expert - 1];
    for (int64_t i = 0; i < job->m; i++) sorted[ends[rows[i].expert]++] = rows[i];

    const int64_t most = ndv_most_band_rows(&job->how);
    for (int64_t top = 0, count; top < job->m; top += count) {
        const int64_t left = ends[sorted[top].expert] - top;
        count = even_piece(left, ceil_div(left, most), job->how.kernels->best_rows);
        count = min64(count, min64(left, most));
        job->bands[job->band_count++] = (expert_band){sorted + top, count};
    }
}

static int multiply_bands(experts_job *job) {
    const double bytes = (double)job->band_count * job->n * job->weight->shape[1];
    const double rows = (double)job->m / job->band_count;
    const int threads = ndv_threads_for(bytes * ndv_cycles_per_byte(&job->how, rows));
    job->parts =
        min64(ceil_div(ndv_tasks_for(threads), job->band_count), ceil_div(job->n, NDV_PANEL_ROWS));
    const int64_t band_bytes =
        ndv_band_bytes(&job->how, min64(ndv_most_band_rows(&job->how), job->m));
    return ndv_run_job(&(ndv_job){run_task, job, job->band_count * job->parts, threads,
                                  sizeof(workspace) + band_bytes});
}

int ndv_cpu_linear_experts(const ndv_instruction *in) {
    NDV_TRY(ndv_check_indices(in, NDV_EXPERTS_IDS));
    const ndv_tensor *out = in->operands, *x = out + NDV_LINEAR_X, *ids = out + NDV_EXPERTS_IDS;
    const ndv_stack *stack = (const ndv_stack *)in->attributes;
    experts_job job = {ndv_banding_for(stack->format, x->shape[ids->rank]), out, x,
                       out + NDV_LINEAR_WEIGHT};
    job.bias = in->count > NDV_EXPERTS_BIAS ? out + NDV_EXPERTS_BIAS : NULL;
    job.m = ndv_element_count(ids), job.n = out->shape[ids->rank], job.experts = stack->experts;

    const int64_t row_bytes = 2 * sizeof(routed_row) + sizeof(expert_band);
    const int64_t bytes = job.m * row_bytes + (job.experts + 1) * sizeof(int64_t);
    routed_row *rows = (routed_row *)ndv_allocate(bytes, true);
    if (!rows) return NDV_ERROR_MEMORY;
    job.bands = (expert_band *)(rows + 2 * job.m);
    read_rows(&job, ids, rows);
    sort_into_bands(&job, rows, rows + job.m, (int64_t *)(job.bands + job.m));
    const int status = multiply_bands(&job);
    ndv_free(rows);
    return status;
}
