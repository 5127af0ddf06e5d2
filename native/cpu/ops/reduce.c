/* The driver of every reduction. */
#include "cpu/ops/reduce.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

enum {
    FOLD_CYCLES_PER_VECTOR = 2,     /* bound by loads from L2 or beyond */
    PRODUCT_CYCLES_PER_ELEMENT = 4, /* each multiplication waits for the one before it */
    SHORTEST_SEARCHED_RUN = 1024,   /* the compiler's loop ends in up to 63 single steps */
};

typedef struct {
    const ndv_reduce *how;
    const ndv_kernels *writer; /* the kernels whose scalars have the type of the results */
} reduce_job;

/* Such lines are taken as they lie, where a fold would first widen each element to a scalar. */
static bool are_narrow_runs(const ndv_line_group *group, int64_t most_bytes) {
    const int64_t size = ndv_dtype_size(group->x.dtype);
    return size <= most_bytes && group->x.col == size && !group->vertical && !group->nested &&
           group->length >= NDV_CACHE_LINE;
}

static void count_segment(const void *context, const ndv_line_group *group, int64_t start,
                          int64_t length, char *buffer) {
    (void)context, (void)buffer;
    _Atomic int64_t *counts = group->totals[0]; /* threads may share a line */
    for (int64_t j = 0; j < group->lines; j++)
        counts[j] += group->kernels->count_bytes(ndv_matrix_at(group->x, j, start).data, length);
}

/* Leaves an int64 for each line. For any and all, it is nonzero if the answer is true. */
static int count_nonzero(const ndv_line_group *group, ndv_reduction reduction) {
    int64_t *counts = group->totals[0];
    if (are_narrow_runs(group, 1)) {
        memset(counts, 0, group->lines * sizeof *counts);
        NDV_TRY(ndv_for_each_segment(group, count_segment, NULL));
    } else {
        NDV_TRY(ndv_fold_group(group, &(ndv_fold){NDV_FOLD_COUNT}, counts, NULL));
    }
    if (ndv_is_float(group->x.dtype))
        for (int64_t j = 0; j < group->lines; j++) counts[j] = (int64_t)((double *)counts)[j];
    if (reduction == NDV_ALL)
        for (int64_t j = 0; j < group->lines; j++) counts[j] = counts[j] == group->length;
    return NDV_OK;
}

static void search_segment(const void *context, const ndv_line_group *group, int64_t start,
                           int64_t length, char *buffer) {
    (void)buffer;
    const bool least = *(const ndv_fold_kind *)context == NDV_FOLD_MIN;
    _Atomic int32_t *extremes = group->totals[0];
    for (int64_t j = 0; j < group->lines; j++) {
        const char *run = ndv_matrix_at(group->x, j, start).data;
        const int32_t found = group->kernels->narrow_extreme(group->x.dtype, least, run, length);
        int32_t seen = extremes[j];
        while ((least ? found < seen : found > seen) &&
               !atomic_compare_exchange_weak(&extremes[j], &seen, found))
            continue;
    }
}

static int find_extremes(const ndv_line_group *group, ndv_fold_kind kind) {
    if (ndv_is_integer(group->x.dtype) && are_narrow_runs(group, 2) &&
        group->length >= SHORTEST_SEARCHED_RUN) {
        for (int64_t j = 0; j < group->lines; j++)
            ((int32_t *)group->totals[0])[j] = kind == NDV_FOLD_MIN ? INT32_MAX : INT32_MIN;
        return ndv_for_each_segment(group, search_segment, &kind);
    }
    NDV_TRY(ndv_fold_group(group, &(ndv_fold){kind}, group->totals[0], NULL));
    if (group->x.dtype == NDV_UINT64) /* see flips_top_bit */
        group->kernels->from_keys(group->totals[0], group->lines, INT64_MIN);
    return NDV_OK;
}

static int find_positions(const ndv_line_group *group, ndv_fold_kind kind) {
    return ndv_fold_group(group, &(ndv_fold){kind}, group->totals[1], group->totals[0]);
}

