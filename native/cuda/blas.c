/* Products through cuBLAS, which is opened at run time if it is there. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/runtime.h"

/* From cublas_api.h, which the build does not need. */
enum { OP_N, OP_T };
enum { STATUS_ALLOC_FAILED = 3, STATUS_ARCH_MISMATCH = 8, STATUS_NOT_SUPPORTED = 15 };
enum { GEMM_DEFAULT = -1, MATH_FULL_PRECISION_REDUCTION = 16 };
enum { R_32F = 0, R_64F = 1, R_16F = 2, R_16BF = 14, COMPUTE_32F = 68, COMPUTE_64F = 70 };

typedef struct {
    int (*create)(void **handle);
    int (*set_math_mode)(void *handle, int mode);
    int (*set_stream)(void *handle, cudaStream_t stream);
    int (*gemm)(void *handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                const void *a, int a_type, int lda, long long a_stride, const void *b, int b_type,
                int ldb, long long b_stride, const void *beta, void *c, int c_type, int ldc,
                long long c_stride, int batches, int compute_type, int algorithm);
} functions;

/* A handle serves one stream, so that no two streams share its workspace. */
typedef struct handle {
    const functions *blas;
    int device;
    unsigned long long stream_id;
    void *opaque;
    struct handle *next;
} handle;

enum { MOST_HANDLES = 32 }; /* they hold megabytes each; further streams get our own kernels */

static struct {
    pthread_mutex_t mutex; /* held across each call, which only enqueues */
    bool searched;
    const functions *current;
    handle *handles;
    int handle_count;
} library = {PTHREAD_MUTEX_INITIALIZER};

static int open_library(const char *path) {
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUDART_VERSION / 1000);
    library.searched = true, library.current = NULL;
    if (path && !*path) return NDV_OK;
    void *file = dlopen(path ? path : name, RTLD_NOW);
    if (!file) return ndv_fail(NDV_ERROR_DEVICE, "cannot open cuBLAS: %s", dlerror());

    functions found = {dlsym(file, "cublasCreate_v2"), dlsym(file, "cublasSetMathMode"),
                       dlsym(file, "cublasSetStream_v2"),
                       dlsym(file, "cublasGemmStridedBatchedEx")};
    if (!found.create || !found.set_math_mode || !found.set_stream || !found.gemm)
        return ndv_fail(NDV_ERROR_DEVICE, "%s is not cuBLAS", path ? path : name);
    for (handle *h = library.handles; h && !library.current; h = h->next)
        if (h->blas->gemm == found.gemm) library.current = h->blas;
    if (library.current) return NDV_OK;
    functions *kept = malloc(sizeof *kept);
    if (kept) *kept = found;
    library.current = kept;
    return kept ? NDV_OK : ndv_fail(NDV_ERROR_MEMORY, "cannot open cuBLAS: out of memory");
}

int ndv_gpu_use_blas(const char *path) {
    pthread_mutex_lock(&library.mutex);
    int status = open_library(path);
    pthread_mutex_unlock(&library.mutex);
    return status;
}

static int check(int status, const char *doing) {
    if (status == 0) return NDV_OK;
    return ndv_fail(status == STATUS_ALLOC_FAILED ? NDV_ERROR_MEMORY : NDV_ERROR_DEVICE,
                    "cuBLAS error %d while %s; an empty NDVIEW_CUBLAS does without it", status,
                    doing);
}

static int create_handle(handle wanted, cudaStream_t stream) {
    NDV_TRY(check(wanted.blas->create(&wanted.opaque), "starting"));
    NDV_TRY(check(wanted.blas->set_math_mode(wanted.opaque, MATH_FULL_PRECISION_REDUCTION),
                  "setting its precision"));
    NDV_TRY(check(wanted.blas->set_stream(wanted.opaque, stream), "setting its stream"));
    if (!(library.handles = malloc(sizeof wanted))) {
        library.handles = wanted.next;
        return ndv_fail(NDV_ERROR_MEMORY, "cannot start cuBLAS: out of memory");
    }
    *library.handles = wanted, library.handle_count++;
    return NDV_OK;
}

/* Finds or makes the stream's handle. It gives null if cuBLAS is absent or has its fill of handles.
 * Streams are known by id, as a destroyed stream's address may be reused. */
