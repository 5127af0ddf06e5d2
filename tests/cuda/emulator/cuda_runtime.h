/* CUDA C++ as plain C++: its keywords, its built-ins and the launch. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <utility>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __host__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

#define NAME_OF(line) #line
#define SITE(line) __FILE__ ":" NAME_OF(line)
#define __syncthreads() wait_for_block(SITE(__LINE__))
#define __syncwarp() wait_for_warp(SITE(__LINE__))
void wait_for_block(const char *site), wait_for_warp(const char *site);
uint32_t __shfl_xor_sync(unsigned members, uint32_t value, int lanes);

unsigned long long atomicCAS(unsigned long long *, unsigned long long expected, unsigned long long);
unsigned long long atomicAdd(unsigned long long *, unsigned long long);
long long atomicMax(long long *, long long);
inline void __threadfence_system() {}
inline int __clzll(long long x) { return __builtin_clzll(x); }

/* The host compiler is told not to fuse arithmetic, so each of these rounds once. */
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline int __float2int_rn(float x) { return int(lrintf(x)); }

/* `sum` plus the dot product of the four signed bytes of a and b. */
inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
    return sum;
}

/* Each of the selector's four low nibbles picks one of the eight bytes of `low` and `high`. */
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    uint32_t picked = 0;
    for (int i = 0; i < 4; i++)
        picked |= uint32_t(uint8_t(bytes >> 8 * (selector >> 4 * i & 7))) << 8 * i;
    return picked;
}

/* CUDA takes a kernel's plain address, and looks up its parameters. Here they come from its type.
 */
struct Kernel {
    uintptr_t address;
    void (*call)(uintptr_t address, void *const *arguments);
    const size_t *sizes; /* of the parameters, and then 0 */

    template <class... Parameters>
    explicit Kernel(void (*kernel)(Parameters...)) : address(uintptr_t(kernel)) {
        static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters are too large");
        static const size_t own_sizes[] = {sizeof(Parameters)..., 0};
        sizes = own_sizes;
        call = [](uintptr_t address, void *const *arguments) {
            apply((void (*)(Parameters...))address, arguments,
                  std::index_sequence_for<Parameters...>());
        };
    }

    template <class... Parameters, size_t... I>
    static void apply(void (*kernel)(Parameters...), void *const *arguments,
                      std::index_sequence<I...>) {
        kernel(*(const Parameters *)arguments[I]...);
    }
};

struct cudaKernelNodeParams {
    Kernel func;
    dim3 gridDim, blockDim;
    unsigned sharedMemBytes;
    void **kernelParams;
};

cudaError_t cudaLaunchKernel(Kernel, dim3 grid, dim3 block, void **, size_t shared_bytes,
                             cudaStream_t);
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *, cudaGraph_t, const cudaGraphNode_t *, size_t,
                                   const cudaKernelNodeParams *);