/* Leaves each line's result in group->totals[0]. */
static int reduce_lines(const ndv_line_group *group, const ndv_reduce *how) {
    switch (how->reduction) {
    case NDV_SUM: return ndv_fold_group(group, &(ndv_fold){NDV_FOLD_SUM}, group->totals[0], NULL);
    case NDV_PROD: return ndv_products(group);
    case NDV_MEAN: return ndv_means(group);
    case NDV_VAR: return ndv_variances(group, how->correction, false);
    case NDV_STD: return ndv_variances(group, how->correction, true);
    case NDV_LOGSUMEXP: return ndv_logsumexps(group);
    case NDV_MAX: return find_extremes(group, NDV_FOLD_MAX);
    case NDV_MIN: return find_extremes(group, NDV_FOLD_MIN);
    case NDV_ARGMAX: return find_positions(group, NDV_FOLD_ARGMAX);
    case NDV_ARGMIN: return find_positions(group, NDV_FOLD_ARGMIN);
    default: return count_nonzero(group, how->reduction);
    }
}

static double result_of_no_elements(ndv_reduction reduction) {
    if (within(reduction, NDV_MEAN, NDV_STD)) return NAN;
    return reduction == NDV_LOGSUMEXP ? -INFINITY : reduction == NDV_PROD || reduction == NDV_ALL;
}

static int reduce_group(const void *context, const ndv_line_group *group) {
    const reduce_job *job = context;
    const ndv_kernels *writer = job->writer;
    if (group->length > 0) {
        NDV_TRY(reduce_lines(group, job->how));
    } else {
        writer = ndv_current_kernels()[NDV_FLOAT64];
        for (int64_t j = 0; j < group->lines; j++)
            ((double *)group->totals[0])[j] = result_of_no_elements(job->how->reduction);
    }
    const ndv_matrix out = group->vertical ? group->out : ndv_transposed(group->out);
    writer->store(&out, (ndv_rows){group->totals[0]}, 1, group->lines);
    return NDV_OK;
}

/* The type in which the elements are folded. */
static ndv_dtype folding_type(ndv_reduction reduction, ndv_dtype dtype) {
    if (ndv_is_float(dtype) || reduction >= NDV_COUNT_NONZERO) return ndv_arithmetic_type(dtype);
    if (reduction >= NDV_MEAN) return NDV_FLOAT64;
    /* The sum of a block of 16-bit integers fits in int32, and blocks are merged as int64. */
    return reduction == NDV_SUM && ndv_dtype_size(dtype) <= 2 ? NDV_INT32 : NDV_INT64;
}

/* The type in which reduce_lines leaves its results. */
static ndv_dtype results_type(ndv_reduction reduction, ndv_dtype out) {
    if (reduction == NDV_MAX || reduction == NDV_MIN) return ndv_arithmetic_type(out);
    return ndv_is_float(out) ? NDV_FLOAT64 : NDV_INT64;
}

static double cycles_per_element(ndv_reduction reduction, const ndv_kernels *kernels) {
    if (reduction == NDV_PROD) return PRODUCT_CYCLES_PER_ELEMENT;
    const int passes = within(reduction, NDV_VAR, NDV_LOGSUMEXP) ? 2 : 1;
    return (double)passes * FOLD_CYCLES_PER_VECTOR / kernels->lanes;
}

int ndv_cpu_reduce(const ndv_instruction *in) {
    const ndv_tensor *x = &in->operands[1];
    const ndv_reduce *how = (const ndv_reduce *)in->attributes;
    const ndv_reduction reduction = how->reduction;

    /* The loops want operands of one shape, so `out` is broadcast along the reduced axes. */
    ndv_tensor out = in->operands[0];
    int64_t strides[NDV_MAX_RANK];
    for (int axis = 0; axis < out.rank; axis++)
        strides[axis] = how->axes >> axis & 1 ? 0 : out.strides[axis];
    out.shape = x->shape, out.strides = strides;

    const ndv_kernels *const *by_type = ndv_current_kernels();
    const ndv_kernels *kernels = by_type[folding_type(reduction, x->dtype)];
    const reduce_job job = {how, by_type[results_type(reduction, out.dtype)]};
    const bool rounds = reduction < NDV_COUNT_NONZERO && ndv_is_float(out.dtype);
    return ndv_for_each_group(&(ndv_line_job){
        reduce_group, &job, kernels, x, &out, how->axes, cycles_per_element(reduction, kernels),
        .one_pass = true, .any_order = !rounds && reduction < NDV_ARGMAX,
        .sequential = reduction == NDV_PROD, .prefers_vertical = reduction == NDV_PROD,
        .flips_top_bit = x->dtype == NDV_UINT64 && reduction >= NDV_MAX});
}
