#include "cpu/loops/convert.h"

#include <string.h>

enum { LONG_ROW_BYTES = 256 }; /* a contiguous row this long is left to memmove */

/* Loads `from` as scalars and stores them to `to`, skipping a half that has nothing to do. */
static void convert(const ndv_kernels *kernels, const ndv_matrix *to, const ndv_matrix *from,
                    int64_t rows, int64_t cols, char *scratch) {
    if (ndv_is_rows(kernels, to)) {
        kernels->load(ndv_rows_of(*to), from, rows, cols);
        return;
    }
    ndv_rows scalars = ndv_rows_of(*from);
    if (!ndv_is_rows(kernels, from)) {
        scalars = (ndv_rows){scratch, cols * kernels->scalar_size};
        kernels->load(scalars, from, rows, cols);
    }
    kernels->store(to, scalars, rows, cols);
}

/* The arithmetic type that a cast passes through. It either holds every value of `from` or is `to`
 * itself, so the cast rounds only once. The exception is a 64-bit integer that becomes a half: past
 * 2^53 it is inf in float16 anyway, and bfloat16 has a function of its own. */
static ndv_dtype intermediate_type(ndv_dtype to, ndv_dtype from) {
    if (ndv_is_float(from) || !ndv_is_float(to)) return ndv_arithmetic_type(from);
    return to == NDV_FLOAT32 || (ndv_is_half(to) && ndv_dtype_size(from) < 4) ? NDV_FLOAT32
                                                                              : NDV_FLOAT64;
}

/* A 64-bit integer as a double, rounded to odd. If it does not fit, its low 11 bits are dropped,
 * and the next bit is set if any of them was. Rounding that again gives what one rounding would. */
static double round_to_odd(uint64_t bits, bool is_signed) {
    const uint64_t exact_limit = UINT64_C(1) << 53, dropped = (1 << (64 - 53)) - 1;
    const uint64_t magnitude = is_signed && (int64_t)bits < 0 ? -bits : bits;
    if (magnitude > exact_limit && (bits & dropped)) bits = (bits & ~dropped) | (dropped + 1);
    return is_signed ? (double)(int64_t)bits : (double)bits;
}

static void cast_int64_to_bfloat16(const ndv_kernels *wide, const ndv_matrix *to,
                                   const ndv_matrix *from, int64_t rows, int64_t cols,
                                   char *scratch) {
    double *doubles = (double *)scratch;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < cols; j++) {
            uint64_t bits;
            memcpy(&bits, ndv_matrix_at(*from, i, j).data, sizeof bits);
            *doubles++ = round_to_odd(bits, from->dtype == NDV_INT64);
        }
    }
    wide->store(to, (ndv_rows){scratch, cols * sizeof(double)}, rows, cols);
}

void ndv_cast_block(const ndv_kernels *const *kernels, const ndv_matrix *to, const ndv_matrix *from,
                    int64_t rows, int64_t cols, char *scratch) {
    if (to->dtype == from->dtype)
        ndv_copy_block(kernels, ndv_dtype_size(to->dtype), *to, *from, rows, cols, scratch);
    else if (to->dtype == NDV_BFLOAT16 && (from->dtype == NDV_INT64 || from->dtype == NDV_UINT64))
        cast_int64_to_bfloat16(kernels[NDV_FLOAT64], to, from, rows, cols, scratch);
    else
        convert(kernels[intermediate_type(to->dtype, from->dtype)], to, from, rows, cols, scratch);
}

/* The integer dtype that moves items of this size unchanged, if there is one. */
static ndv_dtype integer_of_size(int64_t size) {
    switch (size) {
    case 1: return NDV_UINT8;
    case 2: return NDV_UINT16;
    case 4: return NDV_INT32;
    case 8: return NDV_INT64;
    default: return NDV_OPAQUE;
    }
}

/* Repeats an item of one or two bytes along each row, which the kernels would widen and narrow. */
static void fill_rows(int64_t size, ndv_matrix to, ndv_matrix from, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        char *row = ndv_matrix_at(to, i, 0).data;
        uint16_t item = 0;
        memcpy(&item, ndv_matrix_at(from, i, 0).data, size);
        if (size == 1)
            memset(row, item, cols);
        else
            for (int64_t j = 0; j < cols; j++) memcpy(row + 2 * j, &item, 2);
    }
}

void ndv_copy_block(const ndv_kernels *const *kernels, int64_t size, ndv_matrix to, ndv_matrix from,
                    int64_t rows, int64_t cols, char *scratch) {
    to.dtype = from.dtype = integer_of_size(size);
    if (size <= 2 && to.col == size && from.col == 0) return fill_rows(size, to, from, rows, cols);
    bool dense = to.col == size && from.col == size;
    if (dense && to.row == cols * size && from.row == to.row) cols *= rows, rows = 1;
    /* The kernels would widen small items and narrow them again, which memmove need not. */
    const bool suits_memmove = dense && (size < 4 || cols * size >= LONG_ROW_BYTES);
    if (to.dtype != NDV_OPAQUE && !suits_memmove) {
        convert(kernels[ndv_arithmetic_type(to.dtype)], &to, &from, rows, cols, scratch);
        return;
    }
    int64_t run = dense ? cols : 1;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += run)
            memmove(ndv_matrix_at(to, i, j).data, ndv_matrix_at(from, i, j).data, run * size);
}
