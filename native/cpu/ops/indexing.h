/* Tensors whose values say where to read or write. */
#pragma once

#include "core/bounds.h"

/* Refuses an operand on the host that holds a value outside its bounds, if it has any. */
int ndv_check_indices(const ndv_instruction *instruction, int operand);
