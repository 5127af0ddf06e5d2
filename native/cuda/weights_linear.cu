/* out = x @ weight^T + bias, for a packed weight. This file has the quantised formats, and sends
 * the float ones to the ordinary product.
 *
 * The arithmetic is that of core/formats.h, to the bit. A first launch rounds x to int8. In the
 * second, a lane takes one row of a panel: it unpacks a group of that row into registers, and takes
 * its dot products with several rows of x, four elements to each __dp4a. There are two kernels for
 * that, which differ only in how they share out the work.
 *
 * Every float operation is an intrinsic, which nvcc may neither fuse nor reorder. */
#include "cuda/product.cuh"
#include "cuda/thread_group.cuh"
#include "cuda/weights.cuh"

/* The order of the operands in `Linear::rows`. */
enum { ROW_OF_OUT, ROW_OF_X, ROW_OF_BIAS, ROW_OPERANDS };

/* NDV_INT8_BLOCK elements of x, rounded. It is read with three 128-bit loads. */
struct Int8Block {
    Vec<int32_t, MOST_QUADS> quads; /* four codes in each */
    float scale;
    int32_t sums[2]; /* of the first 16 codes, and of the last */
    int32_t unused;
};

constexpr int BLOCKS_PER_CHAIN = NDV_INT8_CHAIN / NDV_INT8_BLOCK;

/* x has m rows of k, and the weight has n rows of k. */
struct Linear {
    int64_t m, n;
    int64_t blocks, chains, panels; /* k in blocks of x and in chains, and n in panels */
    Weight weight;
    Int8Block *rounded;       /* (m, blocks) */
    char *data[ROW_OPERANDS]; /* null for an absent bias */
    int64_t steps[ROW_OPERANDS];
    ndv_dtype dtypes[ROW_OPERANDS];
    LoopNest<ROW_OPERANDS> rows;

    /* A tile may hang over the edge of x or of the weight. It then repeats the last row or panel,
     * which costs less than a test in the inner loop, and the extra results are dropped. */
    DEVICE const Int8Block *row_of_x(int64_t row) const {
        return rounded + lesser(row, m - 1) * blocks;
    }
    DEVICE const char *panel(int64_t number) const {
        return weight.data + lesser(number, panels - 1) * weight.stride;
    }
    DEVICE int blocks_in(int64_t chain) const {
        return at_most(blocks - chain * BLOCKS_PER_CHAIN, BLOCKS_PER_CHAIN);
    }
};

/* Eight neighbouring threads round a block, each with one 128-bit load if x is dense float32. */
__global__ void round_to_int8(GRID_CONSTANT Linear job, int64_t tasks) {
    const ThreadGroup block_threads = {1, MOST_QUADS}, half_threads = {1, MOST_QUADS / 2};
    const int quad = block_threads.rank();
    FOR_EACH_TASK (task, tasks) {
        const int64_t block = task * (BLOCK / MOST_QUADS) + block_threads.number();
        const bool exists = block < job.m * job.blocks;
        const int64_t step = job.steps[ROW_OF_X];
        const int64_t offset = job.rows.offsets(block / job.blocks)[ROW_OF_X] +
                               (block % job.blocks * NDV_INT8_BLOCK + 4 * quad) * step;
        const auto x = load_as<float, 4>(job.dtypes[ROW_OF_X],
                                         {job.data[ROW_OF_X] + offset, step, exists ? 4 : 0});

        /* As integers, magnitudes keep their order, and NaN is above infinity. */
        uint32_t bits = 0;
        UNROLL for (float value : x.items) bits = greater(bits, same_bits<uint32_t>(value) << 1);
        bits = block_threads.reduce(bits, [](uint32_t a, uint32_t b) { return greater(a, b); });
        const float most = same_bits<float>(bits >> 1), inverse = __fdiv_rn(127, most);

        uint32_t codes = 0;
        int32_t sum = 0;
        UNROLL for (int i = 0; i < 4; i++) {
            const int code =
                isfinite(most) && isfinite(inverse) ? __float2int_rn(__fmul_rn(x[i], inverse)) : 0;
            codes |= uint32_t(code & 0xff) << 8 * i, sum += code;
        }
        sum = half_threads.reduce(sum, Plus());

        if (!exists) continue;
        Int8Block &to = job.rounded[block];
        to.quads[quad] = int32_t(codes);
        if (half_threads.rank() == 0) to.sums[quad / half_threads.size] = sum;
        if (quad == 0) to.scale = isfinite(most) ? __fdiv_rn(most, 127) : NAN;
    }
}

/* Adds one group to a chain. A block of x has one group of 32, or two of 16, and this is number
 * `place`. No code is above 127, so all can be taken as signed bytes. */
