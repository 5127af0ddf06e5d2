/* Reductions, and the other ops that work along an axis: scans, sorting, softmax and the norms. */
#include <float.h>

#include "api/call.h"

static int reduce(const char *function, const ndv_view *out, const ndv_view *x, ndv_reduce how,
                  void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x)));
    if (how.axes >> x->rank)
        return ndv_refuse(function, NDV_ERROR_SHAPE,
                          "axes is a set of bits, and %#x has one beyond the %d axes of x",
                          (unsigned)how.axes, x->rank);
    NDV_TRY(ndv_require_finite(function, "correction", how.correction, -DBL_MAX));
    return ndv_finish(&call, NDV_OP_REDUCE, &how, NDV_WORDS(how), stream);
}

#define REDUCTION(name, reduction)                                                                 \
    int ndv_##name(const ndv_view *out, const ndv_view *x, uint32_t axes, void *stream) {          \
        return reduce(__func__, out, x, (ndv_reduce){reduction, axes}, stream);                    \
    }
REDUCTION(sum, NDV_SUM)
REDUCTION(prod, NDV_PROD)
REDUCTION(mean, NDV_MEAN)
REDUCTION(logsumexp, NDV_LOGSUMEXP)
REDUCTION(max, NDV_MAX)
REDUCTION(min, NDV_MIN)
REDUCTION(argmax, NDV_ARGMAX)
REDUCTION(argmin, NDV_ARGMIN)
REDUCTION(count_nonzero, NDV_COUNT_NONZERO)
REDUCTION(any, NDV_ANY)
REDUCTION(all, NDV_ALL)

int ndv_var(const ndv_view *out, const ndv_view *x, uint32_t axes, double correction,
            void *stream) {
    return reduce(__func__, out, x, (ndv_reduce){NDV_VAR, axes, correction}, stream);
}

int ndv_std(const ndv_view *out, const ndv_view *x, uint32_t axes, double correction,
            void *stream) {
    return reduce(__func__, out, x, (ndv_reduce){NDV_STD, axes, correction}, stream);
}

static int scan(const char *function, ndv_opcode opcode, const ndv_view *out, const ndv_view *x,
                int axis, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x)));
    NDV_TRY(ndv_resolve_axis(&call, &axis));
    return ndv_finish(&call, opcode, (int64_t[]){axis}, 1, stream);
}

int ndv_cumsum(const ndv_view *out, const ndv_view *x, int axis, void *stream) {
    return scan(__func__, NDV_OP_CUMSUM, out, x, axis, stream);
}

int ndv_cumprod(const ndv_view *out, const ndv_view *x, int axis, void *stream) {
    return scan(__func__, NDV_OP_CUMPROD, out, x, axis, stream);
}

/* ---- Ordering ---- */

static void swap(int64_t *a, int64_t *b) {
    const int64_t kept = *a;
    *a = *b, *b = kept;
}

/* The instructions work along the last axis, so each operand has `axis` swapped there. One of
 * another rank is left for their checks to refuse. */
static int move_axis_last(ndv_call *call, int axis) {
    NDV_TRY(ndv_resolve_axis(call, &axis));
    const int last = call->operands[0].rank - 1;
    for (int i = 0; i < call->count; i++) {
        if (call->operands[i].rank != last + 1) continue;
        swap(&call->shapes[i][axis], &call->shapes[i][last]);
        swap(&call->strides[i][axis], &call->strides[i][last]);
    }
    return NDV_OK;
}

int ndv_topk(const ndv_view *values, const ndv_view *indices, const ndv_view *x, int axis,
             void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(values), OUTPUT(indices), INPUT(x)));
    NDV_TRY(move_axis_last(&call, axis));
    return ndv_finish(&call, NDV_OP_TOPK, NULL, 0, stream);
}

static int sort(const char *function, ndv_opcode opcode, const ndv_view *out, const ndv_view *x,
                int axis, bool descending, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x)));
    NDV_TRY(move_axis_last(&call, axis));
    return ndv_finish(&call, opcode, (int64_t[]){descending}, 1, stream);
}

int ndv_sort(const ndv_view *out, const ndv_view *x, int axis, int descending, void *stream) {
    return sort(__func__, NDV_OP_SORT, out, x, axis, descending, stream);
}

int ndv_argsort(const ndv_view *out, const ndv_view *x, int axis, int descending, void *stream) {
    return sort(__func__, NDV_OP_ARGSORT, out, x, axis, descending, stream);
}

int ndv_searchsorted(const ndv_view *out, const ndv_view *sorted, const ndv_view *values, int right,
                     void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(values), INPUT(sorted)));
    return ndv_finish(&call, NDV_OP_SEARCHSORTED, (int64_t[]){right != 0}, 1, stream);
}

/* ---- Softmax and norms ---- */

static int softmax(const char *function, const ndv_view *out, const ndv_view *x, int axis,
                   bool gives_logarithms, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x)));
    NDV_TRY(ndv_resolve_axis(&call, &axis));
    return ndv_finish(&call, NDV_OP_SOFTMAX, (int64_t[]){axis, gives_logarithms}, 2, stream);
}

int ndv_softmax(const ndv_view *out, const ndv_view *x, int axis, void *stream) {
    return softmax(__func__, out, x, axis, false, stream);
}

int ndv_log_softmax(const ndv_view *out, const ndv_view *x, int axis, void *stream) {
    return softmax(__func__, out, x, axis, true, stream);
}

static int norm(const char *function, const ndv_view *out, const ndv_view *x,
                const ndv_view *weight, const ndv_view *bias, double eps, bool centred,
                void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x), OPTIONAL(weight), OPTIONAL(bias)));
    NDV_TRY(ndv_require_finite(function, "eps", eps, 0));
    const ndv_norm how = {eps, centred, weight != NULL, bias != NULL};
    return ndv_finish(&call, NDV_OP_NORM, &how, NDV_WORDS(how), stream);
}

int ndv_rms_norm(const ndv_view *out, const ndv_view *x, const ndv_view *weight, double eps,
                 void *stream) {
    return norm(__func__, out, x, weight, NULL, eps, false, stream);
}

int ndv_layer_norm(const ndv_view *out, const ndv_view *x, const ndv_view *weight,
                   const ndv_view *bias, double eps, void *stream) {
    return norm(__func__, out, x, weight, bias, eps, true, stream);
}
