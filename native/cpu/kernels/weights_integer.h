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

INLINE word splat_quad(const int8_t *codes) { return (word)splat(get_scalar(codes)); }

/* Adds the group at `place` (0 or 1) of a block to the chains of `rows` rows. */
INLINE void add_group(ndv_format format, int rows, const unpacked_group held[HELD_VECTORS],
                      const ndv_int8_block *x, int place, vec *chains) {
    const int quads = format.group / 4, run = min64(quads, QUADS_PER_DOT);
    i32v dots[ROWS_AT_ONCE][HELD_VECTORS];
    UNROLL for (int q = 0; q < quads; q += run) {
        UNROLL for (int r = 0; r < rows; r++) {
            word factors[MOST_QUADS];
            UNROLL for (int i = 0; i < run; i++) {
                factors[i] = splat_quad(x[r].codes + place * format.group + 4 * (q + i));
            }
            UNROLL for (int v = 0; v < HELD_VECTORS; v++) {
                const i32v sum = q ? dots[r][v] : (i32v){0} + x[r].starts[place];
                dots[r][v] = add_dots(sum, held[v].quads + q, factors, run, format.bits);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < HELD_VECTORS; v++) {
            vec *chain = &chains[r * PANEL_VECTORS + v];
            vec sum = multiply_add(scale_dot(dots[r][v], held[v].scale), splat(x[r].scale), *chain);
            if (format.has_minimum)
                sum = multiply_add(held[v].minimum, splat(x[r].sums[place]), sum);
            *chain = sum;
        }
    }
}

INLINE void unpack_for_dots(ndv_format_code code, unpacked_group *group, const char *panel,
                            int64_t row, uint64_t first) {
    unpack_at(code, group, panel, row, first);
    if (raises_codes(ndv_format_of(code)))
        UNROLL for (int q = 0; q < MOST_QUADS; q++) group->quads[q] ^= 0x80808080u;
}

INLINE int group_bytes(ndv_format format) {
    return NDV_PANEL_ROWS * format.bytes * format.group / format.elements;
}

/* Adds elements `start` to `end` to the chains. */
INLINE void add_groups(ndv_format_code code, const ndv_panel_product *p, uint64_t start,
                       uint64_t end, panel_sums *chains, weight_fetcher *fetcher) {
    const ndv_format format = ndv_format_of(code);
    const int64_t rows = p->rows;
    const char *const panel = p->panel;
    for (uint64_t first = start; first < end; first += format.group) {
        fetch_share(fetcher);
        const ndv_int8_block *x = (const ndv_int8_block *)p->x + first / NDV_INT8_BLOCK * rows;
        const int place = first % NDV_INT8_BLOCK / format.group * (format.group < NDV_INT8_BLOCK);
        NO_UNROLL for (int v = 0; v < PANEL_VECTORS; v += HELD_VECTORS) {
            unpacked_group held[HELD_VECTORS];
            UNROLL for (int i = 0; i < HELD_VECTORS; i++) {
                unpack_for_dots(code, &held[i], panel, (v + i) * LANES, first);
            }
            int64_t r = 0;
            for (; r + ROWS_AT_ONCE <= rows; r += ROWS_AT_ONCE)
                add_group(format, ROWS_AT_ONCE, held, x + r, place, &chains[r][v]);
            NO_UNROLL for (; r < rows; r++) add_group(format, 1, held, x + r, place, &chains[r][v]);
        }
    }
}

INLINE void multiply_integers(ndv_format_code code, const ndv_panel_product *p) {
    const int64_t rows = p->rows;
    panel_sums *totals = (panel_sums *)p->scratch, *chains = totals + rows;
    weight_fetcher fetcher = start_fetching(p->panel, group_bytes(ndv_format_of(code)), 1);
    memset(totals, 0, 2 * rows * sizeof *totals);
    for (int64_t start = 0; start < p->k; start += NDV_INT8_CHAIN) {
        add_groups(code, p, start, min64(start + NDV_INT8_CHAIN, p->k), start ? chains : totals,
                   &fetcher);
        for (int64_t r = 0; start && r < rows; r++) {
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                totals[r][v] += chains[r][v], chains[r][v] = splat(0);
            }
        }
    }
    write_outputs(p, totals);
}
