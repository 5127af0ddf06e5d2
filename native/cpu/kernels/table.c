/* The main translation unit of a kernel build. It exports ndv_<isa>_<scalar>. */
#include "cpu/kernels/folds.h"
#include "cpu/kernels/keys.h"
#include "cpu/kernels/matmul_col_stream.h"
#include "cpu/kernels/matmul_dots.h"
#include "cpu/kernels/matmul_pack.h"
#include "cpu/kernels/matmul_row_stream.h"
#include "cpu/kernels/matmul_scale.h"
#include "cpu/kernels/scans.h"
#if SCALAR_IS_FLOAT
#include "cpu/kernels/attention.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/recurrence.h"
#include "cpu/kernels/rope.h"
#include "cpu/kernels/softmax.h"

extern const struct ndv_convolution_kernels JOIN(NDV_TABLE, _convolution);
#else
#include "cpu/kernels/sort.h"
#endif

#ifdef NDV_SCALAR_i64
#include "cpu/kernels/indices.h"
#endif

extern const struct ndv_step_kernels JOIN(NDV_TABLE, _steps);

const ndv_kernels NDV_TABLE = {
    .dtype = SCALAR_DTYPE,
    .scalar_size = SCALAR_SIZE,
    .lanes = LANES,
    .load = load,
    .store = store,
    .copy_nontemporal = copy_nontemporal,
    .tile_rows = TILE_ROWS,
    .panel_cols = PANEL_COLS,
    .reads_ragged_rows = MASKS_FREELY,
    .pack = pack,
    .multiply = multiply,
    .stream_rows = stream_rows,
    .stream_cols = stream_cols,
    .dots = dots,
    .add_rows = add_rows,
    .scale = scale,
    .fold = fold,
    .merge = merge,
    .count_bytes = count_bytes,
    .narrow_extreme = narrow_extreme,
    .accumulate = accumulate,
    .multiply_down = multiply_down,
#ifdef NDV_SCALAR_i64
    .find_stray = find_stray,
    .add_offsets = add_offsets,
#endif
    .steps = &JOIN(NDV_TABLE, _steps),
    .to_keys = to_keys,
    .from_keys = from_keys,
    .to_wide_keys = to_wide_keys,
#if SCALAR_IS_FLOAT
    .softmax_factors = softmax_factors,
    .softmax_end = softmax_end,
    .rope = &rope_kernels,
    .norm = &norm_kernels,
    .attention = &attention_kernels,
    .convolution = &JOIN(NDV_TABLE, _convolution),
    .recurrence = &recurrence_kernels,
#else
    .sort = &sort_kernels,
#endif
    .spin_fma = spin_fma,
};
