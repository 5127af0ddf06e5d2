/* The product of x with a packed weight.
 *
 * The work is each band of x's rows times each panel, and a task is a run of those. If many threads
 * share each band, an earlier job fills the bands for all of them. Otherwise a thread fills its
 * own, in scratch memory, and keeps it for any further task in the same band. No row meets another,
 * so no choice made here changes a bit of the result. */
#include "core/axes.h"
#include "core/ops.h"
#include "core/weights.h"
#include "cpu/loops/bands.h"
#include "cpu/ops/epilogue.h"
#include "cpu/runtime/pool.h"

enum { OUT = NDV_LINEAR_OUT, X = NDV_LINEAR_X, WEIGHT = NDV_LINEAR_WEIGHT, BIAS = NDV_LINEAR_BIAS };

enum { CYCLES_PER_TASK = 40000 }; /* at least, as a stolen one finds nothing in its core's cache */

static const double CYCLES_TO_FILL = 0.4; /* an element of a band, from another core's cache */
static const double CYCLES_PER_JOB = 10000;

typedef struct {
    ndv_banding how;
    const ndv_tensor *operands;
    bool has_bias;
    ndv_axes batch; /* x's leading axes but the innermost, by operand; the weight's is the bias's */
    ndv_axis run;   /* the innermost */
    int64_t m, n;
    int64_t band_rows, bands, band_bytes, panels;
    int64_t tasks, tasks_per_share;
    char *shared_bands;         /* null if each thread fills its own */
    int64_t strip_cols, strips; /* a task fills one strip of a shared band */
    ndv_epilogue *epilogue;
} linear_job;

/* A thread's scratch memory. The band follows it. */
typedef struct {
    ndv_band_scratch shared;
    float out[NDV_MOST_BAND_ROWS][NDV_PANEL_ROWS], bias[NDV_MOST_BAND_ROWS][NDV_PANEL_ROWS];
    char band[];
} workspace;

/* The operand's rows from `top` on. Lowers `count` to the number of them that are evenly spaced. */
static ndv_matrix rows_at(const linear_job *job, int operand, int64_t top, int64_t *count) {
    const ndv_tensor *t = &job->operands[operand];
    const int place = operand == BIAS ? WEIGHT : operand;
    int64_t offsets[NDV_FEW_OPERANDS] = {0};
    if (top >= job->run.extent) {
        ndv_axes_offsets(&job->batch, top / job->run.extent, offsets);
        top %= job->run.extent;
    }
    *count = min64(*count, job->run.extent - top);
    const int64_t row = job->run.strides[place];
    return (ndv_matrix){t->data + offsets[place] + top * row, row, t->strides[t->rank - 1],
                        t->dtype};
}

static int64_t rows_in_band(const linear_job *job, int64_t band) {
    return min64(job->band_rows, job->m - band * job->band_rows);
}

static void fill_band(const linear_job *job, workspace *work, char *to, int64_t band, int64_t left,
                      int64_t cols) {
    const int64_t rows = rows_in_band(job, band);
    for (int64_t i = 0, count; i < rows; i += count) {
        count = min64(NDV_CONVERTED_ROWS, rows - i);
        const ndv_matrix x = rows_at(job, X, band * job->band_rows + i, &count);
        ndv_fill_band(&job->how, &work->shared, to, rows, i, left, x, count, cols);
    }
}

/* Strips of columns, unlike rows, lie apart in a band, so threads share few cache lines. */
static void fill_strip(const void *context, int64_t task, char *scratch) {
    const linear_job *job = context;
    const int64_t band = task / job->strips, left = task % job->strips * job->strip_cols;
    fill_band(job, (workspace *)scratch, job->shared_bands + band * job->band_bytes, band, left,
              min64(job->strip_cols, job->how.k - left));
}

static const char *filled_band(const linear_job *job, workspace *work, int64_t band) {
    if (job->shared_bands) return job->shared_bands + band * job->band_bytes;
    if (work->shared.band_held != band + 1) fill_band(job, work, work->band, band, 0, job->how.k);
    work->shared.band_held = band + 1;
    return work->band;
}

