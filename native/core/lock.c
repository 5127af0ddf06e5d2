/* Readers-writer locks, taken a set at a time.
 *
 * All state is one table of claims, in order of arrival, under one mutex. A request is granted when
 * no claim stands in its way, so there is no lock order to keep and a cycle is a short walk. The
 * table holds ids and never follows a pointer, so a lock may be freed at any time. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "core/base.h"

/* The owner of a write that a fork cut short. Real threads get tokens that are never reused. */
enum { LOST_THREAD = 0 };

typedef struct {
    uint64_t lock, thread;
    const ndv_hold *hold;
    bool write, granted;
    uint64_t visited; /* by which walk */
} claim;

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_key_t thread_exit;
    claim *claims;
    int64_t count, capacity;
    uint64_t last_id; /* of locks, threads and walks alike */
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local uint64_t this_thread;

#define FOR_EACH_CLAIM(c) for (claim *c = table.claims; c != table.claims + table.count; c++)

static void lock_table(void) { pthread_mutex_lock(&table.mutex); }
static void unlock_table(void) { pthread_mutex_unlock(&table.mutex); }

/* A claim that is only queued stands in the way too, or readers would starve writers. */
static bool obstructs(const claim *other, const claim *wanted) {
    return other->lock == wanted->lock && other->thread != wanted->thread &&
           (other->write || wanted->write) && (other->granted || other < wanted);
}

static bool walk(uint64_t from, uint64_t to, bool through_queues, uint64_t mark) {
    FOR_EACH_CLAIM(wanted) {
        if (wanted->thread != from || wanted->granted || wanted->visited == mark) continue;
        wanted->visited = mark;
        FOR_EACH_CLAIM(other) {
            if (!obstructs(other, wanted) || !(other->granted || through_queues)) continue;
            if (other->thread == to || walk(other->thread, to, through_queues, mark)) return true;
        }
    }
    return false;
}

static bool waits_for(uint64_t from, uint64_t to, bool through_queues) {
    return walk(from, to, through_queues, ++table.last_id);
}

/* NDV_OK if the queued request can be granted now, NDV_BUSY if later, an error if never. */
static int assess(const ndv_hold *hold, uint64_t me) {
    bool has_other_claims = false, blocked = false;
    FOR_EACH_CLAIM(c) has_other_claims |= c->thread == me && c->hold != hold;

    FOR_EACH_CLAIM(wanted) {
        if (wanted->hold != hold) continue;
        FOR_EACH_CLAIM(other) {
            if (!obstructs(other, wanted)) continue;
            if (other->thread == LOST_THREAD)
                return ndv_fail(NDV_ERROR_BORROW, "another thread was writing this storage when "
                                                  "the process forked, so it may be half written");
            /* Queueing behind a thread that waits for this one would deadlock needlessly. */
            blocked = blocked || other->granted || !has_other_claims ||
                      !waits_for(other->thread, me, true);
        }
    }
    if (blocked && has_other_claims && waits_for(me, me, false))
        return ndv_fail(NDV_ERROR_DEADLOCK,
                        "deadlock: this thread holds a lock that another is waiting for, and needs "
                        "one of that thread's; take them together in one ndview.locked()");
    return blocked ? NDV_BUSY : NDV_OK;
}

static bool holds_only_read(uint64_t lock, uint64_t me) {
    bool reads = false;
    FOR_EACH_CLAIM(c) {
        if (c->lock != lock || c->thread != me || !c->granted) continue;
        if (c->write) return false;
        reads = true;
    }
    return reads;
}

static int check_writes(ndv_lock *const *locks, const int64_t *written, int64_t count,
                        uint64_t me) {
    for (int64_t i = 0; i < count; i++) {
        if (!locks[i] || !written[i]) continue;
        if (locks[i]->frozen) return ndv_fail(NDV_ERROR_FROZEN, "cannot write to a frozen view");
        if (holds_only_read(locks[i]->id, me))
            return ndv_fail(NDV_ERROR_BORROW, "cannot write to a storage while this thread has "
                                              "borrowed or locked it for reading");
    }
    return NDV_OK;
}

