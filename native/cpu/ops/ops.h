/* One blocking driver for each op. Each gets a checked instruction. */
#pragma once

#include "core/instruction.h"

int ndv_cpu_copy(const ndv_instruction *instruction);
int ndv_cpu_matmul(const ndv_instruction *instruction);
int ndv_cpu_softmax(const ndv_instruction *instruction);
int ndv_cpu_rope(const ndv_instruction *instruction);
int ndv_cpu_elementwise(const ndv_instruction *instruction);
int ndv_cpu_call(const ndv_instruction *instruction);
int ndv_cpu_reduce(const ndv_instruction *instruction);
int ndv_cpu_cumsum(const ndv_instruction *instruction);
int ndv_cpu_topk(const ndv_instruction *instruction);
int ndv_cpu_gather(const ndv_instruction *instruction);
int ndv_cpu_scatter(const ndv_instruction *instruction);
int ndv_cpu_nonzero(const ndv_instruction *instruction);
int ndv_cpu_norm(const ndv_instruction *instruction);
int ndv_cpu_attention(const ndv_instruction *instruction);
