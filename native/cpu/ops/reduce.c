/* sum, mean, max, min, argmax, argmin and cumsum. */
#include <string.h>

#include "cpu/loops/lines.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

static const ndv_fold_kind FOLDS[] = {
    [NDV_SUM] = NDV_FOLD_SUM, [NDV_MEAN] = NDV_FOLD_SUM,      [NDV_MAX] = NDV_FOLD_MAX,
    [NDV_MIN] = NDV_FOLD_MIN, [NDV_ARGMAX] = NDV_FOLD_ARGMAX, [NDV_ARGMIN] = NDV_FOLD_ARGMIN,
};

typedef struct {
    ndv_reduction reduction;
    const ndv_kernels *writer; /* whose lanes the finished totals are */
} reducing;

static int reduce_unit(const void *context, const ndv_unit *unit) {
    const reducing *r = context;
    void *totals = unit->totals[0], *indices = unit->totals[1];
    if (unit->length == 0) memset(totals, 0, unit->lines * sizeof(double));
    NDV_TRY(ndv_fold_unit(unit, &(ndv_fold){FOLDS[r->reduction]}, totals, indices));
    if (r->reduction == NDV_MEAN)
        for (int64_t j = 0; j < unit->lines; j++) ((double *)totals)[j] /= (double)unit->length;

    ndv_matrix out = unit->down ? unit->out : ndv_transposed(unit->out);
    r->writer->store(&out, (ndv_rows){r->reduction >= NDV_ARGMAX ? indices : totals}, 1,
                     unit->lines);
    return NDV_OK;
}

/* Integers are summed as int64. */
static ndv_dtype summing_lanes(ndv_dtype dtype) {
    return ndv_is_float(dtype) ? ndv_arithmetic_type(dtype) : NDV_INT64;
}

int ndv_cpu_reduce(const ndv_instruction *in) {
    const ndv_kernels *const *kernels = ndv_current_kernels();
    const ndv_tensor *x = &in->operands[1];
    const ndv_reduction reduction = in->attributes[0];
    const uint64_t axes = in->attributes[1];

    ndv_tensor out = in->operands[0];
    int64_t strides[NDV_MAX_RANK];
    for (int axis = 0; axis < out.rank; axis++)
        strides[axis] = axes >> axis & 1 ? 0 : out.strides[axis];
    out.shape = x->shape, out.strides = strides;

    ndv_dtype lanes = ndv_arithmetic_type(x->dtype),
              written = reduction >= NDV_ARGMAX ? NDV_INT64 : lanes;
    if (reduction <= NDV_MEAN) {
        lanes = summing_lanes(x->dtype);
        written = ndv_is_float(x->dtype) ? NDV_FLOAT64 : NDV_INT64;
    }
    bool any_order = reduction <= NDV_MEAN ? !ndv_is_float(x->dtype) : reduction < NDV_ARGMAX;
    reducing r = {reduction, kernels[written]};
    return ndv_for_each_unit(&(ndv_line_job){reduce_unit, &r, kernels[lanes], x, &out, axes,
                                             2.0 / kernels[lanes]->lanes, .one_pass = true,
                                             .any_order = any_order});
}

static void accumulate_piece(const void *context, const ndv_unit *unit, int64_t start,
                             int64_t length, char *stage) {
    (void)context;
    ndv_piece piece = ndv_fetch_piece(unit, start, length, stage);
    ndv_rows target = ndv_piece_target(unit, start, length, stage);
    unit->kernels->accumulate(&piece, target, unit->totals[0]);
    ndv_deliver_piece(unit, start, length, target);
}

static int accumulate_unit(const void *context, const ndv_unit *unit) {
    /* For floats this is -0.0, adding to which keeps any sign. */
    const int64_t nothing = ndv_is_float(unit->x.dtype) ? INT64_MIN : 0;
    for (int64_t j = 0; j < unit->lines; j++) ((int64_t *)unit->totals[0])[j] = nothing;
    return ndv_for_each_piece(unit, accumulate_piece, context);
}

int ndv_cpu_cumsum(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    return ndv_for_each_unit(&(ndv_line_job){
        accumulate_unit, NULL, ndv_current_kernels()[summing_lanes(x->dtype)], x, out,
        UINT64_C(1) << in->attributes[0], .cycles_per_element = 2, .sequential = true});
}
