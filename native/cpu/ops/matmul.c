/* Restates a matmul instruction in the form that runs fastest. No form changes the result's
 * bits.
 *
 * Batch axes are merged into the rows or the columns where they can be, and the product is
 * transposed if that suits the kernels. Then it goes one of three ways:
 *
 *   a small output and a long k   split-k: the chains become a batch      multiply_split_k
 *   many 1 x 1 outputs            vectors run across the batch            loops/dots.c
 *   anything else                 tiles of the output                     loops/product.c */
#include "cpu/loops/product.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    OUT = NDV_PRODUCT_OUT,
    A = NDV_PRODUCT_A,
    B = NDV_PRODUCT_B,
    C = NDV_PRODUCT_C,
};

enum { FEWEST_DOTS = 4 }; /* fewer would leave most of each vector empty */

/* When k is split among the threads. */
enum {
    SPLIT_K_MOST_ELEMENTS = 65536, /* a larger output has tiles enough for the threads, */
    SPLIT_K_PANELS_PER_THREAD = 4, /* and so has one with a side of this many panels each */
    SPLIT_K_FEWEST_CHAINS = 4,
    SPLIT_K_CHAINS_PER_THREAD = 2, /* at least */
    SPLIT_K_BYTES = 8 << 20,       /* of chains that may wait to be added */
};

static int multiply(const ndv_kernels *kernels, const ndv_tensor *operands, int count,
                    const void *alpha, const void *beta, ndv_epilogue *epilogue);

/* An axis of one element may have any stride, so it gets the one that the kernels like. */
static ndv_matrix last_two_axes(const ndv_tensor *t) {
    const int64_t *shape = t->shape + t->rank - 2, *strides = t->strides + t->rank - 2;
    return (ndv_matrix){t->data, shape[0] > 1 ? strides[0] : t->item_size,
                        shape[1] > 1 ? strides[1] : t->item_size, t->dtype};
}

/* Products that share b, and whose rows are evenly spaced from one to the next, are one taller
 * product: (8, 5, 64) @ (64, 32) becomes (40, 64) @ (64, 32). */
static void merge_batch_into_rows(ndv_product *p, ndv_axes *batch) {
    for (int position = batch->rank - 1; position >= 0; position--) {
        const ndv_axis *axis = ndv_axis_at(batch, position);
        int64_t c_step = p->c.data ? axis->strides[C] : 0;
        int64_t a_step = axis->strides[p->transposed ? B : A];
        if (axis->strides[p->transposed ? A : B] != 0) continue;
        if (p->m == 1)
            p->out.row = axis->strides[OUT], p->a.row = a_step, p->c.row = c_step;
        else if (axis->strides[OUT] != p->m * p->out.row || a_step != p->m * p->a.row ||
                 c_step != p->m * p->c.row)
            continue;
        p->m *= ndv_take_axis(batch, position).extent;
    }
}

/* (a @ b).T is b.T @ a.T, term for term. */
static void transpose(ndv_product *p) {
    *p = (ndv_product){p->kernels,
                       ndv_transposed(p->out),
                       ndv_transposed(p->b),
                       ndv_transposed(p->a),
                       ndv_transposed(p->c),
                       p->n,
                       p->m,
                       p->k,
                       p->alpha,
                       p->beta,
                       !p->transposed};
}

/* The kernels vectorise along n, and have streaming forms for a small m. So a tall product of a
 * few columns is transposed, and so is a tall one whose output is column-major. */
static bool is_better_transposed(const ndv_product *p) {
    bool a_by_cols = abs64(p->a.row) < abs64(p->a.col);
    int64_t few = a_by_cols ? NDV_ROW_STREAM_ROWS : NDV_COL_STREAM_ROWS;
    if (p->n <= few && p->m > p->n) return p->m >= p->kernels->panel_cols;
    return p->m > NDV_ROW_STREAM_ROWS && abs64(p->out.row) < abs64(p->out.col);
}

/* Computes `count` chains of `length` terms each, from term `start` on, as a batch of products.
 * `results` gets a dense m x n matrix for each. */
static int multiply_chains(const ndv_product *p, char *results, int64_t start, int64_t count,
                           int64_t length) {
    int64_t size = p->kernels->scalar_size;
    ndv_tensor operands[] = {
        {results, p->kernels->dtype, 3, size, (int64_t[]){count, p->m, p->n},
         (int64_t[]){p->m * p->n * size, p->n * size, size}},
        {ndv_matrix_at(p->a, 0, start).data, p->a.dtype, 3, ndv_dtype_size(p->a.dtype),
         (int64_t[]){count, p->m, length}, (int64_t[]){length * p->a.col, p->a.row, p->a.col}},
        {ndv_matrix_at(p->b, start, 0).data, p->b.dtype, 3, ndv_dtype_size(p->b.dtype),
         (int64_t[]){count, length, p->n}, (int64_t[]){length * p->b.row, p->b.row, p->b.col}},
    };
    return multiply(p->kernels, operands, NDV_LENGTH(operands), NULL, NULL, NULL);
}

