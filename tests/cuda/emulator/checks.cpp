/* Checks each memory access of a kernel. Kernels are compiled with the instrumentation of the
 * address and alignment sanitizers, so GCC calls a hook before each load and store. This file
 * defines those hooks, in place of the sanitizers' libraries. */
#include <algorithm>
#include <unordered_map>

#include "emulator.h"

alignas(16) uint4 ndv_shared_memory[SHARED_BYTES / sizeof(uint4)];

/* The clock ticks at each barrier, of a block or of a warp, and at each new block. Two threads race
 * if they touch a byte with no barrier of both in between, and one of them writes. Blocks run in no
 * promised order, so two blocks race if they do that at any time. */
static uint32_t now, last_barrier, block_start;

/* A warp runs alone from one barrier of the block to the next, so any tick in between is its own.
 */
static bool is_concurrent(uint32_t time, unsigned thread) {
    if (thread / WARP_SIZE != threadIdx.x / WARP_SIZE) return time >= last_barrier;
    return thread != threadIdx.x && time == now;
}

/* Who has touched a byte, and when. */
struct Use {
    uint32_t written, read, first_read; /* 0 for never */
    uint32_t read_by_two_lanes, read_by_two_warps;
    uint16_t writer, reader;
    uint32_t in_flight; /* since when an asynchronous copy is on its way here */

    bool races_within_block(bool write) {
        if (is_concurrent(read, reader))
            (reader / WARP_SIZE == threadIdx.x / WARP_SIZE ? read_by_two_lanes
                                                           : read_by_two_warps) = now;
        const bool read_by_others = read_by_two_lanes == now || read_by_two_warps >= last_barrier;
        const bool races = is_concurrent(written, writer) || (write && read_by_others);
        if (write)
            written = now, writer = threadIdx.x;
        else
            read = now, reader = threadIdx.x;
        return races || in_flight >= block_start;
    }

    bool races_with_earlier_block(bool write) {
        if (!write && !first_read) first_read = now;
        auto is_earlier = [](uint32_t time) { return time && time < block_start; };
        return is_earlier(written) || (write && is_earlier(first_read));
    }
};

static __attribute__((tls_model("initial-exec"))) thread_local bool checking;
static int device;
static Region stacks, parameters, shared;
static Region recent[8]; /* the allocations last touched, which saves looking them up */
static Use shared_uses[SHARED_BYTES];
static auto &global_uses = *new std::unordered_map<uintptr_t, Use>;
static bool watches_global_memory;

/* Races on shared memory are always seen. Those on global memory take longer. */
EXPORTED void emulator_watch_global_memory(bool watch) { watches_global_memory = watch; }

void start_checking(int device_, Region stacks_, Region parameters_, size_t shared_bytes) {
    checking = true, device = device_, stacks = stacks_, parameters = parameters_;
    shared = {uintptr_t(ndv_shared_memory), uintptr_t(ndv_shared_memory) + shared_bytes};
    std::fill(std::begin(recent), std::end(recent), Region{});
}

void stop_checking() {
    checking = false;
    if (!global_uses.empty()) std::exchange(global_uses, {});
}

void pass_barrier() { last_barrier = ++now; }
void pass_warp_barrier() { now++; }

void start_block() {
    memset(ndv_shared_memory, 0xFF, shared.end - shared.start);
    block_start = last_barrier = ++now;
}

static void check_shared(uintptr_t address, size_t bytes, bool write) {
    if (!shared.holds(address, bytes))
        abandon_kernel(cudaErrorIllegalAddress, "an access past the launch's shared memory");
    for (Use *use = shared_uses + (address - shared.start); bytes > 0; use++, bytes--)
        if (use->races_within_block(write))
            abandon_kernel(cudaErrorLaunchFailure, "a race on shared memory");
}

/* Watches only the first byte of an access, which is enough if accesses do not partly overlap. */
static void watch_global(uintptr_t address, bool write) {
    if (!watches_global_memory) return;
    Use &use = global_uses[address];
    if (use.races_with_earlier_block(write) || use.races_within_block(write))
        abandon_kernel(cudaErrorLaunchFailure, "a race on global memory");
}

static void check_off_stack(uintptr_t address, size_t bytes, bool write) {
    static unsigned oldest;
    if (address - shared.start < SHARED_BYTES) return check_shared(address, bytes, write);
    for (Region region : recent)
        if (region.holds(address, bytes)) return watch_global(address, write);
    const Region image = {uintptr_t(__ehdr_start), uintptr_t(_end)};
    if (!write && (parameters.holds(address, bytes) || image.holds(address, bytes))) return;
    Region &region = recent[oldest++ % std::size(recent)] = region_at(address, device);
    if (!region.holds(address, bytes))
        abandon_kernel(cudaErrorIllegalAddress, "an access outside any live allocation");
    watch_global(address, write);
}

static inline void check(uintptr_t address, size_t bytes, bool write) {
    if (checking && !stacks.holds(address, bytes)) check_off_stack(address, bytes, write);
}

void check_read(const void *address, size_t bytes) { check(uintptr_t(address), bytes, false); }

static Use *uses_of(const void *address) {
    return shared_uses + (uintptr_t(address) - shared.start);
}

void check_written(const void *address, size_t bytes) {
    check_shared(uintptr_t(address), bytes, false);
    if (uses_of(address)->written < block_start)
        abandon_kernel(cudaErrorLaunchFailure,
                       "a race to read shared memory that is not yet written");
}

void start_flight(const void *address, size_t bytes) {
    check_shared(uintptr_t(address), bytes, true);
    for (size_t i = 0; i < bytes; i++) uses_of(address)[i].in_flight = now;
}

void end_flight(const void *address, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) uses_of(address)[i].in_flight = 0;
    check_shared(uintptr_t(address), bytes, true);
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

/* Only one thread runs at a time, so these are atomic as they are. They count as reads, and so race
 * only with ordinary writes. */
template <class T> static T &atomic_target(T *address) {
    check(uintptr_t(address), sizeof(T), false);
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
