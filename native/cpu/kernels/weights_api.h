/* The kernels for packed weights; see core/formats.h. kernels/weights.c is compiled once for each
 * instruction set, and once more for each of its extensions for integer products. */
#pragma once

#include "core/formats.h"
#include "cpu/kernels/api.h"

/* A block of one row of x, rounded to int8. The arrays have an entry for each group that the
 * weight's format cuts it into. */
typedef struct {
    int8_t codes[NDV_INT8_BLOCK];
    float scale;
    /* What a dot product starts from, so as to allow for the codes' zero. With a single group, the
     * second is for one that is taken in pairs. */
    int32_t starts[2];
    float sums[2]; /* of the rounded values, which the weight's minimum multiplies */
} ndv_int8_block;

/* For a float weight, x is copied in pieces of one chain. The extra cache line keeps the rows of a
 * tile out of each other's cache sets. */
typedef struct {
    float values[NDV_CHAIN_LENGTH];
    char padding[NDV_CACHE_LINE];
} ndv_float_block;

/* How a kernel prefetches the weight: in order, or a window at a time as four streams side by side.
 */
enum { NDV_PREFETCH_STREAMS = 4 };
typedef struct {
    int64_t window; /* in bytes, a power of two, or 0 to go in order */
    int64_t ahead;  /* bytes in front of the kernel's reads, or 0 to leave it all to the hardware */
    bool is_non_temporal; /* with a window: the weight then displaces nothing from L2 and L3 */
} ndv_prefetching;

/* out (rows x cols) = x (rows x k) times the first `cols` rows of one panel, transposed, + bias. */
typedef struct {
    const char *panel;
    const char *range; /* the panels, this among them, that the thread takes one after another */
    int64_t range_bytes;
    ndv_prefetching prefetching;
    const void *x; /* int8 or float blocks: the first block of every row, then the second, ... */
    int64_t rows, cols, k;
    ndv_rows out, bias;         /* float32; bias.data may be null */
    const int64_t *out_offsets; /* null, or the place of each row of out, which are then uneven */
    char *scratch;              /* aligned, and of NDV_PANEL_SCRATCH_BYTES */
} ndv_panel_product;

/* A kernel may read x's blocks in whole units of this many rows, and ignores the extra ones. */
enum { NDV_BAND_ROW_UNIT = 16 };

enum { NDV_MOST_INT8_ROWS = 64 }; /* of a band: their sums share L1 with a block of each row */

typedef struct {
    char bytes[64];
} ndv_saved_state;

enum { NDV_PANEL_ROW_BYTES = NDV_PANEL_ROWS * sizeof(float) };

/* Two sums for each output, and one chain of the panel, unpacked. */
#define NDV_PANEL_SCRATCH_BYTES(rows) ((2 * (rows) + NDV_CHAIN_LENGTH) * NDV_PANEL_ROW_BYTES)

typedef struct {
    int best_rows; /* a band of int8 should have a multiple of this */

    /* Rounds rows of float32. Block j of row i goes to to[j * pitch + i]. */
    void (*round_to_int8)(ndv_format_code format, ndv_int8_block *to, int64_t pitch, ndv_rows x,
                          int64_t rows, int64_t cols);

    /* Unless it is null, a thread calls `enter` before its products with `rows` rows. If that
     * returns true, the thread's state has changed, and `leave` must restore it afterwards. */
    bool (*enter)(ndv_format_code format, int64_t rows, ndv_saved_state *saved);
    void (*leave)(const ndv_saved_state *saved);

    void (*multiply[NDV_FORMAT_COUNT])(const ndv_panel_product *product);

    /* The values of the first `rows` of a quantised panel, as k rows of NDV_PANEL_ROWS floats. */
    void (*dequantise)(ndv_format_code format, char *to, const char *panel, int64_t rows,
                       int64_t k);

    /* Makes standard blocks of float32 values, or returns false if a block's scale is not a finite
     * float16. Null for the formats that come only from files. */
    bool (*quantise[NDV_FORMAT_COUNT])(char *to, const float *values, int64_t blocks);
} ndv_weight_kernels;

/* Those of the instruction set in use, with the best extension that the CPU has. */
const ndv_weight_kernels *ndv_current_weight_kernels(void);
