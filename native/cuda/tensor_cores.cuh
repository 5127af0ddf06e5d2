/* Tensor cores, and the instructions that feed them. A whole warp calls each of these.
 *
 *   mma<T>(a, b, c)          c + a b^T, where a has 16 rows of T and b has 8
 *   load_matrices<FLIP>(row) four matrices of 8 rows of 16 bytes, from shared memory. Lane l gives
 *                            row l % 8 of matrix l / 8, and gets a word of each. FLIP transposes
 *                            them, as 8 x 8 halves
 *   copy_async(to, from, exists)   starts to copy 16 bytes to shared memory, or to zero them
 *   wait_for_copies()        waits for this thread's own
 *
 * A fragment is a lane's share of a matrix. Lane 4g + t has word t of each 16 bytes of row g, and
 * of row g + 8. For rows of 32 bytes:
 *
 *   a   {row g, word t}  {row g + 8, word t}  {row g, word t + 4}  {row g + 8, word t + 4}
 *   b   {row g, word t}  {row g, word t + 4}
 *   c   {g, 2t}  {g, 2t + 1}  {g + 8, 2t}  {g + 8, 2t + 1}, by row of a and row of b
 *
 * int8 rows may also have 16 bytes. Their sums are exact. Sums of halves are float32, but may be
 * truncated at each step, so kernels keep them short and add them up themselves. */
#pragma once

#include "cuda/thread_group.cuh"

constexpr int A_ROWS = 16, B_ROWS = 8;

template <int WORDS> using Fragment = Vec<uint32_t, WORDS>;
template <class T> using Sums = Vec<std::conditional_t<is_float<T>, float, int32_t>, 4>;

/* g and t. The four lanes with one g share their rows. */
constexpr int ROW_LANES = 4;
DEVICE int fragment_row() { return threadIdx.x % WARP / ROW_LANES; }
DEVICE int fragment_word() { return threadIdx.x % ROW_LANES; }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#include "cuda/older_cards.cuh"
#else
#include "cuda/ptx.cuh"
#endif

/* The first or the last words: one of two b, or an a of 16 bytes. */
DEVICE Fragment<2> half_of(Fragment<4> words, int which) {
    return {words[2 * which], words[2 * which + 1]};
}

/* A float is the sum of so many halves, to its last bit or two. */
template <class T> constexpr int TERMS_OF = std::is_same_v<T, bf16> ? 3 : 2;

/* Rounds two floats to a word of halves, and leaves in them what is still to be taken. */
template <class T> DEVICE uint32_t take_term(float &first, float &second) {
    const auto word = std::is_same_v<T, f16>
                          ? same_bits<uint32_t>(__floats2half2_rn(first, second))
                          : same_bits<uint32_t>(__floats2bfloat162_rn(first, second));
    const auto taken = same_bits<Vec<T, 2>>(word);
    first -= widen(taken[0]), second -= widen(taken[1]);
    return word;
}
