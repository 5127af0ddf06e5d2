/* The product of many rows with a quantised panel, on Intel's matrix unit, AMX.
 *
 * One instruction gives the exact dot products of a block for 16 rows of x and 16 of the weight,
 * and a panel's quads are already in the order that it wants. The vector unit then scales and adds
 * them as weights_integer.h does, so the bits are the same. Moving the dot products from one unit
 * to the other takes most of the time, so groups of 16, which have twice as many, gain nothing. */
#pragma once

#include "cpu/kernels/weights_integer.h"

enum {
    AMX_ROWS = NDV_BAND_ROW_UNIT,
    AMX_FROM_ROWS = 28, /* with fewer, vectors alone measured as quick on Sapphire Rapids */
    CHAIN_BLOCKS = NDV_INT8_CHAIN / NDV_INT8_BLOCK,
};

INLINE bool suits_amx(ndv_format format, int64_t rows) {
    return format.group == NDV_INT8_BLOCK && rows >= AMX_FROM_ROWS;
}

/* Tiles 0 and 1 hold dot products, 2 and 3 codes of x, and 4 and 5 quads of the weight. */
static const struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TILE_SHAPES = {
    .palette = 1,
    .row_bytes = {VECTOR_BYTES, VECTOR_BYTES, NDV_INT8_BLOCK, NDV_INT8_BLOCK, VECTOR_BYTES,
                  VECTOR_BYTES},
    .rows = {AMX_ROWS, AMX_ROWS, AMX_ROWS, AMX_ROWS, MOST_QUADS, MOST_QUADS},
};

/* Another library may expect the shapes that it gave this thread's tiles to last. */
static bool enter_amx(ndv_format_code code, int64_t rows, ndv_saved_state *saved) {
    if (!suits_amx(ndv_format_of(code), rows)) return false;
    __asm__ volatile("sttilecfg %0; ldtilecfg %1" : "=m"(*saved) : "m"(TILE_SHAPES));
    return true;
}

static void leave_amx(const ndv_saved_state *saved) {
    __asm__ volatile("ldtilecfg %0" ::"m"(*saved));
}

/* One chain of the panel, unpacked, with room for its dot products. */
typedef struct {
    word quads[CHAIN_BLOCKS][MOST_QUADS][PANEL_VECTORS]; /* signed, with the zero taken off */
    panel_sums scales[CHAIN_BLOCKS], minimums[CHAIN_BLOCKS];
    i32v dots[CHAIN_BLOCKS][AMX_ROWS];
    int64_t start, blocks;
} amx_chain;
static_assert(sizeof(amx_chain) <= NDV_PANEL_SCRATCH_BYTES(0), "the scratch memory must hold it");

INLINE void unpack_chain(ndv_format_code code, amx_chain *chain, const char *panel) {
    typedef int8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    const ndv_format format = ndv_format_of(code);
    for (int64_t b = 0, blocks = chain->blocks, start = chain->start; b < blocks; b++) {
        NO_UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            unpacked_group group;
            unpack_at(code, &group, panel, v * LANES, start + b * NDV_INT8_BLOCK);
            UNROLL for (int q = 0; q < MOST_QUADS; q++) {
                chain->quads[b][q][v] = (word)((bytes)group.quads[q] - (int8_t)format.zero);
            }
            chain->scales[b][v] = group.scale;
            if (format.has_minimum) chain->minimums[b][v] = group.minimum;
        }
    }
    __asm__ volatile("" ::: "memory"); /* GCC does not know that tile loads read memory */
}

/* The numbers of tiles are part of the instructions, so this cannot be a function. */
#define MULTIPLY_TILES(dots, x_tile, weight_tile, codes, quads)                                    \
    do {                                                                                           \
        _tile_zero(dots);                                                                          \
        _tile_loadd(x_tile, codes, sizeof(ndv_int8_block));                                        \
        _tile_loadd(weight_tile, quads, sizeof(panel_sums));                                       \
        _tile_dpbssd(dots, x_tile, weight_tile);                                                   \
    } while (0)

INLINE void store_dots(amx_chain *chain, int64_t b) {
    if (b & 1)
        _tile_stored(1, chain->dots[b], VECTOR_BYTES);
    else
        _tile_stored(0, chain->dots[b], VECTOR_BYTES);
}

/* Starts on block b, for 16 rows of x and vector v of the panel. Two sets of tiles take turns, so
 * the dot products of the block before can be stored meanwhile. */
