/* Attention with one query in each sequence, as in decoding.
 *
 * The time goes on reading the cache, and each key serves only the few heads that share it. So a
 * tile has 4 rows, and it is the keys that are shared out: among blocks, and then among a block's
 * warps. A warp reads a key or a value straight into registers, four columns to a lane, in one
 * coalesced load. The warps meet only at the end, to merge their results. */
#include "cuda/attention.cuh"

constexpr int ROWS = WARPS; /* so that each warp merges one */
constexpr int N = VEC_LENGTH<float>;
constexpr int IN_FLIGHT = 8; /* keys that a warp asks for before it uses the first */
static_assert(NDV_PAGE_MULTIPLE % IN_FLIGHT == 0, "they lie within one page");

using Quad = Vec<float, N>;
using Results = Partial<float>[WARPS][ROWS][WARP];

/* One lane's columns of IN_FLIGHT rows of k or v, with zeros for those that do not exist. */
template <class T> struct Slab {
    Bits<T, N> rows[IN_FLIGHT] = {};

    DEVICE Slab(const KeyRows &from, int first, int64_t column, int64_t columns) {
        const Run start = from.at(first, column, columns);
        const int count = start.count > 0 ? from.count - first : 0;
        UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
            if (i < count) rows[i] = *(const Bits<T, N> *)(start.data + i * from.x.row);
        }
    }

    DEVICE Quad operator[](int i) const { return convert<float>(same_bits<Vec<T, N>>(rows[i])); }
};

/* Sums each of the values over the warp, and gives lane i the sum of values[i % IN_FLIGHT]. At each
 * step a lane keeps half of its values and hands the others to its partner. That takes 9 shuffles,
 * where summing them one by one would take 40. */
static DEVICE float transposed_sums(float (&values)[IN_FLIGHT]) {
    UNROLL for (int half = IN_FLIGHT / 2; half > 0; half /= 2) {
        const bool is_upper = threadIdx.x & half;
        UNROLL for (int i = 0; i < half; i++) {
            const float lower = values[i], upper = values[i + half];
            values[i] = (is_upper ? upper : lower) + shuffle_xor(is_upper ? lower : upper, half);
        }
    }
    return ThreadGroup{IN_FLIGHT, WARP / IN_FLIGHT}.reduce(values[0], Plus());
}

static __device__ __noinline__ Quad scaled_query(const Attention &job, Run from) {
    Quad query = load_as<float, N>(job.operands[Q].dtype, from);
    UNROLL for (float &x : query.items) x = ldexp(x, job.query_exponent);
    return query;
}

/* The dot products of this lane's key with each row. `queries` carries over between calls. */
template <class T>
DEVICE Vec<float, ROWS> dot_products(const Assignment &own, KeyRange keys, Quad (&queries)[ROWS],
                                     bool has_queries) {
    const Attention &job = own.job;
    const int lane = threadIdx.x % WARP;
    const KeyRows rows(own, K, keys);
    Vec<float, ROWS> dots = {};
    for (int64_t depth = 0; depth < job.dim; depth += TILE_WIDTH<float>) {
        const int64_t column = depth + lane * N;
        if (!has_queries || job.dim > TILE_WIDTH<float>) {
            UNROLL for (int row = 0; row < ROWS; row++) {
                queries[row] =
                    scaled_query(job, own.at_row(Q, own.first_row + row, column, job.dim));
            }
        }
        NO_UNROLL for (int first = 0; first < rows.count; first += IN_FLIGHT) {
            const Slab<T> slab(rows, first, column, job.dim);
            UNROLL for (int row = 0; row < ROWS; row++) {
                float terms[IN_FLIGHT] = {};
                UNROLL for (int key = 0; key < IN_FLIGHT; key++) {
                    UNROLL for (int i = 0; i < N; i++) {
                        terms[key] = fmaf(queries[row][i], slab[key][i], terms[key]);
                    }
                }
                const float dot = transposed_sums(terms);
                if (lane - lane % IN_FLIGHT == first) dots[row] += dot;
            }
        }
    }
    return dots;
}

/* Adds weight times value to each row. `weights` are those of this lane's key. */
template <class T>
DEVICE void add_values(const Assignment &own, KeyRange keys, Vec<float, ROWS> weights,
                       Partial<float> (&partials)[ROWS]) {
    const KeyRows rows(own, V, keys);
    NO_UNROLL for (int first = 0; first < rows.count; first += IN_FLIGHT) {
        const Slab<T> slab(rows, first, own.column<float>(), own.job.value_dim);
        UNROLL for (int key = 0; key < IN_FLIGHT; key++) {
            const auto of_key = shuffle(weights, first + key);
            UNROLL for (int row = 0; row < ROWS; row++) partials[row].add(of_key[row], slab[key]);
        }
    }
}

template <class T>
__global__ void __launch_bounds__(THREADS, 3)
    attend_one_query(GRID_CONSTANT Attention job, int64_t tasks, Partial<float> *parts) {
    Results &results = *shared<Results>();
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    job.sequences.check_all();

    FOR_EACH_TASK (task, tasks) {
        const Assignment own(job, task / job.parts, TILE_WIDTH<float>);
        if (own.first_row >= own.rows) continue;
        const KeyRange all = own.parts()[task % job.parts];
        if (parts && all.is_empty()) continue;

        Partial<float> partials[ROWS];
        Quad queries[ROWS];
        const int64_t begin = all.begin + warp * KEYS;
        for (KeyRange keys = {begin, all.end}; !keys.is_empty(); keys.begin += WARPS * KEYS) {
            auto weights = dot_products<T>(own, keys, queries, keys.begin > begin);
            UNROLL for (int row = 0; row < ROWS; row++) {
                weights[row] =
                    weigh(own, own.first_row + row, keys.begin + lane, weights[row], partials[row]);
            }
            add_values<T>(own, keys, weights, partials);
        }

        UNROLL for (int row = 0; row < ROWS; row++) {
            partials[row].sum = ThreadGroup{1, WARP}.reduce(partials[row].sum, Plus());
            results[warp][row][lane] = partials[row];
        }
        __syncthreads();
        Partial<float> total;
        NO_UNROLL for (auto &of_warp : results) total.merge(of_warp[warp][lane]);
        __syncthreads();
        own.deliver(task, warp, total, parts);
    }
}

/* The kernel is right for any number of queries. The host cannot see how a packed q is divided, so
 * it goes by the average. Each further tile reads the keys again, which limits the group. */
bool suits_one_query_kernel(const ndv_attention_call &call) {
    constexpr int MOST_TILES = 4;
    return call.query_rows <= (call.operands[NDV_CU_SEQLENS_Q] ? call.sequences : 1) &&
           call.heads <= MOST_TILES * ROWS * call.kv_heads && has_rows_of_whole_vecs(call, N);
}

AttentionKernel<float> one_query_kernel(ndv_dtype keys) {
    auto function = keys == NDV_FLOAT16    ? attend_one_query<f16>
                    : keys == NDV_BFLOAT16 ? attend_one_query<bf16>
                                           : attend_one_query<float>;
    return {function, ROWS, WARPS * KEYS, sizeof(Results)};
}
