/* The ops that carry a state from token to token.
 *
 * A task takes a strip of one head's columns through a whole sequence. It keeps their state in its
 * scratch, and goes in runs of a few tokens, each of which ends where the state is to be saved. */
#include "core/recurrence.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/kernels/recurrence_api.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    RUN_TOKENS = 16,
    CONV_COLUMNS = 256, /* a run's rows of x and of the result then fit in L1 */

    /* For a vector: of the state in the delta rule, and of one tap of the convolution. */
    STEP_CYCLES = 2,
    /* For a vector of the state, which comes from memory and goes back. */
    STATE_CYCLES = 16,
};

/* The part of the operands that one task has, and its scratch. */
typedef struct {
    int64_t head, column, columns;
    ndv_rows state; /* its `depth` rows have room for a run's rows after them */
    char *room;
} strip;

typedef struct recurrence_job {
    ndv_recurrence r;
    ndv_schedule schedule;
    const ndv_kernels *kernels;
    /* Takes the state through some tokens, and returns their results. */
    ndv_rows (*advance)(const struct recurrence_job *job, const strip *s, int64_t first,
                        int64_t tokens);
    int64_t width, strips; /* the columns in a strip, and the strips in a head */
    int64_t room_bytes;    /* that `advance` needs */
} recurrence_job;

/* A strip of a tensor that is shaped as `out`, from one token on. */
static ndv_matrix tokens_of(const recurrence_job *job, const ndv_tensor *x, const strip *s,
                            int64_t first) {
    const ndv_matrix head = {x->data + s->head * ndv_head_stride(&job->r, x), x->strides[0],
                             x->strides[x->rank - 1], x->dtype};
    return ndv_matrix_at(head, first, s->column);
}

static ndv_matrix slot_of(const recurrence_job *job, const strip *s, int64_t slot) {
    const ndv_tensor *state = job->r.state;
    ndv_matrix rows = tokens_of(job, state, s, slot);
    rows.row = state->strides[state->rank - 2];
    return rows;
}

static ndv_rows rows_from(ndv_rows x, int64_t row) {
    return (ndv_rows){x.data + row * x.row, x.row};
}

/* A run's rows of q or k: where they lie if they can be, and otherwise in `room`. */
static ndv_rows key_rows(const recurrence_job *job, const ndv_tensor *x, const strip *s,
                         int64_t first, int64_t tokens, char *room) {
    const strip shared = {s->head / (job->r.heads / x->shape[1])};
    const ndv_matrix given = tokens_of(job, x, &shared, first);
    if (ndv_is_rows(job->kernels, &given) || job->r.depth == 0) return ndv_rows_of(given);
    const ndv_rows copy = {room, job->r.depth * job->kernels->scalar_size};
    job->kernels->load(copy, &given, tokens, job->r.depth);
    return copy;
}

static const char *gates(const recurrence_job *job, const ndv_tensor *x, const strip *s,
                         int64_t first, int64_t tokens, char *room) {
    const ndv_matrix by_head = {x->data, x->strides[1], x->strides[0], x->dtype};
    const ndv_matrix given = ndv_matrix_at(by_head, s->head, first);
    job->kernels->load((ndv_rows){room}, &given, 1, tokens);
    return room;
}

static ndv_rows apply_delta_rule(const recurrence_job *job, const strip *s, int64_t first,
                                 int64_t tokens) {
    const ndv_tensor *x = job->r.inputs;
    const int64_t depth = job->r.depth, unit = RUN_TOKENS * job->kernels->scalar_size;
    const ndv_rows values = rows_from(s->state, depth);
    const ndv_matrix v = tokens_of(job, &x[NDV_DELTA_V], s, first);
    job->kernels->load(values, &v, tokens, s->columns);
    job->kernels->recurrence->delta_rule(&(ndv_delta_run){
        key_rows(job, &x[NDV_DELTA_Q], s, first, tokens, s->room + 2 * unit),
        key_rows(job, &x[NDV_DELTA_K], s, first, tokens, s->room + (2 + depth) * unit),
        gates(job, &x[NDV_DELTA_DECAY], s, first, tokens, s->room),
        gates(job, &x[NDV_DELTA_BETA], s, first, tokens, s->room + unit), values.data,
        s->state.data, tokens, depth});
    return values;
}

/* The state is the last rows of x, so the run's own rows go straight after it. */
static ndv_rows convolve(const recurrence_job *job, const strip *s, int64_t first, int64_t tokens) {
    const ndv_tensor *weight = &job->r.inputs[NDV_CAUSAL_WEIGHT];
    const int64_t depth = job->r.depth;
    const ndv_rows results = {s->room, s->state.row}, weights = rows_from(results, RUN_TOKENS);
    const ndv_matrix x = tokens_of(job, &job->r.inputs[NDV_CAUSAL_X], s, first);
    const ndv_matrix by_tap = {weight->data + s->column * weight->strides[0], weight->strides[1],
                               weight->strides[0], weight->dtype};
    job->kernels->load(weights, &by_tap, depth + 1, s->columns);
    job->kernels->load(rows_from(s->state, depth), &x, tokens, s->columns);
    job->kernels->recurrence->slide(results, s->state, weights, tokens, depth + 1, s->columns);
    memmove(s->state.data, rows_from(s->state, tokens).data, depth * s->state.row);
    return results;
}

