/* Convolution and pooling. */
#include "core/convolution.h"

#include "api/call.h"

/* Gives an operand of (images, channels, length) the height 1. */
static void add_height(ndv_call *call, int place) {
    int64_t *shape = call->shapes[place], *strides = call->strides[place];
    shape[NDV_WIDTH] = shape[NDV_HEIGHT], strides[NDV_WIDTH] = strides[NDV_HEIGHT];
    shape[NDV_HEIGHT] = 1, strides[NDV_HEIGHT] = 0;
    call->operands[place].rank = NDV_IMAGE_RANK;
}

static ndv_slide filter_slide(const ndv_view *weight, const ndv_conv_options *options, int axis) {
    return (ndv_slide){weight->shape[NDV_HEIGHT + axis], options->stride[axis] ?: 1,
                       options->dilation[axis] ?: 1, options->padding_before[axis],
                       options->padding_after[axis]};
}

/* `axes` is how many the filters slide along, 1 or 2. */
static int convolve(const char *function, int axes, const ndv_view *out, const ndv_view *x,
                    const ndv_view *weight, const ndv_view *bias, const ndv_conv_options *given,
                    void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x), INPUT(weight), OPTIONAL(bias)));
    ndv_conv_options options = {0};
    NDV_TRY(ndv_read_options(function, &options, sizeof options, given));
    for (int place = NDV_CONV_OUT; place <= NDV_CONV_WEIGHT; place++) {
        if (call.operands[place].rank != NDV_HEIGHT + axes)
            return ndv_refuse_views(&call, NDV_ERROR_SHAPE, "the ranks do not suit the op");
        if (axes == 1) add_height(&call, place);
    }
    const ndv_slide still = {.taps = 1, .stride = 1, .dilation = 1};
    const ndv_window window = {.down = axes == 2 ? filter_slide(weight, &options, 0) : still,
                               .across = filter_slide(weight, &options, axes - 1),
                               .groups = options.groups ?: 1};
    return ndv_finish(&call, NDV_OP_CONV, &window, NDV_WORDS(window), stream);
}

int ndv_conv1d(const ndv_view *out, const ndv_view *x, const ndv_view *weight, const ndv_view *bias,
               const ndv_conv_options *options, void *stream) {
    return convolve(__func__, 1, out, x, weight, bias, options, stream);
}

int ndv_conv2d(const ndv_view *out, const ndv_view *x, const ndv_view *weight, const ndv_view *bias,
               const ndv_conv_options *options, void *stream) {
    return convolve(__func__, 2, out, x, weight, bias, options, stream);
}

static ndv_slide pool_slide(const ndv_pool_options *options, int axis) {
    const int64_t taps = options->kernel_size[axis], padding = options->padding[axis];
    return (ndv_slide){taps, options->stride[axis] ?: taps, 1, padding, padding};
}

static int pool(const char *function, ndv_opcode opcode, const ndv_view *out, const ndv_view *x,
                const ndv_pool_options *given, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(x)));
    ndv_pool_options options = {0};
    NDV_TRY(ndv_read_options(function, &options, sizeof options, given));
    const int64_t channels = x->rank > NDV_CHANNELS ? x->shape[NDV_CHANNELS] : 0;
    const ndv_window window = {pool_slide(&options, 0), pool_slide(&options, 1), channels};
    return ndv_finish(&call, opcode, &window, NDV_WORDS(window), stream);
}

int ndv_max_pool2d(const ndv_view *out, const ndv_view *x, const ndv_pool_options *options,
                   void *stream) {
    return pool(__func__, NDV_OP_MAX_POOL, out, x, options, stream);
}

int ndv_avg_pool2d(const ndv_view *out, const ndv_view *x, const ndv_pool_options *options,
                   void *stream) {
    return pool(__func__, NDV_OP_AVG_POOL, out, x, options, stream);
}
