/* Convolution and pooling.
 *
 * Sums follow the CPU's order, in chains of fused multiply-adds, and so give its bits. */
#include "core/convolution.h"
#include "cuda/elements.cuh"

constexpr int CHAIN_LENGTH = 256; /* NDV_CHAIN_LENGTH, of the CPU's kernels */

/* An operand of rank 4, or the bias. */
struct Images {
    char *data; /* null if absent */
    ndv_dtype dtype;
    int64_t shape[NDV_IMAGE_RANK], strides[NDV_IMAGE_RANK];

    DEVICE char *at(int64_t image, int64_t channel, int64_t row, int64_t col) const {
        return data + image * strides[NDV_IMAGES] + channel * strides[NDV_CHANNELS] +
               row * strides[NDV_HEIGHT] + col * strides[NDV_WIDTH];
    }

    template <class Scalar> DEVICE Scalar get(const char *element) const {
        return with_stored_type<Scalar>(
            dtype, [&](auto item) { return Scalar(widen(*(const decltype(item) *)element)); });
    }
};

/* An output pixel, and where in x its window starts. */
struct Pixel {
    int64_t image, row, col, top, left;
};

/* One term of a sum. Stepping through them saves the divisions that finding each would take. */
struct Term {
    int64_t channel = 0;
    int row = 0, col = 0; /* of its tap */
};

struct Windows {
    Images out, x, weight, bias;
    ndv_window window;
    int64_t pixels;                   /* of all images */
    int64_t channels, filters, terms; /* of one group */

    DEVICE Pixel pixel(uint64_t index) const {
        const uint64_t height = out.shape[NDV_HEIGHT], width = out.shape[NDV_WIDTH];
        const int64_t row = index / width % height, col = index % width;
        return {int64_t(index / width / height), row, col,
                row * window.down.stride - window.down.before,
                col * window.across.stride - window.across.before};
    }

    DEVICE void advance(Term &term) const {
        if (++term.col < window.across.taps) return;
        term.col = 0;
        if (++term.row < window.down.taps) return;
        term.row = 0, term.channel++;
    }

    template <class Scalar>
    DEVICE Scalar input(const Pixel &pixel, int64_t group, Term term, Scalar padding) const {
        const int64_t row = pixel.top + term.row * window.down.dilation;
        const int64_t col = pixel.left + term.col * window.across.dilation;
        if (row < 0 || row >= x.shape[NDV_HEIGHT] || col < 0 || col >= x.shape[NDV_WIDTH])
            return padding;
        return x.get<Scalar>(x.at(pixel.image, group * channels + term.channel, row, col));
    }

    template <class Scalar> DEVICE Scalar factor(int64_t filter, Term term) const {
        return weight.get<Scalar>(weight.at(filter, term.channel, term.row, term.col));
    }

    template <class Scalar>
    DEVICE void finish(const Pixel &pixel, int64_t filter, Scalar sum) const {
        if (bias.data) sum += bias.get<Scalar>(bias.at(filter, 0, 0, 0));
        char *place = out.at(pixel.image, filter, pixel.row, pixel.col);
        store_as(out.dtype, Run{place, 0, 1}, Vec<Scalar, 1>{sum});
    }
};

/* A thread for each output. It serves pooling, and groups with too few filters to fill a tile. */
template <class Scalar> __global__ void window_by_output(GRID_CONSTANT Windows w, ndv_opcode op) {
    const uint64_t area = w.out.shape[NDV_HEIGHT] * w.out.shape[NDV_WIDTH];
    const uint64_t all_filters = w.out.shape[NDV_CHANNELS];
    FOR_EACH_ITEM (item, int64_t(w.pixels * all_filters)) {
        const Pixel pixel = w.pixel(item / area / all_filters * area + item % area);
        const int64_t filter = item / area % all_filters, group = filter / w.filters;
        const Scalar padding = op == NDV_OP_MAX_POOL ? -INFINITY : 0;
        Scalar total = padding;
        Term term;
        for (int64_t first = 0; first < w.terms; first += CHAIN_LENGTH) {
            Scalar chain = 0;
            for (int left = at_most(w.terms - first, CHAIN_LENGTH); left; left--, w.advance(term)) {
                const Scalar x = w.input(pixel, group, term, padding);
                if (op == NDV_OP_CONV) chain = fma(w.factor<Scalar>(filter, term), x, chain);
                if (op == NDV_OP_AVG_POOL) chain += x;
                if (op == NDV_OP_MAX_POOL && key_of(x) > key_of(total)) total = x;
            }
            if (op != NDV_OP_MAX_POOL) total = first ? total + chain : chain;
        }
        w.finish(pixel, filter, op == NDV_OP_AVG_POOL ? total / Scalar(w.terms) : total);
    }
}

/* A block computes SIDE filters of SIDE pixels, and each thread QUAD x QUAD of those. The block
 * gathers the weights and the patches of DEPTH terms at a time into shared memory. */
constexpr int QUAD = 4, ACROSS = 16, SIDE = QUAD * ACROSS, DEPTH = BLOCK / SIDE * QUAD;
constexpr int FEWEST_TILED_FILTERS = 8;

template <class Scalar> struct Slabs {
    Vec<Scalar, QUAD> weights[DEPTH][ACROSS], patches[DEPTH][ACROSS];
};

