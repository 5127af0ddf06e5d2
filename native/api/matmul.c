/* Matrix products. */
#include <math.h>
#include <string.h>

#include "api/call.h"
#include "cpu/runtime/machine.h"

int ndv_matmul(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(a), INPUT(b)));
    return ndv_finish(&call, NDV_OP_MATMUL, NULL, 0, stream);
}

/* Whatever the caller's rounding mode. Volatile keeps the conversion between the two switches. */
static float nearest_float(volatile double value) {
    const uint64_t callers_mode = ndv_enter_default_fp_mode();
    const volatile float rounded = (float)value;
    ndv_restore_fp_mode(callers_mode);
    return rounded;
}

/* Gives the bits of alpha or beta in an arithmetic type, or false if that cannot hold it. */
static bool encode_factor(double factor, ndv_dtype type, int64_t *word) {
    *word = 0;
    if (factor == 0) return true;
    if (type == NDV_FLOAT64) {
        memcpy(word, &factor, sizeof factor);
        return true;
    }
    if (type == NDV_FLOAT32) {
        const float rounded = nearest_float(factor);
        memcpy(word, &rounded, sizeof rounded);
        return isnormal(rounded) || !isfinite(factor);
    }
    const double limit = type == NDV_INT32 ? 0x1p31 : 0x1p63;
    if (!(factor >= -limit && factor < limit)) return false;
    *word = (int64_t)factor;
    return (double)*word == factor;
}

int ndv_gemm(const ndv_view *out, const ndv_view *a, const ndv_view *b, const ndv_view *c,
             double alpha, double beta, void *stream) {
    if (!c || beta == 0) c = NULL, beta = 0; /* so that a NaN in c stays out of the result */
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(a), INPUT(b), OPTIONAL(c)));
    const ndv_dtype type = ndv_arithmetic_type(out->dtype);
    int64_t factors[2];
    if (!encode_factor(alpha, type, &factors[0]) || !encode_factor(beta, type, &factors[1]))
        return ndv_refuse(__func__, NDV_ERROR_ARGUMENT,
                          "alpha is %g and beta is %g, but the product's type cannot hold both",
                          alpha, beta);
    return ndv_finish(&call, NDV_OP_MATMUL, factors, c || alpha != 1 ? 2 : 0, stream);
}
