#include "core/axes.h"

bool ndv_axes_merge(const ndv_axis *outer, const ndv_axis *inner, int operands) {
    for (int i = 0; i < operands; i++)
        if (outer->strides[i] != inner->strides[i] * inner->extent) return false;
    return true;
}

static void collapse(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped,
                     bool sort) {
    int rank = 0;
    for (int source = 0; source < operands[0].rank; source++) {
        if (operands[0].shape[source] == 1 || (skipped >> source & 1)) continue;
        ndv_axis *axis = &axes->pool[rank];
        axis->extent = operands[0].shape[source];
        for (int i = 0; i < count; i++) axis->strides[i] = operands[i].strides[source];

        int place = rank;
        for (; sort && place > 0; place--) {
            if (abs64(ndv_axis_at(axes, place - 1)->strides[0]) >= abs64(axis->strides[0])) break;
            axes->order[place] = axes->order[place - 1];
        }
        axes->order[place] = (uint8_t)rank++;
    }

    axes->operands = count;
    axes->rank = 0;
    for (int position = 0; position < rank; position++) {
        ndv_axis *axis = &axes->pool[axes->order[position]];
        if (axes->rank > 0 && ndv_axes_merge(ndv_axis_at(axes, axes->rank - 1), axis, count))
            axis->extent *= ndv_axis_at(axes, --axes->rank)->extent;
        axes->order[axes->rank++] = axes->order[position];
    }
}

void ndv_collapse_axes(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped) {
    collapse(axes, operands, count, skipped, true);
}

void ndv_collapse_axes_in_order(ndv_axes *axes, const ndv_tensor *operands, int count,
                                uint64_t skipped) {
    collapse(axes, operands, count, skipped, false);
}

const ndv_axis *ndv_take_axis(ndv_axes *axes, int position) {
    static const ndv_axis unit = {.extent = 1};
    if (position < 0 || position >= axes->rank) return &unit;
    const ndv_axis *taken = ndv_axis_at(axes, position);
    for (axes->rank--; position < axes->rank; position++)
        axes->order[position] = axes->order[position + 1];
    return taken;
}

int64_t ndv_axes_volume(const ndv_axes *axes) {
    int64_t volume = 1;
    for (int position = 0; position < axes->rank; position++)
        volume *= ndv_axis_at(axes, position)->extent;
    return volume;
}

void ndv_axes_offsets(const ndv_axes *axes, int64_t index, int64_t *offsets) {
    for (int i = 0; i < axes->operands; i++) offsets[i] = 0;
    for (int position = axes->rank - 1; index > 0; position--) {
        const ndv_axis *axis = ndv_axis_at(axes, position);
        int64_t outer = position > 0 ? index / axis->extent : 0;
        for (int i = 0; i < axes->operands; i++)
            offsets[i] += (index - outer * axis->extent) * axis->strides[i];
        index = outer;
    }
}
