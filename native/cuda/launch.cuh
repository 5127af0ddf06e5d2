/* Launching kernels, and getting their arguments to them.
 *
 * A task is the work of one block, and an item the work of one thread. A grid has one axis and may
 * have fewer blocks than there are tasks, so every kernel loops with FOR_EACH_TASK or
 * FOR_EACH_ITEM, and no size is too large. A lane is a thread's place in its warp. */
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "cuda/runtime.h"

#define DEVICE __device__ __forceinline__
#define HOST_DEVICE __host__ __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
/* Marks a kernel's parameter that is indexed at run time. Without it, each thread would make its
 * own copy in local memory. */
#define GRID_CONSTANT const __grid_constant__

constexpr int WARP = 32;
constexpr int BLOCK = 256;                  /* threads, unless a kernel chooses otherwise */
constexpr int MOST_SHARED_BYTES = 48 << 10; /* what every card gives a block without being asked */

template <class T> struct TypeIs {
    using type = T;
};

template <class T> HOST_DEVICE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> HOST_DEVICE T greater(T a, T b) { return a > b ? a : b; }

/* a * b + c, which for floats is one instruction with one rounding. nvcc is told not to fuse them
 * by itself, so every inner loop needs this. */
template <class T> DEVICE T multiply_add(T a, T b, T c) {
    if constexpr (std::is_floating_point_v<T>)
        return fma(a, b, c);
    else
        return a * b + c;
}

/* The least power of two that is at least `count`, or else `most`. */
inline int power_of_two_for(int64_t count, int most) {
    int power = 1;
    while (power < count && power < most) power *= 2;
    return power;
}

/* All shared memory is dynamic. A kernel sees its block's through shared<T>(). */
extern __shared__ uint4 ndv_shared_memory[];
template <class T> DEVICE T *shared() { return reinterpret_cast<T *>(ndv_shared_memory); }

#define FOR_EACH_TASK(task, count)                                                                 \
    for (int64_t task = blockIdx.x; task < (count); task += gridDim.x)
#define FOR_EACH_ITEM(item, count)                                                                 \
    for (int64_t item = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; item < (count);            \
         item += int64_t(gridDim.x) * blockDim.x)

struct Grid {
    int64_t tasks;
    int threads = BLOCK;
    size_t shared_bytes = 0;
};

inline Grid thread_per_item(int64_t items) { return {ceil_div(items, BLOCK)}; }

/* It asks for the card's most, so that no thread lowers the limit under another's launch. */
template <class Kernel> int allow_shared_memory(const ndv_queue *queue, Grid grid, Kernel kernel) {
    if (grid.shared_bytes <= MOST_SHARED_BYTES) return NDV_OK;
    return ndv_gpu_check(cudaFuncSetAttribute((const void *)kernel,
                                              cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              queue->facts->most_shared_bytes),
                         "asking for shared memory");
}

/* In a graph, each kernel follows the one before, as on a stream. */
inline cudaError_t launch_or_record(const ndv_queue *queue, const cudaKernelNodeParams &node) {
    ndv_plan *plan = queue->plan;
    if (!plan || !plan->graph)
        return cudaLaunchKernel(node.func, node.gridDim, node.blockDim, node.kernelParams,
                                node.sharedMemBytes, queue->stream);
    const cudaGraphNode_t before = plan->last;
    return cudaGraphAddKernelNode(&plan->last, plan->graph, before ? &before : nullptr,
                                  before ? 1 : 0, &node);
}

template <class... Parameters>
int launch(const ndv_queue *queue, Grid grid, void (*kernel)(Parameters...),
           const typename TypeIs<Parameters>::type &...arguments) {
    if (grid.tasks == 0) return NDV_OK;
    NDV_TRY(allow_shared_memory(queue, grid, kernel));
    void *addresses[] = {(void *)&arguments...};
    const cudaKernelNodeParams node = {
        decltype(node.func)(kernel), unsigned(min64(grid.tasks, queue->facts->most_blocks)),
        unsigned(grid.threads), unsigned(grid.shared_bytes), addresses};
    return ndv_gpu_check(launch_or_record(queue, node), "launching a kernel");
}

/* How many of the grid's blocks the device runs at once. If CUDA cannot say, the launch will fail
 * too, and give the reason. */
template <class Kernel> int64_t resident_blocks(const ndv_queue *queue, Grid grid, Kernel kernel) {
    int each = 0;
    if (allow_shared_memory(queue, grid, kernel) == NDV_OK)
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, (const void *)kernel, grid.threads,
                                                      grid.shared_bytes);
    return max64(each, 1) * queue->facts->multiprocessors;
}

