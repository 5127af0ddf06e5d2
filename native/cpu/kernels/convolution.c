/* The kernels of convolution and pooling, for one instruction set and one float type.
 *
 * The micro-kernel has the tile of matmul_tiles.h and the same order of sums. It differs in how it
 * finds the rows of b: they overlap each other, so it looks each one up in a table. */
#include "cpu/kernels/convolution_api.h"
#include "cpu/kernels/register_tile.h"

/* ---- Packing ---- */

/* The first `count` of the scalars that are `step` apart from p on, where `step` is 1 or 2. */
INLINE vec get_stepped(const char *p, int step, int64_t count) {
    if (step == 1) return get_some(p, count);
    const int64_t spanned = 2 * count - 1;
    const vec high = spanned > LANES ? get_some(p + VECTOR_BYTES, spanned - LANES) : splat(0);
    return shuffle(get_some(p, spanned), high, 2 * lane_indices());
}

/* The end of each row is written as a whole vector, with padding after the last element. What that
 * overruns is either padding too, or the next row, which is written later. */
INLINE void copy_rectangle(int step, ndv_rows to, ndv_rows from, int64_t rows, int64_t cols,
                           vec padding) {
    const int64_t whole = (cols - 1) / LANES, rest = cols - whole * LANES;
    const mask is_element = lane_indices() < (int)rest;
    for (int64_t i = 0; i < rows; i++, to.data += to.row, from.data += from.row) {
        const char *source = from.data;
        char *target = to.data;
        for (int64_t v = 0; v < whole; v++, source += step * VECTOR_BYTES, target += VECTOR_BYTES)
            put(target, get_stepped(source, step, LANES + 1));
        put(target, blend(is_element, get_stepped(source, step, rest), padding));
    }
}

/* For other dtypes and strides. If the channels are closer together than the rows, as they are in
 * a channels-last image, one row of all the channels is loaded at a time. */
static void load_rectangles(const ndv_kernels *kernels, const ndv_planes *planes) {
    const ndv_rectangles *source = &planes->source;
    const bool by_rows = source->rows == 1 || abs64(source->channel) < abs64(source->first.row);
    ndv_rows to = {planes->first.data + planes->start,
                   by_rows ? planes->channel : planes->first.row};
    ndv_matrix from = source->first;
    if (by_rows) from.row = source->channel;
    for (int64_t i = 0; i < (by_rows ? source->rows : source->channels); i++) {
        kernels->load(to, &from, by_rows ? source->channels : source->rows, source->cols);
        to.data += by_rows ? planes->first.row : planes->channel;
        from.data += by_rows ? source->first.row : source->channel;
    }
}

static void pack_planes(const ndv_kernels *kernels, const ndv_planes *planes) {
    const ndv_rectangles source = planes->source;
    const int64_t bytes = planes->bytes, covered = source.rows * source.cols * SCALAR_SIZE;
    const int64_t col = covered && source.first.dtype == SCALAR_DTYPE ? source.first.col : 0;
    const int64_t start = planes->start, row = planes->first.row;
    const bool is_copied = col == SCALAR_SIZE || col == 2 * SCALAR_SIZE;
    const vec padding = splat((scalar)planes->padding);

    /* The plane is padded first, but for the part from `head` to `tail` that the rows will fill. */
    const int64_t written = (is_copied ? round_up(source.cols, LANES) : source.cols) * SCALAR_SIZE;
    const bool has_gaps = !covered || written < row;
    const int64_t head = has_gaps ? 0 : start;
    const int64_t tail = has_gaps ? 0 : start + (source.rows - 1) * row + source.cols * SCALAR_SIZE;

    for (int64_t c = 0; c < source.channels; c++) {
        char *plane = planes->first.data + c * planes->channel;
        for (int64_t at = 0; at < head; at += VECTOR_BYTES) put(plane + at, padding);
        for (int64_t at = tail; at < bytes; at += VECTOR_BYTES) put(plane + at, padding);
        /* The lanes past the end give no result, but stale subnormals there would be slow. */
        put(plane + bytes, padding);

        const ndv_rows to = {plane + start, row};
        const ndv_rows from = {source.first.data + c * source.channel, source.first.row};
        if (col == SCALAR_SIZE) copy_rectangle(1, to, from, source.rows, source.cols, padding);
        if (col == 2 * SCALAR_SIZE) copy_rectangle(2, to, from, source.rows, source.cols, padding);
    }
    if (covered && !is_copied) load_rectangles(kernels, planes);
}

/* ---- Chains ---- */

/* With k = 0 there is still one chain, to write the bias. */
INLINE int64_t chains_in(const ndv_patch_block *block) {
    return max64(ceil_div(block->k, NDV_CHAIN_LENGTH), 1);
}

