/* RMS and layer normalization of rows of lanes. */
#pragma once

#include "cpu/kernels/folds.h"
#include "cpu/norm.h"

INLINE lane sum_of_partials(partial_results partial) {
    return finish_row(NDV_FOLD_SUM, partial, NULL, 0, 0, splat(0), (ndv_rows){0});
}

INLINE void measure_block(ndv_moments *moments, const char *x, int64_t left) {
    const vec centre = splat((lane)moments->centre);
    partial_results sums = {0}, squares = {0};
    for (; left >= NDV_PARTIAL_SUMS; left -= NDV_PARTIAL_SUMS) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, x += VECTOR_BYTES) {
            vec offset = get(x) - centre;
            sums[v] += offset, squares[v] = multiply_add(offset, offset, squares[v]);
        }
    }
    UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, x += VECTOR_BYTES, left -= LANES) {
        if (left <= 0) break;
        vec offset = blend(lane_indices() < (int32_t)left, get_some(x, left) - centre, splat(0));
        sums[v] += offset, squares[v] = multiply_add(offset, offset, squares[v]);
    }
    moments->sum += sum_of_partials(sums);
    moments->squares += sum_of_partials(squares);
}

static void measure_moments(ndv_moments *moments, ndv_rows x, int64_t lines, int64_t length) {
    for (int64_t i = 0; i < lines; i++, x.data += x.row)
        for (int64_t j = 0; j < length; j += NDV_SUM_BLOCK)
            measure_block(&moments[i], x.data + j * LANE_SIZE, min64(length - j, NDV_SUM_BLOCK));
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
        /* The centre is the mean as a lane. What it misses matters if the spread is small. */
        const ndv_moments *moments = &n->moments[i];
        double residue = n->centred ? moments->sum / (double)n->whole_length : 0;
        double variance = moments->squares / (double)n->whole_length - residue * residue;
        const normalized_line line = {
            n->x.data + i * n->x.row,
            n->weight.data ? n->weight.data + i * n->weight.row : NULL,
            n->bias.data ? n->bias.data + i * n->bias.row : NULL,
            splat((lane)moments->centre),
            splat((lane)residue),
            splat((lane)(1 / sqrt((variance < 0 ? 0 : variance) + n->epsilon))),
        };
        char *out = n->out.data + i * n->out.row;
        int64_t at = 0, left = n->length;
        for (; left >= LANES; left -= LANES, at += VECTOR_BYTES)
            put(out + at, normalized(&line, at, LANES));
        if (left > 0) put_some(out + at, normalized(&line, at, left), left);
    }
}

static const ndv_norm_kernels norm_kernels = {measure_moments, normalize};
