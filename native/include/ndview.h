/* The public C interface of libndview. It compiles as C99 and as C++. It is one file, so that a
 * reader with no preprocessor, such as cffi, can take all of it.
 *
 * There is a function for each op. It takes tensors of any rank, each described by an ndv_view, and
 * serves both the CPU and a GPU. It gives the bits of the Python function of the same name. Five
 * ops also have flat functions, at the end of this file, which take plain pointers and strides.
 *
 * All of them keep these rules:
 *
 * - Strides are signed and count bytes. On the CPU, addresses and strides need no alignment. A
 *   tensor with no elements may have a null address.
 * - An output may overlap an input in any way; the result is as if the inputs were read first. An
 *   output that overlaps itself or another output is refused.
 * - The result is an ndv_status. A refused call writes nothing, and ndv_last_error() says why.
 * - Half types are computed on in float32, and rounded once. Attention on a GPU also rounds the
 *   softmax's weights to them.
 * - On a GPU, a call enqueues the work on `stream`, a cudaStream_t, and returns. It runs on the
 *   calling thread's current device, to which the memory and the stream must belong. Addresses and
 *   strides must be multiples of the element's size. Without CUDA it returns NDV_ERROR_DEVICE.
 * - No function aborts, prints or exits, and each may be called from many threads at once. None
 *   takes a lock on the caller's memory, or keeps a pointer to it once the work is done. */
#ifndef NDVIEW_H
#define NDVIEW_H

#include <stddef.h>
#include <stdint.h>

#define NDV_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if a program built against an earlier header would break. */
enum { NDV_ABI_VERSION = 1 };

/* Rises when functions or options are added. Level 1 has everything that takes an ndv_view. A
 * header or a library with only the flat functions has neither this macro nor ndv_api_level, so a
 * program that must accept one looks for the function with dlsym. */
#define NDV_API_LEVEL 2

typedef enum {
    NDV_OK = 0,
    NDV_ERROR_ARGUMENT = 1, /* a null or misaligned pointer, or a setting out of range */
    NDV_ERROR_SHAPE = 2,    /* sizes are negative, disagree, or overflow the address space */
    NDV_ERROR_DTYPE = 3,    /* the operation does not take these element types */
    NDV_ERROR_OVERLAP = 4,  /* two output elements share memory */
    NDV_ERROR_BOUNDS = 5,   /* an index or position is out of range */
    NDV_ERROR_MEMORY = 6,   /* working memory could not be allocated */
    NDV_ERROR_DEVICE = 7    /* the device or instruction set is not available, or CUDA failed */
} ndv_status;

/* The NDV_ABI_VERSION and the NDV_API_LEVEL that the library was built with. The first should equal
 * the header's, and the second be at least the header's. */
NDV_API int ndv_abi_version(void);
NDV_API int ndv_api_level(void);

/* Why this thread's latest failed call failed. Never null; valid until its next failure. */
NDV_API const char *ndv_last_error(void);

/* The most threads that one CPU call uses, its caller included: 1 to 256. */
NDV_API int ndv_set_num_threads(int count);
NDV_API int ndv_get_num_threads(void);

/* Waits for the work on a stream of the current GPU. An index on the GPU is seen only by a kernel,
 * after its call has returned, so a bad one gives NDV_ERROR_BOUNDS here: once, to each thread that
 * was using a GPU at the time. */
NDV_API int ndv_synchronize(void *stream);

/* ==== Views ==== */

/* The "floats" are the first two and the two half types. The "integers" are the eight that are
 * named for them. */
typedef enum {
    NDV_FLOAT32 = 0,
    NDV_FLOAT64 = 1,
    NDV_INT32 = 2,
    NDV_INT64 = 3,
    NDV_FLOAT16 = 4,  /* a half type: IEEE binary16 */
    NDV_BFLOAT16 = 5, /* a half type: the upper 16 bits of a float32 */
    NDV_BOOL = 6,     /* one byte, 0 or 1 */
    NDV_INT8 = 7,
    NDV_INT16 = 8,
    NDV_UINT8 = 9,
    NDV_UINT16 = 10,
    NDV_UINT32 = 11,
    NDV_UINT64 = 12
} ndv_dtype;

enum { NDV_CPU = 0, NDV_CUDA = 1 };

/* Describes a tensor in memory that the caller owns. Element (i, j) of a matrix lies at
 * (char *)data + i * strides[0] + j * strides[1]. The struct and its two arrays are in host memory,
 * and may be reused as soon as a call returns. */
typedef struct {
    void *data;             /* the element whose indices are all 0 */
    int32_t dtype;          /* an ndv_dtype */
    int32_t device;         /* where `data` is: NDV_CPU or NDV_CUDA */
    int32_t rank;           /* the number of axes, 0 to 32 */
    const int64_t *shape;   /* the size of each axis; it may be null if the rank is 0 */
    const int64_t *strides; /* in bytes; null means row-major with no gaps */
} ndv_view;