template <ndv_format_code CODE>
DEVICE float add_group(float chain, const unpacked_group &w, const Int8Block &x, int place) {
    const ndv_format format = ndv_format_of(CODE);
    const int quads = format.group / 4;
    const int x_sum = format.group == NDV_INT8_BLOCK ? x.sums[0] + x.sums[1] : x.sums[place];
    int dot = -format.zero * x_sum;
    UNROLL for (int q = 0; q < quads; q++) {
        dot = __dp4a(int32_t(w.quads[q]), x.quads[place * quads + q], dot);
    }
    chain = __fmaf_rn(__fmul_rn(float(dot), w.scale), x.scale, chain);
    if (!format.has_minimum) return chain;
    return __fmaf_rn(w.minimum, __fmul_rn(float(x_sum), x.scale), chain);
}

/* Adds block number `block` along k to the chains of ROWS rows of x with this lane's row of each of
 * PANELS panels. `read_x(row)` gives that block of a row of x. */
template <ndv_format_code CODE, int ROWS, int PANELS, class ReadX>
DEVICE void add_block(float (&chains)[ROWS][PANELS], const char *const (&panels)[PANELS],
                      uint64_t block, ReadX read_x) {
    const int group = ndv_format_of(CODE).group;
    UNROLL for (int place = 0; place < NDV_INT8_BLOCK / group; place++) {
        unpacked_group w[PANELS];
        UNROLL for (int p = 0; p < PANELS; p++) {
            w[p] = unpack_from_panel<CODE>(panels[p], threadIdx.x % WARP,
                                           block * NDV_INT8_BLOCK + place * group);
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            const Int8Block x = read_x(r);
            UNROLL for (int p = 0; p < PANELS; p++) {
                chains[r][p] = add_group<CODE>(chains[r][p], w[p], x, place);
            }
        }
    }
}

/* Writes this lane's result for a row of x and a panel, if both exist. */
static __device__ __noinline__ void write_result(const Linear &job, int64_t row, int64_t panel,
                                                 float total) {
    const int64_t column = panel * NDV_PANEL_ROWS + threadIdx.x % WARP;
    if (row >= job.m || column >= job.n) return;
    const auto start = job.rows.offsets(row);
    auto element = [&](int i) { return Run{job.data[i] + start[i] + column * job.steps[i], 0, 1}; };
    if (job.data[ROW_OF_BIAS])
        total =
            __fadd_rn(total, load_as<float, 1>(job.dtypes[ROW_OF_BIAS], element(ROW_OF_BIAS))[0]);
    store_as<float, 1>(job.dtypes[ROW_OF_OUT], element(ROW_OF_OUT), {total});
}

/* Where a sum of chains starts. Adding anything to -0 leaves it unchanged, which is not so for +0.
 */
constexpr float NO_CHAINS = -0.0f;

/* Few rows of x. The time goes on reading the weight, which takes many more threads than it has
 * rows. So a block takes one panel and ROWS rows of x, and each of its warps takes a chain. Warp 0
 * then adds the chains in order. For k = 4096 that is 16 warps, in one round. */
constexpr int MOST_WARPS = 16, MOST_THREADS = MOST_WARPS * WARP, ROWS_AT_ONCE = 4;

