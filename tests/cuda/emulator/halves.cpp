/* Both half types have a sign, 15 - F bits of exponent and F bits of fraction. */
#include <algorithm>
#include <cmath>

#include "cuda_fp16.h"

template <int FRACTION_BITS> constexpr int BIAS = (1 << (14 - FRACTION_BITS)) - 1;
template <int FRACTION_BITS>
constexpr int INFINITE = (2 * BIAS<FRACTION_BITS> + 1) << FRACTION_BITS;

/* A carry out of the fraction lands in the exponent, as it should. */
template <int F> Half<F> Half<F>::nearest(double x) {
    if (std::isnan(x)) return {0x7FFF};
    const double size = std::min(std::abs(x), 0x1p128);
    const int exponent = std::max(size ? std::ilogb(size) : -BIAS<F>, 1 - BIAS<F>);
    const int bits = ((exponent + BIAS<F> - 1) << F) + std::lrint(std::ldexp(size, F - exponent));
    return {uint16_t(std::signbit(x) << 15 | std::min(bits, INFINITE<F>))};
}

template <int F> float Half<F>::value() const {
    const int size = bits & 0x7FFF, exponent = std::max(size >> F, 1);
    const float finite = std::ldexp(float(size - ((exponent - 1) << F)), exponent - BIAS<F> - F);
    if (size > INFINITE<F>) return NAN; /* with no sign, as on hardware */
    const float magnitude = size < INFINITE<F> ? finite : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

template struct Half<10>;
template struct Half<7>;
