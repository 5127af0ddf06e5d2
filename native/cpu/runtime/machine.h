/* What code outside the kernels needs from the processor: the floating-point mode, a pause for
 * spin loops (ndv_relax), a fence after non-temporal stores (ndv_finish_stores), its maker, and a
 * clock. */
#pragma once

#include <stdint.h>
#include <time.h>

#if defined(__x86_64__)

#include <cpuid.h>
#include <xmmintrin.h>

/* MXCSR: round to nearest, keep subnormals, mask every exception. The low bits are only flags. */
enum { NDV_DEFAULT_FP_MODE = 0x1f80, NDV_FP_FLAGS = 0x3f };

static inline uint64_t ndv_get_fp_mode(void) { return _mm_getcsr(); }
static inline void ndv_set_fp_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline void ndv_relax(void) { _mm_pause(); }
static inline void ndv_finish_stores(void) { _mm_sfence(); }

/* CPUID's family if the maker is AMD, and otherwise 0. It is slow in a virtual machine. */
static inline int ndv_read_amd_family(void) {
    unsigned signature = 0, unused;
    if (__builtin_cpu_is("amd")) __get_cpuid(1, &signature, &unused, &unused, &unused);
    return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}

#elif defined(__aarch64__)

enum { NDV_DEFAULT_FP_MODE = 0, NDV_FP_FLAGS = 0 };

static inline uint64_t ndv_get_fp_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void ndv_set_fp_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
static inline void ndv_relax(void) { __asm__ volatile("isb"); }
static inline void ndv_finish_stores(void) {}
static inline int ndv_read_amd_family(void) { return 0; }

#else
#error "ndview supports x86-64 and AArch64"
#endif

/* Other libraries switch on flush-to-zero or directed rounding, which would change our results.
 * Returns the mode to restore. Setting the mode is slow, so it is done only when needed. */
static inline uint64_t ndv_enter_default_fp_mode(void) {
    uint64_t mode = ndv_get_fp_mode();
    if ((mode & ~(uint64_t)NDV_FP_FLAGS) != NDV_DEFAULT_FP_MODE)
        ndv_set_fp_mode(NDV_DEFAULT_FP_MODE);
    return mode;
}

static inline void ndv_restore_fp_mode(uint64_t mode) {
    if ((mode & ~(uint64_t)NDV_FP_FLAGS) != NDV_DEFAULT_FP_MODE) ndv_set_fp_mode(mode);
}

static inline int64_t ndv_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}