/* A band's part of out or of the bias. Its data is null unless a kernel can use it where it is. */
static ndv_rows in_place(const linear_job *job, int operand, int64_t top, int64_t rows) {
    int64_t count = rows;
    const ndv_matrix matrix = rows_at(job, operand, top, &count);
    return count == rows && ndv_is_rows(job->how.floats, &matrix) ? ndv_rows_of(matrix)
                                                                  : (ndv_rows){0};
}

/* Stores a buffer to out, or loads it from the bias. */
static void transfer(const linear_job *job, int operand, ndv_rows buffer, int64_t top, int64_t left,
                     int64_t rows, int64_t cols) {
    for (int64_t count; (count = rows) > 0; rows -= count, top += count) {
        const ndv_matrix matrix = ndv_matrix_at(rows_at(job, operand, top, &count), 0, left);
        if (operand == OUT)
            job->how.floats->store(&matrix, buffer, count, cols);
        else
            job->how.floats->load(buffer, &matrix, count, cols);
        buffer.data += count * buffer.row;
    }
}

/* Multiplies a band by the panels from `first` up to `end`, and prefetches up to `horizon`. */
static void multiply_band(const linear_job *job, workspace *work, int64_t band, int64_t first,
                          int64_t end, int64_t horizon) {
    const int64_t top = band * job->band_rows, rows = rows_in_band(job, band);
    const ndv_tensor *weight = &job->operands[WEIGHT];
    const ndv_rows out = in_place(job, OUT, top, rows);
    const ndv_rows bias = job->has_bias ? in_place(job, BIAS, top, rows) : (ndv_rows){0};
    ndv_panel_product p = {.rows = rows, .k = job->how.k, .scratch = work->shared.for_kernel};
    p.x = filled_band(job, work, band), p.prefetching = ndv_choose_prefetching(&job->how, rows);
    p.range = weight->data + first * weight->strides[0];
    p.range_bytes = (horizon - first) * weight->strides[0];

    ndv_saved_state saved;
    const bool entered =
        job->how.kernels->enter && job->how.kernels->enter(job->how.code, rows, &saved);
    for (int64_t panel = first, finished = first * NDV_PANEL_ROWS; panel < end; panel++) {
        const int64_t left = panel * NDV_PANEL_ROWS, offset = left * sizeof(float);
        p.panel = weight->data + panel * weight->strides[0];
        p.cols = min64(NDV_PANEL_ROWS, job->n - left);
        p.out = out.data ? (ndv_rows){out.data + offset, out.row}
                         : (ndv_rows){(char *)work->out, sizeof *work->out};
        if (bias.data) {
            p.bias = (ndv_rows){bias.data + offset, bias.row};
        } else if (job->has_bias) {
            p.bias = (ndv_rows){(char *)work->bias, sizeof *work->bias};
            transfer(job, BIAS, p.bias, top, left, rows, p.cols);
        }
        job->how.kernels->multiply[job->how.code](&p);
        if (!out.data) transfer(job, OUT, p.out, top, left, rows, p.cols);

        const int64_t cols = left + p.cols - finished;
        if (job->epilogue && (panel == end - 1 || rows * cols >= NDV_EPILOGUE_ELEMENTS))
            ndv_run_epilogue(job->epilogue, top, finished, rows, cols), finished += cols;
    }
    if (entered) job->how.kernels->leave(&saved);
}

/* The first of a task's products, which are numbered by band and then by panel. */
static int64_t start_of(const linear_job *job, int64_t task) {
    const int64_t all = job->bands * job->panels;
    return all / job->tasks * task + all % job->tasks * task / job->tasks;
}

/* The prefetching runs on into the thread's next tasks. */
static void run_task(const void *context, int64_t task, char *scratch) {
    const linear_job *job = context;
    const int64_t first = start_of(job, task), end = start_of(job, task + 1), panels = job->panels;
    const int64_t horizon = start_of(job, round_up(task + 1, job->tasks_per_share));
    for (int64_t band = first / panels, before; (before = band * panels) < end; band++)
        multiply_band(job, (workspace *)scratch, band, max64(first - before, 0),
                      min64(end - before, panels), min64(horizon - before, panels));
}

/* ---- Planning ---- */

/* What idle threads should prefetch: the start of each one's share of the next product's weight.
 * That is guessed to have as many rows as this one, and matters only if they are few. */
