/* Chooses how to compute a product: by cuBLAS, by lines if it has few rows or columns, or in tiles.
 * A product may be transposed first, as (a b)^T = b^T a^T, to suit the method. */
#include <initializer_list>

#include "cuda/product.cuh"

/* Up to this many rows, a tile would be mostly padding. */
constexpr int FEW_ROWS = 4;
/* A product with a long k and no more results than one tile would leave all blocks but one idle. */
constexpr int FEW_RESULTS = 4096, DEEP = 1024;

static Product describe(const ndv_instruction *in) {
    const int row = in->operands->rank - 2, col = row + 1;
    Product p = {in->operands[OUT].shape[row], in->operands[OUT].shape[col],
                 in->operands[A].shape[col]};
    for (int i = 0; i < in->count; i++) {
        const ndv_tensor &x = in->operands[i];
        p.matrices[i] = {x.data, x.shape[row] > 1 ? x.strides[row] : 0,
                         x.shape[col] > 1 ? x.strides[col] : 0, x.dtype};
    }
    p.scaled = in->attribute_count > 0;
    if (p.scaled) p.alpha = in->attributes[0], p.beta = in->attributes[1];
    p.batch = LoopNest<MATRICES>(in->operands, in->count, axes_from(row));
    return p;
}

/* Products that share b, and whose rows follow on from each other, are one tall product. */
static void fold_batch_into_rows(Product &p) {
    const auto axis = p.batch.axis(0);
    if (axis.extent == 1 || axis.strides[B] != 0) return;
    for (int i : {OUT, A, C})
        if (p.m > 1 && axis.strides[i] != p.m * p.matrices[i].row) return;
    if (p.m == 1)
        for (int i : {OUT, A, C}) p.matrices[i].row = axis.strides[i];
    p.m *= p.batch.take(0).extent;
}

template <class T> static void exchange(T &a, T &b) {
    T kept = a;
    a = b, b = kept;
}

static void transpose(Product &p) {
    exchange(p.m, p.n);
    exchange(p.matrices[A], p.matrices[B]);
    for (Matrix &x : p.matrices) exchange(x.row, x.col);
    for (int i = 0; i < p.batch.rank; i++)
        exchange(p.batch.axes[i].strides[A], p.batch.axes[i].strides[B]);
}

/* Sets `taken` if cuBLAS has done the product. An alpha of zero is not offered, as cuBLAS would
 * then skip a and b, and miss a NaN in them. */
static int offer_to_blas(const ndv_instruction *in, const Product &p, const ndv_queue *queue,
                         bool &taken) {
    const ndv_dtype dtype = p.matrices[OUT].dtype;
    const bool wide = dtype == NDV_FLOAT64;
    const double alpha = wide ? p.factor<double>(p.alpha) : p.factor<float>(p.alpha);
    const int64_t alpha_bits = wide ? same_bits<int64_t>(alpha) : same_bits<int64_t>(float(alpha));
    const int64_t beta_bits = in->count > C ? p.beta : 0;
    bool suits = p.batch.rank <= 1 && alpha != 0;
    for (int i = A; i < in->count; i++) suits &= p.matrices[i].dtype == dtype;
    if (!suits) return NDV_OK;

    auto matrix = [&](int i) {
        const Matrix &x = p.matrices[i];
        return ndv_blas_matrix{x.data, x.row, x.col, p.batch.axis(0).strides[i]};
    };
    const ndv_blas_product product = {dtype,          p.m,         p.n,       p.k,
                                      p.batch.volume, matrix(OUT), matrix(A), matrix(B),
                                      &alpha_bits,    &beta_bits};
    const void *handle;
    NDV_TRY(ndv_blas_find_handle(&product, ndv_gpu_stream(queue), &handle));
    if (!handle) return NDV_OK;
    if (in->count > C) {
        ndv_tensor sides[] = {in->operands[OUT], in->operands[C]};
        const ndv_instruction copy = {NDV_OP_COPY, 1, 2, sides};
        NDV_TRY(ndv_gpu_copy(&copy, queue));
    }
    return ndv_blas_multiply(handle, &product, &taken);
}

int ndv_gpu_matmul(const ndv_instruction *in, const ndv_queue *queue) {
    Product p = describe(in);
    fold_batch_into_rows(p);
    bool taken = false;
    NDV_TRY(offer_to_blas(in, p, queue, taken));
    if (taken) return NDV_OK;

    if (min64(p.m, p.n) <= FEW_ROWS || (p.m * p.n * p.batch.volume <= FEW_RESULTS && p.k >= DEEP)) {
        if (p.n < p.m) transpose(p);
        return multiply_by_lines(p, queue);
    }
    if (abs64(p.matrices[OUT].row) < abs64(p.matrices[OUT].col)) transpose(p);
    return multiply_in_tiles(p, queue);
}
