/* Element types, and loading and storing several neighbouring elements at once.
 *
 * In templates, T is a type as it is stored, and Scalar is the type that arithmetic on it is done
 * in. widen() goes from the first to the second, and narrow() back. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "cuda/launch.cuh"

using f16 = __half;
using bf16 = __nv_bfloat16;

/* A byte of a mask, which is true if it is anything but zero. */
struct Bool {
    uint8_t byte;
};

DEVICE float widen(f16 x) { return __half2float(x); }
DEVICE float widen(bf16 x) { return __bfloat162float(x); }
DEVICE int32_t widen(Bool x) { return x.byte != 0; }
template <class T> DEVICE T widen(T x) { return x; }

/* What arithmetic on a T is done in. */
template <class T> struct Widened : TypeIs<T> {};
template <> struct Widened<f16> : TypeIs<float> {};
template <> struct Widened<bf16> : TypeIs<float> {};
template <> struct Widened<Bool> : TypeIs<int32_t> {};
template <class T> using Wide = typename Widened<T>::type;
template <class T> constexpr bool is_float = std::is_floating_point_v<Wide<T>>;

/* A double has 53 bits, so converting a large integer rounds it, and a second rounding to bfloat16
 * could then go the wrong way at a tie. Folding the 11 lowest bits into the next one (rounding to
 * odd) makes the conversion exact, and still tells a tie from a value beside it. */
template <class T> DEVICE double to_double_odd(T x) {
    if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        constexpr T LOW_BITS = 0x7ff;
        if (fabs(double(x)) >= 0x1p53) x = (x & ~LOW_BITS) | (x & LOW_BITS ? LOW_BITS + 1 : 0);
    }
    return double(x);
}

/* Rounds once. Integers wrap; a float saturates as an integer, and NaN gives 0. */
template <class To, class From> DEVICE To narrow(From x) {
    constexpr bool from_float32 = std::is_same_v<From, float>;
    if constexpr (std::is_same_v<To, f16>) {
        return from_float32 ? __float2half(float(x)) : __double2half(double(x));
    } else if constexpr (std::is_same_v<To, bf16>) {
        return from_float32 ? __float2bfloat16(float(x)) : __double2bfloat16(to_double_odd(x));
    } else if constexpr (std::is_same_v<To, Bool>) {
        return {x != 0};
    } else if constexpr (is_float<From> && !is_float<To>) {
        constexpr To most = To(UINT64_MAX >> (64 - 8 * sizeof(To) + std::is_signed_v<To>));
        constexpr To least = To(~most);
        return x >= From(most) ? most : x > From(least) ? To(x) : x == x ? least : To(0);
    } else {
        return To(x);
    }
}

/* Reads the bytes of `x` as another type, padded with zeros if that is larger. It is a union
 * because nvcc compiles memcpy to moves of single bytes. */
template <class To, class From> HOST_DEVICE To same_bits(From x) {
    union {
        To to;
        From from;
    } both = {To{}};
    both.from = x;
    return both.to;
}

/* Each with_..._type function turns a dtype into a type: it calls `f`, a generic lambda, with a
 * value of that type. */
#define ON_DTYPE(dtype_, T)                                                                        \
    if (dtype == dtype_) return f(T{})

template <class F> int with_float_type(ndv_dtype dtype, F f) {
    ON_DTYPE(NDV_FLOAT16, f16);
    ON_DTYPE(NDV_BFLOAT16, bf16);
    ON_DTYPE(NDV_FLOAT64, double);
    return f(float{});
}

template <class F> int with_number_type(ndv_dtype dtype, F f) {
    ON_DTYPE(NDV_INT32, int32_t);
    ON_DTYPE(NDV_INT64, int64_t);
    return with_float_type(dtype, f);
}

