/* The product with a quantised panel, in the arithmetic that core/formats.h sets out.
 *
 * One group of the panel is unpacked into registers and stays there while every row of x passes by,
 * with its sums in L1. So the weight is read once, in order, and unpacked once, and the same loop
 * serves one row or a hundred. */
#pragma once

#include "cpu/kernels/weights_panel.h"

enum {
    HELD_VECTORS = VECTOR_REGISTERS / 16, /* the codes take half of the registers */
    ROWS_AT_ONCE = 4,                     /* enough dot products side by side to hide latency */
};

/* Adding a small integer to these bits adds it to the float. So a dot product that starts from them
 * needs no conversion, and adding the float rounds to an integer. */
enum { INTEGER_BIAS = 0x4b400000 };
static const float FLOAT_OF_BIAS = 0x1.8p23f;

/* Where the instruction takes only unsigned codes, signed ones are raised by 128. */
INLINE bool raises_codes(ndv_format format) { return format.bits == 8 && !SIGNED_CODES; }
INLINE int zero_as_multiplied(ndv_format format) {
    return raises_codes(format) ? 128 : format.zero;
}

/* dot * scale, rounded once. A scale has at most 19 significant bits, so its product with the bias
 * is exact, and one fused multiply-add both removes the bias and multiplies. */
INLINE vec scale_dot(i32v biased_dot, vec scale) {
#ifdef VECTOR_LACKS_FMA
    return ((vec)biased_dot - FLOAT_OF_BIAS) * scale;
#else
    return multiply_add((vec)biased_dot, scale, scale * -FLOAT_OF_BIAS);
#endif
}

#ifndef HAS_OWN_DOT_PRODUCT
typedef i32v dot_product;

INLINE dot_product start_dot(const int32_t *start) { return (i32v){0} + *start; }
INLINE i32v end_dot(dot_product dot, int bits) { return (void)bits, dot; }

/* Takes quads 0, 1, ... of a group in turn. */
INLINE void add_quad(dot_product *dot, int index, word codes, word x, int bits) {
    (void)index, (void)bits;
    *dot = add_quad_product(*dot, codes, x);
}
#endif

/* The micro-kernel. Adds the group at `place` (0 or 1) in a block to the chains of `rows` rows. */
INLINE void add_group(ndv_format format, int rows, const unpacked_group held[HELD_VECTORS],
                      const ndv_int8_block *x, int64_t place, vec *chains) {
    dot_product dots[ROWS_AT_ONCE][HELD_VECTORS];
    UNROLL for (int q = 0; q < format.group / 4; q++) {
        UNROLL for (int r = 0; r < rows; r++) {
            const word quad = (word)splat(get_scalar(x[r].codes + place * format.group + 4 * q));
            UNROLL for (int v = 0; v < HELD_VECTORS; v++) {
                if (q == 0) dots[r][v] = start_dot(&x[r].starts[place]);
                add_quad(&dots[r][v], q, held[v].quads[q], quad, format.bits);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < HELD_VECTORS; v++) {
            const vec term = scale_dot(end_dot(dots[r][v], format.bits), held[v].scale);
            vec *chain = &chains[r * PANEL_VECTORS + v];
            *chain = multiply_add(term, splat(x[r].scale), *chain);
            if (format.has_minimum)
                *chain = multiply_add(held[v].minimum, splat(x[r].sums[place]), *chain);
        }
    }
}

/* Adds the group at element `first` to the chains, for the panel's vectors from v on. */
INLINE void add_held_group(ndv_format_code code, const char *panel, uint64_t first, int64_t v,
                           const ndv_int8_block *x, int64_t rows, panel_sums *chains) {
    const ndv_format format = ndv_format_of(code);
    unpacked_group held[HELD_VECTORS];
    UNROLL for (int i = 0; i < HELD_VECTORS; i++) {
        unpack_at(code, &held[i], panel, (v + i) * LANES, first);
    }
    /* In this order the loads go up through memory, which the hardware's prefetcher follows. */
    UNROLL for (int q = 0; q < MOST_QUADS; q++) {
        if (!raises_codes(format)) break;
        UNROLL for (int i = 0; i < HELD_VECTORS; i++) held[i].quads[q] ^= 0x80808080u;
    }
    const int64_t place = format.group < NDV_INT8_BLOCK ? first / format.group % 2 : 0;
    x += first / NDV_INT8_BLOCK * rows;
    int64_t r = 0;
    for (; r + ROWS_AT_ONCE <= rows; r += ROWS_AT_ONCE)
        add_group(format, ROWS_AT_ONCE, held, x + r, place, &chains[r][v]);
    NO_UNROLL for (; r < rows; r++) add_group(format, 1, held, x + r, place, &chains[r][v]);
}

/* The bytes of a panel that one group stands for. */
INLINE int group_bytes(ndv_format format) {
    return NDV_PANEL_ROWS * format.bytes * format.group / format.elements;
}

/* `totals` and `chains` have sums for each row, and the chains start as zero. */
INLINE void multiply_rows(ndv_format_code code, const ndv_panel_product *p, bool is_one_row,
                          panel_sums *totals, panel_sums *chains) {
    const ndv_format format = ndv_format_of(code);
    const int64_t rows = is_one_row ? 1 : p->rows;
    const char *const panel = p->panel;
    const ndv_int8_block *const x = p->x;
    weight_fetcher fetcher = start_fetching(p, group_bytes(format), 1);
    for (uint64_t start = 0, k = p->k; start < k; start += NDV_INT8_CHAIN) {
        const uint64_t end = min64(start + NDV_INT8_CHAIN, k);
        NO_UNROLL for (uint64_t first = start; first < end; first += format.group) {
            fetch_share(&fetcher);
            if (is_one_row) {
                UNROLL for (int v = 0; v < PANEL_VECTORS; v += HELD_VECTORS)
                    add_held_group(code, panel, first, v, x, 1, chains);
            } else {
                NO_UNROLL for (int64_t v = 0; v < PANEL_VECTORS; v += HELD_VECTORS)
                    add_held_group(code, panel, first, v, x, rows, chains);
            }
        }
        for (int64_t r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                totals[r][v] = start ? totals[r][v] + chains[r][v] : chains[r][v];
                chains[r][v] = splat(0);
            }
        }
    }
}

INLINE void multiply_integers(ndv_format_code code, const ndv_panel_product *p) {
    panel_sums *totals = (panel_sums *)p->scratch, one_chain = {0};
    /* One row is most of the work of a language model. Its own loop has fewer instructions around
     * each group, and keeps the sums in registers. */
    if (p->rows == 1 && PANEL_VECTORS <= 4 * HELD_VECTORS) {
        multiply_rows(code, p, true, totals, &one_chain);
    } else {
        memset(totals + p->rows, 0, p->rows * sizeof *totals);
        multiply_rows(code, p, false, totals, totals + p->rows);
    }
    if (p->k == 0) memset(totals, 0, p->rows * sizeof *totals);
    write_outputs(p, totals);
}
