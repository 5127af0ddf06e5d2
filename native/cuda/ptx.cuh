/* The instructions of tensor_cores.cuh, from compute capability 8.0 on. This is all of the back
 * end's assembly, and the emulator has a model of it in a header of the same name. */
#pragma once

#define MMA(shape_and_types, operands, kind, ...)                                                  \
    asm volatile("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, " operands                \
                 ", {%0, %1, %2, %3};"                                                             \
                 : kind(c[0]), kind(c[1]), kind(c[2]), kind(c[3])                                  \
                 : __VA_ARGS__)
#define MMA_OF_32_BYTES(shape_and_types, kind)                                                     \
    MMA(shape_and_types, "{%4, %5, %6, %7}, {%8, %9}", kind, "r"(a[0]), "r"(a[1]), "r"(a[2]),      \
        "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <class T, int N> DEVICE Sums<T> mma(Fragment<2 * N> a, Fragment<N> b, Sums<T> c) {
    if constexpr (std::is_same_v<T, f16>)
        MMA_OF_32_BYTES("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    else if constexpr (std::is_same_v<T, bf16>)
        MMA_OF_32_BYTES("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    else if constexpr (N == 2)
        MMA_OF_32_BYTES("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    else
        MMA("m16n8k16.row.col.s32.s8.s8.s32", "{%4, %5}, {%6}", "+r", "r"(a[0]), "r"(a[1]),
            "r"(b[0]));
    return c;
}

DEVICE uint32_t shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

#define LDMATRIX(flip)                                                                             \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" flip ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                  \
                 : "r"(shared_address(row))                                                        \
                 : "memory")

template <bool FLIP = false> DEVICE Fragment<4> load_matrices(const uint4 *row) {
    Fragment<4> words;
    if constexpr (FLIP)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
    return words;
}

DEVICE void copy_async(uint4 *to, const uint4 *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
                   "r"(exists ? 16 : 0)
                 : "memory");
}

DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

#undef MMA
#undef MMA_OF_32_BYTES
#undef LDMATRIX
