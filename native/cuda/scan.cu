/* Running sums and products, and the coordinates of a mask, which follow from its running count.
 *
 * A thread takes a segment of a line. The first launch sums each segment. Those totals are scanned
 * in the same way, and the last launch starts each segment from the total of those before it. With
 * segments of 2, [1 2 3 4 5] has totals [3 7 5], which scan to [3 10 15], so its segments start
 * from 0, 3 and 10. Floats are summed in double, as on the CPU. */
#include "cuda/elements.cuh"

enum { FROM, TO };
constexpr int SEGMENT = 64;

template <class T> using Total = std::conditional_t<is_float<T>, double, uint64_t>;
template <class T> using Result = std::conditional_t<is_float<T>, T, uint64_t>;

struct Scan {
    char *data[2];
    int64_t length, steps[2], segments;
    LoopNest<2> lines;
    bool multiplies;
};

/* The first launch, without `writes`, fills `totals`. The last one reads them, scanned, and writes
 * the result; they are null if a line is a single segment. */
template <class T>
__global__ void scan_segments(GRID_CONSTANT Scan scan, Total<T> *totals, bool writes) {
    const uint64_t lines = scan.lines.volume;
    FOR_EACH_ITEM (item, int64_t(lines * scan.segments)) {
        const int64_t first = item / lines * SEGMENT;
        const auto line = scan.lines.offsets(item % lines);
        /* -0 is the true identity of floats: -0 + -0 is -0. */
        const Total<T> identity = scan.multiplies ? Total<T>(1) : Total<T>(-0.0);
        Total<T> sum = writes && first > 0 ? totals[item - lines] : identity;
        for (int64_t i = first; i < lesser(first + SEGMENT, scan.length); i++) {
            const Total<T> x =
                widen(*(const T *)(scan.data[FROM] + line[FROM] + i * scan.steps[FROM]));
            sum = scan.multiplies ? sum * x : sum + x;
            if (writes)
                *(Result<T> *)(scan.data[TO] + line[TO] + i * scan.steps[TO]) =
                    narrow<Result<T>>(sum);
        }
        if (!writes) totals[item] = sum;
    }
}

template <class T> static int run_scan(Scan scan, const ndv_queue *queue) {
    scan.segments = ceil_div(scan.length, SEGMENT);
    const int64_t lines = scan.lines.volume, size = sizeof(Total<T>);
    const Grid grid = thread_per_item(lines * scan.segments);
    Scratch<Total<T>> totals(queue);
    if (scan.segments > 1) {
        NDV_TRY(totals.allocate(lines * scan.segments));
        NDV_TRY(launch(queue, grid, scan_segments<T>, scan, totals.data, false));
        char *data = (char *)totals.data;
        Scan of_totals = {{data, data}, scan.segments, {lines * size, lines * size}};
        of_totals.multiplies = scan.multiplies;
        of_totals.lines.add_outer({lines, {size, size}});
        NDV_TRY((run_scan<std::conditional_t<is_float<T>, double, int64_t>>(of_totals, queue)));
    }
    return launch(queue, grid, scan_segments<T>, scan, totals.data, true);
}

int ndv_gpu_scan(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor sides[] = {in->operands[1], in->operands[0]};
    const int64_t axis = in->attributes[0];
    Scan scan = {{sides[FROM].data, sides[TO].data},
                 sides->shape[axis],
                 {sides[FROM].strides[axis], sides[TO].strides[axis]}};
    scan.lines = LoopNest<2>(sides, 2, UINT64_C(1) << axis);
    scan.multiplies = in->opcode == NDV_OP_CUMPROD;
    return with_any_type(sides[FROM].dtype,
                         [&](auto item) { return run_scan<decltype(item)>(scan, queue); });
}

__global__ void mark_set(const char *mask, GRID_CONSTANT LoopNest<1> nest, int64_t *marks) {
    FOR_EACH_ITEM (i, nest.volume) marks[i] = mask[nest.offsets(i)[0]] != 0;
}

struct Coordinates {
    char *data;
    int64_t room;         /* the rows of the output */
    int64_t down, across; /* its strides */
    int rank;
    uint64_t shape[NDV_MAX_RANK];
};

/* `counts` is the running count of true elements, so it rises at each of them. */
__global__ void write_coordinates(const int64_t *counts, int64_t size,
                                  GRID_CONSTANT Coordinates out) {
    FOR_EACH_ITEM (i, size) {
        const int64_t before = i > 0 ? counts[i - 1] : 0;
        if (counts[i] == before || before >= out.room) continue;
        uint64_t rest = i;
        for (int axis = out.rank - 1; axis >= 0; rest /= out.shape[axis--])
            *(int64_t *)(out.data + before * out.down + axis * out.across) = rest % out.shape[axis];
    }
}

int ndv_gpu_nonzero(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor &out = in->operands[0], &mask = in->operands[1];
    const LoopNest<1> nest(&mask, 1, 0, false);
    const Grid grid = thread_per_item(nest.volume);
    Scratch<int64_t> counts(queue);
    NDV_TRY(counts.allocate(nest.volume));
    NDV_TRY(launch(queue, grid, mark_set, mask.data, nest, counts.data));
    char *data = (char *)counts.data;
    NDV_TRY(
        run_scan<int64_t>({{data, data}, nest.volume, {sizeof(int64_t), sizeof(int64_t)}}, queue));

    Coordinates coordinates = {out.data, out.shape[0], out.strides[0], out.strides[1], mask.rank};
    memcpy(coordinates.shape, mask.shape, mask.rank * sizeof *mask.shape);
    return launch(queue, grid, write_coordinates, counts.data, nest.volume, coordinates);
}
