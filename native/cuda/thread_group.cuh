/* Threads of a block that pool their values. */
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

/* `size` threads, `spacing` apart, both powers of two. A block is a whole number of teams. */
struct ThreadGroup {
    int spacing, size;

    DEVICE int member() const { return threadIdx.x / spacing % size; }
    DEVICE int number() const {
        return threadIdx.x % spacing + threadIdx.x / (spacing * size) * spacing;
    }

    /* Gives each member the merge of all their values. Every thread of the block must call it. A
     * team that spans warps needs a T of shared memory for each thread. */
    template <class T, class Merge> DEVICE T reduce(T value, Merge merge) const {
        const int span = spacing * size;
        int apart = spacing;
        for (; apart < lesser(span, WARP); apart *= 2)
            value = merge(value, shuffle_xor(value, apart));
        if (apart >= span) return value;

        T *posted = shared<T>();
        posted[threadIdx.x] = value;
        __syncthreads();
        posted += (threadIdx.x & ~(span - 1)) | (threadIdx.x & (apart - 1));
        value = posted[0];
        for (int other = apart; other < span; other += apart) value = merge(value, posted[other]);
        __syncthreads();
        return value;
    }
};