static void run_sequence(const recurrence_job *job, const strip *s, ndv_stretch sequence) {
    const int64_t *save_slots = job->schedule.save_slots, depth = job->r.depth;
    if (sequence.start_slot == NDV_NO_SLOT) {
        memset(s->state.data, 0, depth * s->state.row);
    } else if (depth > 0) {
        const ndv_matrix start = slot_of(job, s, sequence.start_slot);
        job->kernels->load(s->state, &start, depth, s->columns);
    }
    for (int64_t first = sequence.first, end; first < sequence.end; first = end) {
        const int64_t furthest = min64(first + RUN_TOKENS, sequence.end);
        for (end = first + 1; end < furthest && save_slots[end - 1] == NDV_NO_SLOT;) end++;
        const ndv_matrix out = tokens_of(job, job->r.out, s, first);
        job->kernels->store(&out, job->advance(job, s, first, end - first), end - first,
                            s->columns);
        if (save_slots[end - 1] != NDV_NO_SLOT && depth > 0) {
            const ndv_matrix saved = slot_of(job, s, save_slots[end - 1]);
            job->kernels->store(&saved, s->state, depth, s->columns);
        }
    }
}

static void clear_padding(const recurrence_job *job, const strip *s, int64_t first) {
    const ndv_matrix out = tokens_of(job, job->r.out, s, first);
    memset(s->state.data, 0, s->state.row);
    job->kernels->store(&out, (ndv_rows){s->state.data}, job->r.tokens - first, s->columns);
}

static int64_t scratch_bytes(const recurrence_job *job) {
    return (job->r.depth + RUN_TOKENS) * job->width * job->kernels->scalar_size + job->room_bytes;
}

/* The sequences are the inner axis of the tasks, so that threads get even shares of the tokens. */
static void run_task(const void *context, int64_t task, char *scratch) {
    const recurrence_job *job = context;
    const ndv_schedule *schedule = &job->schedule;
    const int64_t count = max64(schedule->count, 1), sequence = task / job->strips % count;
    strip s = {task / job->strips / count, task % job->strips * job->width};
    s.columns = min64(job->width, job->r.columns - s.column);
    s.state = (ndv_rows){scratch, job->width * job->kernels->scalar_size};
    s.room = rows_from(s.state, job->r.depth + RUN_TOKENS).data;
    /* Stray bits in the lanes past the last column could be slow subnormals. */
    if (s.columns < job->width) memset(scratch, 0, scratch_bytes(job));

    int64_t end = 0;
    if (schedule->count > 0) {
        run_sequence(job, &s, schedule->sequences[sequence]);
        end = schedule->sequences[sequence].end;
    }
    if (sequence == count - 1 && end < job->r.tokens) clear_padding(job, &s, end);
}

static recurrence_job new_job(const ndv_instruction *in) {
    return (recurrence_job){ndv_describe_recurrence(in),
                            .kernels =
                                ndv_current_kernels()[ndv_arithmetic_type(in->operands->dtype)]};
}

static int run(const ndv_instruction *in, recurrence_job *job) {
    const ndv_recurrence *r = &job->r;
    NDV_TRY(ndv_read_schedule(in, &job->schedule));
    job->strips = ceil_div(r->columns, job->width);
    const double vectors = (double)(r->heads * r->columns) * (r->depth + 1) / job->kernels->lanes;
    const int threads = ndv_threads_for(
        vectors * (STEP_CYCLES * (double)r->tokens + STATE_CYCLES * (double)job->schedule.count));
    const int64_t tasks = r->heads * max64(job->schedule.count, 1) * job->strips;
    const int status = ndv_run_job(&(ndv_job){run_task, job, tasks, threads, scratch_bytes(job)});
    free(job->schedule.sequences);
    return status;
}

int ndv_cpu_delta_rule(const ndv_instruction *in) {
    recurrence_job job = new_job(in);
    job.advance = apply_delta_rule, job.width = job.kernels->recurrence->delta_columns;
    job.room_bytes = 2 * (1 + job.r.depth) * RUN_TOKENS * job.kernels->scalar_size;
    return run(in, &job);
}

int ndv_cpu_causal_conv(const ndv_instruction *in) {
    recurrence_job job = new_job(in);
    job.advance = convolve, job.width = CONV_COLUMNS;
    job.room_bytes = (RUN_TOKENS + job.r.depth + 1) * CONV_COLUMNS * job.kernels->scalar_size;
    return run(in, &job);
}
