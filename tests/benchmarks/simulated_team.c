/* Stands in for native/cpu/runtime/team.c, to simulate more cores than the machine has.
 *
 * The caller runs each thread's share of a job in turn, and times it. The job is charged the
 * longest of those times and a fixed cost, and the rest of its real time counts as saved. */
#include <string.h>

#include "cpu/runtime/machine.h"
#include "cpu/runtime/team.h"

enum { NANOSECONDS_PER_JOB = 2000 };

NDV_API _Atomic int64_t ndv_nanoseconds_saved;

struct ndv_team {
    char unused;
};

ndv_team *ndv_form_team(void) {
    static ndv_team only;
    return &only;
}

void ndv_disband_team(ndv_team *team) { (void)team; }

static _Atomic int64_t last_job_end;

bool ndv_a_worker_is_awake(void) { return ndv_nanoseconds() - last_job_end < NDV_SPIN_NANOSECONDS; }

void ndv_run_with_team(ndv_team *team, const ndv_job *job, char *scratch) {
    (void)team;
    const int64_t start = ndv_nanoseconds();
    int64_t now = start, longest = 0;
    for (int share = 0; share < job->threads; share++) {
        memset(scratch, 0, sizeof(int64_t));
        const int64_t end = ndv_share_start(job, share + 1), before = now;
        for (int64_t task = ndv_share_start(job, share); task < end; task++)
            job->run(job->context, task, scratch);
        now = ndv_nanoseconds(), longest = max64(longest, now - before);
    }
    last_job_end = now;
    ndv_nanoseconds_saved += now - start - longest - NANOSECONDS_PER_JOB;
}
