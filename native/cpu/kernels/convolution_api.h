/* The kernels of convolution and pooling. They exist only for floats. loops/patches.h explains
 * patches, terms and planes. */
#pragma once

#include "cpu/kernels/api.h"

/* The same rectangle in each of several channels. */
typedef struct {
    ndv_matrix first;
    int64_t channel; /* the stride from one to the next */
    int64_t channels, rows, cols;
} ndv_rectangles;

/* One plane to pack for each channel of `source`. The plane is `padding` wherever the source does
 * not cover it, and is followed by room for a vector. */
typedef struct {
    ndv_rectangles source;
    ndv_rows first;
    int64_t channel;      /* the stride from one channel's plane to the next's */
    int64_t bytes, start; /* a plane's size, and where in it the source's first element goes */
    double padding;
} ndv_planes;

/* Part of a product, whose b is packed patches: sums (m x n) = weights (m x k) times b (k x n), or
 * += if `add`. Row i of b starts at planes + offsets[i], and is read in whole vectors. */
typedef struct {
    ndv_rows sums, weights; /* pooling has no weights */
    const char *planes;
    const int32_t *offsets;
    int64_t m, n, k;
    bool add;
    const char *bias; /* if not null, a scalar to add to each row at the end */
    int64_t divisor;  /* if not 0, what an average's sums are divided by at the end */

    /* The rest is for the depthwise kernels, in which each row of sums has a b of its own. They do
     * n pixels in each of `height` rows of the image, and so can skip a halo. */
    int64_t b_stride;
    int64_t height, plane_row, out_row;
} ndv_patch_block;

typedef void ndv_patch_kernel(const ndv_patch_block *block);

typedef struct ndv_convolution_kernels {
    void (*pack_planes)(const ndv_kernels *kernels, const ndv_planes *planes);

    /* Each block starts at the start of a chain. */
    ndv_patch_kernel *convolve;

    /* The depthwise kernels, for groups that each give one channel. */
    ndv_patch_kernel *convolve_depthwise, *max_pool, *average_pool;
} ndv_convolution_kernels;
