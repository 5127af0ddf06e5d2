/* Runs a kernel's threads. Each is a fiber: it has its own stack, and runs until it reaches a
 * barrier or an instruction of its whole warp, where it jumps back to the scheduler.
 *
 * Blocks run one after another. Within a block, one warp runs all the way to the next barrier
 * before the next warp starts, which is the order most likely to expose a missing barrier. */
#undef _FORTIFY_SOURCE /* it forbids a jump to another stack */
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <vector>

#include "emulator.h"

/* Not a power of two, or all stacks would share a cache set. */
constexpr size_t STACK_BYTES = (64 << 10) + 320;

dim3 threadIdx, blockIdx, blockDim, gridDim;

enum class State { READY, EXCHANGING, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf start, resume; /* where it begins a kernel, and where it last paused */
    bool started;
    State state;
    const char *site;        /* the file and line of its latest barrier */
    const char *instruction; /* its latest of the whole warp */
};

static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler, escape;
static std::function<void()> &kernel = *new std::function<void()>;
static std::string &removed_barrier = *new std::string;

/* Runs kernels as if the barrier at "file:line" were not in the source. */
EXPORTED void emulator_remove_barrier(const char *site) { removed_barrier = site; }

static void pause(State state) {
    Fiber &me = fibers[threadIdx.x];
    me.state = state;
    if (!_setjmp(me.resume)) _longjmp(scheduler, 1);
}

void wait_for_block(const char *site) {
    if (!removed_barrier.empty() && removed_barrier == site) return;
    fibers[threadIdx.x].site = site;
    pause(State::AT_BARRIER);
}

/* The first lanes bring their next values before the last have read these, so there are two tables.
 */
alignas(16) static char tables[2][WARP_SIZE * MOST_EXCHANGED];
static bool turn;
static const char WARP_BARRIER[] = "__syncwarp";

const void *exchange_in_warp(const char *name, const void *own, size_t bytes) {
    char *table = tables[turn];
    memcpy(table + threadIdx.x % WARP_SIZE * bytes, own, bytes);
    fibers[threadIdx.x].instruction = name;
    pause(State::EXCHANGING);
    return table;
}

void wait_for_warp(const char *site) {
    if (removed_barrier != site) exchange_in_warp(WARP_BARRIER, 0);
}

uint32_t __shfl_xor_sync(unsigned members, uint32_t value, int lane_mask) {
    if (members != ~0u || unsigned(lane_mask) >= WARP_SIZE)
        abandon_kernel(cudaErrorLaunchFailure, "a shuffle that is not modelled");
    return exchange_in_warp("a shuffle", value)[threadIdx.x % WARP_SIZE ^ lane_mask];
}

void abandon_kernel(cudaError_t error, const std::string &cause) {
    fail(error, cause + ", in thread " + std::to_string(threadIdx.x));
    _longjmp(escape, 1);
}

/* A fiber first comes here only to mark its start. Each jump back there runs the current kernel. */
static void fiber_main() {
    if (_setjmp(fibers[threadIdx.x].start)) kernel();
    fibers[threadIdx.x].state = State::DONE;
    _longjmp(scheduler, 1);
}

static Region create_fibers() {
    char *stacks = (char *)malloc(MOST_THREADS * STACK_BYTES);
    for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stacks + threadIdx.x * STACK_BYTES, 0, STACK_BYTES};
        makecontext(&context, fiber_main, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    return {uintptr_t(stacks), uintptr_t(stacks + MOST_THREADS * STACK_BYTES)};
}

static void run(Fiber &fiber) {
    threadIdx.x = &fiber - fibers;
    if (!_setjmp(scheduler))
        _longjmp(std::exchange(fiber.started, true) ? fiber.resume : fiber.start, 1);
}

