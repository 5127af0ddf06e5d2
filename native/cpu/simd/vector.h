/* The vector types that every instruction set's header builds on.
 *
 * The compiler gives them C's arithmetic, bitwise and comparison operators. A header defines
 * VECTOR_BYTES and VECTOR_REGISTERS, includes this file, and supplies what no operator expresses;
 * portable.h says what each of those functions must do. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* With constant arguments, a function marked so does the job of a template. */
#define INLINE static inline __attribute__((always_inline))

/* UNROLL is for a loop whose count is a constant once its function is inlined. Clang would obey the
 * pragma before it knew the count, and keep the tiles in memory, so the Makefile raises its limit
 * for unrolling instead. UNROLL_FIRST is for a loop whose variable sets the counts of inner ones.
 */
#define UNROLL_FIRST _Pragma("GCC unroll 32")
#ifdef __clang__
#define UNROLL
#else
#define UNROLL UNROLL_FIRST
#endif

#define NO_UNROLL _Pragma("GCC unroll 1")

typedef float f32v __attribute__((vector_size(VECTOR_BYTES)));
typedef double f64v __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32v __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t i64v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t u64v __attribute__((vector_size(VECTOR_BYTES)));

/* Copies fewer than VECTOR_BYTES bytes without a call or a loop. */
INLINE void copy_short(void *to, const void *from, int64_t bytes) {
    int64_t done = 0;
    UNROLL for (int piece = VECTOR_BYTES / 2; piece > 0; piece /= 2) {
        if (!(bytes & piece)) continue;
        memcpy((char *)to + done, (const char *)from + done, piece);
        done += piece;
    }
}
