/* RMS and layer normalization along the last axis.
 *
 * A few neighbouring lines are taken as a group, which stays in the cache between the passes over
 * it: one for the mean (layer norm only), one for the spread around it, and one for the result.
 *
 * The squares of very large or very small values do not fit the arithmetic type. That shows in a
 * line's variance, and such a line is done again after scaling it by a power of two. */
#include <float.h>
#include <math.h>

#include "core/attributes.h"
#include "core/axes.h"
#include "cpu/kernels/norm_api.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { OUT, X, WEIGHT, MOST_OPERANDS = 4 }; /* a bias is always the last operand */

enum {
    MOST_LINES = 16,              /* in a group: a cache line of float32, if x is transposed */
    GROUP_BYTES = 8 << 10,        /* of each operand, so that all four fit in L1 */
    SEGMENT = 16 * NDV_SUM_BLOCK, /* elements of a line that are converted at a time */
    CYCLES_PER_VECTOR = 4,        /* about one for each pass, and one for the store */
};

typedef struct {
    const ndv_instruction *in;
    const ndv_norm *norm;
    const ndv_kernels *kernels;
    double least_normal, greatest; /* of the arithmetic type */
    double inverse_length;
    ndv_axes outer;
    ndv_axis lines; /* the axis from one line of a group to the next */
    int64_t length, group_lines, groups_across, groups, groups_per_task;
    int64_t buffer_row;
} norm_job;

/* Room for a segment of one operand as scalars. It remembers what it holds, so that x is converted
 * once for all passes, and a weight once for all groups. */
typedef struct {
    ndv_rows room;
    const char *source;
    int64_t lines, length;
} buffer;

/* The lines in hand. */
typedef struct {
    const norm_job *job;
    buffer *buffers; /* by operand */
    ndv_matrix operands[MOST_OPERANDS];
    int64_t lines;
    int exponent;   /* x is read as x * 2^exponent, */
    double epsilon; /* and this is scaled to match */
    ndv_moments moments[MOST_LINES];
} group;

/* Reads x times 2^exponent into its buffer. */
static ndv_rows fetch_scaled(const group *g, const ndv_matrix *x, int64_t length) {
    const ndv_kernels *kernels = g->job->kernels;
    const double wide = ldexp(1, g->exponent);
    const float narrow = (float)wide;
    const void *factor = kernels->dtype == NDV_FLOAT32 ? (const void *)&narrow : &wide;
    buffer *b = &g->buffers[X];
    kernels->load(b->room, x, g->lines, length);
    kernels->scale(b->room, factor, NULL, factor, g->lines, length);
    b->source = NULL;
    return b->room;
}

/* A segment of an input as scalars: in place if possible, and otherwise in its buffer. */
static inline ndv_rows fetch(const group *g, int operand, int64_t start, int64_t length) {
    const ndv_matrix from = ndv_matrix_at(g->operands[operand], 0, start);
    if (operand == X && g->exponent != 0) return fetch_scaled(g, &from, length);
    if (ndv_is_rows(g->job->kernels, &from)) return ndv_rows_of(from);
    const int64_t lines = from.row == 0 ? 1 : g->lines;
    buffer *b = &g->buffers[operand];
    if (b->source != from.data || b->lines != lines || b->length != length)
        g->job->kernels->load(b->room, &from, lines, length);
    b->source = from.data, b->lines = lines, b->length = length;
    return (ndv_rows){b->room.data, from.row ? b->room.row : 0};
}

static void add_moments(group *g) {
    for (int64_t start = 0; start < g->job->length; start += SEGMENT) {
        const int64_t length = min64(SEGMENT, g->job->length - start);
        g->job->kernels->norm->measure(g->moments, fetch(g, X, start, length), g->lines, length);
    }
}

static void measure(group *g) {
    for (int64_t i = 0; i < g->lines; i++) g->moments[i] = (ndv_moments){0};
    add_moments(g);
    if (!g->job->norm->centred) return;
    for (int64_t i = 0; i < g->lines; i++)
        g->moments[i] = (ndv_moments){.centre = g->moments[i].sum / (double)g->job->length};
    add_moments(g);
}