/* A small output with a long k has no tiles to share out, but its chains are independent. They
 * are computed as a batch, up to `capacity` at a time, and then added in order. `buffer` has
 * room for the total, followed by those chains. */
static int multiply_split_k(const ndv_product *p, char *buffer, int64_t capacity) {
    int64_t elements = p->m * p->n, bytes = elements * p->kernels->scalar_size;
    for (int64_t start = 0; start < p->k;) {
        int64_t length = min64(NDV_CHAIN_LENGTH, p->k - start);
        int64_t count = min64((p->k - start) / length, capacity);
        bool first = start == 0; /* the very first chain lands where the total is kept */
        NDV_TRY(multiply_chains(p, first ? buffer : buffer + bytes, start, count, length));
        p->kernels->add_rows(buffer, (ndv_rows){buffer + bytes, bytes}, count - first, elements);
        start += count * length;
    }
    ndv_finish_product(p, (ndv_rows){buffer, p->n * p->kernels->scalar_size}, 0, 0, p->m, p->n);
    return NDV_OK;
}

static bool should_split_k(const ndv_product *p, int64_t products) {
    int64_t chains = p->k / NDV_CHAIN_LENGTH, elements = p->m * p->n;
    if (chains < SPLIT_K_FEWEST_CHAINS || elements > SPLIT_K_MOST_ELEMENTS) return false;
    /* Even on one thread, a dot product's chains can fill the lanes that a small batch cannot. */
    if (elements == 1) return products < p->kernels->lanes;
    int threads = ndv_threads_for(ndv_product_cycles(p));
    if (products >= threads || chains < SPLIT_K_CHAINS_PER_THREAD * threads) return false;
    /* Cutting a row-major b along k leaves each thread one contiguous part of it. */
    bool streams_rows = p->m <= NDV_ROW_STREAM_ROWS && abs64(p->b.col) < abs64(p->b.row);
    return streams_rows ||
           max64(p->m, p->n) < SPLIT_K_PANELS_PER_THREAD * threads * p->kernels->panel_cols;
}

static int multiply_each_split_k(const ndv_product *first, const ndv_axes *batch) {
    int64_t bytes = first->m * first->n * first->kernels->scalar_size;
    int64_t capacity = min64(SPLIT_K_BYTES / bytes, first->k / NDV_CHAIN_LENGTH);
    char *buffer = ndv_allocate((capacity + 1) * bytes, false);
    int status = buffer ? NDV_OK : NDV_ERROR_MEMORY;
    for (int64_t i = 0; i < ndv_axes_volume(batch) && status == NDV_OK; i++) {
        ndv_product p = ndv_product_at(first, batch, i);
        status = multiply_split_k(&p, buffer, capacity);
    }
    ndv_free(buffer);
    return status;
}

static int multiply(const ndv_kernels *kernels, const ndv_tensor *operands, int count,
                    const void *alpha, const void *beta, ndv_epilogue *epilogue) {
    int row = operands[OUT].rank - 2, col = row + 1;
    ndv_product p = {kernels,
                     last_two_axes(&operands[OUT]),
                     last_two_axes(&operands[A]),
                     last_two_axes(&operands[B]),
                     .m = operands[OUT].shape[row],
                     .n = operands[OUT].shape[col],
                     .k = operands[A].shape[col],
                     .alpha = alpha,
                     .beta = beta};
    if (count > C) p.c = last_two_axes(&operands[C]);
    ndv_axes batch;
    ndv_collapse_axes(&batch, operands, count, UINT64_C(3) << row);

    if (batch.rank > 0) {
        /* Into the rows and then, by way of the transpose, into the columns. */
        merge_batch_into_rows(&p, &batch);
        transpose(&p);
        merge_batch_into_rows(&p, &batch);
        transpose(&p);
    }
    if (is_better_transposed(&p)) transpose(&p);

    int64_t products = ndv_axes_volume(&batch);
    if (should_split_k(&p, products)) {
        NDV_TRY(multiply_each_split_k(&p, &batch));
    } else if (p.m * p.n == 1 && p.k > 0 && products >= FEWEST_DOTS) {
        NDV_TRY(ndv_multiply_dots(&p, &batch));
    } else {
        /* An epilogue counts rows and columns as they lie in `out`. */
        if (products == 1 && !p.transposed && p.n == operands[OUT].shape[col])
            p.epilogue = epilogue;
        NDV_TRY(ndv_multiply_tiles(&p, &batch));
    }
    return epilogue && !p.epilogue ? ndv_cpu_elementwise(epilogue->elementwise) : NDV_OK;
}

int ndv_cpu_matmul(const ndv_instruction *in) {
    const ndv_kernels *kernels =
        ndv_current_kernels()[ndv_arithmetic_type(in->operands[OUT].dtype)];
    const int64_t *alpha = in->attribute_count ? in->attributes : NULL;
    return multiply(kernels, in->operands, in->count, alpha, alpha ? alpha + 1 : NULL,
                    in->epilogue);
}
