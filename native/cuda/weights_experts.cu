/* The product of each row of x with the expert that it names, out of a stack of packed weights.
 *
 * A block takes one row of x, and each of its threads one row of that row's expert. It walks along
 * k a chain at a time, in the CPU's order. Rows that share an expert share only the L2 cache. */
#include "cuda/weights_linear.cuh"

enum { OUT, X, IDS, ROUTED_OPERANDS };

/* The last axis of an operand. */
struct Columns {
    char *data;
    int64_t step;
    ndv_dtype dtype;

    Columns() = default;
    explicit Columns(const ndv_tensor &x)
        : data(x.data), step(x.strides[x.rank - 1]), dtype(x.dtype) {}
    DEVICE Run at(int64_t offset, int64_t column) const {
        return {data + offset + column * step, 0, 1};
    }
};

struct Experts {
    Weight weight;
    Indices ids;
    Columns out, x, bias; /* bias.data may be null */
    int64_t bias_row;
    int64_t n, k, strips; /* n in strips of BLOCK */
    LoopNest<ROUTED_OPERANDS> rows;
};

/* The terms from `start` up to `end` of a row of x with a row of a panel. The whole block calls it.
 */
template <ndv_format_code CODE>
DEVICE float chain_of(XRow x, const char *panel, int row, int64_t start, int64_t end) {
    const ndv_format format = ndv_format_of(CODE);
    float chain = 0;
    if constexpr (IS_FLOAT_FORMAT<CODE>) {
        NO_UNROLL for (int64_t i = start; i < end; i++) {
            char *element = (char *)panel + (i * NDV_PANEL_ROWS + row) * format.bytes;
            const float w = load_as<float, 1>(format.dtype, {element, 0, 1})[0];
            chain = fmaf(x.quad(i, i + 1)[0], w, chain);
        }
    } else {
        Int8Block *rounded = shared<Int8Block>();
        const int own = threadIdx.x / MOST_QUADS;
        round_block(float(format.x_limit), x, start / NDV_INT8_BLOCK + own,
                    start + own * NDV_INT8_BLOCK < end ? rounded + own : nullptr);
        __syncthreads();
        NO_UNROLL for (int64_t first = start; first < end; first += NDV_INT8_BLOCK) {
            const Int8Block block = rounded[(first - start) / NDV_INT8_BLOCK];
            UNROLL for (int place = 0; place < NDV_INT8_BLOCK / format.group; place++) {
                const auto w = unpack_from_panel<CODE>(panel, row, first + place * format.group);
                chain = add_group<CODE>(chain, w, block, place);
            }
        }
        __syncthreads();
    }
    return chain;
}

/* A bad index gives zeros, as it does in a gather. */
template <ndv_format_code CODE>
__global__ void __launch_bounds__(BLOCK, 2)
    linear_by_experts(GRID_CONSTANT Experts job, int64_t tasks) {
    FOR_EACH_TASK (task, tasks) {
        const auto start = job.rows.offsets(task / job.strips);
        const int64_t column = task % job.strips * BLOCK + threadIdx.x;
        int64_t expert;
        const bool found = job.ids.read(start[IDS], expert);
        float total = 0;
        if (found) {
            const int64_t row = expert * job.n + lesser(column, job.n - 1);
            const char *panel = job.weight.data + row / NDV_PANEL_ROWS * job.weight.stride;
            const XRow x = {job.x.data + start[X], job.x.step, job.x.dtype};
            for (int64_t first = 0; first < job.k; first += NDV_INT8_CHAIN) {
                const float chain = chain_of<CODE>(x, panel, int(row % NDV_PANEL_ROWS), first,
                                                   lesser(first + NDV_INT8_CHAIN, job.k));
                total = first ? __fadd_rn(total, chain) : chain;
            }
        }
        if (column >= job.n) continue;
        if (found && job.bias.data) {
            const Run bias = job.bias.at(expert * job.bias_row, column);
            total = __fadd_rn(total, load_as<float, 1>(job.bias.dtype, bias)[0]);
        }
        store_as<float, 1>(job.out.dtype, job.out.at(start[OUT], column), {total});
    }
}

int ndv_gpu_linear_experts(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor *operands = in->operands;
    const auto code = ndv_format_code(in->attributes[0]);
    ndv_tensor by_rows[] = {operands[NDV_LINEAR_OUT], operands[NDV_LINEAR_X],
                            operands[NDV_EXPERTS_IDS]};
    Experts job = {Weight(operands[NDV_LINEAR_WEIGHT]), Indices(in, NDV_EXPERTS_IDS, queue),
                   Columns(by_rows[OUT]), Columns(by_rows[X])};
    NDV_TRY(job.weight.check_alignment(ndv_format_of(code)));
    if (in->count > NDV_EXPERTS_BIAS) {
        job.bias = Columns(operands[NDV_EXPERTS_BIAS]);
        job.bias_row = operands[NDV_EXPERTS_BIAS].strides[0];
    }
    const int last = by_rows[OUT].rank = by_rows[X].rank = by_rows[IDS].rank;
    job.n = by_rows[OUT].shape[last], job.k = by_rows[X].shape[last];
    job.rows = LoopNest<ROUTED_OPERANDS>(by_rows, ROUTED_OPERANDS, 0);
    job.strips = ceil_div(job.n, BLOCK);
    const Grid grid = {job.rows.volume * job.strips, BLOCK, BLOCKS_PER_CHAIN * sizeof(Int8Block)};
    return with_format(code, [&](auto format) {
        return launch(queue, grid, linear_by_experts<decltype(format)::value>, job, grid.tasks);
    });
}
