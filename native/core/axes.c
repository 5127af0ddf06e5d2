#include "core/axes.h"

/* Whether one loop can do for both: whether `outer` continues where `inner` ends, in every operand.
 */
static bool merges(ndv_axis outer, ndv_axis inner, int operands) {
    for (int i = 0; i < operands; i++)
        if (outer.strides[i] != inner.strides[i] * inner.extent) return false;
    return true;
}

void ndv_collapse_axes_in(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped,
                          bool sort, int64_t *room) {
    ndv_axis *list = axes->axes;
    int64_t *strides = room ? room : axes->room;
    /* An insertion sort, which keeps axes of equal stride in their logical order. */
    int found = 0;
    for (int source = 0; source < operands[0].rank; source++) {
        if (operands[0].shape[source] == 1 || (skipped >> source & 1)) continue;
        for (int i = 0; i < count; i++) strides[i] = operands[i].strides[source];
        int place = found++;
        for (; sort && place > 0 && abs64(list[place - 1].strides[0]) < abs64(strides[0]); place--)
            list[place] = list[place - 1];
        list[place] = (ndv_axis){operands[0].shape[source], strides};
        strides += count;
    }

    int rank = 0;
    for (int position = 0; position < found; position++) {
        ndv_axis axis = list[position];
        if (rank > 0 && merges(list[rank - 1], axis, count)) axis.extent *= list[--rank].extent;
        list[rank++] = axis;
    }
    axes->rank = rank, axes->operands = count;
}

void ndv_collapse_axes(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped) {
    ndv_collapse_axes_in(axes, operands, count, skipped, true, NULL);
}

ndv_axis ndv_take_axis(ndv_axes *axes, int position) {
    ndv_axis taken = *ndv_axis_at(axes, position);
    if (!within(position, 0, axes->rank - 1)) return taken;
    for (axes->rank--; position < axes->rank; position++)
        axes->axes[position] = axes->axes[position + 1];
    return taken;
}

const ndv_axis *ndv_axis_at(const ndv_axes *axes, int position) {
    static const int64_t zeros[NDV_MAX_OPERANDS];
    static const ndv_axis single_step = {1, zeros};
    return within(position, 0, axes->rank - 1) ? &axes->axes[position] : &single_step;
}

int64_t ndv_axes_volume(const ndv_axes *axes) {
    int64_t volume = 1;
    for (int position = 0; position < axes->rank; position++) volume *= axes->axes[position].extent;
    return volume;
}

void ndv_axes_offsets(const ndv_axes *axes, int64_t index, int64_t *offsets) {
    for (int i = 0; i < axes->operands; i++) offsets[i] = 0;
    for (int position = axes->rank - 1; index > 0; position--) {
        const ndv_axis *axis = &axes->axes[position];
        int64_t outer = position > 0 ? index / axis->extent : 0;
        for (int i = 0; i < axes->operands; i++)
            offsets[i] += (index - outer * axis->extent) * axis->strides[i];
        index = outer;
    }
}
