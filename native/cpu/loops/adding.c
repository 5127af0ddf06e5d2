#include "cpu/loops/adding.h"

#include "cpu/kernels/steps_api.h"

/* Single items, as a histogram has, get a loop of their own. */
#define ADD_AS(type, sum)                                                                          \
    {                                                                                              \
        typedef type item __attribute__((aligned(1), may_alias));                                  \
        if (cols == 1) ADD_EACH(sum, 1) else ADD_EACH(sum, cols) return;                           \
    }
#define ADD_EACH(sum, width)                                                                       \
    for (int64_t i = 0; i < rows; i++) {                                                           \
        for (int64_t j = 0; j < width; j++) {                                                      \
            item *a = (item *)(to.data + offsets[i] + j * to.col);                                 \
            const item b = *(item *)ndv_matrix_at(from, i, j).data;                                \
            *a = sum;                                                                              \
        }                                                                                          \
    }

/* By the elementwise kernel, which takes halves, and contiguous rows a vector at a time. */
static void add_by_steps(const ndv_step_kernels *steps, ndv_matrix to, const int64_t *offsets,
                         ndv_matrix from, int64_t rows, int64_t cols, int64_t width) {
    const int64_t size = ndv_dtype_size(from.dtype);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < cols; j += width) {
            const ndv_matrix a = {to.data + offsets[i] + j * to.col, 0, size, from.dtype},
                             b = {ndv_matrix_at(from, i, j).data, 0, size, from.dtype};
            steps->by_code[NDV_STEP_ADD](&(ndv_step_tile){a, {a, b, a}, 1, width, from.dtype});
        }
    }
}

void ndv_add_runs(const ndv_kernels *const *kernels, ndv_matrix to, const int64_t *offsets,
                  ndv_matrix from, int64_t rows, int64_t cols) {
    const int64_t size = ndv_dtype_size(from.dtype);
    const bool are_runs = cols > 1 && to.col == size && from.col == size;
    if (ndv_is_half(from.dtype) || (are_runs && ndv_is_float(from.dtype))) {
        add_by_steps(kernels[ndv_arithmetic_type(from.dtype)]->steps, to, offsets, from, rows, cols,
                     are_runs ? cols : 1);
        return;
    }
    if (from.dtype == NDV_FLOAT32) ADD_AS(float, *a + b)
    if (from.dtype == NDV_FLOAT64) ADD_AS(double, *a + b)
    if (from.dtype == NDV_BOOL) ADD_AS(uint8_t, *a || b)
    if (size == 1) ADD_AS(uint8_t, *a + b)
    if (size == 2) ADD_AS(uint16_t, *a + b)
    if (size == 4) ADD_AS(uint32_t, *a + b)
    ADD_AS(uint64_t, *a + b)
}
