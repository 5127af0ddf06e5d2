/* Whether CUDA works, what each device is like, and which one is current. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "cuda/runtime.h"

enum { MOST_DEVICES = 64 };

static struct {
    pthread_once_t once;
    int count;
    const char *obstacle; /* why CUDA cannot be used, or null */
    pthread_mutex_t mutex;
    ndv_gpu_facts facts[MOST_DEVICES];
    atomic_bool ready[MOST_DEVICES], open_to_peers[MOST_DEVICES];
    _Atomic int64_t bytes_in_use[MOST_DEVICES]; /* by buffers */
} gpus = {PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER};

static void note_fork(void) {
    gpus.obstacle = "it was started before this process forked; start workers with 'spawn'";
}

static void start_driver(void) {
    int count = 0, driver = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaSuccess && count > 0) {
        gpus.count = (int)min64(count, MOST_DEVICES);
        pthread_atfork(NULL, NULL, note_fork);
    } else if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
        gpus.obstacle = "no NVIDIA driver is installed";
    } else {
        gpus.obstacle = cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error);
    }
}

int ndv_gpu_status(void) {
    pthread_once(&gpus.once, start_driver);
    if (!gpus.obstacle) return NDV_OK;
    return ndv_fail(NDV_ERROR_DEVICE, "CUDA is not available: %s", gpus.obstacle);
}

int ndv_gpu_count(void) { return gpus.count; }

int ndv_gpu_current(int *device) {
    return ndv_gpu_check(cudaGetDevice(device), "reading the current device");
}

int ndv_gpu_check(cudaError_t error, const char *doing) {
    if (error == cudaSuccess) return NDV_OK;
    const char *advice = "";
    if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion)
        advice = "; rebuild with CUDA_ARCHS set for this card";
    if (error == cudaErrorIllegalAddress || error == cudaErrorLaunchTimeout ||
        error == cudaErrorAssert ||
        within(error, cudaErrorHardwareStackError, cudaErrorLaunchFailure))
        advice = "; CUDA cannot recover until the process restarts";
    return ndv_fail(error == cudaErrorMemoryAllocation ? NDV_ERROR_MEMORY : NDV_ERROR_DEVICE,
                    "CUDA error %d while %s: %s%s", (int)error, doing, cudaGetErrorString(error),
                    advice);
}

int ndv_gpu_enter(int device, int *before) {
    int current;
    NDV_TRY(ndv_gpu_status());
    ndv_gpu_watch_faults();
    NDV_TRY(ndv_gpu_current(&current));
    if (current == device) return NDV_OK;
    CUDA_TRY(cudaSetDevice(device), "selecting a device");
    *before = current;
    return NDV_OK;
}

void ndv_gpu_leave(const int *before) {
    if (*before >= 0) cudaSetDevice(*before); /* it was current, so it can be again */
}

static int read_attribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return ndv_gpu_check(cudaDeviceGetAttribute(value, attribute, device), "querying the device");
}

/* A pool keeps from one to two of these in freed memory. */
static int64_t pool_step(int device) { return gpus.facts[device].memory_bytes / 8; }

/* At each synchronisation, CUDA shrinks a pool towards a threshold. That counts the memory in use
 * too, so it must follow that. The caller holds the mutex. */
static cudaError_t set_threshold(int device) {
    uint64_t bytes = (gpus.bytes_in_use[device] / pool_step(device) + 2) * pool_step(device);
    return cudaMemPoolSetAttribute(gpus.facts[device].pool, cudaMemPoolAttrReleaseThreshold,
                                   &bytes);
}

void ndv_gpu_count_in_use(int device, int64_t change) {
    if (!gpus.facts[device].pool) return;
    const int64_t before = atomic_fetch_add(&gpus.bytes_in_use[device], change);
    if (before / pool_step(device) == (before + change) / pool_step(device)) return;
    pthread_mutex_lock(&gpus.mutex);
    set_threshold(device); /* if it fails, the last one still holds */
    pthread_mutex_unlock(&gpus.mutex);
}

/* It makes every later allocation dearer, so it waits for the first export. A peer that is refused,
 * as when there are more than the hardware links, takes nothing from the device's own users. */
void ndv_gpu_open_pool_to_peers(int device) {
    if (!gpus.ready[device] || !gpus.facts[device].pool || gpus.open_to_peers[device]) return;
    for (int peer = 0; peer < gpus.count; peer++) {
        const struct cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, peer},
                                                 cudaMemAccessFlagsProtReadWrite};
        int reaches = false;
        if (peer != device) cudaDeviceCanAccessPeer(&reaches, peer, device);
        if (reaches) cudaMemPoolSetAccess(gpus.facts[device].pool, &access, 1);
    }
    gpus.open_to_peers[device] = true;
}

static int set_up(int device, ndv_gpu_facts *facts) {
    int has_pools;
    NDV_TRY(read_attribute(&facts->multiprocessors, cudaDevAttrMultiProcessorCount, device));
    NDV_TRY(read_attribute(&facts->most_blocks, cudaDevAttrMaxGridDimX, device));
    NDV_TRY(
        read_attribute(&facts->most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    NDV_TRY(read_attribute(&has_pools, cudaDevAttrMemoryPoolsSupported, device));
    if (!has_pools) return NDV_OK;

    struct cudaDeviceProp properties;
    CUDA_TRY(cudaGetDeviceProperties(&properties, device), "querying the device");
    facts->memory_bytes = (int64_t)properties.totalGlobalMem;

    /* A pool of our own. The default one is shared with other libraries, and gives all of its freed
     * memory back at each synchronisation. */
    struct cudaMemPoolProps kind = {.allocType = cudaMemAllocationTypePinned,
                                    .location = {cudaMemLocationTypeDevice, device}};
    CUDA_TRY(cudaMemPoolCreate(&facts->pool, &kind), "making a memory pool");
    return ndv_gpu_check(set_threshold(device), "making a memory pool");
}

int ndv_gpu_current_facts(const ndv_gpu_facts **facts) {
    int device, status = NDV_OK;
    NDV_TRY(ndv_gpu_current(&device));
    if (device >= gpus.count)
        return ndv_fail(NDV_ERROR_DEVICE, "only the first %d devices can be used", gpus.count);
    if (!gpus.ready[device]) {
        pthread_mutex_lock(&gpus.mutex);
        if (!gpus.ready[device]) status = set_up(device, &gpus.facts[device]);
        gpus.ready[device] = status == NDV_OK;
        pthread_mutex_unlock(&gpus.mutex);
    }
    *facts = &gpus.facts[device];
    return status;
}

int ndv_gpu_describe(int device, char name[256], int *capability) {
    struct cudaDeviceProp properties;
    CUDA_TRY(cudaGetDeviceProperties(&properties, device), "querying the device");
    snprintf(name, 256, "%s", properties.name);
    *capability = 10 * properties.major + properties.minor;
    return NDV_OK;
}

int ndv_gpu_device_of(const void *address, int *device) {
    struct cudaPointerAttributes found;
    CUDA_TRY(cudaPointerGetAttributes(&found, address), "looking up an address");
    if (found.type == cudaMemoryTypeUnregistered)
        return ndv_fail(NDV_ERROR_DEVICE, "%p is not an address that a GPU can reach", address);
    *device = found.device;
    return NDV_OK;
}
