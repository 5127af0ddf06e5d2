/* Softmax in three passes over each line: its maximum, the sum of exponentials, and the result. */
#include "cpu/loops/lines.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

/* The second pass can leave its exponentials in `out` for the third to scale. A group larger
 * than this would leave the cache in between, and computing exp again is cheaper than memory. */
enum { MOST_KEPT_BYTES = 4 << 20 };

enum { CYCLES_PER_VECTOR = 12 }; /* mostly the dozen or so multiply-adds of exp */

typedef struct {
    ndv_softmax_end how;
    const char *shifts, *factors;
} last_pass;

static void finish_segment(const void *context, const ndv_line_group *group, int64_t start,
                           int64_t length, char *buffer) {
    const last_pass *end = context;
    ndv_rows target = ndv_segment_target(group, start, length, buffer);
    ndv_segment segment = {target, group->lines, length, group->vertical};
    if (end->how != NDV_SCALE_EXPS) segment = ndv_load_segment(group, start, length, buffer);
    group->kernels->softmax_end(end->how, &segment, target, end->shifts, end->factors);
    ndv_store_segment(group, start, length, target);
}

static int softmax_group(const void *context, const ndv_line_group *given) {
    const bool logarithms = *(const int64_t *)context;
    const ndv_kernels *kernels = given->kernels;
    ndv_line_group group = *given;
    if (group.one_segment) /* converted once, for all three passes */
        group.x = ndv_matrix_of(kernels, ndv_load_segment(&group, 0, group.length, group.buffer).x);

    char *shifts = group.totals[0], *factors = group.totals[1];
    double *sums = group.totals[2];
    NDV_TRY(ndv_fold_group(&group, &(ndv_fold){NDV_FOLD_FAST_MAX}, shifts, NULL));

    bool fits = ndv_is_rows(kernels, &group.out) &&
                group.lines * group.length * kernels->scalar_size <= MOST_KEPT_BYTES;
    bool keep_exps = !logarithms && (group.one_segment || fits);
    ndv_fold exp_sum = {NDV_FOLD_EXP_SUM, shifts};
    if (keep_exps) exp_sum.exps = ndv_segment_target(&group, 0, group.length, group.buffer);
    NDV_TRY(ndv_fold_group(&group, &exp_sum, sums, NULL));

    kernels->softmax_factors(factors, sums, group.lines, logarithms);
    last_pass end = {logarithms  ? NDV_SUBTRACT_LOGS
                     : keep_exps ? NDV_SCALE_EXPS
                                 : NDV_SCALE_INPUTS,
                     shifts, factors};
    return ndv_for_each_segment(&group, finish_segment, &end);
}

int ndv_cpu_softmax(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    const ndv_kernels *kernels = ndv_current_kernels()[ndv_arithmetic_type(x->dtype)];
    return ndv_for_each_group(&(ndv_line_job){softmax_group, &in->attributes[1], kernels, x, out,
                                              UINT64_C(1) << in->attributes[0],
                                              (double)CYCLES_PER_VECTOR / kernels->lanes});
}
