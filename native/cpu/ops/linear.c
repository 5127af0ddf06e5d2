/* The product of x with a packed weight.
 *
 * The work is each band of x's rows times each panel, and a task is a run of those. A band is first
 * put into the form that the kernel reads, rounded to int8 or as floats, and stays in L2 while the
 * panels stream past it. If many threads share each band, an earlier job fills the bands for all of
 * them. Otherwise a thread fills its own, in scratch memory, and keeps it for any further task in
 * the same band. No row meets another, so no choice made here changes a bit of the result. */
#include "core/axes.h"
#include "core/ops.h"
#include "core/weights.h"
#include "cpu/kernels/weights_api.h"
#include "cpu/ops/epilogue.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { OUT = NDV_LINEAR_OUT, X = NDV_LINEAR_X, WEIGHT = NDV_LINEAR_WEIGHT, BIAS = NDV_LINEAR_BIAS };

enum {
    MOST_FLOAT_BAND_ROWS = 144,
    LEAST_BAND_ROWS = 48,      /* with fewer, reading the weight again for each band would show */
    CYCLES_PER_TASK = 40000,   /* at least, as a stolen one finds nothing in its core's cache */
    EPILOGUE_ELEMENTS = 16384, /* enough to repay starting it, and few enough to stay in L2 */
    MOST_BAND_BYTES = 8 << 20,
    CONVERTED_ROWS = 16, /* of an x that is not rows of float32, converted at a time */
};

static const double CYCLES_TO_FILL = 0.4; /* an element of a band, from another core's cache */
static const double CYCLES_PER_JOB = 10000;

typedef struct {
    const ndv_kernels *floats;
    const ndv_weight_kernels *kernels;
    ndv_format_code code;
    ndv_format format;
    const ndv_tensor *operands;
    bool has_bias;
    ndv_axes batch; /* x's leading axes but the innermost, by operand; the weight's is the bias's */
    ndv_axis run;   /* the innermost */
    int64_t m, n, k;
    int64_t band_rows, bands, band_bytes, panels;
    int64_t tasks, tasks_per_share;
    char *shared_bands;         /* null if each thread fills its own */
    int64_t strip_cols, strips; /* a task fills one strip of a shared band */
    ndv_epilogue *epilogue;
} linear_job;

/* A thread's scratch memory. The band follows it. */
typedef struct {
    int64_t band_held; /* counting from 1; the pool starts this at 0 */
    _Alignas(NDV_CACHE_LINE) float converted[CONVERTED_ROWS][NDV_CHAIN_LENGTH];
    float out[MOST_FLOAT_BAND_ROWS][NDV_PANEL_ROWS], bias[MOST_FLOAT_BAND_ROWS][NDV_PANEL_ROWS];
    char for_kernel[NDV_PANEL_SCRATCH_BYTES(MOST_FLOAT_BAND_ROWS)];
    char band[];
} workspace;

static bool is_quantised(const linear_job *job) { return job->format.group > 0; }

static int64_t band_row_bytes(const linear_job *job) {
    if (is_quantised(job)) return job->k / NDV_INT8_BLOCK * sizeof(ndv_int8_block);
    return ceil_div(job->k, NDV_CHAIN_LENGTH) * sizeof(ndv_float_block);
}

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

/* Puts `cols` columns of a few rows of x into a band of `rows`, at its row i and column `left`. */
static void fill_rows(const linear_job *job, workspace *work, char *band, int64_t rows, int64_t i,
                      int64_t left, ndv_matrix x, int64_t count, int64_t cols) {
    ndv_int8_block *rounded = (ndv_int8_block *)band + i;
    const bool is_direct = is_quantised(job) && ndv_is_rows(job->floats, &x);
    const int64_t step = is_direct ? cols : NDV_CHAIN_LENGTH;
    for (int64_t start = left; start < left + cols; start += step) {
        const ndv_matrix part = ndv_matrix_at(x, 0, start);
        const int64_t width = min64(step, left + cols - start);
        if (is_quantised(job)) {
            const ndv_rows converted = {(char *)work->converted, sizeof *work->converted};
            if (!is_direct) job->floats->load(converted, &part, count, width);
            job->kernels->round_to_int8(job->code, rounded + start / NDV_INT8_BLOCK * rows, rows,
                                        is_direct ? ndv_rows_of(part) : converted, count, width);
        } else {
            ndv_float_block *to = (ndv_float_block *)band + start / NDV_CHAIN_LENGTH * rows + i;
            job->floats->load((ndv_rows){(char *)to, sizeof *to}, &part, count, width);
        }
    }
}

