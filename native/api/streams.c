/* Waiting for a GPU. */
#include "core/instruction.h"

int ndv_synchronize(void *handle) {
    const ndv_gpu_runtime *gpu = ndv_gpu();
    if (!gpu) return NDV_ERROR_DEVICE;
    ndv_stream stream = {.handle = handle};
    NDV_TRY(gpu->current(&stream.device));
    return gpu->synchronize_stream(&stream);
}
