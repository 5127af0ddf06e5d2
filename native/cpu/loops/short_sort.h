/* Sorts many short lines at once, with a line in each lane. Taken one by one, each would cost more
 * to set up than to sort. */
#pragma once

#include "cpu/loops/keys.h"

enum {
    NDV_LONGEST_SHORT_LINE = 192,
    NDV_FEWEST_SHORT_LINES = 8,
    NDV_SHORT_SORT_KEYS = 4096, /* of all the lines together, so that they stay in L1 */
    NDV_SHORT_SORT_BYTES = 2 * NDV_SHORT_SORT_KEYS * sizeof(int64_t),
};

/* The most lines of this length that one call takes. */
int64_t ndv_short_lines_at_once(int64_t length);

/* Sorts each column of x into `out`, or with `places` writes its argsort there. Returns false,
 * having written nothing, if a sort meets -0 or NaN, whose bits the keys do not keep. */
bool ndv_sort_short_lines(ndv_order order, ndv_matrix out, ndv_matrix x, int64_t length,
                          int64_t lines, bool places, char *scratch);
