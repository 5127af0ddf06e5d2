/* The CUDA device of a build without CUDA. Its status keeps the rest from being called. */
#include "core/instruction.h"

static int status(void) {
    return ndv_fail(NDV_ERROR_DEVICE, "CUDA is not available: this build has no CUDA back end");
}

const ndv_device ndv_cuda = {.status = status};
