/* The public C interface of libndview.
 *
 * Strides are signed and count bytes: element (i, j) of `a` lies at
 * (char *)a + i * a_row + j * a_col. CPU pointers and strides need no alignment. An operand
 * with no elements may be null.
 *
 * An output may overlap an input; the result is as if the inputs were read first. An output
 * that overlaps itself is refused. A refused call writes nothing.
 *
 * The suffix names the element type. _f16 (IEEE binary16) and _bf16 (bfloat16) take bit
 * patterns, compute in float and round once.
 *
 * A gpu_ function does what the cpu_ function of the same name does, on CUDA memory. It enqueues
 * the work on `stream`, a cudaStream_t, and returns. It runs on the calling thread's current
 * device, to which the memory and the stream must belong. Addresses and strides must be multiples
 * of the element's size. Without CUDA it returns NDV_ERROR_DEVICE.
 *
 * No function aborts, prints or exits, and each may be called from many threads at once. */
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

/* The NDV_ABI_VERSION that the library was built with. */
NDV_API int ndv_abi_version(void);

/* Why this thread's latest failed call failed. Never null; valid until its next failure. */
NDV_API const char *ndv_last_error(void);

/* The most threads that one CPU call uses, its caller included: 1 to 256. */
NDV_API int ndv_set_num_threads(int count);
NDV_API int ndv_get_num_threads(void);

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

/* Which channels of a head turn together: (2j, 2j + 1), or (j, j + head_dim / 2). */
typedef enum { NDV_PAIRS_ADJACENT = 0, NDV_PAIRS_HALF = 1 } ndv_pairing;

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
