/* A few rows of x times a packed weight of any format, as in decoding.
 *
 * The time goes on reading the weight, which takes many more threads than it has rows. So a block
 * takes one panel, and each of its warps takes a chain. Warp 0 then adds the chains in order, as
 * the CPU does. For k = 4096 that is 16 warps, in one round.
 *
 * With one row, a launch costs about as much as its work. So each block rounds the row for itself,
 * and first computes the norm that makes the row, if a program has one just before the product. */
#include "cuda/norm.cuh"
#include "cuda/weights_linear.cuh"

constexpr int MOST_WARPS = 16, MOST_THREADS = MOST_WARPS * WARP;

/* A row of x. A quantised weight reads it rounded, and a float weight as it is. */
struct Factor {
    const Int8Block *rounded;
    XRow floats;
};

/* As add_block, for a panel of floats, which is a row-major matrix of k by NDV_PANEL_ROWS. All the
 * block's weights are asked for before the first is used, so that their loads overlap. */
template <ndv_format_code CODE, int ROWS>
DEVICE void add_float_block(float (&chains)[ROWS][1], const char *panel, int64_t block, int64_t k,
                            const Factor (&x)[ROWS]) {
    using T = std::conditional_t<CODE == NDV_FORMAT_float32, float,
                                 std::conditional_t<CODE == NDV_FORMAT_float16, f16, bf16>>;
    const int64_t first = block * NDV_INT8_BLOCK;
    const int terms = at_most(k - first, NDV_INT8_BLOCK);
    const T *column = (const T *)panel + first * NDV_PANEL_ROWS + threadIdx.x % WARP;
    T w[NDV_INT8_BLOCK] = {};
    UNROLL for (int i = 0; i < NDV_INT8_BLOCK; i++) {
        if (i < terms) w[i] = column[i * NDV_PANEL_ROWS];
    }
    UNROLL for (int i = 0; i < NDV_INT8_BLOCK; i += 4) {
        UNROLL for (int r = 0; r < ROWS; r++) {
            const auto quad = x[r].floats.quad(first + i, k);
            UNROLL for (int j = 0; j < 4; j++) {
                chains[r][0] = fmaf(quad[j], widen(w[i + j]), chains[r][0]);
            }
        }
    }
}

