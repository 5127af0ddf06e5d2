/* A caller that wants help forms a team. The pool's workers divide evenly among the teams. */
#pragma once

#include "cpu/runtime/pool.h"

/* How long an idle thread spins before it sleeps. That bridges the gaps between the ops of a
 * Python loop, without burning an idle core. */
enum { NDV_SPIN_NANOSECONDS = 100000 };

typedef struct ndv_team ndv_team;

/* Null if there are so many teams already that no worker would be left for this one. */
ndv_team *ndv_form_team(void);
void ndv_disband_team(ndv_team *team);

/* `scratch` is the caller's. The job has at least as many tasks as threads. */
void ndv_run_with_team(ndv_team *team, const ndv_job *job, char *scratch);

bool ndv_a_worker_is_awake(void);

/* Share i of a job is its tasks from ndv_share_start(job, i) up to that of i + 1. */
static inline int64_t ndv_share_start(const ndv_job *job, int share) {
    return ceil_div(job->tasks * share, job->threads);
}
