/* Takes the place of native/cuda/ptx.cuh. tensor_cores.cpp has the models. */
#pragma once

/* `a` and `b` are this lane's elements, in the order of its registers. b has `count`, and a twice
 * as many. `c` becomes the result, which is exact. */
void emulate_mma(const char *name, int per_register, int count, const float *a, const float *b,
                 double *c);
float truncated(double x);
void emulate_ldmatrix(bool transposed, const void *row, uint32_t *registers);
void copy_async(uint4 *to, const uint4 *from, bool exists);
void wait_for_copies();

/* The models check their own accesses, and these touch only the stack. */
#define UNCHECKED __attribute__((no_sanitize("kernel-address", "alignment")))

template <class T, int N> UNCHECKED Sums<T> mma(Fragment<2 * N> a, Fragment<N> b, Sums<T> c) {
    constexpr int PER_REGISTER = 4 / sizeof(T), COUNT = N * PER_REGISTER;
    float as[2 * COUNT], bs[COUNT];
    double sums[4];
    for (int i = 0; i < 2 * COUNT; i++) as[i] = widen(((const T *)a.items)[i]);
    for (int i = 0; i < COUNT; i++) bs[i] = widen(((const T *)b.items)[i]);
    for (int i = 0; i < 4; i++) sums[i] = c.items[i];
    emulate_mma(__PRETTY_FUNCTION__, PER_REGISTER, COUNT, as, bs, sums);
    for (int i = 0; i < 4; i++) c.items[i] = is_float<T> ? truncated(sums[i]) : sums[i];
    return c;
}

template <bool FLIP = false> Fragment<4> load_matrices(const uint4 *row) {
    Fragment<4> words;
    emulate_ldmatrix(FLIP, row, words.items);
    return words;
}
