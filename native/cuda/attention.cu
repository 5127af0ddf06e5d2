/* Attention: the choice of kernel, the joining of parts, and the kernel for any operands.
 *
 * That kernel's tile has 32 rows, 8 for each warp. It takes 32 keys at a time through shared
 * memory, where all the warps read them. */
#include <float.h>

#include "cuda/attention.cuh"

constexpr int ROWS_PER_WARP = 8, ROWS = WARPS * ROWS_PER_WARP;
constexpr int SHORTEST_PART = 256; /* keys; shorter parts would not repay joining them */

template <class Scalar> struct Tiles {
    static constexpr int N = VEC_LENGTH<Scalar>, WIDTH = TILE_WIDTH<Scalar>;
    using Vector = Vec<Scalar, N>;
    Vector queries[ROWS][WARP];
    Vector keys_or_values[KEYS][WARP + 1]; /* padded, as each lane reads a row of its own */
    Vec<Scalar, ROWS_PER_WARP> weights[WARPS][KEYS];
};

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
                UNROLL for (int i = 0; i < Tile::N; i++) {
                    dots[row] = multiply_add(query[i], key[i], dots[row]);
                }
            }
        }
    }
    return dots;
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
        UNROLL for (int row = 0; row < ROWS_PER_WARP; row++) partials[row].add(weights[row], value);
    }
}

template <class Scalar>
__global__ void __launch_bounds__(THREADS, 2)
    attend(GRID_CONSTANT Attention job, int64_t tasks, Partial<Scalar> *parts) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    job.sequences.check_all();

    FOR_EACH_TASK (task, tasks) {
        const Assignment own(job, task / job.parts, Tiles<Scalar>::WIDTH);
        if (own.first_row >= own.rows) continue;
        const uint64_t first_row = own.first_row + warp * ROWS_PER_WARP;
        const KeyRange all = own.parts()[task % job.parts];
        if (parts && all.is_empty()) continue;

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
            own.deliver(task, warp * ROWS_PER_WARP + row, partials[row], parts);
        }
    }
}

/* Merges the parts of each tile in order, with a warp for each row. */
template <class Scalar>
__global__ void join_parts(GRID_CONSTANT Attention job, int64_t tiles,
                           const Partial<Scalar> *partials) {
    const int lanes = job.tile_rows * WARP;
    FOR_EACH_ITEM (item, tiles * lanes) {
        const int64_t tile = item / lanes, place = item % lanes;
        const Assignment own(job, tile, TILE_WIDTH<Scalar>);
        const uint64_t row = own.first_row + place / WARP;
        if (row >= own.rows) continue;
        const Parts parts = own.parts();
        Partial<Scalar> total;
        for (int64_t part = 0; !parts[part].is_empty(); part++)
            total.merge(partials[(tile * job.parts + part) * lanes + place]);
        own.write(row, total);
    }
}

template <class Scalar> static AttentionKernel<Scalar> tile_kernel() {
    return {attend<Scalar>, ROWS, KEYS, sizeof(Tiles<Scalar>)};
}

template <class Scalar>
static int run(AttentionKernel<Scalar> kernel, Attention &job, const ndv_attention_call &call,
               const ndv_queue *queue) {
    job.tile_rows = kernel.tile_rows, job.round_keys = kernel.round_keys;
    job.column_tiles = ceil_div(job.value_dim, TILE_WIDTH<Scalar>);
    const int64_t tiles =
        job.sequences.row_tiles(job.group, job.tile_rows) * job.kv_heads * job.column_tiles;
    const int64_t most_keys = min64(call.capacity, job.left + job.right + job.tile_rows);
    job.parts = min64(parts_to_fill(queue, {tiles, THREADS, kernel.shared_bytes}, kernel.function),
                      most_keys / SHORTEST_PART + 1);
    const int64_t tasks = tiles * job.parts, lanes = job.tile_rows * WARP;

    Scratch<Partial<Scalar>> parts(queue);
    if (job.parts > 1) NDV_TRY(parts.allocate(tasks * lanes));
    NDV_TRY(launch(queue, {tasks, THREADS, kernel.shared_bytes}, kernel.function, job, tasks,
                   parts.data));
    if (job.parts == 1) return NDV_OK;
    return launch(queue, thread_per_item(tiles * lanes), join_parts<Scalar>, job, tiles,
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
    if (const ndv_tensor *sinks = call.operands[NDV_SINKS])
        job.sinks = {sinks->data, sinks->strides[0], 0, 0, sinks->dtype};
    job.sequences = Sequences(call, queue);
    job.kv_heads = call.kv_heads, job.group = call.heads / call.kv_heads;
    job.dim = call.dim, job.value_dim = call.value_dim;
    job.left = options.left, job.right = options.right;
    job.score_scale = options.scale, job.softcap = options.softcap;
    if (fabs(options.scale) < 1) job.score_scale = frexp(options.scale, &job.query_exponent);
    if (in->operands->dtype == NDV_FLOAT64) return run(tile_kernel<double>(), job, call, queue);
    if (job.softcap > 0) job.softcap = fmin(fmax(job.softcap, FLT_MIN), FLT_MAX);
    if (suits_one_query_kernel(call))
        return run(one_query_kernel(job.operands[K].dtype), job, call, queue);
    if (suits_halves_kernel(call, job, queue)) return run(halves_kernel(job), job, call, queue);
    return run(tile_kernel<float>(), job, call, queue);
}
