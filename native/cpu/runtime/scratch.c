#include "cpu/runtime/scratch.h"

enum { KEPT_BLOCKS = 2 }; /* for a job, and for one inside its tasks */

typedef struct {
    char *data;
    int64_t bytes;
} block;

static _Thread_local struct {
    int depth; /* of the jobs that the thread is in */
    block kept[KEPT_BLOCKS];
} own;

char *ndv_take_scratch(int64_t bytes) {
    block spare = {0}, *b = own.depth < KEPT_BLOCKS ? &own.kept[own.depth] : &spare;
    if (!b->data || b->bytes < bytes) {
        ndv_free(b->data);
        b->bytes = max64(bytes, NDV_CACHE_LINE), b->data = ndv_allocate(b->bytes, false);
    }
    own.depth += b->data != NULL;
    return b->data;
}

void ndv_give_back_scratch(char *scratch) {
    if (--own.depth >= KEPT_BLOCKS) ndv_free(scratch);
}

bool ndv_is_in_a_job(void) { return own.depth > 0; }

void ndv_trim_scratch(int64_t spared) {
    for (int i = own.depth; i < KEPT_BLOCKS; i++)
        if (own.kept[i].bytes > spared) ndv_free(own.kept[i].data), own.kept[i] = (block){0};
}
