/* The opcodes of ndv_run, each with the contract of its operands and attributes. Like
 * ndview_private.h, it serves the Python package and changes freely between releases.
 *
 * Operands are listed in order, outputs first. They may have any strides, but their shapes are
 * exact: the caller broadcasts, by giving a stride of 0. "..." stands for any number of axes, which
 * are the same wherever it appears. Each attribute is one 64-bit word.
 *
 * A "float" is float32, float64, or one of the half types, float16 and bfloat16. A "number" is a
 * float, int32 or int64. An "integer" has any size, and may be unsigned.
 *
 * core/ops.def has a row for each opcode, which names its check and its drivers. */
#ifndef NDVIEW_OPS_H
#define NDVIEW_OPS_H

#include "ndview_private.h"

typedef enum {
    /* Does nothing, but like any op it refuses outputs that overlap themselves or each other. It
     * goes first in a program that must write all of its outputs or none.
     *   outputs     any number, of any shapes and dtypes */
    NDV_OP_CHECK,

    /* Turns an index that is known only at run time into a byte offset, by which ndv_run moves the
     * operands of later instructions: shift = earlier + index * stride.
     *   shift       () int64, in host memory like the other two
     *   index       () int64, from `least` to `extent` - 1; a negative one counts from the end
     *   earlier     () int64, the shift that other indices of the same view have made
     *   attributes  least (0 or -extent), extent, stride in bytes */
    NDV_OP_SHIFT,

    /* out = x, byte for byte.
     *   out, x      (...), of one dtype, which may be NDV_OPAQUE */
    NDV_OP_COPY,

    /* out = alpha * (a @ b) + beta * c.
     *   out         (..., m, n) numbers
     *   a, b        (..., m, k) and (..., k, n), of out's dtype, or half types if out is float32
     *   c           optional; (..., m, n), of a dtype that a may have
     *   attributes  alpha and beta, as the bits of out's arithmetic type. Without c, both may be
     *               left out, and alpha is then 1. */
    NDV_OP_MATMUL,

    /* out = exp(x) / sum(exp(x)) along one axis, or the logarithm of that.
     *   out, x      (...) floats of one dtype
     *   attributes  the axis; whether to give logarithms */
    NDV_OP_SOFTMAX,

    /* Rotary position embedding: turns each pair of x's channels by an angle that depends on the
     * position. It takes either frequencies, or tables of sines and cosines.
     *   out, x      (..., channels) floats of one dtype
     *   positions   (..., coordinates) integers; with tables, from 0 to rows - 1
     *   frequencies (pairs,) float64; a pair's angle is its frequency times its coordinate
     *   sin, cos    (rows, at least the pairs of the widest section), of x's arithmetic type
     *   attributes  an ndv_rope_attributes, from core/attributes.h */
    NDV_OP_ROPE,

    /* Runs a bytecode of arithmetic steps and casts on each element.
     *   outputs     one or more; (...), each of the dtype of the steps that write it
     *   inputs      (...), of any dtypes but NDV_OPAQUE
     *   attributes  an ndv_bytecode, from core/attributes.h */
    NDV_OP_ELEMENTWISE,

    /* out = f(inputs...) for each element, on the calling thread. It has no GPU form.
     *   out         (...), of one of the four arithmetic types, T
     *   inputs      1 to NDV_MAX_CALL_ARGUMENTS of them; (...), of T
     *   attributes  the address of a C function T f(T, ...) */
    NDV_OP_CALL,

    /* Reduces any set of axes.
     *   out         x's shape, with 1 for each reduced axis; ndv_reduced_dtype gives its dtype
     *   x           of any dtype but NDV_OPAQUE, and floats for NDV_LOGSUMEXP. An extreme or its
     *               position needs an element.
     *   attributes  an ndv_reduce, from core/attributes.h */
    NDV_OP_REDUCE,

    /* Running sums, or products, along one axis.
     *   out         (...), of the dtype of x's sum
     *   x           (...), of any dtype but NDV_OPAQUE
     *   attributes  the axis */
    NDV_OP_CUMSUM,
    NDV_OP_CUMPROD,

    /* The next four compare elements, of any dtype but NDV_OPAQUE. To them -0 equals 0, and NaN is
     * greater than any number and equal to any other NaN. */

    /* The k greatest elements of each row, greatest first.
     *   values      output; (..., k), of x's dtype
     *   indices     output; (..., k) int64, the places of the values in their row
     *   x           (..., n), with n >= k
     *   attributes  optional; whether to take the least, least first */
    NDV_OP_TOPK,

    /* Sorts each row. Equal elements keep their order.
     *   out, x      (..., n), of one dtype
     *   attributes  whether the greatest comes first */
    NDV_OP_SORT,

    /* The same, but `out` is int64, and gets the place in x's row of each sorted element. */
    NDV_OP_ARGSORT,

    /* For each value, how many elements of `sorted` are less than it, found by bisection.
     *   out         (...) int64
     *   values      (...)
     *   sorted      (n,), of the values' dtype
     *   attributes  whether equal elements count too */
    NDV_OP_SEARCHSORTED,

    /* out[p, r] = x[i[p], j[p], ..., r]. P and R stand for any shapes, and p and r index them.
     *   out         (P, R), of x's dtype, which may be NDV_OPAQUE
     *   x           (one axis for each operand of indices, R)
     *   i, j, ...   (P) integers, from -size to size - 1 for their axis of x */
    NDV_OP_GATHER,

    /* x[i[p], j[p], ..., r] = values[p, r]. The rest of x keeps its values.
     *   x           the output; shaped as for a gather
     *   values      (P, R), of x's dtype
     *   i, j, ...   as for a gather */
    NDV_OP_SCATTER,

    /* The same with +=, for any dtype but NDV_OPAQUE. The picks are added in row-major order. */
    NDV_OP_SCATTER_ADD,

    /* The coordinates of a mask's true elements, in row-major order.
     *   out         (count, the mask's rank) int64; the caller has counted the true elements
     *   mask        bools, of rank 1 or more */
    NDV_OP_NONZERO,

    /* Layer norm or RMS norm along the last axis, times weight, plus bias.
     *   out         (..., n) floats
     *   x           (..., n), of out's dtype, or a half type if out is float32
     *   weight      optional; as for x
     *   bias        optional; as for x
     *   attributes  an ndv_norm, from core/attributes.h */
    NDV_OP_NORM,

    /* out = softmax(scale * (q @ k^T) + mask) @ v. core/attention.h has the contract. */
    NDV_OP_ATTENTION,

    /* The next two carry a state along sequences. core/recurrence.h has the rest of their operands.
     */

    /* For each token, S = decay * S, then S += outer(k, beta * (v - k @ S)), and out = q @ S.
     *   q, k        (tokens, key heads, depth), where the key heads divide the heads
     *   v           (tokens, heads, columns)
     *   decay, beta (tokens, heads) */
    NDV_OP_DELTA_RULE,

    /* out[t, c] = the sum over j of weight[c, j] * x[t + j - depth, c]. The state is the rows of x
     * before the first.
     *   x           (tokens, columns)
     *   weight      (columns, depth + 1) */
    NDV_OP_CAUSAL_CONV,

    /* Slides each filter over each image, with zeros for padding. The order of a sum is that of
     * NDV_OP_MATMUL, over (channel, row, column) of the filter, and the bias is added last.
     *   out         (images, filters, rows, columns) floats, as ndv_slide_outputs counts them
     *   x           (images, channels, height, width), of out's dtype, or a half type if out is
     *               float32
     *   weight      (filters, channels / groups, taps down, taps across); dtypes as for x
     *   bias        optional; (filters,); dtypes as for x
     *   attributes  an ndv_window, from core/convolution.h */
    NDV_OP_CONV,

    /* The maximum or the mean under a window that slides over each channel. The padding is -inf for
     * a maximum. For a mean it is zeros, which are counted.
     *   out, x      floats of one dtype, shaped as for a convolution, with as many channels
     *   attributes  an ndv_window, with a group for each channel, no dilation, and padding of at
     *               most half the window */
    NDV_OP_MAX_POOL,
    NDV_OP_AVG_POOL,

    /* The next five work on packed weights, and their first attribute is the weight's format. A
     * "weight" is uint8 with no gaps in a row, in one of the layouts of core/formats.h: (rows,
     * bytes in a row) in the standard one, or (panels, bytes in a row, NDV_PANEL_ROWS) in panels.
     */

    /* Rounds floats to q8_0 or q4_0, and fails if the format cannot hold one. It has no GPU form.
     *   out         a weight of n rows, in the standard layout
     *   x           (n, k) floats */
    NDV_OP_QUANTISE,

    /* Copies some rows from one weight to another, between any layouts. It has no GPU form.
     *   out, weight of one format and width; the other rows of out keep their bytes
     *   attributes  an ndv_repack, from core/weights.h */
    NDV_OP_REPACK,

    /* The values of all of a weight's rows, or of those that `indices` names.
     *   out         (count, k) floats, rounded from float32
     *   weight      in either layout
     *   indices     optional; (count,) integers, from -rows to rows - 1
     *   attributes  an ndv_unpack, from core/weights.h */
    NDV_OP_UNPACK,

    /* out = x @ weight^T + bias. A float format gives the bits of NDV_OP_MATMUL, and a quantised
     * one follows the arithmetic of core/formats.h.
     *   out         (..., n), float32 or a half type
     *   x           (..., k), of out's dtype, or a half type if out is float32
     *   weight      in panels, with at least n rows
     *   bias        optional; (..., n), of a dtype that x may have */
    NDV_OP_LINEAR,

    /* The same, but each row is multiplied by the expert that it names, and gets that one's bias.
     *   out, x      as above
     *   weight      in panels, with at least experts * n rows
     *   ids         (...) integers, from 0 to experts - 1
     *   bias        optional; (experts, n), of a dtype that x may have
     *   attributes  an ndv_stack, from core/weights.h */
    NDV_OP_LINEAR_EXPERTS,

    NDV_OP_COUNT
} ndv_opcode;

