/* Products with few rows, whose speed is that of reading b. Each result is a dot product along one
 * column of b, which lines.cuh takes as a line. */
#include <initializer_list>

#include "cuda/lines.cuh"
#include "cuda/product.cuh"

/* As operands of Lines, b is the SOURCE and out the TARGET. These are a and c. */
enum { FACTOR = 2, ADDEND };

template <class T> struct Dot : SummingOp<T, ProductScalar<T>> {
    using Scalar = ProductScalar<T>;
    Scalar alpha, beta;

    DEVICE Scalar fold(Scalar before, const Chunk<T> &chunk) const {
        Scalar sum = 0;
        chunk.for_each_vec([&](int vec) {
            auto a =
                load_as<Scalar, Chunk<T>::N>(chunk.lines.dtypes[FACTOR], chunk.run(FACTOR, vec));
            UNROLL for (int i = 0; i < Chunk<T>::N; i++) {
                sum = multiply_add(a[i], Scalar(widen(chunk.values(vec)[i])), sum);
            }
        });
        return before + sum;
    }

    DEVICE void finish(Scalar sum, const Chunk<T> &chunk) const {
        const Lines &lines = chunk.lines;
        Vec<Scalar, 1> result = {alpha * sum};
        if (lines.data[ADDEND])
            result[0] +=
                beta * load_as<Scalar, 1>(lines.dtypes[ADDEND], {chunk.start(ADDEND), 0, 1})[0];
        store_as(lines.dtypes[TARGET], {chunk.start(TARGET), 0, 1}, result);
    }
};

int multiply_by_lines(const Product &p, const ndv_queue *queue) {
    const Matrix &out = p.matrices[OUT], &a = p.matrices[A], &b = p.matrices[B], &c = p.matrices[C];
    Lines lines = {};
    lines.length = p.k, lines.steps[SOURCE] = b.row, lines.steps[FACTOR] = a.col;
    lines.across.add_outer({p.n, {b.col, out.col, 0, c.col}});
    lines.across.add_outer({p.m, {0, out.row, a.row, c.row}});
    for (int i = 0; i < p.batch.rank; i++) {
        const int64_t *strides = p.batch.axes[i].strides;
        lines.across.add_outer(
            {p.batch.axes[i].extent, {strides[B], strides[OUT], strides[A], strides[C]}});
    }
    int operand = 0;
    for (const Matrix &x : {b, out, a, c})
        lines.data[operand] = x.data, lines.dtypes[operand++] = x.dtype;

    return with_number_type(b.dtype, [&](auto item) {
        using Scalar = ProductScalar<decltype(item)>;
        return run_along_lines(
            lines, Dot<decltype(item)>{{}, p.factor<Scalar>(p.alpha), p.factor<Scalar>(p.beta)},
            queue);
    });
}
