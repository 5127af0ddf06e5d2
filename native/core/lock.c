/* Readers-writer locks, taken a set at a time.
 *
 * A thread makes a request, which has one claim for each lock that it wants. A request is granted
 * whole, when no other thread's claim stands in its way, so there is no lock order to keep. All
 * requests are in one table under one mutex, which lets a waiting thread see a deadlock.
 *
 * The table knows a lock only by its id, and a hold only by its address, and follows no pointer to
 * either. So they may be freed at any time. Both are found by hashing, so the cost of a request
 * does not depend on how many other locks are held. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <time.h>

#include "core/base.h"

/* The owner of the writes that a fork cut short. Real threads get tokens that are never reused. */
enum { LOST_THREAD = 0 };

/* Enough for ordinary ops. More are allocated only while a large set of locks is held. */
enum { FEW_BUCKETS = 64 };

/* Every request has room for this many claims, so that the last one freed suits the next op. */
enum { FEW_CLAIMS = 8 };

typedef struct request request;

typedef struct claim {
    LIST_ENTRY(claim) in_bucket;
    uint64_t lock;
    request *request;
    bool write;
} claim;

struct request {
    LIST_ENTRY(request) in_list, in_bucket;
    const ndv_hold *hold;
    uint64_t thread;
    uint64_t arrival; /* earlier requests have lower numbers */
    bool granted;
    bool is_small;          /* it has room for just FEW_CLAIMS */
    uint64_t visited;       /* by which search of waits_for */
    request *next_to_visit; /* in that search */
    int64_t count;
    claim claims[];
};

typedef LIST_HEAD(, request) request_list;

typedef struct {
    LIST_HEAD(, claim) claims; /* by lock */
    request_list requests;     /* by hold */
} bucket;

static bucket few_buckets[FEW_BUCKETS];

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_key_t thread_exit;
    request_list waiting, granted;
    request *spare; /* saves most ops a malloc and a free */
    bucket *buckets;
    int64_t bucket_count; /* a power of two */
    int64_t entries;      /* the requests and their claims */
    uint64_t last_id;     /* of locks, threads, arrivals and searches alike */
} table = {PTHREAD_MUTEX_INITIALIZER, .buckets = few_buckets, .bucket_count = FEW_BUCKETS};

static _Thread_local uint64_t this_thread;

static void lock_table(void) { pthread_mutex_lock(&table.mutex); }
static void unlock_table(void) { pthread_mutex_unlock(&table.mutex); }

/* Fibonacci hashing: the top bits of the key times 2^64 over the golden ratio. */
static bucket *bucket_of(uint64_t key) {
    return &table.buckets[key * 0x9E3779B97F4A7C15 >> (64 - __builtin_ctzll(table.bucket_count))];
}

#define FOR_EACH_REQUEST(r, list) for (request *r = LIST_FIRST(list); r; r = LIST_NEXT(r, in_list))
#define FOR_EACH_CLAIM_OF(c, r) for (claim *c = (r)->claims; c != (r)->claims + (r)->count; c++)
#define FOR_EACH_CLAIM_ON(c, id)                                                                   \
    for (claim *c = LIST_FIRST(&bucket_of(id)->claims); c; c = LIST_NEXT(c, in_bucket))            \
        if (c->lock == (id))

/* ---- Keeping the table ---- */

static request *request_of(const ndv_hold *hold) {
    request *r = LIST_FIRST(&bucket_of((uintptr_t)hold)->requests);
    while (r && r->hold != hold) r = LIST_NEXT(r, in_bucket);
    return r;
}

static void add_to_buckets(request *r) {
    LIST_INSERT_HEAD(&bucket_of((uintptr_t)r->hold)->requests, r, in_bucket);
    FOR_EACH_CLAIM_OF (c, r) LIST_INSERT_HEAD(&bucket_of(c->lock)->claims, c, in_bucket);
}

/* Moves everything to about one bucket for each entry. If memory is short the old buckets stay, and
 * are only slower. */
static void resize_buckets(int64_t entries) {
    int64_t count = FEW_BUCKETS;
    while (count < entries) count *= 2;
    if (count == table.bucket_count) return;
    bucket *buckets = count == FEW_BUCKETS ? few_buckets : malloc(count * sizeof *buckets);
    if (!buckets) return;
    for (int64_t i = 0; i < count; i++) buckets[i] = (bucket){0};
    if (table.buckets != few_buckets) free(table.buckets);
    table.buckets = buckets, table.bucket_count = count;
    FOR_EACH_REQUEST (r, &table.waiting) add_to_buckets(r);
    FOR_EACH_REQUEST (r, &table.granted) add_to_buckets(r);
}

