/* Rotary position embedding. Both pairings round alike, so they differ only in where pairs lie. */
#pragma once

#include "cpu/kernels/elements.h"
#include "cpu/kernels/trigonometry.h"

static void sin_cos(char *sines, char *cosines, double scale, int64_t count) {
    for (int64_t at = 0; at < count * LANE_SIZE; at += VECTOR_BYTES) {
        vec sin, cos;
        vector_sin_cos(get(sines + at), &sin, &cos);
        put(sines + at, sin * (lane)scale);
        put(cosines + at, cos * (lane)scale);
    }
}

/* In place, from (c0, c1, ...) to (c0, c0, c1, c1, ...), and from (s0, ...) to (-s0, s0, ...). */
static void spread_angles(char *cosines, char *sines, int64_t pairs) {
    const mask low = lane_indices() >> 1, high = low + LANES / 2;
    const mask signs = (mask)splat(-0.0) & ((lane_indices() & 1) == 0);
    for (int64_t at = (pairs - 1) / LANES * VECTOR_BYTES; at >= 0; at -= VECTOR_BYTES) {
        vec cos = get(cosines + at), sin = get(sines + at);
        put(cosines + 2 * at, shuffle(cos, cos, low));
        put(cosines + 2 * at + VECTOR_BYTES, shuffle(cos, cos, high));
        put(sines + 2 * at, flip_sign(shuffle(sin, sin, low), signs));
        put(sines + 2 * at + VECTOR_BYTES, flip_sign(shuffle(sin, sin, high), signs));
    }
}

/* Turns up to a vector of channels, from channel j of a row. */
INLINE void rotate_vector(ndv_dtype dtype, bool adjacent, const ndv_rotation *r, int64_t j,
                          int64_t count) {
    const int64_t first = j * element_size(dtype), second = first + r->pairs * element_size(dtype);
    vec cos = get(r->cos + j * LANE_SIZE), sin = get(r->sin + j * LANE_SIZE);
    vec a = read_some(dtype, r->x.data + first, count);
    if (adjacent) {
        vec partners = shuffle(a, a, lane_indices() ^ 1);
        write_some(dtype, r->out.data + first, multiply_add(a, cos, partners * sin), count);
    } else {
        vec b = read_some(dtype, r->x.data + second, count);
        write_some(dtype, r->out.data + first, multiply_add(a, cos, -(b * sin)), count);
        write_some(dtype, r->out.data + second, multiply_add(b, cos, a * sin), count);
    }
}

INLINE void rotate_as(ndv_dtype dtype, bool adjacent, ndv_rotation r) {
    const int64_t width = adjacent ? 2 * r.pairs : r.pairs;
    for (; r.rows > 0; r.rows--) {
        int64_t j = 0;
        for (; j + LANES <= width; j += LANES) rotate_vector(dtype, adjacent, &r, j, LANES);
        if (j < width) rotate_vector(dtype, adjacent, &r, j, width - j);
        r.x.data += r.x.row, r.out.data += r.out.row;
        r.cos += r.table_row, r.sin += r.table_row;
    }
}

static void rotate(const ndv_rotation *r) {
    WITH_CONSTANT_DTYPE(r->x.dtype,
                        r->adjacent ? rotate_as(DTYPE, true, *r) : rotate_as(DTYPE, false, *r))
}
