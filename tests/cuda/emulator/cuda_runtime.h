/* CUDA C++ as plain C++: its keywords, its built-ins and the launch. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <tuple>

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

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

/* Copies `call`, which `run` is later given on each thread. */
cudaError_t enqueue_kernel(const cudaLaunchConfig_t &, uintptr_t address, void (*run)(const void *),
                           const void *call, size_t bytes);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters are too large");
    struct Call {
        void (*kernel)(Parameters...);
        std::tuple<Parameters...> arguments;
    } call = {kernel, {arguments...}};
    auto run = [](const void *copy) {
        std::apply(((const Call *)copy)->kernel, ((const Call *)copy)->arguments);
    };
    return enqueue_kernel(*config, uintptr_t(kernel), run, &call, sizeof call);
}
