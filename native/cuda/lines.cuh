/* The kernel behind reductions, softmax, the norms, and products with few rows.
 *
 * A line is the run of elements that one result depends on, such as a row for softmax. The kernel
 * folds each line into a small state (for softmax, its maximum and sum), and then the op writes its
 * result from that state.
 *
 * One group of threads takes a line: a warp or less for a short row, and a block for a long one.
 * For columns the threads of a group are a warp apart, so that a warp reads neighbouring columns
 * and its loads coalesce. In each round, every thread loads a chunk of the line into registers. A
 * line that takes only one round is therefore read only once.
 *
 * If there are too few lines to fill the device, each is cut into parts. One launch folds the
 * parts, and a second merges their states and writes the results. */
#pragma once

#include "cuda/thread_group.cuh"

/* The operand that is folded, and the one that is written. An op may have two more. */
enum { SOURCE, TARGET, LINE_OPERANDS = 4 };

constexpr int LARGEST_GROUP = 512;

/* All the lines of an op. */
struct Lines {
    char *data[LINE_OPERANDS];
    ndv_dtype dtypes[LINE_OPERANDS];
    int64_t length, steps[LINE_OPERANDS]; /* the elements of a line, and the bytes between them */
    LoopNest<LINE_OPERANDS> across;       /* from line to line */
    LoopNest<1> along_axes; /* the source's axes along a line; a reduction may have several */

    Lines() = default;

    /* Lines along the axes in the bit set `along`. If `ordered`, they are walked in row-major
     * order, and otherwise in the order of memory. */
    Lines(const ndv_tensor *operands, int count, uint64_t along, bool ordered = true)
        : data(), dtypes(), steps(), across(operands, count, along),
          along_axes(operands, 1, ~along, !ordered) {
        for (int i = 0; i < count; i++) {
            data[i] = operands[i].data, dtypes[i] = operands[i].dtype;
            if (along) steps[i] = operands[i].strides[__builtin_ctzll(along)];
        }
        length = along_axes.volume, steps[SOURCE] = along_axes.axis(0).strides[0];
    }

    /* Whether neighbouring lines are closer in memory than neighbouring elements of a line. */
    bool are_columns() const {
        return across.rank > 0 && length > 1 &&
               within(abs64(across.axes[0].strides[SOURCE]), 1, abs64(steps[SOURCE]) - 1);
    }
};

/* What one thread holds of a line in one round. The threads of a group take Vecs in turn, so their
 * loads coalesce. For float32 and a group of 32, thread 0 holds elements 0-3, 128-131, 256-259 and
 * 384-387, and thread 1 the four after each of those. */
template <class T> struct Chunk {
    static constexpr int VECS = 4, N = VEC_LENGTH<T>, LENGTH = VECS * N;

    const Lines &lines;
    Offsets<LINE_OPERANDS> line; /* where the line starts */
    int stride;                  /* elements from one of its vecs to the next */
    int64_t first;               /* the place of its first element in the line */
    int left;                    /* elements from there to the end */
    Bits<T, N> held[VECS];

    DEVICE Vec<T, N> values(int vec) const { return same_bits<Vec<T, N>>(held[vec]); }
    DEVICE char *start(int operand) const { return lines.data[operand] + line[operand]; }
    DEVICE int64_t place(int vec) const { return first + vec * stride; }
    DEVICE int count(int vec) const { return left - vec * stride; }

    /* Where an operand has the elements that go with a vec. */
    DEVICE Run run(int operand, int vec) const {
        int64_t step = lines.steps[operand];
        return {start(operand) + place(vec) * step, step, count(vec)};
    }

    template <class F> DEVICE void for_each_vec(F f) const {
        UNROLL for (int vec = 0; vec < VECS; vec++) if (count(vec) > 0) f(vec);
    }

    /* Gives `f` each element, the last vec's padding included, and whether it is a real one. */
    template <class F> DEVICE void for_each(F f) const {
        for_each_vec([&](int vec) {
            UNROLL for (int i = 0; i < N; i++)
                f(widen(values(vec)[i]), i < count(vec), place(vec) + i);
        });
    }

    template <class Op> DEVICE void read(int64_t from, int64_t end) {
        first = from, left = at_most(end - from, LENGTH * LARGEST_GROUP);
        for_each_vec([&](int vec) {
            if (Op::MANY_AXES && lines.along_axes.rank > 1)
                held[vec] =
                    read_across_axes(lines.along_axes, start(SOURCE), place(vec), count(vec));
            else
                held[vec] = load_bits<T, N>(run(SOURCE, vec), Op::padding());
        });
    }

    static __device__ __noinline__ Bits<T, N>
    read_across_axes(const LoopNest<1> &axes, const char *start, int64_t place, int count) {
        Vec<T, N> vec = {};
        UNROLL for (int i = 0; i < N; i++) {
            if (i < count) vec[i] = *(const T *)(start + axes.offsets(place + i)[0]);
        }
        return same_bits<Bits<T, N>>(vec);
    }
};

/* The base of an op. An op adds a type State, whose value {} stands for no elements, and:
 *
 *   State fold(State, Chunk)                takes in a chunk
 *   State merge(State, State)               joins the states of two parts of a line
 *   State merge_group(State, ThreadGroup)   joins the states of a group's threads
 *   void finish(State, Chunk)               writes the result */
