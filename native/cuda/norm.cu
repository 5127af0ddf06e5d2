/* RMS norm and layer norm by themselves. weights_few_rows.cu also takes one into a product. */
#include "cuda/norm.cuh"

int ndv_gpu_norm(const ndv_instruction *in, const ndv_queue *queue) {
    return with_float_type(in->operands[1].dtype, [&](auto item) {
        return run_along_lines(lines_of_norm(in), describe_norm<decltype(item)>(in), queue);
    });
}
