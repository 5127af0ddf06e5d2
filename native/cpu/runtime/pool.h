/* The thread pool. A job is a number of independent tasks, which may run in any order. */
#pragma once

#include "core/base.h"

typedef struct {
    /* Runs one task. `scratch` is the running thread's own, aligned to a cache line. Its first word
     * starts as zero, so that a task can note there what it has left for the thread's next one. */
    void (*run)(const void *context, int64_t task, char *scratch);
    const void *context;
    int64_t tasks;
    int threads; /* at most; from ndv_threads_for */
    int64_t scratch_bytes;
} ndv_job;

/* Enough that a thread which starts late or is interrupted leaves the others little to wait for. */
enum { NDV_TASKS_PER_THREAD = 8 };

static inline int64_t ndv_tasks_for(int threads) {
    return threads > 1 ? threads * NDV_TASKS_PER_THREAD : 1;
}

/* How many threads are worth using on work that takes one core about this many cycles. */
int ndv_threads_for(double cycles);

/* Runs every task, on the caller and on as many workers as are free. It can fail only before the
 * first task, for lack of scratch memory. */
int ndv_run_job(const ndv_job *job);
