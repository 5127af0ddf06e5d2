#include "cpu/loops/lines.h"

#include "cpu/runtime/pool.h"

enum { X, OUT };

/* How many lines make a group. */
enum {
    L1_ELEMENTS = 4096, /* in a horizontal group: 16 KB of float32, half of a small L1 */
    STREAMS = 4,        /* the horizontal lines that the fold kernel reads side by side */
    MOST_HORIZONTAL_LINES = 256,
    MOST_VERTICAL_LINES = 512, /* a block of them, in float32, is 2 MB: about an L2 */
    LONG_RUN_BYTES = 8 << 10,  /* contiguous bytes that memory delivers at its full rate */
    WIDEST_VECTOR = 16,        /* in lanes; it is also a cache line of float32 */
    FEWEST_VERTICAL_LINES = 4, /* fewer would leave most of each vector empty */
    SHORT_LINE = 8, /* a line this short fills so little of a vector that transposing pays */
};

/* How many blocks of NDV_SUM_BLOCK elements make a horizontal segment. A vertical one has one. */
enum {
    SEGMENT_BLOCKS = 8,
    SINGLE_SEGMENT_BLOCKS = 128, /* for a single line, so that each quarter is a long run */
    NESTED_SEGMENT_BLOCKS = 128, /* enough rows of a transposed operand to use whole cache lines */
    NESTED_SEGMENT_RUNS = 128,   /* but with long runs it takes more, to read memory in long runs */
    MOST_SEGMENT_BLOCKS = 512,
};

enum {
    ROUND_BYTES = 1 << 20, /* of folded blocks that may wait to be merged in order */
    LINE_OVERHEAD = 8,     /* the fixed cost of a line, as a number of elements */
    GROUPS_PER_THREAD = 2, /* with fewer, whole groups would balance badly */
};