/* The whole block multiplies the rows of x from `top` on by one panel, and writes the results. */
template <ndv_format_code CODE, int ROWS>
DEVICE void multiply_panel(const Linear &job, int64_t panel, int64_t top, const Factor (&x)[ROWS]) {
    auto *results = shared<float[ROWS][WARP]>(); /* by warp */
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const char *const panels[] = {job.panel(panel)};
    float totals[ROWS];
    UNROLL for (float &total : totals) total = NO_CHAINS;

    for (int64_t first_chain = 0; first_chain < job.chains; first_chain += warps) {
        const int64_t first = (first_chain + warp) * BLOCKS_PER_CHAIN;
        const int blocks = job.blocks_in(first_chain + warp);
        float chains[ROWS][1] = {};
        if constexpr (IS_FLOAT_FORMAT<CODE>) {
            NO_UNROLL for (int i = 0; i < blocks; i++) {
                add_float_block<CODE>(chains, panels[0], first + i, job.k, x);
            }
        } else {
            /* With one row there are registers to unroll, so that the loads of several blocks are
             * in flight. */
            _Pragma("unroll FEW_X_ROWS / ROWS") for (int i = 0; i < blocks; i++) {
                add_block<CODE>(chains, panels, first + i,
                                [&](int r) { return x[r].rounded[first + i]; });
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) results[warp][r][lane] = chains[r][0];
        __syncthreads();
        const int summed = warp == 0 ? at_most(job.chains - first_chain, warps) : 0;
        NO_UNROLL for (int w = 0; w < summed; w++) {
            UNROLL for (int r = 0; r < ROWS; r++) {
                totals[r] = __fadd_rn(totals[r], results[w][r][lane]);
            }
        }
        __syncthreads();
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        if (warp == 0) write_result(job, top + r, panel, totals[r]);
    }
}

template <ndv_format_code CODE>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    linear_by_chains(GRID_CONSTANT Linear job, int64_t tiles_down) {
    FOR_EACH_TASK (task, job.panels * tiles_down) {
        const int64_t top = task % tiles_down * FEW_X_ROWS;
        Factor x[FEW_X_ROWS];
        UNROLL for (int r = 0; r < FEW_X_ROWS; r++) {
            x[r] = {job.rounded_row(top + r), job.x_row(top + r)};
        }
        multiply_panel<CODE>(job, task / tiles_down, top, x);
    }
}

/* A norm of one float32 line, which a group of threads can hold in registers. */
struct RowNorm {
    static constexpr int LONGEST = LARGEST_GROUP * Chunk<float>::LENGTH;
    Lines lines; /* with a length of 0 if there is no norm */
    Norm<float> op;
    ThreadGroup group;
};

/* Leaves the norm's results in `row`. It takes the steps of along_lines, and so gives its bits.
 * Block 0 also writes the norm's own output, which a later op may read. */
static __device__ __noinline__ void normalise(const RowNorm &norm, float *row) {
    Chunk<float> chunk = {norm.lines, {}, norm.group.size * Chunk<float>::N};
    chunk.read<Norm<float>>(norm.group.rank() * Chunk<float>::N, norm.lines.length);
    Norm<float>::State state = {};
    if (chunk.left > 0) state = norm.op.fold(state, chunk);
    state = norm.op.merge_group(state, norm.group);
    if (norm.group.number() > 0) return;
    norm.op.for_each_result(state, chunk, [&](int vec, const auto &values) {
        store({(char *)(row + chunk.place(vec)), sizeof(float), chunk.count(vec)}, values);
        if (blockIdx.x == 0) store(chunk.run(TARGET, vec), values);
    });
}

static __device__ __noinline__ void round_row(float limit, XRow row, int blocks,
                                              Int8Block *rounded) {
    for (int first = 0; first < blocks; first += blockDim.x / MOST_QUADS) {
        const int block = first + threadIdx.x / MOST_QUADS;
        round_block(limit, row, block, block < blocks ? rounded + block : nullptr);
    }
}

/* Shared memory has a float for each thread, then the rounded row, then the normalised one. */
template <ndv_format_code CODE>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    linear_of_one_row(GRID_CONSTANT Linear job, GRID_CONSTANT RowNorm norm) {
    const int blocks = IS_FLOAT_FORMAT<CODE> ? 0 : int(job.blocks);
    Int8Block *rounded = (Int8Block *)(shared<float>() + blockDim.x);
    Factor x[] = {{rounded, job.x_row(0)}};
    if (norm.lines.length > 0) {
        x->floats = {(char *)(rounded + blocks), sizeof(float), NDV_FLOAT32};
        normalise(norm, (float *)x->floats.data);
        __syncthreads();
    }
    if (blocks > 0) {
        round_row(job.x_limit, x->floats, blocks, rounded);
        __syncthreads();
    }
    FOR_EACH_TASK (panel, job.panels) multiply_panel<CODE>(job, panel, 0, x);
}

static int threads_for(const Linear &job) { return int(min64(job.chains, MOST_WARPS)) * WARP; }

static size_t rounded_bytes(const Linear &job) {
    return ndv_format_of(job.code).group ? job.blocks * sizeof(Int8Block) : 0;
}

int multiply_few_rows(const Linear &job, const ndv_queue *queue) {
    const int threads = threads_for(job);
    const int64_t tiles_down = ceil_div(job.m, FEW_X_ROWS);
    const Grid grid = {job.panels * tiles_down, threads, threads * FEW_X_ROWS * sizeof(float)};
    return with_format(job.code, [&](auto code) {
        return launch(queue, grid, linear_by_chains<decltype(code)::value>, job, tiles_down);
    });
}

bool suits_one_row_kernel(const Linear &job) {
    return job.m == 1 && MOST_THREADS * sizeof(float) + rounded_bytes(job) <= MOST_SHARED_BYTES;
}

/* The grid has only as many blocks as run at once, so that each prepares the row just once. */
int multiply_one_row(const Linear &job, const ndv_instruction *norm, const ndv_queue *queue) {
    RowNorm before = {};
    int threads = threads_for(job);
    if (norm) {
        before = {lines_of_norm(norm), describe_norm<float>(norm)};
        before.group = group_for<float>(before.lines);
        threads = int(round_up(threads, before.group.size));
    }
    const int64_t resident = queue->facts->multiprocessors * (MOST_THREADS / threads);
    const Grid grid = {min64(job.panels, resident), threads,
                       (threads + before.lines.length) * sizeof(float) + rounded_bytes(job)};
    return with_format(job.code, [&](auto code) {
        return launch(queue, grid, linear_of_one_row<decltype(code)::value>, job, before);
    });
}

bool ndv_gpu_product_can_take(const ndv_instruction *norm) {
    static_assert(RowNorm::LONGEST / NDV_INT8_BLOCK * sizeof(Int8Block) +
                      (MOST_THREADS + RowNorm::LONGEST) * sizeof(float) <=
                  MOST_SHARED_BYTES);
    const ndv_tensor &out = norm->operands[0], &x = norm->operands[1];
    const int64_t length = x.shape[x.rank - 1];
    return out.dtype == NDV_FLOAT32 && x.dtype == NDV_FLOAT32 && length <= RowNorm::LONGEST &&
           ndv_element_count(&x) == length;
}

int ndv_gpu_norm_and_linear(const ndv_instruction *norm, const ndv_instruction *linear,
                            const ndv_queue *queue) {
    const Linear job = describe_linear(linear);
    NDV_TRY(job.weight.check_alignment(ndv_format_of(job.code)));
    return multiply_one_row(job, norm, queue);
}
