/* Reductions across some of the threads of a block. */
#pragma once

#include "cuda/elements.cuh"

struct Plus {
    template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};

/* Ignores NaN. */
struct Larger {
    template <class T> DEVICE T operator()(T a, T b) const { return fmax(a, b); }
};

template <class T> DEVICE T shuffle_xor(T value, int lanes) {
    auto words = same_bits<Vec<uint32_t, sizeof(T) / 4>>(value);
    UNROLL for (uint32_t &word : words.items) word = __shfl_xor_sync(~0u, word, lanes);
    return same_bits<T>(words);
}

template <class T> DEVICE T shuffle(T value, int from_lane) {
    return shuffle_xor(value, (threadIdx.x % WARP) ^ from_lane);
}

/* `size` threads that are `spacing` apart, both powers of two. A block is a whole number of groups.
 * With a spacing of 1 and a size of 4, group 0 is threads 0 to 3 and group 1 is threads 4 to 7.
 * With a spacing of 2, group 0 is threads 0, 2, 4 and 6, and group 1 is threads 1, 3, 5 and 7. */
struct ThreadGroup {
    int spacing, size;

    /* This thread's place in its group, and its group's place in the block. */
    DEVICE int rank() const { return threadIdx.x / spacing % size; }
    DEVICE int number() const {
        return threadIdx.x % spacing + threadIdx.x / (spacing * size) * spacing;
    }

    /* Merges the values of a group's threads, and gives each of them the result. Every thread of
     * the block must call it. Within a warp it shuffles. A group that spans warps then goes through
     * shared memory, of which it needs a T for each thread of the block. */
    template <class T, class Merge> DEVICE T reduce(T value, Merge merge) const {
        const int span = spacing * size;
        int apart = spacing;
        for (; apart < lesser(span, WARP); apart *= 2)
            value = merge(value, shuffle_xor(value, apart));
        if (apart >= span) return value;

        T *values = shared<T>();
        values[threadIdx.x] = value;
        __syncthreads();
        values += (threadIdx.x & ~(span - 1)) | (threadIdx.x & (apart - 1));
        value = values[0];
        for (int other = apart; other < span; other += apart) value = merge(value, values[other]);
        __syncthreads();
        return value;
    }
};