/* How to read the functions that take views.
 *
 * Shapes are exact. "..." stands for any number of axes, which are the same wherever it appears. To
 * broadcast an input, give it the full shape, and a stride of 0 along each repeated axis. An
 * argument called `axis` counts from the end if it is negative.
 *
 * Dtypes never mix by themselves. Where an input "may be half", it has out's dtype, or is of either
 * half type if out is float32.
 *
 * An op runs on the device of its output, and its inputs must be there too. On a GPU, two kinds may
 * stay on the host: those marked "anywhere", and any that repeats a single element. The CPU ignores
 * `stream`.
 *
 * An index, position or length that is out of range is NDV_ERROR_BOUNDS if it is in host memory. In
 * a GPU's memory only the kernel can see it, so the call succeeds, and touches no stray memory.
 * Each function says what it then gives.
 *
 * A struct of options starts with its own size, so that a later level can add fields. Set `size` to
 * its sizeof, and the fields that you do not need to zero. A null pointer gives all the defaults.
 *
 * Any of these functions may return:
 *
 *   NDV_ERROR_ARGUMENT  for a null view that is not optional, null data, an unknown device, options
 *                       of an unknown size, or a setting outside its stated range
 *   NDV_ERROR_SHAPE     for shapes other than the stated ones, an axis that the tensor lacks, a
 *                       negative size, or sizes and strides that overflow
 *   NDV_ERROR_DTYPE     for dtypes other than the stated ones
 *   NDV_ERROR_OVERLAP   for an output that overlaps itself or another output
 *   NDV_ERROR_MEMORY    if its working memory cannot be had
 *   NDV_ERROR_DEVICE    for a view on the wrong device, or if CUDA is absent or fails */

/* ==== Copying and indexing ==== */

/* out = x, converted to out's dtype. A float becomes an integer by truncation; it saturates, and
 * NaN gives 0. An integer wraps. Anything but zero becomes true.
 *   out, x   (...), of any dtypes */
NDV_API int ndv_copy(const ndv_view *out, const ndv_view *x, void *stream);

/* out[p, r] = x[i[p], j[p], ..., r], where i, j, ... are the `count` views in `indices`, 1 to 8.
 * P and R stand for any shapes. To index later axes, permute the shapes and strides.
 *   out      (P, R), of x's dtype
 *   x        (one axis for each view of indices, R), of any dtype
 *   indices  each (P), integers from -size to size - 1 for its axis; anywhere
 * A bad index on a GPU gives zeros. */
NDV_API int ndv_gather(const ndv_view *out, const ndv_view *x, const ndv_view *indices, int count,
                       void *stream);

/* out[i[p], j[p], ..., r] = values[p, r], and the rest of out is kept. Where an index is repeated,
 * its last value stays.
 *   out      shaped as a gather's x
 *   values   (P, R), of out's dtype
 *   indices  as for a gather
 * A bad index on a GPU writes nothing. */
NDV_API int ndv_scatter(const ndv_view *out, const ndv_view *values, const ndv_view *indices,
                        int count, void *stream);

/* The same with +=. Where an index is repeated, its values are added in order. */
NDV_API int ndv_scatter_add(const ndv_view *out, const ndv_view *values, const ndv_view *indices,
                            int count, void *stream);

/* The coordinates of the true elements, in row-major order. ndv_count_nonzero gives their count.
 *   out      (count, the rank of mask) int64
 *   mask     bools, of rank 1 or more
 * A wrong count is NDV_ERROR_SHAPE on the CPU. A GPU fills as many rows as it can. */
NDV_API int ndv_nonzero(const ndv_view *out, const ndv_view *mask, void *stream);

/* ==== Elementwise functions ====
 *
 * All operands have one shape, and unless a group says otherwise, one dtype. Integers wrap. */

/* For floats and integers. floor_divide rounds down, remainder has the sign of b, and round takes a
 * tie to the even neighbour. For integers, dividing by zero gives 0, and a negative power is
 * truncated toward zero. */
