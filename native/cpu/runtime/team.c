/* Shares each team's job among the workers.
 *
 * The owner of a team posts a job in one cache line, starts on it at once, and then waits only for
 * the tasks that others have taken. So a worker that is slow to come costs nothing. A thread's seat
 * in a job names the share of the tasks that it starts on, which keeps data in one core's cache
 * from job to job. After that it takes from the other shares. The owner has seat 0.
 *
 * Each owner needs a core, so with 8 threads and 2 teams, 6 workers run. Each has one team as its
 * home, and is a guest of the others while there is nothing to do there:
 *
 *   worker            0  1  2  3  4  5
 *   seat in team 0    1  4  2  5  3  6      seats 1 to 3 are at home, and 4 to 6 are guests
 *   seat in team 1    4  1  5  2  6  3
 *
 * Nobody signs in to a job. A team numbers its tasks on from one job to the next, as tickets, and a
 * share's counter only ever rises. So a counter needs no resetting, and a worker that comes after
 * a job has ended finds its tickets gone. */
#include "cpu/runtime/team.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "cpu/runtime/scratch.h"
#include "cpu/runtime/waiting.h"

enum {
    MOST_TEAMS = 64,
    CREW = 8, /* neighbouring seats, which report to one counter and help each other first */
    IDLE_SCRATCH_BYTES = 2 << 20, /* the most that a sleeping worker keeps in a block */
    JOB_WORDS = sizeof(ndv_job) / sizeof(int64_t),
};

typedef struct {
    _Alignas(NDV_CACHE_LINE) _Atomic int64_t next_ticket;
} share;

typedef struct {
    _Alignas(
        NDV_CACHE_LINE) _Atomic int64_t finished; /* tasks of this job, by the crew's workers */
    _Atomic int64_t drained; /* the `end` of the last job whose shares here are known to be taken */
} crew;

struct ndv_team {
    /* A sequence lock: `end` is the ticket after the job's last, and 0 while `job` changes. */
    _Alignas(NDV_CACHE_LINE) _Atomic int64_t end;
    _Atomic int64_t job[JOB_WORDS];
    _Alignas(NDV_CACHE_LINE) sleep_flag owner_sleeps;
    _Alignas(NDV_CACHE_LINE) spinner owners_spinner;
    crew crews[NDV_MAX_THREADS / CREW];
    share shares[NDV_MAX_THREADS];
};

static struct {
    _Alignas(NDV_CACHE_LINE) _Atomic uint64_t formed; /* the bit set of the teams in use */
    _Alignas(NDV_CACHE_LINE) atomic_int workers;      /* started so far */
    atomic_bool is_starting_workers;
    sleep_flag sleeps[NDV_MAX_THREADS]; /* by worker */
    ndv_team teams[MOST_TEAMS];
} pool;

/* ---- Taking tasks ---- */

/* One thread's part in one job. */
typedef struct {
    ndv_team *team;
    int64_t end;
    ndv_job job;
    int seat;
    char *scratch;
    /* A worker looks again for its place when the teams change, or its home posts a job. */
    uint64_t formed;
    const ndv_team *home; /* null for the owner */
    int64_t home_end;
} visit;

static void post_job(ndv_team *team, const ndv_job *job, int64_t end) {
    int64_t words[JOB_WORDS];
    memcpy(words, job, sizeof words);
    atomic_store_explicit(&team->end, 0, memory_order_relaxed);
    for (int i = 0; i < JOB_WORDS; i++)
        atomic_store_explicit(&team->job[i], words[i], memory_order_release);
    team->end = end;
}

/* Copies the job that `end` belongs to, unless another has replaced it. */
static bool read_job(const ndv_team *team, int64_t end, ndv_job *job) {
    int64_t words[JOB_WORDS];
    for (int i = 0; i < JOB_WORDS; i++) words[i] = team->job[i];
    memcpy(job, words, sizeof words);
    return end != 0 && team->end == end;
}

static bool is_called_away(const visit *v) {
    return v->home && (pool.formed != v->formed || v->home->end != v->home_end);
}

