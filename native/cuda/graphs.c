/* Replays scripts as CUDA graphs, so that a compiled step costs the host one launch.
 *
 * A graph holds addresses, which may differ from call to call. So it is found by the words of its
 * script, and can never be stale. In a loop, the pool hands out the same addresses again:
 *
 *   the first run of a script    launches each kernel, and measures their scratch
 *   the next                     takes that scratch as one block, and launches each kernel
 *   a run that gets that block   makes a graph if there is none, and launches it
 *
 * A graph owns no memory. It is built node by node, as capturing a stream would make another
 * thread's wait for the device fail. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/runtime.h"

enum { LEAST_INSTRUCTIONS = 4 }; /* launching a graph costs about as much as three kernels */
enum { MOST_KEPT = 64, SCRATCH_ALIGNMENT = 256 };

typedef struct replay {
    struct replay *next;
    const ndv_gpu_facts *device;
    int64_t scratch_bytes;
    void *scratch;         /* where the last run had it */
    cudaGraphExec_t graph; /* for that scratch, or null */
    int64_t length, words[];
} replay;

/* The last used comes first. A thread takes a replay out while it uses it. */
static struct {
    pthread_mutex_t mutex;
    replay *first;
} kept = {PTHREAD_MUTEX_INITIALIZER};

static bool matches(const replay *r, const ndv_script *script, const ndv_queue *queue) {
    return r->device == queue->facts && r->length == script->length &&
           memcmp(r->words, script->words, r->length * sizeof *r->words) == 0;
}

static replay *take_out(const ndv_script *script, const ndv_queue *queue) {
    pthread_mutex_lock(&kept.mutex);
    replay **link = &kept.first;
    while (*link && !matches(*link, script, queue)) link = &(*link)->next;
    replay *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&kept.mutex);
    return found;
}

/* CUDA lets a launch that is already queued finish. */
static void drop_graph(replay *r) {
    if (r->graph) cudaGraphExecDestroy(r->graph);
    r->graph = NULL;
}

/* Adds `latest`, unless it is null, and destroys all after the first `most`. */
static void keep(replay *latest, int most) {
    pthread_mutex_lock(&kept.mutex);
    if (latest) latest->next = kept.first, kept.first = latest;
    replay **link = &kept.first;
    while (*link && most-- > 0) link = &(*link)->next;
    replay *excess = *link;
    *link = NULL;
    pthread_mutex_unlock(&kept.mutex);
    for (replay *next; excess; excess = next) next = excess->next, drop_graph(excess), free(excess);
}

void ndv_gpu_forget_graphs(void) { keep(NULL, 0); }

void *ndv_gpu_planned_scratch(const ndv_queue *queue, int64_t bytes) {
    ndv_plan *plan = queue->plan;
    if (!plan) return NULL;
    const int64_t offset = plan->used;
    plan->used += round_up(max64(bytes, 1), SCRATCH_ALIGNMENT);
    plan->most_used = max64(plan->most_used, plan->used);
    return plan->used <= plan->scratch_bytes ? plan->scratch + offset : NULL;
}

static int run_first(const ndv_script *script, const ndv_queue *queue) {
    NDV_TRY(ndv_gpu_drive_script(script, queue));
    const size_t bytes = script->length * sizeof *script->words;
    replay *r = queue->plan->needs_stream ? NULL : malloc(sizeof *r + bytes);
    if (!r) return NDV_OK;
    *r = (replay){
        .device = queue->facts, .scratch_bytes = queue->plan->most_used, .length = script->length};
    memcpy(r->words, script->words, bytes);
    keep(r, MOST_KEPT);
    return NDV_OK;
}

static int make_graph(replay *r, const ndv_script *script, const ndv_queue *queue) {
    ndv_plan *plan = queue->plan;
    cudaGraphExec_t made;
    CUDA_TRY(cudaGraphCreate(&plan->graph, 0), "making a graph");
    int status = ndv_gpu_drive_script(script, queue);
    if (status == NDV_OK)
        status = ndv_gpu_check(cudaGraphInstantiate(&made, plan->graph, 0), "making a graph");
    if (status == NDV_OK) r->graph = made;
    cudaGraphDestroy(plan->graph);
    return status;
}

static int run_again(replay *r, const ndv_script *script, const ndv_queue *queue) {
    if (r->scratch != queue->plan->scratch) {
        drop_graph(r), r->scratch = queue->plan->scratch;
        return ndv_gpu_drive_script(script, queue);
    }
    if (!r->graph) NDV_TRY(make_graph(r, script, queue));
    return ndv_gpu_check(cudaGraphLaunch(r->graph, queue->stream), "launching a graph");
}

int ndv_gpu_replay(const ndv_script *script, ndv_queue queue) {
    if (script->instructions < LEAST_INSTRUCTIONS) return ndv_gpu_drive_script(script, &queue);
    ndv_plan plan = {0};
    queue.plan = &plan;
    replay *r = take_out(script, &queue);
    if (!r) return run_first(script, &queue);

    int status = NDV_OK;
    plan.scratch_bytes = r->scratch_bytes;
    if (plan.scratch_bytes > 0)
        status = ndv_gpu_malloc((void **)&plan.scratch, plan.scratch_bytes, queue.stream);
    if (status == NDV_OK) status = run_again(r, script, &queue);
    ndv_gpu_free(plan.scratch, queue.stream);
    keep(r, MOST_KEPT);
    return status;
}
