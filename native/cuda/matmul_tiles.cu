/* The general product. A block computes a square tile of the result, and each thread holds a part
 * of that in registers.
 *
 * The block walks along k. At each step it needs a slab of a and one of b: the tile's rows of a, or
 * its columns of b, for the next few values of k. For a tile of 128 x 128, a slab is 128 x 8. Slabs
 * pass through shared memory, with two buffers, so that one pair is multiplied while the next
 * loads. Loading also takes care of strides and half types, so there is one kernel for each
 * arithmetic type. */
#include "cuda/product.cuh"

constexpr int QUAD = 4;    /* the elements that a thread moves at once */
constexpr int ACROSS = 16; /* threads along each side of a tile */

/* A thread holds QUADS x QUADS squares of QUAD x QUAD results. They are spread across the tile, so
 * that a warp reads shared memory without bank conflicts. */
template <class Scalar, int QUADS> struct Tiling {
    static constexpr int SIDE = QUADS * QUAD * ACROSS;
    static constexpr int DEPTH = BLOCK * QUAD / SIDE; /* each thread loads one quad of a slab */
    using Quad = Vec<Scalar, QUAD>;
    /* The spare quad puts the rows that a transposing write touches in different banks. */
    using Slab = Quad[DEPTH][SIDE / QUAD + 1];
    struct Slabs {
        Slab a, b;
    };
};

/* One thread's share of moving a or b, slab by slab. Its quad runs along the faster axis. */
template <class Scalar, int QUADS> class SlabLoader {
    using Tile = Tiling<Scalar, QUADS>;
    using Quad = typename Tile::Quad;
    char *next;
    int side, depth, sides_left; /* the quad's place in a slab, and the matrix's extent past it */
    bool along_k, is_one_load;   /* the quad is whole, aligned and needs no conversion */
    Quad raw;                    /* as stored: converting it at once would wait for the load */

  public:
    /* `across` is the stride along the tile's side, where `extent` elements are left, and `deeper`
     * the stride along k. */
    DEVICE SlabLoader(ndv_dtype dtype, char *corner, int64_t across, int64_t deeper,
                      int64_t extent) {
        along_k = llabs(deeper) <= llabs(across);
        side = along_k ? threadIdx.x / (Tile::DEPTH / QUAD) : threadIdx.x * QUAD % Tile::SIDE;
        depth = along_k ? threadIdx.x * QUAD % Tile::DEPTH : threadIdx.x / (Tile::SIDE / QUAD);
        sides_left = at_most(extent - side, QUAD);
        next = corner + side * across + depth * deeper;
        const Run first = {next, along_k ? deeper : across,
                           along_k && sides_left ? QUAD : sides_left};
        is_one_load = !is_half<Scalar>(dtype) && first.is_vec<Scalar, QUAD>();
    }

    /* Starts to load the quad of the next slab, where `depth_left` values of k remain. */
    DEVICE void fetch(ndv_dtype dtype, int64_t across, int64_t deeper, int depth_left) {
        if (is_one_load && depth_left == Tile::DEPTH) {
            raw = *(const Quad *)next;
        } else {
            depth_left -= depth;
            const int count =
                along_k ? (sides_left ? depth_left : 0) : (depth_left > 0 ? sides_left : 0);
            raw = load_raw<Scalar, QUAD>(dtype, {next, along_k ? deeper : across, count});
        }
        next += Tile::DEPTH * deeper;
    }

    DEVICE void write_to(ndv_dtype dtype, typename Tile::Slab &slab) const {
        const Quad quad = widen_raw(dtype, raw);
        if (along_k) {
            UNROLL for (int i = 0; i < QUAD; i++) { ((Scalar *)slab[depth + i])[side] = quad[i]; }
        } else {
            slab[depth][side / QUAD] = quad;
        }
    }
};

/* Writes alpha * sums + beta * c. It is not inlined, as the kernel calls it up to 16 times. */
template <class Scalar>
__device__ __noinline__ void finish_quad(const Product &p, char *out, char *c, int64_t row,
                                         int64_t col, Vec<Scalar, QUAD> sums) {
    auto run = [&](char *start, const Matrix &x) {
        return Run{start + row * x.row + col * x.col, x.col, at_most(p.n - col, QUAD)};
    };
    UNROLL for (Scalar &sum : sums.items) sum *= p.factor<Scalar>(p.alpha);
    if (p.matrices[C].data) {
        auto addends = load_as<Scalar, QUAD>(p.matrices[C].dtype, run(c, p.matrices[C]));
        UNROLL for (int i = 0; i < QUAD; i++) sums[i] += p.factor<Scalar>(p.beta) * addends[i];
    }
    store_as(p.matrices[OUT].dtype, run(out, p.matrices[OUT]), sums);
}

