/* Host memory. Faulting in fresh pages costs more than most ops that fill them, so freed blocks are
 * kept for reuse, and large ones ask for huge pages.
 *
 * Sizes are rounded up to a class, so that a block suits later requests of about the same size.
 * When the cache is over its cap, the blocks that were freed longest ago go back to the system. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#include "core/base.h"

enum {
    CACHE_CAP = 256 << 20, /* bytes of freed blocks; a larger block is never kept */
    HUGE_PAGE = 2 << 20,
    MAPPED_FROM = 128 << 10, /* smaller blocks come from malloc */
    ALONE_FROM = 8 << 20,    /* smaller blocks share an arena, and so its huge pages */
    ARENA_BYTES = 32 << 20,
    SMALLEST_SHIFT = 8,       /* the classes start just above 2^8 bytes */
    CLASSES_PER_DOUBLING = 8, /* wastes at most an eighth */
    LARGEST_SHIFT = 56,       /* and end past any address space */
    CLASS_COUNT = (LARGEST_SHIFT - SMALLEST_SHIFT + 1) * CLASSES_PER_DOUBLING,
};

typedef struct block {
    LIST_ENTRY(block) by_class;
    TAILQ_ENTRY(block) by_age;
    int64_t bytes; /* this header included */
    int size_class;
    _Alignas(NDV_CACHE_LINE) char data[];
} block;

static struct {
    pthread_mutex_t mutex;
    LIST_HEAD(, block) classes[CLASS_COUNT]; /* newest first, as it is likeliest to be in cache */
    TAILQ_HEAD(, block) oldest_first;
    int64_t bytes;
    char *arena; /* the part of the latest arena that no block has taken yet */
    int64_t arena_bytes;
} cache = {PTHREAD_MUTEX_INITIALIZER, .oldest_first = TAILQ_HEAD_INITIALIZER(cache.oldest_first)};

static void lock_cache(void) { pthread_mutex_lock(&cache.mutex); }
static void unlock_cache(void) { pthread_mutex_unlock(&cache.mutex); }

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(lock_cache, unlock_cache, unlock_cache);
}

/* Rounds `bytes` up to the size of its class, and returns the class. From 1024 to 2048 the classes
 * are 128 bytes apart, so 1100 becomes 1152. */
static int classify(int64_t *bytes) {
    int64_t last = max64(*bytes - 1, 1 << SMALLEST_SHIFT);
    int shift = 63 - __builtin_clzll(last);
    int step_shift = shift - __builtin_ctz(CLASSES_PER_DOUBLING);
    int64_t steps = last >> step_shift;
    *bytes = (steps + 1) << step_shift;
    return (shift - SMALLEST_SHIFT - 1) * CLASSES_PER_DOUBLING + (int)steps;
}

/* Huge pages need an aligned address, so the mapping is made too long and then trimmed. */
static char *map_huge_pages(int64_t bytes) {
    char *mapped =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;

    int64_t head = -(uintptr_t)mapped % HUGE_PAGE;
    if (head) munmap(mapped, head);
    munmap(mapped + head + bytes, HUGE_PAGE - head);
    madvise(mapped + head, bytes, MADV_HUGEPAGE);
    return mapped + head;
}

/* Most of a small model's matrices are smaller than a huge page, and on small pages they are read
 * far more slowly. So such blocks lie side by side. Each is still unmapped by itself. */
static char *take_from_arena(int64_t bytes) {
    lock_cache();
    if (cache.arena_bytes < bytes) {
        if (cache.arena_bytes) munmap(cache.arena, cache.arena_bytes);
        cache.arena = map_huge_pages(ARENA_BYTES);
        cache.arena_bytes = cache.arena ? ARENA_BYTES : 0;
    }
    char *taken = cache.arena;
    if (taken) cache.arena += bytes, cache.arena_bytes -= bytes;
    unlock_cache();
    return taken;
}

static block *create(int64_t capacity, int size_class) {
    int64_t bytes = round_up(sizeof(block) + capacity, NDV_CACHE_LINE);
    if (bytes >= MAPPED_FROM) bytes = round_up(bytes, getpagesize());
    block *b = bytes < MAPPED_FROM  ? aligned_alloc(NDV_CACHE_LINE, bytes)
               : bytes < ALONE_FROM ? (void *)take_from_arena(bytes)
                                    : (void *)map_huge_pages(bytes);
    if (b) *b = (block){.bytes = bytes, .size_class = size_class};
    return b;
}

static void destroy(block *b) {
    if (b->bytes >= MAPPED_FROM)
        munmap(b, b->bytes);
    else
        free(b);
}

static void uncache(block *b) {
    LIST_REMOVE(b, by_class);
    TAILQ_REMOVE(&cache.oldest_first, b, by_age);
    cache.bytes -= b->bytes;
}

/* Frees the oldest blocks until at most `limit` bytes are cached. It is called with the cache
 * locked, and leaves it unlocked. Unmapping is slow, so it lets go of the lock for that. */
static void shrink_and_unlock(int64_t limit) {
    while (cache.bytes > limit) {
        block *oldest = TAILQ_FIRST(&cache.oldest_first);
        uncache(oldest);
        unlock_cache();
        destroy(oldest);
        lock_cache();
    }
    unlock_cache();
}

static block *reuse(int size_class) {
    lock_cache();
    block *b = LIST_FIRST(&cache.classes[size_class]);
    if (b) uncache(b);
    unlock_cache();
    return b;
}

char *ndv_try_to_allocate(int64_t bytes, bool zeroed) {
    if (bytes < 0 || bytes > INT64_C(1) << LARGEST_SHIFT) return NULL;
    int64_t capacity = bytes;
    int size_class = classify(&capacity);

    /* Fresh pages are zero already, and cost nothing until they are touched. */
    bool wants_fresh_pages = zeroed && bytes >= HUGE_PAGE;
    block *b = wants_fresh_pages ? NULL : reuse(size_class);
    if (!b) b = create(capacity, size_class);
    if (!b) {
        lock_cache();
        shrink_and_unlock(0);
        b = create(capacity, size_class);
    }
    if (!b) return NULL;
    if (zeroed && !wants_fresh_pages) memset(b->data, 0, bytes);
    return b->data;
}

char *ndv_allocate(int64_t bytes, int zeroed) {
    char *data = ndv_try_to_allocate(bytes, zeroed);
    if (!data) ndv_fail(NDV_ERROR_MEMORY, "cannot allocate %lld bytes", (long long)bytes);
    return data;
}

void ndv_free(void *data) {
    if (!data) return;
    block *b = (block *)((char *)data - offsetof(block, data));
    if (b->bytes > CACHE_CAP) {
        destroy(b);
        return;
    }
    lock_cache();
    LIST_INSERT_HEAD(&cache.classes[b->size_class], b, by_class);
    TAILQ_INSERT_TAIL(&cache.oldest_first, b, by_age);
    cache.bytes += b->bytes;
    shrink_and_unlock(CACHE_CAP);
}

int64_t ndv_cached_bytes(void) {
    lock_cache();
    int64_t bytes = cache.bytes;
    unlock_cache();
    return bytes;
}
