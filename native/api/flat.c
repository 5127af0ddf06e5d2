/* The flat entry points of ndview.h, which take pointers, strides and sizes as separate arguments.
 *
 * Each op has one function here that turns those into an instruction. The macros at the end wrap it
 * for four types on two devices, by way of its lists of PARAMETERS and ARGUMENTS. In those, T is
 * the type of an element and TABLE that of RoPE's tables. */
#include "core/attributes.h"

/* Where a call runs, and on what type. */
typedef struct {
    const ndv_device *device;
    void *stream;
    ndv_dtype dtype;
} target;

/* The shape and strides live until the end of the enclosing block. */
#define LIST(...)                                                                                  \
    (const int64_t[]) { __VA_ARGS__ }
#define TENSOR(dtype, data, rank, shape, strides)                                                  \
    {(char *)data, dtype, rank, ndv_dtype_size(dtype), shape, strides}
#define MATRIX(x, rows, cols) TENSOR(on.dtype, x, 2, LIST(rows, cols), LIST(x##_row, x##_col))

#define STRIDED(type, x) type *x, ptrdiff_t x##_row, ptrdiff_t x##_col
#define PASS(x) x, x##_row, x##_col

static int run(target on, ndv_opcode opcode, ndv_tensor *operands, int count,
               const int64_t *attributes, int64_t words) {
    return ndv_execute(on.device, &(ndv_instruction){opcode, 1, count, operands, words, attributes},
                       on.stream);
}

#define matmul_PARAMETERS(T, TABLE)                                                                \
    STRIDED(const T, a), STRIDED(const T, b), STRIDED(T, c), int m, int n, int k
#define matmul_ARGUMENTS PASS(a), PASS(b), PASS(c), m, n, k
static int matmul(target on, matmul_PARAMETERS(void, void)) {
    ndv_tensor operands[] = {MATRIX(c, m, n), MATRIX(a, m, k), MATRIX(b, k, n)};
    return run(on, NDV_OP_MATMUL, operands, 3, NULL, 0);
}

#define copy_PARAMETERS(T, TABLE) STRIDED(const T, x), STRIDED(T, y), int m, int n
#define copy_ARGUMENTS PASS(x), PASS(y), m, n
static int copy(target on, copy_PARAMETERS(void, void)) {
    ndv_tensor operands[] = {MATRIX(y, m, n), MATRIX(x, m, n)};
    return run(on, NDV_OP_COPY, operands, 2, NULL, 0);
}

#define softmax_PARAMETERS copy_PARAMETERS
#define softmax_ARGUMENTS copy_ARGUMENTS
static int softmax(target on, softmax_PARAMETERS(void, void)) {
    ndv_tensor operands[] = {MATRIX(y, m, n), MATRIX(x, m, n)};
    return run(on, NDV_OP_SOFTMAX, operands, 2, LIST(1, false), 2);
}

#define add_PARAMETERS(T, TABLE)                                                                   \
    STRIDED(const T, a), STRIDED(const T, b), STRIDED(T, c), int m, int n
#define add_ARGUMENTS PASS(a), PASS(b), PASS(c), m, n
static int add(target on, add_PARAMETERS(void, void)) {
    enum { C, A, B, REGISTERS };
    ndv_tensor operands[] = {MATRIX(c, m, n), MATRIX(a, m, n), MATRIX(b, m, n)};
    const int64_t bytecode[] = {REGISTERS, NDV_STEP_ADD, on.dtype, C, A, B, A};
    return run(on, NDV_OP_ELEMENTWISE, operands, 3, bytecode, NDV_LENGTH(bytecode));
}

#define rope_PARAMETERS(T, TABLE)                                                                  \
    const T *x, ptrdiff_t x_head, ptrdiff_t x_token, ptrdiff_t x_col, T *y, ptrdiff_t y_head,      \
        ptrdiff_t y_token, ptrdiff_t y_col, STRIDED(const int64_t, pos), const TABLE *sin,         \
        const TABLE *cos, ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,         \
        int head_dim, int table_rows, const int *sections, int axes, int pairing
#define rope_ARGUMENTS                                                                             \
    x, x_head, x_token, x_col, y, y_head, y_token, y_col, PASS(pos), sin, cos, table_row,          \
        table_col, heads, tokens, head_dim, table_rows, sections, axes, pairing
static int rope(target on, rope_PARAMETERS(void, void)) {
    NDV_TRY(on.device->status());
    if (!within(axes, 1, NDV_MAX_RANK))
        return ndv_fail(NDV_ERROR_SHAPE, "there must be 1 to %d axes, not %d", NDV_MAX_RANK, axes);
    int64_t attributes[NDV_WORDS(ndv_rope_attributes) + NDV_MAX_RANK * NDV_WORDS(ndv_section)] = {
        pairing};
    int64_t words = NDV_WORDS(ndv_rope_attributes), pairs = 0, widest = 0;
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = sections ? sections[axis] : head_dim / 2 / axes;
        if (size != 0) attributes[words++] = axis, attributes[words++] = size;
        pairs += size, widest = max64(widest, size);
    }
    if (2 * pairs != head_dim)
        return ndv_fail(NDV_ERROR_SHAPE, "the sections hold %lld pairs, but a head has %d channels",
                        (long long)pairs, head_dim);

    if (head_dim == 0 && heads >= 0 && tokens >= 0) return NDV_OK;

    const int64_t *shape = LIST(heads, tokens, head_dim);
    const int64_t *table_shape = LIST(table_rows, widest),
                  *table_strides = LIST(table_row, table_col);
    ndv_dtype table_dtype = ndv_arithmetic_type(on.dtype);
    ndv_tensor operands[] = {
        TENSOR(on.dtype, y, 3, shape, LIST(y_head, y_token, y_col)),
        TENSOR(on.dtype, x, 3, shape, LIST(x_head, x_token, x_col)),
        TENSOR(NDV_INT64, pos, 3, LIST(heads, tokens, axes), LIST(0, pos_row, pos_col)),
        TENSOR(table_dtype, sin, 2, table_shape, table_strides),
        TENSOR(table_dtype, cos, 2, table_shape, table_strides),
    };
    return run(on, NDV_OP_ROPE, operands, NDV_LENGTH(operands), attributes, words);
}

#define CPU_AND_GPU(op, suffix, T, TABLE, dtype)                                                   \
    int cpu_##op##_strided_##suffix(op##_PARAMETERS(T, TABLE)) {                                   \
        return op((target){&ndv_cpu, NULL, dtype}, op##_ARGUMENTS);                                \
    }                                                                                              \
    int gpu_##op##_strided_##suffix(op##_PARAMETERS(T, TABLE), void *stream) {                     \
        return op((target){&ndv_cuda, stream, dtype}, op##_ARGUMENTS);                             \
    }

#define ENTRY_POINTS(op)                                                                           \
    CPU_AND_GPU(op, f32, float, float, NDV_FLOAT32)                                                \
    CPU_AND_GPU(op, f64, double, double, NDV_FLOAT64)                                              \
    CPU_AND_GPU(op, f16, uint16_t, float, NDV_FLOAT16)                                             \
    CPU_AND_GPU(op, bf16, uint16_t, float, NDV_BFLOAT16)

ENTRY_POINTS(matmul)
ENTRY_POINTS(copy)
ENTRY_POINTS(softmax)
ENTRY_POINTS(add)
ENTRY_POINTS(rope)