template <class F> int with_any_type(ndv_dtype dtype, F f) {
    ON_DTYPE(NDV_BOOL, Bool);
    ON_DTYPE(NDV_INT8, int8_t);
    ON_DTYPE(NDV_INT16, int16_t);
    ON_DTYPE(NDV_UINT8, uint8_t);
    ON_DTYPE(NDV_UINT16, uint16_t);
    ON_DTYPE(NDV_UINT32, uint32_t);
    ON_DTYPE(NDV_UINT64, uint64_t);
    return with_number_type(dtype, f);
}

template <class F> DEVICE auto with_integer_type(ndv_dtype dtype, F f) {
    ON_DTYPE(NDV_INT64, int64_t);
    ON_DTYPE(NDV_INT32, int32_t);
    ON_DTYPE(NDV_UINT64, uint64_t);
    ON_DTYPE(NDV_UINT32, uint32_t);
    ON_DTYPE(NDV_INT16, int16_t);
    ON_DTYPE(NDV_UINT16, uint16_t);
    ON_DTYPE(NDV_INT8, int8_t);
    return f(uint8_t{});
}

/* For the dtypes that are computed on as `Scalar`. */
template <class Scalar, class F> DEVICE auto with_stored_type(ndv_dtype dtype, F f) {
    if constexpr (std::is_same_v<Scalar, float>) {
        ON_DTYPE(NDV_FLOAT16, f16);
        ON_DTYPE(NDV_BFLOAT16, bf16);
    }
    return f(Scalar{});
}

/* N neighbouring elements, aligned so that they load with one instruction. */
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vec {
    T items[N];
    DEVICE T &operator[](int i) { return items[i]; }
    DEVICE const T &operator[](int i) const { return items[i]; }
};

/* The elements in one 128-bit access. Bytes get only 8, as each needs a register once widened. */
template <class T> constexpr int VEC_LENGTH = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

/* Where a Vec is in a strided operand: `count` elements exist from `data` on, `step` bytes apart.
 * The count may exceed a Vec's length, and is zero or less past the end. */
struct Run {
    char *data;
    int64_t step;
    int count;

    /* Whether one aligned access reads or writes all N. */
    template <class T, int N> DEVICE bool is_vec() const {
        return count >= N && step == sizeof(T) && uintptr_t(data) % alignof(Vec<T, N>) == 0;
    }
};

/* Clamps a 64-bit count to between 0 and `most`, so that the rest of a kernel can use an int. */
DEVICE int at_most(int64_t left, int most) {
    return int(greater<int64_t>(lesser<int64_t>(left, most), 0));
}

/* Copying whole words keeps the compiler from splitting a vec of small elements. */
template <int BYTES> struct Access : TypeIs<Vec<uint4, BYTES / 16>> {};
template <> struct Access<8> : TypeIs<uint2> {};
template <> struct Access<4> : TypeIs<uint32_t> {};
template <> struct Access<2> : TypeIs<uint16_t> {};

template <class T, int N> using Bits = typename Access<N * sizeof(T)>::type;

/* Loads a Vec, with `padding` past the end of the run. It gives raw words, since splitting them
 * into elements would wait for this load before the caller could issue the next. */
template <class T, int N> DEVICE Bits<T, N> load_bits(Run from, T padding = {}) {
    if (from.is_vec<T, N>()) return *(const Bits<T, N> *)from.data;
    Vec<T, N> vec;
    UNROLL for (int i = 0; i < N; i++) {
        vec[i] = padding;
        if (i < from.count) vec[i] = *(const T *)(from.data + i * from.step);
    }
    return same_bits<Bits<T, N>>(vec);
}

template <class T, int N> DEVICE void store(Run to, const Vec<T, N> &vec) {
    if (to.is_vec<T, N>()) {
        *(Bits<T, N> *)to.data = same_bits<Bits<T, N>>(vec);
        return;
    }
    UNROLL for (int i = 0; i < N; i++) {
        if (i < to.count) *(T *)(to.data + i * to.step) = vec[i];
    }
}

