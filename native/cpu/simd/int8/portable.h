/* Products of bytes in plain C. It also serves as the specification of the other headers here, each
 * of which goes with the header of its name in the folder above. */
#pragma once

enum {
    SIGNED_CODES = true, /* whether add_dots takes 8-bit codes as signed */
    QUADS_PER_DOT = 1,   /* the most that add_dots likes to be given at once */
};

/* Adds to each 32-bit lane the products of its four bytes of codes[i] with those of x[i], for each
 * i below `count`. It is exact. x is signed and never -128, and the codes have `bits` bits. */
INLINE i32v add_dots(i32v sum, const u32v *codes, const u32v *x, int count, int bits) {
    (void)count, (void)bits;
    typedef int16_t pairs __attribute__((vector_size(VECTOR_BYTES)));
    const pairs a = (pairs)*codes, b = (pairs)*x;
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
