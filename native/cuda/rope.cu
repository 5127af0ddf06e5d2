/* Rotary position embedding. Sines and cosines cost far more than the rotation, and all heads of a
 * token share them. So a thread finds the angles of a few pairs of one token, and then turns those
 * pairs in many heads. Each step rounds as the CPU's vector builds do. */
#include "core/sine_constants.h"
#include "cuda/elements.cuh"

enum { OUT = NDV_ROPE_OUT, X = NDV_ROPE_X, POSITIONS = NDV_ROPE_POSITIONS };
constexpr int MOST_HEADS_PER_THREAD = 16;

struct Table {
    const char *data;
    int64_t row, col;
};

struct Rotation {
    char *data[2];
    int64_t steps[3]; /* along each operand's last axis */
    int64_t pairs, heads_per_thread;
    bool has_tables, is_bounded;
    double scale;
    Indices positions;
    Table sin, cos; /* without tables, `sin` is one row of frequencies */
    LoopNest<3> tokens;
    LoopNest<2> heads; /* whatever axes the positions do not vary along */
    Int64Array<2 * 64> sections;
};

template <class Scalar> struct Angle {
    Scalar sin, cos;
};

/* Horner's rule, from the highest power down. */
template <class Scalar, class... Rest>
DEVICE Scalar polynomial(Scalar x, Scalar sum, Rest... coefficients) {
    return ((sum = fma(sum, x, coefficients)), ...);
}

/* The steps of cpu/kernels/trigonometry.h: x less the nearest multiple of pi/2 goes into the two
 * series, and that multiple then swaps and negates them. A farther x is left to CUDA. */
template <class Scalar> DEVICE Angle<Scalar> sin_cos(double x) {
    if (!(fabs(x) <= NDV_NEAR_ANGLES_F64)) {
        double sin, cos;
        sincos(x, &sin, &cos);
        return {Scalar(sin), Scalar(cos)};
    }
    constexpr bool WIDE = std::is_same_v<Scalar, double>;
    constexpr double HALF_PI[] = {NDV_HALF_PI_F64};
    constexpr double ROUNDER = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    const double rounded = fma(x, 1 / HALF_PI[0], ROUNDER);
    UNROLL for (int i = 0; i < (WIDE ? 3 : 2); i++) x = fma(rounded - ROUNDER, -HALF_PI[i], x);

    const Scalar r = Scalar(x), z = r * r;
    Angle<Scalar> series;
    if constexpr (WIDE)
        series = {polynomial(z, NDV_SIN_SERIES_F64), polynomial(z, NDV_COS_SERIES_F64)};
    else
        series = {polynomial(z, NDV_SIN_SERIES_F32), polynomial(z, NDV_COS_SERIES_F32)};
    Angle<Scalar> near = {fma(r * z, series.sin, r),
                          polynomial(z, series.cos, Scalar(-0.5), Scalar(1))};

    const uint64_t quadrant = same_bits<uint64_t>(rounded);
    if (quadrant & 1) near = {near.cos, -near.sin};
    return quadrant & 2 ? Angle<Scalar>{-near.sin, -near.cos} : near;
}

/* A position out of bounds gives NaN. */
template <class Scalar>
__device__ __noinline__ Angle<Scalar> angle_of(const Rotation &r, int64_t token, int64_t pair) {
    const ndv_section *section = (const ndv_section *)r.sections.data();
    int64_t column = pair, position;
    for (; column >= section->pairs; section++) column -= section->pairs;
    const int64_t offset = token + section->axis * r.steps[POSITIONS];

    if (r.is_bounded && !r.positions.read(offset, position)) return {NAN, NAN};
    if (r.has_tables) {
        auto entry = [&](Table t) {
            return *(const Scalar *)(t.data + position * t.row + column * t.col);
        };
        return {entry(r.sin), entry(r.cos)};
    }
    position = r.positions.unchecked(offset);
    const double where = r.positions.dtype == NDV_UINT64 ? double(uint64_t(position)) : position;
    const auto angle = sin_cos<Scalar>(where * *(const double *)(r.sin.data + pair * r.sin.col));
    return {angle.sin * Scalar(r.scale), angle.cos * Scalar(r.scale)};
}

