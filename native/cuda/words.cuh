/* Items of any size, moved as the widest units that their layouts allow. */
#pragma once

#include "cuda/elements.cuh"

/* Two operands' axes, with an item, or a run of items that is dense in both, cut into units. */
struct WordLayout {
    LoopNest<2> nest;
    int size;

    /* `offsets` is the bitwise or of every address and stride that is added to the nest's. */
    WordLayout(const ndv_tensor sides[2], uint64_t offsets) {
        LoopNest<2> items(sides, 2, 0);
        int64_t dense = sides->item_size;
        if (items.axis(0).strides[0] == dense && items.axis(0).strides[1] == dense)
            dense *= items.take(0).extent;
        offsets |= dense | sizeof(uint4);
        for (int i = 0; i < items.rank; i++)
            offsets |= items.axes[i].strides[0] | items.axes[i].strides[1];
        size = int(offsets & -offsets);
        nest.add_outer({dense / size, {size, size}});
        for (int i = 0; i < items.rank; i++) nest.add_outer(items.axes[i]);
    }

    template <class F> int with_type(F f) const {
        return size == 16  ? f(uint4{})
               : size == 8 ? f(uint64_t{})
               : size == 4 ? f(uint32_t{})
               : size == 2 ? f(uint16_t{})
                           : f(uint8_t{});
    }
};
