/* RMS norm and layer norm, in one pass over each line.
 *
 * Each thread finds the mean and the squared deviations of its own elements, and these are merged
 * by the pairwise formula of Chan, Golub and LeVeque. RMS norm takes the mean to be zero. */
#pragma once

#include <float.h>

#include "cuda/lines.cuh"

enum { WEIGHT = 2, BIAS };

template <class Scalar> constexpr Scalar LEAST_NORMAL = sizeof(Scalar) == 4 ? FLT_MIN : DBL_MIN;

/* The squares of very large or small values overflow or vanish, so such values are first multiplied
 * by a power of two that brings the greatest of them, `peak`, near 1. For ordinary values, whose
 * squares are far from either limit, the factor is exactly 1. A greater peak never has a greater
 * factor. */
template <class Scalar> HOST_DEVICE Scalar factor_for(Scalar peak) {
    constexpr int LIMIT = sizeof(Scalar) == 4 ? 1 - FLT_MIN_EXP : 1 - DBL_MIN_EXP;
    if (peak >= 0x1p-24f && peak < 0x1p24f) return 1;
    return ldexp(Scalar(1), -greater(-LIMIT, lesser(ilogb(peak), LIMIT)));
}

template <class T> struct Norm : LineOp<T> {
    using Scalar = Wide<T>;
    static constexpr bool WRITES_LINE = true;

    /* The moments of some elements, each multiplied by `factor`. Their mean is pivot + offset,
     * which has twice the digits of one number, so a small spread survives beside a large mean. */
    struct State {
        Scalar count = 0, factor = INFINITY, pivot = 0, offset = 0;
        Scalar squares = 0; /* of the deviations from the mean */

        DEVICE Scalar deviation(Scalar x) const { return (x * factor - pivot) - offset; }

        /* How far the mean of `other`, which has the same factor, is from this one. */
        DEVICE Scalar gap_to(State other) const {
            return ((other.pivot - pivot) - offset) + other.offset;
        }

        DEVICE State with_factor(Scalar smaller) const {
            if (smaller == factor) return *this;
            const Scalar ratio = smaller / factor;
            return {count, smaller, pivot * ratio, offset * ratio, squares * ratio * ratio};
        }
    };

    double epsilon;
    Scalar greatest_factor; /* any greater, and epsilon would overflow when it is scaled too */
    bool centred;

    DEVICE State merge(State a, State b) const {
        if (a.count == 0) return b;
        const Scalar factor = fmin(a.factor, b.factor);
        a = a.with_factor(factor), b = b.with_factor(factor);
        const Scalar count = a.count + b.count, gap = a.gap_to(b), share = b.count / count;
        const Scalar offset = a.offset + gap * share, pivot = a.pivot + offset;
        return {count, factor, pivot, offset - (pivot - a.pivot),
                a.squares + b.squares + gap * gap * a.count * share};
    }

    DEVICE State fold(State before, const Chunk<T> &chunk) const {
        auto sum_of = [&](auto f) {
            Scalar sum = 0;
            chunk.for_each([&](Scalar x, bool real, int64_t) { sum += real ? f(x) : 0; });
            return sum;
        };
        Scalar peak = 0;
        chunk.for_each([&](Scalar x, bool, int64_t) { peak = fmax(peak, fabs(x)); });
        State s = {sum_of([](Scalar) { return Scalar(1); }),
                   fmin(factor_for(peak), greatest_factor)};
        if (centred) {
            s.pivot = sum_of([&](Scalar x) { return x * s.factor; }) / s.count;
            s.offset = sum_of([&](Scalar x) { return x * s.factor - s.pivot; }) / s.count;
        }
        s.squares = sum_of([&](Scalar x) { return s.deviation(x) * s.deviation(x); });
        return merge(before, s);
    }

    DEVICE State merge_group(State own, ThreadGroup group) const {
        own = own.with_factor(-group.reduce(-own.factor, Larger()));
        State s = {group.reduce(own.count, Plus()), own.factor};
        if (centred) {
            s.pivot = group.reduce(own.count * own.pivot, Plus()) / s.count;
            s.offset = group.reduce(own.count * s.gap_to(own), Plus()) / s.count;
        }
        const Scalar gap = s.gap_to(own);
        s.squares = group.reduce(own.squares + own.count * gap * gap, Plus());
        return s;
    }

    /* Epsilon must not vanish, or the layer norm of a constant line would be 0 / 0. */
    DEVICE Scalar scaled_epsilon(Scalar factor) const {
        return epsilon > 0 ? fmax(Scalar(epsilon * factor * factor), LEAST_NORMAL<Scalar>) : 0;
    }

    /* Gives `f` the number of each of the chunk's vecs, and its results. */
    template <class F> DEVICE void for_each_result(State s, const Chunk<T> &chunk, F f) const {
        constexpr int N = Chunk<T>::N;
        const Scalar scale = 1 / sqrt(s.squares / s.count + scaled_epsilon(s.factor));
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
            f(vec, values);
        });
    }

    DEVICE void finish(State s, const Chunk<T> &chunk) const {
        for_each_result(s, chunk, [&](int vec, const auto &values) {
            store_as(chunk.lines.dtypes[TARGET], chunk.run(TARGET, vec), values);
        });
    }
};

template <class T> Norm<T> describe_norm(const ndv_instruction *in) {
    const ndv_norm *norm = (const ndv_norm *)in->attributes;
    return {{}, norm->epsilon, factor_for(Wide<T>(sqrt(norm->epsilon))), norm->centred != 0};
}

inline Lines lines_of_norm(const ndv_instruction *in) {
    const ndv_norm *norm = (const ndv_norm *)in->attributes;
    const ndv_tensor &x = in->operands[1];
    ndv_tensor absent = x;
    absent.data = nullptr;
    const ndv_tensor operands[] = {x, in->operands[0], norm->has_weight ? in->operands[2] : absent,
                                   norm->has_bias ? in->operands[in->count - 1] : absent};
    return Lines(operands, LINE_OPERANDS, UINT64_C(1) << (x.rank - 1));
}
