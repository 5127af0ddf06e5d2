#pragma once

typedef __m256i x86_vector;
#define X86(intrinsic) _mm256_##intrinsic
#include "cpu/simd/int8/x86.h"
