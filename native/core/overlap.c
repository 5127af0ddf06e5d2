/* Whether two strided tensors share a byte, or one has two elements that do.
 *
 * That is a question about integers. Take the float32 views x[0::2] and x[1::2], which have a
 * stride of 8 and start 4 bytes apart. Element i of the first overlaps element j of the second if
 * 1 <= 8 i - 8 j <= 7, and no multiple of 8 is in that window. In general it asks whether a sum of
 * strides, each times a bounded integer, can fall in a window.
 *
 * That is a knapsack problem, and hard in general. But if the search fixes the largest stride
 * first, the layouts that slicing makes leave it only one or two candidates at each step. */
#include "core/tensor.h"

enum {
    MAX_TERMS = 2 * NDV_MAX_RANK,
    SEARCH_STEPS = 100000, /* about a millisecond */
};

/* stride * x, for an integer x in [0, most] */
typedef struct {
    int64_t stride, most;
    int64_t reach, divisor; /* of this term and the smaller ones: their largest sum and gcd */
} term;

/* Is low <= sum of terms <= high for some choice of the integers? */
typedef struct {
    term terms[MAX_TERMS]; /* by rising stride */
    int count;
    int64_t low, high;
} equation;

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

/* Adds stride * x for x in [first, last]. It moves the window so that x can start from 0 with a
 * positive stride, and merges terms of equal stride. */
static void add_term(equation *e, int64_t stride, int64_t first, int64_t last) {
    int64_t least = stride * (stride < 0 ? last : first);
    e->low -= least;
    e->high -= least;
    stride = abs64(stride);
    if (stride == 0 || first == last) return;

    int place = 0;
    while (place < e->count && e->terms[place].stride < stride) place++;
    if (place == e->count || e->terms[place].stride != stride) {
        for (int i = e->count++; i > place; i--) e->terms[i] = e->terms[i - 1];
        e->terms[place] = (term){.stride = stride};
    }
    e->terms[place].most += last - first;
}

/* Tries each value of the largest term that leaves the window within reach of the smaller ones. It
 * recurses once for each term, so at most MAX_TERMS deep. */
static ndv_overlap search(const term *terms, int count, int64_t low, int64_t high, int *steps) {
    if (high < 0) return NDV_DISJOINT;
    if (low <= 0) return NDV_OVERLAPPING;
    if (count == 0) return NDV_DISJOINT;
    const term *top = &terms[count - 1];
    if (round_up(low, top->divisor) > high) return NDV_DISJOINT;

    int64_t smaller_reach = top->reach - top->stride * top->most;
    int64_t last = min64(top->most, high / top->stride);
    for (int64_t x = ceil_div(max64(low - smaller_reach, 0), top->stride); x <= last; x++) {
        if (--*steps < 0) return NDV_UNDECIDED;
        ndv_overlap found =
            search(terms, count - 1, low - x * top->stride, high - x * top->stride, steps);
        if (found != NDV_DISJOINT) return found;
    }
    return NDV_DISJOINT;
}

static ndv_overlap solve(equation *e) {
    int64_t reach = 0, divisor = 0;
    for (term *t = e->terms; t < e->terms + e->count; t++) {
        t->reach = reach += t->stride * t->most;
        t->divisor = divisor = gcd(t->stride, divisor);
    }
    int steps = SEARCH_STEPS;
    return search(e->terms, e->count, e->low, e->high, &steps);
}

ndv_overlap ndv_overlap_between(const ndv_tensor *a, const ndv_tensor *b) {
    int64_t gap = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
    equation e;
    e.count = 0, e.low = gap - a->item_size + 1, e.high = gap + b->item_size - 1;
    for (int axis = 0; axis < a->rank; axis++)
        add_term(&e, a->strides[axis], 0, a->shape[axis] - 1);
    for (int axis = 0; axis < b->rank; axis++)
        add_term(&e, b->strides[axis], 1 - b->shape[axis], 0);
    return solve(&e);
}

/* True of nearly every tensor: each axis steps over everything that the smaller strides reach. */
static bool axes_nest(const ndv_tensor *t) {
    for (int axis = 0; axis < t->rank; axis++) {
        if (t->shape[axis] == 1) continue;
        int64_t step = abs64(t->strides[axis]), inner = t->item_size;
        for (int other = 0; other < t->rank; other++)
            if (other != axis && abs64(t->strides[other]) <= step)
                inner += abs64(t->strides[other]) * (t->shape[other] - 1);
        if (step < inner) return false;
    }
    return true;
}

ndv_overlap ndv_overlap_within(const ndv_tensor *t) {
    if (axes_nest(t)) return NDV_DISJOINT;
    /* Look for two indices whose addresses differ by less than an element. They agree up to some
     * axis, `first`, where we may take their difference to be positive. On later axes it has either
     * sign. */
    for (int first = 0; first < t->rank; first++) {
        if (t->shape[first] == 1) continue;
        equation e;
        e.count = 0, e.low = 1 - t->item_size, e.high = t->item_size - 1;
        add_term(&e, t->strides[first], 1, t->shape[first] - 1);
        for (int axis = first + 1; axis < t->rank; axis++)
            add_term(&e, t->strides[axis], 1 - t->shape[axis], t->shape[axis] - 1);
        ndv_overlap found = solve(&e);
        if (found != NDV_DISJOINT) return found;
    }
    return NDV_DISJOINT;
}
