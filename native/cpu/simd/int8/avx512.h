#pragma once

typedef __m512i x86_vector;
#define X86(intrinsic) _mm512_##intrinsic
#include "cpu/simd/int8/x86.h"
