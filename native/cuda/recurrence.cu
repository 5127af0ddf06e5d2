/* The ops that carry a state from token to token. A thread takes one column of one head through a
 * sequence, with the column's state in shared memory. Each step rounds as the CPU's vector builds
 * do. */
#include "cuda/elements.cuh"

/* An operand of floats, as (tokens, heads, columns). */
struct Floats {
    char *data;
    int64_t token, head, column;
    ndv_dtype dtype;

    Floats() = default;
    Floats(const ndv_tensor &x, int64_t head_stride)
        : data(x.data), token(x.strides[0]), head(head_stride), column(x.strides[x.rank - 1]),
          dtype(x.dtype) {}

    DEVICE char *at(int64_t t, int64_t h, int64_t c) const {
        return data + t * token + h * head + c * column;
    }
    template <class Scalar> DEVICE Scalar get(int64_t t, int64_t h, int64_t c) const {
        return with_stored_type<Scalar>(
            dtype, [&](auto item) { return Scalar(widen(*(const decltype(item) *)at(t, h, c))); });
    }
    template <class Scalar> DEVICE void put(int64_t t, int64_t h, int64_t c, Scalar x) const {
        with_stored_type<Scalar>(
            dtype, [&](auto item) { *(decltype(item) *)at(t, h, c) = narrow<decltype(item)>(x); });
    }
};

/* An optional vector of indices. */
struct Entries {
    Indices indices;
    int64_t stride;

    Entries() = default;
    Entries(const ndv_instruction *in, const ndv_tensor *x, const ndv_queue *queue)
        : indices(x ? Indices(in, int(x - in->operands), queue) : Indices{}),
          stride(x ? x->strides[0] : 0) {}

    /* Gives `absent` if there is no such operand, and `stray` for an entry out of bounds. */
    DEVICE int64_t get(int64_t at, int64_t absent, int64_t stray) const {
        int64_t value;
        return !indices.data ? absent : indices.read(at * stride, value) ? value : stray;
    }
};

struct Recurrence {
    Floats out, state, inputs[NDV_DELTA_INPUTS];
    Entries cu_seqlens, start_slots, save_slots;
    int64_t sequences, tokens, heads, columns, heads_per_key, state_row;
    int depth;
    bool has_state;
};

/* One thread's state. Neighbouring threads' entries are neighbours, and so in different banks. */
template <class Scalar> struct Column {
    int64_t head, index;
    DEVICE Scalar &operator[](int i) const {
        return shared<Scalar>()[i * blockDim.x + threadIdx.x];
    }
};

template <class Scalar>
DEVICE Scalar apply_delta_rule(const Recurrence &r, Column<Scalar> state, int64_t t) {
    const Floats *x = r.inputs;
    const int64_t h = state.head, key_head = h / r.heads_per_key;
    const Scalar decay = x[NDV_DELTA_DECAY].get<Scalar>(t, h, 0);
    Scalar recalled = 0, result = 0;
    for (int i = 0; i < r.depth; i++)
        recalled = fma(x[NDV_DELTA_K].get<Scalar>(t, key_head, i), state[i], recalled);
    const Scalar delta = x[NDV_DELTA_BETA].get<Scalar>(t, h, 0) *
                         (x[NDV_DELTA_V].get<Scalar>(t, h, state.index) - decay * recalled);
    for (int i = 0; i < r.depth; i++) {
        state[i] = fma(x[NDV_DELTA_K].get<Scalar>(t, key_head, i), delta, decay * state[i]);
        result = fma(x[NDV_DELTA_Q].get<Scalar>(t, key_head, i), state[i], result);
    }
    return result;
}

template <class Scalar>
DEVICE Scalar convolve(const Recurrence &r, Column<Scalar> state, int64_t t) {
    const Scalar newest = r.inputs[NDV_CAUSAL_X].get<Scalar>(t, 0, state.index);
    Scalar sum = 0;
    for (int tap = 0; tap <= r.depth; tap++) {
        const Scalar x = tap < r.depth ? state[tap] : newest;
        sum = fma(r.inputs[NDV_CAUSAL_WEIGHT].get<Scalar>(state.index, 0, tap), x, sum);
        if (tap > 0) state[tap - 1] = x;
    }
    return sum;
}

