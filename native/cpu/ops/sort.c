/* Stable sort and argsort along the last axis. Both come down to sorting plain integers.
 *
 * sort turns the elements into keys, sorts those, and turns them back. Elements with equal keys
 * have equal bits, apart from zeros and NaNs, which are then copied from x in their order there.
 *
 * argsort sorts entries, each an int64 with a key in its high bits and a place in its low bits. So
 * equal keys stay in order. If the keys are too long to fit, their low bits are left out, and each
 * run of entries that tie is sorted again by those. */
#include <stdatomic.h>

#include "core/axes.h"
#include "cpu/loops/keys.h"
#include "cpu/loops/quicksort.h"
#include "cpu/loops/short_sort.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { OUT, X };

enum {
    CYCLES_PER_ELEMENT = 12, /* measured for a million float32 with AVX-512; all else is slower */
    CYCLES_PER_LINE = 150,
    LINES_PER_THREAD = 2, /* with fewer, the threads share each line */
    BLOCK = 4096,         /* elements that stay in L1 between two steps of a conversion */
};

/* One line, and the memory for sorting it. */
typedef struct {
    ndv_order order;
    ndv_matrix x, out;
    int64_t length;
    char *keys, *spare; /* each has room for the line's keys or entries */
    int threads;
} line;

/* ---- Sharing a pass over a line among threads ---- */

typedef void block_visitor(void *context, int64_t start, int64_t count);

typedef struct {
    block_visitor *visit;
    void *context;
    int64_t length, task_length;
} pass;

static void visit_blocks(const void *context, int64_t task, char *scratch) {
    (void)scratch;
    const pass *p = context;
    const int64_t end = min64((task + 1) * p->task_length, p->length);
    for (int64_t start = task * p->task_length; start < end; start += BLOCK)
        p->visit(p->context, start, min64(BLOCK, end - start));
}

static void for_each_block(block_visitor *visit, void *context, int64_t length, int threads) {
    pass p = {visit, context, length, length};
    if (threads == 1) {
        visit_blocks(&p, 0, NULL);
        return;
    }
    p.task_length = even_piece(length, ndv_tasks_for(threads), BLOCK);
    /* It asks for no scratch, so it cannot fail. */
    ndv_run_job(&(ndv_job){visit_blocks, &p, ceil_div(length, p.task_length), threads});
}

/* ---- sort ---- */

typedef struct {
    const line *line;
    atomic_bool lost_bits; /* x has -0 or NaN */
} conversion;

static void encode_block(void *context, int64_t start, int64_t count) {
    conversion *c = context;
    const ndv_order order = c->line->order;
    const ndv_matrix from = ndv_matrix_at(c->line->x, 0, start);
    char *keys = c->line->keys + start * order.kernels->scalar_size;
    order.kernels->load((ndv_rows){keys}, &from, 1, count);
    if (order.kernels->to_keys(keys, count, order.flip))
        atomic_store_explicit(&c->lost_bits, true, memory_order_relaxed);
}

static void decode_block(void *context, int64_t start, int64_t count) {
    const line *l = ((conversion *)context)->line;
    const ndv_matrix to = ndv_matrix_at(l->out, 0, start);
    char *keys = l->keys + start * l->order.kernels->scalar_size;
    l->order.kernels->from_keys(keys, count, l->order.flip);
    l->order.kernels->store(&to, (ndv_rows){keys}, 1, count);
}

