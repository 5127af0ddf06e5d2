/* Lays b out as the tile kernel reads it, whatever its strides and dtype. */
#pragma once

#include "cpu/kernels/matmul_tiles.h"
#include "cpu/kernels/transfer.h"

INLINE void pack_as(ndv_dtype dtype, char *panels, ndv_matrix b, int64_t k, int64_t n) {
    /* Rows are read in bands, so that b's memory is walked in order and not panel by panel. */
    enum { BAND = 8 };
    int64_t whole = n - n % PANEL_COLS;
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
