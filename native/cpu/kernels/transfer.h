/* `load` converts a matrix of any dtype and strides to rows of scalars, and `store` converts
 * them back. This is where layouts and dtypes are absorbed, so that other kernels need not know
 * them. */
#pragma once

#include "cpu/kernels/casts.h"

enum {
    HALVES_AHEAD_BYTES = 16 * NDV_CACHE_LINE, /* how far ahead a row of halves is prefetched */

    /* A row of up to this many bytes ends before the hardware's prefetcher has started on it, so
     * the row that is LOAD_ROWS_AHEAD further on is prefetched in software. */
    UNPREFETCHED_ROW_BYTES = 1024,
    LOAD_ROWS_AHEAD = 4,
};

/* Whether elements.h converts this dtype in vectors. */
INLINE bool is_vector_dtype(ndv_dtype dtype) {
    return dtype == SCALAR_DTYPE || (SCALAR_DTYPE == NDV_FLOAT32 && ndv_is_half(dtype));
}

INLINE bool is_two_byte_copy(ndv_dtype dtype) {
    return SCALAR_DTYPE == NDV_INT32 && dtype == NDV_UINT16;
}

/* Converts `count` contiguous elements, at least LANES of them. A batch is read before any of
 * it is written, because a load that follows a store waits for it if their addresses agree in
 * the low 12 bits (4K aliasing). */
INLINE void convert_vectors(ndv_dtype to_dtype, char *to, ndv_dtype from_dtype, const char *from,
                            int64_t count) {
    const int to_size = element_size(to_dtype), from_size = element_size(from_dtype);
    int64_t i = 0;
    for (; i + BATCH * LANES <= count; i += BATCH * LANES) {
        const char *halves = from_size < to_size ? from + i * from_size : to + i * to_size;
        if (from_size != to_size) __builtin_prefetch(halves + HALVES_AHEAD_BYTES);
        vec batch[BATCH];
        UNROLL for (int v = 0; v < BATCH; v++) batch[v] =
            read_vector(from_dtype, from + (i + v * LANES) * from_size);
        UNROLL for (int v = 0; v < BATCH; v++)
            write_vector(to_dtype, to + (i + v * LANES) * to_size, batch[v]);
    }
    for (; i < count; i += LANES) {
        int64_t at = min64(i, count - LANES); /* the last vector overlaps its neighbour */
        write_vector(to_dtype, to + at * to_size, read_vector(from_dtype, from + at * from_size));
    }
}

/* Converts `count` elements that are `step` bytes apart, at least LANES of them, to scalars. */
INLINE void gather_vectors(ndv_dtype dtype, char *to, const char *from, int64_t step,
                           int64_t count) {
    for (int64_t i = 0; i + LANES < count; i += LANES)
        put(to + i * SCALAR_SIZE, read_spaced(dtype, from + i * step, step));
    put(to + (count - LANES) * SCALAR_SIZE,
        read_spaced(dtype, from + (count - LANES) * step, step));
}

INLINE void load_row(ndv_dtype dtype, char *to, const char *from, int64_t step, int64_t count) {
    const int size = element_size(dtype);
    if (count < LANES) {
        vec few = step == size ? read_some(dtype, from, count) : gather(dtype, from, step, count);
        put_some(to, few, count);
    } else if (step == size) {
        convert_vectors(SCALAR_DTYPE, to, dtype, from, count);
    } else if (step == 2 * size) { /* each constant step gets its own loop */
        gather_vectors(dtype, to, from, 2 * size, count);
    } else if (step == -size) {
        gather_vectors(dtype, to, from, -size, count);
    } else if (step == 0) {
        vec repeated = splat(gather(dtype, from, 0, 1)[0]);
        for (int64_t i = 0; i < count; i += LANES)
            put(to + min64(i, count - LANES) * SCALAR_SIZE, repeated);
    } else {
        gather_vectors(dtype, to, from, step, count);
    }
}

/* Loads a matrix whose columns are contiguous, by transposing it in registers. It takes whole
 * quads of each column, and returns how many rows that covered. */
INLINE int64_t load_transposing(ndv_dtype dtype, ndv_rows to, ndv_matrix from, int64_t rows,
                                int64_t cols) {
    const int height = quad_elements(dtype);
    rows -= rows % height;
    for (int64_t start = 0; start < cols; start += LANES) {
        int64_t j = min64(start, cols - LANES); /* the last vector overlaps its neighbour */
        const char *source = from.data + j * from.col;
        char *target = to.data + j * SCALAR_SIZE;
        for (int64_t i = 0; i < rows; i += height, source += QUAD_BYTES) {
            vec loaded[MOST_QUAD_ELEMENTS];
            read_columns(dtype, source, from.col, loaded);
            fetch_columns(source + LANES * from.col, from.col, i / height, false);
            UNROLL for (int r = 0; r < height; r++, target += to.row) put(target, loaded[r]);
        }
    }
    return rows;
}

