/* AArch64 Advanced SIMD. portable.h describes each function. */
#pragma once

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#include "cpu/simd/vector.h"

INLINE uint16x4_t load_half_vector(const char *p) {
    return vreinterpret_u16_u8(vld1_u8((const uint8_t *)p));
}

INLINE void store_half_vector(char *p, uint16x4_t v) {
    vst1_u8((uint8_t *)p, vreinterpret_u8_u16(v));
}

INLINE f32v widen_f16(uint16x4_t bits) { return vcvt_f32_f16(vreinterpret_f16_u16(bits)); }

INLINE f32v fma_f32(f32v a, f32v b, f32v c) { return vfmaq_f32(c, a, b); }
INLINE f64v fma_f64(f64v a, f64v b, f64v c) { return vfmaq_f64(c, a, b); }
INLINE f32v greater_f32(f32v a, f32v b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE f64v greater_f64(f64v a, f64v b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }
INLINE f32v lesser_f32(f32v a, f32v b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
INLINE f64v lesser_f64(f64v a, f64v b) { return vbslq_f64(vcltq_f64(a, b), a, b); }
INLINE f32v sqrt_f32(f32v v) { return vsqrtq_f32(v); }
INLINE f64v sqrt_f64(f64v v) { return vsqrtq_f64(v); }
INLINE bool any_set(u32v mask) { return vmaxvq_u32(mask); }

INLINE u32v load_first(const char *p, int64_t bytes) {
    u32v v = {0};
    copy_short(&v, p, bytes);
    return v;
}

INLINE void store_nontemporal(char *p, u32v v) { vst1q_u32((uint32_t *)p, v); }

INLINE u32v load_quads(const char *p, int64_t stride) {
    (void)stride;
    return vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)p));
}

INLINE u32v zip_low_32(u32v a, u32v b) { return vzip1q_u32(a, b); }
INLINE u32v zip_high_32(u32v a, u32v b) { return vzip2q_u32(a, b); }
INLINE u32v zip_low_64(u32v a, u32v b) { return (u32v)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b); }
INLINE u32v zip_high_64(u32v a, u32v b) { return (u32v)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b); }

INLINE u32v load_u16(const char *p) { return vmovl_u16(load_half_vector(p)); }
INLINE void store_u16(char *p, u32v v) { store_half_vector(p, vmovn_u32(v)); }

INLINE void split_f16_pairs(u32v pairs, f32v *low, f32v *high) {
    *low = widen_f16(vmovn_u32(pairs));
    *high = widen_f16(vshrn_n_u32(pairs, 16));
}

INLINE f32v load_f16(const char *p) { return widen_f16(load_half_vector(p)); }

INLINE void store_f16(char *p, f32v v) {
    store_half_vector(p, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}