/* Whether the moments can be trusted: whether each variance, with epsilon, is a normal number of
 * the arithmetic type. If it is greater, or NaN, a sum or a square may have overflowed. If it is
 * less, the squares may have lost digits or vanished. */
static inline bool is_in_range(const group *g) {
    const norm_job *job = g->job;
    const double least = job->least_normal, greatest = job->greatest;
    const bool epsilon_is_enough = g->epsilon >= least;
    for (int64_t i = 0; i < g->lines; i++) {
        const double mean_square = g->moments[i].squares * job->inverse_length;
        if (!(mean_square + g->epsilon <= greatest)) return false;
        if (epsilon_is_enough) continue;
        /* Doubling the second term keeps rounding errors from hiding a variance of zero. */
        const double residue = job->norm->centred ? g->moments[i].sum * job->inverse_length : 0;
        if (mean_square - 2 * residue * residue < least) return false;
    }
    return true;
}

static void write_results(const group *g) {
    const norm_job *job = g->job;
    for (int64_t start = 0; start < job->length; start += SEGMENT) {
        const int64_t length = min64(SEGMENT, job->length - start);
        const ndv_matrix out = ndv_matrix_at(g->operands[OUT], 0, start);
        const bool in_place = ndv_is_rows(job->kernels, &out);
        const ndv_normalization n = {
            .out = in_place ? ndv_rows_of(out) : g->buffers[OUT].room,
            .x = fetch(g, X, start, length),
            .weight = job->norm->has_weight ? fetch(g, WEIGHT, start, length) : (ndv_rows){0},
            .bias =
                job->norm->has_bias ? fetch(g, job->in->count - 1, start, length) : (ndv_rows){0},
            .lines = g->lines,
            .length = length,
            .moments = g->moments,
            .whole_length = job->length,
            .epsilon = g->epsilon,
            .centred = job->norm->centred,
        };
        job->kernels->norm->normalize(&n);
        if (!in_place) job->kernels->store(&out, n.out, g->lines, length);
    }
}

/* The greatest magnitude in a group of one line, not counting NaNs. */
static double greatest_magnitude(const group *line) {
    const bool narrow = line->job->kernels->dtype == NDV_FLOAT32;
    buffer *b = &line->buffers[X];
    double greatest = 0;
    for (int64_t start = 0; start < line->job->length; start += SEGMENT) {
        const int64_t length = min64(SEGMENT, line->job->length - start);
        const ndv_matrix x = ndv_matrix_at(line->operands[X], 0, start);
        line->job->kernels->load(b->room, &x, 1, length);
        for (int64_t j = 0; j < length; j++) {
            const double size =
                fabs(narrow ? ((float *)b->room.data)[j] : ((double *)b->room.data)[j]);
            if (size > greatest) greatest = size;
        }
    }
    b->source = NULL;
    return greatest;
}

/* Measures a line again, as x * 2^exponent with epsilon * 4^exponent, which has the same norm. The
 * exponent brings the greater of max |x| and sqrt(epsilon) near 1. No scaling helps a line of zeros
 * with no epsilon, or one with an infinity, so those keep the moments that they have. */
static void measure_scaled(group *line) {
    const norm_job *job = line->job;
    const double epsilon = job->norm->epsilon, size = fmax(greatest_magnitude(line), sqrt(epsilon));
    if (size == 0 || isinf(size)) return;
    const int limit = -ilogb(job->least_normal); /* 2^exponent must itself be normal */
    line->exponent = (int)max64(-limit, min64(-ilogb(size), limit));
    /* Epsilon must not vanish, or the layer norm of a constant line would be 0 / 0. */
    const double scaled = ldexp(epsilon, 2 * line->exponent);
    line->epsilon = epsilon > 0 ? fmax(scaled, job->least_normal) : 0;
    measure(line);
}

