/* The checks of convolution and pooling. */
#include "core/convolution.h"

#include "core/attributes.h"
#include "core/checks.h"

static int require_slide(const ndv_instruction *in, const ndv_slide *slide, int axis) {
    NDV_TRY(require(
        within(slide->taps, 1, NDV_MOST_SLIDE) && within(slide->stride, 1, NDV_MOST_SLIDE) &&
            within(slide->dilation, 1, NDV_MOST_SLIDE) &&
            within(slide->before, 0, NDV_MOST_SLIDE) && within(slide->after, 0, NDV_MOST_SLIDE),
        NDV_ERROR_ARGUMENT, "a kernel size, stride, dilation or padding is out of range"));
    const int64_t outputs = ndv_slide_outputs(slide, in->operands[NDV_CONV_X].shape[axis]);
    return require_shapes(outputs > 0 && in->operands[NDV_CONV_OUT].shape[axis] == outputs);
}

/* What convolution and pooling have in common. */
static int require_window(const ndv_instruction *in) {
    NDV_TRY(require_attributes(in->attribute_count == NDV_WORDS(ndv_window)));
    const ndv_window *window = (const ndv_window *)in->attributes;
    const ndv_tensor *out = in->operands, *x = out + NDV_CONV_X;
    NDV_TRY(require_shapes(out->rank == NDV_IMAGE_RANK && x->rank == NDV_IMAGE_RANK &&
                           out->shape[NDV_IMAGES] == x->shape[NDV_IMAGES]));
    NDV_TRY(require_slide(in, &window->down, NDV_HEIGHT));
    NDV_TRY(require_slide(in, &window->across, NDV_WIDTH));
    return require_dtypes(ndv_is_float(out->dtype));
}

int ndv_check_conv(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 3, 4));
    NDV_TRY(require_window(in));
    const ndv_window *window = (const ndv_window *)in->attributes;
    const ndv_tensor *out = in->operands, *x = out + NDV_CONV_X, *weight = out + NDV_CONV_WEIGHT;
    const int64_t filters = out->shape[NDV_CHANNELS], channels = x->shape[NDV_CHANNELS];
    NDV_TRY(require(window->groups > 0, NDV_ERROR_ARGUMENT, "there must be a group or more"));
    NDV_TRY(require_shapes(filters % window->groups == 0 && channels % window->groups == 0));
    NDV_TRY(require_shapes(weight->rank == NDV_IMAGE_RANK && weight->shape[0] == filters &&
                           weight->shape[NDV_CHANNELS] == channels / window->groups &&
                           weight->shape[NDV_HEIGHT] == window->down.taps &&
                           weight->shape[NDV_WIDTH] == window->across.taps));
    if (in->count > NDV_CONV_BIAS) {
        const ndv_tensor *bias = out + NDV_CONV_BIAS;
        NDV_TRY(require_shapes(bias->rank == 1 && bias->shape[0] == filters));
    }
    for (int i = NDV_CONV_X; i < in->count; i++)
        NDV_TRY(require_dtypes(widens_to(in->operands[i].dtype, out->dtype)));
    return NDV_OK;
}

/* Whether every window holds an element of x, and not only padding. */
static bool always_meets_x(const ndv_slide *slide) {
    return slide->dilation == 1 && 2 * max64(slide->before, slide->after) <= slide->taps;
}

int ndv_check_pool(const ndv_instruction *in) {
    NDV_TRY(require_operands(in, 2, 2));
    NDV_TRY(require_window(in));
    const ndv_tensor *out = in->operands, *x = out + NDV_CONV_X;
    const ndv_window *window = (const ndv_window *)in->attributes;
    const int64_t channels = x->shape[NDV_CHANNELS];
    NDV_TRY(require_attributes(window->groups == channels));
    NDV_TRY(require(always_meets_x(&window->down) && always_meets_x(&window->across),
                    NDV_ERROR_ARGUMENT,
                    "pooling needs no dilation, and padding of at most half the window"));
    NDV_TRY(require(x->shape[NDV_HEIGHT] > 0 && x->shape[NDV_WIDTH] > 0, NDV_ERROR_SHAPE,
                    "pooling needs at least one pixel"));
    NDV_TRY(require_shapes(out->shape[NDV_CHANNELS] == channels));
    return require_dtypes(x->dtype == out->dtype);
}
