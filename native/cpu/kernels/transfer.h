/* Moves a block of any dtype and strides to rows of lanes, and back. Every other kernel works on
 * lanes, so this is where layouts and half types are absorbed. */
#pragma once

#include "cpu/kernels/casts.h"

/* With `pad`, the last vector is written whole, with zeros. */
INLINE void load_row(ndv_dtype dtype, char *to, const char *from, int64_t step, int64_t count,
                     bool pad) {
    int64_t i = 0;
    if (step == element_size(dtype)) {
        for (; i + LANES <= count; i += LANES)
            put(to + i * LANE_SIZE, read_vector(dtype, from + i * step));
        if (i < count)
            put_some(to + i * LANE_SIZE, read_some(dtype, from + i * step, count - i),
                     pad ? LANES : count - i);
        return;
    }
    if (dtype == LANE_DTYPE && step == 2 * LANE_SIZE) {
        /* The second read starts a lane early, so that it ends on the last element. */
        const mask picks = 2 * lane_indices() - (lane_indices() >= LANES / 2);
        for (; i + LANES <= count; i += LANES) {
            const char *p = from + i * step;
            put(to + i * LANE_SIZE, shuffle(get(p), get(p + VECTOR_BYTES - LANE_SIZE), picks));
        }
    } else if (step == 0) {
        vec repeated = splat(gather(dtype, from, 0, 1)[0]);
        for (; i + LANES <= count; i += LANES) put(to + i * LANE_SIZE, repeated);
    }
    for (; i + LANES <= count; i += LANES)
        put(to + i * LANE_SIZE, gather(dtype, from + i * step, step, LANES));
    if (i < count)
        put_some(to + i * LANE_SIZE, gather(dtype, from + i * step, step, count - i),
                 pad ? LANES : count - i);
}

/* For a matrix whose columns are contiguous. Returns how many of its rows it has moved. */
INLINE int64_t load_transposing(ndv_dtype dtype, ndv_rows to, ndv_matrix from, int64_t rows,
                                int64_t cols) {
    const int height = quad_elements(dtype);
    rows -= rows % height;
    for (int64_t start = 0; start < cols; start += LANES) {
        int64_t j = min64(start, cols - LANES); /* the last vector overlaps its neighbour */
        const char *source = from.data + j * from.col;
        char *target = to.data + j * LANE_SIZE;
        for (int64_t i = 0; i < rows; i += height, source += QUAD_BYTES) {
            vec lines[MOST_QUAD_ELEMENTS];
            read_columns(dtype, source, from.col, lines);
            fetch_columns(source + LANES * from.col, from.col, i / height);
            UNROLL for (int r = 0; r < height; r++, target += to.row) put(target, lines[r]);
        }
    }
    return rows;
}

INLINE void load_as(ndv_dtype dtype, ndv_rows to, ndv_matrix from, int64_t rows, int64_t cols) {
    const int size = element_size(dtype);
    int64_t i = 0;
    if (from.row == size && from.col != size && from.col != 0 && cols >= LANES)
        i = load_transposing(dtype, to, from, rows, cols);
    for (; i < rows; i++)
        load_row(dtype, to.data + i * to.row, from.data + i * from.row, from.col, cols, false);
}

static void load(ndv_rows to, const ndv_matrix *from, int64_t rows, int64_t cols) {
    if (is_vector_dtype(from->dtype)) {
        WITH_CONSTANT_DTYPE(from->dtype, load_as(DTYPE, to, *from, rows, cols))
        return;
    }
    for (int64_t i = 0; i < rows; i++)
        cast_to_lanes(to.data + i * to.row, from->dtype, from->data + i * from->row, from->col,
                      cols);
}

INLINE void store_row(ndv_dtype dtype, char *to, int64_t step, const char *from, int64_t count) {
    int64_t i = 0;
    if (step == element_size(dtype)) {
        for (; i + LANES <= count; i += LANES)
            write_vector(dtype, to + i * step, get(from + i * LANE_SIZE));
        if (i < count)
            write_some(dtype, to + i * step, get_some(from + i * LANE_SIZE, count - i), count - i);
        return;
    }
    for (; i + LANES <= count; i += LANES)
        scatter(dtype, to + i * step, step, get(from + i * LANE_SIZE), LANES);
    if (i < count)
        scatter(dtype, to + i * step, step, get_some(from + i * LANE_SIZE, count - i), count - i);
}

INLINE void store_as(ndv_dtype dtype, ndv_matrix to, ndv_rows from, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++)
        store_row(dtype, to.data + i * to.row, to.col, from.data + i * from.row, cols);
}

static void store(const ndv_matrix *to, ndv_rows from, int64_t rows, int64_t cols) {
    if (to->dtype == LANE_DTYPE && to->row == LANE_SIZE && to->col != LANE_SIZE) {
        /* Storing into contiguous columns is loading the transpose. */
        ndv_matrix transposed = {from.data, LANE_SIZE, from.row, LANE_DTYPE};
        load((ndv_rows){to->data, to->col}, &transposed, cols, rows);
    } else if (is_vector_dtype(to->dtype)) {
        WITH_CONSTANT_DTYPE(to->dtype, store_as(DTYPE, *to, from, rows, cols))
    } else {
        for (int64_t i = 0; i < rows; i++)
            cast_from_lanes(to->dtype, to->data + i * to->row, to->col, from.data + i * from.row,
                            cols);
    }
}

static void store_lines(ndv_rows to, const char *from, int64_t rows, int64_t bytes) {
    for (; rows > 0; rows--, to.data += to.row)
        for (int64_t at = 0; at < bytes; at += VECTOR_BYTES, from += VECTOR_BYTES)
            store_uncached(to.data + at, (u32v)get(from));
    finish_uncached_stores();
}
