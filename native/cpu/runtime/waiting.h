/* How a thread of the pool waits: it spins for a while, prefetching if it can, and then sleeps. */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cpu/runtime/machine.h"
#include "cpu/runtime/team.h"

enum {
    SPINS_PER_CLOCK_READ = 64,
    PREFETCHES_PER_SPIN = 8,           /* few, so that a new job is soon noticed */
    MOST_PREFETCHED_BYTES = 256 << 10, /* which stay in any L2 */
};

typedef struct {
    const char *next, *end; /* what is left to prefetch */
    unsigned spins;
    int64_t deadline;
} spinner;

static inline void start_spinning(spinner *s) { s->spins = 0, s->deadline = 0; }

static inline void prefetch_when_idle(spinner *s, ndv_upcoming upcoming, int share) {
    if (share >= upcoming.shares) return;
    s->next = upcoming.data + (int64_t)share * upcoming.share_bytes;
    s->end = s->next + min64(upcoming.share_bytes, MOST_PREFETCHED_BYTES);
}

/* Lets a moment pass. Returns false once it is time to sleep. */
static inline bool spin(spinner *s) {
    if (s->next >= s->end) ndv_relax();
    for (int i = 0; i < PREFETCHES_PER_SPIN && s->next < s->end; i++, s->next += NDV_CACHE_LINE)
        __builtin_prefetch(s->next, 0, 2);
    if (++s->spins % SPINS_PER_CLOCK_READ) return true;
    const int64_t now = ndv_nanoseconds();
    if (!s->deadline) s->deadline = now + NDV_SPIN_NANOSECONDS;
    return now < s->deadline;
}

/* A thread sets its flag, looks once more for what it awaits, and only then sleeps. */
typedef atomic_uint sleep_flag;

static inline void sleep_while_set(sleep_flag *flag) {
    while (*flag) syscall(SYS_futex, flag, FUTEX_WAIT_PRIVATE, true, NULL, NULL, 0);
}

/* Returns whether the thread was asleep. */
static inline bool wake(sleep_flag *flag) {
    if (!*flag || !atomic_exchange(flag, false)) return false;
    syscall(SYS_futex, flag, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    return true;
}
