/* One job at a time owns the workers; any other caller runs its job alone.
 *
 * The owner posts its job, starts on it at once, and waits only for the workers that joined in
 * time, so a worker that is slow to wake costs nothing. Each thread begins on its own share of
 * the tasks, which keeps data in the same core's cache from call to call, and then helps the
 * others.
 *
 * The owner is thread 0 of its job, and the workers have the ids from 1 up. */
#include "cpu/runtime/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cpu/runtime/machine.h"

/* A thread's share must outweigh the couple of microseconds that it costs to hand over. A job
 * smaller than two such shares gets a second thread only if that one is likely to be awake. */
static const double CYCLES_PER_THREAD = 20000, CYCLES_FOR_AN_AWAKE_WORKER = 16000;

/* How long an idle worker spins before it sleeps. That bridges the gaps between the ops of a
 * Python loop, without burning an idle core. */
static const int64_t SPIN_NANOSECONDS = 100000;

enum { SPINS_PER_CLOCK_READ = 64 };

/* A word that threads wait on: first spinning, then asleep. */
typedef struct {
    _Alignas(NDV_CACHE_LINE) atomic_uint value;
    atomic_uint sleepers;
} signal_word;

/* The tasks from `next` to `end` that are left of one thread's share. Any thread may take one. */
typedef struct {
    _Alignas(NDV_CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} share;

enum { OPEN = 1 << 30 };

static struct {
    atomic_bool owned;
    int workers; /* started so far */
    ndv_job job;
    char *scratch;
    atomic_int callers;                  /* threads whose job could use workers */
    signal_word joined;                  /* workers inside the job, plus OPEN while more may join */
    signal_word posted[NDV_MAX_THREADS]; /* by id: counts the jobs offered to that worker */
    share shares[NDV_MAX_THREADS];
} pool;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Waits until the word is no longer `seen`, and returns its new value. */
static unsigned await_change(signal_word *word, unsigned seen) {
    unsigned value;
    int64_t deadline = 0;
    for (unsigned spins = 1; (value = word->value) == seen; spins++) {
        ndv_relax();
        if (spins % SPINS_PER_CLOCK_READ) continue;
        if (!deadline) deadline = now() + SPIN_NANOSECONDS;
        if (now() < deadline) continue;
        word->sleepers++;
        while (word->value == seen)
            syscall(SYS_futex, &word->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        word->sleepers--;
    }
    return value;
}

static void add_and_wake(signal_word *word, int change) {
    word->value += change;
    if (word->sleepers)
        syscall(SYS_futex, &word->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Whether this thread should take another task. Each caller that arrives during the job needs a
 * core, so the worker with the highest id leaves. The owner never does. */
static bool has_a_core(int id) { return id == 0 || id + pool.callers <= ndv_get_num_threads(); }

static void run_tasks(int id) {
    const ndv_job *job = &pool.job;
    char *scratch = pool.scratch ? pool.scratch + id * job->scratch_bytes : NULL;
    for (int i = 0; i < job->threads; i++) {
        share *s = &pool.shares[(id + i) % job->threads];
        for (int64_t task; s->next < s->end && has_a_core(id) && (task = s->next++) < s->end;)
            job->run(job->context, task, scratch);
    }
}

/* Enters the job, unless its owner has already closed it. */
static bool join(void) {
    unsigned state = pool.joined.value;
    while (state & OPEN)
        if (atomic_compare_exchange_weak(&pool.joined.value, &state, state + 1)) return true;
    return false;
}

static void *worker_main(void *argument) {
    int id = (int)(intptr_t)argument;
    ndv_enter_default_fp_mode();
    pthread_setname_np(pthread_self(), "ndview");
    for (unsigned seen = 0;;) {
        seen = await_change(&pool.posted[id], seen);
        if (!join()) continue;
        if (id < pool.job.threads) run_tasks(id); /* a late worker may find a later, smaller job */
        add_and_wake(&pool.joined, -1);
    }
    return NULL;
}

/* Returns how many threads there are to use, which is fewer if the system refuses one. */
static int start_workers(int threads) {
    if (pool.workers + 1 >= threads) return threads;
    /* Signals must reach the application's threads, so workers inherit a full mask. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.workers + 1 < threads; pool.workers++) {
        if (pthread_create(&thread, NULL, worker_main, (void *)(intptr_t)(pool.workers + 1))) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return pool.workers + 1;
}

static void run_with_workers(const ndv_job *job, char *scratch) {
    int threads = start_workers(job->threads);
    pool.job = *job;
    pool.job.threads = threads;
    pool.scratch = scratch;
    for (int id = 0; id < threads; id++) {
        atomic_store_explicit(&pool.shares[id].next, ceil_div(job->tasks * id, threads),
                              memory_order_relaxed);
        pool.shares[id].end = ceil_div(job->tasks * (id + 1), threads);
    }
    pool.joined.value = OPEN;
    for (int id = 1; id < threads; id++) add_and_wake(&pool.posted[id], 1);

    run_tasks(0);
    /* Every task has been taken. Close the job, and wait for the workers that are still in it. */
    for (unsigned inside = atomic_fetch_and(&pool.joined.value, ~OPEN) - OPEN; inside;)
        inside = await_change(&pool.joined, inside);
}

/* Whether the first worker is spinning now, or this thread's calls come so close together that
 * it will be from the next one on. */
static bool expects_an_awake_worker(void) {
    static _Thread_local int64_t previous;
    int64_t before = previous;
    previous = now();
    const signal_word *first = &pool.posted[1];
    return previous - before < SPIN_NANOSECONDS / 2 || (first->value && !first->sleepers);
}

int ndv_threads_for(double cycles) {
    if (cycles < CYCLES_FOR_AN_AWAKE_WORKER) return 1;
    int most = ndv_get_num_threads();
    if (cycles < 2 * CYCLES_PER_THREAD) return most > 1 && expects_an_awake_worker() ? 2 : 1;
    return cycles >= most * CYCLES_PER_THREAD ? most : (int)(cycles / CYCLES_PER_THREAD);
}

enum { STACK_SCRATCH_BYTES = 3 << 10 }; /* under a page, so it needs no stack probe */

/* A small job takes its scratch from the stack, to save an allocation. This is not inlined, so
 * that larger jobs do not carry its frame. */
static __attribute__((noinline)) int run_on_the_stack(const ndv_job *job) {
    _Alignas(NDV_CACHE_LINE) char scratch[STACK_SCRATCH_BYTES];
    memset(scratch, 0, sizeof(int64_t));
    for (int64_t task = 0; task < job->tasks; task++) job->run(job->context, task, scratch);
    return NDV_OK;
}

int ndv_run_job(const ndv_job *request) {
    if (request->threads == 1 && request->scratch_bytes <= STACK_SCRATCH_BYTES)
        return run_on_the_stack(request);
    ndv_job job = *request;
    job.threads = (int)min64(job.threads, job.tasks);
    job.scratch_bytes = round_up(job.scratch_bytes, NDV_CACHE_LINE);

    bool counted = job.threads > 1;
    if (counted) job.threads = (int)min64(job.threads, ndv_get_num_threads() - pool.callers++);
    bool owner = job.threads > 1 && !atomic_exchange(&pool.owned, true);
    if (!owner) job.threads = 1;

    char *scratch = job.scratch_bytes ? ndv_allocate(job.threads * job.scratch_bytes, false) : NULL;
    int status = job.scratch_bytes && !scratch ? NDV_ERROR_MEMORY : NDV_OK;
    for (int id = 0; scratch && id < job.threads; id++)
        memset(scratch + id * job.scratch_bytes, 0, sizeof(int64_t));
    if (status == NDV_OK && owner) run_with_workers(&job, scratch);
    if (status == NDV_OK && !owner)
        for (int64_t task = 0; task < job.tasks; task++) job.run(job.context, task, scratch);

    ndv_free(scratch);
    if (owner) pool.owned = false;
    if (counted) pool.callers--;
    return status;
}

/* A forked child has none of the other threads; it starts its own when it needs them. */
static void forget_other_threads(void) {
    memset(pool.posted, 0, (pool.workers + 1) * sizeof *pool.posted);
    memset(&pool.joined, 0, sizeof pool.joined);
    pool.workers = 0;
    pool.callers = 0;
    pool.owned = false;
}

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(NULL, NULL, forget_other_threads);
}
