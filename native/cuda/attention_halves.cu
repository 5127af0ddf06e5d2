/* Attention of many queries over keys and values of a half type, on tensor cores.
 *
 * A tile has 64 rows, 16 for each warp, and takes 64 keys in a round. The round's values are copied
 * to shared memory while its keys are scored, and the next keys while the values are added. Scores
 * never leave the registers, as the fragments of one product's result are those of the next one's
 * a.
 *
 * For a half result, the softmax's weights are rounded to that type. For a float32 result, they and
 * the queries are split into terms of it, which keeps float32's precision. */
#include "cuda/attention.cuh"
#include "cuda/tensor_cores.cuh"

constexpr int ROWS = WARPS * A_ROWS, ROUND_KEYS = WARPS * NDV_PAGE_MULTIPLE;
constexpr int WIDTH = TILE_WIDTH<float>;
constexpr int CHUNK = 8;        /* halves in 16 bytes */
constexpr int STEP = 2 * CHUNK; /* the depth of one mma */
constexpr int STRIP = 2 * STEP; /* columns of the values that are skipped or taken together */

/* A lane's share of its warp's rows. Element i of each Sums belongs to the lane's row i / 2. */
using Scores = Vec<float, 4>[ROUND_KEYS / B_ROWS];
using Outputs = Vec<float, 4>[WIDTH / B_ROWS];

/* float16 has few exponents, so weights are moved to the top of them. */
template <class T> constexpr float WEIGHT_SCALE = std::is_same_v<T, f16> ? 0x1p14f : 1;

/* Rows of chunks in shared memory. Each row has its chunks in another order, so that a column of
 * eight rows is spread over all the banks. */
struct Tile {
    uint4 *start;
    int pitch; /* a multiple of 8 */

    DEVICE uint4 *at(unsigned row, int chunk) const {
        return start + row * pitch + (chunk ^ row % 8);
    }
};

/* What a block keeps in shared memory, in this order. At the end, its results take their place. */
struct Layout {
    int terms, pitch; /* the latter of keys and queries */

    HOST_DEVICE Layout(const Attention &job, int terms_of_float)
        : terms(job.operands[OUT].dtype == NDV_FLOAT32 ? terms_of_float : 1),
          pitch(int((job.dim + 8 * CHUNK - 1) / (8 * CHUNK) * 8)) {}

    DEVICE Tile values() const { return {shared<uint4>(), WIDTH / CHUNK}; }
    DEVICE Tile keys() const { return {values().at(ROUND_KEYS, 0), pitch}; }
    DEVICE Tile queries(int term) const { return {keys().at(ROUND_KEYS + term * ROWS, 0), pitch}; }
    DEVICE Tile results() const { return {shared<uint4>(), WARP}; }
    size_t bytes() const {
        return (ROUND_KEYS * (WIDTH / CHUNK + pitch) + terms * ROWS * pitch) * sizeof(uint4);
    }
};

/* What a lane knows of one of its two rows. */
struct Row {
    int place; /* in the tile */
    KeyRange seen;
    float scale; /* of its dot products */
    float max = -INFINITY, sum = 0;
};

/* Starts to copy `columns` of a round of k or v, a page's group to each warp. Zeros stand for keys
 * that do not exist, and fill each row up to a multiple of STRIP. */
static DEVICE void start_copying(const Assignment &own, int operand, KeyRange keys, Tile to,
                                 int64_t first_column, int columns) {
    const int first = threadIdx.x / WARP * NDV_PAGE_MULTIPLE, lane = threadIdx.x % WARP;
    const KeyRows rows(
        own, operand,
        {keys.begin + first, lesser(keys.begin + first + NDV_PAGE_MULTIPLE, keys.end)});
    NO_UNROLL for (int chunk = lane % 8; chunk * CHUNK / STRIP * STRIP < columns; chunk += 8) {
        UNROLL for (int i = 0; i < NDV_PAGE_MULTIPLE; i += WARP / 8) {
            const int key = i + lane / 8;
            const Run from = rows.at(key, first_column + chunk * CHUNK, first_column + columns);
            copy_async(to.at(first + key, chunk),
                       (const uint4 *)(from.count > 0 ? from.data : rows.x.data), from.count > 0);
        }
    }
}

/* Puts the terms of a row's query in shared memory, and gives the scale of its dot products. Each
 * query is multiplied by a power of two: for float16, the one that takes it to the top of the
 * range. */
