/* What the kernels of attention share. All use an online softmax.
 *
 * The query heads that share a head of keys and values are computed together, so that those are
 * read once for all of them. A row is one query of one such head. A block takes a tile of rows of
 * one sequence through its keys, and keeps a running maximum and sum for each row. When tiles are
 * few, as in decoding, the keys are cut into parts, which a second launch joins. A task is one part
 * of one tile's keys. */
#pragma once

#include "cuda/attention_sequences.cuh"
#include "cuda/thread_group.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int KEYS = WARP; /* that a warp takes at a time: each lane scores one */

/* A lane keeps one vec of each row's output, so a tile has this many columns. */
template <class Scalar> constexpr int TILE_WIDTH = WARP * VEC_LENGTH<Scalar>;

/* The weight of an excluded key. A weight of 0 would let a NaN among its values through. */
constexpr int EXCLUDED = -1;

/* An operand's last three axes. */
struct Matrices {
    char *data;             /* null for an absent mask */
    int64_t head, row, col; /* strides */
    ndv_dtype dtype;
};

struct Attention {
    Matrices operands[MASK + 1];
    Matrices sinks; /* with only a stride of heads */
    Sequences sequences;
    uint64_t kv_heads, group; /* the group is the query heads for each head of keys */
    int64_t dim, value_dim;
    int tile_rows,
        round_keys; /* the kernel's: a block's rows, and the keys that it takes at once */
    uint64_t column_tiles, parts;
    int64_t left, right; /* the window */

    /* The scale is score_scale * 2^query_exponent. Scaling the queries by a power of two is exact,
     * and keeps a dot product from overflowing where its score would not. */
    double score_scale, softcap;
    int query_exponent;
};

/* What a lane knows of one row, over some of the keys. */
template <class Scalar> struct Partial {
    Vec<Scalar, VEC_LENGTH<Scalar>> values = {};
    Scalar max = -INFINITY, sum = 0;

    /* Moves to a greater maximum, and gives what to subtract from scores. */
    DEVICE Scalar raise_to(Scalar greater_max) {
        const Scalar base = greater_max == -INFINITY ? 0 : greater_max, factor = exp(max - base);
        UNROLL for (Scalar &value : values.items) value *= factor;
        max = greater_max, sum *= factor;
        return base;
    }

    /* `weight` may be EXCLUDED. */
    template <int N> DEVICE void add(Scalar weight, const Vec<Scalar, N> &value) {
        if (weight == EXCLUDED) return;
        UNROLL for (int i = 0; i < N; i++) values[i] = multiply_add(weight, value[i], values[i]);
    }

    DEVICE void merge(Partial other) {
        const Scalar greater_max = fmax(max, other.max);
        raise_to(greater_max), other.raise_to(greater_max);
        sum += other.sum;
        add(1, other.values);
    }
};

/* A tile's keys, cut into parts. The last parts may be empty. */
struct Parts {
    KeyRange all;
    int64_t share;

    DEVICE KeyRange operator[](int64_t part) const {
        return {all.begin + part * share, lesser(all.begin + (part + 1) * share, all.end)};
    }
};

/* The rows and columns of the output that a block computes. */
struct Assignment {
    const Attention &job;
    Sequence sequence;
    int64_t kv_head, first_column;
    uint64_t first_row, rows; /* the tile's first, and how many the sequence has */

    DEVICE Assignment(const Attention &job, uint64_t tile, int width) : job(job) {
        first_column = tile % job.column_tiles * width, tile /= job.column_tiles;
        kv_head = tile % job.kv_heads, tile /= job.kv_heads;
        sequence =
            job.sequences.read(job.sequences.owner_of(tile, job.group, job.tile_rows, first_row));
        rows = sequence.queries * job.group;
    }

    /* Of q, the mask or the output. */
    DEVICE Run at_row(int operand, uint64_t row, int64_t column, int64_t columns) const {
        const Matrices &x = job.operands[operand];
        const int64_t query = row / job.group;
        const int64_t head = kv_head * job.group + (row - query * job.group);
        const int64_t place = operand == MASK ? query : sequence.first_query + query;
        return {x.data + sequence.offsets[operand] + head * x.head + place * x.row + column * x.col,
                x.col, row < rows ? at_most(columns - column, WARP) : 0};
    }

    /* The keys in a row's window. Rows past the sequence's end are taken as its last. */
    DEVICE KeyRange seen_by(uint64_t row) const {
        const int64_t later_queries = (rows - 1 - lesser(row, rows - 1)) / job.group;
        const int64_t position = sequence.keys - 1 - later_queries;
        return {greater<int64_t>(position - job.left, 0),
                greater<int64_t>(lesser(position + job.right + 1, sequence.keys), 0)};
    }

    /* The keys that the tile's rows see. Each part starts on a group of a page. */
    DEVICE Parts parts() const {
        const int64_t begin = seen_by(first_row).begin / NDV_PAGE_MULTIPLE * NDV_PAGE_MULTIPLE;
        const int64_t end = seen_by(first_row + job.tile_rows - 1).end;
        const uint64_t round_of_all = job.parts * job.round_keys;
        const int64_t rounds = (end - begin + round_of_all - 1) / round_of_all;
        return {{begin, end}, rounds * job.round_keys};
    }

    /* This lane's first column of the values and the output. */
    template <class Scalar> DEVICE int64_t column() const {
        return first_column + threadIdx.x % WARP * VEC_LENGTH<Scalar>;
    }

