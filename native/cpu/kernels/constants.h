/* Constants of the elementary functions, for a floating-point scalar.
 *
 * Each series is a Chebyshev interpolant, highest power first:
 *
 *   EXP   (exp(r) - 1 - r) / r^2                     in r,   |r| <= 0.3468
 *   LOG   (2 atanh(s) - 2s - 2s^3/3) / s^5           in s^2, s^2 <= 0.02945
 *   TANH  (tanh(x) / x - 1) / x^2                    in x^2, |x| <= 0.625
 *   SIN   (sin(x) / x - 1) / x^2                     in x^2, |x| <= 0.8
 *   COS   (cos(x) - 1 + x^2/2) / x^4                 in x^2, |x| <= 0.8
 *   ATAN  (atan(x) / x - 1) / x^2                    in x^2, |x| <= 0.42
 *   ERF   erf(x) / x - 1                             in x^2, |x| <= 1
 *   TAIL  Phi(-a) exp(a^2/2) (a + 1) - 1/2           in (a - 4) / (a + 4), 0 <= a <= TAIL_END
 *
 * Each of the other arrays is one number to extra precision, as a sum of scalars, largest first. */
#pragma once

#include "cpu/kernels/arithmetic.h"

#ifdef NDV_SCALAR_f32

typedef u32v bits;
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
static const scalar SMALLEST_NORMAL = 0x1p-126f;
static const scalar EXP_UNDERFLOW = -110; /* below this, even x * exp(x) rounds to 0 */
static const scalar EXP_OVERFLOW = 89;    /* above this, exp(x) is inf */
static const scalar TAIL_END = 15;        /* past this, x * Phi(-x) rounds to 0 */
static const scalar NEAR_ANGLES = 1e5f;   /* up to this, HALF_PI reduces an angle accurately */
static const scalar EXP_SERIES[] = {0x1.6d115p-10f, 0x1.120bb6p-7f, 0x1.55551ap-5f, 0x1.5554dcp-3f,
                                    0x1p-1f};
static const scalar LOG_SERIES[] = {0x1.d808a2p-3f, 0x1.247a2cp-2f, 0x1.9999a4p-2f};
static const scalar TANH_SERIES[] = {-0x1.8f8de4p-8f, 0x1.58048ep-6f, -0x1.b9258ap-5f,
                                     0x1.110e1cp-3f, -0x1.555552p-2f};
static const scalar SIN_SERIES[] = {0x1.6d969ep-19f, -0x1.a0132cp-13f, 0x1.11110ep-7f,
                                    -0x1.555556p-3f};
static const scalar COS_SERIES[] = {0x1.9baff2p-16f, -0x1.6c1286p-10f, 0x1.555554p-5f};
static const scalar ATAN_SERIES[] = {-0x1.05d2dap-4f, 0x1.b7506ep-4f, -0x1.241736p-3f,
                                     0x1.9996eep-3f, -0x1.555554p-2f};
static const scalar ERF_SERIES[] = {0x1.4a569p-14f,  -0x1.a45088p-11f, 0x1.54127p-8f,
                                    -0x1.b7fabap-6f, 0x1.ce2d1p-4f,    -0x1.81273ep-2f,
                                    0x1.06eba8p-3f};
static const scalar TAIL_SERIES[] = {-0x1.37f31p-14f,  -0x1.17ea82p-14f, 0x1.6a33ap-11f,
                                     -0x1.3a7cd4p-12f, -0x1.47d2p-8f,    0x1.25eb82p-6f,
                                     -0x1.07c3b6p-5f,  0x1.d4953cp-6f,   0x1.cabd76p-7f,
                                     -0x1.8c18fp-4f,   -0x1.c9e15ap-6f};