/* Adds an outer product to the thread's sums for each value of k in the slabs. */
template <class Scalar, int QUADS>
DEVICE void multiply_slabs(const typename Tiling<Scalar, QUADS>::Slabs &slabs, int down, int across,
                           Vec<Scalar, QUAD> (&sums)[QUADS * QUAD][QUADS]) {
    UNROLL for (int depth = 0; depth < Tiling<Scalar, QUADS>::DEPTH; depth++) {
        Vec<Scalar, QUAD> as[QUADS], bs[QUADS];
        UNROLL for (int q = 0; q < QUADS; q++) {
            as[q] = slabs.a[depth][q * ACROSS + down];
            bs[q] = slabs.b[depth][q * ACROSS + across];
        }
        UNROLL for (int i = 0; i < QUADS * QUAD; i++) {
            UNROLL for (int j = 0; j < QUADS * QUAD; j++) {
                auto &sum = sums[i][j / QUAD][j % QUAD];
                sum = multiply_add(as[i / QUAD][i % QUAD], bs[j / QUAD][j % QUAD], sum);
            }
        }
    }
}

template <class Scalar, int QUADS>
__global__ void __launch_bounds__(BLOCK, 2)
    matmul_tiles(GRID_CONSTANT Product p, uint64_t tiles_down, uint64_t tiles_across) {
    using Tile = Tiling<Scalar, QUADS>;
    using Quad = typename Tile::Quad;
    const Matrix &a = p.matrices[A], &b = p.matrices[B];
    auto *buffers = shared<typename Tile::Slabs>();
    /* A warp is 4 x 8 threads, which need fewer distinct quads than 2 x 16 would. */
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int down = warp / 2 * 4 + lane / 8, across = warp % 2 * 8 + lane % 8;

    FOR_EACH_TASK (task, int64_t(p.batch.volume * tiles_down * tiles_across)) {
        const auto item = p.batch.offsets(task / (tiles_down * tiles_across));
        const int64_t top = task / tiles_across % tiles_down * Tile::SIDE;
        const int64_t left = task % tiles_across * Tile::SIDE;
        SlabLoader<Scalar, QUADS> a_loader(a.dtype, a.data + item[A] + top * a.row, a.row, a.col,
                                           p.m - top);
        SlabLoader<Scalar, QUADS> b_loader(b.dtype, b.data + item[B] + left * b.col, b.col, b.row,
                                           p.n - left);
        auto fetch = [&](int64_t depth_left) {
            a_loader.fetch(a.dtype, a.row, a.col, at_most(depth_left, Tile::DEPTH));
            b_loader.fetch(b.dtype, b.col, b.row, at_most(depth_left, Tile::DEPTH));
        };

        Quad sums[QUADS * QUAD][QUADS] = {};
        fetch(p.k);
        int turn = 0;
        for (int64_t depth_left = p.k; depth_left > 0; turn ^= 1) {
            auto &slabs = buffers[turn];
            a_loader.write_to(a.dtype, slabs.a);
            b_loader.write_to(b.dtype, slabs.b);
            __syncthreads();
            fetch(depth_left -= Tile::DEPTH);

            multiply_slabs<Scalar, QUADS>(slabs, down, across, sums);
        }
        __syncthreads(); /* the next task starts by overwriting the first buffer */

        UNROLL for (int i = 0; i < QUADS * QUAD; i++) {
            const int64_t row = top + (i / QUAD * ACROSS + down) * QUAD + i % QUAD;
            UNROLL for (int q = 0; q < QUADS; q++) {
                if (row < p.m)
                    finish_quad(p, p.matrices[OUT].data + item[OUT], p.matrices[C].data + item[C],
                                row, left + (q * ACROSS + across) * QUAD, sums[i][q]);
            }
        }
    }
}

template <class Scalar, int QUADS> static int run(const Product &p, const ndv_queue *queue) {
    using Tile = Tiling<Scalar, QUADS>;
    const uint64_t down = ceil_div(p.m, Tile::SIDE), across = ceil_div(p.n, Tile::SIDE);
    const Grid grid = {int64_t(p.batch.volume * down * across), BLOCK,
                       2 * sizeof(typename Tile::Slabs)};
    return launch(queue, grid, matmul_tiles<Scalar, QUADS>, p, down, across);
}

int multiply_in_tiles(const Product &p, const ndv_queue *queue) {
    constexpr int SMALL = Tiling<float, 1>::SIDE, LARGE = Tiling<float, 2>::SIDE;
    switch (p.matrices[OUT].dtype) {
    case NDV_FLOAT64: return run<double, 1>(p, queue);
    case NDV_INT32: return run<uint32_t, 1>(p, queue);
    case NDV_INT64: return run<uint64_t, 1>(p, queue);
    default:
        int64_t large_tiles = p.batch.volume * ceil_div(p.m, LARGE) * ceil_div(p.n, LARGE);
        bool fills_device = min64(p.m, p.n) > SMALL && large_tiles >= queue->facts->multiprocessors;
        return fills_device ? run<float, 2>(p, queue) : run<float, 1>(p, queue);
    }
}
