/* The kernels of the rotary embedding. */
#pragma once

#include "cpu/kernels/api.h"

/* A row of cosines and a row of sines for each token, padded to vectors and by one more. */
typedef struct {
    char *cos, *sin;
    int64_t row, rows, pairs;
    bool adjacent; /* then finished rows have an entry for each channel */
} ndv_rope_tables;

/* One section's angles: a float64 coordinate of each token, times each of the frequencies. */
typedef struct {
    ndv_rows coordinates;
    const double *frequencies; /* padded as the tables are */
    double fastest;            /* of them, in magnitude */
    ndv_rope_tables tables;
} ndv_angles;

/* Turns the first pairs of each row of x by a row of the tables. */
typedef struct {
    ndv_matrix out, x; /* of adjacent lanes or halves */
    ndv_rope_tables tables;
    int64_t out_ahead, x_ahead; /* if not zero, the way to rows that are worth prefetching */
} ndv_rotation;

typedef struct ndv_rope_kernels {
    /* Only in float64. In tables of `dtype`, it leaves each angle's count of quarter turns where
     * the cosine belongs, and the rest where the sine does. It may write a vector too far. */
    void (*reduce_angles)(const ndv_angles *angles, ndv_dtype dtype);

    /* Takes what reduce_angles left, or else cosines and sines. */
    void (*finish_tables)(const ndv_rope_tables *tables, bool reduced, double scale);

    void (*rotate)(const ndv_rotation *rotation);
} ndv_rope_kernels;
