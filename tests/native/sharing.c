/* Shows how the workers divide among callers. Tasks wait for each other, so no time is judged: if
 * the workers do not come, the program hangs until its alarm. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu/runtime/pool.h"

enum { TASKS = 1000000 };

typedef struct {
    atomic_int running;
    atomic_bool is_released;
    pthread_t thread;
} caller;

static int threads;

static void run_task(const void *context, int64_t task, char *scratch) {
    (void)task, (void)scratch;
    caller *c = (caller *)context;
    if (c->is_released) return;
    c->running++;
    usleep(2000);
    c->running--;
}

static void *call(void *c) {
    ndv_run_job(&(ndv_job){run_task, c, TASKS, threads});
    return NULL;
}

static void start(caller *c) { pthread_create(&c->thread, NULL, call, c); }

static void finish(caller *c) {
    c->is_released = true;
    pthread_join(c->thread, NULL);
}

static void await_threads(const caller *a, int in_a, const caller *b, int in_b) {
    while (a->running != in_a || b->running != in_b) usleep(100);
    printf("%d and %d\n", in_a, in_b);
}

int main(int count, char **arguments) {
    alarm(20);
    ndv_set_num_threads(threads = atoi(arguments[count - 1]));
    caller first = {0}, second = {0};
    start(&first);
    await_threads(&first, threads, &second, 0);
    start(&second);
    await_threads(&first, threads / 2, &second, threads / 2);
    finish(&first);
    await_threads(&first, 0, &second, threads);
    finish(&second);
}