static void run_warp(Fiber *warp, unsigned size) {
    for (;;) {
        unsigned alike = 0;
        const Fiber *last = nullptr;
        for (Fiber *fiber = warp; fiber < warp + size; fiber++) {
            run(*fiber);
            if (fiber->state != State::EXCHANGING) continue;
            alike += fiber->instruction == warp->instruction, last = fiber;
        }
        if (!last) return;
        if (alike != WARP_SIZE)
            abandon_kernel(cudaErrorLaunchFailure,
                           std::string(last->instruction) + " by part of a warp");
        if (warp->instruction == WARP_BARRIER) pass_warp_barrier();
        turn = !turn;
    }
}

static void run_block() {
    const unsigned threads = blockDim.x;
    for (unsigned i = 0; i < threads; i++)
        fibers[i].started = false, fibers[i].site = nullptr, drop_copies(i);
    start_block();
    do {
        for (unsigned first = 0; first < threads; first += WARP_SIZE)
            run_warp(fibers + first, std::min(WARP_SIZE, threads - first));
        for (unsigned i = 0; i < threads; i++)
            if (fibers[i].state != fibers->state || fibers[i].site != fibers->site)
                abandon_kernel(cudaErrorLaunchFailure, "a barrier that some threads do not reach");
        pass_barrier();
    } while (fibers->state != State::DONE);
    for (unsigned i = 0; i < threads; i++)
        if (drop_copies(i))
            abandon_kernel(cudaErrorLaunchFailure, "a race with a copy that outlives its block");
}

/* Last block first, since nothing promises the usual order. */
static void run_grid() {
    if (_setjmp(escape)) return;
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) run_block();
}

static auto &shared_limits =
    *new std::map<std::pair<int, uintptr_t>, size_t>; /* by device and kernel */

static size_t shared_limit(uintptr_t kernel) {
    EXCLUSIVELY;
    return shared_limits.emplace(std::pair(current_device, kernel), USUAL_SHARED_BYTES)
        .first->second;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int bytes) {
    EXCLUSIVELY;
    if (size_t(bytes) > SHARED_BYTES) return cudaErrorInvalidValue;
    return shared_limits[{current_device, uintptr_t(kernel)}] = bytes, cudaSuccess;
}

/* Registers are not modelled, but are taken to allow 4 blocks. */
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel,
                                                          int threads, size_t bytes) {
    *blocks = std::min<size_t>({4, 2 * MOST_THREADS / threads, SHARED_BYTES / (bytes + 1)});
    if (bytes > shared_limit(uintptr_t(kernel))) *blocks = 0;
    return cudaSuccess;
}

Work bind_kernel(const cudaKernelNodeParams &launch) {
    auto fits = [](dim3 size, unsigned most) { return size.x - 1 < most && size.y * size.z == 1; };
    if (!fits(launch.gridDim, MOST_BLOCKS) || !fits(launch.blockDim, MOST_THREADS) ||
        launch.sharedMemBytes > shared_limit(launch.func.address))
        return nullptr;
    std::vector<uint4> copy;
    std::vector<size_t> places;
    for (size_t i = 0, bytes; (bytes = launch.func.sizes[i]); i++) {
        places.push_back(copy.size());
        copy.resize(copy.size() + (bytes + sizeof(uint4) - 1) / sizeof(uint4));
        memcpy(&copy[places[i]], launch.kernelParams[i], bytes);
    }
    return [=](int device) mutable {
        static const Region stacks = create_fibers();
        kernel = [&] {
            void *arguments[32];
            for (size_t i = 0; i < places.size(); i++) arguments[i] = &copy[places[i]];
            launch.func.call(launch.func.address, arguments);
        };
        gridDim = launch.gridDim, blockDim = launch.blockDim;
        const Region parameters = {uintptr_t(copy.data()), uintptr_t(copy.data() + copy.size())};
        start_checking(device, stacks, parameters, launch.sharedMemBytes);
        run_grid();
        stop_checking();
    };
}

cudaError_t cudaLaunchKernel(Kernel kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    const Work work = bind_kernel({kernel, grid, block, unsigned(shared_bytes), arguments});
    if (!work) return cudaErrorInvalidConfiguration;
    note(std::to_string(kernel.address - uintptr_t(__ehdr_start)));
    return enqueue(stream, work);
}
