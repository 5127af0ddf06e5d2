#include "cpu/loops/lines.h"

#include "cpu/runtime/pool.h"

enum {
    X,
    OUT,
    L1_ELEMENTS = 4096,
    STREAMS = 4,
    MOST_LINES_ALONG = 256,
    MOST_LINES_DOWN = 512,
    LONG_RUN_BYTES = 8 << 10,
    LINE_GROUP = 16, /* the widest vector, and a cache line of float32 */
    SHORT_LINE = 8,  /* fills so little of a vector that transposing pays */
    SEGMENT_BLOCKS = 8,
    LONE_SEGMENT_BLOCKS = 128,   /* its quarters are long enough runs to be prefetched */
    NESTED_SEGMENT_BLOCKS = 128, /* enough rows of a transposed operand to use whole cache lines */
    ROUND_BYTES = 1 << 20,       /* of folded blocks that wait to be merged in order */
};

typedef struct ndv_line_plan {
    const ndv_line_job *job;
    ndv_axes outer, along;
    ndv_axis across, inner;
    bool vertical, split; /* split: the threads share each group */
    int threads;
    int64_t length, segment_length, group_lines, groups_across, groups, groups_per_task;
    int64_t line_row;     /* bytes for a lane per line */
    int64_t round_blocks; /* folded at a time */
    int64_t partials_offset, buffer_bytes;
} plan;

static ndv_rows buffer_rows(const ndv_line_group *group, int64_t length, char *buffer) {
    return (ndv_rows){buffer,
                      (group->vertical ? group->lines : length) * group->kernels->scalar_size};
}

static void load_range(const ndv_line_group *group, ndv_rows to, const ndv_matrix *from,
                       int64_t length) {
    group->kernels->load(to, from, group->vertical ? length : group->lines,
                         group->vertical ? group->lines : length);
}

/* A line over axes that do not merge is a series of runs along the innermost. */
static void load_nested(const ndv_line_group *group, ndv_rows to, int64_t start, int64_t end) {
    const plan *p = group->plan;
    const ndv_axis *runs = ndv_axis_at(&p->along, p->along.rank - 2);
    const int64_t run = p->inner.extent, size = group->kernels->scalar_size;
    while (start < end) {
        int64_t offsets[2], length = min64(run - start % run, end - start);
        ndv_axes_offsets(&p->along, start, offsets);
        ndv_matrix from = group->x;
        from.data += offsets[X];
        if (group->vertical || length < run) {
            load_range(group, to, &from, length);
        } else {
            int64_t count = min64((end - start) / run, runs->extent - start / run % runs->extent);
            for (int64_t i = 0; i < group->lines; i++) {
                ndv_matrix block = {from.data + i * from.row, runs->strides[X], from.col,
                                    from.dtype};
                group->kernels->load((ndv_rows){to.data + i * to.row, run * size}, &block, count,
                                     run);
            }
            length = count * run;
        }
        start += length;
        to.data += length * (group->vertical ? to.row : size);
    }
}

ndv_segment ndv_load_segment(const ndv_line_group *group, int64_t start, int64_t length,
                             char *buffer) {
    ndv_segment segment = {buffer_rows(group, length, buffer), group->lines, length,
                           group->vertical};
    if (group->plan->along.rank > 1) {
        load_nested(group, segment.x, start, start + length);
        return segment;
    }
    ndv_matrix from = ndv_from_element(group, group->x, start);
    if (ndv_is_rows(group->kernels, &from))
        segment.x = ndv_rows_of(from);
    else
        load_range(group, segment.x, &from, length);
    return segment;
}

ndv_rows ndv_segment_target(const ndv_line_group *group, int64_t start, int64_t length,
                            char *buffer) {
    if (!ndv_is_rows(group->kernels, &group->out)) return buffer_rows(group, length, buffer);
    return ndv_rows_of(ndv_from_element(group, group->out, start));
}

void ndv_store_segment(const ndv_line_group *group, int64_t start, int64_t length,
                       ndv_rows computed) {
    ndv_matrix to = ndv_from_element(group, group->out, start);
    if (computed.data == to.data) return;
    group->kernels->store(&to, computed, group->vertical ? length : group->lines,
                          group->vertical ? group->lines : length);
}

typedef struct {
    const ndv_line_group *group;
    ndv_segment_visitor visit;
    const void *context;
    int64_t start, end, task_length;
} range;

static void visit_segments(const void *context, int64_t task, char *buffer) {
    const range *s = context;
    int64_t start = s->start + task * s->task_length, end = min64(start + s->task_length, s->end);
    for (int64_t step = s->group->plan->segment_length; start < end; start += step)
        s->visit(s->context, s->group, start, min64(step, end - start), buffer);
}

