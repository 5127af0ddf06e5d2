/* Works the pool, the locks and the allocator from many threads at once, for ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base.h"
#include "cpu/runtime/pool.h"

enum { CALLERS = 6, ROUNDS = 1500, LOCKS = 3, TASKS = 24 };

static ndv_lock locks[LOCKS];
static int64_t counters[LOCKS]; /* guarded only by those locks */
static atomic_int increments, faults, deadlocks;

static void run_task(const void *context, int64_t task, char *scratch) {
    *scratch = 1;
    (*(int *const *)context)[task] += *scratch;
}

static void use_pool(int threads) {
    int *runs = (int *)ndv_allocate(TASKS * sizeof(int), true);
    faults +=
        ndv_run_job(&(ndv_job){run_task, &runs, TASKS, threads, .scratch_bytes = 1}) != NDV_OK;
    for (int task = 0; task < TASKS; task++) faults += runs[task] != 1;
    ndv_free(runs);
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
    use_pool(1 + rand_r(seed) % 8);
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
        if (round % 16 == 0) ndv_set_num_threads(1 + rand_r(&seed) % 12);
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
