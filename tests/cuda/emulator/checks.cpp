/* The kernels are compiled with the sanitizers' instrumentation, but linked to these hooks. */
#include <algorithm>

#include "emulator.h"

alignas(16) uint4 ndv_shared_memory[SHARED_BYTES / sizeof(uint4)];
extern const char __ehdr_start[], _end[]; /* this library's image, which holds the constants */

/* Who has touched a byte of shared memory since the last barrier. */
constexpr int16_t NOBODY = -1, SEVERAL = -2;
struct Use {
    uint32_t interval;
    int16_t writer, reader;
};

static __attribute__((tls_model("initial-exec"))) thread_local bool checking;
static int device;
static Region stacks, parameters, shared, recent[8];
static Use uses[SHARED_BYTES];
static uint32_t interval;

void start_checking(int device_, Region stacks_, Region parameters_, size_t shared_bytes) {
    checking = true, device = device_, stacks = stacks_, parameters = parameters_;
    shared = {uintptr_t(ndv_shared_memory), uintptr_t(ndv_shared_memory) + shared_bytes};
    std::fill(std::begin(recent), std::end(recent), Region{});
}

void stop_checking() { checking = false; }
void pass_barrier() { interval++; }

void start_block() {
    memset(ndv_shared_memory, 0xFF, shared.end - shared.start);
    pass_barrier();
}

static void check_shared(uintptr_t address, size_t bytes, bool write) {
    if (!shared.holds(address, bytes))
        abandon_kernel(cudaErrorIllegalAddress, "an access past the launch's shared memory");
    const int16_t me = threadIdx.x;
    for (Use *use = uses + (address - shared.start); bytes > 0; use++, bytes--) {
        if (use->interval != interval) *use = {interval, NOBODY, NOBODY};
        bool read_by_others = use->reader != NOBODY && use->reader != me;
        if ((use->writer != NOBODY && use->writer != me) || (write && read_by_others))
            abandon_kernel(cudaErrorLaunchFailure, "a race on shared memory");
        write ? use->writer = me : use->reader = read_by_others ? SEVERAL : me;
    }
}

static void check_elsewhere(uintptr_t address, size_t bytes, bool write) {
    static unsigned oldest;
    if (address - shared.start < SHARED_BYTES) return check_shared(address, bytes, write);
    for (Region region : recent)
        if (region.holds(address, bytes)) return;
    const Region image = {uintptr_t(__ehdr_start), uintptr_t(_end)};
    if (!write && (parameters.holds(address, bytes) || image.holds(address, bytes))) return;
    Region &region = recent[oldest++ % std::size(recent)] = region_at(address, device);
    if (!region.holds(address, bytes))
        abandon_kernel(cudaErrorIllegalAddress, "an access outside any live allocation");
}

static inline void check(uintptr_t address, size_t bytes, bool write) {
    if (checking && !stacks.holds(address, bytes)) check_elsewhere(address, bytes, write);
}

#define HOOKS(size)                                                                                \
    void __asan_load##size##_noabort(uintptr_t at) { check(at, size, false); }                     \
    void __asan_store##size##_noabort(uintptr_t at) { check(at, size, true); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16);
void __asan_loadN_noabort(uintptr_t at, size_t bytes) { check(at, bytes, false); }
void __asan_storeN_noabort(uintptr_t at, size_t bytes) { check(at, bytes, true); }
void __asan_handle_no_return() {}

void __ubsan_handle_type_mismatch_v1(void *, uintptr_t) {
    if (checking) abandon_kernel(cudaErrorMisalignedAddress, "a misaligned access");
    abort();
}
}

/* Fibers never interrupt each other, so these are atomic. They do not race. */
template <class T> static T &atomic_target(T *address) {
    if (!shared.holds(uintptr_t(address), sizeof(T))) check(uintptr_t(address), sizeof(T), true);
    return *address;
}

using Word = unsigned long long;
Word atomicAdd(Word *at, Word value) { return (atomic_target(at) += value) - value; }
Word atomicCAS(Word *at, Word expected, Word value) {
    return atomic_target(at) == expected ? std::exchange(*at, value) : *at;
}
long long atomicMax(long long *at, long long value) {
    return std::exchange(*at, std::max(atomic_target(at), value));
}