INLINE void load_as(ndv_dtype dtype, ndv_rows to, ndv_matrix from, int64_t rows, int64_t cols) {
    const int size = element_size(dtype);
    if (dtype == SCALAR_DTYPE && 2 * cols <= LANES) { /* too narrow for vectors to pay */
        for (int64_t j = 0; j < cols; j++)
            for (int64_t i = 0; i < rows; i++)
                put_scalar(to.data + i * to.row + j * size,
                           get_scalar(ndv_matrix_at(from, i, j).data));
        return;
    }
    int64_t i = 0;
    if (from.row == size && from.col != size && from.col != 0 && cols >= LANES)
        i = load_transposing(dtype, to, from, rows, cols);
    const int64_t fetched =
        from.col == size && cols * size <= UNPREFETCHED_ROW_BYTES ? cols * size : 0;
    for (; i < rows; i++) {
        for (int64_t at = 0; at < fetched; at += NDV_CACHE_LINE)
            __builtin_prefetch(from.data + (i + LOAD_ROWS_AHEAD) * from.row + at);
        load_row(dtype, to.data + i * to.row, from.data + i * from.row, from.col, cols);
    }
}

/* Whether each row starts where the one before it ends, in both matrices. */
INLINE bool is_one_long_row(const ndv_matrix *x, ndv_rows scalars, int64_t cols) {
    return x->row == cols * x->col && scalars.row == cols * SCALAR_SIZE;
}

static void load(ndv_rows to, const ndv_matrix *from, int64_t rows, int64_t cols) {
    if (is_one_long_row(from, to, cols)) cols *= rows, rows = 1;
    if (is_vector_dtype(from->dtype)) {
        WITH_CONSTANT_DTYPE(from->dtype, load_as(DTYPE, to, *from, rows, cols))
    } else if (is_two_byte_copy(from->dtype)) {
        load_as(NDV_UINT16, to, *from, rows, cols);
    } else {
        for (int64_t i = 0; i < rows; i++)
            cast_to_scalars(to.data + i * to.row, from->dtype, from->data + i * from->row,
                            from->col, cols);
    }
}

INLINE void store_row(ndv_dtype dtype, char *to, int64_t step, const char *from, int64_t count) {
    if (step == element_size(dtype)) {
        if (count >= LANES)
            convert_vectors(dtype, to, SCALAR_DTYPE, from, count);
        else
            write_some(dtype, to, get_some(from, count), count);
        return;
    }
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        scatter(dtype, to + i * step, step, get(from + i * SCALAR_SIZE), LANES);
    if (i < count)
        scatter(dtype, to + i * step, step, get_some(from + i * SCALAR_SIZE, count - i), count - i);
}

INLINE void store_as(ndv_dtype dtype, ndv_matrix to, ndv_rows from, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++)
        store_row(dtype, to.data + i * to.row, to.col, from.data + i * from.row, cols);
}

static void store(const ndv_matrix *to, ndv_rows from, int64_t rows, int64_t cols) {
    if (is_one_long_row(to, from, cols)) cols *= rows, rows = 1;
    if (to->dtype == SCALAR_DTYPE && to->row == SCALAR_SIZE && to->col != SCALAR_SIZE) {
        /* Storing into contiguous columns is loading the transpose. */
        ndv_matrix transposed = {from.data, SCALAR_SIZE, from.row, SCALAR_DTYPE};
        load((ndv_rows){to->data, to->col}, &transposed, cols, rows);
    } else if (is_vector_dtype(to->dtype)) {
        WITH_CONSTANT_DTYPE(to->dtype, store_as(DTYPE, *to, from, rows, cols))
    } else if (is_two_byte_copy(to->dtype)) {
        store_as(NDV_UINT16, *to, from, rows, cols);
    } else {
        for (int64_t i = 0; i < rows; i++)
            cast_from_scalars(to->dtype, to->data + i * to->row, to->col, from.data + i * from.row,
                              cols);
    }
}

static void copy_nontemporal(ndv_rows to, const char *from, int64_t rows, int64_t bytes) {
    for (; rows > 0; rows--, to.data += to.row, from += bytes) {
        /* A cache line that is written only in part must be read anyway, so the two ends of the row
         * use ordinary stores. */
        const int64_t head = min64(-(uintptr_t)to.data % NDV_CACHE_LINE, bytes);
        const int64_t end = bytes - (bytes - head) % NDV_CACHE_LINE;
        if (head > 0) memcpy(to.data, from, head);
        for (int64_t at = head; at < end; at += VECTOR_BYTES)
            store_nontemporal(to.data + at, (u32v)get(from + at));
        if (end < bytes) memcpy(to.data + end, from + end, bytes - end);
    }
}
