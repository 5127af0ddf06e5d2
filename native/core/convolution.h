/* The operands and attributes of convolution and pooling; see include/ndview_ops.h. */
#pragma once

#include "core/instruction.h"

/* The places of the operands. Pooling has only the first two. */
enum { NDV_CONV_OUT, NDV_CONV_X, NDV_CONV_WEIGHT, NDV_CONV_BIAS };

/* The axes of out and x. Those of a weight are (filters, channels of a group, height, width). */
enum { NDV_IMAGES, NDV_CHANNELS, NDV_HEIGHT, NDV_WIDTH, NDV_IMAGE_RANK };

/* How a window slides along one axis. A tap is one position within the window. Tap t of output i
 * reads x at i * stride + t * dilation - before, which is padding if it lies outside x. */
typedef struct {
    int64_t taps, stride, dilation; /* at least 1 */
    int64_t before, after;          /* the padding at each end */
} ndv_slide;

typedef struct {
    ndv_slide down, across;
    int64_t groups; /* pooling has one for each channel */
} ndv_window;

/* The most that a field of a slide may be, so that no position overflows. */
enum { NDV_MOST_SLIDE = INT32_MAX };

/* The outputs along an axis of `size` elements. It is 0 if the window does not fit even once. */
static inline int64_t ndv_slide_outputs(const ndv_slide *slide, int64_t size) {
    const int64_t reach = (slide->taps - 1) * slide->dilation + 1;
    const int64_t room = slide->before + size + slide->after - reach;
    return room < 0 ? 0 : room / slide->stride + 1;
}