static int visit_range(range s) {
    const plan *p = s.group->plan;
    s.task_length = s.end - s.start;
    if (!p->split) {
        visit_segments(&s, 0, s.group->buffer);
        return NDV_OK;
    }
    s.task_length = even_piece(s.task_length, ndv_tasks_for(p->threads), NDV_SUM_BLOCK);
    int64_t tasks = ceil_div(s.end - s.start, s.task_length);
    return ndv_run_job(&(ndv_job){visit_segments, &s, tasks, p->threads, p->buffer_bytes});
}

int ndv_for_each_segment(const ndv_line_group *group, ndv_segment_visitor visit,
                         const void *context) {
    return visit_range((range){group, visit, context, 0, group->length});
}

typedef struct {
    const ndv_fold *fold;
    int64_t start;
} fold_round;

static ndv_folded folded_from(const ndv_line_group *group, int64_t block) {
    const plan *p = group->plan;
    char *values = group->folded + block * p->line_row;
    return (ndv_folded){values, values + p->round_blocks * p->line_row, p->line_row};
}

static void fold_segment(const void *context, const ndv_line_group *group, int64_t start,
                         int64_t length, char *buffer) {
    const fold_round *round = context;
    ndv_fold fold = *round->fold;
    if (fold.exps.data)
        fold.exps.data += start * (group->vertical ? fold.exps.row : group->kernels->scalar_size);
    ndv_segment segment = ndv_load_segment(group, start, length, buffer);
    group->kernels->fold(&fold, &segment,
                         folded_from(group, (start - round->start) / NDV_SUM_BLOCK),
                         buffer + group->plan->partials_offset);
}

int ndv_fold_group(const ndv_line_group *group, const ndv_fold *fold, void *totals,
                   int64_t *indices) {
    for (int64_t start = 0, end; start < group->length; start = end) {
        end = min64(start + group->plan->round_blocks * NDV_SUM_BLOCK, group->length);
        NDV_TRY(visit_range((range){group, fold_segment, &(fold_round){fold, start}, start, end}));
        group->kernels->merge(fold->kind, folded_from(group, 0),
                              ceil_div(end - start, NDV_SUM_BLOCK), start, group->lines, totals,
                              indices);
    }
    return NDV_OK;
}

static int64_t totals_bytes(const plan *p) {
    return round_up(p->group_lines, LINE_GROUP) * sizeof(double);
}

/* A group's scratch is its buffer, its three arrays of totals, and its folded values and positions.
 */
static int64_t group_bytes(const plan *p) {
    return p->buffer_bytes + 3 * totals_bytes(p) + 2 * p->round_blocks * p->line_row;
}

static ndv_matrix place(const plan *p, const ndv_tensor *t, int operand, const int64_t *offsets,
                        int64_t first) {
    int64_t step = p->inner.extent > 1 ? p->inner.strides[operand] : t->item_size;
    ndv_matrix lines = {t->data + offsets[operand], p->across.strides[operand], step, t->dtype};
    lines = ndv_matrix_at(lines, first, 0);
    return p->vertical ? ndv_transposed(lines) : lines;
}

static int visit_group(const plan *p, int64_t index, char *scratch) {
    const ndv_line_job *job = p->job;
    int64_t offsets[2], first = index % p->groups_across * p->group_lines;
    ndv_axes_offsets(&p->outer, index / p->groups_across, offsets);
    char *totals = scratch + p->buffer_bytes;
    ndv_line_group group = {
        .kernels = job->kernels,
        .lines = min64(p->group_lines, p->across.extent - first),
        .length = p->length,
        .vertical = p->vertical,
        .one_segment = !p->split && p->length <= p->segment_length,
        .x = place(p, job->x, X, offsets, first),
        .out = place(p, job->out, OUT, offsets, first),
        .totals = {totals, totals + totals_bytes(p), totals + 2 * totals_bytes(p)},
        .buffer = scratch,
        .plan = p,
        .folded = totals + 3 * totals_bytes(p),
    };
    return job->visit(job->context, &group);
}

static void visit_groups(const void *context, int64_t task, char *scratch) {
    const plan *p = context;
    int64_t first = task * p->groups_per_task, end = min64(first + p->groups_per_task, p->groups);
    for (int64_t index = first; index < end; index++)
        visit_group(p, index, scratch); /* only a split can fail */
}

/* Neighbouring lines are those closest in x, unless that would scatter them over `out`, which costs
 * more than gathering them. */
static int choose_across(const ndv_axes *outer, int64_t item_size) {
    const int closest = outer->rank - 1;
    for (int position = 0; position < closest; position++) {
        const ndv_axis *axis = ndv_axis_at(outer, position);
        if (axis->strides[OUT] == item_size && axis->extent >= LINE_GROUP &&
            abs64(axis->strides[X]) <= NDV_CACHE_LINE)
            return position;
    }
    return closest;
}

static bool should_run_down(const plan *p) {
    int64_t across = abs64(p->across.strides[X]), along = abs64(p->inner.strides[X]);
    if (p->length <= SHORT_LINE) return p->across.extent >= LINE_GROUP;
    return p->across.extent >= 4 && across != 0 && across < along;
}

