/* out = x @ weight^T + bias, for a packed weight: the choice of kernel. */
#include "cuda/weights_linear.cuh"

int ndv_gpu_linear(const ndv_instruction *in, const ndv_queue *queue) {
    const Linear job = describe_linear(in);
    const ndv_format format = ndv_format_of(job.code);
    NDV_TRY(job.weight.check_alignment(format));
    if (suits_one_row_kernel(job)) return multiply_one_row(job, nullptr, queue);
    if (format.group) return multiply_int8_tiles(job, queue);
    return (job.m <= FEW_X_ROWS ? multiply_few_rows_by_floats : multiply_float_tiles)(job, queue);
}
