/* Packs b for the micro-kernel, whatever its strides and dtype.
 *
 * The panels lie one after another. Each is a row-major k x PANEL_COLS matrix of scalars, so
 * the micro-kernel reads it in one sweep. With panels of 4 columns and vectors of 2 lanes:
 *
 *   b    a b c d e        packed    a b c d   f g h i   k l m n     panel 0
 *        f g h i j                  e 0 . .   j 0 . .   o 0 . .     panel 1
 *        k l m n o
 *
 * The last vector in use is padded with zeros. The rest of its panel is never read. */
#pragma once

#include "cpu/kernels/matmul_tiles.h"
#include "cpu/kernels/transfer.h"

INLINE void pack_as(ndv_dtype dtype, char *panels, ndv_matrix b, int64_t k, int64_t n) {
    /* If b's rows run along memory, a band of them is spread over all the panels before the next
     * band is read. That walks b in order, where one panel at a time would jump through it. */
    enum { BAND = 8 };
    int64_t whole = n - n % PANEL_COLS;
    /* If its columns do, one panel at a time is already in order. */
    if (abs64(b.row) < abs64(b.col)) {
        for (int64_t j = 0; j < whole; j += PANEL_COLS) {
            ndv_matrix panel = ndv_matrix_at(b, 0, j);
            load((ndv_rows){panels + j * k * SCALAR_SIZE, PANEL_BYTES}, &panel, k, PANEL_COLS);
        }
    } else {
        for (int64_t top = 0; top < k; top += BAND) {
            int64_t height = min64(BAND, k - top);
            for (int64_t j = 0; j < whole; j += PANEL_COLS) {
                char *to = panels + j * k * SCALAR_SIZE + top * PANEL_BYTES;
                const char *from = ndv_matrix_at(b, top, j).data;
                for (int64_t i = 0; i < height; i++, to += PANEL_BYTES, from += b.row) {
                    __builtin_prefetch(from + BAND * b.row);
                    load_row(dtype, to, from, b.col, PANEL_COLS);
                }
            }
        }
    }
    if (whole == n) return;
    const ndv_rows last_panel = {panels + whole * k * SCALAR_SIZE, PANEL_BYTES};
    const ndv_matrix rest = ndv_matrix_at(b, 0, whole);
    char *last_vector = last_panel.data + (n - whole - 1) / LANES * VECTOR_BYTES;
    for (int64_t i = 0; i < k; i++) put(last_vector + i * PANEL_BYTES, splat(0));
    load(last_panel, &rest, k, n - whole);
}

static void pack(char *panels, const ndv_matrix *b, int64_t k, int64_t n) {
    WITH_CONSTANT_DTYPE(b->dtype, pack_as(DTYPE, panels, *b, k, n))
}
