/* Top-k, with a block for each line.
 *
 * The block builds a threshold from its highest bit down, keeping each bit if at least k entries
 * still pass. It then collects the k entries that do, and sorts them. An entry is a sort key and a
 * place, so no two are equal, and of equal values the earlier comes first. */
#include "cuda/thread_group.cuh"

enum { VALUES, PLACES, X };

struct Entry {
    uint64_t key;
    uint64_t from_end; /* the length of the line, less the place */

    DEVICE bool at_least(Entry other) const {
        return key != other.key ? key > other.key : from_end >= other.from_end;
    }
};

struct Selection {
    char *data[3];
    int64_t steps[3], length, k;
    int64_t room; /* k, rounded up to a power of two */
    LoopNest<3> lines;
    bool takes_least;
};

/* A bitonic network, which puts the greatest first. */
static DEVICE void sort(Entry *entries, int64_t count) {
    for (int64_t run = 2; run <= count; run *= 2) {
        for (int64_t apart = run / 2; apart > 0; apart /= 2) {
            __syncthreads();
            for (int64_t pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
                const int64_t i = 2 * pair - (pair & (apart - 1));
                const Entry a = entries[i], b = entries[i + apart];
                if (a.at_least(b) == ((i & run) != 0)) entries[i] = b, entries[i + apart] = a;
            }
        }
    }
    __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(1024)
    select_greatest(GRID_CONSTANT Selection job, Entry *scratch) {
    const ThreadGroup group = {1, int(blockDim.x)};
    Entry *chosen = scratch + blockIdx.x * job.room;
    FOR_EACH_TASK (task, job.lines.volume) {
        const auto line = job.lines.offsets(task);
        auto at = [&](int operand, int64_t i) {
            return job.data[operand] + line[operand] + i * job.steps[operand];
        };
        auto for_each_at_least = [&](Entry threshold, auto f) {
            for (int64_t i = threadIdx.x; i < job.length; i += blockDim.x) {
                const auto key = tying_key_of(*(const T *)at(X, i));
                const Entry entry = {job.takes_least ? decltype(key)(~key) : key,
                                     uint64_t(job.length - i)};
                if (entry.at_least(threshold)) f(entry);
            }
        };

        Entry threshold = {0, 0};
        int64_t passing = job.length;
        auto raise_threshold = [&](uint64_t &field, uint64_t top_bit) {
            for (uint64_t bit = top_bit; bit && passing > job.k; bit /= 2) {
                int64_t count = 0;
                field |= bit;
                for_each_at_least(threshold, [&](Entry) { count++; });
                count = group.reduce(count, Plus());
                if (count >= job.k)
                    passing = count;
                else
                    field ^= bit;
            }
        };
        raise_threshold(threshold.key, UINT64_C(1) << (8 * sizeof(Key<Wide<T>>) - 1));
        raise_threshold(threshold.from_end, UINT64_C(1) << (63 - __clzll(job.length)));

        auto *found = shared<unsigned long long>();
        if (threadIdx.x == 0) *found = 0;
        for (int64_t i = job.k + threadIdx.x; i < job.room; i += blockDim.x) chosen[i] = {0, 0};
        __syncthreads();
        for_each_at_least(threshold, [&](Entry entry) {
            /* Bounded, since another library could be writing x. */
            if (int64_t slot = atomicAdd(found, 1ull); slot < job.k) chosen[slot] = entry;
        });
        sort(chosen, job.room);

        for (int64_t i = threadIdx.x; i < job.k; i += blockDim.x) {
            const int64_t place = lesser<uint64_t>(job.length - chosen[i].from_end, job.length - 1);
            *(int64_t *)at(PLACES, i) = place;
            *(T *)at(VALUES, i) = *(const T *)at(X, place);
        }
    }
}

int ndv_gpu_topk(const ndv_instruction *in, const ndv_queue *queue) {
    const int last = in->operands->rank - 1;
    Selection job = {{}, {}, in->operands[X].shape[last], in->operands[VALUES].shape[last], 1};
    for (int i = 0; i < in->count; i++)
        job.data[i] = in->operands[i].data, job.steps[i] = in->operands[i].strides[last];
    job.takes_least = ndv_topk_takes_least(in);
    while (job.room < job.k) job.room *= 2;
    job.lines = LoopNest<3>(in->operands, in->count, axes_from(last));

    const int threads = greater(WARP, power_of_two_for(job.length / 8, 1024));
    return with_any_type(in->operands[X].dtype, [&](auto item) -> int {
        auto kernel = select_greatest<decltype(item)>;
        Grid grid = {job.lines.volume, threads, threads * sizeof(int64_t)};
        grid.tasks = min64(grid.tasks, resident_blocks(queue, grid, kernel));
        Scratch<Entry> scratch(queue);
        NDV_TRY(scratch.allocate(grid.tasks * job.room));
        return launch(queue, grid, kernel, job, scratch.data);
    });
}