INLINE ndv_patch_block chain_of(const ndv_patch_block *block, int64_t number) {
    const int64_t start = number * NDV_CHAIN_LENGTH;
    ndv_patch_block chain = *block;
    chain.offsets += start;
    chain.k = min64(block->k - start, NDV_CHAIN_LENGTH);
    if (start > 0) chain.add = true;
    if (chain.weights.data) chain.weights.data += start * SCALAR_SIZE;
    if (start + chain.k < block->k) chain.bias = NULL, chain.divisor = 0;
    return chain;
}

/* ---- Convolution ---- */

INLINE void store_tile(int rows, int vectors, tile_sums sums, const ndv_patch_block *chain, char *c,
                       int64_t last_lanes) {
    const int64_t c_row = chain->sums.row;
    const char *bias = chain->bias;
    if (chain->add) {
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                const int64_t count = v < vectors - 1 ? LANES : last_lanes;
                sums[r][v] = get_some(c + r * c_row + v * VECTOR_BYTES, count) + sums[r][v];
            }
        }
    }
    if (bias) {
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] +=
                get_scalar(bias + r * SCALAR_SIZE);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            const int64_t count = v < vectors - 1 ? LANES : last_lanes;
            put_some(c + r * c_row + v * VECTOR_BYTES, sums[r][v], count);
        }
    }
}

/* The micro-kernel: one chain of terms for a tile of sums, whose first is in column `left`. `rows`
 * and `width` are constants. */
INLINE void convolve_tile(int rows, int width, const ndv_patch_block *chain, int64_t left) {
    const int vectors = vectors_in(width);
    const int64_t a_row = chain->weights.row, terms = chain->k;
    const char *b = opaque(chain->planes + left * SCALAR_SIZE), *a[TILE_ROWS];
    const int32_t *offsets = chain->offsets;
    tile_sums sums;
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = opaque(chain->weights.data + r * a_row);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }

    /* A small image uses each weight so few times that fetching them would set the pace. So each
     * turn prefetches from one of the next 8 filters, and comes back to it 16 terms further on. */
    const char *next = opaque(a[rows - 1] + a_row);
    int64_t k = 0;
    for (; k + 2 <= terms; k += 2) {
        __builtin_prefetch(next + (k & 14) * (a_row / 2) + k * SCALAR_SIZE, 0, 2);
        add_outer_product(rows, width, sums, a, k, opaque(b + offsets[k]), LANES);
        add_outer_product(rows, width, sums, a, k + 1, opaque(b + offsets[k + 1]), LANES);
    }
    if (k < terms) add_outer_product(rows, width, sums, a, k, opaque(b + offsets[k]), LANES);

    store_tile(rows, vectors, sums, chain, chain->sums.data + left * SCALAR_SIZE,
               chain->n - left - (vectors - 1) * LANES);
}

/* The size of the next piece, when `left` things remain to be taken at most `most` at a time. A
 * small tile is slow, so the last pieces are evened out: 13 in fours are taken as 3, 3, 3 and 4. */
INLINE int next_piece(int64_t left, int most) {
    return left >= most * most ? most : (int)left / (int)ceil_div(left, most);
}

INLINE void convolve_strip(int rows, const ndv_patch_block *chain) {
    /* Low strips are rare, so they are not compiled for half vectors. */
    const int step = rows < TILE_ROWS - 1 ? LANES : WIDTH_STEP;
    for (int64_t left = 0, cols; left < chain->n; left += cols) {
        const int64_t rest = chain->n - left;
        cols = min64(next_piece(ceil_div(rest, LANES), PANEL_VECTORS) * LANES, rest);
        UNROLL_FIRST for (int width = step; width <= PANEL_COLS; width += step) {
            if (cols > width - step && cols <= width) convolve_tile(rows, width, chain, left);
        }
    }
}

#define CONVOLVE_STRIP(rows)                                                                       \
    static void convolve_##rows##_rows(const ndv_patch_block *chain) {                             \
        convolve_strip(rows, chain);                                                               \
    }
CONVOLVE_STRIP(1)
CONVOLVE_STRIP(2)
CONVOLVE_STRIP(3)
CONVOLVE_STRIP(4)
CONVOLVE_STRIP(5)
CONVOLVE_STRIP(6)

