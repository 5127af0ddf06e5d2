/* The values of a packed weight's rows: of all of them, or of those that indices name. */
#include "cuda/weights.cuh"

struct Unpacking {
    Weight weight;
    ndv_format_code code;
    ndv_format format;
    Indices indices; /* with no data if all rows are wanted */
    int64_t index_step;
    char *out;
    int64_t out_row, out_col;
    ndv_dtype out_dtype;
    int64_t rows, width; /* of the output */
    int run;             /* elements for each thread: a group, or one float */
};

/* The row of the weight that a row of the output comes from. False for a bad index. */
static DEVICE bool find_row(const Unpacking &job, int64_t out_row, int64_t &row) {
    row = out_row;
    if (!job.indices.data) return true;
    if (!job.indices.read(out_row * job.index_step, row)) return false;
    if (row < 0) row += job.indices.bounds.end;
    return true;
}

/* The block that holds an element. */
static DEVICE block_in_panel find_block(const Unpacking &job, int64_t row, uint64_t element) {
    const Weight &weight = job.weight;
    const int64_t offset = element / job.format.elements * job.format.bytes;
    if (!weight.in_panels)
        return {weight.data + row * weight.stride + offset, 0, false, job.format.bit_mask_at};
    const char *panel = weight.data + row / NDV_PANEL_ROWS * weight.stride;
    return {panel + offset * NDV_PANEL_ROWS, int(row % NDV_PANEL_ROWS), true};
}

static __device__ __noinline__ void store_floats(ndv_dtype dtype, Run to, Vec<float, 4> values) {
    if (dtype == NDV_FLOAT64)
        store(to, convert<double>(values));
    else
        store_as(dtype, to, values);
}

/* The intrinsics keep nvcc from fusing the multiply and the add, which the CPU rounds apart. */
static DEVICE float value_of(const ndv_format &format, const unpacked_group &group, int i) {
    const int code = int8_t(group.quads[i / 4] >> i % 4 * 8);
    const float value = __fmul_rn(group.scale, float(code - format.zero));
    return format.has_minimum ? __fadd_rn(value, group.minimum) : value;
}

/* Neighbouring threads take neighbouring rows, so their reads of a panel coalesce, and each writes
 * a whole group. One kernel serves every format. A bad index gives zeros, as it does in a gather.
 */
__global__ void unpack_groups(GRID_CONSTANT Unpacking job, int64_t items) {
    FOR_EACH_ITEM (item, items) {
        const int64_t out_row = item % job.rows, first = item / job.rows * job.run;
        int64_t row;
        const bool found = find_row(job, out_row, row);
        if (first >= job.width) continue;
        unpacked_group group = {};
        if (found)
            unpack_group(job.code, &group, find_block(job, row, first),
                         first % job.format.elements);
        char *to = job.out + out_row * job.out_row + first * job.out_col;
        UNROLL for (int i = 0; i < NDV_INT8_BLOCK; i += 4) {
            Vec<float, 4> values;
            UNROLL for (int j = 0; j < 4; j++) {
                values[j] = found ? value_of(job.format, group, i + j) : 0;
            }
            store_floats(job.out_dtype, {to + i * job.out_col, job.out_col, job.run - i}, values);
        }
    }
}

/* Neighbouring threads take neighbouring elements of a row, so their writes coalesce. */
__global__ void unpack_floats(GRID_CONSTANT Unpacking job, int64_t items) {
    const int64_t threads_per_row = items / job.rows;
    FOR_EACH_ITEM (item, items) {
        const int64_t out_row = item / threads_per_row, column = item % threads_per_row;
        int64_t row;
        const bool found = find_row(job, out_row, row);
        if (column >= job.width) continue;
        float value = 0;
        if (found) {
            const block_in_panel block = find_block(job, row, column);
            char *element = (char *)block.data + block.row * job.format.bytes;
            value = load_as<float, 1>(job.format.dtype, {element, 0, 1})[0];
        }
        char *to = job.out + out_row * job.out_row + column * job.out_col;
        store_floats(job.out_dtype, {to, 0, 1}, {value});
    }
}

int ndv_gpu_unpack(const ndv_instruction *in, const ndv_queue *queue) {
    const ndv_tensor &out = in->operands[NDV_UNPACK_OUT];
    const auto code = ndv_format_code(in->attributes[0]);
    Unpacking job = {Weight(in->operands[NDV_UNPACK_WEIGHT]), code, ndv_format_of(code)};
    NDV_TRY(job.weight.check_alignment(job.format));
    if (in->count > NDV_UNPACK_INDICES) {
        job.indices = Indices(in, NDV_UNPACK_INDICES, queue);
        job.index_step = in->operands[NDV_UNPACK_INDICES].strides[0];
    }
    job.out = out.data, job.out_row = out.strides[0], job.out_col = out.strides[1];
    job.out_dtype = out.dtype, job.rows = out.shape[0], job.width = out.shape[1];
    job.run = greater(job.format.group, 1);
    /* An empty row still gets a thread, if it has an index to check. */
    const int64_t items = job.rows * max64(job.width / job.run, in->count > NDV_UNPACK_INDICES);
    if (items == 0) return NDV_OK;
    return launch(queue, thread_per_item(items), job.format.group ? unpack_groups : unpack_floats,
                  job, items);
}
