/* out = x @ weight^T + bias, for a packed weight: the choice of kernel, and the one for many rows.
 */
#include "cuda/product.cuh"
#include "cuda/weights_linear.cuh"

__global__ void round_to_int8(GRID_CONSTANT Linear job, int64_t tasks) {
    FOR_EACH_TASK (task, tasks) {
        const int64_t block = (task * BLOCK + threadIdx.x) / MOST_QUADS;
        round_block(job.x_limit, job.x_row(block / job.blocks), block % job.blocks,
                    block < job.m * job.blocks ? job.rounded + block : nullptr);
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
                x[own_row][own_block] = job.rounded_row(top + own_row)[first + own_block];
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
    return multiply_few_rows(job, queue);
}

int ndv_gpu_linear(const ndv_instruction *in, const ndv_queue *queue) {
    Linear job = describe_linear(in);
    const ndv_format format = ndv_format_of(job.code);
    NDV_TRY(job.weight.check_alignment(format));
    if (suits_one_row_kernel(job)) return multiply_one_row(job, nullptr, queue);
    if (!format.group)
        return job.m <= FEW_X_ROWS ? multiply_few_rows(job, queue)
                                   : multiply_by_float_panels(in, format.dtype, queue);

    Scratch<Int8Block> rounded(queue);
    NDV_TRY(rounded.allocate(job.m * job.blocks));
    job.rounded = rounded.data;
    const int64_t tasks = ceil_div(job.m * job.blocks * MOST_QUADS, BLOCK);
    NDV_TRY(launch(queue, {tasks}, round_to_int8, job, tasks));

#define MULTIPLY(name, ...)                                                                        \
    if (job.code == NDV_FORMAT_##name) return multiply<NDV_FORMAT_##name>(job, queue);
    NDV_QUANTISED_FORMATS(MULTIPLY)
    __builtin_unreachable();
}
