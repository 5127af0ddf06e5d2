/* The loops of the ops that walk along some axes of a tensor: softmax, reductions and cumsum.
 *
 * A line is the elements along those axes, in logical order. A group is a few neighbouring
 * lines that are processed together, and a segment is the same range of elements from each line
 * of a group, small enough to stay in the cache. For a sum over the last axis of a (6, 20000)
 * matrix:
 *
 *                   segment 0     segment 1    segment 2
 *                 +-------------+-------------+-------+
 *   lines 0 to 2  |             |             |       |  group 0
 *                 +-------------+-------------+-------+
 *   lines 3 to 5  |             |             |       |  group 1
 *                 +-------------+-------------+-------+
 *                 0            8192         16384   20000
 *
 * Those lines are horizontal: a vector holds consecutive elements of one line. For a sum over
 * the first axis, neighbouring lines are closer in memory than a line's own elements. Such
 * lines are vertical: a vector holds one element of each of several lines.
 *
 * An op supplies a function that visits a group, and that calls the other functions below. */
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
    bool one_pass;         /* the op only folds x, and stores no segments */
    bool any_order;        /* the order of a line's elements does not affect the result */
    bool sequential;       /* a line's segments must be visited in order */
    bool prefers_vertical; /* only vertical lines vectorise, so transposing pays */
    bool flips_top_bit;    /* x is uint64, and this flip lets it be compared as int64 */
} ndv_line_job;

enum { NDV_LINE_TOTALS = 4 };

struct ndv_line_group {
    const ndv_kernels *kernels;
    int64_t lines, length;
    bool vertical;
    bool nested;      /* a line's axes do not merge into one stride */
    bool one_segment; /* the lines fit in one segment, and one thread has them */
    /* x and out with lines as rows, or as columns if `vertical`. The stride along a line is its
     * innermost axis's. */
    ndv_matrix x, out;
    void *totals[NDV_LINE_TOTALS]; /* the visitor's arrays, with eight bytes for each line */
    char *buffer;                  /* room for a segment of scalars */

    /* The rest is private to lines.c. */
    const struct ndv_line_plan *plan;
    char *folded; /* results of blocks, waiting to be merged */
};

/* Visits each group. If there are enough groups, the threads take whole ones. Otherwise the
 * caller visits them all, and the threads share each group's segments. */
int ndv_for_each_group(const ndv_line_job *job);

/* `buffer` is the running thread's room for a segment. */
typedef void (*ndv_segment_visitor)(const void *context, const ndv_line_group *group, int64_t start,
                                    int64_t length, char *buffer);

int ndv_for_each_segment(const ndv_line_group *group, ndv_segment_visitor visit,
                         const void *context);

/* A segment of x as scalars: in place if possible, and otherwise loaded into `buffer`. */
ndv_segment ndv_load_segment(const ndv_line_group *group, int64_t start, int64_t length,
                             char *buffer);

/* Where to compute a segment of out: in place if possible, and otherwise in `buffer`.
 * ndv_store_segment then stores it, if it is not there already. */
ndv_rows ndv_segment_target(const ndv_line_group *group, int64_t start, int64_t length,
                            char *buffer);
void ndv_store_segment(const ndv_line_group *group, int64_t start, int64_t length,
                       ndv_rows computed);

/* Folds each line into `totals` and `indices`; see merge in kernels/api.h. */
int ndv_fold_group(const ndv_line_group *group, const ndv_fold *fold, void *totals,
                   int64_t *indices);

/* The part of a group's x or out from element `start` of its lines on. */
static inline ndv_matrix ndv_from_element(const ndv_line_group *group, ndv_matrix x,
                                          int64_t start) {
    return ndv_matrix_at(x, group->vertical ? start : 0, group->vertical ? 0 : start);
}