/* Adds the request's claims, unless an earlier call has. */
static int enqueue(const ndv_hold *hold, ndv_lock *const *locks, const int64_t *written,
                   int64_t count, uint64_t me) {
    FOR_EACH_CLAIM(c) if (c->hold == hold) return NDV_OK;
    if (table.count + count > table.capacity) {
        int64_t capacity = 2 * (table.count + count);
        claim *grown = realloc(table.claims, capacity * sizeof(claim));
        if (!grown) return ndv_fail(NDV_ERROR_MEMORY, "cannot grow the table of locks");
        table.claims = grown, table.capacity = capacity;
    }
    for (int64_t i = 0; i < count; i++) {
        if (!locks[i]) continue;
        if (!locks[i]->id) locks[i]->id = ++table.last_id;
        table.claims[table.count++] = (claim){locks[i]->id, me, hold, .write = written[i]};
    }
    return NDV_OK;
}

static void drop_claims(bool (*matches)(const claim *, const void *), const void *key) {
    claim *kept = table.claims;
    FOR_EACH_CLAIM(c) if (!matches(c, key)) *kept++ = *c;
    table.count = kept - table.claims;
    pthread_cond_broadcast(&table.changed);
}

static bool is_of_hold(const claim *c, const void *hold) { return c->hold == hold; }
static bool is_of_thread(const claim *c, const void *token) {
    return c->thread == (uintptr_t)token;
}

static uint64_t identify_thread(void) {
    if (!this_thread) {
        this_thread = ++table.last_id;
        pthread_setspecific(table.thread_exit, (void *)(uintptr_t)this_thread);
    }
    return this_thread;
}

static int attempt(const ndv_hold *hold, ndv_lock *const *locks, const int64_t *written,
                   int64_t count, uint64_t me) {
    NDV_TRY(enqueue(hold, locks, written, count, me));
    NDV_TRY(check_writes(locks, written, count, me));
    return assess(hold, me);
}

static struct timespec seconds_from_now(double seconds) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t nanoseconds = time.tv_nsec + (int64_t)(seconds * 1e9);
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

int ndv_acquire(ndv_hold *hold, ndv_lock *const *locks, const int64_t *written, int64_t count,
                double seconds) {
    lock_table();
    uint64_t me = identify_thread();
    int status = attempt(hold, locks, written, count, me);

    if (status == NDV_BUSY) {
        /* This wait may free a thread to jump the queue. */
        pthread_cond_broadcast(&table.changed);
        struct timespec deadline = seconds_from_now(seconds);
        for (bool expired = false; status == NDV_BUSY && !expired;) {
            expired = pthread_cond_timedwait(&table.changed, &table.mutex, &deadline) == ETIMEDOUT;
            status = attempt(hold, locks, written, count, me);
        }
    }

    if (status == NDV_OK) {
        FOR_EACH_CLAIM(c) c->granted |= c->hold == hold;
        hold->held = true;
    } else if (status != NDV_BUSY) {
        drop_claims(is_of_hold, hold);
    }
    unlock_table();
    return status;
}

void ndv_release(ndv_hold *hold) {
    lock_table();
    drop_claims(is_of_hold, hold);
    hold->held = false;
    unlock_table();
}

static void release_ended_thread(void *token) {
    lock_table();
    drop_claims(is_of_thread, token);
    unlock_table();
}

static void create_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&table.changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

static bool is_void_after_fork(const claim *c, const void *unused) {
    (void)unused;
    return c->thread != this_thread && !(c->write && c->granted);
}

/* The other threads are gone. What they were writing stays claimed for good. */
static void resume_in_child(void) {
    create_condition();
    drop_claims(is_void_after_fork, NULL);
    FOR_EACH_CLAIM(c) if (c->thread != this_thread) c->thread = LOST_THREAD, c->hold = NULL;
    unlock_table();
}

__attribute__((constructor)) static void set_up(void) {
    create_condition();
    pthread_key_create(&table.thread_exit, release_ended_thread);
    pthread_atfork(lock_table, unlock_table, resume_in_child);
}
