/* A kernel that writes wherever it is told. tests/cuda/test_emulator.py gives it bad addresses. */
#include "emulator.h"

__global__ void clear_vector(uint4 *vector) { *vector = {}; }

EXPORTED int emulator_clear_vector(uint4 *vector) {
    const cudaLaunchConfig_t one_thread = {};
    return cudaLaunchKernelEx(&one_thread, clear_vector, vector);
}