/* Into how many parts to cut each of the grid's tasks, so that the whole device is busy. If 528
 * blocks run at once, 100 tasks get 5 parts each. It rounds down, as with 6 the last 72 blocks
 * would run on a nearly idle device. */
template <class Kernel> int64_t parts_to_fill(const ndv_queue *queue, Grid grid, Kernel kernel) {
    return max64(resident_blocks(queue, grid, kernel) / max64(grid.tasks, 1), 1);
}

/* Device memory for the kernels that are launched while it is in scope. */
template <class T> class Scratch {
  public:
    explicit Scratch(const ndv_queue *queue) : queue(queue) {}
    Scratch(const Scratch &) = delete;
    ~Scratch() { ndv_gpu_free(own, queue->stream); }
    int allocate(int64_t count) {
        if ((data = (T *)ndv_gpu_planned_scratch(queue, count * sizeof(T)))) return NDV_OK;
        NDV_TRY(ndv_gpu_malloc(&own, count * sizeof(T), queue->stream));
        return data = (T *)own, NDV_OK;
    }

    T *data = nullptr;

  private:
    const ndv_queue *queue;
    void *own = nullptr;
};

/* An array of any length as a kernel's argument. Up to ROOM values travel in the launch itself, and
 * a longer array is uploaded to `room`, which must outlive the launch. */
template <int ROOM> struct Int64Array {
    const int64_t *uploaded;
    int64_t carried[ROOM];

    DEVICE const int64_t *data() const { return uploaded ? uploaded : carried; }

    int set(const int64_t *words, int64_t count, Scratch<int64_t> &room, const ndv_queue *queue) {
        uploaded = nullptr;
        if (count <= ROOM) return memcpy(carried, words, count * sizeof *words), NDV_OK;
        NDV_TRY(room.allocate(count));
        uploaded = room.data;
        return ndv_gpu_send(room.data, words, count * sizeof *words, ndv_gpu_stream(queue));
    }
};

/* A byte offset for each operand. */
template <int OPERANDS> struct Offsets {
    int64_t of[OPERANDS];
    DEVICE int64_t operator[](int operand) const { return of[operand]; }
};

/* The loops over some axes of several operands, innermost first: ndv_axes as a kernel's argument.
 *
 * For a float32 (4, 3) matrix and the transpose of a (3, 4) one, the axes are {3, {4, 16}} and
 * {4, {12, 4}}, and the volume is 12. Index 7 is element (2, 1), so offsets(7) is {28, 24}. */
template <int OPERANDS> struct LoopNest {
    struct Axis {
        int64_t extent, strides[OPERANDS];
    };
    int rank = 0;
    int64_t volume = 1;
    Axis axes[NDV_MAX_RANK + 1]; /* one spare, for the words within an element */

    LoopNest() = default;

    /* Collapses the axes that are not in the bit set `skipped`, as ndv_collapse_axes_in does. */
    LoopNest(const ndv_tensor *operands, int count, uint64_t skipped, bool sort = true) {
        ndv_axes collapsed;
        int64_t room[NDV_MAX_RANK * OPERANDS];
        ndv_collapse_axes_in(&collapsed, operands, count, skipped, sort, room);
        for (int position = collapsed.rank - 1; position >= 0; position--) {
            Axis axis = {collapsed.axes[position].extent};
            memcpy(axis.strides, collapsed.axes[position].strides, count * sizeof(int64_t));
            add_outer(axis);
        }
    }

    void add_outer(Axis axis) {
        if (axis.extent != 1) axes[rank++] = axis, volume *= axis.extent;
    }

    Axis axis(int position) const { return position < rank ? axes[position] : Axis{1}; }

    /* Removes an axis and returns it. One that does not exist has an extent of 1. */
    Axis take(int position) {
        Axis taken = axis(position);
        if (position < rank)
            for (rank--; position < rank; position++) axes[position] = axes[position + 1];
        volume = 1;
        for (int i = 0; i < rank; i++) volume *= axes[i].extent;
        return taken;
    }

    DEVICE Offsets<OPERANDS> offsets(uint64_t index) const {
        Offsets<OPERANDS> sum = {};
        NO_UNROLL for (int position = 0; position < rank; position++) {
            const Axis &axis = axes[position];
            uint64_t outer = position + 1 < rank ? index / uint64_t(axis.extent) : 0;
            int64_t coordinate = index - outer * axis.extent;
            UNROLL for (int i = 0; i < OPERANDS; i++) sum.of[i] += coordinate * axis.strides[i];
            index = outer;
        }
        return sum;
    }
};

/* The bit set of the axes from `first` on. */
inline uint64_t axes_from(int first) { return UINT64_MAX << first; }
