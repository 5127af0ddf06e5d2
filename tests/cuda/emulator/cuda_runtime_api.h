/* The part of CUDA's runtime interface that ndview uses. The nvcc build uses NVIDIA's. */
#pragma once

#include <stddef.h>

#define CUDART_VERSION 13000

typedef enum {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorNoDevice = 100,
    cudaErrorInvalidDevice = 101,
    cudaErrorNoKernelImageForDevice = 209,
    cudaErrorUnsupportedPtxVersion = 222,
    cudaErrorInvalidResourceHandle = 400,
    cudaErrorNotReady = 600,
    cudaErrorIllegalAddress = 700,
    cudaErrorLaunchTimeout = 702,
    cudaErrorAssert = 710,
    cudaErrorHardwareStackError = 714,
    cudaErrorMisalignedAddress = 716,
    cudaErrorLaunchFailure = 719,
} cudaError_t;

typedef struct Stream *cudaStream_t;
typedef struct Event *cudaEvent_t;
typedef struct Pool *cudaMemPool_t;
typedef struct Graph *cudaGraph_t;
typedef struct GraphNode *cudaGraphNode_t;
typedef struct GraphExec *cudaGraphExec_t;

enum { cudaStreamNonBlocking = 1, cudaEventDefault = 0, cudaEventDisableTiming = 2 };
enum { cudaHostAllocPortable = 1, cudaHostAllocMapped = 2 };
enum { cudaMemAllocationTypePinned = 1, cudaMemLocationTypeDevice = 1 };
enum { cudaMemAccessFlagsProtReadWrite = 3 };
enum { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaDeviceAttr {
    cudaDevAttrMaxGridDimX,
    cudaDevAttrMaxSharedMemoryPerBlockOptin,
    cudaDevAttrMultiProcessorCount,
    cudaDevAttrMemoryPoolsSupported
};

struct cudaMemLocation {
    int type, id;
};
struct cudaMemPoolProps {
    int allocType;
    struct cudaMemLocation location;
};
struct cudaMemAccessDesc {
    struct cudaMemLocation location;
    int flags;
};
struct cudaDeviceProp {
    char name[256];
    int major, minor;
    size_t totalGlobalMem;
};
struct cudaPointerAttributes {
    int type, device;
};

#ifdef __cplusplus
extern "C" {
#endif

const char *cudaGetErrorString(cudaError_t);
cudaError_t cudaDriverGetVersion(int *), cudaGetDeviceCount(int *), cudaGetDevice(int *),
    cudaSetDevice(int), cudaDeviceGetAttribute(int *, enum cudaDeviceAttr, int),
    cudaGetDeviceProperties(struct cudaDeviceProp *, int), cudaDeviceSynchronize(void),
    cudaDeviceCanAccessPeer(int *, int, int);

cudaError_t cudaFuncSetAttribute(const void *, enum cudaFuncAttribute, int),
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *, const void *, int, size_t);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *, unsigned),
    cudaStreamSynchronize(cudaStream_t), cudaStreamGetId(cudaStream_t, unsigned long long *),
    cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned);

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *, unsigned), cudaEventDestroy(cudaEvent_t),
    cudaEventRecord(cudaEvent_t, cudaStream_t), cudaEventSynchronize(cudaEvent_t),
    cudaEventQuery(cudaEvent_t), cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t);

cudaError_t cudaGraphCreate(cudaGraph_t *, unsigned), cudaGraphDestroy(cudaGraph_t),
    cudaGraphInstantiate(cudaGraphExec_t *, cudaGraph_t, unsigned long long),
    cudaGraphLaunch(cudaGraphExec_t, cudaStream_t), cudaGraphExecDestroy(cudaGraphExec_t);

cudaError_t cudaMemPoolCreate(cudaMemPool_t *, const struct cudaMemPoolProps *),
    cudaMemPoolSetAttribute(cudaMemPool_t, enum cudaMemPoolAttr, void *),
    cudaMemPoolSetAccess(cudaMemPool_t, const struct cudaMemAccessDesc *, size_t),
    cudaMemPoolTrimTo(cudaMemPool_t, size_t),
    cudaMallocFromPoolAsync(void **, size_t, cudaMemPool_t, cudaStream_t),
    cudaFreeAsync(void *, cudaStream_t), cudaMalloc(void **, size_t), cudaFree(void *),
    cudaHostAlloc(void **, size_t, unsigned),
    cudaPointerGetAttributes(struct cudaPointerAttributes *, const void *),
    cudaMemsetAsync(void *, int, size_t, cudaStream_t),
    cudaMemcpyAsync(void *, const void *, size_t, enum cudaMemcpyKind, cudaStream_t);

#ifdef __cplusplus
}
#endif
