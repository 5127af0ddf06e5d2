/* The loops that apply one step of the elementwise bytecode to a tile. steps.h lists the steps,
 * and DEFINE_STEP below makes a function of each. */
#pragma once

#include "cpu/kernels/elements.h"
#include "cpu/kernels/steps.h"
#include "cpu/kernels/steps_api.h"

enum {
    STEP_BATCH = BATCH * LANES, /* elements in one turn of a loop */
    STEP_AHEAD_BYTES = 4096,    /* how far ahead a slow step prefetches: one page */
};

/* A loop for the compiler to vectorise, whose output is a source exactly, or is apart from it. */
#ifdef __clang__
#define FOR_EACH_ELEMENT _Pragma("clang loop vectorize(assume_safety)") for
#else
#define FOR_EACH_ELEMENT _Pragma("GCC ivdep") for
#endif

/* Reads `vectors` vectors of `count` lanes each, from column j of x's first row on. */
INLINE void read_source(int vectors, vec *to, ndv_matrix x, int64_t j, int64_t count) {
    if (x.col == 0) {
        UNROLL for (int v = 0; v < vectors; v++) to[v] = splat(get_scalar(x.data));
        return;
    }
    WITH_CONSTANT_DTYPE(
        x.dtype, UNROLL for (int v = 0; v < vectors; v++) {
            to[v] = read_some(DTYPE, x.data + (j + v * LANES) * element_size(DTYPE), count);
        })
}

INLINE void write_results(int vectors, const vec *from, ndv_matrix out, int64_t j, int64_t count) {
    WITH_CONSTANT_DTYPE(
        out.dtype, UNROLL for (int v = 0; v < vectors; v++) {
            write_some(DTYPE, out.data + (j + v * LANES) * element_size(DTYPE), from[v], count);
        })
}

INLINE void write_nontemporal(const vec *from, char *to) {
    UNROLL for (int v = 0; v < BATCH; v++) store_nontemporal(to + v * VECTOR_BYTES, (u32v)from[v]);
}

/* Applies a step to `count` elements of row i, from column j on, which are less than a batch.
 * It copies them into a whole batch, padded with ones, and calls the step on that. So no step
 * needs a second copy of its code for the ends of rows. */
static __attribute__((noinline)) void step_on_remainder(void (*step)(const ndv_step_tile *),
                                                        int arity, const ndv_step_tile *t,
                                                        int64_t i, int64_t j, int64_t count) {
    vec padded[4][BATCH]; /* three sources, then the result */
    ndv_step_tile whole;
    whole.rows = 1, whole.cols = STEP_BATCH, whole.nontemporal = false;
    whole.out = (ndv_matrix){(char *)padded[3], 0, SCALAR_SIZE, SCALAR_DTYPE};
    for (int s = 0; s < 3; s++) {
        whole.sources[s] =
            (ndv_matrix){(char *)padded[s < arity ? s : 0], 0, SCALAR_SIZE, SCALAR_DTYPE};
        for (int v = 0; v < BATCH && s < arity; v++) {
            padded[s][v] = splat(1);
            if (v * LANES < count)
                read_source(1, &padded[s][v], ndv_matrix_at(t->sources[s], i, 0), j + v * LANES,
                            count - v * LANES);
        }
    }
    step(&whole);
    for (const vec *result = padded[3]; count > 0; count -= LANES, j += LANES)
        write_results(1, result++, ndv_matrix_at(t->out, i, 0), j, count);
}

/* Whether a row can end in a batch that overlaps the one before it. That computes some elements
 * twice, which is wrong if the first results have overwritten a source. */
INLINE bool can_overlap_batches(const ndv_step_tile *t) {
    bool in_place = false;
    for (int s = 0; s < 3; s++) in_place |= t->sources[s].data == t->out.data;
    return !in_place && !t->nontemporal && t->cols >= STEP_BATCH;
}

/* Whether every operand has contiguous rows of scalars, and the stores are ordinary ones. */
INLINE bool is_all_scalars(const ndv_step_tile *t) {
    bool plain = !t->nontemporal && t->out.dtype == SCALAR_DTYPE;
    for (int s = 0; s < 3; s++) plain &= t->sources[s].col == SCALAR_SIZE;
    return plain;
}

