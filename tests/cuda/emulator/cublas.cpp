/* A stand-in for the one cuBLAS product that ndview calls. It enforces the rules for arguments in
 * cuBLAS's manual, and refuses any setting that would lose precision on hardware. */
#include <algorithm>

#include "cuda_fp16.h"
#include "emulator.h"

enum { SUCCESS = 0, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };
enum { R_32F = 0, R_64F = 1, R_16F = 2, R_16BF = 14, COMPUTE_32F = 68, COMPUTE_64F = 70 };
enum { DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };

struct Handle {
    int device, math_mode;
    cudaStream_t stream;
};

struct Matrix {
    char *data;
    int type;
    bool transposed;
    long rows, cols, leading, stride; /* rows and columns as stored */

    long size() const { return type == R_64F ? 8 : type == R_32F ? 4 : 2; }
    long extent() const { return (cols - 1) * leading + rows; }
    bool is_valid() const {
        return leading >= std::max(1L, rows) && stride >= 0 && uintptr_t(data) % size() == 0;
    }
    bool is_reachable(int batches, int device) const {
        uintptr_t start = uintptr_t(data);
        return region_at(start, device).holds(start, ((batches - 1) * stride + extent()) * size());
    }
    void *at(long batch, long i, long j) const {
        return data + (batch * stride + (transposed ? j + i * leading : i + j * leading)) * size();
    }
    double get(long batch, long i, long j) const {
        void *x = at(batch, i, j);
        return type == R_64F   ? *(double *)x
               : type == R_32F ? *(float *)x
               : type == R_16F ? ((__half *)x)->value()
                               : ((__nv_bfloat16 *)x)->value();
    }
    void set(long batch, long i, long j, double value) const {
        void *x = at(batch, i, j);
        if (type == R_64F) *(double *)x = value;
        if (type == R_32F) *(float *)x = value;
        if (type == R_16F) *(__half *)x = __half::nearest(value);
        if (type == R_16BF) *(__nv_bfloat16 *)x = __nv_bfloat16::nearest(value);
    }
};

static int forced_status;
EXPORTED void emulator_force_blas_status(int status) { forced_status = status; }

EXPORTED int cublasCreate_v2(Handle **handle) {
    return *handle = new Handle{current_device}, SUCCESS;
}
EXPORTED int cublasSetMathMode(Handle *handle, int mode) {
    return handle->math_mode = mode, SUCCESS;
}
EXPORTED int cublasSetStream_v2(Handle *handle, cudaStream_t s) {
    return handle->stream = s, SUCCESS;
}

EXPORTED int cublasGemmStridedBatchedEx(Handle *handle, int op_a, int op_b, int m, int n, int k,
                                        const void *alpha_, char *a_, int a_type, int lda,
                                        long long a_stride, char *b_, int b_type, int ldb,
                                        long long b_stride, const void *beta_, char *c_, int type,
                                        int ldc, long long c_stride, int batches, int compute,
                                        int) {
    const Matrix a = {a_, a_type, op_a == 1, op_a ? k : m, op_a ? m : k, lda, a_stride},
                 b = {b_, b_type, op_b == 1, op_b ? n : k, op_b ? k : n, ldb, b_stride},
                 c = {c_, type, false, m, n, ldc, c_stride};
    if (forced_status) return forced_status;
    if (std::min({m, n, k, batches, op_a, op_b}) < 0 || std::max(op_a, op_b) > 1 || !a.is_valid() ||
        !b.is_valid() || !c.is_valid() || (batches > 1 && c_stride < c.extent()) ||
        handle->device != current_device)
        return INVALID_VALUE;
    if (a_type != type || b_type != type ||
        compute != (type == R_64F ? COMPUTE_64F : COMPUTE_32F) ||
        handle->math_mode != DISALLOW_REDUCED_PRECISION_REDUCTION)
        return INVALID_VALUE;

    auto factor = [&](const void *x) { return type == R_64F ? *(double *)x : *(float *)x; };
    note("cublas");
    auto multiply = [=, alpha = factor(alpha_), beta = factor(beta_)](int device) {
        for (const Matrix &x : {a, b, c})
            if (!x.is_reachable(batches, device))
                return fail(cudaErrorIllegalAddress, "cuBLAS got memory that is not live");
        for (long item = 0; item < long(batches) * m * n; item++) {
            const long batch = item / m / n, i = item % m, j = item / m % n;
            double sum = 0;
            for (long p = 0; p < k && alpha; p++) sum += a.get(batch, i, p) * b.get(batch, p, j);
            c.set(batch, i, j, alpha * sum + (beta ? beta * c.get(batch, i, j) : 0));
        }
    };
    return enqueue(handle->stream, multiply) ? EXECUTION_FAILED : SUCCESS;
}