static ndv_upcoming upcoming_weight(const linear_job *job, const ndv_tensor *weight) {
    if (!weight || job->bands > 1) return (ndv_upcoming){0};
    const int64_t panels = weight->shape[0], panel_bytes = weight->strides[0];
    const int64_t threads =
        ndv_threads_for((double)(panels * panel_bytes) * ndv_cycles_per_byte(&job->how, job->m));
    const int64_t shares = min64(threads, panels), bytes = panels * panel_bytes / max64(shares, 1);
    return (ndv_upcoming){weight->data, (int32_t)min64(bytes, INT32_MAX), (int32_t)shares};
}

static int64_t count_bands(const linear_job *job, int threads) {
    const int64_t bands = ceil_div(job->m, ndv_most_band_rows(&job->how));
    /* Where there are enough bands, each thread gets its own. */
    return bands < threads ? bands : min64(round_up(bands, threads), job->m);
}

static void cut_into_tasks(linear_job *job, int threads, double cycles) {
    job->band_rows = ceil_div(job->m, count_bands(job, threads));
    if (ndv_is_quantised(&job->how) && job->band_rows < job->m)
        job->band_rows = round_up(job->band_rows, job->how.kernels->best_rows);
    job->bands = ceil_div(job->m, job->band_rows);
    job->band_bytes = ndv_band_bytes(&job->how, job->band_rows);
    const int64_t products = job->bands * job->panels;
    const int64_t wanted =
        threads == 1 ? 1 : min64(1 + cycles / threads / CYCLES_PER_TASK, NDV_TASKS_PER_THREAD);
    job->tasks_per_share = max64(min64(wanted, products / threads), 1);
    job->tasks = min64(threads * job->tasks_per_share, products);
}

/* Fills the bands once for all threads, if that saves each more time than another job costs. */
static int share_bands(linear_job *job, int threads) {
    const double cycles_per_band = (double)(job->band_rows * job->how.k) * CYCLES_TO_FILL;
    if (cycles_per_band * (1 - (double)job->bands / threads) < CYCLES_PER_JOB) return NDV_OK;
    if (!(job->shared_bands = ndv_allocate(job->bands * job->band_bytes, false)))
        return NDV_ERROR_MEMORY;
    const int64_t unit = ndv_is_quantised(&job->how) ? 2 * NDV_INT8_BLOCK : NDV_CHAIN_LENGTH;
    job->strip_cols = even_piece(job->how.k, ceil_div(ndv_tasks_for(threads), job->bands), unit);
    job->strips = ceil_div(job->how.k, job->strip_cols);
    return ndv_run_job(
        &(ndv_job){fill_strip, job, job->bands * job->strips, threads, sizeof(workspace)});
}

int ndv_cpu_linear(const ndv_instruction *in) {
    const ndv_tensor *operands = in->operands, *out = &operands[OUT];
    const int last = out->rank - 1;
    linear_job job;
    job.how = ndv_banding_for(in->attributes[0], operands[X].shape[last]);
    job.operands = operands, job.has_bias = in->count > BIAS;
    const ndv_tensor by_rows[] = {*out, operands[X], job.has_bias ? operands[BIAS] : *out};
    ndv_collapse_axes(&job.batch, by_rows, NDV_LENGTH(by_rows), UINT64_C(1) << last);
    job.m = ndv_axes_volume(&job.batch), job.n = out->shape[last];
    job.run = ndv_take_axis(&job.batch, job.batch.rank - 1);
    job.panels = ceil_div(job.n, NDV_PANEL_ROWS);
    job.epilogue = in->epilogue, job.shared_bands = NULL;

    const double cycles = (double)job.panels * NDV_PANEL_ROWS * (double)operands[WEIGHT].shape[1] *
                          ndv_cycles_per_byte(&job.how, job.m);
    const int threads = ndv_threads_for(cycles);
    cut_into_tasks(&job, threads, cycles);
    ndv_begin_jobs();
    int status = share_bands(&job, threads);
    const int64_t scratch_bytes = sizeof(workspace) + (job.shared_bands ? 0 : job.band_bytes);
    if (status == NDV_OK)
        status = ndv_run_job(&(ndv_job){run_task, &job, job.tasks, threads, scratch_bytes,
                                        upcoming_weight(&job, in->next_weight)});
    ndv_end_jobs();
    ndv_free(job.shared_bands);
    return status;
}
