/* The first partition runs on one thread, the next two on two, and so on, until there are enough
 * parts to keep all the threads busy. Then each part is sorted by one thread. */
#include "cpu/loops/quicksort.h"

#include "cpu/kernels/sort_api.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { MOST_PARTS = 128 }; /* they are on the stack */

typedef struct {
    const ndv_sort_kernels *kernels;
    ndv_sort_part *parts;
    int64_t count;
} part_list;

static void partition_part(const void *context, int64_t task, char *scratch) {
    (void)scratch;
    const part_list *list = context;
    ndv_sort_part *part = &list->parts[task], *upper = &list->parts[list->count + task];
    if (part->count >= NDV_FEWEST_TO_PARTITION && part->least < part->greatest)
        *upper = list->kernels->partition(part);
    else
        *upper = (ndv_sort_part){0};
}

static void sort_part(const void *context, int64_t task, char *scratch) {
    (void)scratch;
    const part_list *list = context;
    if (list->parts[task].count > 0) list->kernels->sort(list->parts[task]);
}

/* These jobs ask for no scratch, so they cannot fail. */
static void sort_on_threads(const ndv_sort_kernels *kernels, ndv_sort_part whole, int threads) {
    ndv_sort_part parts[MOST_PARTS];
    parts[0] = whole;
    part_list list = {kernels, parts, 1};
    for (; list.count < min64(ndv_tasks_for(threads), MOST_PARTS); list.count *= 2)
        ndv_run_job(&(ndv_job){partition_part, &list, list.count, threads});
    ndv_run_job(&(ndv_job){sort_part, &list, list.count, threads});
}

void ndv_quicksort(void *keys, void *spare, int64_t count, int size, int threads) {
    const ndv_sort_kernels *kernels =
        ndv_current_kernels()[size == 4 ? NDV_INT32 : NDV_INT64]->sort;
    const int64_t greatest = size == 4 ? INT32_MAX : INT64_MAX;
    const int tries = 2 * (64 - __builtin_clzll(count | 1)); /* twice what exact medians need */
    const ndv_sort_part whole = {keys, spare, count, false, ~greatest, greatest, tries};
    if (threads > 1)
        sort_on_threads(kernels, whole, threads);
    else
        kernels->sort(whole);
}