template <class T> DEVICE float load_query(const Assignment &own, Layout layout, int place) {
    const Attention &job = own.job;
    const Run row = own.at_row(Q, own.first_row + place, 0, job.dim);
    const int dim = int(job.dim), first = fragment_word() * CHUNK;
    auto load = [&](int column) {
        const Run run = {row.data + column * row.step, row.step, row.count > 0 ? dim - column : 0};
        return load_as<float, CHUNK>(job.operands[Q].dtype, run);
    };
    int exponent = job.query_exponent;
    if constexpr (std::is_same_v<T, f16>) {
        float peak = 0;
        NO_UNROLL for (int column = first; column < dim; column += STRIP) {
            UNROLL for (float x : load(column).items) peak = fmaxf(peak, fabsf(x));
        }
        frexpf(ThreadGroup{1, ROW_LANES}.reduce(peak, Larger()), &exponent);
        exponent = 15 - exponent;
    }
    NO_UNROLL for (int column = first; column - first < dim; column += STRIP) {
        auto x = load(column);
        UNROLL for (float &each : x.items) each = ldexpf(each, exponent);
        NO_UNROLL for (int term = 0; term < layout.terms; term++) {
            Fragment<4> words;
            UNROLL for (int i = 0; i < 4; i++) words[i] = take_term<T>(x[2 * i], x[2 * i + 1]);
            *layout.queries(term).at(place, column / CHUNK) = same_bits<uint4>(words);
        }
    }
    const float scale = ldexpf(float(job.score_scale), job.query_exponent - exponent);
    /* Beside a huge element, what float16 loses of the others would matter. See deliver_rows. */
    return std::is_same_v<T, f16> && fabsf(scale) > 0x1p-4f ? NAN : scale;
}