template <class Scalar>
DEVICE void multiply_slabs(const Slabs<Scalar> &slabs, int depth, Scalar (&chains)[QUAD][QUAD]) {
    for (int k = 0; k < depth; k++) {
        const auto factors = slabs.weights[k][threadIdx.x / ACROSS];
        const auto inputs = slabs.patches[k][threadIdx.x % ACROSS];
        UNROLL for (int i = 0; i < QUAD * QUAD; i++) {
            Scalar &chain = chains[i / QUAD][i % QUAD];
            chain = fma(factors[i / QUAD], inputs[i % QUAD], chain);
        }
    }
}

template <class Scalar>
__global__ void __launch_bounds__(BLOCK)
    convolve_tiles(GRID_CONSTANT Windows w, uint64_t tiles_down, uint64_t tiles_across) {
    Slabs<Scalar> &slabs = *shared<Slabs<Scalar>>();
    /* A thread gathers QUAD consecutive terms of one filter and one pixel of the tile. */
    const int own = threadIdx.x % SIDE, own_depth = threadIdx.x / SIDE * QUAD;

    FOR_EACH_TASK (task, int64_t(w.window.groups * tiles_down * tiles_across)) {
        const int64_t group = task / tiles_across / tiles_down, first_filter = group * w.filters;
        const int64_t top = task / tiles_across % tiles_down * SIDE;
        const int64_t left = task % tiles_across * SIDE;
        /* Past the edge of the result, it repeats the last one. */
        const int64_t own_filter = first_filter + lesser(top + own, w.filters - 1);
        const Pixel own_pixel = w.pixel(lesser(left + own, w.pixels - 1));
        Term term;
        for (int i = 0; i < own_depth; i++) w.advance(term);

        Scalar totals[QUAD][QUAD] = {}, chains[QUAD][QUAD] = {};
        for (int64_t first = 0; first < w.terms; first += DEPTH) {
            for (int i = 0; i < DEPTH; i++, w.advance(term)) {
                if (i >= QUAD || term.channel >= w.channels) continue;
                ((Scalar *)slabs.weights[own_depth + i])[own] = w.factor<Scalar>(own_filter, term);
                ((Scalar *)slabs.patches[own_depth + i])[own] =
                    w.input(own_pixel, group, term, Scalar(0));
            }
            __syncthreads();
            multiply_slabs(slabs, at_most(w.terms - first, DEPTH), chains);
            __syncthreads();
            if ((first + DEPTH) % CHAIN_LENGTH && first + DEPTH < w.terms) continue;
            UNROLL for (int i = 0; i < QUAD * QUAD; i++) {
                Scalar &total = totals[i / QUAD][i % QUAD], &chain = chains[i / QUAD][i % QUAD];
                total = first < CHAIN_LENGTH ? chain : total + chain, chain = 0;
            }
        }

        UNROLL for (int j = 0; j < QUAD; j++) {
            const int64_t index = left + threadIdx.x % ACROSS * QUAD + j;
            const Pixel pixel = w.pixel(index);
            UNROLL for (int i = 0; i < QUAD; i++) {
                const int64_t filter = top + threadIdx.x / ACROSS * QUAD + i;
                if (index < w.pixels && filter < w.filters)
                    w.finish(pixel, first_filter + filter, totals[i][j]);
            }
        }
    }
}

static Images images_of(const ndv_instruction *in, int operand) {
    if (operand >= in->count) return {};
    const ndv_tensor &tensor = in->operands[operand];
    Images images = {tensor.data, tensor.dtype};
    memcpy(images.shape, tensor.shape, tensor.rank * sizeof(int64_t));
    memcpy(images.strides, tensor.strides, tensor.rank * sizeof(int64_t));
    return images;
}

template <class Scalar> static int run(const Windows &w, ndv_opcode op, const ndv_queue *queue) {
    if (w.filters < FEWEST_TILED_FILTERS) {
        const Grid grid = thread_per_item(w.pixels * w.out.shape[NDV_CHANNELS]);
        return launch(queue, grid, window_by_output<Scalar>, w, op);
    }
    const uint64_t down = ceil_div(w.filters, SIDE), across = ceil_div(w.pixels, SIDE);
    const Grid grid = {int64_t(w.window.groups * down * across), BLOCK, sizeof(Slabs<Scalar>)};
    return launch(queue, grid, convolve_tiles<Scalar>, w, down, across);
}

int ndv_gpu_window(const ndv_instruction *in, const ndv_queue *queue) {
    Windows w = {images_of(in, NDV_CONV_OUT), images_of(in, NDV_CONV_X),
                 images_of(in, NDV_CONV_WEIGHT), images_of(in, NDV_CONV_BIAS),
                 *(const ndv_window *)in->attributes};
    w.pixels = w.out.shape[NDV_IMAGES] * w.out.shape[NDV_HEIGHT] * w.out.shape[NDV_WIDTH];
    w.channels = w.x.shape[NDV_CHANNELS] / w.window.groups;
    w.filters = w.out.shape[NDV_CHANNELS] / w.window.groups;
    w.terms = w.channels * w.window.down.taps * w.window.across.taps;
    return w.out.dtype == NDV_FLOAT64 ? run<double>(w, in->opcode, queue)
                                      : run<float>(w, in->opcode, queue);
}
