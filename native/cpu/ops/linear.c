/* The product of x with a packed weight.
 *
 * A task takes a band of x's rows and a range of panels. Its thread first puts the band into the
 * form that the kernel reads, rounded to int8 or as floats, and keeps that in its scratch memory
 * for any further task in the same band. The band stays in L2 while the panels stream past it. No
 * row meets another, so no choice made here changes a bit of the result. */
#include "core/axes.h"
#include "core/ops.h"
#include "core/weights.h"
#include "cpu/kernels/weights_api.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { OUT = NDV_LINEAR_OUT, X = NDV_LINEAR_X, WEIGHT = NDV_LINEAR_WEIGHT, BIAS = NDV_LINEAR_BIAS };

enum {
    MOST_INT8_BAND_ROWS = 64, /* their sums share L1 with a block of each row */
    MOST_FLOAT_BAND_ROWS = 144,
    LEAST_BAND_ROWS = 48,    /* with fewer, reading the weight again for each band would show */
    CYCLES_PER_TASK = 40000, /* at least, as each task starts by waiting for its first panel */
    MOST_BAND_BYTES = 8 << 20,
    CONVERTED_ROWS = 16, /* of an x that is not rows of float32, converted at a time */
};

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
    int64_t band_rows, panels, parts; /* each band has `parts` tasks */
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

/* Puts `count` rows of x into a band of `rows`, from its row i on. */
static void fill_band(const linear_job *job, workspace *work, int64_t rows, int64_t i, ndv_matrix x,
                      int64_t count) {
    ndv_int8_block *rounded = (ndv_int8_block *)work->band + i;
    if (is_quantised(job) && ndv_is_rows(job->floats, &x)) {
        job->kernels->round_to_int8(job->code, rounded, rows, ndv_rows_of(x), count, job->k);
        return;
    }
    for (int64_t start = 0; start < job->k; start += NDV_CHAIN_LENGTH) {
        const ndv_matrix part = ndv_matrix_at(x, 0, start);
        const int64_t cols = min64(NDV_CHAIN_LENGTH, job->k - start);
        if (is_quantised(job)) {
            const ndv_rows converted = {(char *)work->converted, sizeof *work->converted};
            job->floats->load(converted, &part, count, cols);
            job->kernels->round_to_int8(job->code, rounded + start / NDV_INT8_BLOCK * rows, rows,
                                        converted, count, cols);
        } else {
            ndv_float_block *to =
                (ndv_float_block *)work->band + start / NDV_CHAIN_LENGTH * rows + i;
            job->floats->load((ndv_rows){(char *)to, sizeof *to}, &part, count, cols);
        }
    }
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
    enum { PAGE = 4096, MOST_EVEN_ROWS = 4, IN_ORDER = NDV_PREFETCH_STREAMS * NDV_CACHE_LINE };
    const int family = ndv_amd_family();
    if (!family) return (ndv_prefetching){NDV_PREFETCH_STREAMS * PAGE, 7 * PAGE};
    if (family >= NDV_ZEN_5) return (ndv_prefetching){IN_ORDER, 2 * PAGE};
    const bool is_even =
        !is_quantised(job) || (job->code == NDV_FORMAT_q8_0 && rows <= MOST_EVEN_ROWS);
    return (ndv_prefetching){IN_ORDER, is_even ? 0 : PAGE};
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const linear_job *job = context;
    workspace *work = (workspace *)scratch;
    const int64_t band = task / job->parts, part = task % job->parts;
    const int64_t top = band * job->band_rows, rows = min64(job->band_rows, job->m - top);
    const bool is_ready = work->band_held == band + 1 || job->k == 0;
    for (int64_t i = 0, count; !is_ready && i < rows; i += count) {
        count = min64(CONVERTED_ROWS, rows - i);
        const ndv_matrix x = rows_at(job, X, top + i, &count);
        fill_band(job, work, rows, i, x, count);
    }
    work->band_held = band + 1;

    const ndv_tensor *weight = &job->operands[WEIGHT];
    const ndv_rows out = in_place(job, OUT, top, rows);
    const ndv_rows bias = job->has_bias ? in_place(job, BIAS, top, rows) : (ndv_rows){0};
    ndv_panel_product p = {.x = work->band, .rows = rows, .k = job->k, .scratch = work->for_kernel};
    p.prefetching = choose_prefetching(job, rows);
    ndv_saved_state saved;
    const bool entered = job->kernels->enter && job->kernels->enter(job->code, rows, &saved);
    const int64_t first = job->panels * part / job->parts,
                  end = job->panels * (part + 1) / job->parts;
    p.range = weight->data + first * weight->strides[0],
    p.range_bytes = (end - first) * weight->strides[0];
    for (int64_t panel = first; panel < end; panel++) {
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
    }
    if (entered) job->kernels->leave(&saved);
}

/* About how long one core takes: it reads the weight at 16 bytes a cycle if that is in L2, and does
 * two vectors of float32 multiply-adds in a cycle, or twice as many of int8. */
static double linear_cycles(const linear_job *job) {
    const double elements = (double)job->panels * NDV_PANEL_ROWS * (double)job->k;
    const double per_cycle = job->floats->lanes * (is_quantised(job) ? 4 : 2);
    return elements * (job->format.bytes / 16.0 / job->format.elements + job->m / per_cycle);
}

static int64_t count_bands(const linear_job *job, int threads) {
    const int64_t row_bytes = max64(band_row_bytes(job), 1);
    int64_t rows = is_quantised(job) ? MOST_INT8_BAND_ROWS : MOST_FLOAT_BAND_ROWS;
    rows = min64(rows, max64(ndv_l2_bytes() / 2 / row_bytes, LEAST_BAND_ROWS));
    rows = min64(rows, max64(MOST_BAND_BYTES / row_bytes, 1));
    const int64_t bands = ceil_div(job->m, rows);
    /* Threads that share a band each prepare it, so where there are several they get their own. */
    return bands < threads ? bands : min64(round_up(bands, threads), job->m);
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

    const double cycles = linear_cycles(&job);
    const int threads = ndv_threads_for(cycles);
    job.band_rows = ceil_div(job.m, count_bands(&job, threads));
    if (is_quantised(&job) && job.band_rows > NDV_BAND_ROW_UNIT)
        job.band_rows = round_up(job.band_rows, NDV_BAND_ROW_UNIT);
    const int64_t bands = ceil_div(job.m, job.band_rows);
    const int64_t each = min64(1 + cycles / threads / CYCLES_PER_TASK, NDV_TASKS_PER_THREAD);
    job.parts = min64(ceil_div(threads > 1 ? threads * each : 1, bands), job.panels);
    const int64_t scratch_bytes = sizeof(workspace) + job.band_rows * band_row_bytes(&job) +
                                  NDV_BAND_ROW_UNIT * sizeof(ndv_int8_block);
    return ndv_run_job(&(ndv_job){run_task, &job, bands * job.parts, threads, scratch_bytes});
}
