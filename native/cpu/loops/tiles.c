/* The two innermost axes make a matrix, which is cut into bands of columns. A strip is one row of
 * tiles in one band, and a task is some consecutive strips. The tiles are visited in this order:
 *
 *          band 0        band 1
 *       +----+----+   +----+----+
 *       |  0 |  1 |   |  6 |  7 |   <- two strips
 *       |  2 |  3 |   |  8 |  9 |
 *       |  4 |  5 |   | 10 | 11 |
 *       +----+----+   +----+----+
 *
 * Usually one band covers the matrix. Narrow bands serve a transposed operand, whose cache lines
 * and pages are then still at hand for the next strip. They also give every thread some work when
 * there are few rows. */
#include "cpu/loops/tiles.h"

#include "cpu/runtime/machine.h"
#include "cpu/runtime/pool.h"

enum {
    TRANSPOSED_ROWS = 32, /* of a tile with a transposed operand: two cache lines of float32 */
    TRANSPOSED_BAND_COLS = 256,
    SHORT_ROW = 4,      /* with no more columns than this, a tile's two axes may be swapped, */
    TALL_RATIO = 4,     /* if it has more than this many rows for each column */
    WIDEST_VECTOR = 16, /* in lanes; a tile's width is a multiple of it */
};

typedef struct {
    const ndv_tile_job *job;
    const ndv_tensor *operands;
    ndv_axes outer;
    ndv_axis down, across; /* from row to row, and from column to column */
    int64_t tile_rows, tile_cols;
    int64_t band_cols, strips_down, bands, strips, strips_per_task;
} tiling;

static void visit_strips(const void *context, int64_t task, char *scratch) {
    const tiling *t = context;
    const int count = t->outer.operands;
    int64_t strip = task * t->strips_per_task, end = min64(strip + t->strips_per_task, t->strips);
    ndv_matrix parts[NDV_MAX_OPERANDS];
    ndv_tile tile = {parts, .scratch = scratch, .fresh = true};
    int64_t offsets[NDV_MAX_OPERANDS];
    for (; strip < end; strip++) {
        int64_t band = strip / t->strips_down, top = strip % t->strips_down * t->tile_rows;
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

/* Visits tiny operands as one tile. */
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

/* The axis along which some input has a smaller stride than along `across`, or -1. */
static int find_transposed_axis(const ndv_axes *axes, const ndv_axis *across) {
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

/* Very short rows, as in x[:, :3], are slow to walk unless they lie end to end. It is then
 * quicker to run the vectors down the columns. */
static bool should_swap_axes(const tiling *t) {
    if (t->across.extent > SHORT_ROW || t->down.extent <= TALL_RATIO * t->across.extent)
        return false;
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

/* Shapes tiles of at most `elements`: as wide as possible, and of even widths. With 2048
 * elements and 5000 columns a tile is 1 x 1680, or 32 x 64 if an operand is transposed. */
static void shape_tiles(tiling *t, int64_t elements, bool transposed) {
    const int64_t cols = t->across.extent;
    const int64_t fewest_rows = transposed ? min64(TRANSPOSED_ROWS, t->down.extent) : 1;
    const int64_t widest = max64(elements / fewest_rows & -WIDEST_VECTOR, WIDEST_VECTOR);
    t->tile_cols = min64(cols, even_piece(cols, ceil_div(cols, widest), WIDEST_VECTOR));
    t->tile_rows = elements / t->tile_cols;
}

/* Chooses the width of the bands: narrow enough to give `tasks` strips, if it can. */
static void cut_into_strips(tiling *t, int64_t widest_band, int64_t tasks) {
    t->strips_down = ceil_div(t->down.extent, t->tile_rows);
    const int64_t all_strips = ndv_axes_volume(&t->outer) * t->strips_down;
    t->band_cols = even_piece(t->across.extent, ceil_div(tasks, all_strips), t->tile_cols);
    if (t->strips_down > 1) t->band_cols = min64(t->band_cols, round_up(widest_band, t->tile_cols));
    t->bands = ceil_div(t->across.extent, t->band_cols);
    t->strips = all_strips * t->bands;
    t->strips_per_task = ceil_div(t->strips, tasks);
}

/* Shapes the tiles, and returns the greatest width that a band should have. */
static int64_t choose_tiles(tiling *t, bool has_transposed_input, int64_t elements_per_task) {
    const ndv_tile_job *job = t->job;
    const bool swapped = should_swap_axes(t), transposed = swapped || has_transposed_input;
    if (swapped) {
        ndv_axis narrow = t->across;
        t->across = t->down, t->down = narrow;
    }
    if (job->transposed_rows && has_transposed_input && t->down.extent >= job->transposed_rows &&
        t->across.extent >= job->transposed_cols) {
        t->tile_rows = job->transposed_rows, t->tile_cols = job->transposed_cols;
        return t->tile_cols;
    }
    if (job->takes_long_rows && !transposed && has_long_runs(t)) {
        shape_tiles(t, max64(elements_per_task, job->tile_elements), false);
        t->tile_rows = min64(t->tile_rows, NDV_LONG_ROW);
    } else {
        shape_tiles(t, job->tile_elements, transposed);
    }
    return transposed ? TRANSPOSED_BAND_COLS : t->across.extent;
}

int ndv_for_each_tile(const ndv_tile_job *job, const ndv_tensor *operands, int count) {
    tiling t;
    t.job = job, t.operands = operands;
    int64_t room[operands->rank * count + 1];
    ndv_collapse_axes_in(&t.outer, operands, count, 0, true, room);
    const int64_t elements = ndv_axes_volume(&t.outer);
    t.across = ndv_take_axis(&t.outer, t.outer.rank - 1);
    const int transposed_axis = find_transposed_axis(&t.outer, &t.across);
    t.down = ndv_take_axis(&t.outer, transposed_axis >= 0 ? transposed_axis : t.outer.rank - 1);
    if (t.outer.rank == 0 && elements <= min64(NDV_TINY_TILE, job->tile_elements))
        return ndv_run_job(&(ndv_job){visit_whole, &t, 1, 1, job->scratch_bytes});

    const int threads = ndv_threads_for((double)elements * job->cycles_per_element);
    const int64_t tasks = ndv_tasks_for(threads);
    cut_into_strips(&t, choose_tiles(&t, transposed_axis >= 0, ceil_div(elements, tasks)), tasks);
    return ndv_run_job(&(ndv_job){visit_strips, &t, ceil_div(t.strips, t.strips_per_task), threads,
                                  job->scratch_bytes});
}
