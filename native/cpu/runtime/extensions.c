/* Chooses the build of the weight kernels. Instructions for integer products are optional in
 * AVX2, AVX-512 and NEON, so those kernels alone are compiled again for each such extension. */
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cpu/kernels/weights_api.h"
#include "cpu/runtime/settings.h"
#include "include/ndview_ops.h"

static inline bool has_none(void) { return true; }
#if defined(__x86_64__)
#include <cpuid.h>

static inline bool has_vnni(void) { return __builtin_cpu_supports("avx512vnni"); }

/* AMD's cores have two vector adders beside their two multipliers. */
static inline bool has_zen(void) { return has_vnni() && __builtin_cpu_is("amd"); }

/* Clang 14 has no name for this in __builtin_cpu_supports. */
static inline bool has_avxvnni(void) {
    enum { AVX_VNNI_BIT = 4 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> AVX_VNNI_BIT & 1;
}

/* Linux lets a process use AMX once it has asked, and then needs more room on a signal stack. */
static inline bool has_amx(void) {
    enum { AMX_INT8_BIT = 25, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return has_vnni() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> AMX_INT8_BIT & 1 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
static inline bool has_dotprod(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

/* The Makefile defines NDV_WEIGHT_BUILDS as BUILD(instruction set, extension)..., best first. */
#define BUILD(isa, extension) extern const ndv_weight_kernels ndv_weights_##isa##_##extension;
NDV_WEIGHT_BUILDS
#undef BUILD

static const struct {
    const char *isa, *extension;
    bool (*test)(void);
    const ndv_weight_kernels *kernels;
} builds[] = {
#define BUILD(isa, extension) {#isa, #extension, has_##extension, &ndv_weights_##isa##_##extension},
    NDV_WEIGHT_BUILDS
#undef BUILD
};

static atomic_int passed_over; /* tests skip the best extensions, to reach the others */

/* CPUID is slow in a virtual machine, so each build is tested only once. */
static bool runs_here(int build) {
    enum { UNTESTED, RUNS, DOES_NOT_RUN };
    static atomic_int verdicts[NDV_LENGTH(builds)];
    if (verdicts[build] == UNTESTED) verdicts[build] = builds[build].test() ? RUNS : DOES_NOT_RUN;
    return verdicts[build] == RUNS;
}

/* The index-th best build that the CPU runs with the instruction set in use, or -1. */
static int available(int index) {
    const char *isa = ndv_isa();
    for (int i = 0; i < NDV_LENGTH(builds); i++)
        if (strcmp(builds[i].isa, isa) == 0 && runs_here(i) && index-- == 0) return i;
    return -1;
}

const char *ndv_available_extension(int index) {
    const int build = available(index);
    return build < 0 ? NULL : builds[build].extension;
}

void ndv_select_extension(int index) { passed_over = index; }

const ndv_weight_kernels *ndv_current_weight_kernels(void) {
    const int build = available(passed_over);
    return builds[build < 0 ? available(0) : build].kernels;
}