template <class T> DEVICE void add_dot_products(Layout layout, int dim, Scores &dots) {
    const int lane = threadIdx.x % WARP, first_row = threadIdx.x / WARP * A_ROWS;
    NO_UNROLL for (int chunk = 0; chunk * CHUNK < dim; chunk += STEP / CHUNK) {
        Fragment<4> keys[ROUND_KEYS / STEP];
        UNROLL for (int i = 0; i < ROUND_KEYS / STEP; i++) {
            keys[i] = load_matrices(
                layout.keys().at(i * STEP + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
        }
        NO_UNROLL for (int term = 0; term < layout.terms; term++) {
            const auto queries =
                load_matrices(layout.queries(term).at(first_row + lane % 16, chunk + lane / 16));
            UNROLL for (int j = 0; j < ROUND_KEYS / B_ROWS; j++) {
                dots[j] = mma<T>(queries, half_of(keys[j / 2], j % 2), dots[j]);
            }
        }
    }
}

static __device__ __noinline__ float capped_and_masked(const Attention &job, char *entry,
                                                       float score) {
    const Matrices &mask = job.operands[MASK];
    const float bias = mask.data ? bias_of<float>(mask.dtype, {entry, 0, 1}) : 0;
    if (job.softcap > 0) score = soft_cap(score, float(job.softcap));
    return bias == -INFINITY ? bias : score + bias;
}

/* Turns the dot products of the lane's row `number` into weights. It gives the factor by which the
 * row's earlier outputs shrink. */
template <class T>
DEVICE float weigh_round(const Assignment &own, int64_t first_key, int number, Row &row,
                         Scores &scores) {
    constexpr float LOG2_E = 1.4426950408889634f;
    const Attention &job = own.job;
    first_key += 2 * fragment_word();
    const int begin = at_most(row.seen.begin - first_key, ROUND_KEYS);
    const int end = at_most(row.seen.end - first_key, ROUND_KEYS);
    auto for_each = [&](auto f) {
        UNROLL for (int i = 0; i < 2 * ROUND_KEYS / B_ROWS; i++) {
            const int key = i / 2 * B_ROWS + i % 2;
            f(scores[i / 2][2 * number + i % 2], key, key >= begin && key < end);
        }
    };
    for_each([&](float &score, int, bool seen) { score = seen ? score * row.scale : -INFINITY; });
    if (job.softcap > 0 || job.operands[MASK].data) {
        const Run mask = own.at_row(MASK, own.first_row + row.place, first_key, 0);
        for_each([&](float &score, int key, bool seen) {
            if (seen) score = capped_and_masked(job, mask.data + key * mask.step, score);
        });
    }

    float max = row.max;
    for_each([&](float score, int, bool) { max = fmaxf(max, score); });
    max = ThreadGroup{1, ROW_LANES}.reduce(max, Larger());
    const float base = max == -INFINITY ? 0 : max, factor = exp2f((row.max - base) * LOG2_E);
    float sum = 0;
    for_each([&](float &score, int, bool) {
        sum += score = exp2f((score - base) * LOG2_E) * WEIGHT_SCALE<T>;
    });
    row.max = max, row.sum = fmaf(row.sum, factor, sum);
    return factor;
}

/* outputs = outputs * factors + weights @ values. It leaves in `weights` what rounding dropped. */
template <class T>
DEVICE void add_values(Layout layout, int columns, Scores &weights, Vec<float, 2> factors,
                       Outputs &outputs) {
    const int lane = threadIdx.x % WARP;
    NO_UNROLL for (int term = 0; term < layout.terms; term++, factors = {1, 1}) {
        Fragment<4> a[ROUND_KEYS / STEP];
        UNROLL for (int i = 0; i < ROUND_KEYS / STEP * 4; i++) {
            auto &pair = weights[i / 2];
            a[i / 4][i % 4] = take_term<T>(pair[i % 2 * 2], pair[i % 2 * 2 + 1]);
        }
        UNROLL for (int chunk = 0; chunk < WIDTH / CHUNK; chunk += 2) {
            if (chunk * CHUNK / STRIP * STRIP >= columns) break;
            Sums<T> sums[2] = {};
            UNROLL for (int i = 0; i < ROUND_KEYS / STEP; i++) {
                const auto b = load_matrices<true>(
                    layout.values().at(i * STEP + lane % 16, chunk + lane / 16));
                UNROLL for (int j = 0; j < 2; j++) sums[j] = mma<T>(a[i], half_of(b, j), sums[j]);
            }
            UNROLL for (int i = 0; i < 8; i++) {
                float &output = outputs[chunk + i / 4][i % 4];
                output = fmaf(output, factors[i % 4 / 2], sums[i / 4][i % 4]);
            }
        }
    }
}

/* A warp computes one row as the other kernels would, straight from global memory. */
static __device__ __noinline__ Partial<float> attend_plainly(const Attention &job, int64_t task,
                                                             int place) {
    constexpr int N = VEC_LENGTH<float>;
    const Assignment own(job, task / job.parts, WIDTH);
    const uint64_t row = own.first_row + place;
    const int lane = threadIdx.x % WARP;
    Partial<float> partial;
    for (KeyRange keys = own.parts()[task % job.parts]; !keys.is_empty(); keys.begin += KEYS) {
        const KeyRows k(own, K, keys), v(own, V, keys);
        float dot = 0;
        NO_UNROLL for (int64_t column = 0; column < job.dim; column++) {
            const float query =
                load_as<float, 1>(job.operands[Q].dtype, own.at_row(Q, row, column, job.dim))[0];
            const float key = load_as<float, 1>(k.x.dtype, k.at(lane, column, job.dim))[0];
            dot = fmaf(ldexpf(query, job.query_exponent), key, dot);
        }
        const float weight = weigh(own, row, keys.begin + lane, dot, partial);
        NO_UNROLL for (int key = 0; key < v.count; key++) {
            partial.add(
                shuffle(weight, key),
                load_as<float, N>(v.x.dtype, v.at(key, own.column<float>(), job.value_dim)));
        }
    }
    partial.sum = ThreadGroup{1, WARP}.reduce(partial.sum, Plus());
    return partial;
}

/* Passes the warp's rows through shared memory, which gives each lane four neighbouring columns.
 *
 * A product takes in excluded values too, with a weight of 0, and splitting an infinity gives NaN.
 * So a row that is not finite may be spoiled for no good reason, and is computed again. */
template <class T>
DEVICE void deliver_rows(const Assignment &own, Tile results, int64_t task, const Row (&rows)[2],
                         const Outputs &outputs, Partial<float> *parts) {
    Vec<float, 2> states[2];
    UNROLL for (int r = 0; r < 2; r++) {
        states[r] = {rows[r].max, ThreadGroup{1, ROW_LANES}.reduce(rows[r].sum, Plus())};
        UNROLL for (int j = 0; j < WIDTH / B_ROWS; j++) {
            auto *pairs = (Vec<float, 2> *)results.at(rows[r].place, 2 * j + fragment_word() / 2);
            pairs[fragment_word() % 2] = {outputs[j][2 * r], outputs[j][2 * r + 1]};
        }
    }
    __syncwarp();
    const int first = threadIdx.x / WARP * A_ROWS;
    NO_UNROLL for (int i = 0; i < A_ROWS && own.first_row + first + i < own.rows; i++) {
        const auto state = shuffle(i < B_ROWS ? states[0] : states[1], i % B_ROWS * ROW_LANES);
        Partial<float> partial = {*(Vec<float, 4> *)results.at(first + i, threadIdx.x % WARP),
                                  state[0], state[1] / WEIGHT_SCALE<T>};
        float total = 0;
        UNROLL for (float &value : partial.values.items) total += value /= WEIGHT_SCALE<T>;
        if (!isfinite(ThreadGroup{1, WARP}.reduce(total, Plus())))
            partial = attend_plainly(own.job, task, first + i);
        own.deliver(task, first + i, partial, parts);
    }
}

template <class T>
__global__ void __launch_bounds__(THREADS, 2)
    attend_to_halves(GRID_CONSTANT Attention job, int64_t tasks, Partial<float> *parts) {
    const Layout layout(job, TERMS_OF<T>);
    const int first_place = threadIdx.x / WARP * A_ROWS, dim = int(job.dim);
    job.sequences.check_all();

    FOR_EACH_TASK (turn, tasks) {
        const int64_t task = tasks - 1 - turn; /* a causal sequence's longest tiles start first */
        const Assignment own(job, task / job.parts, WIDTH);
        if (own.first_row >= own.rows) continue;
        KeyRange keys = own.parts()[task % job.parts];
        if (parts && keys.is_empty()) continue;
        const int columns = at_most(job.value_dim - own.first_column, WIDTH);
        const bool has_rows = own.first_row + first_place < own.rows;

        if (!keys.is_empty()) start_copying(own, K, keys, layout.keys(), 0, dim);
        Row rows[2];
        UNROLL for (int r = 0; r < 2; r++) {
            const int place = first_place + r * B_ROWS + fragment_row();
            const uint64_t row = own.first_row + place;
            rows[r] = {place, row < own.rows ? own.seen_by(row) : KeyRange{},
                       load_query<T>(own, layout, place)};
        }

        Outputs outputs = {};
        while (!keys.is_empty()) {
            wait_for_copies();
            __syncthreads();
            start_copying(own, V, keys, layout.values(), own.first_column, columns);
            Scores scores = {};
            Vec<float, 2> factors = {};
            if (has_rows) {
                add_dot_products<T>(layout, dim, scores);
                UNROLL for (int r = 0; r < 2; r++) factors[r] =
                    weigh_round<T>(own, keys.begin, r, rows[r], scores);
            }

            wait_for_copies();
            __syncthreads();
            keys.begin += ROUND_KEYS;
            if (!keys.is_empty()) start_copying(own, K, keys, layout.keys(), 0, dim);
            if (!has_rows) continue;
            add_values<T>(layout, columns, scores, factors, outputs);
            /* The sum is of the weights as they were used, so that they still add up to 1. */
            UNROLL for (int r = 0; r < 2; r++) {
                float dropped = 0;
                UNROLL for (auto &each : scores) dropped += each[2 * r] + each[2 * r + 1];
                rows[r].sum -= dropped;
            }
        }
        __syncthreads();
        if (has_rows) deliver_rows<T>(own, layout.results(), task, rows, outputs, parts);
        __syncthreads();
    }
}

template <class T> static AttentionKernel<float> kernel_for(const Attention &job) {
    return {attend_to_halves<T>, ROWS, ROUND_KEYS, Layout(job, TERMS_OF<T>).bytes()};
}

AttentionKernel<float> halves_kernel(const Attention &job) {
    return job.operands[K].dtype == NDV_FLOAT16 ? kernel_for<f16>(job) : kernel_for<bf16>(job);
}

bool suits_halves_kernel(const ndv_attention_call &call, const Attention &job,
                         const ndv_queue *queue) {
    constexpr int WIDEST = 1024; /* more than any card has room for */
    return ndv_is_half(job.operands[K].dtype) && has_rows_of_whole_vecs(call, CHUNK) &&
           within(job.dim, 1, WIDEST) &&
           halves_kernel(job).shared_bytes <= size_t(queue->facts->most_shared_bytes);
}
