/* One row of x times a packed weight of any format, as in decoding, or a few times a float one.
 *
 * The time goes on reading the weight, which takes many more threads than it has rows. So a block
 * takes one panel, and each thread takes one chain of one of its rows. The first threads then add
 * the chains in order, as the CPU does. For k = 4096 that is 16 warps, in one round. If the panels
 * are too few to fill the device, each is cut into slices of 16 or 8 rows, for as many blocks.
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
DEVICE void add_float_block(float (&chains)[ROWS], const char *panel, int row, int64_t block,
                            int64_t k, const Factor (&x)[ROWS]) {
    using T = FloatOf<CODE>;
    const int64_t first = block * NDV_INT8_BLOCK;
    const int terms = at_most(k - first, NDV_INT8_BLOCK);
    const T *column = (const T *)panel + first * NDV_PANEL_ROWS + row;
    T w[NDV_INT8_BLOCK] = {};
    UNROLL for (int i = 0; i < NDV_INT8_BLOCK; i++) {
        if (i < terms) w[i] = column[i * NDV_PANEL_ROWS];
    }
    UNROLL for (int i = 0; i < NDV_INT8_BLOCK; i += 4) {
        UNROLL for (int r = 0; r < ROWS; r++) {
            const auto quad = x[r].floats.quad(first + i, k);
            UNROLL for (int j = 0; j < 4; j++) {
                chains[r] = fmaf(quad[j], widen(w[i + j]), chains[r]);
            }
        }
    }
}

/* The whole block multiplies the rows of x by one slice of `width` rows of the weight. */
template <ndv_format_code CODE, int ROWS>
DEVICE void multiply_slice(const Linear &job, uint64_t slice, unsigned width,
                           const Factor (&x)[ROWS]) {
    auto *results = shared<float[ROWS]>(); /* by thread */
    const uint64_t column = slice * width + threadIdx.x % width;
    const char *panel = job.panel(column / NDV_PANEL_ROWS);
    const int row = column % NDV_PANEL_ROWS, own = threadIdx.x / width,
              at_once = blockDim.x / width;
    float totals[ROWS];
    UNROLL for (float &total : totals) total = NO_CHAINS;

    for (int64_t first_chain = 0; first_chain < job.chains; first_chain += at_once) {
        const int64_t first = (first_chain + own) * BLOCKS_PER_CHAIN;
        const int blocks = job.blocks_in(first_chain + own);
        float chains[ROWS] = {};
        if constexpr (IS_FLOAT_FORMAT<CODE>) {
            NO_UNROLL for (int i = 0; i < blocks; i++) {
                add_float_block<CODE>(chains, panel, row, first + i, job.k, x);
            }
        } else {
            static_assert(ROWS == 1);
            /* So that the loads of several blocks are in flight. */
            _Pragma("unroll 4") for (int i = 0; i < blocks; i++) {
                *chains = add_block<CODE>(*chains, panel, row, first + i, x->rounded[first + i]);
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) results[threadIdx.x][r] = chains[r];
        __syncthreads();
        const int summed = own == 0 ? at_most(job.chains - first_chain, at_once) : 0;
        NO_UNROLL for (int chain = 0; chain < summed; chain++) {
            UNROLL for (int r = 0; r < ROWS; r++) {
                totals[r] = __fadd_rn(totals[r], results[chain * width + threadIdx.x][r]);
            }
        }
        __syncthreads();
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        if (own == 0) write_result(job, r, column, totals[r]);
    }
}

/* How the weight's rows are shared among blocks. */
struct Slices {
    int64_t count;
    int width;
};

template <ndv_format_code CODE>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    linear_of_few_rows(GRID_CONSTANT Linear job, Slices slices) {
    Factor x[FEW_X_ROWS];
    UNROLL for (int r = 0; r < FEW_X_ROWS; r++) x[r] = {nullptr, job.x_row(r)};
    FOR_EACH_TASK (slice, slices.count) multiply_slice<CODE>(job, slice, slices.width, x);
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
    linear_of_one_row(GRID_CONSTANT Linear job, Slices slices, GRID_CONSTANT RowNorm norm) {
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
    FOR_EACH_TASK (slice, slices.count) multiply_slice<CODE>(job, slice, slices.width, x);
}

static int threads_for(const Linear &job) { return int(min64(job.chains, MOST_WARPS)) * WARP; }

static size_t rounded_bytes(const Linear &job) {
    return ndv_format_of(job.code).group ? job.blocks * sizeof(Int8Block) : 0;
}

/* The grid has only as many blocks as run at once, so that each prepares x just once. */
template <class Kernel, class... More>
static int launch_on_slices(const Linear &job, int threads, size_t shared_bytes,
                            const ndv_queue *queue, Kernel kernel, const More &...more) {
    constexpr int NARROWEST = 8; /* rows, whose words are the 32 bytes that a load takes anyway */
    Grid grid = {0, threads, shared_bytes};
    const int64_t resident = resident_blocks(queue, grid, kernel);
    int width = NDV_PANEL_ROWS;
    while (width > NARROWEST && ceil_div(job.n, width / 2) <= resident) width /= 2;
    const Slices slices = {ceil_div(job.n, width), width};
    grid.tasks = min64(slices.count, resident);
    return launch(queue, grid, kernel, job, slices, more...);
}

int multiply_few_rows_by_floats(const Linear &job, const ndv_queue *queue) {
    const int threads = threads_for(job);
    return with_float_format(job.code, [&](auto code) {
        return launch_on_slices(job, threads, threads * FEW_X_ROWS * sizeof(float), queue,
                                linear_of_few_rows<decltype(code)::value>);
    });
}

bool suits_one_row_kernel(const Linear &job) {
    return job.m == 1 && MOST_THREADS * sizeof(float) + rounded_bytes(job) <= MOST_SHARED_BYTES;
}

int multiply_one_row(const Linear &job, const ndv_instruction *norm, const ndv_queue *queue) {
    RowNorm before = {};
    int threads = threads_for(job);
    if (norm) {
        before = {lines_of_norm(norm), describe_norm<float>(norm)};
        before.group = group_for<float>(before.lines);
        threads = int(round_up(threads, before.group.size));
    }
    const size_t bytes = (threads + before.lines.length) * sizeof(float) + rounded_bytes(job);
    return with_format(job.code, [&](auto code) {
        return launch_on_slices(job, threads, bytes, queue,
                                linear_of_one_row<decltype(code)::value>, before);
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