INLINE void start_dots(amx_chain *chain, int64_t b, int64_t v, const ndv_int8_block *x) {
    if (b & 1)
        MULTIPLY_TILES(1, 3, 5, x->codes, &chain->quads[b][0][v]);
    else
        MULTIPLY_TILES(0, 2, 4, x->codes, &chain->quads[b][0][v]);
    if (b > 0) store_dots(chain, b - 1);
}

INLINE void add_block(bool has_minimum, const amx_chain *chain, int64_t b, int64_t v,
                      const ndv_int8_block *x, vec sums[AMX_ROWS]) {
    const vec scale = chain->scales[b][v], minimum = chain->minimums[b][v];
    const word *dots = (const word *)opaque((const char *)chain->dots[b]);
    x = (const ndv_int8_block *)opaque((const char *)x);
    UNROLL for (int r = 0; r < AMX_ROWS; r++) {
        sums[r] = multiply_add(to_real(dots[r]) * scale, splat(x[r].scale), sums[r]);
        if (has_minimum) sums[r] = multiply_add(minimum, splat(x[r].sums[0]), sums[r]);
    }
}

/* A step takes 16 rows of x and one vector of the panel through a chain. */
INLINE int64_t count_steps(int64_t rows) { return ceil_div(rows, AMX_ROWS) * PANEL_VECTORS; }

/* The matrix unit runs a step ahead of the vector unit, so that neither waits for the other. */
INLINE void add_chain_as(bool has_minimum, amx_chain *chain, const ndv_panel_product *p,
                         panel_sums *totals, weight_fetcher *fetcher) {
    const int64_t blocks = chain->blocks, pitch = p->rows;
    const uint64_t steps = count_steps(p->rows);
    const ndv_int8_block *x = (const ndv_int8_block *)p->x + chain->start / NDV_INT8_BLOCK * pitch;
    for (int64_t b = 0; b < blocks; b++) start_dots(chain, b, 0, x + b * pitch);
    for (uint64_t step = 0; step < steps; step++) {
        const int64_t top = step / PANEL_VECTORS * AMX_ROWS, v = step % PANEL_VECTORS;
        const int64_t next_top = (step + 1) / PANEL_VECTORS * AMX_ROWS;
        const int64_t next_v = (step + 1) % PANEL_VECTORS;
        store_dots(chain, blocks - 1);
        fetch_share(fetcher);
        vec sums[AMX_ROWS] = {0};
        for (int64_t b = 0; b < blocks; b++) {
            if (step + 1 < steps) start_dots(chain, b, next_v, x + b * pitch + next_top);
            add_block(has_minimum, chain, b, v, x + b * pitch + top, sums);
        }
        const bool add = chain->start > 0;
        panel_sums *column = (panel_sums *)opaque((const char *)&totals[top][v]);
        UNROLL for (int r = 0; r < AMX_ROWS; r++) * column[r] =
            add ? *column[r] + sums[r] : sums[r];
    }
}

/* Not inlined, as all the formats can share it. */
static __attribute__((noinline)) void add_chain(bool has_minimum, amx_chain *chain,
                                                const ndv_panel_product *p, panel_sums *totals,
                                                weight_fetcher *fetcher) {
    if (has_minimum)
        add_chain_as(true, chain, p, totals, fetcher);
    else
        add_chain_as(false, chain, p, totals, fetcher);
}

INLINE void multiply_on_amx(ndv_format_code code, const ndv_panel_product *p) {
    const ndv_format format = ndv_format_of(code);
    amx_chain *chain = (amx_chain *)p->scratch;
    panel_sums *totals = (panel_sums *)(chain + 1);
    weight_fetcher fetcher =
        start_fetching(p, CHAIN_BLOCKS * group_bytes(format), count_steps(p->rows));
    output_fetcher outputs = start_fetching_outputs(p, ceil_div(p->k, NDV_INT8_CHAIN));
    for (chain->start = 0; chain->start < p->k; chain->start += NDV_INT8_CHAIN) {
        chain->blocks = min64(NDV_INT8_CHAIN, p->k - chain->start) / NDV_INT8_BLOCK;
        fetch_outputs(&outputs, p);
        unpack_chain(code, chain, p->panel);
        add_chain(format.has_minimum, chain, p, totals, &fetcher);
    }
    write_outputs(p, totals);
}
