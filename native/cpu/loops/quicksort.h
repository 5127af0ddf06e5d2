/* Sorts an array of integers, on several threads. */
#pragma once

#include "core/base.h"

/* Sorts `count` signed integers of `size` bytes, 4 or 8. `spare` is as much room again. */
void ndv_quicksort(void *keys, void *spare, int64_t count, int size, int threads);
