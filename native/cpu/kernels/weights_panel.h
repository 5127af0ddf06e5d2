/* Reads a panel with a row of the weight in each lane, and writes the outputs that it gives. */
#pragma once

#include "cpu/kernels/elements.h"
#include "cpu/kernels/weights_api.h"
#include NDV_INT8_HEADER

typedef u32v word;
typedef f32v real;

typedef struct {
    const char *data; /* the start of the block, for all of the panel's rows */
    int64_t row;      /* the one in lane 0 */
} block_in_panel;

INLINE const char *field_at(block_in_panel block, uint64_t offset, int size) {
    return block.data + offset * NDV_PANEL_ROWS + block.row * size;
}

INLINE word read_word(block_in_panel block, uint64_t at) {
    return (word)get(field_at(block, at, 4));
}
INLINE word read_u16(block_in_panel block, uint64_t at) { return load_u16(field_at(block, at, 2)); }
INLINE word read_u8(block_in_panel block, uint64_t at) {
    /* Each lane takes the word that holds its byte. */
    const word lane = (word)lane_indices();
    const vec words = get_some(field_at(block, at, 1), LANES / 4);
    return (word)shuffle(words, words, (i32v)(lane / 4)) >> lane % 4 * 8 & 0xff;
}
INLINE real read_half(block_in_panel block, uint64_t at) {
    return load_f16(field_at(block, at, 2));
}

/* On Intel, a shift by a count in each lane takes one step, and a shift by one count takes two. */
INLINE word shift_down(word x, uint32_t bits) {
#ifdef X86
    if (!__builtin_constant_p(bits))
        return (word)X86(srlv_epi32)((x86_vector)x, X86(set1_epi32)(bits));
#endif
    return x >> bits;
}

INLINE word times(word x, uint32_t factor) {
    __asm__("" : "+r"(factor)); /* or GCC makes five shifts and additions of it */
    return x * factor;
}

INLINE real to_real(word x) { return __builtin_convertvector((i32v)x, real); }
INLINE real as_real(word x) { return (real)x; }

INLINE real half_as_real(word x) {
    real low, high;
    split_f16_pairs(x, &low, &high);
    return low;
}

#define CODEBOOK _Alignas(NDV_CACHE_LINE) static const uint16_t

#if VECTOR_BYTES == 64
/* A tree of permutations, each of which looks among 64 entries, avoids slow gathers. */
INLINE word look_up_halves(const uint16_t *codebook, int entries, word indices) {
    const __m512i *parts = (const __m512i *)opaque((const char *)codebook);
    const __m512i wanted = (__m512i)indices;
    __m512i found[32];
    UNROLL for (int i = 0; i < entries / 64; i++) {
        found[i] = _mm512_permutex2var_epi16(parts[2 * i], wanted, parts[2 * i + 1]);
        /* Each finished pair of subtrees is joined at once, so that few are in registers. */
        UNROLL for (int level = 0; level < 5; level++) {
            if (~i & ((2 << level) - 1)) continue;
            const __mmask32 is_upper =
                _mm512_test_epi16_mask(wanted, _mm512_set1_epi16(64 << level));
            found[i] = _mm512_mask_blend_epi16(is_upper, found[i - (1 << level)], found[i]);
        }
    }
    return (word)found[entries / 64 - 1];
}
#elif defined(X86)
INLINE word gather_halves(const uint16_t *codebook, word indices) {
    const word pairs =
        (word)X86(i32gather_epi32)((const int *)codebook, (x86_vector)(indices >> 1), 4);
    return pairs >> (indices & 1) * 16;
}

INLINE word look_up_halves(const uint16_t *codebook, int entries, word indices) {
    (void)entries;
    return (gather_halves(codebook, indices & 0xffff) & 0xffff) |
           gather_halves(codebook, indices >> 16) << 16;
}
#else
static __attribute__((noinline)) word look_up_halves(const uint16_t *codebook, int entries,
                                                     word indices) {
    (void)entries;
    UNROLL for (int i = 0; i < LANES; i++) {
        indices[i] = codebook[indices[i] & 0xffff] | (uint32_t)codebook[indices[i] >> 16] << 16;
    }
    return indices;
}
#endif

#include "core/unpack.h"

/* Unpacks the group that starts at element `first`, in the rows from `row` on. */
INLINE void unpack_at(ndv_format_code code, unpacked_group *group, const char *panel, int64_t row,
                      uint64_t first) {
    const ndv_format format = ndv_format_of(code);
    const char *block = panel + first / format.elements * format.bytes * NDV_PANEL_ROWS;
    unpack_group(code, group, (block_in_panel){block, row}, first % format.elements);
}

static void dequantise(ndv_format_code code, char *to, const char *panel, int64_t rows, int64_t k) {
    const ndv_format format = ndv_format_of(code);
    for (int64_t first = 0; first < k; first += format.group) {
        for (int64_t row = 0; row < rows; row += LANES) {
            unpacked_group group = {0};
            unpack_at(code, &group, panel, row, first);
            for (int i = 0; i < format.group; i++) {
                const i32v element = (i32v)(group.quads[i / 4] << (24 - i % 4 * 8)) >> 24;
                real value = group.scale * to_real((word)(element - format.zero));
                if (format.has_minimum) value += group.minimum;
                put(to + (first + i) * NDV_PANEL_ROW_BYTES + row * SCALAR_SIZE, value);
            }
        }
    }
}

