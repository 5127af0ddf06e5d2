#include "cpu/runtime/scratch.h"

#include <pthread.h>

typedef struct ndv_scratch_block block;

static pthread_key_t workers_room;

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&workers_room, NULL); }

void ndv_keep_scratch_in(ndv_scratch *room) { pthread_setspecific(workers_room, room); }

static ndv_scratch *own_scratch(void) {
    static _Thread_local ndv_scratch callers_room;
    ndv_scratch *room = pthread_getspecific(workers_room);
    return room ? room : &callers_room;
}

char *ndv_take_scratch(int64_t bytes) {
    ndv_scratch *own = own_scratch();
    block spare = {0}, *b = own->depth < NDV_KEPT_BLOCKS ? &own->kept[own->depth] : &spare;
    if (!b->data || b->bytes < bytes) {
        ndv_free(b->data);
        b->bytes = max64(bytes, NDV_CACHE_LINE), b->data = ndv_try_to_allocate(b->bytes, false);
    }
    own->depth += b->data != NULL;
    return b->data;
}

void ndv_give_back_scratch(char *scratch) {
    if (--own_scratch()->depth >= NDV_KEPT_BLOCKS) ndv_free(scratch);
}

bool ndv_is_in_a_job(void) { return own_scratch()->depth > 0; }

void ndv_trim_scratch(int64_t spared) {
    ndv_scratch *own = own_scratch();
    for (int i = own->depth; i < NDV_KEPT_BLOCKS; i++)
        if (own->kept[i].bytes > spared) ndv_free(own->kept[i].data), own->kept[i] = (block){0};
}