static bool is_read_in_place(const plan *p) {
    const ndv_line_job *job = p->job;
    return p->along.rank <= 1 && job->x->dtype == job->kernels->dtype &&
           (p->vertical ? p->across : p->inner).strides[X] == job->kernels->scalar_size;
}

/* A group that would not stay in the cache anyway is made wide, since memory favours long runs. */
static int64_t most_lines_down(const plan *p) {
    const bool stays = !p->job->one_pass && p->length <= NDV_SUM_BLOCK;
    if (stays || !is_read_in_place(p)) return MOST_LINES_DOWN;
    return LONG_RUN_BYTES / p->job->kernels->scalar_size;
}

/* A reduction stores no segments, and other ops store in place what is laid out as x is. */
static bool needs_a_buffer(const plan *p) {
    const ndv_axis *run = p->vertical ? &p->across : &p->inner;
    const bool written_in_place =
        p->job->out->dtype == p->job->x->dtype && run->strides[OUT] == run->strides[X];
    return !is_read_in_place(p) || !(p->job->one_pass || written_in_place);
}

static void size_groups(plan *p) {
    int64_t lines = p->across.extent, outer = ndv_axes_volume(&p->outer),
            length = max64(p->length, 1);
    /* Lines that are read only once need not fit in L1, and a few together read faster. */
    int64_t fewest = p->job->one_pass && p->along.rank == 1 ? STREAMS : 1;
    /* If `out` is transposed, fewer would each write a part of every cache line. */
    if (within(abs64(p->across.strides[OUT]), 1, abs64(p->inner.strides[OUT]) - 1))
        fewest = LINE_GROUP;
    int64_t most = p->vertical ? most_lines_down(p)
                               : min64(max64(L1_ELEMENTS / length, fewest), MOST_LINES_ALONG);
    int64_t parts = ceil_div(lines, most), wanted = p->threads == 1 ? 1 : 2 * p->threads;
    if (outer * parts < wanted) {
        p->split = !p->job->sequential && length >= p->threads * NDV_SUM_BLOCK;
        if (!p->split) parts = round_up(parts, ceil_div(p->threads, outer));
    }
    p->group_lines = min64(
        even_piece(lines, parts, p->vertical || fewest == LINE_GROUP ? LINE_GROUP : 1), lines);
    p->groups_across = ceil_div(lines, p->group_lines);
    p->groups = outer * p->groups_across;
}

static void size_segments(plan *p) {
    int64_t size = p->job->kernels->scalar_size;
    int64_t blocks = p->vertical ? 1 : p->along.rank > 1 ? NESTED_SEGMENT_BLOCKS : SEGMENT_BLOCKS;
    if (!p->vertical && p->group_lines == 1 && p->job->one_pass && is_read_in_place(p))
        blocks = LONE_SEGMENT_BLOCKS;
    p->segment_length = blocks * NDV_SUM_BLOCK;
    p->line_row = round_up(p->group_lines, LINE_GROUP) * size;
    int64_t segment_row = !needs_a_buffer(p) ? 0
                          : p->vertical      ? p->line_row
                                             : p->group_lines * size;
    p->partials_offset =
        round_up(segment_row * min64(p->length, p->segment_length), NDV_CACHE_LINE);
    p->buffer_bytes = p->partials_offset + NDV_PARTIAL_SUMS * p->line_row;
    p->round_blocks =
        min64(p->split ? ROUND_BYTES / p->line_row : blocks, ceil_div(p->length, NDV_SUM_BLOCK));
}

int ndv_for_each_group(const ndv_line_job *job) {
    const ndv_tensor operands[] = {[X] = *job->x, [OUT] = *job->out};
    plan p;
    p.job = job, p.split = false;
    ndv_collapse_axes(&p.outer, operands, 2, job->axes);
    ndv_collapse_axes_in(&p.along, operands, 2, ~job->axes, job->any_order, NULL);
    p.length = ndv_axes_volume(&p.along);
    p.threads = ndv_threads_for((double)ndv_axes_volume(&p.outer) * (double)(p.length + 8) *
                                job->cycles_per_element);
    p.across = ndv_take_axis(&p.outer, choose_across(&p.outer, job->out->item_size));
    p.inner = *ndv_axis_at(&p.along, p.along.rank - 1);
    p.vertical = should_run_down(&p);
    size_groups(&p);
    size_segments(&p);

    if (!p.split) {
        p.groups_per_task = ceil_div(p.groups, ndv_tasks_for(p.threads));
        return ndv_run_job(&(ndv_job){visit_groups, &p, ceil_div(p.groups, p.groups_per_task),
                                      p.threads, group_bytes(&p)});
    }
    char *scratch = ndv_allocate(group_bytes(&p), false);
    int status = scratch ? NDV_OK : NDV_ERROR_MEMORY;
    for (int64_t index = 0; index < p.groups && status == NDV_OK; index++)
        status = visit_group(&p, index, scratch);
    ndv_free(scratch);
    return status;
}
