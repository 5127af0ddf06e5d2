/* For against_nvidia.py. The program prints CUTLASS's layouts of each instruction: for every lane
 * and value, the element's column-major index, or for ldmatrix its bit. The kernels run each
 * instruction our way and CUTLASS's. */
#include <cute/tensor.hpp>

#include "cuda/tensor_cores.cuh"

using F16 = cute::SM80_16x8x16_F32F16F16F32_TN;
using BF16 = cute::SM80_16x8x16_F32BF16BF16F32_TN;
using Int8 = cute::SM80_16x8x32_S32S8S8S32_TN;
using ShortInt8 = cute::SM80_16x8x16_S32S8S8S32_TN;
using Load = cute::SM75_U32x4_LDSM_N;
using LoadFlipped = cute::SM75_U16x8_LDSM_T;

template <class Layout> void print_layout() {
    for (int lane = 0; lane < WARP; lane++)
        for (int value = 0; value < cute::size<1>(Layout{}); value++)
            printf("%d ", int(Layout{}(lane, value)));
    puts("");
}

template <class Op> void print_mma() {
    using Traits = cute::MMA_Traits<Op>;
    print_layout<typename Traits::ALayout>(), print_layout<typename Traits::BLayout>();
    print_layout<typename Traits::CLayout>();
}

template <class Op> void print_load() {
    using Traits = cute::Copy_Traits<Op>;
    print_layout<typename Traits::SrcLayout>(), print_layout<typename Traits::DstLayout>();
}

int main() {
    print_mma<F16>(), print_mma<BF16>(), print_mma<Int8>(), print_mma<ShortInt8>();
    print_load<Load>(), print_load<LoadFlipped>();
}

template <class T, int N, class Op, bool OURS>
__global__ void multiply(const Fragment<2 * N> *as, const Fragment<N> *bs, Sums<T> *cs) {
    using Register = std::remove_extent_t<typename Op::CRegisters>;
    const auto a = as[threadIdx.x];
    const auto b = bs[threadIdx.x];
    auto c = same_bits<Vec<Register, 4>>(cs[threadIdx.x]);
    if constexpr (OURS)
        c = same_bits<Vec<Register, 4>>(mma<T>(a, b, same_bits<Sums<T>>(c)));
    else if constexpr (N == 2)
        Op::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3]);
    else
        Op::fma(c[0], c[1], c[2], c[3], a[0], a[1], b[0], c[0], c[1], c[2], c[3]);
    cs[threadIdx.x] = same_bits<Sums<T>>(c);
}

template <bool FLIP, class Op, bool OURS> __global__ void load(Fragment<4> *out) {
    const uint4 *row = shared<uint4>() + threadIdx.x;
    Fragment<4> w;
    if constexpr (OURS)
        w = load_matrices<FLIP>(row);
    else
        Op::copy(*(const cute::uint128_t *)row, w[0], w[1], w[2], w[3]);
    out[threadIdx.x] = w;
}

#define BOTH_WAYS(kernel, ...) (void *)kernel<__VA_ARGS__, true>, (void *)kernel<__VA_ARGS__, false>
void *kernels[] = {BOTH_WAYS(multiply, f16, 2, F16),     BOTH_WAYS(multiply, bf16, 2, BF16),
                   BOTH_WAYS(multiply, int8_t, 2, Int8), BOTH_WAYS(multiply, int8_t, 1, ShortInt8),
                   BOTH_WAYS(load, false, Load),         BOTH_WAYS(load, true, LoadFlipped)};
