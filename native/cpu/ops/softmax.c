/* Softmax in three passes over each line: its maximum, the sum of exponentials, and the result. */
#include "cpu/loops/lines.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

/* A larger unit leaves the cache between passes, and then exp is cheaper than memory. */
enum { MOST_KEPT_BYTES = 4 << 20 };

typedef struct {
    ndv_softmax_end how;
    const char *shifts, *factors;
} ending;

static void end_piece(const void *context, const ndv_unit *unit, int64_t start, int64_t length,
                      char *stage) {
    const ending *end = context;
    ndv_rows target = ndv_piece_target(unit, start, length, stage);
    ndv_piece piece = {target, unit->lines, length, unit->down};
    if (end->how != NDV_SCALE_EXPS) piece = ndv_fetch_piece(unit, start, length, stage);
    unit->kernels->softmax_end(end->how, &piece, target, end->shifts, end->factors);
    ndv_deliver_piece(unit, start, length, target);
}

static int softmax_unit(const void *context, const ndv_unit *given) {
    const bool logarithms = *(const int64_t *)context;
    const ndv_kernels *kernels = given->kernels;
    ndv_unit unit = *given;
    if (unit.one_piece) /* converted once, for all three passes */
        unit.x = ndv_matrix_of(kernels, ndv_fetch_piece(&unit, 0, unit.length, unit.stage).x);

    char *shifts = unit.totals[0], *factors = unit.totals[1];
    double *sums = unit.totals[2];
    NDV_TRY(ndv_fold_unit(&unit, &(ndv_fold){NDV_FOLD_PEAK}, shifts, NULL));

    bool fits = ndv_is_rows(kernels, &unit.out) &&
                unit.lines * unit.length * kernels->lane_size <= MOST_KEPT_BYTES;
    bool keep_exps = !logarithms && (unit.one_piece || fits);
    ndv_fold exp_sum = {NDV_FOLD_EXP_SUM, shifts};
    if (keep_exps) exp_sum.exps = ndv_piece_target(&unit, 0, unit.length, unit.stage);
    NDV_TRY(ndv_fold_unit(&unit, &exp_sum, sums, NULL));

    kernels->softmax_factors(factors, sums, unit.lines, logarithms);
    ending end = {logarithms  ? NDV_SUBTRACT_LOGS
                  : keep_exps ? NDV_SCALE_EXPS
                              : NDV_SCALE_INPUTS,
                  shifts, factors};
    return ndv_for_each_piece(&unit, end_piece, &end);
}

int ndv_cpu_softmax(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    const ndv_kernels *kernels = ndv_current_kernels()[ndv_arithmetic_type(x->dtype)];
    return ndv_for_each_unit(&(ndv_line_job){softmax_unit, &in->attributes[1], kernels, x, out,
                                             UINT64_C(1) << in->attributes[0],
                                             12.0 / kernels->lanes});
}
