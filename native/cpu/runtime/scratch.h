/* Each thread's scratch memory, which it keeps between jobs so as not to meet in the allocator. */
#pragma once

#include "core/base.h"

enum { NDV_KEPT_BLOCKS = 2 }; /* for a job, and for one inside its tasks */

typedef struct {
    int depth; /* of the jobs that the thread is in */
    struct ndv_scratch_block {
        char *data;
        int64_t bytes;
    } kept[NDV_KEPT_BLOCKS];
} ndv_scratch;

/* A worker gives room on its stack. It must touch no thread-local variable, not even an error's
 * message: glibc allocates those on first use, and aborts if there is no memory. */
void ndv_keep_scratch_in(ndv_scratch *room);

/* Null, with no message, if there is no memory. Otherwise the thread is in a job until it gives the
 * memory back. A task may run a job of its own, which gets other memory. */
char *ndv_take_scratch(int64_t bytes);
void ndv_give_back_scratch(char *scratch);

bool ndv_is_in_a_job(void);

/* Frees the blocks that are not in use and are larger than `spared` bytes. */
void ndv_trim_scratch(int64_t spared);
