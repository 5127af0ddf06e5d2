/* Each thread's scratch memory, which it keeps between jobs so as not to meet in the allocator. */
#pragma once

#include "core/base.h"

/* Null if there is no memory. Otherwise the thread is in a job until it gives the memory back. A
 * task may run a job of its own, which gets other memory. */
char *ndv_take_scratch(int64_t bytes);
void ndv_give_back_scratch(char *scratch);

bool ndv_is_in_a_job(void);

/* Frees the blocks that are not in use and are larger than `spared` bytes. */
void ndv_trim_scratch(int64_t spared);
