/* Tensors whose values say where to read or write. */
#pragma once

#include "core/tensor.h"

/* Finds a value of an integer tensor outside [least, end), if there is one, and writes it as text.
 */
bool ndv_find_stray_index(const ndv_tensor *indices, int64_t least, int64_t end, char text[24]);
