/* This build's arithmetic type, `scalar`, and vectors of it, `vec`. The Makefile chooses the
 * type with NDV_SCALAR and the instruction set with NDV_SIMD_HEADER. Everything else in
 * kernels/ is written once, in terms of these two types. */
#pragma once

#include NDV_SIMD_HEADER
#include "cpu/kernels/api.h"

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

#if defined(NDV_SCALAR_f32)
typedef float scalar;
typedef i32v mask; /* what a comparison gives: each lane is all ones or zero */
#define SCALAR_DTYPE NDV_FLOAT32
#elif defined(NDV_SCALAR_f64)
typedef double scalar;
typedef i64v mask;
#define SCALAR_DTYPE NDV_FLOAT64
#elif defined(NDV_SCALAR_i32)
typedef int32_t scalar;
typedef i32v mask;
#define SCALAR_DTYPE NDV_INT32
#else
typedef int64_t scalar;
typedef i64v mask;
#define SCALAR_DTYPE NDV_INT64
#endif

#if defined(NDV_SCALAR_f32) || defined(NDV_SCALAR_f64)
#define SCALAR_IS_FLOAT 1
#else
#define SCALAR_IS_FLOAT 0
#endif

typedef JOIN(NDV_SCALAR, v) vec;

enum {
    SCALAR_SIZE = sizeof(scalar),
    LANES = VECTOR_BYTES / SCALAR_SIZE,

    /* Vectors that a loop works on side by side, so that one's latency is hidden by the others. */
    BATCH = 4,

    /* A quad is 128 bits of a vector. Shuffles within a quad are cheap on every instruction set. */
    QUAD_BYTES = 16,
    QUAD_LANES = QUAD_BYTES / SCALAR_SIZE,
};

/* x in every lane. Subtracting zero, unlike adding it, keeps the sign of a zero. */
INLINE vec splat(scalar x) { return x - (vec){0}; }

/* 0, 1, 2, ... */
INLINE mask lane_indices(void) {
    mask indices = {0};
    UNROLL for (int i = 0; i < LANES; i++) indices[i] = i;
    return indices;
}

/* Lane i of the result is lane indices[i] of a followed by b. The indices should be constants. */
INLINE vec shuffle(vec a, vec b, mask indices) {
#ifdef __clang__
    vec picked;
    UNROLL for (int i = 0; i < LANES; i++) picked[i] =
        (indices[i] < LANES ? a : b)[indices[i] % LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, indices);
#endif
}

INLINE bool any(mask m) { return any_set((u32v)m); }

INLINE vec blend(mask which, vec yes, vec no) {
    return (vec)(((mask)yes & which) | ((mask)no & ~which));
}

INLINE vec multiply_add(vec a, vec b, vec c) {
#if SCALAR_IS_FLOAT
    return JOIN(fma_, NDV_SCALAR)(a, b, c);
#else
    return a * b + c;
#endif
}

/* sum + a * b, in the register that holds `sum`. It is for loops whose sums fill most of the
 * registers, where one needless move would spill a sum to memory. */
INLINE vec add_product(vec sum, vec a, vec b) {
#if SCALAR_IS_FLOAT && defined(VECTOR_HAS_FMA_IN_PLACE)
    return JOIN(fma_in_place_, NDV_SCALAR)(a, b, sum);
#else
    return multiply_add(a, b, sum);
#endif
}

#if SCALAR_IS_FLOAT
/* These give b if either is NaN. */
INLINE vec greater(vec a, vec b) { return JOIN(greater_, NDV_SCALAR)(a, b); }
INLINE vec lesser(vec a, vec b) { return JOIN(lesser_, NDV_SCALAR)(a, b); }

/* These give NaN if either is, and rank -0 below +0, so the order of operands never matters.
 * Each compares both ways round. The two results differ only for a NaN or for zeros of opposite
 * sign, and combining their bits then gives the right one. */
INLINE vec minimum(vec a, vec b) { return (vec)((mask)lesser(a, b) | (mask)lesser(b, a)); }
INLINE vec maximum(vec a, vec b) {
    mask one = (mask)greater(a, b), other = (mask)greater(b, a);
    return (vec)(one | other) - (vec)(one ^ other);
}
#else
INLINE vec greater(vec a, vec b) { return blend(a > b, a, b); }
INLINE vec maximum(vec a, vec b) { return greater(a, b); }
INLINE vec minimum(vec a, vec b) { return blend(a < b, a, b); }
#endif

/* These types may sit at any address, in memory of any declared type. */
typedef scalar __attribute__((aligned(1), may_alias)) unaligned_scalar;
typedef vec __attribute__((aligned(1), may_alias)) unaligned_vec;

INLINE scalar get_scalar(const void *p) { return *(const unaligned_scalar *)p; }
INLINE void put_scalar(void *p, scalar x) { *(unaligned_scalar *)p = x; }
INLINE vec get(const void *p) { return *(const unaligned_vec *)p; }
INLINE void put(void *p, vec v) { *(unaligned_vec *)p = v; }

/* Hides how a loop's pointer advances. Otherwise GCC gives each of the addresses that are derived
 * from it a counter of its own, and runs out of registers. */
INLINE const char *opaque(const char *p) {
    __asm__("" : "+r"(p));
    return p;
}

/* Read and write the first `count` lanes, or the whole vector if `count` is LANES or more. No
 * memory past them is touched, and the other lanes read as zero. */
INLINE vec get_some(const char *p, int64_t count) {
    return count >= LANES ? get(p) : (vec)load_first(p, count * SCALAR_SIZE);
}

INLINE void put_some(char *p, vec v, int64_t count) {
    if (count >= LANES) {
        put(p, v);
    } else {
#ifdef VECTOR_HAS_STORE_FIRST
        store_first(p, (u32v)v, count * SCALAR_SIZE);
#else
        vec spilled = v;
        copy_short(p, &spilled, count * SCALAR_SIZE);
#endif
    }
}

/* A transposing load. It reads a quad from each of LANES rows, `row` bytes apart, and returns
 * them as QUAD_LANES columns. With four lanes:
 *
 *   a0 a1 a2 a3        columns[0] = a0 b0 c0 d0
 *   b0 b1 b2 b3        columns[1] = a1 b1 c1 d1
 *   c0 c1 c2 c3        columns[2] = a2 b2 c2 d2
 *   d0 d1 d2 d3        columns[3] = a3 b3 c3 d3
 *
 * In a wider vector, each further quad holds the next four rows. */
INLINE void get_columns(const char *p, int64_t row, vec columns[QUAD_LANES]) {
    u32v q[4];
    UNROLL for (int i = 0; i < QUAD_LANES; i++) q[i] = load_quads(p + i * row, QUAD_LANES * row);
    if (SCALAR_SIZE == 4) {
        u32v low[] = {zip_low_32(q[0], q[1]), zip_low_32(q[2], q[3])};
        u32v high[] = {zip_high_32(q[0], q[1]), zip_high_32(q[2], q[3])};
        q[0] = low[0], q[1] = low[1], q[2] = high[0], q[3] = high[1];
    }
    UNROLL for (int i = 0; i < QUAD_LANES; i += 2) {
        columns[i] = (vec)zip_low_64(q[i], q[i + 1]);
        columns[i + 1] = (vec)zip_high_64(q[i], q[i + 1]);
    }
}
