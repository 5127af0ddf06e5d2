/* Gather, scatter and scatter-add.
 *
 * A pick is one position in the index tensors, and its place is the byte offset in the indexed
 * tensor that the indices there name. In x[i, j], pick p has the place i[p] * row stride + j[p] *
 * column stride. The kernel that moves the data reads the last two index tensors. If there are
 * more, earlier launches add up their part of the places. */
#include "cuda/words.cuh"

enum { DENSE, INDEXED, INDEX = INDEXED };
constexpr int64_t NOWHERE = INT64_MIN; /* the place of a bad index */

/* One or two index tensors. What those before them add to each place is in `earlier`. */
struct Picks {
    static constexpr int MOST = 2;
    int count;
    Indices indices[MOST];
    int64_t strides[MOST];
    const int64_t *earlier;
    LoopNest<INDEX + MOST> nest;

    DEVICE int64_t place(int64_t pick, Offsets<INDEX + MOST> at) const {
        int64_t sum = earlier ? earlier[pick] : 0;
        UNROLL for (int i = 0; i < MOST; i++) {
            if (i == count) break;
            int64_t index;
            if (!indices[i].read(at[INDEX + i], index) || sum == NOWHERE) return NOWHERE;
            sum += (index < 0 ? index + indices[i].bounds.end : index) * strides[i];
        }
        return sum;
    }
    DEVICE int64_t place(int64_t pick) const { return place(pick, nest.offsets(pick)); }
};

__global__ void sum_places(GRID_CONSTANT Picks picks, int64_t *places) {
    FOR_EACH_ITEM (pick, picks.nest.volume) places[pick] = picks.place(pick);
}

/* If a scatter writes to one place twice, the later pick must win, but threads run in no order. So
 * a first launch fills this hash table with the last pick for each place. Up to FEW_PICKS, as in a
 * step of decoding, each thread looks through the later picks instead, which saves that launch. */
constexpr int FEW_PICKS = 16;

struct LastWriters {
    static constexpr unsigned long long EMPTY = uint64_t(NOWHERE);
    struct Entry {
        unsigned long long place;
        long long pick;
    } *entries;
    int bits;

    /* Fibonacci hashing, with linear probing. The table is at most half full. */
    DEVICE Entry &entry(unsigned long long place, bool claim) const {
        for (uint64_t i = place * 0x9E3779B97F4A7C15 >> (64 - bits);; i++) {
            Entry &e = entries[i & ((UINT64_C(1) << bits) - 1)];
            unsigned long long found = claim ? atomicCAS(&e.place, EMPTY, place) : e.place;
            if (found == place || found == EMPTY) return e;
        }
    }
};

__global__ void clear_table(LastWriters table) {
    FOR_EACH_ITEM (i, INT64_C(1) << table.bits) table.entries[i] = {LastWriters::EMPTY, -1};
}

__global__ void find_last_writers(GRID_CONSTANT Picks picks, LastWriters last_writers) {
    FOR_EACH_ITEM (pick, picks.nest.volume) {
        int64_t place = picks.place(pick);
        if (place != NOWHERE) atomicMax(&last_writers.entry(place, true).pick, (long long)pick);
    }
}

static DEVICE bool is_last_writer(const LastWriters &table, const Picks &picks, int64_t pick,
                                  int64_t place) {
    if (table.entries) return table.entry(place, false).pick == pick;
    while (++pick < picks.nest.volume)
        if (picks.place(pick) == place) return false;
    return true;
}

struct Move {
    char *dense, *indexed;
    bool scatter;
    bool picks_fastest; /* whether neighbouring threads take neighbouring picks, or words of one */
    LastWriters last_writers; /* with no entries for a gather, or few picks */
};

/* A bad index gathers zeros, and scatters nothing. */
template <class Word>
__global__ void move_picks(Move move, GRID_CONSTANT Picks picks, GRID_CONSTANT LoopNest<2> words) {
    const uint64_t inner = move.picks_fastest ? picks.nest.volume : words.volume;
    FOR_EACH_ITEM (item, picks.nest.volume * words.volume) {
        const int64_t slow = item / inner, fast = item % inner;
        const int64_t pick = move.picks_fastest ? fast : slow;
        const auto at = picks.nest.offsets(pick);
        const auto inside = words.offsets(slow + fast - pick);
        const int64_t place = picks.place(pick, at);
        Word *dense = (Word *)(move.dense + at[DENSE] + inside[DENSE]);
        if (place == NOWHERE) {
            if (!move.scatter) *dense = Word{};
            continue;
        }
        Word *indexed = (Word *)(move.indexed + place + inside[INDEXED]);
        if (!move.scatter)
            *dense = *indexed;
        else if (is_last_writer(move.last_writers, picks, pick, place))
            *indexed = *dense;
    }
}

/* Sums must not depend on the order in which threads run. So the picks are sorted by place, and the
 * thread of the first pick of each place adds all of them, in their own order. */