/* The order matters: those from NDV_MAX on need an element, and the last two give a position. */
typedef enum {
    NDV_SUM,
    NDV_PROD,
    NDV_MEAN,
    NDV_VAR,
    NDV_STD,
    NDV_LOGSUMEXP,
    NDV_COUNT_NONZERO,
    NDV_ANY,
    NDV_ALL,
    NDV_MAX,
    NDV_MIN,
    NDV_ARGMAX,
    NDV_ARGMIN
} ndv_reduction;

/* The dtype that a reduction gives for elements of `dtype`, which is the one that NumPy gives. */
NDV_API ndv_dtype ndv_reduced_dtype(ndv_reduction reduction, ndv_dtype dtype);

/* The formats of weights count from 0. Past the last one, the name is null. */
NDV_API const char *ndv_format_name(int format);
NDV_API void ndv_format_block(int format, int *elements, int *bytes);
NDV_API int ndv_panel_rows(void);

/* The index-th extension for integer products that this CPU has for the instruction set in use,
 * best first and ending with "none", and then null. The products use the first, unless another
 * index is selected. */
NDV_API const char *ndv_available_extension(int index);
NDV_API void ndv_select_extension(int index);

/* What the package needs to know about an op in order to place it and to record it. */
typedef struct {
    /* Integer operands from this place on, counting outputs, hold indices, positions or lengths.
     * They may be in host memory when the op runs on a GPU. 0 if the op has none. */
    int first_index;
    /* Whether the op writes only some of its output, so that the earlier values still matter. */
    int writes_in_part;
} ndv_op_traits;

/* Holds the first instruction of a program to its contract, before there is any memory. */
NDV_API int ndv_check(const int64_t *program);

/* Does once, for a compiled program on the CPU, what need not be done at each run. It makes the
 * checks that no pointer can change, and finds the elementwise instructions that can run inside the
 * product before them. It keeps notes in the upper bytes of the opcodes' words. The `own` slots
 * from `first_own` on must never overlap any other, and the last slot is that of the shifts. */
NDV_API int ndv_prepare(int64_t *program, int64_t first_own, int64_t own);

/* Null if there is no such opcode. */
NDV_API const ndv_op_traits *ndv_traits_of(int opcode);

#endif
