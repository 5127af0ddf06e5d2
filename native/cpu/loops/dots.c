/* A batch of 1 x 1 products, vectorised across the batch. */
#include "cpu/loops/product.h"
#include "cpu/runtime/pool.h"

enum {
    DOTS_PER_TASK = 256, /* at most */
    TERMS_PER_CYCLE = 2, /* about what transposing both operands allows */
};

typedef struct {
    const ndv_product *first;
    const ndv_axes *batch;
    ndv_axis across;             /* the batch axis that the vectors run along */
    int64_t width, tasks_across; /* the products in a task, and the tasks along that axis */
} dots_job;

/* Neighbouring products become the columns of two k x width matrices, a and b. */
static void run_dots(const void *context, int64_t task, char *sums) {
    const dots_job *job = context;
    const int64_t *steps = job->across.strides;
    ndv_product p = ndv_product_at(job->first, job->batch, task / job->tasks_across);
    p.out.col = steps[NDV_PRODUCT_OUT];
    if (p.c.data) p.c.col = steps[NDV_PRODUCT_C];
    ndv_matrix a = {p.a.data, p.a.col, steps[NDV_PRODUCT_A], p.a.dtype},
               b = {p.b.data, p.b.row, steps[NDV_PRODUCT_B], p.b.dtype};

    int64_t left = task % job->tasks_across * job->width;
    int64_t end = min64(left + job->width, job->across.extent);
    for (int64_t cols; left < end; left += cols) {
        cols = min64(p.kernels->panel_cols, end - left);
        for (int64_t start = 0; start < p.k; start += NDV_CHAIN_LENGTH)
            p.kernels->dots(&(ndv_block){
                ndv_matrix_at(a, start, left), ndv_matrix_at(b, start, left), .sums = {sums},
                .n = cols, .k = min64(NDV_CHAIN_LENGTH, p.k - start), .add = start > 0});
        ndv_finish_product(&p, (ndv_rows){sums, 0}, 0, left, 1, cols);
    }
}

int ndv_multiply_dots(const ndv_product *p, ndv_axes *batch) {
    int threads = ndv_threads_for((double)ndv_axes_volume(batch) * (double)p->k / TERMS_PER_CYCLE);
    dots_job job = {p, batch, .across = ndv_take_axis(batch, batch->rank - 1)};
    job.width =
        min64(even_piece(job.across.extent, threads, p->kernels->panel_cols), DOTS_PER_TASK);
    job.tasks_across = ceil_div(job.across.extent, job.width);
    return ndv_run_job(&(ndv_job){run_dots, &job, ndv_axes_volume(batch) * job.tasks_across,
                                  threads, p->kernels->panel_cols * p->kernels->scalar_size});
}