template <class T>
__global__ void add_picks(Move move, GRID_CONSTANT Picks picks, GRID_CONSTANT LoopNest<2> rest,
                          const int64_t *places, const int64_t *order) {
    FOR_EACH_ITEM (item, picks.nest.volume * rest.volume) {
        int64_t at = item / uint64_t(rest.volume);
        const int64_t place = places[order[at]];
        if (place == NOWHERE || (at > 0 && places[order[at - 1]] == place)) continue;
        const auto inside = rest.offsets(item - at * rest.volume);
        T *target = (T *)(move.indexed + place + inside[INDEXED]);
        using Sum = std::conditional_t<is_float<T>, Wide<T>, uint64_t>;
        T sum = *target;
        for (; at < picks.nest.volume && places[order[at]] == place; at++) {
            const char *value = move.dense + picks.nest.offsets(order[at])[DENSE] + inside[DENSE];
            sum = narrow<T>(Sum(widen(sum)) + Sum(widen(*(const T *)value)));
        }
        *target = sum;
    }
}

static int add(const Move &job, const Picks &picks, const ndv_tensor *rest, int64_t *places,
               const ndv_queue *queue) {
    const int64_t count = picks.nest.volume, size = sizeof(int64_t), ascending = 0;
    Scratch<int64_t> order(queue);
    NDV_TRY(order.allocate(count));
    ndv_tensor sides[] = {{(char *)order.data, NDV_INT64, 1, size, &count, &size},
                          {(char *)places, NDV_INT64, 1, size, &count, &size}};
    const ndv_instruction sort = {NDV_OP_ARGSORT, 1, 2, sides, 1, &ascending};
    NDV_TRY(ndv_gpu_argsort(&sort, queue));
    const LoopNest<2> nest(rest, 2, 0);
    return with_any_type(rest->dtype, [&](auto item) {
        return launch(queue, thread_per_item(count * nest.volume), add_picks<decltype(item)>, job,
                      picks, nest, (const int64_t *)places, (const int64_t *)order.data);
    });
}

static ndv_tensor axes_after(ndv_tensor x, int first) {
    x.rank -= first, x.shape += first, x.strides += first;
    return x;
}

static int build_table(LastWriters &table, Scratch<LastWriters::Entry> &entries, const Picks &picks,
                       const ndv_queue *queue) {
    while (INT64_C(1) << table.bits < 2 * picks.nest.volume) table.bits++;
    NDV_TRY(entries.allocate(INT64_C(1) << table.bits));
    table.entries = entries.data;
    NDV_TRY(launch(queue, thread_per_item(INT64_C(1) << table.bits), clear_table, table));
    return launch(queue, thread_per_item(picks.nest.volume), find_last_writers, picks, table);
}

static int move(const ndv_instruction *in, bool scatter, const ndv_queue *queue) {
    const ndv_tensor &dense = in->operands[scatter], &indexed = in->operands[!scatter];
    const int axes = in->count - NDV_FIRST_INDEX, pick_rank = in->operands[NDV_FIRST_INDEX].rank;
    const bool only_checks = ndv_element_count(&dense) == 0; /* the indices, as nothing moves */
    const bool adds = in->opcode == NDV_OP_SCATTER_ADD;
    uint64_t address_bits = uintptr_t(dense.data) | uintptr_t(indexed.data);

    Picks picks = {};
    Scratch<int64_t> places(queue);
    for (int first = 0; first < axes; first += Picks::MOST) {
        ndv_tensor sides[INDEX + Picks::MOST] = {dense};
        picks.count = lesser(axes - first, Picks::MOST), picks.earlier = places.data;
        for (int i = 0; i < picks.count; i++) {
            sides[INDEX + i] = in->operands[NDV_FIRST_INDEX + first + i];
            picks.indices[i] = Indices(in, NDV_FIRST_INDEX + first + i, queue);
            address_bits |= picks.strides[i] = indexed.strides[first + i];
        }
        picks.nest = {sides, INDEX + picks.count, axes_from(pick_rank), false};
        if (first + picks.count == axes && !only_checks && !adds) break;
        if (!places.data) NDV_TRY(places.allocate(picks.nest.volume));
        NDV_TRY(launch(queue, thread_per_item(picks.nest.volume), sum_places, picks, places.data));
    }
    if (only_checks) return NDV_OK;
    const ndv_tensor rest[] = {axes_after(dense, pick_rank), axes_after(indexed, axes)};
    if (adds) return add({dense.data, indexed.data}, picks, rest, places.data, queue);

    Scratch<LastWriters::Entry> entries(queue);
    LastWriters last_writers = {};
    if (scatter && picks.nest.volume > FEW_PICKS)
        NDV_TRY(build_table(last_writers, entries, picks, queue));

    for (int i = 0; i < picks.nest.rank; i++) address_bits |= picks.nest.axes[i].strides[DENSE];
    const WordLayout words(rest, address_bits);
    const bool picks_fastest =
        abs64(picks.nest.axis(0).strides[DENSE]) < abs64(words.nest.axis(0).strides[DENSE]);
    const Move job = {dense.data, indexed.data, scatter, picks_fastest, last_writers};
    return words.with_type([&](auto word) {
        return launch(queue, thread_per_item(picks.nest.volume * words.nest.volume),
                      move_picks<decltype(word)>, job, picks, words.nest);
    });
}

int ndv_gpu_gather(const ndv_instruction *in, const ndv_queue *queue) {
    return move(in, false, queue);
}
int ndv_gpu_scatter(const ndv_instruction *in, const ndv_queue *queue) {
    return move(in, true, queue);
}