typedef struct ndv_line_plan {
    const ndv_line_job *job;
    ndv_axes along;  /* the axes of a line */
    ndv_axis inner;  /* the innermost of those */
    ndv_axis across; /* the axis from one line of a group to the next */
    ndv_axes outer;  /* all other axes */
    bool vertical;
    bool split; /* the threads share each group */
    int threads;
    int64_t length, segment_length;
    int64_t group_lines, groups_across, groups, groups_per_task;
    int64_t line_row;     /* the bytes of a scalar for each line of a group, padded */
    int64_t round_blocks; /* blocks that are folded before they are merged */
    int64_t partials_offset, buffer_bytes; /* a buffer is a segment, then the fold's partials */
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

/* If a line's axes do not merge into one stride, as in x.sum((0, 2)), it is a series of runs along
 * its innermost axis. A piece is as many whole runs as are evenly spaced, or else part of one. */
typedef struct {
    ndv_matrix x; /* the group's, from the piece's first element on */
    int64_t runs, length, run_stride;
} piece;

static piece piece_at(const ndv_line_group *group, int64_t start, int64_t end) {
    const plan *p = group->plan;
    const ndv_axis *runs = ndv_axis_at(&p->along, p->along.rank - 2);
    const int64_t run = p->inner.extent;
    int64_t offsets[2];
    ndv_axes_offsets(&p->along, start, offsets);
    piece next = {group->x, 1, min64(run - start % run, end - start), runs->strides[X]};
    next.x.data += offsets[X];
    if (!group->vertical && next.length == run)
        next.runs = min64((end - start) / run, runs->extent - start / run % runs->extent);
    return next;
}

/* Loads one horizontal line's part of a piece, with a run in each row. */
static void load_runs(const ndv_line_group *group, ndv_rows to, piece from, int64_t line) {
    const ndv_matrix runs = {from.x.data + line * from.x.row, from.run_stride, from.x.col,
                             from.x.dtype};
    group->kernels->load(to, &runs, from.runs, from.length);
}

static void load_nested(const ndv_line_group *group, ndv_rows to, int64_t start, int64_t end) {
    const int64_t size = group->kernels->scalar_size;
    while (start < end) {
        const piece next = piece_at(group, start, end);
        if (next.runs == 1) load_range(group, to, &next.x, next.length);
        for (int64_t i = 0; next.runs > 1 && i < group->lines; i++)
            load_runs(group, (ndv_rows){to.data + i * to.row, next.length * size}, next, i);
        start += next.runs * next.length;
        to.data += next.runs * next.length * (group->vertical ? to.row : size);
    }
}

ndv_segment ndv_load_segment(const ndv_line_group *group, int64_t start, int64_t length,
                             char *buffer) {
    ndv_segment segment = {buffer_rows(group, length, buffer), group->lines, length,
                           group->vertical};
    ndv_matrix from = ndv_from_element(group, group->x, start);
    if (group->plan->along.rank > 1)
        load_nested(group, segment.x, start, start + length);
    else if (ndv_is_rows(group->kernels, &from))
        segment.x = ndv_rows_of(from);
    else
        load_range(group, segment.x, &from, length);
    if (group->plan->job->flips_top_bit)
        group->kernels->to_keys(buffer, group->lines * length, INT64_MIN);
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

/* Elements `start` to `end` of a group's lines, to be visited in segments. */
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

/* Threads may fold blocks in any order, but the results must be merged in order. So a long line
 * is taken in rounds: fold some blocks into `group->folded`, merge those, and go on. */
typedef struct {
    const ndv_fold *fold;
    int64_t start;
} fold_round;

static ndv_folded folded_from(const ndv_line_group *group, int64_t block) {
    const plan *p = group->plan;
    char *values = group->folded + block * p->line_row;
    return (ndv_folded){values, values + p->round_blocks * p->line_row, p->line_row};
}

/* Runs of whole blocks would all fall in one set of L1 if they were loaded end to end, which makes
 * transposing them three times as slow. But no block spans two of them, so they can be padded. */
static bool pads_runs(const plan *p) {
    return p->along.rank > 1 && p->inner.extent % NDV_SUM_BLOCK == 0 && p->group_lines == 1 &&
           !p->vertical && p->job->one_pass && !p->job->flips_top_bit;
}

static void fold_padded_runs(const fold_round *round, const ndv_line_group *group, int64_t start,
                             int64_t end, char *buffer) {
    while (start < end) {
        const piece next = piece_at(group, start, end);
        const ndv_rows padded = {buffer,
                                 next.length * group->kernels->scalar_size + NDV_CACHE_LINE};
        load_runs(group, padded, next, 0);
        for (int64_t i = 0; i < next.runs; i++, start += next.length)
            group->kernels->fold(round->fold,
                                 &(ndv_segment){{buffer + i * padded.row}, 1, next.length},
                                 folded_from(group, (start - round->start) / NDV_SUM_BLOCK),
                                 buffer + group->plan->partials_offset);
    }
}

static void fold_segment(const void *context, const ndv_line_group *group, int64_t start,
                         int64_t length, char *buffer) {
    const fold_round *round = context;
    if (pads_runs(group->plan)) {
        fold_padded_runs(round, group, start, start + length, buffer);
        return;
    }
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
    return round_up(p->group_lines, WIDEST_VECTOR) * sizeof(double);
}

/* A group's scratch is its buffer, its arrays of totals, and its folded values and positions.
 */
static int64_t group_bytes(const plan *p) {
    return p->buffer_bytes + NDV_LINE_TOTALS * totals_bytes(p) + 2 * p->round_blocks * p->line_row;
}

/* One operand's part of the group whose first line is number `first` along the `across` axis. */
static ndv_matrix lines_of(const plan *p, const ndv_tensor *t, int operand, const int64_t *offsets,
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
        .nested = p->along.rank > 1,
        .one_segment = !p->split && p->length <= p->segment_length,
        .x = lines_of(p, job->x, X, offsets, first),
        .out = lines_of(p, job->out, OUT, offsets, first),
        .buffer = scratch,
        .plan = p,
        .folded = totals + NDV_LINE_TOTALS * totals_bytes(p),
    };
    for (int i = 0; i < NDV_LINE_TOTALS; i++) group.totals[i] = totals + i * totals_bytes(p);
    return job->visit(job->context, &group);
}

static void visit_groups(const void *context, int64_t task, char *scratch) {
    const plan *p = context;
    int64_t first = task * p->groups_per_task, end = min64(first + p->groups_per_task, p->groups);
    for (int64_t index = first; index < end; index++)
        visit_group(p, index, scratch); /* it can fail only if `split` */
}

/* Chooses the axis along which lines are grouped. That is the one with the least stride in x,
 * unless another is contiguous in `out` and stays within a cache line in x: scattered writes
 * cost more than scattered reads. An op that vectorises only across lines needs enough of them. */
static int choose_across(const ndv_axes *outer, const ndv_line_job *job) {
    const int closest = outer->rank - 1;
    const int64_t item_size = job->out->item_size;
    const bool needs_more =
        job->prefers_vertical && ndv_axis_at(outer, closest)->extent < FEWEST_VERTICAL_LINES;
    for (int position = 0; position < closest; position++) {
        const ndv_axis *axis = ndv_axis_at(outer, position);
        if (axis->strides[OUT] == item_size && axis->extent >= WIDEST_VECTOR &&
            abs64(axis->strides[X]) <= NDV_CACHE_LINE)
            return position;
        if (needs_more && axis->extent >= WIDEST_VECTOR) return position;
    }
    return closest;
}

static bool should_be_vertical(const plan *p) {
    int64_t across = abs64(p->across.strides[X]), along = abs64(p->inner.strides[X]);
    if (p->length <= SHORT_LINE) return p->across.extent >= WIDEST_VECTOR;
    if (p->job->prefers_vertical && p->across.extent >= WIDEST_VECTOR) return true;
    return p->across.extent >= FEWEST_VERTICAL_LINES && across != 0 && across < along;
}

static bool is_read_in_place(const plan *p) {
    const ndv_line_job *job = p->job;
    return p->along.rank <= 1 && job->x->dtype == job->kernels->dtype &&
           (p->vertical ? p->across : p->inner).strides[X] == job->kernels->scalar_size;
}

/* A group that is read more than once should stay in the cache, and so should a buffer. Any
 * other is made wide, since memory favours long runs. */
static int64_t most_vertical_lines(const plan *p) {
    const bool stays = !p->job->one_pass && p->length <= NDV_SUM_BLOCK;
    if (stays || !is_read_in_place(p)) return MOST_VERTICAL_LINES;
    return LONG_RUN_BYTES / p->job->kernels->scalar_size;
}

/* No buffer is needed if x is read in place, and `out` either gets no segments or is laid out
 * as x is. */
static bool needs_a_buffer(const plan *p) {
    const ndv_axis *run = p->vertical ? &p->across : &p->inner;
    const bool written_in_place =
        p->job->out->dtype == p->job->x->dtype && run->strides[OUT] == run->strides[X];
    return !is_read_in_place(p) || !(p->job->one_pass || written_in_place);
}

/* The fewest horizontal lines that should be grouped, however long they are. */
static int64_t fewest_lines(const plan *p) {
    /* If `out` is transposed, a smaller group would write only a part of each cache line. */
    if (within(abs64(p->across.strides[OUT]), 1, abs64(p->inner.strides[OUT]) - 1))
        return WIDEST_VECTOR;
    /* Lines that are read only once need not fit in L1, and a few together are read faster. */
    return p->job->one_pass && p->along.rank == 1 ? STREAMS : 1;
}

/* Cuts the `across` axis evenly into groups that suit the cache. If that leaves too few for the
 * threads, they share each group if its lines are long, and otherwise the groups are made
 * smaller.
 *
 * For a softmax on four threads, 1000 lines of 512 elements make 125 groups of 8. Three lines
 * of 100000 make three groups, each of which is shared. */
static void size_groups(plan *p) {
    const int64_t lines = p->across.extent, outer = ndv_axes_volume(&p->outer);
    const int64_t length = max64(p->length, 1), fewest = fewest_lines(p);
    const int64_t most = p->vertical
                             ? most_vertical_lines(p)
                             : min64(max64(L1_ELEMENTS / length, fewest), MOST_HORIZONTAL_LINES);
    int64_t parts = ceil_div(lines, most);
    if (outer * parts < (p->threads == 1 ? 1 : GROUPS_PER_THREAD * p->threads)) {
        p->split = !p->job->sequential && length >= p->threads * NDV_SUM_BLOCK;
        if (!p->split) parts = round_up(parts, ceil_div(p->threads, outer));
    }
    const int64_t multiple = p->vertical || fewest == WIDEST_VECTOR ? WIDEST_VECTOR : 1;
    p->group_lines = min64(even_piece(lines, parts, multiple), lines);
    p->groups_across = ceil_div(lines, p->group_lines);
    p->groups = outer * p->groups_across;
}

static int64_t segment_blocks(const plan *p) {
    if (p->vertical) return 1;
    if (p->along.rank > 1) {
        const int64_t run_blocks = min64(p->inner.extent / NDV_SUM_BLOCK, MOST_SEGMENT_BLOCKS);
        const int64_t wanted = p->group_lines == 1 ? NESTED_SEGMENT_RUNS * run_blocks : 0;
        return min64(max64(wanted, NESTED_SEGMENT_BLOCKS), MOST_SEGMENT_BLOCKS);
    }
    const bool single = p->group_lines == 1 && p->job->one_pass && is_read_in_place(p);
    return single ? SINGLE_SEGMENT_BLOCKS : SEGMENT_BLOCKS;
}

/* Chooses the length of a segment, and lays out the buffer that holds one. */
static void size_segments(plan *p) {
    const int64_t size = p->job->kernels->scalar_size, blocks = segment_blocks(p);
    p->segment_length = blocks * NDV_SUM_BLOCK;
    p->line_row = round_up(p->group_lines, WIDEST_VECTOR) * size;
    int64_t segment_row = !needs_a_buffer(p) ? 0
                          : p->vertical      ? p->line_row
                                             : p->group_lines * size;
    p->partials_offset =
        round_up(segment_row * min64(p->length, p->segment_length), NDV_CACHE_LINE);
    if (pads_runs(p)) p->partials_offset += blocks * NDV_CACHE_LINE;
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
    p.threads = ndv_threads_for((double)ndv_axes_volume(&p.outer) *
                                (double)(p.length + LINE_OVERHEAD) * job->cycles_per_element);
    p.across = ndv_take_axis(&p.outer, choose_across(&p.outer, job));
    p.inner = *ndv_axis_at(&p.along, p.along.rank - 1);
    p.vertical = should_be_vertical(&p);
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
