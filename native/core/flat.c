/* The flat entry points of ndview.h. Each builds an instruction like any other. */
#include "core/instruction.h"

/* The shape and strides live until the end of the enclosing block. */
#define MATRIX(dtype, x, rows, cols)                                                               \
    {                                                                                              \
        (char *)x, dtype, 2, ndv_dtype_size(dtype), (int64_t[]){rows, cols}, (int64_t[]) {         \
            x##_row, x##_col                                                                       \
        }                                                                                          \
    }

#define STRIDED(type, x) type *x, ptrdiff_t x##_row, ptrdiff_t x##_col

/* Defines cpu_<name> and gpu_<name>, which run `opcode` on the operands that follow. */
#define ENTRY_POINTS(name, parameters, opcode, ...)                                                \
    int cpu_##name(parameters) { RUN(&ndv_cpu, NULL, opcode, __VA_ARGS__); }                       \
    int gpu_##name(parameters, void *stream) { RUN(&ndv_cuda, stream, opcode, __VA_ARGS__); }

#define RUN(device, stream, opcode, ...)                                                           \
    ndv_tensor operands[] = {__VA_ARGS__};                                                         \
    ndv_instruction instruction = {opcode, 1, NDV_LENGTH(operands), operands, 0, NULL};            \
    return ndv_execute(device, &instruction, stream)

#define MATMUL_PARAMETERS(T)                                                                       \
    STRIDED(const T, a), STRIDED(const T, b), STRIDED(T, c), int m, int n, int k

#define ALL_ENTRY_POINTS(suffix, T, dtype)                                                         \
    ENTRY_POINTS(matmul_strided_##suffix, MATMUL_PARAMETERS(T), NDV_OP_MATMUL,                     \
                 MATRIX(dtype, c, m, n), MATRIX(dtype, a, m, k), MATRIX(dtype, b, k, n))

ALL_ENTRY_POINTS(f32, float, NDV_FLOAT32)
ALL_ENTRY_POINTS(f64, double, NDV_FLOAT64)
ALL_ENTRY_POINTS(f16, uint16_t, NDV_FLOAT16)
ALL_ENTRY_POINTS(bf16, uint16_t, NDV_BFLOAT16)