static int find_handle(cudaStream_t stream, const handle **found) {
    *found = NULL;
    if (!library.searched) {
        const char *chosen = getenv("NDVIEW_CUBLAS");
        const int status = open_library(chosen);
        if (chosen) NDV_TRY(status);
    }
    if (!library.current) return NDV_OK;
    handle wanted = {library.current, .next = library.handles};
    CUDA_TRY(cudaGetDevice(&wanted.device), "reading the current device");
    CUDA_TRY(cudaStreamGetId(stream, &wanted.stream_id), "identifying a stream");
    for (const handle *h = library.handles; h; h = h->next)
        if (h->blas == wanted.blas && h->device == wanted.device &&
            h->stream_id == wanted.stream_id)
            *found = h;
    if (*found || library.handle_count == MOST_HANDLES) return NDV_OK;
    NDV_TRY(create_handle(wanted, stream));
    *found = library.handles;
    return NDV_OK;
}

/* A matrix as cuBLAS names it: column-major with a leading dimension, or the transpose of that. */
typedef struct {
    const void *data;
    int op, leading;
    long long stride;
} column_major;

/* The stride of an axis of extent 1 means nothing, but cuBLAS would check it. */
static bool is_stored_by_columns(int64_t down, int64_t across, int64_t rows, int64_t cols,
                                 int *leading) {
    if (cols == 1) across = rows;
    *leading = (int)across;
    return (rows == 1 || down == 1) && within(across, rows, INT_MAX);
}

static bool to_column_major(ndv_blas_matrix x, int64_t rows, int64_t cols, int64_t size,
                            column_major *as) {
    int64_t down = x.row / size, across = x.col / size;
    *as = (column_major){x.data, OP_N, .stride = x.batch / size};
    if (x.batch < 0) return false;
    if (is_stored_by_columns(down, across, rows, cols, &as->leading)) return true;
    as->op = OP_T;
    return is_stored_by_columns(across, down, cols, rows, &as->leading);
}

static ndv_blas_matrix transposed(ndv_blas_matrix x) {
    return (ndv_blas_matrix){x.data, x.col, x.row, x.batch};
}

typedef struct {
    int m, n;
    column_major out, a, b;
} gemm_call;

static bool to_call(const ndv_blas_product *p, gemm_call *c) {
    int64_t size = ndv_dtype_size(p->dtype);
    if (!ndv_is_float(p->dtype) || p->k == 0 ||
        max64(max64(p->m, p->n), max64(p->k, p->batches)) > INT_MAX ||
        !to_column_major(p->out, p->m, p->n, size, &c->out))
        return false;
    /* cuBLAS writes only column-major results. A row-major a b is the column-major b^T a^T. */
    bool flip = c->out.op == OP_T;
    c->m = (int)(flip ? p->n : p->m), c->n = (int)(flip ? p->m : p->n);
    bool batches_interleave = p->batches > 1 && c->out.stride < (long long)c->out.leading * c->n;
    return !batches_interleave &&
           to_column_major(flip ? transposed(p->b) : p->a, c->m, p->k, size, &c->a) &&
           to_column_major(flip ? transposed(p->a) : p->b, p->k, c->n, size, &c->b);
}

int ndv_blas_find_handle(const ndv_blas_product *product, cudaStream_t stream,
                         const void **chosen_handle) {
    *chosen_handle = NULL;
    if (!to_call(product, &(gemm_call){0})) return NDV_OK;
    pthread_mutex_lock(&library.mutex);
    int status = find_handle(stream, (const handle **)chosen_handle);
    pthread_mutex_unlock(&library.mutex);
    return status;
}

int ndv_blas_multiply(const void *chosen_handle, const ndv_blas_product *p, bool *done) {
    static const int types[] = {[NDV_FLOAT32] = R_32F,
                                [NDV_FLOAT64] = R_64F,
                                [NDV_FLOAT16] = R_16F,
                                [NDV_BFLOAT16] = R_16BF};
    const handle *h = chosen_handle;
    const int type = types[p->dtype];
    gemm_call c = {0};
    to_call(p, &c);
    pthread_mutex_lock(&library.mutex);
    int status =
        h->blas->gemm(h->opaque, c.a.op, c.b.op, c.m, c.n, (int)p->k, p->alpha, c.a.data, type,
                      c.a.leading, c.a.stride, c.b.data, type, c.b.leading, c.b.stride, p->beta,
                      p->out.data, type, c.out.leading, c.out.stride, (int)p->batches,
                      type == R_64F ? COMPUTE_64F : COMPUTE_32F, GEMM_DEFAULT);
    pthread_mutex_unlock(&library.mutex);
    *done = status != STATUS_NOT_SUPPORTED && status != STATUS_ARCH_MISMATCH;
    return *done ? check(status, "multiplying") : NDV_OK;
}
