/* The kernels of the rotary embedding. */
#pragma once

#include "cpu/kernels/api.h"

/* A row of cosines and a row of sines for each token. A row is padded to whole vectors, and
 * then by one vector more. */
typedef struct {
    char *cos, *sin;
    int64_t row; /* the stride; 0 if every row of x uses the same entries */
    int64_t rows, pairs;
    bool adjacent; /* the pairing; if so, a finished row has an entry for each channel */
} ndv_rope_tables;

/* One section's angles: a float64 coordinate of each token, times each of the frequencies. */
typedef struct {
    ndv_rows coordinates;
    const double *frequencies; /* padded as the tables are */
    double fastest;            /* the greatest magnitude among them */
    ndv_rope_tables tables;
} ndv_angles;

/* Rotates the first `tables.pairs` pairs of each row of x by the same row of the tables. */
typedef struct {
    ndv_matrix out, x; /* with contiguous rows of scalars or halves */
    ndv_rope_tables tables;
    int64_t out_ahead, x_ahead; /* if not zero, offsets to the rows that should be prefetched */
} ndv_rotation;

typedef struct ndv_rope_kernels {
    /* The first half of computing the tables, which only the float64 build has. It splits each
     * angle into a whole number of quarter turns and a remainder. The tables, whose scalars are
     * `dtype`, get the number in place of the cosine and the remainder in place of the sine. It may
     * write one vector past the last pair. */
    void (*reduce_angles)(const ndv_angles *angles, ndv_dtype dtype);

    /* Makes the tables ready for `rotate`, in place. If `reduced`, they hold what reduce_angles
     * left, and get the cosines and sines times `scale`. Otherwise they hold those already. */
    void (*finish_tables)(const ndv_rope_tables *tables, bool reduced, double scale);

    void (*rotate)(const ndv_rotation *rotation);
} ndv_rope_kernels;
