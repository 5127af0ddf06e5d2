/* The CUDA device of a build without CUDA. Its status keeps the rest from being called. */
#include "core/instruction.h"

static int status(void) {
    return ndv_fail(NDV_ERROR_DEVICE, "CUDA is not available: this build was made without nvcc");
}

const ndv_device ndv_cuda = {.status = status};

const ndv_gpu_runtime *ndv_gpu(void) {
    status();
    return NULL;
}
