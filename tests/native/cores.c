/* Prints ndv_usable_cores() for a machine whose affinity mask has 64 cores. */
#include <sched.h>
#include <stdio.h>

#include "cpu/runtime/settings.h"

int sched_getaffinity(pid_t pid, size_t bytes, cpu_set_t *mask) {
    (void)pid;
    CPU_ZERO_S(bytes, mask);
    for (int core = 0; core < 64; core++) CPU_SET_S(core, bytes, mask);
    return 0;
}

int main(void) { printf("%d\n", ndv_usable_cores()); }
