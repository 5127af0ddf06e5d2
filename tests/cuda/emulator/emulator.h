/* Two small GPUs, emulated on the host. GCC compiles the real kernels as C++ against the headers in
 * this folder, and they run here under checks that hardware does not make.
 *
 *   streams.cpp       queues work, and runs it only when something waits, so a missing wait shows
 *   graphs.cpp        runs a graph's kernels in the worst order that its edges allow
 *   threads.cpp       runs each thread of a block on a stack of its own, with barriers and shuffles
 *   checks.cpp        sees every load and store of a kernel, and checks alignment, bounds and races
 *   tensor_cores.cpp  models mma, ldmatrix and cp.async
 *   memory.cpp        allocates device memory, filled with NaNs, and knows when a stream may use it
 *   halves.cpp        converts to and from float16 and bfloat16
 *   cublas.cpp        stands in for cuBLAS, and enforces its rules for arguments
 *   probes.cu         runs single tensor-core instructions, so that tests can see their layouts
 *   careless.cu       can be made to break the rules, so that tests can see the checks work */
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "cuda_runtime.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))
/* One lock guards the whole emulator. This holds it until the enclosing block ends. */
#define EXCLUSIVELY std::lock_guard guard(machine)

/* The grid limit is tiny, so that every kernel has to stride. */
constexpr int DEVICES = 2, MULTIPROCESSORS = 2, MOST_BLOCKS = 11;
constexpr unsigned WARP_SIZE = 32, MOST_THREADS = 1024;
/* A block gets 48 KB unless its kernel asks, and then the least that a card of the default build
 * has. */
constexpr size_t USUAL_SHARED_BYTES = 48 << 10, SHARED_BYTES = 99 << 10;
constexpr size_t MEMORY_BYTES = size_t(16) << 30;

extern std::recursive_mutex &machine; /* never destroyed, since buffers are freed during exit */
extern thread_local int current_device;
extern const char __ehdr_start[], _end[]; /* this library's image: its kernels and constants */

/* Notes an error for the next synchronisation to return. */
void fail(cudaError_t error, const std::string &cause);

/* Adds a line to the journal, a list of launches and copies that a test can ask for. */
void note(const std::string &line);

/* Work is queued, and later called with the number of its device. */
using Work = std::function<void(int)>;
cudaError_t enqueue(cudaStream_t stream, Work work);

/* A kernel with a copy of its arguments, or null if CUDA would refuse the launch. */
Work bind_kernel(const cudaKernelNodeParams &launch);

void finish_all_work(int device);

/* The live allocation that `device` can reach at `address`, or an empty one. */
struct Region {
    uintptr_t start = 0, end = 0;
    bool holds(uintptr_t address, size_t bytes) const {
        return address >= start && address + bytes <= end;
    }
};
Region region_at(uintptr_t address, int device);

/* Ends the running kernel with an error. */
[[noreturn]] void abandon_kernel(cudaError_t error, const std::string &cause);

/* Waits until the whole warp is at the instruction called `name`, and gives what each lane brought.
 */
constexpr size_t MOST_EXCHANGED = 96;
const void *exchange_in_warp(const char *name, const void *own, size_t bytes);
template <class T> const T *exchange_in_warp(const char *name, const T &own) {
    static_assert(sizeof(T) <= MOST_EXCHANGED);
    return (const T *)exchange_in_warp(name, &own, sizeof own);
}

/* How threads.cpp tells checks.cpp that a kernel starts or ends, that a block starts, and that all
 * the threads of a block, or of the running warp, have reached a barrier. */
void start_checking(int device, Region stacks, Region parameters, size_t shared_bytes);
void stop_checking();
void start_block();
void pass_barrier();
void pass_warp_barrier();

/* The accesses of tensor_cores.cpp: any read, a read of shared memory that the block must have
 * written, and the two ends of an asynchronous copy to shared memory. */
void check_read(const void *address, size_t bytes);
void check_written(const void *address, size_t bytes);
void start_flight(const void *address, size_t bytes);
void end_flight(const void *address, size_t bytes);

/* Forgets the asynchronous copies that a thread has not waited for, and says if there were any. */
bool drop_copies(unsigned thread);
