/* Attention by an online softmax.
 *
 * The query heads that share a head of keys and values are computed together, so that those are
 * read once for all of them. A row is one query of one such head. A block takes a tile of 32 rows
 * of one sequence through its keys, 32 at a time, and keeps a running maximum and sum for each row.
 * When tiles are few, as in decoding, the keys are cut into parts, which a second launch joins. */
#include <float.h>

#include "cuda/attention_sequences.cuh"
#include "cuda/thread_group.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int ROWS_PER_WARP = 8, ROWS = WARPS * ROWS_PER_WARP;
constexpr int KEYS = WARP;         /* at a time: each lane scores one */
constexpr int SHORTEST_PART = 256; /* keys; shorter parts would not repay joining them */

/* An operand's last three axes. */
struct Matrices {
    char *data;             /* null for an absent mask */
    int64_t head, row, col; /* strides */
    ndv_dtype dtype;
};

struct Attention {
    Matrices operands[MASK + 1];
    Sequences sequences;
    uint64_t kv_heads, group; /* the group is the query heads for each head of keys */
    int64_t dim, value_dim;
    uint64_t column_tiles, parts;
    int64_t left, right; /* the window */

    /* The scale is score_scale * 2^query_exponent. Scaling the queries by a power of two is exact,
     * and keeps a dot product from overflowing where its score would not. */
    double score_scale, softcap;
    int query_exponent;
};

/* A lane keeps one vec of each row's output, so a block covers WIDTH of its columns. */
template <class Scalar> struct Tiles {
    static constexpr int N = VEC_LENGTH<Scalar>, WIDTH = WARP * N;
    using Vector = Vec<Scalar, N>;
    Vector queries[ROWS][WARP];
    Vector keys_or_values[KEYS][WARP + 1]; /* padded, as each lane reads a row of its own */
    Vec<Scalar, ROWS_PER_WARP> weights[WARPS][KEYS];
};