template <ndv_format_code CODE, int ROWS>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    linear_by_chains(GRID_CONSTANT Linear job, int64_t tiles_down) {
    auto *results = shared<float[ROWS][WARP]>(); /* by warp */
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    FOR_EACH_TASK (task, job.panels * tiles_down) {
        const int64_t panel = task / tiles_down, top = task % tiles_down * ROWS;
        const char *const panels[] = {job.panel(panel)};
        float totals[ROWS];
        UNROLL for (float &total : totals) total = NO_CHAINS;

        for (int64_t first_chain = 0; first_chain < job.chains; first_chain += warps) {
            const int64_t chain = first_chain + warp;
            const int blocks = job.blocks_in(chain);
            float chains[ROWS][1] = {};
            /* With one row there are registers to unroll, so that the loads of several blocks are
             * in flight. */
            _Pragma("unroll ROWS_AT_ONCE / ROWS") for (int i = 0; i < blocks; i++) {
                const int64_t block = chain * BLOCKS_PER_CHAIN + i;
                add_block<CODE>(chains, panels, block,
                                [&](int r) { return job.row_of_x(top + r)[block]; });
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
}

/* Many rows of x. The time goes on __dp4a, so each unpacked group should serve many rows, and each
 * read of x several panels. A block takes a tile of 16 rows of x by 8 panels, two for each warp. It
 * walks along k, with one chain of those rows in shared memory at a time. */
constexpr int TILE_ROWS = 16, TILE_WARPS = 4, PANELS_PER_WARP = 2;
constexpr int TILE_PANELS = TILE_WARPS * PANELS_PER_WARP, TILE_THREADS = TILE_WARPS * WARP;
using XTile = Int8Block[TILE_ROWS][BLOCKS_PER_CHAIN];
static_assert(TILE_ROWS * BLOCKS_PER_CHAIN == TILE_THREADS, "each thread loads one block of x");

template <ndv_format_code CODE>
__global__ void __launch_bounds__(TILE_THREADS, 2)
    linear_in_tiles(GRID_CONSTANT Linear job, int64_t tiles_down, int64_t tiles) {
    XTile &x = *shared<XTile>();
    const int own_row = threadIdx.x / BLOCKS_PER_CHAIN, own_block = threadIdx.x % BLOCKS_PER_CHAIN;
    FOR_EACH_TASK (task, tiles) {
        const int64_t top = task % tiles_down * TILE_ROWS;
        const int64_t panel =
            task / tiles_down * TILE_PANELS + threadIdx.x / WARP * PANELS_PER_WARP;
        const char *const panels[PANELS_PER_WARP] = {job.panel(panel), job.panel(panel + 1)};
        float totals[TILE_ROWS][PANELS_PER_WARP];
        UNROLL for (auto &row : totals) row[0] = row[1] = NO_CHAINS;

        for (int64_t chain = 0; chain < job.chains; chain++) {
            const int64_t first = chain * BLOCKS_PER_CHAIN;
            const int blocks = job.blocks_in(chain);
            if (own_block < blocks)
                x[own_row][own_block] = job.row_of_x(top + own_row)[first + own_block];
            __syncthreads();
            float chains[TILE_ROWS][PANELS_PER_WARP] = {};
            NO_UNROLL for (int i = 0; i < blocks; i++) {
                add_block<CODE>(chains, panels, first + i, [&](int r) { return x[r][i]; });
            }
            __syncthreads();
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                UNROLL for (int p = 0; p < PANELS_PER_WARP; p++) {
                    totals[r][p] = __fadd_rn(totals[r][p], chains[r][p]);
                }
            }
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            UNROLL for (int p = 0; p < PANELS_PER_WARP; p++) {
                write_result(job, top + r, panel + p, totals[r][p]);
            }
        }
    }
}

/* Tiles are used if they are at least half full, and there is one for every multiprocessor. */
template <ndv_format_code CODE> static int multiply(const Linear &job, const ndv_queue *queue) {
    const int64_t tiles_down = ceil_div(job.m, TILE_ROWS);
    const int64_t tiles = tiles_down * ceil_div(job.panels, TILE_PANELS);
    if (job.m > TILE_ROWS / 2 && tiles >= queue->facts->multiprocessors)
        return launch(queue, {tiles, TILE_THREADS, sizeof(XTile)}, linear_in_tiles<CODE>, job,
                      tiles_down, tiles);

    const int rows = job.m == 1 ? 1 : ROWS_AT_ONCE;
    const int threads = int(min64(job.chains, MOST_WARPS)) * WARP;
    const int64_t down = ceil_div(job.m, rows);
    const Grid grid = {job.panels * down, threads, threads * rows * sizeof(float)};
    return launch(queue, grid,
                  rows == 1 ? linear_by_chains<CODE, 1> : linear_by_chains<CODE, ROWS_AT_ONCE>, job,
                  down);
}

static Linear describe(const ndv_instruction *in) {
    const ndv_tensor &out = in->operands[NDV_LINEAR_OUT], &x = in->operands[NDV_LINEAR_X];
    const bool has_bias = in->count > NDV_LINEAR_BIAS;
    const ndv_tensor operands[] = {out, x, has_bias ? in->operands[NDV_LINEAR_BIAS] : out};
    const int last = out.rank - 1;
    Linear job = {};
    job.rows = LoopNest<ROW_OPERANDS>(operands, ROW_OPERANDS, axes_from(last));
    job.m = job.rows.volume, job.n = out.shape[last];
    job.blocks = x.shape[last] / NDV_INT8_BLOCK, job.panels = ceil_div(job.n, NDV_PANEL_ROWS);
    job.chains = max64(ceil_div(job.blocks, BLOCKS_PER_CHAIN), 1); /* an empty one gives 0 */
    job.weight = Weight(in->operands[NDV_LINEAR_WEIGHT]);
    for (int i = 0; i < (has_bias ? ROW_OPERANDS : ROW_OF_BIAS); i++) {
        job.data[i] = operands[i].data, job.dtypes[i] = operands[i].dtype;
        job.steps[i] = operands[i].strides[last];
    }
    return job;
}

int ndv_gpu_linear(const ndv_instruction *in, const ndv_queue *queue) {
    const auto code = ndv_format_code(in->attributes[0]);
    const ndv_format format = ndv_format_of(code);
    Linear job = describe(in);
    NDV_TRY(job.weight.check_alignment(format));
    if (!format.group) return multiply_by_float_panels(in, format.dtype, queue);

    Scratch<Int8Block> rounded(queue);
    NDV_TRY(rounded.allocate(job.m * job.blocks));
    job.rounded = rounded.data;
    const int64_t tasks = ceil_div(job.m * job.blocks * MOST_QUADS, BLOCK);
    NDV_TRY(launch(queue, {tasks}, round_to_int8, job, tasks));

#define MULTIPLY(name, ...)                                                                        \
    if (code == NDV_FORMAT_##name) return multiply<NDV_FORMAT_##name>(job, queue);
    NDV_QUANTISED_FORMATS(MULTIPLY)
    __builtin_unreachable();
}