template <class To, class From, int N> DEVICE Vec<To, N> convert(const Vec<From, N> &from) {
    Vec<To, N> to;
    UNROLL for (int i = 0; i < N; i++) to[i] = narrow<To>(widen(from[i]));
    return to;
}

template <class Scalar> DEVICE bool is_half(ndv_dtype dtype) {
    return std::is_same_v<Scalar, float> && dtype != NDV_FLOAT32;
}

/* The two steps of load_as, for a caller with other loads to issue in between. */
template <class Scalar, int N> DEVICE Vec<Scalar, N> load_raw(ndv_dtype dtype, Run from) {
    return is_half<Scalar>(dtype) ? same_bits<Vec<Scalar, N>>(load_bits<uint16_t, N>(from))
                                  : same_bits<Vec<Scalar, N>>(load_bits<Scalar, N>(from));
}

template <class Scalar, int N>
DEVICE Vec<Scalar, N> widen_raw(ndv_dtype dtype, Vec<Scalar, N> raw) {
    return with_stored_type<Scalar>(dtype, [&](auto stored) {
        return convert<Scalar>(same_bits<Vec<decltype(stored), N>>(raw));
    });
}

/* Loads elements whose dtype is known only at run time: Scalar itself, or for float a half type. */
template <class Scalar, int N> DEVICE Vec<Scalar, N> load_as(ndv_dtype dtype, Run from) {
    return widen_raw(dtype, load_raw<Scalar, N>(dtype, from));
}

template <class Scalar, int N>
DEVICE void store_as(ndv_dtype dtype, Run to, const Vec<Scalar, N> &x) {
    with_stored_type<Scalar>(dtype, [&](auto stored) { store(to, convert<decltype(stored)>(x)); });
}

/* An operand of indices, positions or lengths. */
struct Indices {
    const char *data;
    ndv_dtype dtype;
    ndv_bounds bounds;
    ndv_fault *fault;

    Indices() = default;
    Indices(const ndv_instruction *in, int operand, const ndv_queue *queue)
        : data(in->operands[operand].data), dtype(in->operands[operand].dtype), bounds(),
          fault(queue->fault) {
        ndv_index_bounds(in, operand, &bounds);
    }

    DEVICE int64_t unchecked(int64_t offset) const {
        return with_integer_type(dtype,
                                 [&](auto t) { return int64_t(*(decltype(t) *)(data + offset)); });
    }

    /* Gives false, and notes the fault for the host, if the value is out of bounds. */
    DEVICE bool read(int64_t offset, int64_t &value) const {
        value = unchecked(offset);
        bool is_unsigned = dtype == NDV_UINT64; /* its upper half reads as negative */
        if (value >= (is_unsigned ? 0 : bounds.least) && value < bounds.end) return true;
        fault->value = value, fault->is_unsigned = is_unsigned;
        fault->least = bounds.least, fault->end = bounds.end;
        __threadfence_system();
        fault->raised = true;
        return false;
    }
};

/* A sort key: an unsigned integer that orders as its value does, with -0 below 0 and NaN greatest.
 */
template <class T> using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class Scalar> DEVICE Key<Scalar> key_of(Scalar x) {
    constexpr Key<Scalar> top = Key<Scalar>(1) << (8 * sizeof(Key<Scalar>) - 1);
    if constexpr (is_float<Scalar>) {
        const Key<Scalar> bits = same_bits<Key<Scalar>>(x);
        return x != x ? ~Key<Scalar>(0) : bits & top ? ~bits : bits | top;
    } else {
        return Key<Scalar>(x) ^ (std::is_signed_v<Scalar> ? top : 0);
    }
}

/* The key of an element, if -0 is to tie with 0. */
template <class T> DEVICE Key<Wide<T>> tying_key_of(T element) {
    const Wide<T> x = widen(element);
    return key_of(x == 0 ? Wide<T>(0) : x);
}
