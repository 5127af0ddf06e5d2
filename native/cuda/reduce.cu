/* The driver of every reduction, and sums, products, counts and extremes over any axes. */
#include "cuda/reduce.cuh"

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

/* For count_nonzero, any and all. */
template <class T> struct Count : SummingOp<T, int64_t> {
    static constexpr bool MANY_AXES = true;

    int64_t reduction;

    DEVICE int64_t fold(int64_t before, const Chunk<T> &chunk) const {
        int count = 0;
        chunk.for_each([&](Wide<T> x, bool, int64_t) { count += x != 0; });
        return before + count;
    }

    DEVICE void finish(int64_t count, const Chunk<T> &chunk) const {
        if (reduction == NDV_COUNT_NONZERO)
            *(int64_t *)chunk.start(TARGET) = count;
        else
            *chunk.start(TARGET) = reduction == NDV_ANY ? count > 0 : count == chunk.lines.length;
    }
};

/* A product of floats is kept as a fraction times a power of two, so that no part of it overflows
 * or underflows. */
struct FloatProduct {
    double fraction = 1;
    int64_t exponent = 0;

    static DEVICE FloatProduct of(double x) {
        int exponent = 0;
        const double fraction = frexp(x, &exponent);
        return {fraction, exponent};
    }

    DEVICE FloatProduct operator*(FloatProduct other) const {
        const FloatProduct both = of(fraction * other.fraction);
        return {both.fraction, both.exponent + exponent + other.exponent};
    }

    DEVICE double value() const {
        constexpr int64_t BEYOND_RANGE = 1 << 12;
        return ldexp(fraction, int(greater(-BEYOND_RANGE, lesser(exponent, BEYOND_RANGE))));
    }
};

struct IntegerProduct {
    uint64_t bits = 1;

    static DEVICE IntegerProduct of(uint64_t x) { return {x}; }
    DEVICE IntegerProduct operator*(IntegerProduct other) const { return {bits * other.bits}; }
    DEVICE uint64_t value() const { return bits; }
};

template <class T> struct Multiplication : LineOp<T> {
    using State = std::conditional_t<is_float<T>, FloatProduct, IntegerProduct>;
    using Result = typename Sum<T>::Result;
    static constexpr bool MANY_AXES = true;

    DEVICE State merge(State a, State b) const { return a * b; }

    DEVICE State fold(State product, const Chunk<T> &chunk) const {
        chunk.for_each([&](Wide<T> x, bool real, int64_t) {
            if (real) product = product * State::of(x);
        });
        return product;
    }

    DEVICE State merge_group(State own, ThreadGroup group) const {
        return group.reduce(own, [&](State a, State b) { return a * b; });
    }

    DEVICE void finish(State product, const Chunk<T> &chunk) const {
        *(Result *)chunk.start(TARGET) = narrow<Result>(product.value());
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
            Key<Scalar> key = gives_place ? tying_key_of(x) : key_of(x);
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
    const ndv_reduce &how = *(const ndv_reduce *)in->attributes;
    const int64_t kind = how.reduction;
    const bool gives_place = kind >= NDV_ARGMAX, least = kind == NDV_MIN || kind == NDV_ARGMIN;
    const Lines lines(operands, 2, how.axes & ~axes_from(operands->rank), gives_place);
    if (within(kind, NDV_MEAN, NDV_LOGSUMEXP)) return run_statistic(lines, how, queue);
    return with_any_type(operands[SOURCE].dtype, [&](auto item) {
        using T = decltype(item);
        if (kind == NDV_SUM) return run_along_lines(lines, Sum<T>(), queue);
        if (kind == NDV_PROD) return run_along_lines(lines, Multiplication<T>(), queue);
        if (kind < NDV_MAX) return run_along_lines(lines, Count<T>{{}, kind}, queue);
        return run_along_lines(lines, Extreme<T>{{}, least, gives_place}, queue);
    });
}