template <class T, bool HALF>
__global__ void __launch_bounds__(BLOCK, 2)
    rotate(GRID_CONSTANT Rotation r, uint64_t vecs, int64_t items) {
    using Scalar = Wide<T>;
    constexpr int N = VEC_LENGTH<T>;
    FOR_EACH_ITEM (item, items) {
        const int64_t pair = item % vecs * N, token = item / vecs % uint64_t(r.tokens.volume);
        const int64_t first_head = item / (vecs * r.tokens.volume) * r.heads_per_thread;
        const auto start = r.tokens.offsets(token);
        const int pairs = at_most(r.pairs - pair, N);
        Angle<Scalar> angles[N] = {};
        UNROLL for (int i = 0; i < N; i++) {
            if (i < pairs) angles[i] = angle_of<Scalar>(r, start[POSITIONS], pair + i);
        }

        /* The pairs fill two Vecs. For N = 4, pairs 0 to 3 are channels 0-3 and 4-7 if they are
         * adjacent, and channels 0-3 and 64-67 if a head of 128 is split in halves. */
        const int64_t channels[] = {HALF ? pair : 2 * pair, HALF ? pair + r.pairs : 2 * pair + N};
        const int counts[] = {HALF ? pairs : 2 * pairs, HALF ? pairs : 2 * pairs - N};
        const int64_t end = lesser(first_head + r.heads_per_thread, r.heads.volume);
        for (int64_t head = first_head; head < end; head++) {
            const auto at = r.heads.offsets(head);
            auto run = [&](int operand, int vec) {
                char *line = r.data[operand] + start[operand] + at[operand];
                return Run{line + channels[vec] * r.steps[operand], r.steps[operand], counts[vec]};
            };
            const Bits<T, N> bits[] = {load_bits<T, N>(run(X, 0)), load_bits<T, N>(run(X, 1))};
            Vec<Scalar, N> x[] = {convert<Scalar>(same_bits<Vec<T, N>>(bits[0])),
                                  convert<Scalar>(same_bits<Vec<T, N>>(bits[1]))};
            UNROLL for (int i = 0; i < N; i++) {
                Scalar &a = HALF ? x[0][i] : x[2 * i / N][2 * i % N];
                Scalar &b = HALF ? x[1][i] : x[2 * i / N][2 * i % N + 1];
                const Scalar turned = fma(a, angles[i].cos, -(b * angles[i].sin));
                b = fma(b, angles[i].cos, a * angles[i].sin), a = turned;
            }
            UNROLL for (int vec = 0; vec < 2; vec++) store(run(OUT, vec), convert<T>(x[vec]));
        }
    }
}

/* Copies the channels past the last pair. */
static int copy_unturned(const ndv_instruction *in, int64_t turned, const ndv_queue *queue) {
    ndv_tensor sides[] = {in->operands[OUT], in->operands[X]};
    const int last = sides->rank - 1;
    int64_t shape[NDV_MAX_RANK];
    memcpy(shape, sides->shape, sides->rank * sizeof *shape);
    if ((shape[last] -= turned) == 0) return NDV_OK;
    for (ndv_tensor &side : sides) side.shape = shape, side.data += turned * side.strides[last];
    const ndv_instruction copy = {NDV_OP_COPY, 1, 2, sides};
    return ndv_gpu_copy(&copy, queue);
}

int ndv_gpu_rope(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_rope_attributes *rope = (const ndv_rope_attributes *)in->attributes;
    const ndv_tensor *operands = in->operands, *angles = &operands[NDV_ROPE_SIN];
    const int last = operands->rank - 1;
    Rotation r = {{operands[OUT].data, operands[X].data}};
    for (int i = 0; i < 3; i++) r.steps[i] = operands[i].strides[last];
    for (int64_t s = 0; s < ndv_section_count(in); s++) r.pairs += rope->sections[s].pairs;
    r.has_tables = ndv_rope_has_tables(in), r.scale = rope->scale;
    r.is_bounded = r.has_tables || rope->length > 0;
    r.positions = Indices(in, POSITIONS, queue);
    r.sin = {angles->data, angles->strides[0], angles->strides[angles->rank - 1]};
    if (r.has_tables) r.cos = {angles[1].data, angles[1].strides[0], angles[1].strides[1]};

    uint64_t shared_axes = 0;
    for (int axis = 0; axis < last; axis++)
        shared_axes |= uint64_t(operands[POSITIONS].strides[axis] == 0) << axis;
    r.tokens = LoopNest<3>(operands, 3, shared_axes | axes_from(last));
    r.heads = LoopNest<2>(operands, 2, ~shared_axes);
    Scratch<int64_t> room(queue);
    NDV_TRY(r.sections.set((const int64_t *)rope->sections,
                           ndv_section_count(in) * NDV_WORDS(ndv_section), room, queue));

    NDV_TRY(copy_unturned(in, 2 * r.pairs, queue));
    return with_float_type(operands[X].dtype, [&](auto item) {
        using T = decltype(item);
        const int64_t vecs = ceil_div(r.pairs, VEC_LENGTH<T>), per_head = vecs * r.tokens.volume;
        auto kernel = rope->pairing == NDV_PAIRS_HALF ? rotate<T, true> : rotate<T, false>;
        const int64_t groups = parts_to_fill(queue, thread_per_item(per_head), kernel);
        r.heads_per_thread = min64(ceil_div(r.heads.volume, groups), MOST_HEADS_PER_THREAD);
        const int64_t items = per_head * ceil_div(r.heads.volume, r.heads_per_thread);
        return launch(queue, thread_per_item(items), kernel, r, uint64_t(vecs), items);
    });
}
