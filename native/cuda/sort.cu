/* sort, argsort and searchsorted.
 *
 * The sort is a merge sort with a thread for each entry, and a launch for each doubling of the
 * sorted runs. A thread finds its entry's place in the merged run by bisecting the other run, so no
 * thread waits for another. An entry is a key and a place, which makes the sort stable. */
#include <utility>

#include "cuda/elements.cuh"

enum { OUT, X, SORTED };

/* Runs of this length are sorted by counting, which saves the five shortest merges. */
constexpr int FIRST_RUN = 32;

namespace {

struct Entry {
    uint64_t key;
    int64_t place;

    DEVICE bool precedes(Entry other) const {
        return key != other.key ? key < other.key : place < other.place;
    }
};

/* Entry i of the scratch arrays belongs to row i / length. */
struct Rows {
    char *data[2];
    int64_t steps[2], length, entries;
    LoopNest<2> nest;

    DEVICE char *at(int operand, int64_t row, int64_t place) const {
        return data[operand] + nest.offsets(row)[operand] + place * steps[operand];
    }
};

} // namespace

/* How many of `count` things pass a test, if those that do come first. */
template <class Test> DEVICE int64_t count_passing(int64_t count, Test passes) {
    int64_t low = 0;
    for (int64_t left = count; left > 0; left /= 2) {
        const int64_t step = left - left / 2;
        if (passes(low + step - 1)) low += step;
    }
    return low;
}

template <class T>
__global__ void make_entries(GRID_CONSTANT Rows rows, bool descending, Entry *to) {
    FOR_EACH_ITEM (i, rows.entries) {
        const int64_t place = i % rows.length;
        const uint64_t key = tying_key_of(*(const T *)rows.at(X, i / rows.length, place));
        to[i] = {descending ? ~key : key, place};
    }
}

static __global__ void sort_first_runs(const Entry *from, Entry *to, int64_t entries,
                                       int64_t length) {
    FOR_EACH_ITEM (i, entries) {
        const int64_t place = i % length, first = i - place % FIRST_RUN;
        const int64_t end = lesser(first + FIRST_RUN, i - place + length);
        int64_t target = first;
        for (int64_t other = first; other < end; other++) target += from[other].precedes(from[i]);
        to[target] = from[i];
    }
}

/* Merges pairs of runs. `run` is a power of two, and the last run of a row may be short or absent.
 */
static __global__ void merge_runs(const Entry *from, Entry *to, int64_t entries, int64_t length,
                                  int64_t run) {
    FOR_EACH_ITEM (i, entries) {
        const int64_t place = i % length, other = (place & -run) ^ run;
        const Entry own = from[i];
        const int64_t before = count_passing(lesser(run, length - other), [&](int64_t k) {
            return from[i - place + other + k].precedes(own);
        });
        to[i - (place & run) + before] = own;
    }
}

static __global__ void write_places(GRID_CONSTANT Rows rows, const Entry *sorted) {
    FOR_EACH_ITEM (i, rows.entries)
        *(int64_t *)rows.at(OUT, i / rows.length, i % rows.length) = sorted[i].place;
}

template <class T> __global__ void write_elements(GRID_CONSTANT Rows rows, const Entry *sorted) {
    FOR_EACH_ITEM (i, rows.entries) {
        const int64_t row = i / rows.length;
        *(T *)rows.at(OUT, row, i % rows.length) = *(const T *)rows.at(X, row, sorted[i].place);
    }
}

static int sort_rows(const ndv_instruction *in, const ndv_queue *queue, bool gives_places) {
    const ndv_tensor &out = in->operands[OUT], &x = in->operands[X];
    const int last = x.rank - 1;
    const Rows rows = {{out.data, x.data},
                       {out.strides[last], x.strides[last]},
                       x.shape[last],
                       ndv_element_count(&x),
                       LoopNest<2>(in->operands, 2, axes_from(last))};
    const Grid grid = thread_per_item(rows.entries);
    Scratch<Entry> scratch(queue);
    NDV_TRY(scratch.allocate(2 * rows.entries));
    Entry *sorted = scratch.data, *spare = scratch.data + rows.entries;

    NDV_TRY(with_any_type(x.dtype, [&](auto item) {
        return launch(queue, grid, make_entries<decltype(item)>, rows, in->attributes[0] != 0,
                      spare);
    }));
    NDV_TRY(launch(queue, grid, sort_first_runs, spare, sorted, rows.entries, rows.length));
    for (int64_t run = FIRST_RUN; run < rows.length; run *= 2) {
        NDV_TRY(launch(queue, grid, merge_runs, sorted, spare, rows.entries, rows.length, run));
        std::swap(sorted, spare);
    }
    if (gives_places) return launch(queue, grid, write_places, rows, sorted);
    return with_any_type(x.dtype, [&](auto item) {
        return launch(queue, grid, write_elements<decltype(item)>, rows, sorted);
    });
}

int ndv_gpu_sort(const ndv_instruction *in, const ndv_queue *queue) {
    return sort_rows(in, queue, false);
}
int ndv_gpu_argsort(const ndv_instruction *in, const ndv_queue *queue) {
    return sort_rows(in, queue, true);
}

struct Search {
    char *data[3];
    int64_t length, step; /* of the sorted vector */
    bool counts_equal;
    LoopNest<2> values;
};

template <class T> __global__ void search_sorted(GRID_CONSTANT Search job) {
    FOR_EACH_ITEM (i, job.values.volume) {
        const auto offsets = job.values.offsets(i);
        const auto wanted = tying_key_of(*(const T *)(job.data[X] + offsets[X]));
        *(int64_t *)(job.data[OUT] + offsets[OUT]) = count_passing(job.length, [&](int64_t k) {
            const auto key = tying_key_of(*(const T *)(job.data[SORTED] + k * job.step));
            return job.counts_equal ? key <= wanted : key < wanted;
        });
    }
}

int ndv_gpu_searchsorted(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor &sorted = in->operands[SORTED];
    const Search job = {{in->operands[OUT].data, in->operands[X].data, sorted.data},
                        sorted.shape[0],
                        sorted.strides[0],
                        in->attributes[0] != 0,
                        LoopNest<2>(in->operands, 2, 0)};
    return with_any_type(sorted.dtype, [&](auto item) {
        return launch(queue, thread_per_item(job.values.volume), search_sorted<decltype(item)>,
                      job);
    });
}
