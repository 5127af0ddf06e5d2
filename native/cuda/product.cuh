/* A batch of matrix products, as each of the methods sees it. */
#pragma once

#include "cuda/elements.cuh"

enum { OUT, A, B, C, MATRICES };

struct Matrix {
    char *data; /* null for an absent c */
    int64_t row, col;
    ndv_dtype dtype;
};

struct Product {
    int64_t m, n, k;
    Matrix matrices[MATRICES];
    int64_t alpha, beta; /* the bits of scalars */
    bool scaled;         /* false if alpha and beta are both 1 */
    LoopNest<MATRICES> batch;

    template <class Scalar> HOST_DEVICE Scalar factor(int64_t bits) const {
        return scaled ? same_bits<Scalar>(bits) : 1;
    }
};

/* Integers are multiplied unsigned, so that they wrap. */
template <class T> using ProductScalar = std::conditional_t<is_float<T>, Wide<T>, Key<T>>;

int multiply_in_tiles(const Product &product, const ndv_queue *queue);
int multiply_by_lines(const Product &product, const ndv_queue *queue);