/* A kernel prefetches in small shares all through its work, so that the two overlap. */
enum { FETCH_UNIT = NDV_PREFETCH_STREAMS * NDV_CACHE_LINE };

typedef struct {
    const char *start;
    uint64_t bytes;     /* of the range; fetching beyond it would waste the memory's time */
    uint64_t done, due; /* bytes of it that have been fetched, and that should have been by now */
    int64_t share;
    uint64_t window;
    bool is_non_temporal;
} weight_fetcher;

/* For a kernel that takes `shares` steps to use up `bytes` of the weight. */
INLINE weight_fetcher start_fetching(const ndv_panel_product *p, int64_t bytes, int64_t shares) {
    const ndv_prefetching how = p->prefetching;
    const uint64_t read = p->panel - p->range, due = read + how.ahead;
    return (weight_fetcher){p->range,
                            how.ahead ? p->range_bytes : 0,
                            read ? due & -FETCH_UNIT : 0,
                            due,
                            ceil_div(bytes, shares),
                            how.window,
                            how.is_non_temporal};
}

INLINE void fetch_in_order(const weight_fetcher *fetcher) {
    if (fetcher->due >= fetcher->bytes) return;
    const char *from = opaque(fetcher->start + fetcher->due); /* or GCC keeps every address */
    _Pragma("GCC unroll 18") for (int64_t at = 0; at < fetcher->share; at += NDV_CACHE_LINE)
        __builtin_prefetch(from + at);
}

INLINE void fetch_as_streams(weight_fetcher *fetcher, bool is_non_temporal) {
    NO_UNROLL for (; fetcher->done < fetcher->due; fetcher->done += FETCH_UNIT) {
        const uint64_t within = fetcher->done & (fetcher->window - 1);
        uint64_t line = fetcher->done - within + within / NDV_PREFETCH_STREAMS;
        UNROLL for (int i = 0; i < NDV_PREFETCH_STREAMS; i++) {
            if (line < fetcher->bytes && is_non_temporal)
                __builtin_prefetch(fetcher->start + line, 0, 0);
            else if (line < fetcher->bytes)
                __builtin_prefetch(fetcher->start + line, 0, 2);
            line += fetcher->window / NDV_PREFETCH_STREAMS;
        }
    }
}

INLINE void fetch_share(weight_fetcher *fetcher) {
    if (!fetcher->window) fetch_in_order(fetcher);
    fetcher->due += fetcher->share;
    if (fetcher->window)
        fetcher->is_non_temporal ? fetch_as_streams(fetcher, true)
                                 : fetch_as_streams(fetcher, false);
}

/* The same goes for the places of the panel's outputs, and for a bias with a row for each of x's.
 */
typedef struct {
    int64_t done, share; /* in rows */
} output_fetcher;

INLINE char *row_of_out(const ndv_panel_product *p, int64_t row) {
    return p->out.data + (p->out_offsets ? p->out_offsets[row] : row * p->out.row);
}

INLINE output_fetcher start_fetching_outputs(const ndv_panel_product *p, int64_t shares) {
    return (output_fetcher){0, ceil_div(p->rows, max64(shares, 1))};
}

INLINE void fetch_outputs(output_fetcher *fetcher, const ndv_panel_product *p) {
    const int64_t end = min64(fetcher->done + fetcher->share, p->rows);
    NO_UNROLL for (; fetcher->done < end; fetcher->done++) {
        UNROLL for (int at = 0; at < NDV_PANEL_ROW_BYTES; at += NDV_CACHE_LINE) {
            __builtin_prefetch(row_of_out(p, fetcher->done) + at, 1, 2);
            if (p->bias.row)
                __builtin_prefetch(p->bias.data + fetcher->done * p->bias.row + at, 0, 2);
        }
    }
}

/* The sums of one row of x with each row of a panel. */
enum { PANEL_VECTORS = NDV_PANEL_ROWS / LANES };
typedef vec panel_sums[PANEL_VECTORS];

INLINE void write_columns(const ndv_panel_product *p, const panel_sums *sums, int64_t cols) {
    const ndv_panel_product own = *p; /* or each store would make it read the fields again */
    for (int64_t r = 0; r < own.rows; r++) {
        char *out = row_of_out(&own, r);
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            const int64_t count = cols - v * LANES, at = v * VECTOR_BYTES;
            if (count <= 0) break;
            vec sum = sums[r][v];
            if (own.bias.data) sum += get_some(own.bias.data + r * own.bias.row + at, count);
            put_some(out + at, sum, count);
        }
    }
}

static void write_outputs(const ndv_panel_product *p, const panel_sums *sums) {
    if (p->cols == NDV_PANEL_ROWS)
        write_columns(p, sums, NDV_PANEL_ROWS);
    else
        write_columns(p, sums, p->cols);
}
