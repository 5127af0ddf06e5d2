/* sum, mean, max, min, argmax, argmin and cumsum. */
#include <math.h>
#include <string.h>

#include "cpu/loops/lines.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

enum {
    FOLD_CYCLES_PER_VECTOR = 2,    /* bound by loads from L2 or beyond */
    CUMSUM_CYCLES_PER_ELEMENT = 2, /* each addition waits for the one before it */
};

static const ndv_fold_kind FOLDS[] = {
    [NDV_SUM] = NDV_FOLD_SUM, [NDV_MEAN] = NDV_FOLD_SUM,      [NDV_MAX] = NDV_FOLD_MAX,
    [NDV_MIN] = NDV_FOLD_MIN, [NDV_ARGMAX] = NDV_FOLD_ARGMAX, [NDV_ARGMIN] = NDV_FOLD_ARGMIN,
};

typedef struct {
    ndv_reduction reduction;
    const ndv_kernels *writer; /* the kernels whose scalars have the totals' type */
} reduce_job;

/* Turns each line's sum into its mean. A sum can overflow where the mean would not, so those that
 * are not finite are computed again from scaled terms. */
static int divide_sums(const ndv_line_group *group, double *sums) {
    const double length = (double)group->length;
    const int64_t lines = group->lines;
    uint64_t any_nan = 0;
    for (int64_t j = 0; j < lines; j++) {
        sums[j] /= length;
        /* x - x is 0 if x is finite, and otherwise NaN. Unlike isfinite, this test vectorises. */
        const double difference = sums[j] - sums[j];
        uint64_t bits;
        memcpy(&bits, &difference, sizeof bits);
        any_nan |= bits;
    }
    if (!any_nan || group->length == 0) return NDV_OK;

    double *scaled = group->totals[1];
    NDV_TRY(ndv_fold_group(group, &(ndv_fold){NDV_FOLD_SCALED_SUM}, scaled, NULL));
    for (int64_t j = 0; j < lines; j++)
        if (!isfinite(sums[j])) sums[j] = scaled[j] / length / NDV_SUM_SCALE;
    return NDV_OK;
}

static int reduce_group(const void *context, const ndv_line_group *group) {
    const reduce_job *r = context;
    void *totals = group->totals[0], *indices = group->totals[1];
    if (group->length == 0) memset(totals, 0, group->lines * sizeof(double));
    NDV_TRY(ndv_fold_group(group, &(ndv_fold){FOLDS[r->reduction]}, totals, indices));
    if (r->reduction == NDV_MEAN) NDV_TRY(divide_sums(group, totals));

    ndv_matrix out = group->vertical ? group->out : ndv_transposed(group->out);
    r->writer->store(&out, (ndv_rows){r->reduction >= NDV_ARGMAX ? indices : totals}, 1,
                     group->lines);
    return NDV_OK;
}

/* Integers are summed as int64. */
static ndv_dtype summing_type(ndv_dtype dtype) {
    return ndv_is_float(dtype) ? ndv_arithmetic_type(dtype) : NDV_INT64;
}

int ndv_cpu_reduce(const ndv_instruction *in) {
    const ndv_kernels *const *kernels = ndv_current_kernels();
    const ndv_tensor *x = &in->operands[1];
    const ndv_reduction reduction = in->attributes[0];
    const uint64_t axes = in->attributes[1];

    /* The loops want operands of one shape, so `out` is broadcast along the reduced axes. */
    ndv_tensor out = in->operands[0];
    int64_t strides[NDV_MAX_RANK];
    for (int axis = 0; axis < out.rank; axis++)
        strides[axis] = axes >> axis & 1 ? 0 : out.strides[axis];
    out.shape = x->shape, out.strides = strides;

    const bool sums = reduction == NDV_SUM || reduction == NDV_MEAN;
    const bool indexes = reduction == NDV_ARGMAX || reduction == NDV_ARGMIN;
    const bool sums_floats = sums && ndv_is_float(x->dtype);
    const ndv_dtype type = sums ? summing_type(x->dtype) : ndv_arithmetic_type(x->dtype);
    const ndv_dtype totals_type = sums_floats ? NDV_FLOAT64 : indexes ? NDV_INT64 : type;
    const reduce_job job = {reduction, kernels[totals_type]};
    return ndv_for_each_group(
        &(ndv_line_job){reduce_group, &job, kernels[type], x, &out, axes,
                        .cycles_per_element = (double)FOLD_CYCLES_PER_VECTOR / kernels[type]->lanes,
                        .one_pass = true, .any_order = !sums_floats && !indexes});
}

static void accumulate_segment(const void *context, const ndv_line_group *group, int64_t start,
                               int64_t length, char *buffer) {
    (void)context;
    ndv_segment segment = ndv_load_segment(group, start, length, buffer);
    ndv_rows target = ndv_segment_target(group, start, length, buffer);
    group->kernels->accumulate(&segment, target, group->totals[0]);
    ndv_store_segment(group, start, length, target);
}

static int accumulate_group(const void *context, const ndv_line_group *group) {
    /* The totals start at zero. For floats these are the bits of -0.0, so that a line that starts
     * with -0.0 keeps its sign. */
    const int64_t zero = ndv_is_float(group->x.dtype) ? INT64_MIN : 0;
    for (int64_t j = 0; j < group->lines; j++) ((int64_t *)group->totals[0])[j] = zero;
    return ndv_for_each_segment(group, accumulate_segment, context);
}

int ndv_cpu_cumsum(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    return ndv_for_each_group(
        &(ndv_line_job){accumulate_group, NULL, ndv_current_kernels()[summing_type(x->dtype)], x,
                        out, UINT64_C(1) << in->attributes[0],
                        .cycles_per_element = CUMSUM_CYCLES_PER_ELEMENT, .sequential = true});
}
