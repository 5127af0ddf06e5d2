/* Two small GPUs on the host, which run the real kernels and are stricter than hardware.
 *
 *   streams.cpp  work is queued, and runs only when something waits for it
 *   threads.cpp  a fiber for each thread of a block; barriers and shuffles
 *   checks.cpp   sees each access of a kernel: alignment, bounds, races
 *   memory.cpp   allocations, which are poisoned, and live only between their stream's steps
 *   cublas.cpp   a stand-in that enforces cuBLAS's rules for arguments
 *   careless.cu  a kernel that checks nothing, to show that the emulator does */
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "cuda_runtime.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define EXCLUSIVELY std::lock_guard guard(machine)

/* The grid limit is tiny, so that every kernel has to stride. */
constexpr int DEVICES = 2, MULTIPROCESSORS = 2, MOST_BLOCKS = 11;
constexpr size_t SHARED_BYTES = 48 << 10, MEMORY_BYTES = size_t(16) << 30;

extern std::recursive_mutex &machine; /* never destroyed, since buffers are freed during exit */
extern thread_local int current_device;
extern const char __ehdr_start[], _end[]; /* this library's image: its kernels and constants */

/* Notes an error for the next synchronisation to return. */
void fail(cudaError_t error, const std::string &cause);

/* Adds a line to the journal, if a test is keeping one. */
void note(const std::string &line);

/* The work gets the device that it runs on. */
cudaError_t enqueue(cudaStream_t stream, std::function<void(int)> work);
void finish_all_work(int device);

/* The live allocation that `device` can reach at `address`, or an empty one. */
struct Region {
    uintptr_t start = 0, end = 0;
    bool holds(uintptr_t address, size_t bytes) const {
        return address >= start && address + bytes <= end;
    }
};
Region region_at(uintptr_t address, int device);

/* Within a kernel. */
[[noreturn]] void abandon_kernel(cudaError_t error, const std::string &cause);
void start_checking(int device, Region stacks, Region parameters, size_t shared_bytes);
void stop_checking();
void start_block();
void pass_barrier();
