/* The one translation unit of a kernel build. It exports ndv_<isa>_<lane>. */
#include "cpu/kernels/matmul_scale.h"
#include "cpu/kernels/matmul_streams.h"

const ndv_kernels NDV_TABLE = {
    .dtype = LANE_DTYPE,
    .lane_size = LANE_SIZE,
    .lanes = LANES,
    .load = load,
    .store = store,
    .tile_rows = TILE_ROWS,
    .panel_cols = PANEL_COLS,
    .pack = pack,
    .multiply = multiply,
    .stream_rows = stream_rows,
    .stream_cols = stream_cols,
    .dots = dots,
    .add_rows = add_rows,
    .scale = scale,
    .spin_fma = spin_fma,
};
