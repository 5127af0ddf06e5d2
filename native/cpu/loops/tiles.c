#include "cpu/loops/tiles.h"

#include "cpu/runtime/machine.h"
#include "cpu/runtime/pool.h"

enum {
    CROSSED_ROWS = 32,        /* of a tile with a transposed operand: two lines of float32 */
    CROSSED_SWEEP_COLS = 256, /* such tiles go down a band this wide before moving right */
    SHORT_ROW = 4,            /* narrower tiles are turned on their side */
    WIDEST_VECTOR = 16,
};

typedef struct {
    const ndv_tile_job *job;
    const ndv_tensor *operands;
    ndv_axes outer;
    ndv_axis down, across;
    int64_t tile_rows, tile_cols;
    int64_t band_cols, units_down, bands, units, units_per_task;
} tiling;

static void visit_units(const void *context, int64_t task, char *scratch) {
    const tiling *t = context;
    const int count = t->outer.operands;
    int64_t unit = task * t->units_per_task, end = min64(unit + t->units_per_task, t->units);
    ndv_matrix parts[NDV_MAX_OPERANDS];
    ndv_tile tile = {parts, .scratch = scratch, .fresh = true};
    int64_t offsets[NDV_MAX_OPERANDS];
    for (; unit < end; unit++) {
        int64_t band = unit / t->units_down, top = unit % t->units_down * t->tile_rows;
        ndv_axes_offsets(&t->outer, band / t->bands, offsets);
        int64_t left = band % t->bands * t->band_cols;
        int64_t right = min64(left + t->band_cols, t->across.extent);
        for (; left < right; left += t->tile_cols) {
            for (int i = 0; i < count; i++) {
                ndv_matrix whole = {t->operands[i].data + offsets[i], t->down.strides[i],
                                    t->across.strides[i], t->operands[i].dtype};
                parts[i] = ndv_matrix_at(whole, top, left);
            }
            tile.rows = min64(t->tile_rows, t->down.extent - top);
            tile.cols = min64(t->tile_cols, right - left);
            t->job->visit(t->job->context, &tile);
            tile.fresh = false;
        }
    }
    ndv_finish_stores();
}

static void visit_whole(const void *context, int64_t task, char *scratch) {
    (void)task;
    const tiling *t = context;
    ndv_matrix parts[NDV_MAX_OPERANDS];
    for (int i = 0; i < t->outer.operands; i++)
        parts[i] = (ndv_matrix){t->operands[i].data, t->down.strides[i], t->across.strides[i],
                                t->operands[i].dtype};
    t->job->visit(t->job->context,
                  &(ndv_tile){parts, t->down.extent, t->across.extent, scratch, true});
}

/* The axis on which some operand steps less than it does on `across`, or -1. */
static int find_crossing_axis(const ndv_axes *axes, const ndv_axis *across) {
    for (int i = 1; i < axes->operands; i++) {
        int best = -1;
        int64_t least = abs64(across->strides[i]);
        for (int position = 0; position < axes->rank; position++) {
            int64_t step = abs64(ndv_axis_at(axes, position)->strides[i]);
            if (step != 0 && step < least) least = step, best = position;
        }
        if (best >= 0) return best;
    }
    return -1;
}

/* Very short rows are slow to walk, unless they follow on from each other. */
static bool should_turn(const tiling *t) {
    if (t->across.extent > SHORT_ROW || t->down.extent <= 4 * t->across.extent) return false;
    for (int i = 0; i < t->outer.operands; i++) {
        const int64_t size = t->operands[i].item_size, row = t->down.strides[i];
        const bool dense = t->across.strides[i] == size && row == t->across.extent * size;
        if (!dense && !(row == 0 && t->job->keeps_repeats)) return true;
    }
    return false;
}

static bool has_long_runs(const tiling *t) {
    bool runs = t->across.extent >= NDV_LONG_ROW;
    for (int i = 0; i < t->outer.operands; i++)
        runs &= t->across.strides[i] == t->operands[i].item_size || t->across.strides[i] == 0;
    return runs;
}

static void shape_tiles(tiling *t, int64_t elements, bool crossed) {
    const int64_t cols = t->across.extent;
    const int64_t fewest_rows = crossed ? min64(CROSSED_ROWS, t->down.extent) : 1;
    const int64_t widest = max64(elements / fewest_rows & -WIDEST_VECTOR, WIDEST_VECTOR);
    t->tile_cols = min64(cols, even_piece(cols, ceil_div(cols, widest), WIDEST_VECTOR));
    t->tile_rows = elements / t->tile_cols;
}

/* A unit of work is one row of tiles in one band. */
static void deal_units(tiling *t, int64_t widest_band, int64_t tasks) {
    t->units_down = ceil_div(t->down.extent, t->tile_rows);
    const int64_t tile_rows_in_all = ndv_axes_volume(&t->outer) * t->units_down;
    t->band_cols = even_piece(t->across.extent, ceil_div(tasks, tile_rows_in_all), t->tile_cols);
    if (t->units_down > 1) t->band_cols = min64(t->band_cols, round_up(widest_band, t->tile_cols));
    t->bands = ceil_div(t->across.extent, t->band_cols);
    t->units = tile_rows_in_all * t->bands;
    t->units_per_task = ceil_div(t->units, tasks);
}

int ndv_for_each_tile(const ndv_tile_job *job, const ndv_tensor *operands, int count) {
    tiling t;
    t.job = job, t.operands = operands;
    int64_t room[operands->rank * count + 1];
    ndv_collapse_axes_in(&t.outer, operands, count, 0, true, room);
    const int64_t elements = ndv_axes_volume(&t.outer);
    t.across = ndv_take_axis(&t.outer, t.outer.rank - 1);
    const int crossing = find_crossing_axis(&t.outer, &t.across);
    t.down = ndv_take_axis(&t.outer, crossing >= 0 ? crossing : t.outer.rank - 1);
    if (t.outer.rank == 0 && elements <= min64(NDV_TINY_TILE, job->tile_elements))
        return ndv_run_job(&(ndv_job){visit_whole, &t, 1, 1, job->scratch_bytes});

    const bool turned = should_turn(&t), crossed = turned || crossing >= 0;
    if (turned) {
        ndv_axis narrow = t.across;
        t.across = t.down, t.down = narrow;
    }
    const int threads = ndv_threads_for((double)elements * job->cycles_per_element);
    const int64_t tasks = ndv_tasks_for(threads);
    int64_t widest_band = crossed ? CROSSED_SWEEP_COLS : t.across.extent;
    if (job->crossed_rows && crossing >= 0 && t.down.extent >= job->crossed_rows &&
        t.across.extent >= job->crossed_cols) {
        t.tile_rows = job->crossed_rows, widest_band = t.tile_cols = job->crossed_cols;
    } else if (job->takes_long_rows && !crossed && has_long_runs(&t)) {
        shape_tiles(&t, max64(ceil_div(elements, tasks), job->tile_elements), false);
        t.tile_rows = min64(t.tile_rows, NDV_LONG_ROW);
    } else {
        shape_tiles(&t, job->tile_elements, crossed);
    }
    deal_units(&t, widest_band, tasks);
    return ndv_run_job(&(ndv_job){visit_units, &t, ceil_div(t.units, t.units_per_task), threads,
                                  job->scratch_bytes});
}