template <class T> struct LineOp {
    using Item = T;
    /* Whether finish() gets each chunk again, or is called just once for the line. */
    static constexpr bool WRITES_LINE = false;
    /* Whether a line may run along several axes. */
    static constexpr bool MANY_AXES = false;
    /* 2 if the op fits in half the registers, so that two blocks can share a multiprocessor. */
    static constexpr int RESIDENT_BLOCKS = 1;
    /* What a chunk holds past the end of its line. */
    static DEVICE T padding() { return {}; }
};

enum class Phase { WHOLE, FOLD_PARTS, FINISH_PARTS };

/* How the lines are shared out. A task is one part of the lines of one bundle. */
struct Partition {
    ThreadGroup group;
    int64_t bundles; /* a bundle is as many lines as a block has groups */
    int64_t parts, part_length;
};

template <class Op>
__global__ void __launch_bounds__(LARGEST_GROUP, Op::RESIDENT_BLOCKS)
    along_lines(GRID_CONSTANT Lines lines, Op op, Partition partition, Phase phase, int64_t tasks,
                typename Op::State *states) {
    using OwnChunk = Chunk<typename Op::Item>;
    const int rank = partition.group.rank(), round_length = partition.group.size * OwnChunk::LENGTH;
    FOR_EACH_TASK (task, tasks) {
        const int64_t part =
            phase == Phase::WHOLE ? 0 : uint64_t(task) / uint64_t(partition.bundles);
        const int64_t line =
            (task - part * partition.bundles) * (blockDim.x / partition.group.size) +
            partition.group.number();
        const bool exists = line < lines.across.volume;
        const int64_t begin = part * partition.part_length + rank * OwnChunk::N;
        const int64_t end = exists ? lesser(lines.length, (part + 1) * partition.part_length) : 0;
        OwnChunk chunk = {lines, lines.across.offsets(line), partition.group.size * OwnChunk::N};

        typename Op::State state = {};
        if (phase != Phase::FINISH_PARTS) {
            for (int64_t from = begin; from < end; from += round_length) {
                chunk.template read<Op>(from, end);
                state = op.fold(state, chunk);
            }
        } else if (exists) {
            for (int64_t other = rank; other < partition.parts; other += partition.group.size)
                state = op.merge(state, states[other * lines.across.volume + line]);
        }
        state = op.merge_group(state, partition.group);

        const bool is_first = exists && rank == 0;
        if (phase == Phase::FOLD_PARTS) {
            if (is_first) states[part * lines.across.volume + line] = state;
        } else if constexpr (Op::WRITES_LINE) {
            const bool in_registers = phase == Phase::WHOLE && lines.length <= round_length;
            for (int64_t from = begin; from < end; from += round_length) {
                if (!in_registers) chunk.template read<Op>(from, end);
                op.finish(state, chunk);
            }
        } else if (is_first) {
            op.finish(state, chunk);
        }
    }
}

/* A short row is spread over up to a warp, since more threads hide more latency. */
template <class T> ThreadGroup group_for(const Lines &lines) {
    int64_t chunks = ceil_div(lines.length, Chunk<T>::LENGTH);
    if (lines.are_columns()) {
        int spacing = power_of_two_for(lines.across.axes[0].extent, WARP);
        return {spacing, power_of_two_for(chunks, BLOCK / spacing)};
    }
    int64_t vecs = ceil_div(lines.length, Chunk<T>::N);
    return {1, greater(power_of_two_for(vecs, WARP), power_of_two_for(chunks, LARGEST_GROUP))};
}

template <class Op> int run_along_lines(const Lines &lines, Op op, const ndv_queue *queue) {
    /* A thread folds at most this many chunks in a row, which bounds the rounding error. */
    constexpr int LONGEST_CHAIN = 64;
    /* In the second launch, each block reads the states of all of its line's parts. */
    constexpr int MOST_PARTS = 4096;
    using State = typename Op::State;
    const ThreadGroup group = group_for<typename Op::Item>(lines);
    const int threads = greater(BLOCK, group.size);
    const int round_length = group.size * Chunk<typename Op::Item>::LENGTH;
    const int64_t bundles = ceil_div(lines.across.volume, threads / group.size);
    const int64_t rounds = max64(ceil_div(lines.length, round_length), 1);
    auto grid_of = [&](int64_t tasks) { return Grid{tasks, threads, threads * sizeof(State)}; };
    const int64_t wanted = max64(parts_to_fill(queue, grid_of(bundles), along_lines<Op>),
                                 ceil_div(rounds, LONGEST_CHAIN));
    const int64_t part_rounds = ceil_div(rounds, min64(wanted, MOST_PARTS));
    const Partition partition = {group, bundles, ceil_div(rounds, part_rounds),
                                 part_rounds * round_length};

    Scratch<State> states(queue);
    auto run = [&](Phase phase, int64_t tasks) {
        return launch(queue, grid_of(tasks), along_lines<Op>, lines, op, partition, phase, tasks,
                      states.data);
    };
    if (partition.parts == 1) return run(Phase::WHOLE, bundles);
    NDV_TRY(states.allocate(partition.parts * lines.across.volume));
    NDV_TRY(run(Phase::FOLD_PARTS, bundles * partition.parts));
    return run(Phase::FINISH_PARTS, Op::WRITES_LINE ? bundles * partition.parts : bundles);
}

/* For an op whose state is a sum. */
template <class T, class Sum> struct SummingOp : LineOp<T> {
    using State = Sum;
    DEVICE Sum merge(Sum a, Sum b) const { return a + b; }
    DEVICE Sum merge_group(Sum own, ThreadGroup group) const { return group.reduce(own, Plus()); }
};