/* A lock may be named many times, by views of one storage, but it gets a single claim. */
static void add_claim(request *r, ndv_lock *lock, bool write) {
    if (!lock->id) lock->id = ++table.last_id;
    FOR_EACH_CLAIM_ON (c, lock->id) {
        if (c->request != r) continue;
        c->write |= write;
        return;
    }
    claim *c = &r->claims[r->count++];
    *c = (claim){.lock = lock->id, .request = r, .write = write};
    LIST_INSERT_HEAD(&bucket_of(c->lock)->claims, c, in_bucket);
}

static request *allocate_request(int64_t claims) {
    if (claims > FEW_CLAIMS || !table.spare)
        return malloc(sizeof(request) + max64(claims, FEW_CLAIMS) * sizeof(claim));
    request *r = table.spare;
    table.spare = NULL;
    return r;
}

static void free_request(request *r) {
    if (!r->is_small || table.spare)
        free(r);
    else
        table.spare = r;
}

/* Null if memory is short. */
static request *add_request(const ndv_hold *hold, ndv_lock *const *locks, const int64_t *written,
                            int64_t count, uint64_t thread) {
    int64_t claims = 0;
    for (int64_t i = 0; i < count; i++) claims += locks[i] != NULL;
    request *r = allocate_request(claims);
    if (!r) return NULL;
    if (table.entries + claims > table.bucket_count) resize_buckets(table.entries + claims);
    r->hold = hold, r->thread = thread, r->arrival = ++table.last_id;
    r->granted = false, r->is_small = claims <= FEW_CLAIMS, r->visited = 0, r->count = 0;
    LIST_INSERT_HEAD(&table.waiting, r, in_list);
    add_to_buckets(r);
    for (int64_t i = 0; i < count; i++)
        if (locks[i]) add_claim(r, locks[i], written[i]);
    table.entries += 1 + r->count;
    return r;
}

static void drop_request(request *r) {
    FOR_EACH_CLAIM_OF (c, r) LIST_REMOVE(c, in_bucket);
    LIST_REMOVE(r, in_bucket);
    LIST_REMOVE(r, in_list);
    table.entries -= 1 + r->count;
    free_request(r);
    if (table.entries == 0 && table.buckets != few_buckets) resize_buckets(0);
    pthread_cond_broadcast(&table.changed);
}

/* ---- Deciding a request ---- */

/* Whether `wanted` must wait for `other`, a claim on the same lock. An earlier claim that is itself
 * waiting counts too, or a stream of readers would starve a writer. A lost thread's reads do not.
 */
static bool obstructs(const claim *other, const claim *wanted) {
    const request *theirs = other->request, *ours = wanted->request;
    const bool conflicts = other->write || (wanted->write && theirs->thread != LOST_THREAD);
    return conflicts && theirs->thread != ours->thread &&
           (theirs->granted || theirs->arrival < ours->arrival);
}

static void visit_requests_of(uint64_t thread, uint64_t search, request **to_visit) {
    FOR_EACH_REQUEST (r, &table.waiting) {
        if (r->thread != thread || r->visited == search) continue;
        r->visited = search, r->next_to_visit = *to_visit;
        *to_visit = r;
    }
}

/* Whether thread `from` waits for thread `to`, directly or by way of others. It follows granted
 * claims, and with `through_queues` also those that are only ahead in the queue. */
static bool waits_for(uint64_t from, uint64_t to, bool through_queues) {
    const uint64_t search = ++table.last_id;
    request *to_visit = NULL;
    visit_requests_of(from, search, &to_visit);
    while (to_visit) {
        request *r = to_visit;
        to_visit = r->next_to_visit;
        FOR_EACH_CLAIM_OF (wanted, r) {
            FOR_EACH_CLAIM_ON (other, wanted->lock) {
                if (!obstructs(other, wanted) || !(other->request->granted || through_queues))
                    continue;
                if (other->request->thread == to) return true;
                visit_requests_of(other->request->thread, search, &to_visit);
            }
        }
    }
    return false;
}

static bool has_other_claims(const request *ours) {
    const request_list *lists[] = {&table.granted, &table.waiting};
    for (int i = 0; i < NDV_LENGTH(lists); i++) {
        FOR_EACH_REQUEST (r, lists[i]) {
            if (r->thread == ours->thread && r != ours && r->count > 0) return true;
        }
    }
    return false;
}

/* Say this thread reads a lock, another waits to write it, and this thread asks to read it again.
 * If it queued behind the writer, each would wait for the other. So it goes ahead. */
static bool may_overtake(const request *ours, const request *theirs) {
    return !theirs->granted && has_other_claims(ours) &&
           waits_for(theirs->thread, ours->thread, true);
}

