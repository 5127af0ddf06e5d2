/* The product with a quantised panel, in the arithmetic that core/formats.h sets out.
 *
 * One group of the panel is unpacked into registers and stays there while every row of x passes by,
 * with its sums in L1. So the weight is read once, in order, and unpacked once, and the same loop
 * serves one row or a hundred. */
#pragma once

#include "cpu/kernels/weights_dots.h"

enum {
    HELD_VECTORS = VECTOR_REGISTERS / 16, /* the codes take half of the registers */
    ROWS_AT_ONCE = 4,                     /* enough dot products side by side to hide latency */
    PAIRED_ROWS_AT_ONCE = 2,              /* their sums of bytes need registers too */
    PAIRED_FROM_ROWS = 10,                /* enough to repay finding the weight's own term */
};

/* The chains of some rows: where their values so far are, and where the new ones go. */
typedef struct {
    const vec *from;
    vec *to;
} chain_places;

/* The micro-kernel. Adds the group at `place` (0 or 1) in a block to the chains of `rows` rows. */
INLINE void add_group(ndv_format format, bool paired, int rows, const held_group held[HELD_VECTORS],
                      const ndv_int8_block *x, int64_t place, chain_places chains) {
    dot_product dots[ROWS_AT_ONCE][HELD_VECTORS];
    const int steps = paired ? PAIRS : format.group / 4;
    UNROLL for (int q = 0; q < steps; q++) {
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < HELD_VECTORS; v++) {
                if (q == 0)
                    dots[r][v] = start_dot(&x[r].starts[paired ? 1 : place], held[v].offset);
                if (paired)
                    add_pair(&dots[r][v], q, held[v].group.quads, &x[r]);
                else
                    add_quad(&dots[r][v], q, held[v].group.quads[q],
                             x_quad(&x[r], place * format.group / 4 + q), format.bits);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < HELD_VECTORS; v++) {
            const vec term = scale_dot(end_dot(dots[r][v], format.bits), held[v].group.scale);
            vec chain = multiply_add(term, splat(x[r].scale), chains.from[r * PANEL_VECTORS + v]);
            if (format.has_minimum)
                chain = multiply_add(held[v].group.minimum, splat(x[r].sums[place]), chain);
            chains.to[r * PANEL_VECTORS + v] = chain;
        }
    }
}

INLINE chain_places chains_at(chain_places chains, int64_t row, int64_t v) {
    const int64_t at = row * PANEL_VECTORS + v;
    return (chain_places){chains.from + at, chains.to + at};
}

/* Adds the group at element `first` to the chains, for the panel's vectors from v on. */
INLINE void add_held_group(ndv_format_code code, bool paired, const char *panel, uint64_t first,
                           int64_t v, const ndv_int8_block *x, int64_t rows, chain_places chains) {
    const ndv_format format = ndv_format_of(code);
    held_group held[HELD_VECTORS];
    UNROLL for (int i = 0; i < HELD_VECTORS; i++) {
        unpack_at(code, &held[i].group, panel, (v + i) * LANES, first);
        held[i].offset = (i32v){0};
        if (paired) prepare_pairs(format, &held[i]);
    }
    /* In this order the loads go up through memory, which the hardware's prefetcher follows. */
    UNROLL for (int q = 0; q < MOST_QUADS; q++) {
        if (!raises_codes(format)) break;
        UNROLL for (int i = 0; i < HELD_VECTORS; i++) held[i].group.quads[q] ^= 0x80808080u;
    }
    const int64_t place = format.group < NDV_INT8_BLOCK ? first / format.group % 2 : 0;
    const int at_once = paired ? PAIRED_ROWS_AT_ONCE : ROWS_AT_ONCE;
    x += first / NDV_INT8_BLOCK * rows;
    int64_t r = 0;
    for (; r + at_once <= rows; r += at_once)
        add_group(format, paired, at_once, held, x + r, place, chains_at(chains, r, v));
    NO_UNROLL for (; r < rows; r++)
        add_group(format, paired, 1, held, x + r, place, chains_at(chains, r, v));
}

/* The bytes of a panel that one group stands for. */
INLINE int group_bytes(ndv_format format) {
    return NDV_PANEL_ROWS * format.bytes * format.group / format.elements;
}

/* One row is most of the work of a language model. Its own loop has fewer instructions around each
 * group, and keeps the chain in registers. */
INLINE void multiply_one_row(ndv_format_code code, const ndv_panel_product *p) {
    const ndv_format format = ndv_format_of(code);
    vec *totals = (vec *)p->scratch;
    const char *const panel = p->panel;
    const ndv_int8_block *const x = p->x;
    weight_fetcher fetcher = start_fetching(p, group_bytes(format), 1);
    for (uint64_t start = 0, k = p->k; start < k; start += NDV_INT8_CHAIN) {
        const uint64_t end = min64(start + NDV_INT8_CHAIN, k);
        panel_sums chain = {0};
        NO_UNROLL for (uint64_t first = start; first < end; first += format.group) {
            fetch_share(&fetcher);
            UNROLL for (int v = 0; v < PANEL_VECTORS; v += HELD_VECTORS)
                add_held_group(code, false, panel, first, v, x, 1, (chain_places){chain, chain});
        }
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) totals[v] =
            start ? totals[v] + chain[v] : chain[v];
    }
    write_outputs(p, (panel_sums *)totals);
}

INLINE bool suits_one_row_loop(const ndv_panel_product *p) {
    return p->rows == 1 && p->k > 0 && PANEL_VECTORS <= 4 * HELD_VECTORS;
}

/* The first chain is built in `totals`, and the others after them. */
INLINE void multiply_rows(ndv_format_code code, bool paired, const ndv_panel_product *p,
                          vec *totals) {
    static const panel_sums zeros[NDV_MOST_INT8_ROWS];
    const ndv_format format = ndv_format_of(code);
    const int64_t rows = p->rows, sums = rows * PANEL_VECTORS;
    const char *const panel = p->panel;
    const ndv_int8_block *const x = p->x;
    weight_fetcher fetcher = start_fetching(p, group_bytes(format), 1);
    output_fetcher outputs = start_fetching_outputs(p, p->k / format.group);
    for (uint64_t start = 0, k = p->k; start < k; start += NDV_INT8_CHAIN) {
        const uint64_t end = min64(start + NDV_INT8_CHAIN, k);
        chain_places chains = {*zeros, start ? totals + sums : totals};
        NO_UNROLL for (uint64_t first = start; first < end; first += format.group) {
            fetch_share(&fetcher), fetch_outputs(&outputs, p);
            NO_UNROLL for (int64_t v = 0; v < PANEL_VECTORS; v += HELD_VECTORS)
                add_held_group(code, paired, panel, first, v, x, rows, chains);
            chains.from = chains.to;
        }
        for (int64_t i = 0; start > 0 && i < sums; i++) totals[i] += chains.to[i];
    }
}

INLINE void multiply_integers(ndv_format_code code, const ndv_panel_product *p) {
    panel_sums *totals = (panel_sums *)p->scratch;
    if (p->k == 0)
        memset(totals, 0, p->rows * sizeof *totals);
    else if (can_pair(ndv_format_of(code)) && p->rows >= PAIRED_FROM_ROWS)
        multiply_rows(code, true, p, *totals);
    else
        multiply_rows(code, false, p, *totals);
    write_outputs(p, totals);
}