/* For a group with some line out of range. The others get the bits that they would anywhere. */
static __attribute__((cold, noinline)) void normalize_one_by_one(const group *g) {
    for (int64_t i = 0; i < g->lines; i++) {
        group line = {g->job, g->buffers, .lines = 1, .epsilon = g->epsilon,
                      .moments = {g->moments[i]}};
        for (int operand = 0; operand < g->job->in->count; operand++)
            line.operands[operand] = ndv_matrix_at(g->operands[operand], i, 0);
        if (!is_in_range(&line)) measure_scaled(&line);
        write_results(&line);
    }
}

/* An operand as a matrix with a line in each row, from `offset` bytes on. */
static ndv_matrix lines_of(const norm_job *job, int operand, int64_t offset) {
    const ndv_tensor *t = &job->in->operands[operand];
    return (ndv_matrix){t->data + offset, job->lines.strides[operand], t->strides[t->rank - 1],
                        t->dtype};
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const norm_job *job = context;
    buffer buffers[MOST_OPERANDS];
    for (int i = 0; i < job->in->count; i++)
        buffers[i] = (buffer){{scratch + i * job->group_lines * job->buffer_row, job->buffer_row}};

    group g;
    g.job = job, g.buffers = buffers, g.exponent = 0, g.epsilon = job->norm->epsilon;
    int64_t index = task * job->groups_per_task;
    for (int64_t end = min64(index + job->groups_per_task, job->groups); index < end; index++) {
        int64_t top = index % job->groups_across * job->group_lines, offsets[MOST_OPERANDS];
        ndv_axes_offsets(&job->outer, index / job->groups_across, offsets);
        g.lines = min64(job->group_lines, job->lines.extent - top);
        for (int i = 0; i < job->in->count; i++)
            g.operands[i] = ndv_matrix_at(lines_of(job, i, offsets[i]), top, 0);
        measure(&g);
        if (is_in_range(&g))
            write_results(&g);
        else
            normalize_one_by_one(&g);
    }
}

/* Whether neighbouring lines are closer in memory than a line's own elements. */
static bool is_transposed(const norm_job *job, int operand) {
    ndv_matrix x = lines_of(job, operand, 0);
    return abs64(x.row) < abs64(x.col);
}

/* Transposed lines are taken many at a time, to use whole cache lines. Others are taken in even
 * numbers, because the kernel measures them in pairs. */
static int64_t lines_in_a_group(const norm_job *job) {
    if (is_transposed(job, X) || is_transposed(job, OUT)) return MOST_LINES;
    return min64(round_up(ceil_div(GROUP_BYTES, job->buffer_row), 2), MOST_LINES);
}

int ndv_cpu_norm(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[OUT];
    norm_job job;
    job.in = in, job.norm = (const ndv_norm *)in->attributes;
    job.kernels = ndv_current_kernels()[ndv_arithmetic_type(out->dtype)];
    job.least_normal = job.kernels->dtype == NDV_FLOAT32 ? FLT_MIN : DBL_MIN;
    job.greatest = job.kernels->dtype == NDV_FLOAT32 ? FLT_MAX : DBL_MAX;
    job.length = out->shape[out->rank - 1], job.inverse_length = 1 / (double)job.length;
    ndv_collapse_axes(&job.outer, in->operands, in->count, UINT64_C(1) << (out->rank - 1));
    job.lines = ndv_take_axis(&job.outer, job.outer.rank - 1);

    job.buffer_row = ndv_padded_row(min64(job.length, SEGMENT) * job.kernels->scalar_size);
    job.group_lines = min64(lines_in_a_group(&job), job.lines.extent);
    job.groups_across = ceil_div(job.lines.extent, job.group_lines);
    job.groups = ndv_axes_volume(&job.outer) * job.groups_across;

    const double vectors = (double)ndv_element_count(out) / job.kernels->lanes;
    const int threads = ndv_threads_for(vectors * CYCLES_PER_VECTOR);
    job.groups_per_task = ceil_div(job.groups, ndv_tasks_for(threads));
    return ndv_run_job(&(ndv_job){run_task, &job, ceil_div(job.groups, job.groups_per_task),
                                  threads, in->count * job.group_lines * job.buffer_row});
}
