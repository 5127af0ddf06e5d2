/* The instructions of tensor_cores.cuh by way of shuffles, for a card before compute
 * capability 8.0. They are much slower. */
#pragma once

template <class T, int N>
__device__ __noinline__ Sums<T> mma(Fragment<2 * N> a, Fragment<N> b, Sums<T> c) {
    NO_UNROLL for (int word = 0; word < ROW_LANES; word++) {
        const auto as = shuffle(a, fragment_row() * ROW_LANES + word);
        UNROLL for (int i = 0; i < 4; i++) {
            const auto bs = shuffle(b, (2 * fragment_word() + i % 2) * ROW_LANES + word);
            UNROLL for (int n = 0; n < N; n++) {
                using Items = Vec<T, 4 / sizeof(T)>;
                const auto x = same_bits<Items>(as[2 * n + i / 2]), y = same_bits<Items>(bs[n]);
                UNROLL for (unsigned j = 0; j < 4 / sizeof(T); j++) c[i] +=
                    widen(x[j]) * widen(y[j]);
            }
        }
    }
    return c;
}

template <bool FLIP = false> DEVICE Fragment<4> load_matrices(const uint4 *row) {
    const int g = fragment_row(), t = fragment_word();
    Fragment<4> words;
    UNROLL for (int i = 0; i < 4; i++) {
        auto half = [&](int r, int column) -> uint32_t {
            return ((const uint16_t *)shuffle(row, 8 * i + r))[column];
        };
        words[i] = FLIP ? half(2 * t, g) : half(g, 2 * t);
        words[i] |= (FLIP ? half(2 * t + 1, g) : half(g, 2 * t + 1)) << 16;
    }
    return words;
}

DEVICE void copy_async(uint4 *to, const uint4 *from, bool exists) {
    *to = exists ? *from : uint4{};
}
DEVICE void wait_for_copies() {}
