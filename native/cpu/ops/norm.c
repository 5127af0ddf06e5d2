/* RMS and layer normalization. A group is a few neighbouring lines, which stay in the cache between
 * the passes over them: one for the mean, one for the spread around it, and one for the result. */
#include "cpu/kernels/norm_api.h"

#include "core/attributes.h"
#include "core/axes.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    OUT,
    X,
    MOST_OPERANDS = 4,
    MOST_LINES = 16,
    GROUP_BYTES = 8 << 10,
    SEGMENT = 16 * NDV_SUM_BLOCK, /* of a line, converted at a time */
};

typedef struct {
    const ndv_instruction *in;
    const ndv_norm *norm;
    const ndv_kernels *kernels;
    ndv_axes outer;
    ndv_axis lines; /* the innermost axis but the last */
    int64_t length, group_lines, groups_across, groups, groups_per_task;
    int64_t buffer_row;
} norm_job;

/* Room for a segment of one operand as lanes. It remembers what it holds, so that x is converted
 * once for all passes, and a weight once for all groups. */
typedef struct {
    ndv_rows room;
    const char *source;
    int64_t lines, length;
} buffer;

static ndv_rows fetch(const norm_job *job, buffer *s, ndv_matrix from, int64_t lines,
                      int64_t length) {
    if (ndv_is_rows(job->kernels, &from)) return ndv_rows_of(from);
    if (from.row == 0) lines = 1;
    if (s->source != from.data || s->lines != lines || s->length != length)
        job->kernels->load(s->room, &from, lines, length);
    s->source = from.data, s->lines = lines, s->length = length;
    return (ndv_rows){s->room.data, from.row ? s->room.row : 0};
}

static void measure(const norm_job *job, ndv_moments *moments, buffer *s, ndv_matrix x,
                    int64_t lines) {
    for (int64_t start = 0; start < job->length; start += SEGMENT) {
        int64_t length = min64(SEGMENT, job->length - start);
        ndv_rows segment = fetch(job, s, ndv_matrix_at(x, 0, start), lines, length);
        job->kernels->norm->measure(moments, segment, lines, length);
    }
}

static void normalize_group(const norm_job *job, const ndv_matrix *operands, buffer *buffers,
                            int64_t lines) {
    const ndv_norm *norm = job->norm;
    ndv_moments moments[MOST_LINES];
    for (int64_t i = 0; i < lines; i++) moments[i] = (ndv_moments){0};
    measure(job, moments, &buffers[X], operands[X], lines);
    if (norm->centred) {
        for (int64_t i = 0; i < lines; i++)
            moments[i] = (ndv_moments){.centre = moments[i].sum / (double)job->length};
        measure(job, moments, &buffers[X], operands[X], lines);
    }

    for (int64_t start = 0; start < job->length; start += SEGMENT) {
        int64_t length = min64(SEGMENT, job->length - start);
        ndv_matrix out = ndv_matrix_at(operands[OUT], 0, start);
        bool in_place = ndv_is_rows(job->kernels, &out);
        ndv_rows segments[MOST_OPERANDS] = {in_place ? ndv_rows_of(out) : buffers[OUT].room};
        for (int i = X; i < job->in->count; i++)
            segments[i] =
                fetch(job, &buffers[i], ndv_matrix_at(operands[i], 0, start), lines, length);
        job->kernels->norm->normalize(&(ndv_normalization){
            segments[OUT], segments[X], norm->has_weight ? segments[X + 1] : (ndv_rows){0},
            norm->has_bias ? segments[job->in->count - 1] : (ndv_rows){0}, lines, length, moments,
            job->length, norm->epsilon, norm->centred});
        if (!in_place) job->kernels->store(&out, segments[OUT], lines, length);
    }
}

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

    int64_t group = task * job->groups_per_task;
    for (int64_t end = min64(group + job->groups_per_task, job->groups); group < end; group++) {
        int64_t top = group % job->groups_across * job->group_lines, offsets[MOST_OPERANDS];
        ndv_axes_offsets(&job->outer, group / job->groups_across, offsets);
        ndv_matrix operands[MOST_OPERANDS];
        for (int i = 0; i < job->in->count; i++)
            operands[i] = ndv_matrix_at(lines_of(job, i, offsets[i]), top, 0);
        normalize_group(job, operands, buffers, min64(job->group_lines, job->lines.extent - top));
    }
}

static bool runs_down(const norm_job *job, int operand) {
    ndv_matrix x = lines_of(job, operand, 0);
    return abs64(x.row) < abs64(x.col);
}

int ndv_cpu_norm(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[OUT];
    norm_job job;
    job.in = in, job.norm = (const ndv_norm *)in->attributes;
    job.kernels = ndv_current_kernels()[ndv_arithmetic_type(out->dtype)];
    job.length = out->shape[out->rank - 1];
    ndv_collapse_axes(&job.outer, in->operands, in->count, UINT64_C(1) << (out->rank - 1));
    job.lines = ndv_take_axis(&job.outer, job.outer.rank - 1);

    job.buffer_row = ndv_padded_row(min64(job.length, SEGMENT) * job.kernels->scalar_size);
    /* Lines that lie across memory are taken many at a time, to use whole cache lines. */
    int64_t wanted = runs_down(&job, X) || runs_down(&job, OUT)
                         ? MOST_LINES
                         : round_up(ceil_div(GROUP_BYTES, job.buffer_row), 2);
    job.group_lines = min64(min64(wanted, MOST_LINES), job.lines.extent);
    job.groups_across = ceil_div(job.lines.extent, job.group_lines);
    job.groups = ndv_axes_volume(&job.outer) * job.groups_across;

    int threads = ndv_threads_for((double)ndv_element_count(out) * 4 / job.kernels->lanes);
    job.groups_per_task = ceil_div(job.groups, ndv_tasks_for(threads));
    return ndv_run_job(&(ndv_job){run_task, &job, ceil_div(job.groups, job.groups_per_task),
                                  threads, in->count * job.group_lines * job.buffer_row});
}
