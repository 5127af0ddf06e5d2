/* Keeps every thread on multiply-adds, for the benchmark to time. */
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

static void spin(const void *rounds, int64_t task, char *scratch) {
    (void)task, (void)scratch;
    ndv_current_kernels()[NDV_FLOAT32]->spin_fma(*(const int64_t *)rounds);
}

int64_t ndv_spin_fma(int64_t rounds) {
    int threads = ndv_get_num_threads();
    ndv_run_job(&(ndv_job){spin, &rounds, .tasks = threads, .threads = threads});
    return threads * rounds * ndv_current_kernels()[NDV_FLOAT32]->spin_fma(1);
}
