/* RMS and layer normalization of rows of scalars. The sums follow the order at NDV_SUM_BLOCK. */
#pragma once

#include "cpu/kernels/folds.h"
#include "cpu/kernels/norm_api.h"

INLINE scalar sum_of_partials(partial_results partial) {
    return finish_row(NDV_FOLD_SUM, partial, NULL, 0, 0, (adjustment){0}, (ndv_rows){0});
}

INLINE void take_offsets(vec *sums, vec *squares, vec offsets) {
    *sums += offsets, *squares = multiply_add(offsets, offsets, *squares);
}

/* Lines measured side by side, to hide the latency of their sums. */
enum { MEASURED_LINES = PARTIAL_VECTORS <= 2 ? 2 : 1 };

/* Adds one block of `left` elements of each of `lines` lines to their moments. */
INLINE void measure_block(int lines, ndv_moments *moments, const char *x, int64_t row,
                          int64_t left) {
    vec centres[MEASURED_LINES];
    partial_results sums[MEASURED_LINES] = {0}, squares[MEASURED_LINES] = {0};
    UNROLL for (int i = 0; i < lines; i++) centres[i] = splat((scalar)moments[i].centre);
    for (; left >= NDV_PARTIAL_SUMS; left -= NDV_PARTIAL_SUMS) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, x += VECTOR_BYTES) {
            UNROLL for (int i = 0; i < lines; i++) {
                take_offsets(&sums[i][v], &squares[i][v], get(x + i * row) - centres[i]);
            }
        }
    }
    UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, x += VECTOR_BYTES, left -= LANES) {
        if (left <= 0) break;
        UNROLL for (int i = 0; i < lines; i++) {
            vec offsets = get_some(x + i * row, left) - centres[i];
            take_offsets(&sums[i][v], &squares[i][v],
                         blend(lane_indices() < (int32_t)left, offsets, splat(0)));
        }
    }
    UNROLL for (int i = 0; i < lines; i++) {
        moments[i].sum += sum_of_partials(sums[i]);
        moments[i].squares += sum_of_partials(squares[i]);
    }
}

INLINE void measure_lines(int lines, ndv_moments *moments, const char *x, int64_t row,
                          int64_t length) {
    for (int64_t j = 0; j < length; j += NDV_SUM_BLOCK)
        measure_block(lines, moments, x + j * SCALAR_SIZE, row, min64(length - j, NDV_SUM_BLOCK));
}

static void measure_moments(ndv_moments *moments, ndv_rows x, int64_t lines, int64_t length) {
    int64_t i = 0;
    for (; i + MEASURED_LINES <= lines; i += MEASURED_LINES)
        measure_lines(MEASURED_LINES, moments + i, x.data + i * x.row, x.row, length);
    for (; i < lines; i++) measure_lines(1, moments + i, x.data + i * x.row, 0, length);
}

typedef struct {
    const char *x, *weight, *bias;
    vec centre, residue, factor;
} normalized_line;

INLINE vec normalized(const normalized_line *line, int64_t at, int64_t count) {
    vec y = (get_some(line->x + at, count) - line->centre - line->residue) * line->factor;
    if (line->weight) y *= get_some(line->weight + at, count);
    return line->bias ? y + get_some(line->bias + at, count) : y;
}

static void normalize(const ndv_normalization *n) {
    for (int64_t i = 0; i < n->lines; i++) {
        /* The mean is centre + residue. One scalar alone would lose a spread that is small beside
         * it. The divisions are done here, where they overlap with the line before. */
        const ndv_moments *moments = &n->moments[i];
        double residue = n->centred ? moments->sum / (double)n->whole_length : 0;
        double variance = moments->squares / (double)n->whole_length - residue * residue;
        const normalized_line line = {
            n->x.data + i * n->x.row,
            n->weight.data ? n->weight.data + i * n->weight.row : NULL,
            n->bias.data ? n->bias.data + i * n->bias.row : NULL,
            splat((scalar)moments->centre),
            splat((scalar)residue),
            splat((scalar)(1 / sqrt((variance < 0 ? 0 : variance) + n->epsilon))),
        };
        char *out = n->out.data + i * n->out.row;
        int64_t at = 0, left = n->length;
        /* The same line of the next group is prefetched while the results are stored. */
        const char *next = line.x + n->lines * n->x.row;
        for (; left >= NDV_CACHE_LINE / SCALAR_SIZE; left -= NDV_CACHE_LINE / SCALAR_SIZE) {
            __builtin_prefetch(next + at, 0, 2);
            UNROLL for (int v = 0; v < NDV_CACHE_LINE / VECTOR_BYTES; v++, at += VECTOR_BYTES) {
                put(out + at, normalized(&line, at, LANES));
            }
        }
        for (; left > 0; left -= LANES, at += VECTOR_BYTES)
            put_some(out + at, normalized(&line, at, left), left);
    }
}

static const ndv_norm_kernels norm_kernels = {measure_moments, normalize};
