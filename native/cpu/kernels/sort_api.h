/* The interface of the kernels that sort integers. cpu/loops/quicksort.c drives them. */
#pragma once

#include "cpu/kernels/api.h"

/* Some keys that are still to be sorted. They must end up in `home`, and `spare` is as much room
 * again. They are now at the start of one or the other. */
typedef struct {
    char *home, *spare;
    int64_t count;
    bool in_spare;
    int64_t least, greatest; /* no key is outside these bounds */
    int tries;               /* the pivots that may yet be chosen by sampling; see choose_pivot */
} ndv_sort_part;

enum { NDV_FEWEST_TO_PARTITION = 16 };

typedef struct ndv_sort_kernels {
    /* Partitions a part into its lower keys, which replace it, and its upper keys, which are
     * returned. The two share no memory. Its bounds must differ, and it must have at least
     * NDV_FEWEST_TO_PARTITION keys. */
    ndv_sort_part (*partition)(ndv_sort_part *part);

    void (*sort)(ndv_sort_part part);

    /* Sorts each column of `length` rows of keys, which are whole vectors. Unless `places` is null,
     * it gets the row that each key came from, laid out as the keys are, and the sort is stable. */
    void (*sort_columns)(ndv_rows keys, char *places, int64_t length);
} ndv_sort_kernels;