/* Runs the tasks that are left of a share, and returns how many that was. */
static int64_t run_share(const visit *v, int index) {
    _Atomic int64_t *next = &v->team->shares[index].next_ticket;
    const int64_t base = v->end - v->job.tasks, first = base + ndv_share_start(&v->job, index);
    const int64_t end = base + ndv_share_start(&v->job, index + 1);
    int64_t count = 0;
    for (int64_t seen = *next; seen < end && !is_called_away(v);) {
        const int64_t ticket = max64(seen, first);
        if (!atomic_compare_exchange_strong(next, &seen, ticket + 1)) continue;
        v->job.run(v->job.context, ticket - base, v->scratch);
        count++, seen = ticket + 1;
    }
    return count;
}

static int count_crews(const ndv_job *job) { return (int)ceil_div(job->threads, CREW); }

/* Takes tasks until none is left, and returns false if it is called away first. */
static bool run_tasks(const visit *v) {
    const int crews = count_crews(&v->job), own = v->seat / CREW;
    for (int c = 0; c < crews; c++) {
        const int index = (own + c) % crews, first = index * CREW;
        const int seats = (int)min64(CREW, v->job.threads - first);
        crew *helped = &v->team->crews[index];
        if (c > 0 && helped->drained == v->end) continue;
        for (int s = 0; s < seats; s++) {
            const int64_t count = run_share(v, first + (v->seat % CREW + s) % seats);
            if (count > 0) v->team->crews[own].finished += count;
            if (count > 0) wake(&v->team->owner_sleeps);
            if (is_called_away(v)) return false;
        }
        if (crews > 1 && helped->drained < v->end) helped->drained = v->end;
    }
    return true;
}

/* ---- Seats ---- */

typedef struct {
    uint64_t formed;
    int teams, workers; /* that have a core */
    int seats_per_turn; /* a worker visits its home on turn 0, and then each other team */
} seating;

static seating current_seating(void) {
    const uint64_t formed = pool.formed;
    const int teams = __builtin_popcountll(formed), workers = ndv_get_num_threads() - teams;
    return (seating){formed, teams, workers, teams ? (int)ceil_div(workers, teams) : 0};
}

/* The rank-th of the teams that are in use. */
static ndv_team *team_at(const seating *s, int rank) {
    uint64_t formed = s->formed;
    while (rank-- > 0) formed &= formed - 1;
    return &pool.teams[__builtin_ctzll(formed)];
}

static uint64_t bit_of(const ndv_team *team) { return UINT64_C(1) << (team - pool.teams); }

static void start_workers(int wanted);

/* Wakes up to `count` of the workers with a seat in a team's job. Each wakes two more. */
static void wake_workers(const ndv_team *team, int threads, int count) {
    const seating s = current_seating();
    const int rank = __builtin_popcountll(s.formed & (bit_of(team) - 1));
    start_workers((int)min64(s.workers, s.teams * (threads - 1)));
    for (int turn = 0; turn < s.teams; turn++) {
        int seat = 1 + turn * s.seats_per_turn, worker = (rank + turn) % s.teams;
        for (; seat < threads && worker < s.workers; seat++, worker += s.teams)
            if (wake(&pool.sleeps[worker]) && --count == 0) return;
    }
}

/* ---- Workers ---- */

typedef struct {
    int number;
    bool has_slept;             /* since its last job */
    int64_t served[MOST_TEAMS]; /* the `end` of the last job in which it found nothing more to do */
    const ndv_team *scratch_team; /* with `scratch_end`, the job that last used its scratch */
    int64_t scratch_end;
    ndv_scratch scratch;
    spinner spinner;
} worker;

/* Finds a job that has a seat for the worker and may have tasks left. */
static bool find_job(worker *self, visit *v) {
    const seating s = current_seating();
    for (int turn = 0; turn < s.teams && self->number < s.workers; turn++) {
        v->team = team_at(&s, (self->number + s.teams - turn) % s.teams), v->end = v->team->end;
        if (turn == 0) v->formed = s.formed, v->home = v->team, v->home_end = v->end;
        v->seat = 1 + turn * s.seats_per_turn + self->number / s.teams;
        if (v->end != self->served[v->team - pool.teams] && read_job(v->team, v->end, &v->job) &&
            v->seat < v->job.threads)
            return true;
    }
    return false;
}

static void await_job(worker *self, visit *v) {
    sleep_flag *flag = &pool.sleeps[self->number];
    for (start_spinning(&self->spinner); !find_job(self, v);) {
        if (spin(&self->spinner)) continue;
        ndv_trim_scratch(IDLE_SCRATCH_BYTES);
        self->has_slept = true, self->scratch_team = NULL;
        *flag = true;
        if (find_job(self, v)) *flag = false;
        sleep_while_set(flag);
        start_spinning(&self->spinner);
    }
}

