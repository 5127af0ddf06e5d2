/* RMS norm and layer norm. */
#include "cuda/lines.cuh"

enum { WEIGHT = 2, BIAS };

template <class T> struct Norm : LineOp<T> {
    using Scalar = Wide<T>;
    static constexpr bool REVISITS = true;

    /* The mean is pivot + offset, with twice the digits, and squares are taken about it. So a small
     * spread survives beside a large mean. */
    struct State {
        Scalar count, pivot, offset, squares;
        DEVICE Scalar deviation(Scalar x) const { return (x - pivot) - offset; }
        DEVICE Scalar deviation(State other) const { return deviation(other.pivot) + other.offset; }
    };

    Scalar epsilon;
    bool centred;

    DEVICE State merge(State a, State b) const {
        if (a.count == 0) return b;
        const Scalar count = a.count + b.count, gap = a.deviation(b), share = b.count / count;
        const Scalar offset = a.offset + gap * share, pivot = a.pivot + offset;
        return {count, pivot, offset - (pivot - a.pivot),
                a.squares + b.squares + gap * gap * a.count * share};
    }

    DEVICE State fold(State before, const Chunk<T> &chunk) const {
        auto sum_of = [&](auto f) {
            Scalar sum = 0;
            chunk.for_each([&](Scalar x, bool real, int64_t) { sum += real ? f(x) : 0; });
            return sum;
        };
        State s = {sum_of([](Scalar) { return Scalar(1); })};
        if (centred) {
            s.pivot = sum_of([](Scalar x) { return x; }) / s.count;
            s.offset = sum_of([&](Scalar x) { return x - s.pivot; }) / s.count;
        }
        s.squares = sum_of([&](Scalar x) { return s.deviation(x) * s.deviation(x); });
        return merge(before, s);
    }

    DEVICE State pool(State own, ThreadGroup team) const {
        State s = {team.reduce(own.count, Plus())};
        if (centred) {
            s.pivot = team.reduce(own.count * own.pivot, Plus()) / s.count;
            s.offset = team.reduce(own.count * s.deviation(own), Plus()) / s.count;
        }
        const Scalar gap = s.deviation(own);
        s.squares = team.reduce(own.squares + own.count * gap * gap, Plus());
        return s;
    }

    DEVICE void finish(State s, const Chunk<T> &chunk) const {
        constexpr int N = Chunk<T>::N;
        const Scalar scale = 1 / sqrt(s.squares / s.count + epsilon);
        const Lines &lines = chunk.lines;
        chunk.for_each_vec([&](int vec) {
            auto values = convert<Scalar>(chunk.values(vec));
            UNROLL for (Scalar &x : values.items) x = s.deviation(x) * scale;
            if (lines.data[WEIGHT]) {
                auto weights = load_as<Scalar, N>(lines.dtypes[WEIGHT], chunk.run(WEIGHT, vec));
                UNROLL for (int i = 0; i < N; i++) values[i] *= weights[i];
            }
            if (lines.data[BIAS]) {
                auto biases = load_as<Scalar, N>(lines.dtypes[BIAS], chunk.run(BIAS, vec));
                UNROLL for (int i = 0; i < N; i++) values[i] += biases[i];
            }
            store_as(lines.dtypes[TARGET], chunk.run(TARGET, vec), values);
        });
    }
};

int ndv_gpu_norm(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_norm *norm = (const ndv_norm *)in->attributes;
    const ndv_tensor &x = in->operands[1];
    ndv_tensor absent = x;
    absent.data = nullptr;
    const ndv_tensor operands[] = {x, in->operands[0], norm->has_weight ? in->operands[2] : absent,
                                   norm->has_bias ? in->operands[in->count - 1] : absent};
    const Lines lines(operands, LINE_OPERANDS, UINT64_C(1) << (x.rank - 1));
    return with_float_type(x.dtype, [&](auto item) {
        using T = decltype(item);
        return run_along_lines(lines, Norm<T>{{}, Wide<T>(norm->epsilon), norm->centred != 0},
                               queue);
    });
}
