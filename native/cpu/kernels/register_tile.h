/* The tile of sums that a micro-kernel keeps in registers; matmul_tiles.h draws it. */
#pragma once

#include "cpu/kernels/arithmetic.h"

/* The sums take 12 of 16 registers, or 24 of 32. The rest hold a row of b and a scalar of a. */
enum {
    TILE_ROWS = 6,
    TILE_DEPTH = 4, /* terms in one turn of the unrolled loop */
    PANEL_VECTORS = VECTOR_REGISTERS / 8,
    PANEL_COLS = PANEL_VECTORS * LANES,
    PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES,
};

typedef vec tile_sums[TILE_ROWS][PANEL_VECTORS];

/* A tile's width is rounded up to whole vectors, or to halves where a half is quicker. */
#if SCALAR_IS_FLOAT && defined(VECTOR_HAS_HALF_FMA)
enum { WIDTH_STEP = LANES / 2 };
#define add_half_product(sum, a, b) JOIN(half_fma_, NDV_SCALAR)(a, b, sum)
#else
enum { WIDTH_STEP = LANES };
#define add_half_product add_product
#endif

#ifdef VECTOR_HAS_FREE_MASKS
enum { MASKS_FREELY = true };
#else
enum { MASKS_FREELY = false };
#endif

INLINE int vectors_in(int width) { return (width + LANES - 1) / LANES; }

/* sums += the outer product of a column of a and a row of b. The column is element `at` of each
 * of the rows that `a` points to. `width` is a multiple of WIDTH_STEP. Where a masked load costs
 * nothing, only `last_lanes` of b's last vector are read. */
INLINE void add_outer_product(int rows, int width, tile_sums sums, const char *const *a, int64_t at,
                              const char *b, int64_t last_lanes) {
    const int last = vectors_in(width) - 1;
    const bool is_whole =
        !MASKS_FREELY || (__builtin_constant_p(last_lanes) && last_lanes == LANES);
    vec b_row[PANEL_VECTORS];
    UNROLL for (int v = 0; v <= last; v++) {
        const char *place = b + v * VECTOR_BYTES;
        b_row[v] =
            v < last || is_whole ? get(place) : (vec)load_first(place, last_lanes * SCALAR_SIZE);
    }
    UNROLL for (int r = 0; r < rows; r++) {
        vec factor = splat(get_scalar(a[r] + at * SCALAR_SIZE));
        UNROLL for (int v = 0; v < vectors_in(width); v++) {
            sums[r][v] = v < width / LANES ? add_product(sums[r][v], factor, b_row[v])
                                           : add_half_product(sums[r][v], factor, b_row[v]);
        }
    }
}