static void fill_band(const linear_job *job, workspace *work, char *to, int64_t band, int64_t left,
                      int64_t cols) {
    const int64_t rows = rows_in_band(job, band);
    for (int64_t i = 0, count; i < rows; i += count) {
        count = min64(CONVERTED_ROWS, rows - i);
        const ndv_matrix x = rows_at(job, X, band * job->band_rows + i, &count);
        fill_rows(job, work, to, rows, i, left, x, count, cols);
    }
}

/* Strips of columns, unlike rows, lie apart in a band, so threads share few cache lines. */
static void fill_strip(const void *context, int64_t task, char *scratch) {
    const linear_job *job = context;
    const int64_t band = task / job->strips, left = task % job->strips * job->strip_cols;
    fill_band(job, (workspace *)scratch, job->shared_bands + band * job->band_bytes, band, left,
              min64(job->strip_cols, job->k - left));
}

static const char *filled_band(const linear_job *job, workspace *work, int64_t band) {
    if (job->shared_bands) return job->shared_bands + band * job->band_bytes;
    if (work->band_held != band + 1) fill_band(job, work, work->band, band, 0, job->k);
    work->band_held = band + 1;
    return work->band;
}

/* A band's part of out or of the bias. Its data is null unless a kernel can use it where it is. */
static ndv_rows in_place(const linear_job *job, int operand, int64_t top, int64_t rows) {
    int64_t count = rows;
    const ndv_matrix matrix = rows_at(job, operand, top, &count);
    return count == rows && ndv_is_rows(job->floats, &matrix) ? ndv_rows_of(matrix) : (ndv_rows){0};
}

/* Stores a buffer to out, or loads it from the bias. */
static void transfer(const linear_job *job, int operand, ndv_rows buffer, int64_t top, int64_t left,
                     int64_t rows, int64_t cols) {
    for (int64_t count; (count = rows) > 0; rows -= count, top += count) {
        const ndv_matrix matrix = ndv_matrix_at(rows_at(job, operand, top, &count), 0, left);
        if (operand == OUT)
            job->floats->store(&matrix, buffer, count, cols);
        else
            job->floats->load(buffer, &matrix, count, cols);
        buffer.data += count * buffer.row;
    }
}

/* An Intel core reads memory half as fast again from four pages at once as from one. AMD's read
 * best in order. Up to Zen 4, the hardware's prefetcher keeps more reads in flight than ours can,
 * and ours disturbs it, but it follows only a kernel that reads at an even pace. */
static ndv_prefetching choose_prefetching(const linear_job *job, int64_t rows) {
    enum { PAGE = 4096, MOST_EVEN_ROWS = 4, IN_ORDER = 0 };
    const int family = ndv_amd_family();
    if (!family) return (ndv_prefetching){NDV_PREFETCH_STREAMS * PAGE, 7 * PAGE};
    if (family >= NDV_ZEN_5) return (ndv_prefetching){IN_ORDER, 2 * PAGE};
    const bool is_even =
        !is_quantised(job) || (job->code == NDV_FORMAT_q8_0 && rows <= MOST_EVEN_ROWS);
    return (ndv_prefetching){IN_ORDER, is_even ? 0 : PAGE};
}

/* Multiplies a band by the panels from `first` up to `end`, and prefetches up to `horizon`. */
static void multiply_band(const linear_job *job, workspace *work, int64_t band, int64_t first,
                          int64_t end, int64_t horizon) {
    const int64_t top = band * job->band_rows, rows = rows_in_band(job, band);
    const ndv_tensor *weight = &job->operands[WEIGHT];
    const ndv_rows out = in_place(job, OUT, top, rows);
    const ndv_rows bias = job->has_bias ? in_place(job, BIAS, top, rows) : (ndv_rows){0};
    ndv_panel_product p = {.rows = rows, .k = job->k, .scratch = work->for_kernel};
    p.x = filled_band(job, work, band), p.prefetching = choose_prefetching(job, rows);
    p.range = weight->data + first * weight->strides[0];
    p.range_bytes = (horizon - first) * weight->strides[0];

    ndv_saved_state saved;
    const bool entered = job->kernels->enter && job->kernels->enter(job->code, rows, &saved);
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
        job->kernels->multiply[job->code](&p);
        if (!out.data) transfer(job, OUT, p.out, top, left, rows, p.cols);

        const int64_t cols = left + p.cols - finished;
        if (job->epilogue && (panel == end - 1 || rows * cols >= EPILOGUE_ELEMENTS))
            ndv_run_epilogue(job->epilogue, top, finished, rows, cols), finished += cols;
    }
    if (entered) job->kernels->leave(&saved);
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

/* About how long one core takes for each byte of a weight. A model's weights come from memory, at 8
 * bytes a cycle. A cycle does two vectors of float32 multiply-adds, or three times as many of int8.
 */
