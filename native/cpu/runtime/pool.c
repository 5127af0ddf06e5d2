#include "cpu/runtime/pool.h"

#include <pthread.h>
#include <string.h>

#include "cpu/runtime/machine.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/team.h"

/* Sharing a job costs a microsecond or two, which a small one cannot repay. Each further thread
 * adds little to that if it is spinning, and more if it must be woken. */
static const double LEAST_SHARED_CYCLES = 16000;
static const double CYCLES_FOR_AN_AWAKE_WORKER = 4000, CYCLES_FOR_A_SLEEPING_WORKER = 20000;

static _Thread_local struct {
    int holds;      /* calls of ndv_begin_jobs that have not ended */
    ndv_team *team; /* formed by the first job that is worth sharing */
    int64_t last_asked;
} caller;

/* Whether a worker is spinning now, or this thread's calls come so close together that one will be
 * from the next call on. */
static bool expects_an_awake_worker(void) {
    if (caller.team) return true;
    const int64_t before = caller.last_asked;
    caller.last_asked = ndv_nanoseconds();
    return caller.last_asked - before < NDV_SPIN_NANOSECONDS / 2 || ndv_a_worker_is_awake();
}

int ndv_threads_for(double cycles) {
    if (cycles < LEAST_SHARED_CYCLES || ndv_is_in_a_job()) return 1;
    const int most = ndv_get_num_threads();
    double threads = cycles / CYCLES_FOR_A_SLEEPING_WORKER;
    if (threads < most && expects_an_awake_worker()) threads = cycles / CYCLES_FOR_AN_AWAKE_WORKER;
    return threads < most ? (int)max64((int64_t)threads, 1) : most;
}

void ndv_begin_jobs(void) { caller.holds++; }

void ndv_end_jobs(void) {
    if (--caller.holds > 0) return;
    if (caller.team) ndv_disband_team(caller.team);
    caller.team = NULL;
    ndv_trim_scratch(0);
}

static void run_alone(const ndv_job *job, char *scratch) {
    memset(scratch, 0, sizeof(int64_t));
    for (int64_t task = 0; task < job->tasks; task++) job->run(job->context, task, scratch);
}

enum { STACK_SCRATCH_BYTES = 3 << 10 }; /* under a page, so it needs no stack probe */

/* A small job takes its scratch from the stack, to save an allocation. This is not inlined, so
 * that larger jobs do not carry its frame. */
static __attribute__((noinline)) int run_on_the_stack(const ndv_job *job) {
    _Alignas(NDV_CACHE_LINE) char scratch[STACK_SCRATCH_BYTES];
    run_alone(job, scratch);
    return NDV_OK;
}

static void run_outermost(ndv_job job, char *scratch) {
    job.threads = (int)min64(job.threads, job.tasks);
    if (job.threads > 1 && !caller.team) caller.team = ndv_form_team();
    if (job.threads > 1 && caller.team)
        ndv_run_with_team(caller.team, &job, scratch);
    else
        run_alone(&job, scratch);
}

/* A job inside a task may be on a worker, so it leaves any message to the outer job's driver. */
int ndv_run_job(const ndv_job *job) {
    const bool fits_the_stack = job->scratch_bytes <= STACK_SCRATCH_BYTES;
    if (job->threads == 1 && fits_the_stack) return run_on_the_stack(job);
    const bool is_nested = ndv_is_in_a_job();
    char *scratch = ndv_take_scratch(job->scratch_bytes);
    if (!scratch && fits_the_stack) return run_on_the_stack(job);
    if (!scratch && is_nested) return NDV_ERROR_MEMORY;
    if (!scratch)
        return ndv_fail(NDV_ERROR_MEMORY, "cannot allocate %lld bytes",
                        (long long)job->scratch_bytes);

    if (!is_nested) ndv_begin_jobs();
    is_nested ? run_alone(job, scratch) : run_outermost(*job, scratch);
    ndv_give_back_scratch(scratch);
    if (!is_nested) ndv_end_jobs();
    return NDV_OK;
}

/* A callback in a program may fork, and the child starts with no teams. */
static void forget_the_team(void) { caller.team = NULL; }

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(NULL, NULL, forget_the_team);
}
