/* Reads packed weights, with one row for each thread. core/formats.h describes the formats and the
 * layouts, and core/unpack.h decodes them, for the CPU and for us.
 *
 * A panel interleaves 32 rows by 32-bit words. So when the lanes of a warp take the rows of a
 * panel, each of their loads is one coalesced read of 128 bytes. */
#pragma once

#include "cuda/elements.cuh"

static_assert(NDV_PANEL_ROWS == WARP, "a warp reads a panel");

using word = uint32_t;
using real = float;

/* One block of one row. Only unpacking meets the standard layout, so in the products `in_panels` is
 * a constant. */
struct block_in_panel {
    const char *data; /* the block's start, which in a panel is that of all its rows */
    int row;          /* within the panel */
    bool in_panels;
    int bit_mask_at; /* as in ndv_format */
};

/* The standard layout has records of 18 or 34 bytes, so it is read by single bytes. */
template <class T> DEVICE T read_stored(block_in_panel block, size_t offset) {
    if (block.in_panels) return ((const T *)(block.data + offset * NDV_PANEL_ROWS))[block.row];
    T value = 0;
    UNROLL for (unsigned i = 0; i < sizeof(T); i++) {
        value |= T(uint8_t(block.data[offset + i])) << 8 * i;
    }
    return value;
}

DEVICE word read_word(block_in_panel block, size_t offset) {
    const word bits = read_stored<word>(block, offset);
    const bool is_standard_mask =
        !block.in_panels && offset > 0 && offset == size_t(block.bit_mask_at);
    return is_standard_mask ? ndv_reorder_bit_mask(bits, true) : bits;
}

DEVICE word read_u16(block_in_panel block, size_t offset) {
    return read_stored<uint16_t>(block, offset);
}

DEVICE word read_u8(block_in_panel block, size_t offset) {
    return read_stored<uint8_t>(block, offset);
}

DEVICE real read_half(block_in_panel block, size_t offset) {
    return widen(same_bits<f16>(read_stored<uint16_t>(block, offset)));
}

DEVICE word shift_down(word x, size_t bits) { return x >> bits; }
DEVICE word times(word x, word factor) { return x * factor; }
DEVICE real to_real(word x) { return real(int32_t(x)); }
DEVICE real as_real(word x) { return same_bits<real>(x); }
DEVICE real half_as_real(word x) { return widen(same_bits<f16>(uint16_t(x))); }

/* __byte_perm picks four bytes out of eight, by the low three bits of four nibbles. So it looks in
 * each half of the table, and the fourth bit of each index then chooses between the two answers. */
DEVICE word look_up(const int8_t *table, word indices) {
    word entries[4] = {};
    UNROLL for (int i = 0; i < 16; i++) entries[i / 4] |= word(uint8_t(table[i])) << i % 4 * 8;
    const word nibbles = __byte_perm(indices | indices >> 4, 0, 0x4420);
    const word low = __byte_perm(entries[0], entries[1], nibbles & 0x7777);
    const word high = __byte_perm(entries[2], entries[3], nibbles & 0x7777);
    return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

DEVICE word look_up_halves(const uint16_t *codebook, int, word indices) {
    return codebook[indices & 0xffff] | word(codebook[indices >> 16]) << 16;
}

#define CODEBOOK static __device__ const uint16_t
#define INLINE DEVICE
#include "core/unpack.h"

/* A weight operand, in either layout. */
struct Weight {
    const char *data;
    int64_t stride; /* from panel to panel, or from row to row */
    bool in_panels;

    Weight() = default;
    explicit Weight(const ndv_tensor &x)
        : data(x.data), stride(x.strides[0]), in_panels(ndv_is_in_panels(&x)) {}

    /* Its bytes are read as vectors and as floats, though their dtype asks for no alignment. */
    int check_alignment(const ndv_format &format) const {
        const int size = in_panels ? sizeof(uint4) : format.group ? 1 : format.bytes;
        if ((uintptr_t(data) | stride) % size == 0) return NDV_OK;
        return ndv_fail(NDV_ERROR_ARGUMENT, "on a GPU, a weight must be aligned to %d bytes", size);
    }
};

/* Unpacks the group that starts at element `first` of a row of a panel. */
template <ndv_format_code CODE>
DEVICE unpacked_group unpack_from_panel(const char *panel, int row, uint64_t first) {
    const ndv_format format = ndv_format_of(CODE);
    const char *block = panel + first / format.elements * format.bytes * NDV_PANEL_ROWS;
    unpacked_group group = {};
    unpack_group(CODE, &group, {block, row, true}, first % format.elements);
    return group;
}

/* Calls `f`, a generic lambda, with a value whose type has the format's code as a constant. */
template <class F> int with_format(ndv_format_code code, F f) {
#define ON_FORMAT(name, ...)                                                                       \
    if (code == NDV_FORMAT_##name)                                                                 \
        return f(std::integral_constant<ndv_format_code, NDV_FORMAT_##name>());
    NDV_QUANTISED_FORMATS(ON_FORMAT)
    NDV_FLOAT_FORMATS(ON_FORMAT)
    __builtin_unreachable();
}

template <ndv_format_code CODE>
constexpr bool IS_FLOAT_FORMAT =
    CODE == NDV_FORMAT_float32 || CODE == NDV_FORMAT_float16 || CODE == NDV_FORMAT_bfloat16;

/* The elements of a float format. */
template <ndv_format_code CODE>
using FloatOf = std::conditional_t<CODE == NDV_FORMAT_float32, float,
                                   std::conditional_t<CODE == NDV_FORMAT_float16, f16, bf16>>;

/* As with_format, for the float ones. */
template <class F> int with_float_format(ndv_format_code code, F f) {
    NDV_FLOAT_FORMATS(ON_FORMAT)
    __builtin_unreachable();
}
