/* The thread pool, as drivers see it. A job is a number of independent tasks, which may run in any
 * order. pool.c decides who runs a job, and team.c shares it among the workers. */
#pragma once

#include "core/base.h"

/* Memory that a later job will read, in equal shares. */
typedef struct {
    const char *data;
    int32_t share_bytes, shares;
} ndv_upcoming;

typedef struct {
    /* Runs one task. `scratch` is the running thread's own, aligned to a cache line. Its first word
     * starts as zero, so that a task can note there what it has left for the thread's next one. */
    void (*run)(const void *context, int64_t task, char *scratch);
    const void *context;
    int64_t tasks;
    int threads; /* from ndv_threads_for. Each starts on its own share of consecutive tasks */
    int64_t scratch_bytes;
    ndv_upcoming upcoming; /* optional: a thread with nothing to do prefetches its share of this */
} ndv_job;

/* Enough that a thread which starts late or is interrupted leaves the others little to wait for. */
enum { NDV_TASKS_PER_THREAD = 8 };

static inline int64_t ndv_tasks_for(int threads) {
    return threads > 1 ? threads * NDV_TASKS_PER_THREAD : 1;
}

/* How many threads are worth using on work that takes one core about this many cycles. Inside a
 * task, that is one. */
int ndv_threads_for(double cycles);

/* Runs every task, on the caller and on any workers that are or become free. It can fail only
 * before the first task, for lack of scratch memory, and so never if it asks for none. */
int ndv_run_job(const ndv_job *job);

/* Between these two, the thread keeps its team and its scratch memory from job to job. They nest.
 */
void ndv_begin_jobs(void);
void ndv_end_jobs(void);
