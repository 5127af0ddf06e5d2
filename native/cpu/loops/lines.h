/* Ops that walk along some axes of a tensor: softmax, reductions, cumsum.
 *
 * A line is the elements along those axes, in logical order. A group is a few neighbouring lines
 * that are processed together, a segment at a time. If neighbours are closer in memory than a
 * line's own elements, the vectors run across the group, and its lines are said to run vertical. */
#pragma once

#include "core/axes.h"
#include "cpu/kernels/api.h"

typedef struct ndv_line_group ndv_line_group;

typedef struct {
    int (*visit)(const void *context, const ndv_line_group *group);
    const void *context;
    const ndv_kernels *kernels;
    const ndv_tensor *x, *out; /* of the same shape; a reduction's `out` is broadcast */
    uint64_t axes;             /* a bit set */
    double cycles_per_element;
    bool one_pass;   /* it only folds x, and so stores no segments */
    bool any_order;  /* of a line's elements gives the same result */
    bool sequential; /* a line's segments must be visited in order */
} ndv_line_job;

struct ndv_line_group {
    const ndv_kernels *kernels;
    int64_t lines, length;
    bool vertical;
    bool one_segment;
    /* x and out with lines as rows, or as columns if `vertical`. The stride along a line is its
     * innermost axis's. */
    ndv_matrix x, out;
    void *totals[3]; /* three arrays with eight bytes for each line, for the visitor's use */
    char *buffer;    /* holds a segment */
    const struct ndv_line_plan *plan;
    char *folded;
};

/* Visits each group. Either groups are spread over threads, or each one's segments are. */
int ndv_for_each_group(const ndv_line_job *job);

typedef void (*ndv_segment_visitor)(const void *context, const ndv_line_group *group, int64_t start,
                                    int64_t length, char *buffer);

int ndv_for_each_segment(const ndv_line_group *group, ndv_segment_visitor visit,
                         const void *context);

/* A segment of x as lanes: where it is if possible, and otherwise loaded into `buffer`. */
ndv_segment ndv_load_segment(const ndv_line_group *group, int64_t start, int64_t length,
                             char *buffer);

/* Where to compute a segment of out: where it belongs if possible, and otherwise in `buffer`, which
 * ndv_store_segment then stores. */
ndv_rows ndv_segment_target(const ndv_line_group *group, int64_t start, int64_t length,
                            char *buffer);
void ndv_store_segment(const ndv_line_group *group, int64_t start, int64_t length,
                       ndv_rows computed);

/* Folds each line into `totals` and `indices`; see merge in kernels.h. */
int ndv_fold_group(const ndv_line_group *group, const ndv_fold *fold, void *totals,
                   int64_t *indices);

static inline ndv_matrix ndv_from_element(const ndv_line_group *group, ndv_matrix x,
                                          int64_t start) {
    return ndv_matrix_at(x, group->vertical ? start : 0, group->vertical ? 0 : start);
}
