/* Many rows of x times a packed weight, on tensor cores: what the int8 and float kernels share.
 *
 * A warp multiplies a panel by a tile of up to 32 rows of x, one chain at a time. The panel is a of
 * two mma, and each 8 rows of x are a b, so the work grows with x in small steps. A first launch
 * writes x as fragments, which a warp then reads straight into its registers.
 *
 * When tiles are many, a block's warps take neighbouring panels, and so meet the same x in the
 * cache. When they are few, k is split: several warps take the chains of one panel in turns. Either
 * way the chains are added in order, so the split does not change the bits. */
#pragma once

#include "cuda/tensor_cores.cuh"
#include "cuda/weights_linear.cuh"

constexpr int BANDS = 4, TILE_ROWS = BANDS * B_ROWS; /* a band is the rows of x in one b */
constexpr int LEAST_WARPS = 4, MOST_WARPS = 12;      /* any more would leave too few registers */

/* A lane's results. For lane 4g + t, [band][a][i] belongs to row 2t + i % 2 of the band, and to row
 * 4g + 2a + i / 2 of the panel. So a lane has four neighbouring rows of the weight. */
using Chains = Vec<float, 4>[BANDS][2];
using TileOfResults = float[TILE_ROWS][NDV_PANEL_ROWS];

/* The part of a product that a warp takes at once. `x` has `bands` rows of `pitch` items. */
template <class X> struct Piece {
    const char *panel;
    int64_t chain;
    const X *x;
    int64_t pitch;
    int bands;
};

struct Tiling {
    int64_t tasks, tiles_down, x_pitch;
    int splits; /* the warps that share a panel */
};

/* A warp's shared memory. */
template <class Method> union alignas(uint4) Room {
    typename Method::Staging staging;
    TileOfResults chain;
};

/* A Method has the type X of its fragments of x, the type Staging of the shared memory that it
 * needs, `multiply(job, piece, staging, chains)`, and `settle(job, row, column, total)` for each
 * result. */
template <class Method>
__global__ void __launch_bounds__(MOST_WARPS *WARP, 1)
    linear_in_tiles(GRID_CONSTANT Linear job, const typename Method::X *x, Tiling tiling) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const int splits = tiling.splits, split = warp % splits, place = warp / splits;
    Room<Method> *team = shared<Room<Method>>() + place * splits, &own = team[split];
    TileOfResults &totals = ((TileOfResults *)(shared<Room<Method>>() + warps))[place];

    FOR_EACH_TASK (task, tiling.tasks) {
        const int64_t top = task % tiling.tiles_down * TILE_ROWS;
        const int64_t panel = task / tiling.tiles_down * (warps / splits) + place;
        const int rows = panel < job.panels ? at_most(job.m - top, TILE_ROWS) : 0;
        const int bands = (rows + B_ROWS - 1) / B_ROWS;

        for (int64_t first = 0; first < job.chains; first += splits) {
            const int count = at_most(job.chains - first, splits);
            if (bands > 0 && split < count) {
                Chains chains = {};
                Method::multiply(job,
                                 {job.panel(panel), first + split,
                                  x + top / B_ROWS * tiling.x_pitch, tiling.x_pitch, bands},
                                 own.staging, chains);
                UNROLL for (int i = 0; i < 2 * BANDS; i++) {
                    const auto &of_band = chains[i / 2];
                    const int e = i % 2, row = i / 2 * B_ROWS + 2 * fragment_word() + e;
                    *(Vec<float, 4> *)&own.chain[row][4 * fragment_row()] = {
                        of_band[0][e], of_band[0][2 + e], of_band[1][e], of_band[1][2 + e]};
                }
            }
            __syncthreads();
            NO_UNROLL for (int row = split; row < rows; row += splits) {
                const int64_t column = panel * NDV_PANEL_ROWS + lane;
                float total = first == 0 ? NO_CHAINS : totals[row][lane];
                for (int i = 0; i < count; i++) total = __fadd_rn(total, team[i].chain[row][lane]);
                if (first + count < job.chains)
                    totals[row][lane] = total;
                else
                    write_result(job, top + row, column,
                                 Method::settle(job, top + row, column, total));
            }
            __syncthreads();
        }
    }
}

/* `x` has a row of `x_pitch` items for each band. */
template <class Method>
int multiply_tiles(const Linear &job, const typename Method::X *x, int64_t x_pitch,
                   const ndv_queue *queue) {
    const auto kernel = linear_in_tiles<Method>;
    const int64_t tiles_down = ceil_div(job.m, TILE_ROWS);
    auto grid_for = [&](int64_t splits) {
        const int64_t panels = ceil_div(LEAST_WARPS, splits), warps = panels * splits;
        return Grid{tiles_down * ceil_div(job.panels, panels), int(warps * WARP),
                    warps * sizeof(Room<Method>) + panels * sizeof(TileOfResults)};
    };
    const int64_t resident_warps = resident_blocks(queue, grid_for(1), kernel) * LEAST_WARPS;
    const int64_t room =
        (queue->facts->most_shared_bytes - sizeof(TileOfResults)) / sizeof(Room<Method>);
    const int64_t most =
        min64(max64(resident_warps / (tiles_down * job.panels), 1), min64(room, MOST_WARPS));
    const int splits = int(ceil_div(job.chains, ceil_div(job.chains, most))); /* in even rounds */
    const Grid grid = grid_for(splits);
    return launch(queue, grid, kernel, job, x, Tiling{grid.tasks, tiles_down, x_pitch, splits});
}
