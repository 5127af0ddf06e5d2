/* Graphs of kernels. A node copies its arguments when it is added, and uses its addresses only when
 * a launch runs, so one whose memory has been freed by then is caught. */
#include <algorithm>
#include <list>
#include <set>
#include <vector>

#include "emulator.h"

struct GraphNode {
    Work work;
    std::vector<const GraphNode *> dependencies;
};

struct Graph {
    int device;
    std::list<GraphNode> nodes; /* the newest first */
};

struct GraphExec {
    int device;
    std::vector<Work> in_order;
};

static bool ignores_edges;
static size_t live_graphs;

EXPORTED void emulator_ignore_edges(bool ignore) { ignores_edges = ignore; }
EXPORTED size_t emulator_live_graphs() { return live_graphs; }

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned) {
    EXCLUSIVELY;
    return live_graphs++, *graph = new Graph{current_device}, cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    EXCLUSIVELY;
    return live_graphs--, delete graph, cudaSuccess;
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *node, cudaGraph_t graph,
                                   const cudaGraphNode_t *dependencies, size_t count,
                                   const cudaKernelNodeParams *launch) {
    for (size_t i = 0; i < count; i++) {
        auto is_it = [&](const GraphNode &other) { return &other == dependencies[i]; };
        if (std::none_of(graph->nodes.begin(), graph->nodes.end(), is_it))
            return cudaErrorInvalidValue;
    }
    const Work work = bind_kernel(*launch);
    if (!work) return cudaErrorInvalidConfiguration;
    graph->nodes.push_front({work, {dependencies, dependencies + (ignores_edges ? 0 : count)}});
    return *node = &graph->nodes.front(), cudaSuccess;
}

static void schedule(const GraphNode *node, std::set<const GraphNode *> &done, GraphExec &exec) {
    if (!done.insert(node).second) return;
    for (const GraphNode *dependency : node->dependencies) schedule(dependency, done, exec);
    exec.in_order.push_back(node->work);
}

/* A later node runs first wherever no edge forbids it. */
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long) {
    EXCLUSIVELY;
    std::set<const GraphNode *> done;
    *exec = new GraphExec{graph->device};
    for (const GraphNode &node : graph->nodes) schedule(&node, done, **exec);
    return live_graphs++, cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
    EXCLUSIVELY;
    return live_graphs--, delete exec, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
    if (exec->device != current_device) return cudaErrorInvalidValue;
    note("graph");
    return enqueue(stream, [in_order = exec->in_order](int device) {
        for (const Work &work : in_order) work(device);
    });
}