static const scalar HALF_PI[] = {0x1.921fb6p+0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
static const scalar LN2[] = {0x1.62e43p-1f, -0x1.05c61p-29f};
static const scalar LOG2_OF_E[] = {0x1.715476p+0f, 0x1.4ae0cp-26f};
static const scalar LOG10_OF_E[] = {0x1.bcb7b2p-2f, -0x1.5b235ep-27f};
static const scalar TWO_THIRDS[] = {0x1.555556p-1f, -0x1.555556p-26f};
static const scalar GELU_LINEAR[] = {0x1.988454p+0f, -0x1.857936p-25f};
static const scalar GELU_CUBIC[] = {0x1.2444f2p-4f, 0x1.49b16ap-29f};

#else

typedef u64v bits;
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
static const scalar SMALLEST_NORMAL = 0x1p-1022;
static const scalar EXP_UNDERFLOW = -753, EXP_OVERFLOW = 710;
static const scalar TAIL_END = 38.75;
static const scalar NEAR_ANGLES = 1e12;
static const scalar EXP_SERIES[] = {0x1.1f732921c514bp-29,
                                    0x1.af4e2bbb50609p-26,
                                    0x1.27e4db5238e9ap-22,
                                    0x1.71de0211bc37ep-19,
                                    0x1.a01a01a6de478p-16,
                                    0x1.a01a01abf20adp-13,
                                    0x1.6c16c16c162cap-10,
                                    0x1.11111111100c9p-7,
                                    0x1.5555555555556p-5,
                                    0x1.5555555555557p-3,
                                    0x1p-1};
static const scalar LOG_SERIES[] = {
    0x1.087aabe253d9cp-3, 0x1.10188237ff7e4p-3, 0x1.3b18ba4163286p-3, 0x1.745d09ebc663ep-3,
    0x1.c71c71d7ef489p-3, 0x1.249249248e511p-2, 0x1.999999999999ep-2};
static const scalar TANH_SERIES[] = {
    0x1.b33642a122cddp-18, -0x1.05bbdae896297p-15, 0x1.8445870f6fe41p-14, -0x1.f243823c8c981p-13,
    0x1.3526e9ed54da1p-11, -0x1.7d9f6f23e8682p-10, 0x1.d6d39ae3905e2p-9,  -0x1.226e3473dce5cp-7,
    0x1.664f487e0a749p-6,  -0x1.ba1ba1ba0f126p-5,  0x1.11111111110a8p-3,  -0x1.5555555555555p-2};
static const scalar SIN_SERIES[] = {
    -0x1.aaf7413aa6338p-41, 0x1.612146c012422p-33, -0x1.ae6453ca65b3dp-26, 0x1.71de3a54361f8p-19,
    -0x1.a01a01a0197d4p-13, 0x1.111111111111p-7,   -0x1.5555555555555p-3};
static const scalar COS_SERIES[] = {-0x1.905ff8538dfd9p-37, 0x1.1eeb3ef5846aap-29,
                                    -0x1.27e4f9eed5802p-22, 0x1.a01a019f2e74fp-16,
                                    -0x1.6c16c16c168dcp-10, 0x1.5555555555555p-5};
static const scalar ATAN_SERIES[] = {
    -0x1.334e7194d92abp-6, 0x1.3e888dc219519p-5, -0x1.9f9937e1f9facp-5, 0x1.dfb495360adcp-5,
    -0x1.10f790ac5e9ep-4,  0x1.3b122d814df31p-4, -0x1.745d08d23b5d3p-4, 0x1.c71c71764b81bp-4,
    -0x1.249249241dfd2p-3, 0x1.999999999916bp-3, -0x1.5555555555555p-2};
static const scalar ERF_SERIES[] = {
    0x1.05ffd737fb32ep-34, -0x1.389d4f2641625p-30, 0x1.f7b4bf3b13964p-27, -0x1.5f1ecb6f0764cp-23,
    0x1.b9df224ca4b97p-20, -0x1.f4d1e3183f7aep-17, 0x1.f9a321d5b8e1ep-14, -0x1.c02db3dac435fp-11,
    0x1.565bcd0dbaa38p-8,  -0x1.b82ce31284ep-6,    0x1.ce2f21a042b3p-4,   -0x1.812746b0379e6p-2,
    0x1.06eba8214db69p-3};
static const scalar TAIL_SERIES[] = {
    -0x1.27d09cdb8ab3cp-32, -0x1.79b7299482a66p-30, -0x1.c44a8a96afb08p-31, 0x1.23b492a257e71p-27,
    0x1.25b676071a9fbp-26,  -0x1.96be7ba65fdf6p-26, -0x1.ddd5e9dbd62aap-24, 0x1.5d9b80e79693p-28,
    0x1.28c14309bea5dp-21,  0x1.aff2e829d1fb2p-22,  -0x1.5ec7826162312p-19, -0x1.cc8b3aa38ebcep-19,
    0x1.c9402f0f1ee28p-17,  0x1.648343e709296p-16,  -0x1.707bb65ad4fb4p-14, -0x1.8c11ab7ae4335p-14,
    0x1.6c538315921dp-11,   -0x1.2b7f5e21dc7d5p-12, -0x1.47d5fc747c5bep-8,  0x1.25dd72060713p-6,
    -0x1.07c3c2582be6p-5,   0x1.d4969f10dfdbap-6,   0x1.cabd72a60f8e4p-7,   -0x1.8c18f2086e349p-4,
    -0x1.c9e159045ebecp-6};
static const scalar HALF_PI[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                 -0x1.f1976b7ed8fbcp-110};
static const scalar LN2[] = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
static const scalar LOG2_OF_E[] = {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56};
static const scalar LOG10_OF_E[] = {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57};
static const scalar TWO_THIRDS[] = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
static const scalar GELU_LINEAR[] = {0x1.9884533d43651p+0, -0x1.cbc0d30ebfd15p-54};
static const scalar GELU_CUBIC[] = {0x1.2444f2a4d8b4bp-4, -0x1.6c843a29d1c7p-61};

#endif

/* The bits of 2/pi, after a word of zeros for those before the point. */
static const uint64_t TWO_OVER_PI_BITS[] = {0,
                                            0xa2f9836e4e441529,
                                            0xfc2757d1f534ddc0,
                                            0xdb6295993c439041,
                                            0xfe5163abdebbc561,
                                            0xb7246e3a424dd2e0,
                                            0x06492eea09d1921c,
                                            0xfe1deb1cb129a73e,
                                            0xe88235f52ebb4484,
                                            0xe99c7026b45f7e41,
                                            0x3991d639835339f4,
                                            0x9c845f8bbdf9283b,
                                            0x1ff897ffde05980f,
                                            0xef2f118b5a0a6d1f,
                                            0x6d367ecf27cb09b7,
                                            0x4f463f669e5fea2d,
                                            0x7527bac7ebe5f17b,
                                            0x3d0739f78a5292ea,
                                            0x6bfb5fb11f8d5d08,
                                            0x56033046fc7b6bab};
