#include "cpu/runtime/settings.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpu/runtime/machine.h"

typedef struct {
    const char *name;
    bool (*runs_here)(void);
    const ndv_kernels *kernels[NDV_ARITHMETIC_TYPES];
} instruction_set;

/* The Makefile defines NDV_ISAS as ISA(name, cpu feature)..., best first. */
#define ISA(name, needs)                                                                           \
    extern const ndv_kernels ndv_##name##_f32, ndv_##name##_f64, ndv_##name##_i32,                 \
        ndv_##name##_i64;                                                                          \
    static bool name##_runs_here(void) { return needs; }
#define HAS(feature) __builtin_cpu_supports(#feature)
NDV_ISAS
#undef ISA

#define ISA(name, needs)                                                                           \
    {#name,                                                                                        \
     name##_runs_here,                                                                             \
     {&ndv_##name##_f32, &ndv_##name##_f64, &ndv_##name##_i32, &ndv_##name##_i64}},
static const instruction_set built[] = {NDV_ISAS};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const instruction_set *_Atomic current;
static atomic_int thread_count;
static int64_t l2_bytes = 512 << 10;
static int amd_family;
static int environment_status;
static char environment_error[256];

static const instruction_set *available(int index) {
    for (int i = 0; i < NDV_LENGTH(built); i++)
        if (built[i].runs_here() && index-- == 0) return &built[i];
    return NULL;
}

static int select_isa(const char *name) {
    char choices[64] = "";
    const instruction_set *isa;
    for (int i = 0; (isa = available(i)); i++) {
        if (name && strcmp(name, isa->name) == 0) {
            current = isa;
            return NDV_OK;
        }
        strcat(strcat(choices, i ? ", " : ""), isa->name);
    }
    return ndv_fail(NDV_ERROR_DEVICE, "'%.40s' is not an instruction set that this CPU runs (%s)",
                    name ? name : "", choices);
}

static int set_thread_count(long count) {
    if (count < 1 || count > NDV_MAX_THREADS)
        return ndv_fail(NDV_ERROR_ARGUMENT, "the number of threads must be from 1 to %d, not %ld",
                        NDV_MAX_THREADS, count);
    thread_count = (int)count;
    return NDV_OK;
}

static int parse_thread_count(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (end == text || *end) return ndv_fail(NDV_ERROR_ARGUMENT, "'%.40s' is not a number", text);
    return set_thread_count(count);
}

static void obey(const char *variable, int (*apply)(const char *)) {
    const char *value = getenv(variable);
    int status = value && *value ? apply(value) : NDV_OK;
    if (status == NDV_OK) return;
    environment_status = status;
    snprintf(environment_error, sizeof environment_error, "%s: %s", variable, ndv_last_error());
}

static void read_environment(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (reported >= 256 << 10) l2_bytes = min64(reported, 2 << 20);
    amd_family = ndv_read_amd_family();
#endif
    current = available(0);
    obey("NDVIEW_ISA", select_isa);

    /* OMP_NUM_THREADS is meant for many libraries, so it only lowers the count and is never wrong.
     */
    const char *openmp = getenv("OMP_NUM_THREADS");
    long limit = openmp ? strtol(openmp, NULL, 10) : 0;
    if (limit < 1 || limit > NDV_MAX_THREADS) limit = NDV_MAX_THREADS;
    thread_count = (int)min64(ndv_usable_cores(), limit);
    obey("NDVIEW_NUM_THREADS", parse_thread_count);
}

static void settle(void) { pthread_once(&once, read_environment); }

int ndv_check_settings(void) {
    settle();
    return environment_status ? ndv_fail(environment_status, "%s", environment_error) : NDV_OK;
}

const ndv_kernels *const *ndv_current_kernels(void) {
    settle();
    return current->kernels;
}

int64_t ndv_l2_bytes(void) {
    settle();
    return l2_bytes;
}

int ndv_amd_family(void) {
    settle();
    return amd_family;
}

const char *ndv_isa(void) {
    settle();
    return current->name;
}

const char *ndv_available_isa(int index) {
    const instruction_set *isa = available(index);
    return isa ? isa->name : NULL;
}

int ndv_select_isa(const char *name) {
    settle();
    return select_isa(name);
}

int ndv_get_num_threads(void) {
    settle();
    return thread_count;
}

int ndv_set_num_threads(int count) {
    settle();
    return set_thread_count(count);
}
