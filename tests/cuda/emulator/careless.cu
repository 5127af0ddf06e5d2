/* A kernel that writes wherever it is told, and an upload that nothing waits for.
 * tests/cuda/test_emulator.py misuses them. */
#include "emulator.h"

__global__ void clear_vector(uint4 *vector) { *vector = {}; }

EXPORTED int emulator_clear_vector(uint4 *vector) {
    void *arguments[] = {&vector};
    return cudaLaunchKernel(Kernel(clear_vector), 1, 1, arguments, 0, nullptr);
}

EXPORTED int emulator_clear_vector_from_peer(uint4 *vector) {
    cudaSetDevice(1);
    const int status = emulator_clear_vector(vector) || cudaDeviceSynchronize();
    cudaSetDevice(0);
    return status;
}

EXPORTED int emulator_start_upload(void *to, const void *from, int bytes) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, nullptr);
}