/* A strip takes all of its chains in turn, so that each row of weights is read in one sweep. */
static void convolve(const ndv_patch_block *block) {
    static ndv_patch_kernel *const strips[TILE_ROWS] = {convolve_1_rows, convolve_2_rows,
                                                        convolve_3_rows, convolve_4_rows,
                                                        convolve_5_rows, convolve_6_rows};
    for (int64_t top = 0, rows; top < block->m; top += rows) {
        rows = next_piece(block->m - top, TILE_ROWS);
        for (int64_t i = 0; i < chains_in(block); i++) {
            ndv_patch_block chain = chain_of(block, i);
            chain.sums.data += top * chain.sums.row;
            chain.weights.data += top * chain.weights.row;
            if (chain.bias) chain.bias += top * SCALAR_SIZE;
            strips[rows - 1](&chain);
        }
    }
}

/* ---- Depthwise convolution, and pooling ---- */

typedef enum { WEIGHTED_SUM, MAXIMUM, AVERAGE } window_kind;

INLINE vec combine(window_kind kind, vec a, vec b) {
    return kind == MAXIMUM ? maximum(a, b) : a + b;
}

/* Vectors of one channel's pixels that are evenly spaced, in its planes and in its sums. */
typedef struct {
    const char *b;
    char *c;
    int64_t b_step, c_step;
    int64_t lanes; /* that each vector has pixels for; it may be more than LANES */
} pixel_run;

/* One chain of terms for the first `vectors` of a run, which then moves past them. */
INLINE void slide_vectors(window_kind kind, int vectors, const ndv_patch_block *chain,
                          pixel_run *run) {
    const char *b[BATCH];
    vec sums[BATCH];
    UNROLL for (int v = 0; v < vectors; v++, run->b += run->b_step) {
        b[v] = opaque(run->b);
        sums[v] = splat(kind == MAXIMUM ? -__builtin_inf() : 0);
    }
    for (int64_t k = 0; k < chain->k; k++) {
        const scalar weight =
            kind == WEIGHTED_SUM ? get_scalar(chain->weights.data + k * SCALAR_SIZE) : 0;
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec x = get(b[v] + chain->offsets[k]);
            sums[v] = kind == WEIGHTED_SUM ? multiply_add(splat(weight), x, sums[v])
                                           : combine(kind, sums[v], x);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++, run->c += run->c_step) {
        vec sum = chain->add ? combine(kind, get_some(run->c, run->lanes), sums[v]) : sums[v];
        if (kind == WEIGHTED_SUM && chain->bias) sum += get_scalar(chain->bias);
        if (kind == AVERAGE && chain->divisor) sum /= (scalar)chain->divisor;
        put_some(run->c, sum, run->lanes);
    }
}

INLINE void slide_run(window_kind kind, const ndv_patch_block *chain, pixel_run run,
                      int64_t vectors) {
    for (; vectors >= BATCH; vectors -= BATCH) slide_vectors(kind, BATCH, chain, &run);
    for (; vectors > 0; vectors--) slide_vectors(kind, 1, chain, &run);
}

/* Runs go down a few rows at a time, or along the row if there is only one. */
INLINE void slide_channel(window_kind kind, const ndv_patch_block *chain) {
    const int64_t height = chain->height, n = chain->n;
    for (int64_t top = 0; top < height; top += BATCH) {
        for (int64_t left = 0, vectors; left < n; left += height == 1 ? vectors * LANES : LANES) {
            const pixel_run run = {chain->planes + top * chain->plane_row + left * SCALAR_SIZE,
                                   chain->sums.data + top * chain->out_row + left * SCALAR_SIZE,
                                   height == 1 ? VECTOR_BYTES : chain->plane_row,
                                   height == 1 ? VECTOR_BYTES : chain->out_row, n - left};
            vectors = height == 1 ? max64(run.lanes / LANES, 1) : min64(height - top, BATCH);
            slide_run(kind, chain, run, vectors);
        }
    }
}

INLINE void slide(window_kind kind, const ndv_patch_block *block) {
    for (int64_t i = 0; i < chains_in(block); i++) {
        ndv_patch_block chain = chain_of(block, i);
        for (int64_t channel = 0; channel < chain.m; channel++) {
            slide_channel(kind, &chain);
            chain.planes += chain.b_stride, chain.sums.data += chain.sums.row;
            if (kind == WEIGHTED_SUM) chain.weights.data += chain.weights.row;
            if (chain.bias) chain.bias += SCALAR_SIZE;
        }
    }
}

static void convolve_depthwise(const ndv_patch_block *block) { slide(WEIGHTED_SUM, block); }
static void max_pool(const ndv_patch_block *block) { slide(MAXIMUM, block); }
static void average_pool(const ndv_patch_block *block) { slide(AVERAGE, block); }

const ndv_convolution_kernels JOIN(NDV_TABLE, _convolution) = {
    pack_planes, convolve, convolve_depthwise, max_pool, average_pool};
