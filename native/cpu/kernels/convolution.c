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
    const vec padding = splat((scalar)planes->padding);
    for (int64_t c = 0; c < source.channels; c++) {
        char *plane = planes->first.data + c * planes->channel;
        for (int64_t at = 0; covered < bytes && at < bytes; at += VECTOR_BYTES)
            put(plane + at, padding);
        /* The lanes past the end give no result, but stale subnormals there would be slow. */
        put(plane + bytes, padding);

        const ndv_rows to = {plane + planes->start, planes->first.row};
        const ndv_rows from = {source.first.data + c * source.channel, source.first.row};
        if (col == SCALAR_SIZE) copy_rectangle(1, to, from, source.rows, source.cols, padding);
        if (col == 2 * SCALAR_SIZE) copy_rectangle(2, to, from, source.rows, source.cols, padding);
    }
    if (covered && col != SCALAR_SIZE && col != 2 * SCALAR_SIZE) load_rectangles(kernels, planes);
}

/* ---- Convolution ---- */

enum { TERMS_PER_CACHE_LINE = NDV_CACHE_LINE / SCALAR_SIZE };

/* The micro-kernel: one chain of terms for a tile of `rows` x `cols` sums, whose first is in column
 * `left`. `rows` and `vectors` are constants. */
INLINE void convolve_tile(int rows, int vectors, const ndv_patch_block *chain, int64_t left,
                          int64_t cols) {
    const int64_t a_row = chain->weights.row, c_row = chain->sums.row, terms = chain->k;
    const char *b = chain->planes + left * SCALAR_SIZE, *a[TILE_ROWS];
    char *c = chain->sums.data + left * SCALAR_SIZE;
    tile_sums sums;
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = chain->weights.data + r * a_row;
        UNROLL for (int v = 0; v < vectors; v++) {
            if (rows > 1) __builtin_prefetch(c + r * c_row + v * VECTOR_BYTES, 1);
            sums[r][v] = splat(0);
        }
    }

    for (int64_t k = 0; k < terms;) {
        /* A small image uses each weight so few times that fetching them would set the pace. */
        UNROLL for (int r = 0; r < rows; r++) {
            if (rows > 1) __builtin_prefetch(a[r] + (rows * a_row + k * SCALAR_SIZE), 0, 2);
        }
        for (const int64_t end = min64(k + TERMS_PER_CACHE_LINE, terms); k < end; k++)
            add_outer_product(rows, vectors, sums, a, k, opaque(b + chain->offsets[k]));
    }

    const bool add = chain->add;
    const char *bias = chain->bias;
    UNROLL for (int r = 0; r < rows; r++, c += c_row) {
        UNROLL for (int v = 0; v < vectors; v++) {
            char *place = c + v * VECTOR_BYTES;
            const int64_t count = v < vectors - 1 ? LANES : cols - v * LANES;
            vec sum = add ? get_some(place, count) + sums[r][v] : sums[r][v];
            if (bias) sum += get_scalar(bias + r * SCALAR_SIZE);
            put_some(place, sum, count);
        }
    }
}

/* The size of the next piece, when `left` things remain to be taken `most` at a time. A very small
 * tile has too few chains to hide their latency, so the last two pieces are evened out. */
INLINE int64_t next_piece(int64_t left, int64_t most) {
    return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

INLINE void convolve_strip(int rows, const ndv_patch_block *chain) {
    for (int64_t left = 0, vectors; left < chain->n; left += vectors * LANES) {
        const int64_t cols = chain->n - left;
        vectors = next_piece((uint64_t)(cols + LANES - 1) / LANES, PANEL_VECTORS);
        UNROLL for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
            if (vectors == constant) convolve_tile(rows, constant, chain, left, cols);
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
        /* With k = 0 this still takes one turn, to write the bias. */
        for (int64_t start = 0; start == 0 || start < block->k; start += NDV_CHAIN_LENGTH) {
            const bool is_last = start + NDV_CHAIN_LENGTH >= block->k;
            const ndv_rows sums = block->sums, weights = block->weights;
            strips[rows - 1](&(ndv_patch_block){
                .sums = {sums.data + top * sums.row, sums.row},
                .weights = {weights.data + top * weights.row + start * SCALAR_SIZE, weights.row},
                .planes = block->planes,
                .offsets = block->offsets + start,
                .n = block->n,
                .k = min64(block->k - start, NDV_CHAIN_LENGTH),
                .add = block->add || start > 0,
                .bias = is_last && block->bias ? block->bias + top * SCALAR_SIZE : NULL});
        }
    }
}

/* ---- Pooling ---- */

INLINE vec pool_pair(bool is_max, vec a, vec b) { return is_max ? maximum(a, b) : a + b; }

/* Sums are cut into chains, as a convolution's are. */
INLINE void pool(bool is_max, const ndv_patch_block *block) {
    const int32_t *offsets = block->offsets;
    for (int64_t left = 0; left < block->n; left += LANES) {
        const char *b = block->planes + left * SCALAR_SIZE;
        char *place = block->sums.data + left * SCALAR_SIZE;
        vec total =
            block->add ? get_some(place, block->n - left) : splat(is_max ? -__builtin_inf() : 0);
        for (int64_t k = 0; k < block->k;) {
            const int64_t end = min64(k + NDV_CHAIN_LENGTH, block->k);
            vec chain = get(b + offsets[k++]);
            while (k < end) chain = pool_pair(is_max, chain, get(b + offsets[k++]));
            total = pool_pair(is_max, total, chain);
        }
        if (!is_max && block->divisor) total /= (scalar)block->divisor;
        put_some(place, total, block->n - left);
    }
}

static void max_pool(const ndv_patch_block *block) { pool(true, block); }
static void average_pool(const ndv_patch_block *block) { pool(false, block); }

const ndv_convolution_kernels JOIN(NDV_TABLE, _convolution) = {pack_planes, convolve, max_pool,
                                                               average_pool};