/* A slow step has time to fetch what follows its operands, which is often the next tile. */
INLINE void fetch_ahead(ndv_matrix x, ndv_matrix out, int64_t j, bool nontemporal) {
    UNROLL for (int line = 0; line < BATCH * VECTOR_BYTES; line += NDV_CACHE_LINE) {
        __builtin_prefetch(x.data + j * x.col + line + STEP_AHEAD_BYTES);
        if (!nontemporal) __builtin_prefetch(out.data + j * out.col + line + STEP_AHEAD_BYTES, 1);
    }
}

/* The loop for tiles that pass is_all_scalars. It has no test inside, which matters to quick
 * steps.
 *
 * Both loops read a whole batch before they write any of it, to avoid 4K aliasing; see
 * convert_vectors in transfer.h. */
#define SCALARS_LOOP(evaluate)                                                                     \
    const int64_t cols = t->cols;                                                                  \
    for (int64_t i = 0; i < t->rows; i++) {                                                        \
        char *out = ndv_matrix_at(t->out, i, 0).data;                                              \
        const char *x[3];                                                                          \
        UNROLL for (int s = 0; s < 3; s++) x[s] = ndv_matrix_at(t->sources[s], i, 0).data;         \
        int64_t at = 0, left = cols;                                                               \
        for (; left >= STEP_BATCH; left -= STEP_BATCH, at += BATCH * VECTOR_BYTES) {               \
            vec results[BATCH];                                                                    \
            UNROLL for (int v = 0; v < BATCH; v++) {                                               \
                const int64_t place = at + v * VECTOR_BYTES;                                       \
                results[v] = evaluate(get(x[0] + place), get(x[1] + place), get(x[2] + place));    \
            }                                                                                      \
            UNROLL for (int v = 0; v < BATCH; v++) put(out + at + v * VECTOR_BYTES, results[v]);   \
        }                                                                                          \
        for (; left > 0; left -= LANES, at += VECTOR_BYTES)                                        \
            put_some(out + at,                                                                     \
                     evaluate(get_some(x[0] + at, left), get_some(x[1] + at, left),                \
                              get_some(x[2] + at, left)),                                          \
                     left);                                                                        \
    }

/* The loop for any tile: halves, broadcast sources or non-temporal stores. Those stores must
 * start at a cache line, so the elements before the first one are taken as a remainder. */
#define GENERAL_LOOP(step, evaluate, arity, slow)                                                  \
    ndv_matrix out = t->out, x = t->sources[0], y = t->sources[1], z = t->sources[2];              \
    const int64_t cols = t->cols, last = cols - STEP_BATCH;                                        \
    const int64_t batches_until = can_overlap_batches(t) ? cols : last + 1;                        \
    const bool nontemporal = t->nontemporal;                                                       \
    for (int64_t i = 0; i < t->rows; i++) {                                                        \
        int64_t j = nontemporal ? -(uintptr_t)out.data % NDV_CACHE_LINE / SCALAR_SIZE : 0;         \
        if (j > 0) step_on_remainder(step, arity, t, i, 0, j);                                     \
        for (; j < batches_until; j += STEP_BATCH) {                                               \
            j = min64(j, last);                                                                    \
            if (slow) fetch_ahead(x, out, j, nontemporal);                                         \
            vec a[BATCH], b[BATCH] = {0}, c[BATCH] = {0};                                          \
            read_source(BATCH, a, x, j, LANES);                                                    \
            if (arity > 1) read_source(BATCH, b, y, j, LANES);                                     \
            if (arity > 2) read_source(BATCH, c, z, j, LANES);                                     \
            UNROLL for (int v = 0; v < BATCH; v++) a[v] = evaluate(a[v], b[v], c[v]);              \
            nontemporal ? write_nontemporal(a, out.data + j * SCALAR_SIZE)                         \
                        : write_results(BATCH, a, out, j, LANES);                                  \
        }                                                                                          \
        if (j < cols) step_on_remainder(step, arity, t, i, j, cols - j);                           \
        out.data += out.row, x.data += x.row, y.data += y.row, z.data += z.row;                    \
    }

