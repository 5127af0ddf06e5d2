/* mean, var, std and logsumexp over any axes. Integers and masks give doubles. */
#include "cuda/reduce.cuh"

template <class T> using Real = std::conditional_t<is_float<T>, Wide<T>, double>;

template <class T> DEVICE void write_real(const Chunk<T> &chunk, double value) {
    using Result = std::conditional_t<is_float<T>, T, double>;
    *(Result *)chunk.start(TARGET) = narrow<Result>(value);
}

/* The sum of finite values can overflow where their mean does not. So a second sum is kept, of the
 * values times 2^-64, for when the first is not finite. */
template <class T> struct TwoSums {
    static constexpr T SHRINK = 0x1p-64;
    T plain, shrunk;
    DEVICE TwoSums operator+(TwoSums other) const {
        return {plain + other.plain, shrunk + other.shrunk};
    }
};

template <class T> struct Mean : SummingOp<T, TwoSums<Real<T>>> {
    using Sums = TwoSums<Real<T>>;
    static constexpr bool MANY_AXES = true;

    DEVICE Sums fold(Sums before, const Chunk<T> &chunk) const {
        Sums sums = {};
        chunk.for_each([&](Real<T> x, bool, int64_t) { sums = sums + Sums{x, x * Sums::SHRINK}; });
        return before + sums;
    }

    DEVICE void finish(Sums sums, const Chunk<T> &chunk) const {
        const Real<T> count = chunk.lines.length;
        write_real(chunk,
                   isfinite(sums.plain) ? sums.plain / count : sums.shrunk / count / Sums::SHRINK);
    }
};

/* Each part of a line keeps its count, its mean, and the sum of its squared deviations from that
 * mean. Parts merge without cancellation, by the formula of Chan, Golub and LeVeque. Values are
 * measured from the line's first element, so that a large mean loses no digits.
 *
 * The sums are doubles. Only the squares of float64 can leave their range, so for those the line is
 * also measured at two more scales, and the result comes from one that stayed in range. */
template <class T> struct Variance : LineOp<T> {
    static constexpr bool MANY_AXES = true;
    static constexpr int SCALES = std::is_same_v<T, double> ? 3 : 1;
    enum { PLAIN, SHRUNK, GROWN };

    struct State {
        double count, means[SCALES], squares[SCALES];
    };

    double correction;
    bool root;

    static DEVICE double scale(int which) {
        return which == PLAIN ? 1 : which == SHRUNK ? 0x1p-600 : 0x1p600;
    }
    static DEVICE double origin(const Chunk<T> &chunk) {
        return widen(*(const T *)chunk.start(SOURCE));
    }

    DEVICE State merge(State a, State b) const {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        const double share = b.count / (a.count + b.count);
        UNROLL for (int s = 0; s < SCALES; s++) {
            const double gap = b.means[s] - a.means[s];
            a.means[s] += gap * share;
            a.squares[s] += b.squares[s] + gap * gap * a.count * share;
        }
        a.count += b.count;
        return a;
    }

    DEVICE State fold(State before, const Chunk<T> &chunk) const {
        State own = {};
        const double first = origin(chunk);
        chunk.for_each([&](double, bool real, int64_t) { own.count += real; });
        UNROLL for (int s = 0; s < SCALES; s++) {
            auto distance = [&](double x) { return x * scale(s) - first * scale(s); };
            chunk.for_each(
                [&](double x, bool real, int64_t) { own.means[s] += real ? distance(x) : 0; });
            own.means[s] /= own.count;
            chunk.for_each([&](double x, bool real, int64_t) {
                const double deviation = distance(x) - own.means[s];
                own.squares[s] += real ? deviation * deviation : 0;
            });
        }
        return merge(before, own);
    }

    DEVICE State merge_group(State own, ThreadGroup group) const {
        return group.reduce(own, [&](State a, State b) { return merge(a, b); });
    }

    DEVICE void finish(State all, const Chunk<T> &chunk) const {
        if (all.count == 0) return write_real(chunk, NAN);
        double squares = all.squares[PLAIN], by = 1;
        if constexpr (SCALES > 1) {
            if (!isfinite(squares))
                squares = all.squares[SHRUNK], by = scale(SHRUNK);
            else if (squares < 0x1p-900 * all.count && fabs(origin(chunk)) < 1)
                squares = all.squares[GROWN], by = scale(GROWN);
        }
        const double variance = squares / fmax(all.count - correction, 0.0);
        write_real(chunk, root ? sqrt(variance) / by : variance / by / by);
    }
};

/* Keeps a running maximum, and the sum of exp(x - max). */
template <class T> struct LogSumExp : LineOp<T> {
    static constexpr bool MANY_AXES = true;

    struct State {
        Real<T> max = -INFINITY, sum = 0;
    };

    /* exp(x - max), which is 1 if both are the same infinity. A NaN reaches the sum through it. */
    static DEVICE Real<T> weight(Real<T> x, Real<T> max) { return x == max ? 1 : exp(x - max); }

    DEVICE State merge(State a, State b) const {
        const Real<T> max = fmax(a.max, b.max);
        return {max, a.sum * weight(a.max, max) + b.sum * weight(b.max, max)};
    }

    DEVICE State fold(State before, const Chunk<T> &chunk) const {
        State own;
        chunk.for_each(
            [&](Real<T> x, bool real, int64_t) { own.max = real ? fmax(own.max, x) : own.max; });
        chunk.for_each(
            [&](Real<T> x, bool real, int64_t) { own.sum += real ? weight(x, own.max) : 0; });
        return merge(before, own);
    }

    DEVICE State merge_group(State own, ThreadGroup group) const {
        return group.reduce(own, [&](State a, State b) { return merge(a, b); });
    }

    DEVICE void finish(State all, const Chunk<T> &chunk) const {
        write_real(chunk, all.max + log(all.sum));
    }
};

int run_statistic(const Lines &lines, const ndv_reduce &how, const ndv_queue *queue) {
    if (how.reduction == NDV_LOGSUMEXP)
        return with_float_type(lines.dtypes[SOURCE], [&](auto item) {
            return run_along_lines(lines, LogSumExp<decltype(item)>(), queue);
        });
    return with_any_type(lines.dtypes[SOURCE], [&](auto item) {
        using T = decltype(item);
        if (how.reduction == NDV_MEAN) return run_along_lines(lines, Mean<T>(), queue);
        return run_along_lines(lines, Variance<T>{{}, how.correction, how.reduction == NDV_STD},
                               queue);
    });
}