    /* A row with no keys has a sum of 0, and gives zeros. */
    template <class Scalar> DEVICE void write(int64_t row, Partial<Scalar> total) const {
        if (const Matrices &sinks = job.sinks; sinks.data && total.sum != 0) {
            char *sink = sinks.data + (kv_head * job.group + row % job.group) * sinks.head;
            total.sum += exp(load_as<Scalar, 1>(sinks.dtype, {sink, 0, 1})[0] - total.max);
        }
        UNROLL for (Scalar &value : total.values.items) {
            value = total.sum == 0 ? 0 : value / total.sum;
        }
        const Run out = at_row(OUT, row, column<Scalar>(), job.value_dim);
        store_as(job.operands[OUT].dtype, out, total.values);
    }

    /* Leaves a task's result for one of the tile's rows: in the output, or for join_parts. */
    template <class Scalar>
    DEVICE void deliver(int64_t task, int row, Partial<Scalar> result,
                        Partial<Scalar> *parts) const {
        if (first_row + row >= rows) return;
        if (parts)
            parts[(task * job.tile_rows + row) * WARP + threadIdx.x % WARP] = result;
        else
            write(first_row + row, result);
    }
};

/* The next KEYS rows of k or v, as two halves. Each half lies within one page. */
struct KeyRows {
    static_assert(KEYS == 2 * NDV_PAGE_MULTIPLE);
    const Matrices &x;
    char *first_half, *second_half; /* null if there is none, or its page does not exist */
    int count;

    DEVICE KeyRows(const Assignment &own, int operand, KeyRange keys)
        : x(own.job.operands[operand]), count(at_most(keys.end - keys.begin, KEYS)) {
        auto find = [&](int64_t key) -> char * {
            int64_t offset;
            if (key >= keys.end ||
                !own.job.sequences.find_key(own.sequence, operand, x.row, key, offset))
                return nullptr;
            return x.data + offset + own.kv_head * x.head;
        };
        first_half = find(keys.begin), second_half = find(keys.begin + NDV_PAGE_MULTIPLE);
    }

    DEVICE Run at(int key, int64_t column, int64_t columns) const {
        char *half = key < NDV_PAGE_MULTIPLE ? first_half : second_half;
        return {half + key % NDV_PAGE_MULTIPLE * x.row + column * x.col, x.col,
                half && key < count ? at_most(columns - column, WARP) : 0};
    }
};

/* What the mask adds to a score. */
template <class Scalar> __device__ __noinline__ Scalar bias_of(ndv_dtype dtype, Run entry) {
    if (dtype == NDV_BOOL) return *entry.data ? 0 : -INFINITY;
    return load_as<Scalar, 1>(dtype, entry)[0];
}

/* Not inlined, as tanh is long and is needed for each of a warp's rows. */
template <class Scalar> __device__ __noinline__ Scalar soft_cap(Scalar score, Scalar cap) {
    return cap * tanh(score / cap);
}

/* Turns this lane's dot product for a row into a weight, and takes it into the row's state. The
 * whole warp calls it, as it needs the maximum over the warp's keys. */
template <class Scalar>
DEVICE Scalar weigh(const Assignment &own, uint64_t row, int64_t key, Scalar dot,
                    Partial<Scalar> &partial) {
    const Attention &job = own.job;
    const KeyRange seen = own.seen_by(row);
    const bool visible = row < own.rows && key >= seen.begin && key < seen.end;
    Scalar bias = visible ? 0 : -INFINITY;
    if (visible && job.operands[MASK].data)
        bias = bias_of<Scalar>(job.operands[MASK].dtype, own.at_row(MASK, row, key, seen.end));
    const Scalar scale = Scalar(job.score_scale);
    Scalar score =
        job.softcap > 0 ? soft_cap(dot * scale, Scalar(job.softcap)) + bias : dot * scale + bias;
    if (bias == -INFINITY) score = bias;

    const Scalar base =
        partial.raise_to(fmax(partial.max, ThreadGroup{1, WARP}.reduce(score, Larger())));
    const Scalar weight = exp(score - base);
    partial.sum += weight; /* this lane's share of it */
    return bias == -INFINITY ? EXCLUDED : weight;
}

/* A kernel gets the number of tasks, and room for their results if there are several parts. */
template <class Scalar> struct AttentionKernel {
    void (*function)(Attention, int64_t, Partial<Scalar> *);
    int tile_rows, round_keys;
    size_t shared_bytes;
};

/* Whether k and v have one dtype, and each `length` elements of a row can be read with one load. */
inline bool has_rows_of_whole_vecs(const ndv_attention_call &call, int length) {
    auto is_whole = [&](const ndv_tensor &x) {
        const int last = x.rank - 1;
        uint64_t bits = uintptr_t(x.data) | x.shape[last] * x.item_size;
        for (int axis = 0; axis < last; axis++) bits |= x.shape[axis] > 1 ? x.strides[axis] : 0;
        return x.strides[last] == x.item_size && bits % (length * x.item_size) == 0;
    };
    const ndv_tensor &k = *call.operands[K], &v = *call.operands[V];
    return k.dtype == v.dtype && is_whole(k) && is_whole(v);
}

/* attention_halves.cu */
bool suits_halves_kernel(const ndv_attention_call &call, const Attention &job,
                         const ndv_queue *queue);
AttentionKernel<float> halves_kernel(const Attention &job);

/* attention_one_query.cu */
bool suits_one_query_kernel(const ndv_attention_call &call);
AttentionKernel<float> one_query_kernel(ndv_dtype keys);
