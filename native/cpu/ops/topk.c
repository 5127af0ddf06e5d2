/* The k greatest elements of each line, greatest first. Of equal elements, the earlier wins.
 *
 * The best k so far are kept in a heap whose root is the weakest, so most elements cost only
 * one comparison with it. Emptying the heap then gives them from last to first. */
#include <string.h>

#include "core/attributes.h"
#include "core/axes.h"
#include "cpu/loops/keys.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"

enum { VALUES, INDICES, X };

enum {
    ELEMENTS_PER_TASK = 16384,
    CYCLES_PER_ELEMENT = 2,  /* to make its key and compare it */
    CYCLES_PER_RESULT = 100, /* for the mispredicted branches of a few trips through the heap */
};

typedef struct {
    int64_t key, index;
} entry;

typedef struct {
    ndv_order order;
    const ndv_tensor *operands;
    ndv_axes outer;
    int64_t lines, lines_per_task;
} topk_job;

static bool loses_to(entry a, entry b) {
    return a.key < b.key || (a.key == b.key && a.index > b.index);
}

/* Puts `moving` in the heap at `place`, or below it if it beats the entries there. */
static void sift_down(entry *heap, int64_t count, int64_t place, entry moving) {
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && loses_to(heap[child + 1], heap[child]);
        if (!loses_to(heap[child], moving)) break;
        heap[place] = heap[child];
    }
    heap[place] = moving;
}

static void select_best(ndv_order order, ndv_matrix line, int64_t length, entry *heap, int64_t k) {
    int64_t keys[NDV_KEY_CHUNK];
    for (int64_t start = 0; start < length; start += NDV_KEY_CHUNK) {
        int64_t count = min64(NDV_KEY_CHUNK, length - start), j = 0;
        ndv_load_keys(order, keys, ndv_matrix_at(line, 0, start), count);
        /* Filling from the back leaves each new entry above a finished heap. */
        for (; j < count && start + j < k; j++)
            sift_down(heap, k, k - 1 - start - j, (entry){keys[j], start + j});
        for (; j < count; j++)
            if (keys[j] > heap[0].key) sift_down(heap, k, 0, (entry){keys[j], start + j});
    }
}

static void run_lines(const void *context, int64_t task, char *scratch) {
    const topk_job *job = context;
    const ndv_tensor *values = &job->operands[VALUES], *indices = &job->operands[INDICES],
                     *x = &job->operands[X];
    const int last = x->rank - 1;
    entry *heap = (entry *)scratch;
    int64_t end = min64((task + 1) * job->lines_per_task, job->lines);
    for (int64_t number = task * job->lines_per_task; number < end; number++) {
        int64_t offsets[3];
        ndv_axes_offsets(&job->outer, number, offsets);
        ndv_matrix line = {x->data + offsets[X], 0, x->strides[last], x->dtype};
        select_best(job->order, line, x->shape[last], heap, values->shape[last]);
        for (int64_t rank = values->shape[last] - 1; rank >= 0; rank--) {
            int64_t index = heap[0].index;
            memcpy(values->data + offsets[VALUES] + rank * values->strides[last],
                   line.data + index * line.col, x->item_size);
            memcpy(indices->data + offsets[INDICES] + rank * indices->strides[last], &index,
                   sizeof index);
            sift_down(heap, rank, 0, heap[rank]);
        }
    }
}

int ndv_cpu_topk(const ndv_instruction *in) {
    const ndv_tensor *x = &in->operands[X];
    const int last = x->rank - 1;
    const int64_t length = x->shape[last], k = in->operands[VALUES].shape[last];
    topk_job job;
    job.order = ndv_order_of(x->dtype, ndv_topk_takes_least(in)), job.operands = in->operands;
    ndv_collapse_axes(&job.outer, in->operands, in->count, UINT64_C(1) << last);
    job.lines = ndv_axes_volume(&job.outer);
    job.lines_per_task = ceil_div(ELEMENTS_PER_TASK, length);
    int threads = ndv_threads_for((double)job.lines *
                                  (double)(CYCLES_PER_ELEMENT * length + CYCLES_PER_RESULT * k));
    return ndv_run_job(&(ndv_job){run_lines, &job, ceil_div(job.lines, job.lines_per_task), threads,
                                  k * (int64_t)sizeof(entry)});
}
