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
    PIECE_BLOCKS = 8,
    LONE_PIECE_BLOCKS = 128,   /* its quarters are long enough runs to be prefetched */
    NESTED_PIECE_BLOCKS = 128, /* enough rows of a transposed operand to use whole cache lines */
    ROUND_BYTES = 1 << 20,     /* of folded blocks that wait to be merged in order */
};

typedef struct ndv_line_plan {
    const ndv_line_job *job;
    ndv_axes outer, along;
    ndv_axis across, inner;
    bool down, split; /* split: the threads share each unit */
    int threads;
    int64_t length, piece_length, unit_lines, units_across, units, units_per_task;
    int64_t line_row;     /* bytes for a lane per line */
    int64_t round_blocks; /* folded at a time */
    int64_t partials_offset, stage_bytes;
} plan;

static ndv_rows staged_rows(const ndv_unit *unit, int64_t length, char *stage) {
    return (ndv_rows){stage, (unit->down ? unit->lines : length) * unit->kernels->lane_size};
}

static void load_stretch(const ndv_unit *unit, ndv_rows to, const ndv_matrix *from,
                         int64_t length) {
    unit->kernels->load(to, from, unit->down ? length : unit->lines,
                        unit->down ? unit->lines : length);
}

/* A line over axes that do not merge is a series of runs along the innermost. */
static void load_nested(const ndv_unit *unit, ndv_rows to, int64_t start, int64_t end) {
    const plan *p = unit->plan;
    const ndv_axis *runs = ndv_axis_at(&p->along, p->along.rank - 2);
    const int64_t run = p->inner.extent, size = unit->kernels->lane_size;
    while (start < end) {
        int64_t offsets[2], length = min64(run - start % run, end - start);
        ndv_axes_offsets(&p->along, start, offsets);
        ndv_matrix from = unit->x;
        from.data += offsets[X];
        if (unit->down || length < run) {
            load_stretch(unit, to, &from, length);
        } else {
            int64_t count = min64((end - start) / run, runs->extent - start / run % runs->extent);
            for (int64_t i = 0; i < unit->lines; i++) {
                ndv_matrix block = {from.data + i * from.row, runs->strides[X], from.col,
                                    from.dtype};
                unit->kernels->load((ndv_rows){to.data + i * to.row, run * size}, &block, count,
                                    run);
            }
            length = count * run;
        }
        start += length;
        to.data += length * (unit->down ? to.row : size);
    }
}

ndv_piece ndv_fetch_piece(const ndv_unit *unit, int64_t start, int64_t length, char *stage) {
    ndv_piece piece = {staged_rows(unit, length, stage), unit->lines, length, unit->down};
    if (unit->plan->along.rank > 1) {
        load_nested(unit, piece.x, start, start + length);
        return piece;
    }
    ndv_matrix from = ndv_from_element(unit, unit->x, start);
    if (ndv_is_rows(unit->kernels, &from))
        piece.x = ndv_rows_of(from);
    else
        load_stretch(unit, piece.x, &from, length);
    return piece;
}

ndv_rows ndv_piece_target(const ndv_unit *unit, int64_t start, int64_t length, char *stage) {
    if (!ndv_is_rows(unit->kernels, &unit->out)) return staged_rows(unit, length, stage);
    return ndv_rows_of(ndv_from_element(unit, unit->out, start));
}

void ndv_deliver_piece(const ndv_unit *unit, int64_t start, int64_t length, ndv_rows computed) {
    ndv_matrix to = ndv_from_element(unit, unit->out, start);
    if (computed.data == to.data) return;
    unit->kernels->store(&to, computed, unit->down ? length : unit->lines,
                         unit->down ? unit->lines : length);
}

typedef struct {
    const ndv_unit *unit;
    ndv_piece_visitor visit;
    const void *context;
    int64_t start, end, task_length;
} stretch;

static void visit_pieces(const void *context, int64_t task, char *stage) {
    const stretch *s = context;
    int64_t start = s->start + task * s->task_length, end = min64(start + s->task_length, s->end);
    for (int64_t step = s->unit->plan->piece_length; start < end; start += step)
        s->visit(s->context, s->unit, start, min64(step, end - start), stage);
}

