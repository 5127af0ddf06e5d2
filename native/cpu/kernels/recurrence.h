/* The gated delta rule, and a depthwise convolution over tokens. */
#pragma once

#include "cpu/kernels/arithmetic.h"
#include "cpu/kernels/recurrence_api.h"

/* Each vector of columns needs three registers, and a row of them must outlast an FMA's latency. */
enum { DELTA_VECTORS = VECTOR_REGISTERS / 8, DELTA_ROW = DELTA_VECTORS * VECTOR_BYTES };

/* The pass that updates the state for one token also multiplies it by the next token's key, so each
 * token reads and writes it once. */
static void delta_rule(const ndv_delta_run *run) {
    const int64_t bytes = run->depth * SCALAR_SIZE;
    vec recalled[DELTA_VECTORS] = {0};
    const char *first = run->state;
    for (int64_t at = 0; at < bytes; at += SCALAR_SIZE, first += DELTA_ROW) {
        const vec key = splat(get_scalar(run->k.data + at));
        UNROLL for (int v = 0; v < DELTA_VECTORS; v++) recalled[v] =
            multiply_add(key, get(first + v * VECTOR_BYTES), recalled[v]);
    }
    for (int64_t t = 0; t < run->tokens; t++) {
        const char *q = run->q.data + t * run->q.row, *k = run->k.data + t * run->k.row;
        const char *next_k = t + 1 < run->tokens ? k + run->k.row : k;
        for (int64_t at = 0; at < bytes; at += NDV_CACHE_LINE)
            __builtin_prefetch(q + run->q.row + at), __builtin_prefetch(next_k + run->k.row + at);

        const vec decay = splat(get_scalar(run->decays + t * SCALAR_SIZE));
        const vec beta = splat(get_scalar(run->betas + t * SCALAR_SIZE));
        char *values = run->values + t * DELTA_ROW, *row = run->state;
        vec delta[DELTA_VECTORS], result[DELTA_VECTORS];
        UNROLL for (int v = 0; v < DELTA_VECTORS; v++) {
            delta[v] = beta * (get(values + v * VECTOR_BYTES) - decay * recalled[v]);
            result[v] = recalled[v] = splat(0);
        }
        for (int64_t at = 0; at < bytes; at += SCALAR_SIZE, row += DELTA_ROW) {
            const vec query = splat(get_scalar(q + at)), key = splat(get_scalar(k + at));
            const vec next_key = splat(get_scalar(next_k + at));
            UNROLL for (int v = 0; v < DELTA_VECTORS; v++) {
                const vec state = multiply_add(key, delta[v], decay * get(row + v * VECTOR_BYTES));
                put(row + v * VECTOR_BYTES, state);
                result[v] = multiply_add(query, state, result[v]);
                recalled[v] = multiply_add(next_key, state, recalled[v]);
            }
        }
        UNROLL for (int v = 0; v < DELTA_VECTORS; v++) put(values + v * VECTOR_BYTES, result[v]);
    }
}

static void slide(ndv_rows out, ndv_rows x, ndv_rows weights, int64_t tokens, int64_t taps,
                  int64_t columns) {
    for (; tokens > 0; tokens--, out.data += out.row, x.data += x.row) {
        for (int64_t at = 0; at < columns * SCALAR_SIZE; at += VECTOR_BYTES) {
            vec sum = splat(0);
            for (int64_t j = 0; j < taps; j++)
                sum = multiply_add(get(weights.data + j * weights.row + at),
                                   get(x.data + j * x.row + at), sum);
            put(out.data + at, sum);
        }
    }
}

static const ndv_recurrence_kernels recurrence_kernels = {DELTA_VECTORS * LANES, delta_rule, slide};
