/* The constants of sin and cos. Both devices use these, so that RoPE gives the same bits on each.
 * cpu/kernels/constants.h says what they approximate. */
#pragma once

#define NDV_SIN_SERIES_F32 0x1.6d969ep-19f, -0x1.a0132cp-13f, 0x1.11110ep-7f, -0x1.555556p-3f
#define NDV_COS_SERIES_F32 0x1.9baff2p-16f, -0x1.6c1286p-10f, 0x1.555554p-5f

#define NDV_SIN_SERIES_F64                                                                         \
    -0x1.aaf7413aa6338p-41, 0x1.612146c012422p-33, -0x1.ae6453ca65b3dp-26, 0x1.71de3a54361f8p-19,  \
        -0x1.a01a01a0197d4p-13, 0x1.111111111111p-7, -0x1.5555555555555p-3
#define NDV_COS_SERIES_F64                                                                         \
    -0x1.905ff8538dfd9p-37, 0x1.1eeb3ef5846aap-29, -0x1.27e4f9eed5802p-22, 0x1.a01a019f2e74fp-16,  \
        -0x1.6c16c16c168dcp-10, 0x1.5555555555555p-5

#define NDV_HALF_PI_F64 0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110
#define NDV_NEAR_ANGLES_F64 1e12
