/* Bisection of a sorted line, for many values at once. The searches for a tile of values take their
 * steps together, so their cache misses overlap, and none has a branch to mispredict. */
#include "cpu/loops/keys.h"
#include "cpu/loops/tiles.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum { OUT, VALUES, SORTED };

enum {
    TILE = 256,          /* values that are sought together */
    CYCLES_PER_STEP = 4, /* for one value, if the line is in the cache */
};

typedef struct {
    ndv_order order;
    ndv_matrix sorted;
    int64_t length;
    bool counts_equal;
} search;

/* Each answer lies from places[i] to places[i] + left, and each step halves `left`. */
static void bisect(const search *s, int64_t *places, const int64_t *wanted, int64_t count) {
    int64_t probed[TILE];
    for (int64_t i = 0; i < count; i++) places[i] = 0;
    for (int64_t left = s->length; left > 0; left /= 2) {
        const int64_t step = left - left / 2;
        ndv_gather_keys(s->order, probed, ndv_matrix_at(s->sorted, 0, step - 1), places, count);
        for (int64_t i = 0; i < count; i++) {
            const bool passed = s->counts_equal ? probed[i] <= wanted[i] : probed[i] < wanted[i];
            places[i] += step & -(int64_t)passed;
        }
    }
}

static void search_tile(const void *context, const ndv_tile *tile) {
    const search *s = context;
    int64_t wanted[TILE], places[TILE];
    for (int64_t row = 0; row < tile->rows; row++)
        ndv_load_keys(s->order, wanted + row * tile->cols,
                      ndv_matrix_at(tile->operands[VALUES], row, 0), tile->cols);
    bisect(s, places, wanted, tile->rows * tile->cols);
    ndv_current_kernels()[NDV_INT64]->store(&tile->operands[OUT],
                                            (ndv_rows){(char *)places, tile->cols * sizeof *places},
                                            tile->rows, tile->cols);
}

int ndv_cpu_searchsorted(const ndv_instruction *in) {
    const ndv_tensor *sorted = &in->operands[SORTED];
    const search s = {ndv_order_of(sorted->dtype, false),
                      {sorted->data, 0, sorted->strides[0], sorted->dtype},
                      sorted->shape[0],
                      in->attributes[0]};
    const int steps = 64 - __builtin_clzll(s.length | 1);
    return ndv_for_each_tile(
        &(ndv_tile_job){search_tile, &s, TILE, .cycles_per_element = CYCLES_PER_STEP * steps},
        in->operands, 2);
}
