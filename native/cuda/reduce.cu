/* Sums, means and extremes over any axes. */
#include "cuda/lines.cuh"

/* Unsigned, so that it wraps. */
template <class T> using Total = std::conditional_t<is_float<T>, Wide<T>, uint64_t>;

template <class T> struct Sum : SummingOp<T, Total<T>> {
    static constexpr bool SPANS_AXES = true;
    bool mean;

    DEVICE Total<T> fold(Total<T> before, const Chunk<T> &chunk) const {
        Total<T> sum = 0;
        chunk.for_each([&](Wide<T> x, bool, int64_t) { sum += x; });
        return before + sum;
    }

    DEVICE void finish(Total<T> sum, const Chunk<T> &chunk) const {
        if constexpr (is_float<T>)
            *(T *)chunk.start(TARGET) = narrow<T>(mean ? sum / Wide<T>(chunk.lines.length) : sum);
        else
            *(uint64_t *)chunk.start(TARGET) = sum;
    }
};

template <class T> struct Extreme : LineOp<T> {
    using Scalar = Wide<T>;
    static constexpr bool SPANS_AXES = true;

    struct State {
        Key<Scalar> key = 0;
        int64_t place = INT64_MAX;
    };

    bool least, gives_place;

    DEVICE State merge(State a, State b) const {
        return a.key > b.key || (a.key == b.key && a.place < b.place) ? a : b;
    }

    DEVICE State fold(State best, const Chunk<T> &chunk) const {
        best.place = lesser(best.place, chunk.first);
        chunk.for_each([&](Scalar x, bool real, int64_t place) {
            Key<Scalar> key =
                key_of(gives_place && x == 0 ? Scalar(0) : x); /* then -0 ties with 0 */
            if (least && x == x) key = ~key;
            if (real && key > best.key) best = {key, place};
        });
        return best;
    }

    DEVICE State pool(State own, ThreadGroup team) const {
        return team.reduce(own, [&](State a, State b) { return merge(a, b); });
    }

    DEVICE void finish(State best, const Chunk<T> &chunk) const {
        if (gives_place) {
            *(int64_t *)chunk.start(TARGET) = best.place;
            return;
        }
        T found = *(T *)(chunk.start(SOURCE) + chunk.lines.tangle.offsets(best.place)[0]);
        *(T *)chunk.start(TARGET) = narrow<T>(widen(found));
    }
};

int ndv_gpu_reduce(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor operands[] = {in->operands[1], in->operands[0]};
    const int64_t kind = in->attributes[0];
    const bool gives_place = kind >= NDV_ARGMAX, least = kind == NDV_MIN || kind == NDV_ARGMIN;
    const Lines lines(operands, 2, in->attributes[1] & ~axes_from(operands->rank), gives_place);
    return with_number_or_mask_type(operands[SOURCE].dtype, [&](auto item) {
        using T = decltype(item);
        return kind <= NDV_MEAN ? run_along_lines(lines, Sum<T>{{}, kind == NDV_MEAN}, queue)
                                : run_along_lines(lines, Extreme<T>{{}, least, gives_place}, queue);
    });
}
