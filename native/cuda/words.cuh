/* Moves elements of any dtype as words of up to 16 bytes, the widest that the layouts allow. */
#pragma once

#include "cuda/elements.cuh"

/* The axes of a source and a target, counted in words. For float32 rows of 6 adjacent elements that
 * start 32 bytes apart, a word is 8 bytes, and the innermost axis has 3 of them. */
struct WordLayout {
    LoopNest<2> nest;
    int size; /* of a word, in bytes */

    /* `address_bits` is the bitwise or of every address and stride that is added to the nest's. */
    WordLayout(const ndv_tensor sides[2], uint64_t address_bits) {
        LoopNest<2> elements(sides, 2, 0);
        int64_t dense = sides->item_size;
        if (elements.axis(0).strides[0] == dense && elements.axis(0).strides[1] == dense)
            dense *= elements.take(0).extent;
        address_bits |= dense | sizeof(uint4);
        for (int i = 0; i < elements.rank; i++)
            address_bits |= elements.axes[i].strides[0] | elements.axes[i].strides[1];
        size = int(address_bits & -address_bits); /* the lowest bit that is set */
        nest.add_outer({dense / size, {size, size}});
        for (int i = 0; i < elements.rank; i++) nest.add_outer(elements.axes[i]);
    }

    template <class F> int with_type(F f) const {
        return size == 16  ? f(uint4{})
               : size == 8 ? f(uint64_t{})
               : size == 4 ? f(uint32_t{})
               : size == 2 ? f(uint16_t{})
                           : f(uint8_t{});
    }
};