static double cycles_per_byte(const linear_job *job) {
    const double per_cycle = job->floats->lanes * (is_quantised(job) ? 6 : 2);
    return 1.0 / 8 + (double)job->m * job->format.elements / job->format.bytes / per_cycle;
}

/* What idle threads should prefetch: the start of each one's share of the next product's weight.
 * That is guessed to have as many rows as this one, and matters only if they are few. */
static ndv_upcoming upcoming_weight(const linear_job *job, const ndv_tensor *weight) {
    if (!weight || job->bands > 1) return (ndv_upcoming){0};
    const int64_t panels = weight->shape[0], panel_bytes = weight->strides[0];
    const int64_t threads = ndv_threads_for((double)(panels * panel_bytes) * cycles_per_byte(job));
    const int64_t shares = min64(threads, panels), bytes = panels * panel_bytes / max64(shares, 1);
    return (ndv_upcoming){weight->data, (int32_t)min64(bytes, INT32_MAX), (int32_t)shares};
}

static int64_t count_bands(const linear_job *job, int threads) {
    const int64_t row_bytes = max64(band_row_bytes(job), 1);
    int64_t rows = is_quantised(job) ? NDV_MOST_INT8_ROWS : MOST_FLOAT_BAND_ROWS;
    rows = min64(rows, max64(ndv_l2_bytes() / 2 / row_bytes, LEAST_BAND_ROWS));
    rows = min64(rows, max64(MOST_BAND_BYTES / row_bytes, 1));
    const int64_t bands = ceil_div(job->m, rows);
    /* Where there are enough bands, each thread gets its own. */
    return bands < threads ? bands : min64(round_up(bands, threads), job->m);
}

static void cut_into_tasks(linear_job *job, int threads, double cycles) {
    job->band_rows = ceil_div(job->m, count_bands(job, threads));
    if (is_quantised(job) && job->band_rows < job->m)
        job->band_rows = round_up(job->band_rows, job->kernels->best_rows);
    job->bands = ceil_div(job->m, job->band_rows);
    job->band_bytes =
        round_up(job->band_rows * band_row_bytes(job) + NDV_BAND_ROW_UNIT * sizeof(ndv_int8_block),
                 NDV_CACHE_LINE);
    const int64_t products = job->bands * job->panels;
    const int64_t wanted =
        threads == 1 ? 1 : min64(1 + cycles / threads / CYCLES_PER_TASK, NDV_TASKS_PER_THREAD);
    job->tasks_per_share = max64(min64(wanted, products / threads), 1);
    job->tasks = min64(threads * job->tasks_per_share, products);
}

/* Fills the bands once for all threads, if that saves each more time than another job costs. */
static int share_bands(linear_job *job, int threads) {
    const double cycles_per_band = (double)(job->band_rows * job->k) * CYCLES_TO_FILL;
    if (cycles_per_band * (1 - (double)job->bands / threads) < CYCLES_PER_JOB) return NDV_OK;
    if (!(job->shared_bands = ndv_allocate(job->bands * job->band_bytes, false)))
        return NDV_ERROR_MEMORY;
    const int64_t unit = is_quantised(job) ? 2 * NDV_INT8_BLOCK : NDV_CHAIN_LENGTH;
    job->strip_cols = even_piece(job->k, ceil_div(ndv_tasks_for(threads), job->bands), unit);
    job->strips = ceil_div(job->k, job->strip_cols);
    return ndv_run_job(
        &(ndv_job){fill_strip, job, job->bands * job->strips, threads, sizeof(workspace)});
}

int ndv_cpu_linear(const ndv_instruction *in) {
    const ndv_tensor *operands = in->operands, *out = &operands[OUT];
    const int last = out->rank - 1;
    linear_job job;
    job.floats = ndv_current_kernels()[NDV_FLOAT32], job.kernels = ndv_current_weight_kernels();
    job.code = in->attributes[0], job.format = ndv_format_of(job.code);
    job.operands = operands, job.has_bias = in->count > BIAS;
    const ndv_tensor by_rows[] = {*out, operands[X], job.has_bias ? operands[BIAS] : *out};
    ndv_collapse_axes(&job.batch, by_rows, NDV_LENGTH(by_rows), UINT64_C(1) << last);
    job.m = ndv_axes_volume(&job.batch), job.n = out->shape[last], job.k = operands[X].shape[last];
    job.run = ndv_take_axis(&job.batch, job.batch.rank - 1);
    job.panels = ceil_div(job.n, NDV_PANEL_ROWS);
    job.epilogue = in->epilogue, job.shared_bands = NULL;

    const double cycles = (double)job.panels * NDV_PANEL_ROWS * (double)operands[WEIGHT].shape[1] *
                          cycles_per_byte(&job);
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
