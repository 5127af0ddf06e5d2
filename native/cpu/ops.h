/* One blocking driver for each op. Each gets a checked instruction. */
#pragma once

#include "core/instruction.h"

int ndv_cpu_copy(const ndv_instruction *instruction);
int ndv_cpu_matmul(const ndv_instruction *instruction);
