/* Rotary position embedding. Each pair of channels (a, b) becomes (a cos - b sin, b cos + a
 * sin). With three pairs, the channels of a row lie so:
 *
 *   half pairing       a0 a1 a2 b0 b1 b2
 *   adjacent pairing   a0 b0 a1 b1 a2 b2
 *
 * Both pairings round in the same way, so they differ only in where the pairs lie. */
#pragma once

#include "cpu/kernels/elements.h"
#include "cpu/kernels/rope_api.h"
#include "cpu/kernels/trigonometry.h"

#ifdef NDV_SCALAR_f64
typedef float narrow_vec __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
typedef uint32_t narrow_bits __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));

/* If `narrow`, the tables are float32, for which two terms of pi/2 are enough. */
INLINE void reduce_angles_as(bool narrow, bool may_be_far, ndv_angles a) {
    const int size = narrow ? sizeof(float) : SCALAR_SIZE;
    for (; a.tables.rows > 0; a.tables.rows--, a.coordinates.data += a.coordinates.row) {
        const vec coordinate = splat(get_scalar(a.coordinates.data));
        for (int64_t j = 0; j < a.tables.pairs; j += LANES) {
            bits quadrants;
            vec r = reduce_angle(coordinate * get(a.frequencies + j), narrow ? 2 : 3, may_be_far,
                                 &quadrants);
            if (narrow) {
                *(narrow_vec *)(a.tables.sin + j * size) = __builtin_convertvector(r, narrow_vec);
                *(narrow_bits *)(a.tables.cos + j * size) =
                    __builtin_convertvector(quadrants, narrow_bits);
            } else {
                put(a.tables.sin + j * size, r), put(a.tables.cos + j * size, (vec)quadrants);
            }
        }
        a.tables.sin += a.tables.row, a.tables.cos += a.tables.row;
    }
}

static void reduce_angles(const ndv_angles *a, ndv_dtype dtype) {
    double farthest = 0;
    for (int64_t t = 0; t < a->tables.rows; t++) {
        const double size = fabs(get_scalar(a->coordinates.data + t * a->coordinates.row));
        farthest = size > farthest ? size : farthest;
    }
    if (dtype == SCALAR_DTYPE)
        reduce_angles_as(false, true, *a);
    else if (farthest * a->fastest > NEAR_ANGLES)
        reduce_angles_as(true, true, *a);
    else
        reduce_angles_as(true, false, *a);
}
#endif

/* Stores a vector of cosines and one of sines. For adjacent pairs they are spread out to (c0,
 * c0, c1, c1, ...) and (-s0, s0, -s1, s1, ...). The rotation is then x * cos + swapped * sin,
 * where `swapped` is x with the two channels of each pair exchanged. */
INLINE void put_entries(bool adjacent, char *cosines, char *sines, int64_t at, vec cos, vec sin) {
    if (!adjacent) {
        put(cosines + at, cos), put(sines + at, sin);
        return;
    }
    const mask low = lane_indices() >> 1, high = low + LANES / 2;
    const mask signs = (mask)splat(-0.0) & ((lane_indices() & 1) == 0);
    put(cosines + 2 * at, shuffle(cos, cos, low));
    put(cosines + 2 * at + VECTOR_BYTES, shuffle(cos, cos, high));
    put(sines + 2 * at, flip_sign(shuffle(sin, sin, low), signs));
    put(sines + 2 * at + VECTOR_BYTES, flip_sign(shuffle(sin, sin, high), signs));
}

/* Each row is walked backwards, so that spreading it out overwrites nothing that is unread. */
INLINE void finish_tables_as(bool reduced, bool adjacent, ndv_rope_tables t, vec scale) {
    for (; t.rows > 0; t.rows--, t.cos += t.row, t.sin += t.row) {
        for (int64_t at = (t.pairs - 1) / LANES * VECTOR_BYTES; at >= 0; at -= VECTOR_BYTES) {
            vec cos = get(t.cos + at), sin = get(t.sin + at);
            if (reduced) {
                sin_cos_of_reduced(sin, (bits)cos, &sin, &cos);
                sin *= scale, cos *= scale;
            }
            put_entries(adjacent, t.cos, t.sin, at, cos, sin);
        }
    }
}

static void finish_tables(const ndv_rope_tables *t, bool reduced, double scale) {
    if (reduced && t->adjacent) finish_tables_as(true, true, *t, splat((scalar)scale));
    if (reduced && !t->adjacent) finish_tables_as(true, false, *t, splat((scalar)scale));
    if (!reduced && t->adjacent) finish_tables_as(false, true, *t, splat(1));
}

/* A vector of rotated channels and, for half pairing, the vector of their partners. */
typedef struct {
    vec first, second;
} rotated;

INLINE rotated rotate_vector(ndv_dtype dtype, bool adjacent, const ndv_rotation *r, int64_t j,
                             int64_t count) {
    const char *x = r->x.data + j * element_size(dtype);
    vec cos = get(r->tables.cos + j * SCALAR_SIZE), sin = get(r->tables.sin + j * SCALAR_SIZE);
    vec a = read_some(dtype, x, count);
    if (adjacent) return (rotated){multiply_add(a, cos, shuffle(a, a, lane_indices() ^ 1) * sin)};
    vec b = read_some(dtype, x + r->tables.pairs * element_size(dtype), count);
    return (rotated){multiply_add(a, cos, -(b * sin)), multiply_add(b, cos, a * sin)};
}

INLINE void write_rotated(ndv_dtype dtype, bool adjacent, const ndv_rotation *r, int64_t j,
                          int64_t count, rotated t) {
    char *out = r->out.data + j * element_size(dtype);
    write_some(dtype, out, t.first, count);
    if (!adjacent) write_some(dtype, out + r->tables.pairs * element_size(dtype), t.second, count);
}

INLINE void fetch_row_ahead(const ndv_rotation *r, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += NDV_CACHE_LINE) {
        __builtin_prefetch(r->x.data + r->x_ahead + at, 0, 2);
        __builtin_prefetch(r->out.data + r->out_ahead + at, 1, 2);
    }
}

/* A row's last vector overlaps its neighbour. It is computed first and stored last, because
 * `out` may be x, and the overlap must not be rotated twice. */
INLINE void rotate_as(ndv_dtype dtype, bool adjacent, ndv_rotation r) {
    const int64_t width = r.tables.pairs << adjacent, last = max64(width - LANES, 0);
    for (int64_t left = r.tables.rows; left > 0; left--) {
        if (r.x_ahead) fetch_row_ahead(&r, 2 * r.tables.pairs * element_size(dtype));
        const rotated end = rotate_vector(dtype, adjacent, &r, last, width);
        for (int64_t j = 0; j < last; j += LANES)
            write_rotated(dtype, adjacent, &r, j, LANES,
                          rotate_vector(dtype, adjacent, &r, j, LANES));
        write_rotated(dtype, adjacent, &r, last, width, end);
        r.x.data += r.x.row, r.out.data += r.out.row;
        r.tables.cos += r.tables.row, r.tables.sin += r.tables.row;
    }
}

static void rotate(const ndv_rotation *r) {
    WITH_CONSTANT_DTYPE(r->x.dtype, r->tables.adjacent ? rotate_as(DTYPE, true, *r)
                                                       : rotate_as(DTYPE, false, *r))
}

static const ndv_rope_kernels rope_kernels = {
#ifdef NDV_SCALAR_f64
    .reduce_angles = reduce_angles,
#endif
    .finish_tables = finish_tables,
    .rotate = rotate,
};