/* With no memory for scratch, a worker leaves the job to the others. */
static void serve(worker *self, visit *v) {
    if (self->has_slept) wake_workers(v->team, v->job.threads, 2);
    self->has_slept = false;
    prefetch_when_idle(&self->spinner, v->job.upcoming, v->seat);
    bool is_over = true;
    if ((v->scratch = ndv_take_scratch(v->job.scratch_bytes))) {
        if (self->scratch_team != v->team || self->scratch_end != v->end)
            memset(v->scratch, 0, sizeof(int64_t));
        is_over = run_tasks(v);
        ndv_give_back_scratch(v->scratch);
    }
    self->scratch_team = v->team, self->scratch_end = v->end;
    if (is_over) self->served[v->team - pool.teams] = v->end;
}

static void *worker_main(void *number) {
    worker self = {(int)(intptr_t)number};
    ndv_keep_scratch_in(&self.scratch);
    ndv_enter_default_fp_mode();
    pthread_setname_np(pthread_self(), "ndview");
    for (visit v;;) await_job(&self, &v), serve(&self, &v);
    return NULL;
}

/* If the system refuses a thread, jobs do without it. */
static void start_workers(int wanted) {
    if (pool.workers >= wanted || atomic_exchange(&pool.is_starting_workers, true)) return;
    /* Signals must reach the application's threads, so workers inherit a full mask. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.workers < wanted; pool.workers++) {
        if (pthread_create(&thread, NULL, worker_main, (void *)(intptr_t)pool.workers)) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pool.is_starting_workers = false;
}

bool ndv_a_worker_is_awake(void) { return pool.workers > 0 && !pool.sleeps[0]; }

/* ---- Owners ---- */

ndv_team *ndv_form_team(void) {
    for (uint64_t formed = pool.formed; ~formed;) {
        ndv_team *team = &pool.teams[__builtin_ctzll(~formed)];
        if (atomic_compare_exchange_weak(&pool.formed, &formed, formed | bit_of(team))) return team;
    }
    return NULL;
}

/* The owner's core is free now, and the seats have moved, so other jobs may need workers woken. */
void ndv_disband_team(ndv_team *team) {
    for (uint64_t others = pool.formed &= ~bit_of(team); others; others &= others - 1) {
        const ndv_team *other = &pool.teams[__builtin_ctzll(others)];
        ndv_job job;
        if (read_job(other, other->end, &job)) wake_workers(other, job.threads, 1);
    }
}

static bool is_finished(const ndv_team *team, const ndv_job *job) {
    int64_t finished = 0;
    for (int c = 0; c < count_crews(job); c++) finished += team->crews[c].finished;
    return finished == job->tasks;
}

static void await_tasks(ndv_team *team, const ndv_job *job) {
    for (start_spinning(&team->owners_spinner); !is_finished(team, job);) {
        if (spin(&team->owners_spinner)) continue;
        team->owner_sleeps = true;
        if (is_finished(team, job)) team->owner_sleeps = false;
        sleep_while_set(&team->owner_sleeps);
    }
    for (int c = 0; c < count_crews(job); c++)
        atomic_store_explicit(&team->crews[c].finished, 0, memory_order_relaxed);
}

void ndv_run_with_team(ndv_team *team, const ndv_job *job, char *scratch) {
    const visit v = {team, team->end + job->tasks, *job, .scratch = scratch};
    post_job(team, job, v.end);
    wake_workers(team, job->threads, 1);
    memset(scratch, 0, sizeof(int64_t));
    prefetch_when_idle(&team->owners_spinner, job->upcoming, 0);
    run_tasks(&v);
    await_tasks(team, job);
}

/* A forked child has none of the other threads; it starts its own when it needs them. */
static void forget_other_threads(void) {
    for (; pool.formed; pool.formed &= pool.formed - 1)
        memset(&pool.teams[__builtin_ctzll(pool.formed)], 0, sizeof(ndv_team));
    memset(pool.sleeps, 0, sizeof pool.sleeps);
    pool.workers = 0;
    pool.is_starting_workers = false;
}

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(NULL, NULL, forget_other_threads);
}