#define DEFINE_STEP(name, arity, expression)                                                       \
    INLINE vec evaluate_##name(vec a, vec b, vec c) {                                              \
        (void)b, (void)c;                                                                          \
        return expression;                                                                         \
    }                                                                                              \
    static void step_##name(const ndv_step_tile *t) {                                              \
        const bool slow = ndv_is_slow_step(NDV_STEP_##name);                                       \
        if (!slow && is_all_scalars(t)) {                                                          \
            SCALARS_LOOP(evaluate_##name)                                                          \
        } else {                                                                                   \
            GENERAL_LOOP(step_##name, evaluate_##name, arity, slow)                                \
        }                                                                                          \
    }
FOR_EACH_STEP(DEFINE_STEP)

/* The one loop of all the plain steps. It takes any tile, and always makes ordinary stores.
 * `evaluate` replaces a batch of its first operand. */
static __attribute__((noinline)) void plain_loop(const ndv_step_tile *t,
                                                 void (*evaluate)(vec *, const vec *, ndv_dtype)) {
    const int64_t cols = t->cols;
    for (int64_t i = 0; i < t->rows; i++) {
        const ndv_matrix out = ndv_matrix_at(t->out, i, 0), x = ndv_matrix_at(t->sources[0], i, 0),
                         y = ndv_matrix_at(t->sources[1], i, 0);
        vec a[BATCH] = {0}, b[BATCH] = {0};
        int64_t j = 0;
        for (; j + STEP_BATCH <= cols; j += STEP_BATCH) {
            read_source(BATCH, a, x, j, LANES), read_source(BATCH, b, y, j, LANES);
            evaluate(a, b, t->dtype);
            write_results(BATCH, a, out, j, LANES);
        }
        if (j == cols) continue;
        for (int64_t v = 0, at = j; at < cols; v++, at += LANES)
            read_source(1, a + v, x, at, cols - at), read_source(1, b + v, y, at, cols - at);
        evaluate(a, b, t->dtype);
        for (int64_t v = 0, at = j; at < cols; v++, at += LANES)
            write_results(1, a + v, out, at, cols - at);
    }
}

#define DEFINE_PLAIN(step, expression)                                                             \
    static void evaluate_##step(vec *as, const vec *bs, ndv_dtype dtype) {                         \
        NO_UNROLL for (int v = 0; v < BATCH; v++) {                                                \
            const vec a = as[v], b = bs[v];                                                        \
            (void)b, (void)dtype;                                                                  \
            as[v] = expression;                                                                    \
        }                                                                                          \
    }                                                                                              \
    static void step(const ndv_step_tile *t) { plain_loop(t, evaluate_##step); }
#define DEFINE_PLAIN_STEP(name, expression) DEFINE_PLAIN(step_##name, expression)
#define DEFINE_UNSIGNED_STEP(name, expression) DEFINE_PLAIN(unsigned_step_##name, expression)
FOR_EACH_PLAIN_STEP(DEFINE_PLAIN_STEP)
FOR_EACH_UNSIGNED_STEP(DEFINE_UNSIGNED_STEP)

#define STEP_ENTRY(name, ...) [NDV_STEP_##name] = step_##name,
#define UNSIGNED_STEP_ENTRY(name, ...) [NDV_STEP_##name] = unsigned_step_##name,

/* Logic on masks as they are stored, a byte each. The compiler vectorises these loops. */
static void combine_masks(ndv_step_code code, const ndv_step_tile *t) {
    for (int64_t row = 0, n = t->cols; row < t->rows; row++) {
        char *out = ndv_matrix_at(t->out, row, 0).data;
        const char *a = ndv_matrix_at(t->sources[0], row, 0).data,
                   *b = ndv_matrix_at(t->sources[1], row, 0).data;
        if (code == NDV_STEP_BITWISE_AND)
            FOR_EACH_ELEMENT(int64_t i = 0; i < n; i++) out[i] = (a[i] != 0) & (b[i] != 0);
        if (code == NDV_STEP_BITWISE_OR)
            FOR_EACH_ELEMENT(int64_t i = 0; i < n; i++) out[i] = (a[i] | b[i]) != 0;
        if (code == NDV_STEP_BITWISE_XOR)
            FOR_EACH_ELEMENT(int64_t i = 0; i < n; i++) out[i] = (a[i] != 0) ^ (b[i] != 0);
        if (code == NDV_STEP_LOGICAL_NOT)
            FOR_EACH_ELEMENT(int64_t i = 0; i < n; i++) out[i] = a[i] == 0;
    }
}
