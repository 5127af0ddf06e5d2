/* Sums, means and extremes over any axes. */
#include "cuda/lines.cuh"

/* Integers are summed unsigned, so that they wrap. */
template <class T> using Total = std::conditional_t<is_float<T>, Wide<T>, uint64_t>;

template <class T> struct Sum : SummingOp<T, Total<T>> {
    using Result = std::conditional_t<is_float<T>, T, uint64_t>;
    static constexpr bool MANY_AXES = true;

    DEVICE Total<T> fold(Total<T> before, const Chunk<T> &chunk) const {
        Total<T> sum = 0;
        chunk.for_each([&](Wide<T> x, bool, int64_t) { sum += x; });
        return before + sum;
    }

    DEVICE void finish(Total<T> sum, const Chunk<T> &chunk) const {
        *(Result *)chunk.start(TARGET) = narrow<Result>(sum);
    }
};

/* The sum of finite values can overflow where their mean does not. So a second sum is kept, of the
 * values times 2^-64, for when the first is not finite. */
template <class T> struct TwoSums {
    static constexpr T SHRINK = 0x1p-64;
    T plain, shrunk;
    DEVICE TwoSums operator+(TwoSums other) const {
        return {plain + other.plain, shrunk + other.shrunk};
    }
};

template <class T> struct Mean : SummingOp<T, TwoSums<Wide<T>>> {
    using Sums = TwoSums<Wide<T>>;
    static constexpr bool MANY_AXES = true;

    DEVICE Sums fold(Sums before, const Chunk<T> &chunk) const {
        Sums sums = {};
        chunk.for_each([&](Wide<T> x, bool, int64_t) { sums = sums + Sums{x, x * Sums::SHRINK}; });
        return before + sums;
    }

    DEVICE void finish(Sums sums, const Chunk<T> &chunk) const {
        const Wide<T> count = chunk.lines.length;
        *(T *)chunk.start(TARGET) = narrow<T>(
            isfinite(sums.plain) ? sums.plain / count : sums.shrunk / count / Sums::SHRINK);
    }
};

/* Finds the first place of the greatest key. For a minimum the keys are inverted, except that NaN
 * wins either way. */
template <class T> struct Extreme : LineOp<T> {
    using Scalar = Wide<T>;
    static constexpr bool MANY_AXES = true;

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

    DEVICE State merge_group(State own, ThreadGroup group) const {
        return group.reduce(own, [&](State a, State b) { return merge(a, b); });
    }

    DEVICE void finish(State best, const Chunk<T> &chunk) const {
        if (gives_place) {
            *(int64_t *)chunk.start(TARGET) = best.place;
            return;
        }
        T found = *(T *)(chunk.start(SOURCE) + chunk.lines.along_axes.offsets(best.place)[0]);
        *(T *)chunk.start(TARGET) = narrow<T>(widen(found));
    }
};

int ndv_gpu_reduce(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor operands[] = {in->operands[1], in->operands[0]};
    const int64_t kind = in->attributes[0];
    const bool gives_place = kind >= NDV_ARGMAX, least = kind == NDV_MIN || kind == NDV_ARGMIN;
    const Lines lines(operands, 2, in->attributes[1] & ~axes_from(operands->rank), gives_place);
    if (kind == NDV_MEAN)
        return with_float_type(operands[SOURCE].dtype, [&](auto item) {
            return run_along_lines(lines, Mean<decltype(item)>(), queue);
        });
    return with_number_or_mask_type(operands[SOURCE].dtype, [&](auto item) {
        using T = decltype(item);
        return kind == NDV_SUM ? run_along_lines(lines, Sum<T>(), queue)
                               : run_along_lines(lines, Extreme<T>{{}, least, gives_place}, queue);
    });
}
