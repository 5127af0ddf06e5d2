/* One warp runs one instruction on registers that a test supplies, as arrays by lane. */
#include "cuda/tensor_cores.cuh"
#include "emulator.h"

template <class T, int N>
__global__ void multiply(const Fragment<2 * N> *a, const Fragment<N> *b, Sums<T> *c) {
    c[threadIdx.x] = mma<T>(a[threadIdx.x], b[threadIdx.x], c[threadIdx.x]);
}

template <bool FLIP> __global__ void load(const uint4 *rows, Fragment<4> *words) {
    shared<uint4>()[threadIdx.x] = rows[threadIdx.x];
    __syncwarp();
    words[threadIdx.x] = load_matrices<FLIP>(shared<uint4>() + threadIdx.x);
}

EXPORTED int emulator_probe(int instruction, void **operands) {
    const Kernel kernels[] = {Kernel(multiply<f16, 2>),    Kernel(multiply<bf16, 2>),
                              Kernel(multiply<int8_t, 2>), Kernel(multiply<int8_t, 1>),
                              Kernel(load<false>),         Kernel(load<true>)};
    void *arguments[] = {operands, operands + 1, operands + 2};
    return cudaLaunchKernel(kernels[instruction], 1, WARP, arguments, WARP * sizeof(uint4),
                            nullptr);
}