/* The padding after the last sequence counts as one more. A bad edge ends the tokens, and a bad
 * slot counts as none. */
template <class Scalar, bool IS_DELTA>
__global__ void recur(GRID_CONSTANT Recurrence r, int64_t items) {
    FOR_EACH_ITEM (item, items) {
        const Column<Scalar> state = {item / r.columns % r.heads, item % r.columns};
        const int64_t sequence = item / r.columns / r.heads;
        const int64_t first = r.cu_seqlens.get(sequence, sequence ? r.tokens : 0, r.tokens);
        if (sequence == r.sequences) {
            for (int64_t t = first; t < r.tokens; t++)
                r.out.put(t, state.head, state.index, Scalar(0));
            continue;
        }
        const int64_t end = r.cu_seqlens.get(sequence + 1, r.tokens, r.tokens);
        if (first >= end) continue;

        auto stored = [&](int64_t slot, int i) -> Scalar & {
            return *(Scalar *)(r.state.at(slot, state.head, state.index) + i * r.state_row);
        };
        const int64_t own = r.has_state ? sequence : int64_t(NDV_NO_SLOT);
        const int64_t start = r.start_slots.get(sequence, own, NDV_NO_SLOT);
        for (int i = 0; i < r.depth; i++) state[i] = start == NDV_NO_SLOT ? 0 : stored(start, i);
        for (int64_t t = first; t < end; t++) {
            r.out.put(t, state.head, state.index,
                      IS_DELTA ? apply_delta_rule(r, state, t) : convolve(r, state, t));
            const int64_t usual = t == end - 1 ? own : int64_t(NDV_NO_SLOT);
            const int64_t slot = r.save_slots.get(t, usual, NDV_NO_SLOT);
            for (int i = 0; slot != NDV_NO_SLOT && i < r.depth; i++) stored(slot, i) = state[i];
        }
    }
}

template <class Scalar, bool IS_DELTA>
static int launch_as(const Recurrence &r, const ndv_queue *queue) {
    const int64_t items = (r.sequences + 1) * r.heads * r.columns;
    const int64_t column_bytes = max64(r.depth, 1) * sizeof(Scalar);
    const int threads = int(min64(2 * WARP, MOST_SHARED_BYTES / column_bytes));
    const Grid grid = {ceil_div(items, threads), threads, size_t(threads * column_bytes)};
    return launch(queue, grid, recur<Scalar, IS_DELTA>, r, items);
}

template <bool IS_DELTA> static int run(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_recurrence call = ndv_describe_recurrence(in);
    auto floats = [&](const ndv_tensor &x) { return Floats(x, ndv_head_stride(&call, &x)); };
    Recurrence r = {floats(*call.out)};
    for (int i = 0; i < (IS_DELTA ? int(NDV_DELTA_INPUTS) : int(NDV_CAUSAL_INPUTS)); i++)
        r.inputs[i] = floats(call.inputs[i]);
    if ((r.has_state = call.state))
        r.state = floats(*call.state), r.state_row = call.state->strides[call.state->rank - 2];
    r.cu_seqlens = Entries(in, call.cu_seqlens, queue);
    r.start_slots = Entries(in, call.start_slots, queue);
    r.save_slots = Entries(in, call.save_slots, queue);
    r.sequences = call.sequences, r.tokens = call.tokens, r.depth = int(call.depth);
    r.heads = call.heads, r.columns = call.columns;
    r.heads_per_key = IS_DELTA ? call.heads / call.inputs[NDV_DELTA_K].shape[1] : 1;
    return call.out->dtype == NDV_FLOAT64 ? launch_as<double, IS_DELTA>(r, queue)
                                          : launch_as<float, IS_DELTA>(r, queue);
}

int ndv_gpu_delta_rule(const ndv_instruction *in, const ndv_queue *queue) {
    return run<true>(in, queue);
}

int ndv_gpu_causal_conv(const ndv_instruction *in, const ndv_queue *queue) {
    return run<false>(in, queue);
}