static int visit_stretch(stretch s) {
    const plan *p = s.unit->plan;
    s.task_length = s.end - s.start;
    if (!p->split) {
        visit_pieces(&s, 0, s.unit->stage);
        return NDV_OK;
    }
    s.task_length = even_piece(s.task_length, ndv_tasks_for(p->threads), NDV_SUM_BLOCK);
    int64_t tasks = ceil_div(s.end - s.start, s.task_length);
    return ndv_run_job(&(ndv_job){visit_pieces, &s, tasks, p->threads, p->stage_bytes});
}

int ndv_for_each_piece(const ndv_unit *unit, ndv_piece_visitor visit, const void *context) {
    return visit_stretch((stretch){unit, visit, context, 0, unit->length});
}

typedef struct {
    const ndv_fold *fold;
    int64_t start;
} fold_round;

static ndv_folded folded_from(const ndv_unit *unit, int64_t block) {
    const plan *p = unit->plan;
    char *values = unit->folded + block * p->line_row;
    return (ndv_folded){values, values + p->round_blocks * p->line_row, p->line_row};
}

static void fold_piece(const void *context, const ndv_unit *unit, int64_t start, int64_t length,
                       char *stage) {
    const fold_round *round = context;
    ndv_fold fold = *round->fold;
    if (fold.exps.data)
        fold.exps.data += start * (unit->down ? fold.exps.row : unit->kernels->lane_size);
    ndv_piece piece = ndv_fetch_piece(unit, start, length, stage);
    unit->kernels->fold(&fold, &piece, folded_from(unit, (start - round->start) / NDV_SUM_BLOCK),
                        stage + unit->plan->partials_offset);
}

int ndv_fold_unit(const ndv_unit *unit, const ndv_fold *fold, void *totals, int64_t *indices) {
    for (int64_t start = 0, end; start < unit->length; start = end) {
        end = min64(start + unit->plan->round_blocks * NDV_SUM_BLOCK, unit->length);
        NDV_TRY(visit_stretch((stretch){unit, fold_piece, &(fold_round){fold, start}, start, end}));
        unit->kernels->merge(fold->kind, folded_from(unit, 0), ceil_div(end - start, NDV_SUM_BLOCK),
                             start, unit->lines, totals, indices);
    }
    return NDV_OK;
}

static int64_t totals_bytes(const plan *p) {
    return round_up(p->unit_lines, LINE_GROUP) * sizeof(double);
}

/* A unit's scratch is its stage, its three arrays of totals, and its folded values and places. */
static int64_t unit_bytes(const plan *p) {
    return p->stage_bytes + 3 * totals_bytes(p) + 2 * p->round_blocks * p->line_row;
}

static ndv_matrix place(const plan *p, const ndv_tensor *t, int operand, const int64_t *offsets,
                        int64_t first) {
    int64_t step = p->inner.extent > 1 ? p->inner.strides[operand] : t->item_size;
    ndv_matrix lines = {t->data + offsets[operand], p->across.strides[operand], step, t->dtype};
    lines = ndv_matrix_at(lines, first, 0);
    return p->down ? ndv_transposed(lines) : lines;
}

static int visit_unit(const plan *p, int64_t index, char *scratch) {
    const ndv_line_job *job = p->job;
    int64_t offsets[2], first = index % p->units_across * p->unit_lines;
    ndv_axes_offsets(&p->outer, index / p->units_across, offsets);
    char *totals = scratch + p->stage_bytes;
    ndv_unit unit = {
        .kernels = job->kernels,
        .lines = min64(p->unit_lines, p->across.extent - first),
        .length = p->length,
        .down = p->down,
        .one_piece = !p->split && p->length <= p->piece_length,
        .x = place(p, job->x, X, offsets, first),
        .out = place(p, job->out, OUT, offsets, first),
        .totals = {totals, totals + totals_bytes(p), totals + 2 * totals_bytes(p)},
        .stage = scratch,
        .plan = p,
        .folded = totals + 3 * totals_bytes(p),
    };
    return job->visit(job->context, &unit);
}

