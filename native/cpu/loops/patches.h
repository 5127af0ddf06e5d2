/* Packs the patches of a convolution or a pooling, one tile of the output at a time.
 *
 * A patch is the part of x under the window for one output pixel. Its elements are the terms of
 * that pixel's sum, in the order (channel, tap down, tap across). The kernels need a matrix with a
 * row for each term and a column for each pixel of the tile.
 *
 * A plane is what one tap of one channel reads for the whole tile, as contiguous scalars with the
 * padding filled in. So it is a row of that matrix. Taps that are a whole number of strides apart
 * read nearly the same elements, and can share one plane that is longer by a halo. With 5 taps, a
 * stride of 2 and a tile of 3 pixels:
 *
 *   x         a b c d e f g h i
 *   plane 0   a c e g i           tap 0 reads a c e, tap 2 reads c e g, and tap 4 reads e g i
 *   plane 1   b d f h .           tap 1 reads b d f, and tap 3 reads d f h
 *
 * The same holds down the image. A halo at the end of each row also makes columns of the matrix
 * that belong to no pixel, so it pays only where there is little arithmetic for each element. */
#pragma once

#include "core/convolution.h"
#include "cpu/kernels/convolution_api.h"

typedef struct {
    ndv_slide slide;
    int64_t size, outputs;        /* the extents of x and of out */
    int64_t x_stride, out_stride; /* in bytes */
    int64_t tile;                 /* the outputs in a whole tile */
    int64_t planes;               /* tap t reads plane t % planes */
    int64_t shift;                /* and starts t / planes * shift elements into it */
    int64_t halo;                 /* where the last tap starts */
} ndv_patch_axis;

typedef struct {
    const ndv_kernels *kernels;
    ndv_patch_axis down, across;
    ndv_dtype dtype;        /* of x */
    int64_t channel_stride; /* of x */
    double padding;
    int64_t taps, planes;            /* of one channel */
    int64_t plane_row, plane_stride; /* in bytes */
} ndv_patches;

/* A rectangle of output pixels. */
typedef struct {
    int64_t top, left, rows, cols;
} ndv_pixels;

/* Chooses the tile and the planes, for `filters` filters that each read `channels` channels. */
ndv_patches ndv_plan_patches(const ndv_instruction *in, const ndv_kernels *kernels, int64_t filters,
                             int64_t channels);

/* The most room that the planes of any `terms` consecutive terms take. */
int64_t ndv_planes_bytes(const ndv_patches *patches, int64_t terms);

/* Packs the planes of `terms` terms from `first` on. `x` is the start of the first channel. */
void ndv_pack_patches(const ndv_patches *patches, char *planes, const char *x, ndv_pixels tile,
                      int64_t first, int64_t terms);

/* Where the row of each of those terms starts in the planes. It is the same for every tile. */
void ndv_locate_terms(const ndv_patches *patches, int32_t *offsets, int64_t first, int64_t terms);
