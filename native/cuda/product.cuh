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
    /* A packed weight keeps b in panels of NDV_PANEL_ROWS columns. This is how many bytes to skip
     * after each panel, and 0 for a plain matrix. */
    int64_t panel_gap;

    template <class Scalar> HOST_DEVICE Scalar factor(int64_t bits) const {
        return scaled ? same_bits<Scalar>(bits) : 1;
    }
};

/* Integers are multiplied unsigned, so that they wrap. */
template <class T> using ProductScalar = std::conditional_t<is_float<T>, Wide<T>, Key<T>>;

/* Only the tiles can read panels. */
int multiply_in_tiles(const Product &product, const ndv_queue *queue);
int multiply_by_lines(const Product &product, const ndv_queue *queue);

/* NDV_OP_LINEAR in tiles, for a weight whose format is the float type `dtype`. */
int multiply_by_float_panels(const ndv_instruction *in, ndv_dtype dtype, const ndv_queue *queue);