static void visit_units(const void *context, int64_t task, char *scratch) {
    const plan *p = context;
    int64_t first = task * p->units_per_task, end = min64(first + p->units_per_task, p->units);
    for (int64_t index = first; index < end; index++)
        visit_unit(p, index, scratch); /* only a split can fail */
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
           (p->down ? p->across : p->inner).strides[X] == job->kernels->lane_size;
}

/* A unit that would not stay in the cache anyway is made wide, since memory favours long runs. */
static int64_t most_lines_down(const plan *p) {
    const bool stays = !p->job->one_pass && p->length <= NDV_SUM_BLOCK;
    if (stays || !is_read_in_place(p)) return MOST_LINES_DOWN;
    return LONG_RUN_BYTES / p->job->kernels->lane_size;
}

/* A reduction stores no pieces, and other ops store in place what is laid out as x is. */
static bool needs_a_stage(const plan *p) {
    const ndv_axis *run = p->down ? &p->across : &p->inner;
    const bool written_in_place =
        p->job->out->dtype == p->job->x->dtype && run->strides[OUT] == run->strides[X];
    return !is_read_in_place(p) || !(p->job->one_pass || written_in_place);
}

static void size_units(plan *p) {
    int64_t lines = p->across.extent, outer = ndv_axes_volume(&p->outer),
            length = max64(p->length, 1);
    /* Lines that are read only once need not fit in L1, and a few together read faster. */
    int64_t fewest = p->job->one_pass && p->along.rank == 1 ? STREAMS : 1;
    /* If `out` is transposed, fewer would each write a part of every cache line. */
    if (within(abs64(p->across.strides[OUT]), 1, abs64(p->inner.strides[OUT]) - 1))
        fewest = LINE_GROUP;
    int64_t most =
        p->down ? most_lines_down(p) : min64(max64(L1_ELEMENTS / length, fewest), MOST_LINES_ALONG);
    int64_t parts = ceil_div(lines, most), wanted = p->threads == 1 ? 1 : 2 * p->threads;
    if (outer * parts < wanted) {
        p->split = !p->job->sequential && length >= p->threads * NDV_SUM_BLOCK;
        if (!p->split) parts = round_up(parts, ceil_div(p->threads, outer));
    }
    p->unit_lines =
        min64(even_piece(lines, parts, p->down || fewest == LINE_GROUP ? LINE_GROUP : 1), lines);
    p->units_across = ceil_div(lines, p->unit_lines);
    p->units = outer * p->units_across;
}

static void size_pieces(plan *p) {
    int64_t size = p->job->kernels->lane_size;
    int64_t blocks = p->down ? 1 : p->along.rank > 1 ? NESTED_PIECE_BLOCKS : PIECE_BLOCKS;
    if (!p->down && p->unit_lines == 1 && p->job->one_pass && is_read_in_place(p))
        blocks = LONE_PIECE_BLOCKS;
    p->piece_length = blocks * NDV_SUM_BLOCK;
    p->line_row = round_up(p->unit_lines, LINE_GROUP) * size;
    int64_t piece_row = !needs_a_stage(p) ? 0 : p->down ? p->line_row : p->unit_lines * size;
    p->partials_offset = round_up(piece_row * min64(p->length, p->piece_length), NDV_CACHE_LINE);
    p->stage_bytes = p->partials_offset + NDV_PARTIAL_SUMS * p->line_row;
    p->round_blocks =
        min64(p->split ? ROUND_BYTES / p->line_row : blocks, ceil_div(p->length, NDV_SUM_BLOCK));
}

int ndv_for_each_unit(const ndv_line_job *job) {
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
    p.down = should_run_down(&p);
    size_units(&p);
    size_pieces(&p);

    if (!p.split) {
        p.units_per_task = ceil_div(p.units, ndv_tasks_for(p.threads));
        return ndv_run_job(&(ndv_job){visit_units, &p, ceil_div(p.units, p.units_per_task),
                                      p.threads, unit_bytes(&p)});
    }
    char *scratch = ndv_allocate(unit_bytes(&p), false);
    int status = scratch ? NDV_OK : NDV_ERROR_MEMORY;
    for (int64_t index = 0; index < p.units && status == NDV_OK; index++)
        status = visit_unit(&p, index, scratch);
    ndv_free(scratch);
    return status;
}
