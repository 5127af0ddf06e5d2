/* Device memory, which is host memory with a record of who may touch it. Memory from a pool is live
 * only from when its stream reaches the allocation until it reaches the free. As on hardware,
 * the stream that frees a block can have it again at once. */
#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "emulator.h"

/* New memory is filled with ones, which make NaN in any float type and -1 as an index, so reading
 * it before writing it shows. Only the start of a huge block is filled. */
constexpr int POISON = 0xFF, ALIGNMENT = 256, ANY_DEVICE = -1;
constexpr size_t MOST_POISONED = 64 << 20;

struct Allocation {
    size_t bytes;
    int device;
    bool live;
    int users; /* of a pool's block: the allocations whose free has not yet run */
};

static auto &allocations = *new std::map<uintptr_t, Allocation>;
static size_t bytes_in_use, release_threshold;
static bool reaches_pool[DEVICES] = {true}; /* which is the first device's */

EXPORTED size_t emulator_bytes_in_use() { return bytes_in_use; }
EXPORTED size_t emulator_release_threshold() { return release_threshold; }

static auto allocation_at(uintptr_t address) {
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin()) return allocations.end();
    --found;
    return address < found->first + found->second.bytes ? found : allocations.end();
}

Region region_at(uintptr_t address, int device) {
    auto found = allocation_at(address);
    if (found == allocations.end()) return {};
    auto &[start, block] = *found;
    const bool reachable = block.device == 0 ? reaches_pool[device]
                                             : block.device == device || block.device == ANY_DEVICE;
    return block.live && reachable ? Region{start, start + block.bytes} : Region{};
}

static cudaError_t allocate(void **data, Allocation block) {
    EXCLUSIVELY;
    if (block.bytes > MEMORY_BYTES - bytes_in_use || posix_memalign(data, ALIGNMENT, block.bytes))
        return cudaErrorMemoryAllocation;
    memset(*data, POISON, std::min(block.bytes, MOST_POISONED));
    allocations[uintptr_t(*data)] = block;
    if (block.device != ANY_DEVICE) bytes_in_use += block.bytes;
    return cudaSuccess;
}

static void release(void *data) {
    auto block = allocations.extract(uintptr_t(data));
    if (!block || !block.mapped().live) return fail(cudaErrorIllegalAddress, "a bad free");
    bytes_in_use -= block.mapped().bytes;
    free(data);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *kind) {
    *pool = (cudaMemPool_t)&allocations;
    return kind->location.id == 0 ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *value) {
    return release_threshold = *(uint64_t *)value, cudaSuccess;
}
cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc *access, size_t) {
    return reaches_pool[access->location.id] = access->flags, cudaSuccess;
}
/* Freed blocks, by stream and size. Only small ones are kept, and only so many. */
constexpr size_t LARGEST_SPARE = 1 << 20, MOST_SPARES = 1000;
static auto &spares = *new std::set<std::tuple<cudaStream_t, size_t, void *>>;

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) {
    EXCLUSIVELY;
    for (auto spare = spares.begin(); spare != spares.end();) {
        void *data = std::get<void *>(*spare);
        const bool is_idle = allocations.at(uintptr_t(data)).users == 0;
        if (is_idle) allocations.erase(uintptr_t(data)), free(data);
        spare = is_idle ? spares.erase(spare) : std::next(spare);
    }
    return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
    EXCLUSIVELY;
    if (spares.size() > MOST_SPARES) cudaMemPoolTrimTo(pool, 0);
    const auto spare = spares.lower_bound({stream, bytes, nullptr});
    if (spare != spares.end() && std::get<0>(*spare) == stream && std::get<1>(*spare) == bytes)
        *data = std::get<void *>(spares.extract(spare).value()), bytes_in_use += bytes;
    else if (cudaError_t error = allocate(data, {bytes, 0, false}))
        return error;
    Allocation &block = allocations.at(uintptr_t(*data));
    block.users++;
    return enqueue(stream, [&block, data = *data](int) {
        if (block.bytes <= LARGEST_SPARE) memset(data, POISON, block.bytes);
        block.live = true;
    });
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t stream) {
    EXCLUSIVELY;
    const auto found = allocations.find(uintptr_t(data));
    if (found == allocations.end() || found->second.bytes > LARGEST_SPARE)
        return enqueue(stream, [data](int) { release(data); });
    Allocation &block = found->second;
    spares.insert({stream, block.bytes, data});
    return enqueue(stream, [&block](int) {
        if (!std::exchange(block.live, false)) return fail(cudaErrorIllegalAddress, "a bad free");
        block.users--, bytes_in_use -= block.bytes;
    });
}

cudaError_t cudaMalloc(void **data, size_t bytes) {
    return allocate(data, {bytes, current_device, true});
}

cudaError_t cudaFree(void *data) {
    EXCLUSIVELY;
    finish_all_work(current_device);
    return release(data), cudaSuccess;
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned) {
    return allocate(data, {bytes, ANY_DEVICE, true});
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    EXCLUSIVELY;
    auto found = allocation_at(uintptr_t(address));
    *attributes = {cudaMemoryTypeUnregistered, -2};
    if (found != allocations.end()) *attributes = {cudaMemoryTypeDevice, found->second.device};
    return cudaSuccess;
}

static bool reaches(const void *data, size_t bytes, int device) {
    if (bytes == 0) return false;
    if (region_at(uintptr_t(data), device).holds(uintptr_t(data), bytes)) return true;
    fail(cudaErrorIllegalAddress, "a copy outside any live allocation");
    return false;
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream) {
    return enqueue(stream, [=](int device) {
        if (reaches(data, bytes, device)) memset(data, value, bytes);
    });
}

/* CUDA may use the host's side of a copy at any time until the stream gets there. So a target is
 * written only then, and a source must stay as it is until then. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    EXCLUSIVELY;
    const bool is_pinned = region_at(uintptr_t(from), current_device).holds(uintptr_t(from), bytes);
    note(kind == cudaMemcpyDeviceToHost ? "download" : is_pinned ? "upload" : "pageable_upload");
    if (kind == cudaMemcpyDeviceToHost)
        return enqueue(stream, [=](int device) {
            if (reaches(from, bytes, device)) memcpy(to, from, bytes);
        });
    std::vector<char> at_first((const char *)from, (const char *)from + bytes);
    return enqueue(stream, [=, at_first = std::move(at_first)](int device) {
        if (!reaches(to, bytes, device)) return;
        if (memcmp(memcpy(to, from, bytes), at_first.data(), bytes))
            fail(cudaErrorIllegalAddress, "an upload whose source was reused before it ran");
    });
}