/* What a lane knows of one row, over some of the keys. */
template <class Scalar> struct Partial {
    typename Tiles<Scalar>::Vector values = {};
    Scalar max = -INFINITY, sum = 0;

    /* Moves to a greater maximum, and gives what to subtract from scores. */
    DEVICE Scalar raise_to(Scalar greater_max) {
        const Scalar base = greater_max == -INFINITY ? 0 : greater_max, factor = exp(max - base);
        UNROLL for (Scalar &value : values.items) value *= factor;
        max = greater_max, sum *= factor;
        return base;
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
        sequence = job.sequences.read(job.sequences.owner_of(tile, job.group, ROWS, first_row));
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

    /* One part of the keys that the tile's rows see. It starts on a group of a page. */
    DEVICE KeyRange keys_of_part(int64_t part) const {
        const int64_t begin = seen_by(first_row).begin / NDV_PAGE_MULTIPLE * NDV_PAGE_MULTIPLE;
        const int64_t end = seen_by(first_row + ROWS - 1).end;
        const int64_t share = (uint64_t(end - begin) / job.parts / KEYS + 1) * KEYS;
        return {begin + part * share, lesser(begin + (part + 1) * share, end)};
    }

    /* A row with no keys has a sum of 0, and gives zeros. */
    template <class Scalar> DEVICE void write(int64_t row, Partial<Scalar> total) const {
        UNROLL for (Scalar &value : total.values.items) {
            value = total.sum == 0 ? 0 : value / total.sum;
        }
        const int64_t column = first_column + threadIdx.x % WARP * Tiles<Scalar>::N;
        store_as(job.operands[OUT].dtype, at_row(OUT, row, column, job.value_dim), total.values);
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

/* Fills a tile of shared memory, a row to a warp, with several loads in flight. */
template <class Vector, int COUNT, int PITCH, class Locate>
DEVICE void fill(Vector (&tile)[COUNT][PITCH], ndv_dtype dtype, Locate locate) {
    using Scalar = std::remove_extent_t<decltype(Vector::items)>;
    constexpr int N = Tiles<Scalar>::N, IN_FLIGHT = 4;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    NO_UNROLL for (int row = warp * IN_FLIGHT; row < COUNT; row += WARPS * IN_FLIGHT) {
        Vector raw[IN_FLIGHT];
        UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
            raw[i] = load_raw<Scalar, N>(dtype, locate(row + i, lane * N));
        }
        UNROLL for (int i = 0; i < IN_FLIGHT; i++) tile[row + i][lane] = widen_raw(dtype, raw[i]);
    }
}

template <class Scalar> DEVICE void load_queries(const Assignment &own, int64_t first_column) {
    const Attention &job = own.job;
    Tiles<Scalar> &tile = *shared<Tiles<Scalar>>();
    fill(tile.queries, job.operands[Q].dtype, [&](int row, int column) {
        return own.at_row(Q, own.first_row + row, first_column + column, job.dim);
    });
    __syncthreads();
    NO_UNROLL for (int row = threadIdx.x / WARP; row < ROWS; row += WARPS) {
        UNROLL for (Scalar &x : tile.queries[row][threadIdx.x % WARP].items) {
            x = ldexp(x, job.query_exponent);
        }
    }
}

/* The dot products of this lane's key with each of its warp's rows. */
template <class Scalar>
DEVICE Vec<Scalar, ROWS_PER_WARP> dot_products(const Assignment &own, KeyRange keys,
                                               bool has_queries) {
    using Tile = Tiles<Scalar>;
    const Attention &job = own.job;
    Tile &tile = *shared<Tile>();
    const int lane = threadIdx.x % WARP, first_row = threadIdx.x / WARP * ROWS_PER_WARP;
    const KeyRows rows(own, K, keys);
    Vec<Scalar, ROWS_PER_WARP> dots = {};
    for (int64_t depth = 0; depth < job.dim; depth += Tile::WIDTH) {
        __syncthreads();
        if (!has_queries || job.dim > Tile::WIDTH) load_queries<Scalar>(own, depth);
        fill(tile.keys_or_values, job.operands[K].dtype,
             [&](int key, int column) { return rows.at(key, depth + column, job.dim); });
        __syncthreads();
        for (int vec = 0; vec * Tile::N < at_most(job.dim - depth, Tile::WIDTH); vec++) {
            const auto key = tile.keys_or_values[lane][vec];
            UNROLL for (int row = 0; row < ROWS_PER_WARP; row++) {
                const auto query = tile.queries[first_row + row][vec];
                UNROLL for (int i = 0; i < Tile::N; i++) dots[row] += query[i] * key[i];
            }
        }
    }
    return dots;
}

/* The weight of an excluded key. A weight of 0 would let a NaN among its values through. */
constexpr int EXCLUDED = -1;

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

/* Adds weight times value to each of the warp's rows. `weights` are those of this lane's key. */
template <class Scalar>
DEVICE void add_values(const Assignment &own, KeyRange keys, Vec<Scalar, ROWS_PER_WARP> weights,
                       Partial<Scalar> (&partials)[ROWS_PER_WARP]) {
    Tiles<Scalar> &tile = *shared<Tiles<Scalar>>();
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const KeyRows rows(own, V, keys);
    __syncthreads();
    tile.weights[warp][lane] = weights;
    fill(tile.keys_or_values, own.job.operands[V].dtype, [&](int key, int column) {
        return rows.at(key, own.first_column + column, own.job.value_dim);
    });
    __syncthreads();
    for (int key = 0; key < rows.count; key++) {
        const auto value = tile.keys_or_values[key][lane];
        weights = tile.weights[warp][key];
        UNROLL for (int row = 0; row < ROWS_PER_WARP; row++) {
            if (weights[row] == EXCLUDED) continue;
            UNROLL for (int i = 0; i < Tiles<Scalar>::N; i++) {
                partials[row].values[i] += weights[row] * value[i];
            }
        }
    }
}

/* A task is one part of one tile's keys. `parts` gets the results if there are several. */
template <class Scalar>
__global__ void __launch_bounds__(THREADS, 2)
    attend(GRID_CONSTANT Attention job, int64_t tasks, Partial<Scalar> *parts) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    job.sequences.check_all();

    FOR_EACH_TASK (task, tasks) {
        const Assignment own(job, task / job.parts, Tiles<Scalar>::WIDTH);
        if (own.first_row >= own.rows) continue;
        const uint64_t first_row = own.first_row + warp * ROWS_PER_WARP;
        const KeyRange all = own.keys_of_part(task % job.parts);

        Partial<Scalar> partials[ROWS_PER_WARP];
        for (KeyRange keys = all; keys.begin < keys.end; keys.begin += KEYS) {
            auto weights = dot_products<Scalar>(own, keys, keys.begin > all.begin);
            UNROLL for (int row = 0; row < ROWS_PER_WARP; row++) {
                weights[row] =
                    weigh(own, first_row + row, keys.begin + lane, weights[row], partials[row]);
            }
            add_values(own, keys, weights, partials);
        }

        UNROLL for (int row = 0; row < ROWS_PER_WARP; row++) {
            partials[row].sum = ThreadGroup{1, WARP}.reduce(partials[row].sum, Plus());
            if (first_row + row >= own.rows) continue;
            if (parts)
                parts[(task * ROWS + warp * ROWS_PER_WARP + row) * WARP + lane] = partials[row];
            else
                own.write(first_row + row, partials[row]);
        }
    }
}

/* Merges the parts of each tile in order, with a warp for each row. */
template <class Scalar>
__global__ void join_parts(GRID_CONSTANT Attention job, int64_t tiles,
                           const Partial<Scalar> *partials) {
    FOR_EACH_ITEM (item, tiles * ROWS * WARP) {
        const int64_t tile = item / (ROWS * WARP), place = item % (ROWS * WARP);
        const Assignment own(job, tile, Tiles<Scalar>::WIDTH);
        const uint64_t row = own.first_row + place / WARP;
        if (row >= own.rows) continue;
        Partial<Scalar> total;
        for (uint64_t part = 0; part < job.parts; part++) {
            Partial<Scalar> next = partials[(tile * job.parts + part) * ROWS * WARP + place];
            const Scalar max = fmax(total.max, next.max);
            total.raise_to(max), next.raise_to(max);
            total.sum += next.sum;
            UNROLL for (int i = 0; i < Tiles<Scalar>::N; i++) total.values[i] += next.values[i];
        }
        own.write(row, total);
    }
}

template <class Scalar>
static int run(Attention &job, const ndv_attention_call &call, const ndv_queue *queue) {
    job.column_tiles = ceil_div(job.value_dim, Tiles<Scalar>::WIDTH);
    const int64_t tiles =
        job.sequences.row_tiles(job.group, ROWS) * job.kv_heads * job.column_tiles;
    const int64_t most_keys = min64(call.capacity, job.left + job.right + ROWS);
    job.parts = min64(parts_to_fill(queue, tiles), most_keys / SHORTEST_PART + 1);
    const int64_t tasks = tiles * job.parts;

    Scratch<Partial<Scalar>> parts(queue);
    if (job.parts > 1) NDV_TRY(parts.allocate(tasks * ROWS * WARP));
    NDV_TRY(launch(queue, {tasks, THREADS, sizeof(Tiles<Scalar>)}, attend<Scalar>, job, tasks,
                   parts.data));
    if (job.parts == 1) return NDV_OK;
    return launch(queue, thread_per_item(tiles * ROWS * WARP), join_parts<Scalar>, job, tiles,
                  parts.data);
}

int ndv_gpu_attention(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_attention_call call = ndv_describe_attention(in);
    const ndv_attention_attributes &options = *call.options;
    Attention job = {};
    for (int role = 0; role <= MASK; role++) {
        if (const ndv_tensor *x = call.operands[role])
            job.operands[role] = {x->data, ndv_stride_from_end(x, 3), ndv_stride_from_end(x, 2),
                                  ndv_stride_from_end(x, 1), x->dtype};
    }
    job.sequences = Sequences(call, queue);
    job.kv_heads = call.kv_heads, job.group = call.heads / call.kv_heads;
    job.dim = call.dim, job.value_dim = call.value_dim;
    job.left = options.left, job.right = options.right;
    job.score_scale = options.scale, job.softcap = options.softcap;
    if (fabs(options.scale) < 1) job.score_scale = frexp(options.scale, &job.query_exponent);
    if (in->operands->dtype == NDV_FLOAT64) return run<double>(job, call, queue);
    if (job.softcap > 0) job.softcap = fmin(fmax(job.softcap, FLT_MIN), FLT_MAX);
    return run<float>(job, call, queue);
}