/* How many of the line's sorted keys are less than `key`. */
static int64_t keys_below(const line *l, int64_t key) {
    const bool wide = l->order.kernels->scalar_size == 8;
    int64_t low = 0, high = l->length;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if ((wide ? ((int64_t *)l->keys)[middle] : ((int32_t *)l->keys)[middle]) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Copies the elements of x that have this key to `out`, from `place` on. */
static void copy_ties(const line *l, int64_t key, int64_t place) {
    const int64_t size = ndv_dtype_size(l->x.dtype);
    int64_t keys[NDV_KEY_CHUNK], found[NDV_KEY_CHUNK];
    for (int64_t start = 0; start < l->length; start += NDV_KEY_CHUNK) {
        const int64_t count = min64(NDV_KEY_CHUNK, l->length - start);
        ndv_load_keys(l->order, keys, ndv_matrix_at(l->x, 0, start), count);
        int64_t ties = 0;
        for (int64_t i = 0; i < count; ties += keys[i++] == key) found[ties] = start + i;
        /* Bounded, since another library could be writing x. */
        for (int64_t i = 0; i < ties && place < l->length; i++, place++)
            ndv_copy_element(l->out.data + place * l->out.col, l->x.data + found[i] * l->x.col,
                             size);
    }
}

static void sort_line(const line *l) {
    const int size = l->order.kernels->scalar_size;
    conversion c = {l};
    for_each_block(encode_block, &c, l->length, l->threads);
    ndv_quicksort(l->keys, l->spare, l->length, size, l->threads);
    if (!c.lost_bits) {
        for_each_block(decode_block, &c, l->length, l->threads);
        return;
    }
    const int64_t zero = l->order.flip, nan = (size == 4 ? INT32_MAX : INT64_MAX) ^ l->order.flip;
    const int64_t first_zero = keys_below(l, zero), first_nan = keys_below(l, nan);
    const bool has_zeros = keys_below(l, zero + 1) > first_zero;
    for_each_block(decode_block, &c, l->length, l->threads);
    if (has_zeros) copy_ties(l, zero, first_zero);
    if (first_nan < l->length) copy_ties(l, nan, first_nan);
}

/* ---- argsort ---- */

/* Some of a line's entries, to be sorted. An entry is (key - least) >> dropped, and then the
 * `place_bits` of its place. Its sign bit stays clear. */
typedef struct {
    const line *line;
    int64_t *entries, *keys; /* the keys are in the line's spare room */
    int64_t count;
    int place_bits, dropped;
    _Atomic int64_t least, greatest; /* no key is outside these */
} run;

static int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }
static int64_t place_of(int64_t entry, int place_bits) {
    return entry & ~(UINT64_MAX << place_bits);
}

static void widen_bounds(run *r, const int64_t *keys, int64_t count) {
    int64_t least = INT64_MAX, greatest = INT64_MIN;
    for (int64_t i = 0; i < count; i++)
        least = min64(least, keys[i]), greatest = max64(greatest, keys[i]);
    int64_t seen = r->least;
    while (least < seen && !atomic_compare_exchange_weak(&r->least, &seen, least)) continue;
    seen = r->greatest;
    while (greatest > seen && !atomic_compare_exchange_weak(&r->greatest, &seen, greatest))
        continue;
}

/* For a whole line, whose entries start as 0, 1, 2 and so on. */
static void load_block(void *context, int64_t start, int64_t count) {
    run *r = context;
    int64_t *entries = r->entries;
    for (int64_t i = start; i < start + count; i++) entries[i] = i;
    ndv_load_keys(r->line->order, r->keys + start, ndv_matrix_at(r->line->x, 0, start), count);
    widen_bounds(r, r->keys + start, count);
}

/* For a run of ties, whose entries are cut back to their places. */
static void gather_block(void *context, int64_t start, int64_t count) {
    run *r = context;
    int64_t *entries = r->entries + start;
    for (int64_t i = 0; i < count; i++) entries[i] = place_of(entries[i], r->place_bits);
    ndv_gather_keys(r->line->order, r->keys + start, r->line->x, entries, count);
    widen_bounds(r, r->keys + start, count);
}

static void pack_block(void *context, int64_t start, int64_t count) {
    const run *r = context;
    const uint64_t least = r->least, *keys = (uint64_t *)r->keys;
    const int dropped = r->dropped, place_bits = r->place_bits;
    int64_t *entries = r->entries;
    for (int64_t i = start; i < start + count; i++)
        entries[i] |= (keys[i] - least) >> dropped << place_bits;
}

/* Sorts `count` entries from `first` on, whose keys differ only in their `key_bits` low bits. */
static void sort_run(const line *l, int64_t first, int64_t count, int key_bits,
                     block_visitor *read_keys) {
    const int threads = l->threads > 1 ? ndv_threads_for((double)count * CYCLES_PER_ELEMENT) : 1;
    run r = {l,
             (int64_t *)l->keys + first,
             (int64_t *)l->spare + first,
             count,
             bit_length(l->length - 1),
             0,
             INT64_MAX,
             INT64_MIN};
    for_each_block(read_keys, &r, count, threads);
    if (r.least == r.greatest) return;

    /* Trusting `key_bits` ends the recursion, even if another library is writing x. */
    key_bits = (int)min64(key_bits, bit_length((uint64_t)r.greatest - r.least));
    r.dropped = (int)max64(key_bits + r.place_bits - 63, 0);
    for_each_block(pack_block, &r, count, threads);
    ndv_quicksort(r.entries, r.keys, count, sizeof(int64_t), threads);
    if (r.dropped == 0) return;

    for (int64_t start = 0, end; start < count; start = end) {
        end = start + 1;
        while (end < count && (r.entries[end] ^ r.entries[start]) >> r.place_bits == 0) end++;
        if (end - start > 1) sort_run(l, first + start, end - start, r.dropped, gather_block);
    }
}

static void store_places(void *context, int64_t start, int64_t count) {
    const line *l = context;
    const int place_bits = bit_length(l->length - 1);
    const ndv_matrix to = ndv_matrix_at(l->out, 0, start);
    int64_t *entries = (int64_t *)l->keys + start;
    for (int64_t i = 0; i < count; i++) entries[i] = place_of(entries[i], place_bits);
    ndv_current_kernels()[NDV_INT64]->store(&to, (ndv_rows){(char *)entries}, 1, count);
}

static void argsort_line(const line *l) {
    sort_run(l, 0, l->length, 64, load_block);
    for_each_block(store_places, (void *)l, l->length, l->threads);
}

/* ---- Sharing the lines among threads ---- */

/* A group is one line, or if the lines are short, some neighbours along the `across` axis. */
typedef struct {
    void (*sort)(const line *line);
    line first; /* but for its memory */
    ndv_axes outer;
    ndv_axis across;
    int64_t group_lines, groups_across, groups, groups_per_task, key_bytes;
} sort_job;

static void sort_group(const sort_job *job, int64_t number, char *scratch) {
    int64_t offsets[2];
    ndv_axes_offsets(&job->outer, number / job->groups_across, offsets);
    const int64_t first = number % job->groups_across * job->group_lines;
    const int64_t lines = min64(job->group_lines, job->across.extent - first);
    line l = job->first;
    l.x.data += offsets[X] + first * l.x.row, l.out.data += offsets[OUT] + first * l.out.row;
    if (lines >= NDV_FEWEST_SHORT_LINES &&
        ndv_sort_short_lines(l.order, ndv_transposed(l.out), ndv_transposed(l.x), l.length, lines,
                             job->sort == argsort_line, scratch))
        return;
    l.keys = scratch, l.spare = scratch + job->key_bytes;
    for (int64_t i = 0; i < lines; i++) {
        line own = l;
        own.x = ndv_matrix_at(l.x, i, 0), own.out = ndv_matrix_at(l.out, i, 0);
        job->sort(&own);
    }
}

static void sort_groups(const void *context, int64_t task, char *scratch) {
    const sort_job *job = context;
    const int64_t end = min64((task + 1) * job->groups_per_task, job->groups);
    for (int64_t number = task * job->groups_per_task; number < end; number++)
        sort_group(job, number, scratch);
}

static int sort_each_line(const ndv_instruction *in, void (*sort)(const line *), int key_size) {
    const ndv_tensor *out = &in->operands[OUT], *x = &in->operands[X];
    const int last = x->rank - 1;
    const int64_t length = x->shape[last];
    sort_job job;
    job.sort = sort;
    ndv_collapse_axes(&job.outer, in->operands, in->count, UINT64_C(1) << last);
    const int64_t lines = ndv_axes_volume(&job.outer);
    job.across = ndv_take_axis(&job.outer, job.outer.rank - 1);
    job.first = (line){ndv_order_of(x->dtype, in->attributes[0]),
                       {x->data, job.across.strides[X], x->strides[last], x->dtype},
                       {out->data, job.across.strides[OUT], out->strides[last], out->dtype},
                       length,
                       .threads = 1};
    const bool are_short =
        length <= NDV_LONGEST_SHORT_LINE && job.across.extent >= NDV_FEWEST_SHORT_LINES;
    job.group_lines = are_short ? ndv_short_lines_at_once(length) : 1;
    job.groups_across = ceil_div(job.across.extent, job.group_lines);
    job.groups = ndv_axes_volume(&job.outer) * job.groups_across;
    job.key_bytes = round_up(length * key_size, NDV_CACHE_LINE);
    const int64_t scratch_bytes = are_short ? NDV_SHORT_SORT_BYTES : 2 * job.key_bytes;

    const double line_cycles = (double)length * CYCLES_PER_ELEMENT + CYCLES_PER_LINE;
    const int threads = ndv_threads_for((double)lines * line_cycles);
    if (lines < LINES_PER_THREAD * threads && lines % threads != 0)
        job.first.threads = ndv_threads_for(line_cycles);
    const int takers = job.first.threads > 1 ? 1 : threads;
    job.groups_per_task = ceil_div(job.groups, ndv_tasks_for(takers));
    if (takers > 1)
        return ndv_run_job(&(ndv_job){sort_groups, &job, ceil_div(job.groups, job.groups_per_task),
                                      takers, scratch_bytes});
    char *scratch = ndv_allocate(scratch_bytes, false);
    if (!scratch) return NDV_ERROR_MEMORY;
    sort_groups(&job, 0, scratch);
    ndv_free(scratch);
    return NDV_OK;
}

int ndv_cpu_sort(const ndv_instruction *in) {
    return sort_each_line(in, sort_line,
                          (int)ndv_dtype_size(ndv_arithmetic_type(in->operands[X].dtype)));
}

int ndv_cpu_argsort(const ndv_instruction *in) {
    return sort_each_line(in, argsort_line, sizeof(int64_t));
}