NDV_API int ndv_add(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_subtract(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_multiply(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_floor_divide(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                             void *stream);
NDV_API int ndv_remainder(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_pow(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_negative(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_square(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_abs(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_sign(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_relu(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_round(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_floor(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_ceil(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_trunc(const ndv_view *out, const ndv_view *x, void *stream);

/* For floats. gelu_tanh is Python's gelu with approximate="tanh". */
NDV_API int ndv_divide(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_hypot(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_copysign(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_nextafter(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_logaddexp(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_atan2(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_reciprocal(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_sqrt(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_rsqrt(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_exp(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_expm1(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_log(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_log1p(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_log2(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_log10(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_sin(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_cos(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_tan(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_asin(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_acos(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_atan(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_sinh(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_cosh(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_tanh(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_asinh(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_acosh(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_atanh(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_erf(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_sigmoid(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_silu(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_gelu(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_gelu_tanh(const ndv_view *out, const ndv_view *x, void *stream);

/* For any dtype. The first three give NaN if any input is NaN. */
NDV_API int ndv_maximum(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_minimum(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
/* minimum(maximum(x, low), high) */
NDV_API int ndv_clip(const ndv_view *out, const ndv_view *x, const ndv_view *low,
                     const ndv_view *high, void *stream);
/* a where the condition, which is bool, is true, and b elsewhere */
NDV_API int ndv_where(const ndv_view *out, const ndv_view *condition, const ndv_view *a,
                      const ndv_view *b, void *stream);

/* out is bool. The inputs may have any dtype, except that signbit takes only floats. */
NDV_API int ndv_equal(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_not_equal(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_less(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_less_equal(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_greater(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_greater_equal(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                              void *stream);
NDV_API int ndv_isnan(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_isinf(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_isfinite(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_signbit(const ndv_view *out, const ndv_view *x, void *stream);

/* For integers, and all but the shifts also for bools. A shift by a negative count, or by the width
 * or more, shifts out every bit. */
NDV_API int ndv_bitwise_and(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                            void *stream);
NDV_API int ndv_bitwise_or(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_bitwise_xor(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                            void *stream);
NDV_API int ndv_bitwise_invert(const ndv_view *out, const ndv_view *x, void *stream);
NDV_API int ndv_bitwise_left_shift(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                                   void *stream);
NDV_API int ndv_bitwise_right_shift(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                                    void *stream);

/* For bools. */
NDV_API int ndv_logical_and(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                            void *stream);
NDV_API int ndv_logical_or(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);
NDV_API int ndv_logical_xor(const ndv_view *out, const ndv_view *a, const ndv_view *b,
                            void *stream);
NDV_API int ndv_logical_not(const ndv_view *out, const ndv_view *x, void *stream);

/* ==== Reductions ====
 *
 * Bit i of `axes` is set if axis i is reduced, so 1 << 0 | 1 << 2 reduces the first and the third.
 * out has x's shape, with a size of 1 for each of those. x may have any dtype. */

/* out has x's dtype for floats, uint64 for unsigned integers, and otherwise int64. */
NDV_API int ndv_sum(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);
NDV_API int ndv_prod(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);

/* out has x's dtype for floats, and otherwise float64. var and std divide by the count less
 * `correction`, which must be finite: 0 for a population, and 1 for a sample. */
NDV_API int ndv_mean(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);
NDV_API int ndv_var(const ndv_view *out, const ndv_view *x, uint32_t axes, double correction,
                    void *stream);
NDV_API int ndv_std(const ndv_view *out, const ndv_view *x, uint32_t axes, double correction,
                    void *stream);

/* x must hold floats, and out has its dtype. */
NDV_API int ndv_logsumexp(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);

/* out has x's dtype, and is NaN where any element is. No reduced axis may be empty. */
NDV_API int ndv_max(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);
NDV_API int ndv_min(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);

/* out is int64: the place of the first extreme or NaN, counted in row-major order over the reduced
 * axes. None of those may be empty. */
NDV_API int ndv_argmax(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);
NDV_API int ndv_argmin(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);

/* out is int64 for the first, and bool for the other two. */
NDV_API int ndv_count_nonzero(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);
NDV_API int ndv_any(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);
NDV_API int ndv_all(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream);

/* Running sums, or products, along an axis.
 *   out      (...), of the dtype that ndv_sum gives
 *   x        (...), of any dtype */
NDV_API int ndv_cumsum(const ndv_view *out, const ndv_view *x, int axis, void *stream);
NDV_API int ndv_cumprod(const ndv_view *out, const ndv_view *x, int axis, void *stream);

/* ==== Ordering ====
 *
 * These take any dtype. To them -0 equals 0, and NaN is greater than every number. */

/* The k greatest elements along an axis, greatest first. Of equal ones the earlier comes first.
 *   values   x's shape and dtype, but with a size k, which is at most x's, along the axis
 *   indices  the same shape, int64; the places of the values along the axis */
NDV_API int ndv_topk(const ndv_view *values, const ndv_view *indices, const ndv_view *x, int axis,
                     void *stream);

/* Sorts along an axis, with the greatest first if `descending`. Equal elements keep their order.
 *   out, x   (...); out has x's dtype, or for argsort is int64 and gets the elements' places */
NDV_API int ndv_sort(const ndv_view *out, const ndv_view *x, int axis, int descending,
                     void *stream);
NDV_API int ndv_argsort(const ndv_view *out, const ndv_view *x, int axis, int descending,
                        void *stream);

/* For each value, how many elements of `sorted` are less than it, or if `right`, no greater.
 *   out      (...) int64
 *   sorted   (n,), in ascending order
 *   values   (...), of sorted's dtype */
NDV_API int ndv_searchsorted(const ndv_view *out, const ndv_view *sorted, const ndv_view *values,
                             int right, void *stream);

/* ==== Matrix products ==== */

/* out = a times b. To transpose an operand, swap its last two sizes and strides.
 *   out      (..., m, n), floats, int32 or int64
 *   a, b     (..., m, k) and (..., k, n); they may be half */
NDV_API int ndv_matmul(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream);

/* out = alpha * (a times b) + beta * c, with out, a and b as for ndv_matmul.
 *   c        optional; (..., m, n); it may be half. It is not read if beta is 0.
 * The factors are rounded to the type that the product is computed in. For integers they must be
 * whole and in range, and float32 must not round them to an infinity, a subnormal or zero. */
NDV_API int ndv_gemm(const ndv_view *out, const ndv_view *a, const ndv_view *b, const ndv_view *c,
                     double alpha, double beta, void *stream);

/* ==== Packed and quantised weights ==== */

/* A matrix of (rows, columns) = (outputs, inputs), in a private layout that suits ndv_linear. It
 * owns its memory and never changes, so any threads and streams may use it at once. */
typedef struct ndv_weight ndv_weight;

/* Each has the number that GGUF gives to that type of tensor. A row is made of whole blocks, which
 * hold 256 elements in the _K and IQ formats but IQ4_NL, and 32 in the other quantised ones. */
typedef enum {
    NDV_WEIGHT_FLOAT32 = 0,
    NDV_WEIGHT_FLOAT16 = 1,
    NDV_WEIGHT_Q4_0 = 2,
    NDV_WEIGHT_Q4_1 = 3,
    NDV_WEIGHT_Q5_0 = 6,
    NDV_WEIGHT_Q5_1 = 7,
    NDV_WEIGHT_Q8_0 = 8,
    NDV_WEIGHT_Q2_K = 10,
    NDV_WEIGHT_Q3_K = 11,
    NDV_WEIGHT_Q4_K = 12,
    NDV_WEIGHT_Q5_K = 13,
    NDV_WEIGHT_Q6_K = 14,
    NDV_WEIGHT_IQ4_NL = 20,
    NDV_WEIGHT_IQ4_XS = 23,
    NDV_WEIGHT_BFLOAT16 = 30,
    NDV_WEIGHT_IQ2_XXS = 16,
    NDV_WEIGHT_IQ2_XS = 17,
    NDV_WEIGHT_IQ3_XXS = 18,
    NDV_WEIGHT_IQ1_S = 19,
    NDV_WEIGHT_IQ3_S = 21,
    NDV_WEIGHT_IQ2_S = 22,
    NDV_WEIGHT_IQ1_M = 29,
    NDV_WEIGHT_MXFP4 = 39
} ndv_weight_format;

/* Sets *nbytes to the length of a matrix in a format's standard bytes, as a GGUF file holds them.
 * Here and below, an unknown format is NDV_ERROR_ARGUMENT, and a row that is not made of whole
 * blocks is NDV_ERROR_SHAPE. */
NDV_API int ndv_weight_nbytes(size_t *nbytes, int format, int64_t rows, int64_t columns);

/* These two set *weight to a new weight on `device`, which is NDV_CPU, or NDV_CUDA for the thread's
 * current GPU. They read host memory, and return when the weight is ready and needs it no more. */

/* From a format's standard bytes, of which there must be exactly as many as the shape takes. GGUF
 * lists a tensor's sizes in reverse: its first is `columns`. */
NDV_API int ndv_weight_from_bytes(ndv_weight **weight, const void *bytes, size_t nbytes, int format,
                                  int64_t rows, int64_t columns, int device);

/* From values, which are rounded to a float format, Q8_0 or Q4_0. It is NDV_ERROR_ARGUMENT if a
 * quantised format cannot hold one of them, as it cannot hold a NaN or an infinity.
 *   matrix   (rows, columns) floats */
NDV_API int ndv_weight_pack(ndv_weight **weight, const ndv_view *matrix, int format, int device);

/* Writes the standard bytes of a weight that is on the CPU. `nbytes` must be their exact length. */
NDV_API int ndv_weight_to_bytes(void *bytes, size_t nbytes, const ndv_weight *weight);

/* Frees a weight that no call is using, or does nothing if given null. On a GPU it first waits for
 * all the work that has been enqueued on the weight's device. */
NDV_API void ndv_weight_free(ndv_weight *weight);

/* The values of all the rows, or of those that `indices` names, as for an embedding table.
 *   out      (rows or count, columns) floats
 *   indices  optional; (count,), integers from -rows to rows - 1; anywhere
 * A bad index on a GPU gives zeros. */
NDV_API int ndv_weight_unpack(const ndv_view *out, const ndv_weight *weight,
                              const ndv_view *indices, void *stream);

/* out = x times the weight's transpose, plus bias. A float format gives the bits of ndv_gemm. For a
 * quantised one, each row of x is rounded to int8 in blocks of 32, and the products are integers.
 *   out      (..., rows), float32 or a half type
 *   x        (..., columns); it may be half
 *   weight   quantised, or in a float format that x may have
 *   bias     optional; (..., rows); it may be half */
NDV_API int ndv_linear(const ndv_view *out, const ndv_view *x, const ndv_weight *weight,
                       const ndv_view *bias, void *stream);

/* As ndv_linear, but the weight is a stack of experts of n rows each, and each row of x is
 * multiplied by the one that it names. To send a row to several, repeat it with a stride of 0.
 *   out      (..., n), where n divides the weight's rows
 *   experts  (...), integers from 0 to rows / n - 1; anywhere. A bad one on a GPU gives zeros.
 *   bias     optional; (rows / n, n); it may be half */
NDV_API int ndv_linear_experts(const ndv_view *out, const ndv_view *x, const ndv_weight *weight,
                               const ndv_view *experts, const ndv_view *bias, void *stream);

/* ==== Softmax and norms ==== */

/* exp(x) / sum(exp(x)) along an axis, and the logarithm of that.
 *   out, x   (...) floats of one dtype */
NDV_API int ndv_softmax(const ndv_view *out, const ndv_view *x, int axis, void *stream);
NDV_API int ndv_log_softmax(const ndv_view *out, const ndv_view *x, int axis, void *stream);

/* x / sqrt(mean(x * x) + eps) * weight, and (x - mean) / sqrt(variance + eps) * weight + bias, both
 * along the last axis. eps is finite and not negative.
 *   out           (..., n) floats
 *   x             (..., n); it may be half
 *   weight, bias  optional; as for x, so their strides are usually 0 along all but the last axis */
NDV_API int ndv_rms_norm(const ndv_view *out, const ndv_view *x, const ndv_view *weight, double eps,
                         void *stream);
NDV_API int ndv_layer_norm(const ndv_view *out, const ndv_view *x, const ndv_view *weight,
                           const ndv_view *bias, double eps, void *stream);

/* ==== Rotary position embedding ==== */

/* Which channels of a head turn together, where p pairs turn: (2j, 2j + 1), or (j, j + p). */
typedef enum { NDV_PAIRS_ADJACENT = 0, NDV_PAIRS_HALF = 1 } ndv_pairing;

/* A run of pairs that turn with the same coordinate of the position. */
typedef struct {
    int64_t coordinate; /* an index into the last axis of `positions` */
    int64_t pairs;      /* at least 1 */
} ndv_rope_section;

typedef struct {
    size_t size;
    double scale; /* multiplies the sines and cosines; finite, and 0 stands for 1 */
    /* Up to 256 sections, in the order of their pairs. With none, a position must have a single
     * coordinate, which all the pairs follow. */
    const ndv_rope_section *sections;
    int64_t section_count;
} ndv_rope_options;

/* Turns each pair (a, b) of x's channels to (a cos - b sin, a sin + b cos), by the angle that is
 * the pair's frequency times its coordinate, as Python's Rope does. Any other channels are copied.
 *   out, x       (..., channels) floats of one dtype
 *   positions    (..., coordinates) integers, usually with a stride of 0 along the heads; anywhere
 *   frequencies  (pairs,) float64, with pairs from 1 to channels / 2; anywhere
 *   pairing      an ndv_pairing */
NDV_API int ndv_rope(const ndv_view *out, const ndv_view *x, const ndv_view *positions,
                     const ndv_view *frequencies, int pairing, const ndv_rope_options *options,
                     void *stream);

/* The same from tables, as Python's rope_nd and rope_m. Pair i of a section reads column i, in the
 * row that its coordinate names. With no sections, channels / 2 pairs turn. It takes no scale.
 *   positions    from 0 to rows - 1
 *   sin, cos     (rows, at least the widest section's pairs), float64 if x is and otherwise float32
 * A bad position on a GPU gives NaN in the pairs that it would turn. */
NDV_API int ndv_rope_from_tables(const ndv_view *out, const ndv_view *x, const ndv_view *positions,
                                 const ndv_view *sin, const ndv_view *cos, int pairing,
                                 const ndv_rope_options *options, void *stream);

/* ==== Attention ==== */

typedef struct {
    size_t size;
    double scale;   /* of the dot products; finite, and 0 stands for 1 / sqrt(dim) */
    double softcap; /* if positive, a scaled score s becomes softcap * tanh(s / softcap) */

    /* A sequence's last query has the position of its last key. If `causal` is not 0, a query sees
     * no key after its own. `window` is null, or points to how many keys it sees before its own and
     * how many after, where -1 means all. So {255, 0} is a sliding window of 256 keys. */
    int64_t causal;
    const int64_t *window;

    /* (..., heads, queries, keys), indexed by position within the sequence; bools, or floats that
     * may be half; anywhere. False or -inf excludes a key, and any other float is added to its
     * score. The last two axes may be longer than a sequence needs, or have size 1 and repeat. */
    const ndv_view *mask;

    /* The next five hold integers, anywhere. All but the first need "..." to be one axis, of n
     * items. */

    /* (...): how many of its keys each sequence uses. */
    const ndv_view *kv_len;
    /* (n + 1,): out and q have no batch axis, and sequence i has their rows from entry i up to
     * entry i + 1. The entries start at 0 and never fall. Rows of out past the last get zeros. */
    const ndv_view *cu_seqlens_q;
    /* (n + 1,): the same for k and v. It goes with none of kv_len and the next two. */
    const ndv_view *cu_seqlens_k;
    /* (n,): the first axis of k and v has any number of slots, and entry i names sequence i's. */
    const ndv_view *cache_batch_idx;
    /* (n, most pages): k and v are (pages, kv_heads, page size, ...), where the page size is a
     * multiple of 16. Key j of sequence i is in the page that entry (i, j / page size) names. It
     * needs kv_len, and replaces cache_batch_idx. */
    const ndv_view *block_table;

    /* (heads,) floats, which may be half; anywhere. Each is a score that joins its head's softmax
     * as it is, with a value of zeros. */
    const ndv_view *sinks;
} ndv_attention_options;

/* out = softmax(scale * (q times k's transpose) + mask) times v. An excluded key has no effect,
 * whatever it holds, and a query with no key gives zeros.
 *   out      (..., heads, queries, value_dim) floats
 *   q        (..., heads, queries, dim); like k and v, it may be half
 *   k        (..., kv_heads, keys, dim), where kv_heads divides heads
 *   v        (..., kv_heads, keys, value_dim)
 * On a GPU, a sequence with a bad length or slot sees no keys, and a bad page reads as zeros. */
NDV_API int ndv_attention(const ndv_view *out, const ndv_view *q, const ndv_view *k,
                          const ndv_view *v, const ndv_attention_options *options, void *stream);

/* ==== Recurrent layers ====
 *
 * These carry a state along the tokens of a sequence. One arithmetic serves any number of tokens,
 * so the bits do not depend on where a sequence is cut into calls. Inputs may be half. */

typedef struct {
    size_t size;
    /* (slots, ...), which is read and written: float64 if out is, and otherwise float32. Without it
     * every sequence starts from zeros. Unless the slots below are given, sequence i starts from
     * slot i and ends in it. */
    const ndv_view *state;

    /* The rest hold integers, anywhere. */

    /* (n + 1,): n sequences lie end to end, as with attention's cu_seqlens_q. */
    const ndv_view *cu_seqlens;
    /* (n,): the slot that each sequence starts from, or -1 for zeros. */
    const ndv_view *start_slots;
    /* (tokens,): the slot that gets the state after each token, or -1 for none. It comes with
     * start_slots. No other sequence may use a slot that one saves to. */
    const ndv_view *save_slots;
} ndv_recurrence_options;

/* Each head has a matrix S. For each token, S = decay * S, then S += outer(k, beta * (v - k S)),
 * and out = q S.
 *   out, v       (tokens, heads, value_dim) floats
 *   q, k         (tokens, key_heads, dim), where key_heads divides heads, and dim is at most 4096
 *   decay, beta  (tokens, heads)
 *   state        (slots, heads, dim, value_dim) */
NDV_API int ndv_gated_delta_rule(const ndv_view *out, const ndv_view *q, const ndv_view *k,
                                 const ndv_view *v, const ndv_view *decay, const ndv_view *beta,
                                 const ndv_recurrence_options *options, void *stream);

/* A depthwise convolution whose last tap is on the token itself.
 *   out, x   (tokens, channels) floats
 *   weight   (channels, taps), with 1 to 4097 taps
 *   state    (slots, taps - 1, channels): the rows of x before the first */
NDV_API int ndv_causal_conv1d(const ndv_view *out, const ndv_view *x, const ndv_view *weight,
                              const ndv_recurrence_options *options, void *stream);

/* ==== Convolution and pooling ====
 *
 * The order of the axes is PyTorch's, and channels-last is just other strides. Each pair of options
 * is for the height and then the width, and ndv_conv1d reads only the first. None may be negative
 * or above INT32_MAX. Along an axis, the result's size must be at least 1, and is
 *
 *     (size + all its padding - dilation * (kernel size - 1) - 1) / stride + 1 */

typedef struct {
    size_t size;
    int64_t stride[2], dilation[2];              /* 0 stands for 1 */
    int64_t padding_before[2], padding_after[2]; /* with zeros */
    int64_t groups;                              /* divides filters and channels; 0 stands for 1 */
} ndv_conv_options;

/* Slides each filter over each image. ndv_conv1d has one axis in place of the last two.
 *   out      (images, filters, rows, columns) floats
 *   x        (images, channels, height, width); like weight and bias, it may be half
 *   weight   (filters, channels / groups, kernel height, kernel width)
 *   bias     optional; (filters,) */
NDV_API int ndv_conv2d(const ndv_view *out, const ndv_view *x, const ndv_view *weight,
                       const ndv_view *bias, const ndv_conv_options *options, void *stream);
NDV_API int ndv_conv1d(const ndv_view *out, const ndv_view *x, const ndv_view *weight,
                       const ndv_view *bias, const ndv_conv_options *options, void *stream);

typedef struct {
    size_t size;
    int64_t kernel_size[2]; /* it has no default, so these options cannot be null */
    int64_t stride[2];      /* 0 stands for the kernel size */
    int64_t padding[2];     /* at each end, and at most half of the kernel size */
} ndv_pool_options;

/* The maximum or the mean under a window that slides over each channel. A maximum ignores the
 * padding, and a mean counts it as zeros.
 *   out      (images, channels, rows, columns) floats
 *   x        (images, channels, height, width), of out's dtype, with at least one pixel */
NDV_API int ndv_max_pool2d(const ndv_view *out, const ndv_view *x, const ndv_pool_options *options,
                           void *stream);
NDV_API int ndv_avg_pool2d(const ndv_view *out, const ndv_view *x, const ndv_pool_options *options,
                           void *stream);

/* ==== Flat functions ====
 *
 * Element (i, j) of `a` lies at (char *)a + i * a_row + j * a_col. The suffix names the dtype, and
 * _f16 and _bf16 take bit patterns. A gpu_ function does what the cpu_ function of the same name
 * does, on CUDA memory. */

/* c (m x n) = a (m x k) times b (k x n). */
NDV_API int cpu_matmul_strided_f32(const float *a, ptrdiff_t a_row, ptrdiff_t a_col, const float *b,
                                   ptrdiff_t b_row, ptrdiff_t b_col, float *c, ptrdiff_t c_row,
                                   ptrdiff_t c_col, int m, int n, int k);
NDV_API int cpu_matmul_strided_f64(const double *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                   const double *b, ptrdiff_t b_row, ptrdiff_t b_col, double *c,
                                   ptrdiff_t c_row, ptrdiff_t c_col, int m, int n, int k);
NDV_API int cpu_matmul_strided_f16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                   const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col, uint16_t *c,
                                   ptrdiff_t c_row, ptrdiff_t c_col, int m, int n, int k);
NDV_API int cpu_matmul_strided_bf16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                    const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col,
                                    uint16_t *c, ptrdiff_t c_row, ptrdiff_t c_col, int m, int n,
                                    int k);

NDV_API int gpu_matmul_strided_f32(const float *a, ptrdiff_t a_row, ptrdiff_t a_col, const float *b,
                                   ptrdiff_t b_row, ptrdiff_t b_col, float *c, ptrdiff_t c_row,
                                   ptrdiff_t c_col, int m, int n, int k, void *stream);
NDV_API int gpu_matmul_strided_f64(const double *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                   const double *b, ptrdiff_t b_row, ptrdiff_t b_col, double *c,
                                   ptrdiff_t c_row, ptrdiff_t c_col, int m, int n, int k,
                                   void *stream);
NDV_API int gpu_matmul_strided_f16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                   const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col, uint16_t *c,
                                   ptrdiff_t c_row, ptrdiff_t c_col, int m, int n, int k,
                                   void *stream);
NDV_API int gpu_matmul_strided_bf16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                    const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col,
                                    uint16_t *c, ptrdiff_t c_row, ptrdiff_t c_col, int m, int n,
                                    int k, void *stream);

/* y = the softmax along each row of x (m x n). For columns, swap the strides, and m and n. */
NDV_API int cpu_softmax_strided_f32(const float *x, ptrdiff_t x_row, ptrdiff_t x_col, float *y,
                                    ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);
NDV_API int cpu_softmax_strided_f64(const double *x, ptrdiff_t x_row, ptrdiff_t x_col, double *y,
                                    ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);
NDV_API int cpu_softmax_strided_f16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col,
                                    uint16_t *y, ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);
NDV_API int cpu_softmax_strided_bf16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col,
                                     uint16_t *y, ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);

NDV_API int gpu_softmax_strided_f32(const float *x, ptrdiff_t x_row, ptrdiff_t x_col, float *y,
                                    ptrdiff_t y_row, ptrdiff_t y_col, int m, int n, void *stream);
NDV_API int gpu_softmax_strided_f64(const double *x, ptrdiff_t x_row, ptrdiff_t x_col, double *y,
                                    ptrdiff_t y_row, ptrdiff_t y_col, int m, int n, void *stream);
NDV_API int gpu_softmax_strided_f16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col,
                                    uint16_t *y, ptrdiff_t y_row, ptrdiff_t y_col, int m, int n,
                                    void *stream);
NDV_API int gpu_softmax_strided_bf16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col,
                                     uint16_t *y, ptrdiff_t y_row, ptrdiff_t y_col, int m, int n,
                                     void *stream);

/* c = a + b, all m x n. A stride of 0 broadcasts an input. */
NDV_API int cpu_add_strided_f32(const float *a, ptrdiff_t a_row, ptrdiff_t a_col, const float *b,
                                ptrdiff_t b_row, ptrdiff_t b_col, float *c, ptrdiff_t c_row,
                                ptrdiff_t c_col, int m, int n);
NDV_API int cpu_add_strided_f64(const double *a, ptrdiff_t a_row, ptrdiff_t a_col, const double *b,
                                ptrdiff_t b_row, ptrdiff_t b_col, double *c, ptrdiff_t c_row,
                                ptrdiff_t c_col, int m, int n);
NDV_API int cpu_add_strided_f16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col, uint16_t *c,
                                ptrdiff_t c_row, ptrdiff_t c_col, int m, int n);
NDV_API int cpu_add_strided_bf16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                 const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col, uint16_t *c,
                                 ptrdiff_t c_row, ptrdiff_t c_col, int m, int n);

NDV_API int gpu_add_strided_f32(const float *a, ptrdiff_t a_row, ptrdiff_t a_col, const float *b,
                                ptrdiff_t b_row, ptrdiff_t b_col, float *c, ptrdiff_t c_row,
                                ptrdiff_t c_col, int m, int n, void *stream);
NDV_API int gpu_add_strided_f64(const double *a, ptrdiff_t a_row, ptrdiff_t a_col, const double *b,
                                ptrdiff_t b_row, ptrdiff_t b_col, double *c, ptrdiff_t c_row,
                                ptrdiff_t c_col, int m, int n, void *stream);
NDV_API int gpu_add_strided_f16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col, uint16_t *c,
                                ptrdiff_t c_row, ptrdiff_t c_col, int m, int n, void *stream);
NDV_API int gpu_add_strided_bf16(const uint16_t *a, ptrdiff_t a_row, ptrdiff_t a_col,
                                 const uint16_t *b, ptrdiff_t b_row, ptrdiff_t b_col, uint16_t *c,
                                 ptrdiff_t c_row, ptrdiff_t c_col, int m, int n, void *stream);

/* y = x, both m x n. */
NDV_API int cpu_copy_strided_f32(const float *x, ptrdiff_t x_row, ptrdiff_t x_col, float *y,
                                 ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);
NDV_API int cpu_copy_strided_f64(const double *x, ptrdiff_t x_row, ptrdiff_t x_col, double *y,
                                 ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);
NDV_API int cpu_copy_strided_f16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col, uint16_t *y,
                                 ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);
NDV_API int cpu_copy_strided_bf16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col, uint16_t *y,
                                  ptrdiff_t y_row, ptrdiff_t y_col, int m, int n);

NDV_API int gpu_copy_strided_f32(const float *x, ptrdiff_t x_row, ptrdiff_t x_col, float *y,
                                 ptrdiff_t y_row, ptrdiff_t y_col, int m, int n, void *stream);
NDV_API int gpu_copy_strided_f64(const double *x, ptrdiff_t x_row, ptrdiff_t x_col, double *y,
                                 ptrdiff_t y_row, ptrdiff_t y_col, int m, int n, void *stream);
NDV_API int gpu_copy_strided_f16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col, uint16_t *y,
                                 ptrdiff_t y_row, ptrdiff_t y_col, int m, int n, void *stream);
NDV_API int gpu_copy_strided_bf16(const uint16_t *x, ptrdiff_t x_row, ptrdiff_t x_col, uint16_t *y,
                                  ptrdiff_t y_row, ptrdiff_t y_col, int m, int n, void *stream);

/* y = x (heads x tokens x head_dim) with each pair (a, b) turned to (a cos - b sin, a sin + b cos).
 * y may be x.
 *
 * pos is tokens x axes. The pairs fall into one section per axis, of sections[axis] pairs, which
 * sum to head_dim / 2; a null `sections` splits them evenly. Pair i of a section reads row
 * pos[token, axis] and column i of sin and cos, which have table_rows rows and the same strides.
 * There are at most 32 axes. `sections` is always in host memory.
 *
 * A position outside the tables is NDV_ERROR_BOUNDS on the CPU. On a GPU only the kernel can see
 * it, so the call succeeds, and the pairs that it would turn become NaN. */
NDV_API int cpu_rope_strided_f32(const float *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                 ptrdiff_t x_col, float *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                 ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                 ptrdiff_t pos_col, const float *sin, const float *cos,
                                 ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                 int head_dim, int table_rows, const int *sections, int axes,
                                 int pairing);
NDV_API int cpu_rope_strided_f64(const double *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                 ptrdiff_t x_col, double *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                 ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                 ptrdiff_t pos_col, const double *sin, const double *cos,
                                 ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                 int head_dim, int table_rows, const int *sections, int axes,
                                 int pairing);
NDV_API int cpu_rope_strided_f16(const uint16_t *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                 ptrdiff_t x_col, uint16_t *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                 ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                 ptrdiff_t pos_col, const float *sin, const float *cos,
                                 ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                 int head_dim, int table_rows, const int *sections, int axes,
                                 int pairing);
NDV_API int cpu_rope_strided_bf16(const uint16_t *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                  ptrdiff_t x_col, uint16_t *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                  ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                  ptrdiff_t pos_col, const float *sin, const float *cos,
                                  ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                  int head_dim, int table_rows, const int *sections, int axes,
                                  int pairing);

NDV_API int gpu_rope_strided_f32(const float *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                 ptrdiff_t x_col, float *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                 ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                 ptrdiff_t pos_col, const float *sin, const float *cos,
                                 ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                 int head_dim, int table_rows, const int *sections, int axes,
                                 int pairing, void *stream);
NDV_API int gpu_rope_strided_f64(const double *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                 ptrdiff_t x_col, double *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                 ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                 ptrdiff_t pos_col, const double *sin, const double *cos,
                                 ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                 int head_dim, int table_rows, const int *sections, int axes,
                                 int pairing, void *stream);
NDV_API int gpu_rope_strided_f16(const uint16_t *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                 ptrdiff_t x_col, uint16_t *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                 ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                 ptrdiff_t pos_col, const float *sin, const float *cos,
                                 ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                 int head_dim, int table_rows, const int *sections, int axes,
                                 int pairing, void *stream);
NDV_API int gpu_rope_strided_bf16(const uint16_t *x, ptrdiff_t x_head, ptrdiff_t x_token,
                                  ptrdiff_t x_col, uint16_t *y, ptrdiff_t y_head, ptrdiff_t y_token,
                                  ptrdiff_t y_col, const int64_t *pos, ptrdiff_t pos_row,
                                  ptrdiff_t pos_col, const float *sin, const float *cos,
                                  ptrdiff_t table_row, ptrdiff_t table_col, int heads, int tokens,
                                  int head_dim, int table_rows, const int *sections, int axes,
                                  int pairing, void *stream);

#ifdef __cplusplus
}
#endif

#endif
