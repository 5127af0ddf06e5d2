/* mean, var, std and logsumexp. */
#include <math.h>
#include <string.h>

#include "cpu/ops/reduce.h"

/* What a group's arrays of totals hold here. Shifts and scales are scalars, as the kernels want
 * them, and the others are doubles. */
enum { RESULTS, SPARE, SHIFTS, SCALES };

static bool is_float32(const ndv_line_group *group) { return group->kernels->dtype == NDV_FLOAT32; }

static double get_scalar(const ndv_line_group *group, int array, int64_t line) {
    const void *scalars = group->totals[array];
    return is_float32(group) ? ((const float *)scalars)[line] : ((const double *)scalars)[line];
}

static void set_scalar(const ndv_line_group *group, int array, int64_t line, double value) {
    if (is_float32(group))
        ((float *)group->totals[array])[line] = (float)value;
    else
        ((double *)group->totals[array])[line] = value;
}

static void fill_scalars(const ndv_line_group *group, int array, double value) {
    for (int64_t j = 0; j < group->lines; j++) set_scalar(group, array, j, value);
}

static int fold_into(const ndv_line_group *group, ndv_fold_kind kind, int array) {
    const ndv_fold fold = {kind, group->totals[SHIFTS], group->totals[SCALES]};
    return ndv_fold_group(group, &fold, group->totals[array], NULL);
}

/* ---- mean ---- */

/* Small enough that no sum of finite terms overflows, however many there are. */
#define MEAN_SCALE 0x1p-64

/* A sum can overflow where the mean would not, so those that are not finite are computed again from
 * scaled terms. */
int ndv_means(const ndv_line_group *group) {
    const double length = (double)group->length, *scaled = group->totals[SPARE];
    const int64_t lines = group->lines;
    double *means = group->totals[RESULTS];
    NDV_TRY(fold_into(group, NDV_FOLD_SUM, RESULTS));
    uint64_t any_nan = 0;
    for (int64_t j = 0; j < lines; j++) {
        means[j] /= length;
        /* x - x is 0 if x is finite, and otherwise NaN. Unlike isfinite, this test vectorises. */
        const double difference = means[j] - means[j];
        uint64_t bits;
        memcpy(&bits, &difference, sizeof bits);
        any_nan |= bits;
    }
    if (!any_nan) return NDV_OK;

    fill_scalars(group, SHIFTS, 0);
    fill_scalars(group, SCALES, MEAN_SCALE);
    NDV_TRY(fold_into(group, NDV_FOLD_DEVIATIONS, SPARE));
    for (int64_t j = 0; j < lines; j++)
        if (!isfinite(means[j])) means[j] = scaled[j] / length / MEAN_SCALE;
    return NDV_OK;
}

/* ---- var and std ---- */

/* Leaves each line's sum of (x - mean)^2, where x has been multiplied by the line's scale.
 *
 * Nothing large is ever summed. The first pass adds up the distances from the line's first element,
 * which gives the mean. The second adds up the squared distances from the scalar nearest to that
 * mean. If that scalar is off by e, the sum is too great by n * e^2, which is taken away. */
static int sum_squared_deviations(const ndv_line_group *group) {
    const double length = (double)group->length;
    double *sums = group->totals[RESULTS], *errors = group->totals[SPARE];
    const ndv_matrix firsts = group->vertical ? group->x : ndv_transposed(group->x);
    group->kernels->load((ndv_rows){group->totals[SHIFTS]}, &firsts, 1, group->lines);
    for (int64_t j = 0; j < group->lines; j++)
        set_scalar(group, SHIFTS, j, get_scalar(group, SHIFTS, j) * get_scalar(group, SCALES, j));

    NDV_TRY(fold_into(group, NDV_FOLD_DEVIATIONS, RESULTS));
    for (int64_t j = 0; j < group->lines; j++) {
        const double first = get_scalar(group, SHIFTS, j), to_mean = sums[j] / length;
        set_scalar(group, SHIFTS, j, first + to_mean);
        errors[j] = (get_scalar(group, SHIFTS, j) - first) - to_mean;
    }

    NDV_TRY(fold_into(group, NDV_FOLD_SQUARED_DEVIATIONS, RESULTS));
    for (int64_t j = 0; j < group->lines; j++) {
        const double sum = sums[j] - length * errors[j] * errors[j];
        sums[j] = sum < 0 ? 0 : sum;
    }
    return NDV_OK;
}

/* Gives a new scale to each line whose squares overflowed, or were so small that they lost digits.
 * Returns whether there was one. The scales are powers of two, so they round nothing, and each
 * brings the squares of every such line well into range.
 *
 * A line whose mean is 1 or more is not scaled up. Its elements are too far apart for their squares
 * to underflow, unless they are all equal. */
static bool rescale_extreme_lines(const ndv_line_group *group) {
    const double scale = is_float32(group) ? 0x1p90 : 0x1p600;
    const double tiny = (is_float32(group) ? 0x1p-100 : 0x1p-900) * (double)group->length;
    const double *sums = group->totals[RESULTS];
    bool rescaled = false;
    for (int64_t j = 0; j < group->lines; j++) {
        const bool underflowed = sums[j] < tiny && fabs(get_scalar(group, SHIFTS, j)) < 1;
        if (isfinite(sums[j]) && !underflowed) continue;
        set_scalar(group, SCALES, j, underflowed ? scale : 1 / scale);
        rescaled = true;
    }
    return rescaled;
}

int ndv_variances(const ndv_line_group *group, double correction, bool roots) {
    fill_scalars(group, SCALES, 1);
    NDV_TRY(sum_squared_deviations(group));
    const bool rescaled = rescale_extreme_lines(group);
    if (rescaled) NDV_TRY(sum_squared_deviations(group));

    const double divisor = fmax((double)group->length - correction, 0);
    double *results = group->totals[RESULTS];
    for (int64_t j = 0; j < group->lines; j++)
        results[j] = roots ? sqrt(results[j] / divisor) : results[j] / divisor;
    for (int64_t j = 0; rescaled && j < group->lines; j++) {
        const double scale = get_scalar(group, SCALES, j);
        results[j] = roots ? results[j] / scale : results[j] / scale / scale;
    }
    return NDV_OK;
}

/* ---- logsumexp ---- */

/* max + log(sum(exp(x - max))). A maximum that is infinite or NaN is itself the answer. */
int ndv_logsumexps(const ndv_line_group *group) {
    double *results = group->totals[RESULTS];
    NDV_TRY(fold_into(group, NDV_FOLD_MAX, SHIFTS));
    NDV_TRY(fold_into(group, NDV_FOLD_EXP_SUM, RESULTS));
    group->kernels->softmax_factors(group->totals[SPARE], results, group->lines, true);
    for (int64_t j = 0; j < group->lines; j++) {
        const double max = get_scalar(group, SHIFTS, j);
        results[j] = isfinite(max) ? max + get_scalar(group, SPARE, j) : max;
    }
    return NDV_OK;
}
