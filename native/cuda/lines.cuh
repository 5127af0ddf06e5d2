/* Folds each line of a tensor to a state, and then finishes the line with it.
 *
 * A team of threads takes a line. For short rows it is a warp or less, and for long rows a block.
 * For columns its members are a warp apart, so that loads coalesce across neighbouring columns. A
 * line that fits the team's registers is read once. Lines that are few and long are cut into parts,
 * whose states meet in a second launch. */
#pragma once

#include "cuda/thread_group.cuh"

/* The operand that is folded, and the one that is written. An op may have two more. */
enum { SOURCE, TARGET, LINE_OPERANDS = 4 };

constexpr int LARGEST_GROUP = 512;

struct Lines {
    char *data[LINE_OPERANDS];
    ndv_dtype dtypes[LINE_OPERANDS];
    int64_t length, steps[LINE_OPERANDS];
    LoopNest<LINE_OPERANDS> across;
    LoopNest<1> tangle; /* the source's axes along a line, if they do not merge into one */

    Lines() = default;

    /* Along the axes in the bit set `along`, which if `ordered` must be walked row-major. */
    Lines(const ndv_tensor *operands, int count, uint64_t along, bool ordered = true)
        : data(), dtypes(), steps(), across(operands, count, along),
          tangle(operands, 1, ~along, !ordered) {
        for (int i = 0; i < count; i++) {
            data[i] = operands[i].data, dtypes[i] = operands[i].dtype;
            if (along) steps[i] = operands[i].strides[__builtin_ctzll(along)];
        }
        length = tangle.volume, steps[SOURCE] = tangle.axis(0).strides[0];
    }

    bool are_columns() const {
        return across.rank > 0 && length > 1 &&
               within(abs64(across.axes[0].strides[SOURCE]), 1, abs64(steps[SOURCE]) - 1);
    }
};

/* What one thread holds of a line at a time. */
template <class T> struct Chunk {
    static constexpr int VECS = 4, N = VEC_LENGTH<T>, LENGTH = VECS * N;

    const Lines &lines;
    Offsets<LINE_OPERANDS> line;
    int stride;    /* elements from one of its vecs to the next */
    int64_t first; /* the place of its first element in the line */
    int left;      /* elements from there to the end */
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
            if (Op::SPANS_AXES && lines.tangle.rank > 1)
                held[vec] = read_tangled(lines.tangle, start(SOURCE), place(vec), count(vec));
            else
                held[vec] = load_bits<T, N>(run(SOURCE, vec), Op::padding());
        });
    }

    static __device__ __noinline__ Bits<T, N>
    read_tangled(const LoopNest<1> &axes, const char *start, int64_t place, int count) {
        Vec<T, N> vec = {};
        UNROLL for (int i = 0; i < N; i++) {
            if (i < count) vec[i] = *(const T *)(start + axes.offsets(place + i)[0]);
        }
        return same_bits<Bits<T, N>>(vec);
    }
};

/* The base of an op, which adds a State that starts as {}, and:
 *
 *   State fold(State, Chunk)    State merge(State, State)    State pool(State, ThreadGroup)
 *
 * and `void finish(State, Chunk)`, which gets every chunk again if REVISITS, and otherwise is
 * called once for the line. */
template <class T> struct LineOp {
    using Item = T;
    static constexpr bool REVISITS = false, SPANS_AXES = false;
    static constexpr int RESIDENT_BLOCKS = 1; /* 2 where half the registers are enough */
    static DEVICE T padding() { return {}; }
};

enum class Phase { WHOLE, FOLD_PARTS, FINISH_PARTS };

struct Division {
    ThreadGroup team;
    int64_t groups; /* of lines; a block takes one part of one group at a time */
    int64_t parts, part_length;
};

template <class Op>
__global__ void __launch_bounds__(LARGEST_GROUP, Op::RESIDENT_BLOCKS)
    along_lines(GRID_CONSTANT Lines lines, Op op, Division cut, Phase phase, int64_t tasks,
                typename Op::State *states) {
    using Piece = Chunk<typename Op::Item>;
    const int member = cut.team.member(), span = cut.team.size * Piece::LENGTH;
    FOR_EACH_TASK (task, tasks) {
        const int64_t part = phase == Phase::WHOLE ? 0 : uint64_t(task) / uint64_t(cut.groups);
        const int64_t line =
            (task - part * cut.groups) * (blockDim.x / cut.team.size) + cut.team.number();
        const bool exists = line < lines.across.volume;
        const int64_t begin = part * cut.part_length + member * Piece::N;
        const int64_t end = exists ? lesser(lines.length, (part + 1) * cut.part_length) : 0;
        Piece chunk = {lines, lines.across.offsets(line), cut.team.size * Piece::N};

        typename Op::State state = {};
        if (phase != Phase::FINISH_PARTS) {
            for (int64_t from = begin; from < end; from += span) {
                chunk.template read<Op>(from, end);
                state = op.fold(state, chunk);
            }
        } else if (exists) {
            for (int64_t other = member; other < cut.parts; other += cut.team.size)
                state = op.merge(state, states[other * lines.across.volume + line]);
        }
        state = op.pool(state, cut.team);

        const bool leads = exists && member == 0;
        if (phase == Phase::FOLD_PARTS) {
            if (leads) states[part * lines.across.volume + line] = state;
        } else if constexpr (Op::REVISITS) {
            const bool is_held = phase == Phase::WHOLE && lines.length <= span;
            for (int64_t from = begin; from < end; from += span) {
                if (!is_held) chunk.template read<Op>(from, end);
                op.finish(state, chunk);
            }
        } else if (leads) {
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
    /* A thread adds this many chunks in a row at most, which bounds the rounding error. */
    constexpr int LONGEST_CHAIN = 64, MOST_PARTS = 4096;
    using State = typename Op::State;
    const ThreadGroup team = group_for<typename Op::Item>(lines);
    const int threads = greater(BLOCK, team.size);
    const int span = team.size * Chunk<typename Op::Item>::LENGTH;
    const int64_t groups = ceil_div(lines.across.volume, threads / team.size);
    const int64_t rounds = max64(ceil_div(lines.length, span), 1);
    const int64_t wanted = max64(parts_to_fill(queue, groups), ceil_div(rounds, LONGEST_CHAIN));
    const int64_t part_rounds = ceil_div(rounds, min64(wanted, MOST_PARTS));
    const Division cut = {team, groups, ceil_div(rounds, part_rounds), part_rounds * span};

    Scratch<State> states(queue);
    auto run = [&](Phase phase, int64_t tasks) {
        return launch(queue, {tasks, threads, threads * sizeof(State)}, along_lines<Op>, lines, op,
                      cut, phase, tasks, states.data);
    };
    if (cut.parts == 1) return run(Phase::WHOLE, groups);
    NDV_TRY(states.allocate(cut.parts * lines.across.volume));
    NDV_TRY(run(Phase::FOLD_PARTS, groups * cut.parts));
    return run(Phase::FINISH_PARTS, Op::REVISITS ? groups * cut.parts : groups);
}

/* For an op whose state is a sum. */
template <class T, class Sum> struct SummingOp : LineOp<T> {
    using State = Sum;
    DEVICE Sum merge(Sum a, Sum b) const { return a + b; }
    DEVICE Sum pool(Sum own, ThreadGroup team) const { return team.reduce(own, Plus()); }
};
