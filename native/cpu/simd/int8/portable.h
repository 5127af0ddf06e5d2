/* Products of bytes in plain C. It also serves as the specification of the other headers here, each
 * of which goes with the header of its name in the folder above. */
#pragma once

/* Whether codes of 8 bits are multiplied as signed bytes. Narrower ones are never negative. */
enum { SIGNED_CODES = true };

/* Adds to each 32-bit lane the four products of its bytes of codes and of x, exactly. x is signed,
 * and never -128. In place of this, a header may define HAS_OWN_DOT_PRODUCT; see x86.h. */
INLINE i32v add_quad_product(i32v sum, u32v codes, u32v x) {
    typedef int16_t pairs __attribute__((vector_size(VECTOR_BYTES)));
    const pairs a = (pairs)codes, b = (pairs)x;
    const i32v both = (i32v)((a << 8 >> 8) * (b << 8 >> 8) + (a >> 8) * (b >> 8));
    return sum + (both << 16 >> 16) + (both >> 16);
}

/* Replaces each byte, which is below 16, by that entry of the table. */
INLINE u32v look_up(const int8_t table[16], u32v indices) {
    int8_t bytes[VECTOR_BYTES];
    memcpy(bytes, &indices, sizeof bytes);
    for (int i = 0; i < VECTOR_BYTES; i++) bytes[i] = table[bytes[i]];
    memcpy(&indices, bytes, sizeof bytes);
    return indices;
}
