/* Ops that walk along some axes of a tensor: softmax, reductions, cumsum.
 *
 * A line is the elements along those axes, in logical order. A unit is a few neighbouring lines
 * that are processed together, a piece at a time. If neighbours are closer in memory than a line's
 * own elements, the vectors run across the unit, and its lines are said to run down. */
#pragma once

#include "core/axes.h"
#include "cpu/kernels/api.h"

typedef struct ndv_unit ndv_unit;

typedef struct {
    int (*visit)(const void *context, const ndv_unit *unit);
    const void *context;
    const ndv_kernels *kernels;
    const ndv_tensor *x, *out; /* of the same shape; a reduction's `out` is broadcast */
    uint64_t axes;             /* a bit set */
    double cycles_per_element;
    bool one_pass;   /* it only folds x, and so stores no pieces */
    bool any_order;  /* of a line's elements gives the same result */
    bool sequential; /* a line's pieces must be visited in order */
} ndv_line_job;

struct ndv_unit {
    const ndv_kernels *kernels;
    int64_t lines, length;
    bool down;
    bool one_piece;
    /* x and out with lines as rows, or as columns if `down`. The stride along a line is its
     * innermost axis's. */
    ndv_matrix x, out;
    void *totals[3]; /* three arrays with eight bytes for each line, for the visitor's use */
    char *stage;     /* holds a piece */
    const struct ndv_line_plan *plan;
    char *folded;
};

/* Visits each unit. Either units are spread over threads, or each one's pieces are. */
int ndv_for_each_unit(const ndv_line_job *job);

typedef void (*ndv_piece_visitor)(const void *context, const ndv_unit *unit, int64_t start,
                                  int64_t length, char *stage);

int ndv_for_each_piece(const ndv_unit *unit, ndv_piece_visitor visit, const void *context);

/* A piece of x as lanes: where it is if possible, and otherwise loaded into `stage`. */
ndv_piece ndv_fetch_piece(const ndv_unit *unit, int64_t start, int64_t length, char *stage);

/* Where to compute a piece of out: where it belongs if possible, and otherwise in `stage`, which
 * ndv_deliver_piece then stores. */
ndv_rows ndv_piece_target(const ndv_unit *unit, int64_t start, int64_t length, char *stage);
void ndv_deliver_piece(const ndv_unit *unit, int64_t start, int64_t length, ndv_rows computed);

/* Folds each line into `totals` and `indices`; see merge in kernels.h. */
int ndv_fold_unit(const ndv_unit *unit, const ndv_fold *fold, void *totals, int64_t *indices);

static inline ndv_matrix ndv_from_element(const ndv_unit *unit, ndv_matrix x, int64_t start) {
    return ndv_matrix_at(x, unit->down ? start : 0, unit->down ? 0 : start);
}
