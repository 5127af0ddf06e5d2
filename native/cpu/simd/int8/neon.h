/* Products of bytes on AArch64, with or without its dot products. portable.h describes each
 * function. */
#pragma once

enum { SIGNED_CODES = true };

INLINE u32v look_up(const int8_t table[16], u32v indices) {
    return (u32v)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

INLINE i32v add_quad_product(i32v sum, u32v codes, u32v x) {
    const int8x16_t a = (int8x16_t)codes, b = (int8x16_t)x;
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, a, b);
#else
    /* Two products fit in 16 bits, since x is never -128. */
    const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b)), high = vmull_high_s8(a, b);
    return vpadalq_s16(sum, vpaddq_s16(low, high));
#endif
}
