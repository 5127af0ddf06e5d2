/* Softmax and its logarithm, with a running maximum and sum. */
#include "cuda/lines.cuh"

template <class T> struct Softmax : LineOp<T> {
    using Scalar = Wide<T>;
    static constexpr bool WRITES_LINE = true;
    static constexpr int RESIDENT_BLOCKS = sizeof(T) == 4 ? 2 : 1;
    static DEVICE T padding() { return narrow<T>(-INFINITY); }

    /* `sum` is of exp(x - max). A NaN reaches it through exp, though the maximum ignores it. */
    struct State {
        Scalar max = -INFINITY, sum = 0;
    };

    bool logarithms;

    /* What to subtract before exp. If all elements so far are -inf, subtracting their maximum would
     * give NaN, where they should add nothing. */
    static DEVICE Scalar base(Scalar max) { return max == -INFINITY ? 0 : max; }
    /* The sum of a state, rescaled to a maximum that may be greater than its own. */
    static DEVICE Scalar rescaled_sum(Scalar max, State s) {
        return s.sum * exp(s.max - base(max));
    }

    DEVICE State fold(State s, const Chunk<T> &chunk) const {
        Scalar max = s.max, sum = 0;
        chunk.for_each([&](Scalar x, bool, int64_t) { max = fmax(max, x); });
        chunk.for_each([&](Scalar x, bool, int64_t) { sum += exp(x - base(max)); });
        return {max, rescaled_sum(max, s) + sum};
    }

    DEVICE State merge(State a, State b) const {
        Scalar max = fmax(a.max, b.max);
        return {max, rescaled_sum(max, a) + rescaled_sum(max, b)};
    }

    DEVICE State merge_group(State own, ThreadGroup group) const {
        Scalar max = group.reduce(own.max, Larger());
        return {max, group.reduce(rescaled_sum(max, own), Plus())};
    }

    template <class F> static DEVICE void write(const Chunk<T> &chunk, F f) {
        chunk.for_each_vec([&](int vec) {
            auto values = convert<Scalar>(chunk.values(vec));
            UNROLL for (Scalar &x : values.items) x = f(x);
            store(chunk.run(TARGET, vec), convert<T>(values));
        });
    }

    DEVICE void finish(State s, const Chunk<T> &chunk) const {
        if (logarithms)
            write(chunk, [s, shift = log(s.sum)](Scalar x) { return (x - s.max) - shift; });
        else
            write(chunk, [s, inverse = 1 / s.sum](Scalar x) { return exp(x - s.max) * inverse; });
    }
};

int ndv_gpu_softmax(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor operands[] = {in->operands[1], in->operands[0]};
    const Lines lines(operands, 2, UINT64_C(1) << in->attributes[0]);
    return with_float_type(operands[SOURCE].dtype, [&](auto item) {
        return run_along_lines(lines, Softmax<decltype(item)>{{}, in->attributes[1] != 0}, queue);
    });
}