/* NDV_OK if the request can be granted now, NDV_BUSY if later, and an error if never. */
static int assess(request *ours) {
    bool blocked = false;
    const request *overtaken = NULL; /* the latest, which may be met again on many locks */
    FOR_EACH_CLAIM_OF (wanted, ours) {
        FOR_EACH_CLAIM_ON (other, wanted->lock) {
            if (!obstructs(other, wanted)) continue;
            if (other->request->thread == LOST_THREAD)
                return ndv_fail(NDV_ERROR_BORROW, "another thread was writing this storage when "
                                                  "the process forked, so it may be half written");
            if (blocked || other->request == overtaken) continue;
            if (may_overtake(ours, other->request))
                overtaken = other->request;
            else
                blocked = true;
        }
    }
    if (blocked && has_other_claims(ours) && waits_for(ours->thread, ours->thread, false))
        return ndv_fail(NDV_ERROR_DEADLOCK,
                        "deadlock: this thread holds a lock that another is waiting for, and needs "
                        "one of that thread's; take them together in one ndview.locked()");
    return blocked ? NDV_BUSY : NDV_OK;
}

static bool holds_only_read(uint64_t lock, uint64_t thread) {
    bool reads = false;
    FOR_EACH_CLAIM_ON (c, lock) {
        if (c->request->thread != thread || !c->request->granted) continue;
        if (c->write) return false;
        reads = true;
    }
    return reads;
}

static int check_writes(ndv_lock *const *locks, const int64_t *written, int64_t count,
                        uint64_t thread) {
    for (int64_t i = 0; i < count; i++) {
        if (!locks[i] || !written[i]) continue;
        if (locks[i]->frozen) return ndv_fail(NDV_ERROR_FROZEN, "cannot write to a frozen view");
        if (holds_only_read(locks[i]->id, thread))
            return ndv_fail(NDV_ERROR_BORROW, "cannot write to a storage while this thread has "
                                              "borrowed or locked it for reading");
    }
    return NDV_OK;
}

static uint64_t identify_thread(void) {
    if (!this_thread) {
        this_thread = ++table.last_id;
        pthread_setspecific(table.thread_exit, (void *)(uintptr_t)this_thread);
    }
    return this_thread;
}

/* Queues the hold's request unless it has one, and then grants it, refuses it or leaves it waiting.
 * The request is looked up each time, since another thread may have released it meanwhile. */
static int attempt(ndv_hold *hold, ndv_lock *const *locks, const int64_t *written, int64_t count) {
    const uint64_t me = identify_thread();
    request *r = request_of(hold);
    if (!r) r = add_request(hold, locks, written, count, me);
    if (!r) return ndv_fail(NDV_ERROR_MEMORY, "cannot grow the table of locks");

    int status = check_writes(locks, written, count, me);
    if (status == NDV_OK) status = assess(r);
    if (status == NDV_OK) {
        LIST_REMOVE(r, in_list);
        LIST_INSERT_HEAD(&table.granted, r, in_list);
        r->granted = true, hold->held = true;
    } else if (status != NDV_BUSY) {
        drop_request(r);
    }
    return status;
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
    int status = attempt(hold, locks, written, count);
    if (status == NDV_BUSY) {
        /* Now that this thread waits, another may be allowed to overtake it. */
        pthread_cond_broadcast(&table.changed);
        struct timespec deadline = seconds_from_now(seconds);
        for (bool expired = false; status == NDV_BUSY && !expired;) {
            expired = pthread_cond_timedwait(&table.changed, &table.mutex, &deadline) == ETIMEDOUT;
            status = attempt(hold, locks, written, count);
        }
    }
    unlock_table();
    return status;
}

void ndv_release(ndv_hold *hold) {
    lock_table();
    request *r = request_of(hold);
    if (r) drop_request(r);
    hold->held = false;
    unlock_table();
}

/* ---- Threads that end, and forks ---- */

static void drop_requests_of(uint64_t thread, request_list *list) {
    for (request *r = LIST_FIRST(list), *next; r; r = next) {
        next = LIST_NEXT(r, in_list);
        if (r->thread == thread) drop_request(r);
    }
}

static void release_ended_thread(void *token) {
    lock_table();
    drop_requests_of((uintptr_t)token, &table.waiting);
    drop_requests_of((uintptr_t)token, &table.granted);
    unlock_table();
}

static void create_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&table.changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* The other threads do not exist in the child. What they were writing stays claimed for good, with
 * no hold that could release it. */
static void resume_in_child(void) {
    create_condition();
    FOR_EACH_REQUEST (r, &table.waiting) {
        if (r->thread != this_thread) r->thread = LOST_THREAD;
    }
    drop_requests_of(LOST_THREAD, &table.waiting);
    FOR_EACH_REQUEST (r, &table.granted) {
        if (r->thread != this_thread) r->thread = LOST_THREAD, r->hold = NULL;
    }
    unlock_table();
}

__attribute__((constructor)) static void set_up(void) {
    create_condition();
    pthread_key_create(&table.thread_exit, release_ended_thread);
    pthread_atfork(lock_table, unlock_table, resume_in_child);
}
