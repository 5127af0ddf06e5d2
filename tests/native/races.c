/* Works the pool, the locks and the allocator from many threads at once, for ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base.h"
#include "cpu/runtime/pool.h"

enum { CALLERS = 12, ROUNDS = 400, LOCKS = 3, MOST_THREADS = 64, MOST_TASKS = 150 };

static ndv_lock locks[LOCKS];
static int64_t counters[LOCKS]; /* guarded only by those locks */
static atomic_int increments, faults, deadlocks;

typedef struct {
    int *runs;
    int64_t mark; /* which a task leaves in its scratch, where no other job's may show */
} tally;

static void run_task(const void *context, int64_t task, char *scratch) {
    const tally *t = context;
    int64_t *note = (int64_t *)scratch;
    faults += *note != 0 && *note != t->mark;
    *note = t->mark, t->runs[task]++;
}

static void run_a_job(unsigned *seed) {
    static _Atomic int64_t jobs;
    const int tasks = rand_r(seed) % MOST_TASKS, threads = 1 + rand_r(seed) % MOST_THREADS;
    const tally t = {(int *)ndv_allocate(tasks * sizeof(int), true), ++jobs};
    faults += ndv_run_job(&(ndv_job){run_task, &t, tasks, threads, 8 << rand_r(seed) % 16}) != 0;
    for (int task = 0; task < tasks; task++) faults += t.runs[task] != 1;
    ndv_free(t.runs);
}

/* One job alone, and then a few on one team, as in a compiled program. */
static void use_pool(unsigned *seed) {
    run_a_job(seed);
    ndv_begin_jobs();
    for (int left = rand_r(seed) % 4; left > 0; left--) run_a_job(seed);
    ndv_end_jobs();
}

static int take(ndv_hold *hold, int lock, bool write) {
    int status;
    do status = ndv_acquire(hold, (ndv_lock *[]){&locks[lock]}, (int64_t[]){write}, 1, 0.001);
    while (status == NDV_BUSY);
    return status;
}

/* Takes two locks one after the other, in any order, so that cycles do form. */
static void use_locks(unsigned *seed) {
    int read = rand_r(seed) % LOCKS, written = (read + 1 + rand_r(seed) % (LOCKS - 1)) % LOCKS;
    ndv_hold outer = {0}, inner = {0};
    faults += take(&outer, read, false) != NDV_OK;
    int64_t seen = counters[read];
    use_pool(seed);
    int status = take(&inner, written, true);
    if (status == NDV_OK) counters[written]++, increments++;
    deadlocks += status == NDV_ERROR_DEADLOCK;
    faults += counters[read] != seen || (status != NDV_OK && status != NDV_ERROR_DEADLOCK);
    ndv_release(&inner);
    ndv_release(&outer);
}

/* A set of locks that no other thread has, large enough that the table grows and shrinks. */
static void use_many_locks(void) {
    enum { MANY = 200 };
    ndv_lock own[MANY] = {0}, *set[MANY];
    const int64_t written[MANY] = {0};
    for (int i = 0; i < MANY; i++) set[i] = &own[i];
    ndv_hold hold = {0};
    faults += ndv_acquire(&hold, set, written, MANY, 0) != NDV_OK;
    ndv_release(&hold);
}

static void *caller(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 16 == 0) ndv_set_num_threads(1 + rand_r(&seed) % MOST_THREADS);
        if (round % 16 == 1) use_many_locks();
        use_locks(&seed);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[CALLERS];
    for (uintptr_t i = 0; i < CALLERS; i++) pthread_create(&threads[i], NULL, caller, (void *)i);
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
    faults += counters[0] + counters[1] + counters[2] != increments;
    printf("%d updates, %d deadlocks reported, %d faults\n", increments, deadlocks, faults);
    return faults != 0;
}
