/* ndv_weight: making one, and the ops that read it. It always holds the panels of core/formats.h,
 * which are filled on the host and then, for a GPU, uploaded. */
#include "core/weights.h"

#include <stdlib.h>
#include <string.h>

#include "api/call.h"
#include "core/checks.h"

/* A matrix in some format. */
typedef struct {
    ndv_format_code format;
    int64_t rows, columns, row_bytes;
} weight_type;

struct ndv_weight {
    weight_type type;
    int64_t shape[3]; /* of the panels */
    ndv_view panels;
    ndv_buffer *buffer; /* on a GPU, the owner of the panels' memory */
};

/* Enough to share among threads, and little beside the weight itself. */
enum { CHUNK_BYTES = 4 << 20 };

static const int public_formats[NDV_FORMAT_COUNT] = {
    [NDV_FORMAT_float32] = NDV_WEIGHT_FLOAT32,   [NDV_FORMAT_float16] = NDV_WEIGHT_FLOAT16,
    [NDV_FORMAT_bfloat16] = NDV_WEIGHT_BFLOAT16, [NDV_FORMAT_q8_0] = NDV_WEIGHT_Q8_0,
    [NDV_FORMAT_q4_0] = NDV_WEIGHT_Q4_0,         [NDV_FORMAT_q4_1] = NDV_WEIGHT_Q4_1,
    [NDV_FORMAT_q5_0] = NDV_WEIGHT_Q5_0,         [NDV_FORMAT_q5_1] = NDV_WEIGHT_Q5_1,
    [NDV_FORMAT_q2_k] = NDV_WEIGHT_Q2_K,         [NDV_FORMAT_q3_k] = NDV_WEIGHT_Q3_K,
    [NDV_FORMAT_q4_k] = NDV_WEIGHT_Q4_K,         [NDV_FORMAT_q5_k] = NDV_WEIGHT_Q5_K,
    [NDV_FORMAT_q6_k] = NDV_WEIGHT_Q6_K,         [NDV_FORMAT_iq4_nl] = NDV_WEIGHT_IQ4_NL,
    [NDV_FORMAT_iq4_xs] = NDV_WEIGHT_IQ4_XS,     [NDV_FORMAT_iq2_xxs] = NDV_WEIGHT_IQ2_XXS,
    [NDV_FORMAT_iq2_xs] = NDV_WEIGHT_IQ2_XS,     [NDV_FORMAT_iq3_xxs] = NDV_WEIGHT_IQ3_XXS,
    [NDV_FORMAT_iq1_s] = NDV_WEIGHT_IQ1_S,       [NDV_FORMAT_iq3_s] = NDV_WEIGHT_IQ3_S,
    [NDV_FORMAT_iq2_s] = NDV_WEIGHT_IQ2_S,       [NDV_FORMAT_iq1_m] = NDV_WEIGHT_IQ1_M,
    [NDV_FORMAT_mxfp4] = NDV_WEIGHT_MXFP4};

static int require_pointer(const void *pointer, const char *name) {
    return pointer ? NDV_OK : ndv_fail(NDV_ERROR_ARGUMENT, "%s is a null pointer", name);
}

static int find_type(weight_type *type, int public_format, int64_t rows, int64_t columns) {
    int code = 0;
    while (code < NDV_FORMAT_COUNT && public_formats[code] != public_format) code++;
    if (code == NDV_FORMAT_COUNT)
        return ndv_fail(NDV_ERROR_ARGUMENT, "%d is no ndv_weight_format", public_format);

    /* No format takes more room than float32, so no size below can overflow if that does not. */
    int64_t bytes;
    if (rows < 0 || columns < 0 || __builtin_mul_overflow(rows ?: 1, columns ?: 1, &bytes) ||
        bytes > INT64_MAX / NDV_PANEL_ROWS / (int64_t)sizeof(float))
        return ndv_fail(NDV_ERROR_SHAPE, "no weight can have %lld rows and %lld columns",
                        (long long)rows, (long long)columns);
    const ndv_format format = ndv_format_of(code);
    if (columns % format.elements != 0)
        return ndv_fail(NDV_ERROR_SHAPE, "%lld columns are not whole blocks of %d, as %s needs",
                        (long long)columns, format.elements, ndv_format_name(code));
    *type = (weight_type){code, rows, columns, columns / format.elements * format.bytes};
    return NDV_OK;
}

static int require_length(const weight_type *type, size_t nbytes) {
    if (nbytes == (size_t)(type->rows * type->row_bytes)) return NDV_OK;
    return ndv_fail(NDV_ERROR_SHAPE, "%s of shape (%lld, %lld) takes %lld bytes, not %zu",
                    ndv_format_name(type->format), (long long)type->rows, (long long)type->columns,
                    (long long)(type->rows * type->row_bytes), nbytes);
}

int ndv_weight_nbytes(size_t *nbytes, int format, int64_t rows, int64_t columns) {
    weight_type type;
    NDV_TRY(ndv_blame(__func__, require_pointer(nbytes, "nbytes")));
    NDV_TRY(ndv_blame(__func__, find_type(&type, format, rows, columns)));
    *nbytes = type.rows * type.row_bytes;
    return NDV_OK;
}

/* ---- Between standard bytes and panels ---- */

/* One of the instructions that make a weight, which all run on the host. */
static int run(ndv_opcode opcode, const ndv_view *out, const ndv_view *x, const void *attributes,
               int64_t words) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(x)));
    const ndv_instruction in = {opcode, 1, 2, call.operands, words, attributes};
    return ndv_execute(&ndv_cpu, &in, NULL);
}

/* Fills `rows` rows of the panels, from row `top` on, from their standard bytes. */
static int fill_rows(ndv_weight *weight, int64_t top, int64_t rows, const void *bytes) {
    const ndv_view standard = {(void *)bytes, NDV_UINT8, NDV_CPU, 2,
                               (int64_t[]){rows, weight->type.row_bytes}};
    const ndv_repack what = {weight->type.format, .to = top, .rows = rows};
    return run(NDV_OP_REPACK, &weight->panels, &standard, &what, NDV_WORDS(what));
}

/* Writes the standard bytes of some rows of floats. */
static int encode(const weight_type *type, char *bytes, const ndv_view *values) {
    const ndv_format format = ndv_format_of(type->format);
    if (!format.group)
        return ndv_copy(&(ndv_view){bytes, format.dtype, NDV_CPU, 2, values->shape}, values, NULL);
    const ndv_view blocks = {bytes, NDV_UINT8, NDV_CPU, 2,
                             (int64_t[]){values->shape[0], type->row_bytes}};
    return run(NDV_OP_QUANTISE, &blocks, values, (int64_t[]){type->format}, 1);
}

/* Encodes and repacks a few megabytes of rows at a time. */
static int fill_from_values(ndv_weight *weight, const ndv_tensor *matrix) {
    const weight_type *type = &weight->type;
    if (type->rows == 0 || type->row_bytes == 0) return NDV_OK;
    const int64_t step = round_up(ceil_div(CHUNK_BYTES, type->row_bytes), NDV_PANEL_ROWS);
    char *bytes = ndv_allocate(min64(step, type->rows) * type->row_bytes, false);
    int status = bytes ? NDV_OK : NDV_ERROR_MEMORY;
    for (int64_t top = 0; top < type->rows && status == NDV_OK; top += step) {
        const int64_t shape[] = {min64(step, type->rows - top), type->columns};
        const ndv_view values = {matrix->data + top * matrix->strides[0],
                                 matrix->dtype,
                                 NDV_CPU,
                                 2,
                                 shape,
                                 matrix->strides};
        status = encode(type, bytes, &values);
        if (status == NDV_OK) status = fill_rows(weight, top, shape[0], bytes);
    }
    ndv_free(bytes);
    return status;
}

static int write_bytes(void *bytes, size_t nbytes, const ndv_weight *weight) {
    NDV_TRY(require_pointer(weight, "weight"));
    NDV_TRY(require(!weight->buffer, NDV_ERROR_DEVICE, "the weight is on a GPU"));
    const weight_type *type = &weight->type;
    NDV_TRY(require_length(type, nbytes));
    const ndv_view standard = {bytes, NDV_UINT8, NDV_CPU, 2,
                               (int64_t[]){type->rows, type->row_bytes}};
    const ndv_repack what = {type->format, .rows = type->rows};
    return run(NDV_OP_REPACK, &standard, &weight->panels, &what, NDV_WORDS(what));
}

int ndv_weight_to_bytes(void *bytes, size_t nbytes, const ndv_weight *weight) {
    return ndv_blame(__func__, write_bytes(bytes, nbytes, weight));
}

/* ---- Making and freeing ---- */

static int64_t panel_bytes(const ndv_weight *weight) {
    return weight->shape[0] * weight->shape[1] * weight->shape[2];
}

/* A weight on the host, with only the rows that fill up its last panel written. */
static int create(ndv_weight **made, const weight_type *type, int device) {
    if (!within(device, NDV_CPU, NDV_CUDA))
        return ndv_fail(NDV_ERROR_ARGUMENT, "device %d is neither NDV_CPU nor NDV_CUDA", device);
    if (device == NDV_CUDA) NDV_TRY(ndv_cuda.status());
    ndv_weight *weight = *made = malloc(sizeof *weight);
    if (!weight) return ndv_fail(NDV_ERROR_MEMORY, "cannot allocate a weight's record");
    *weight = (ndv_weight){*type,
                           {ceil_div(type->rows, NDV_PANEL_ROWS), type->row_bytes, NDV_PANEL_ROWS},
                           {NULL, NDV_UINT8, NDV_CPU, 3, weight->shape}};
    char *panels = weight->panels.data = ndv_allocate(panel_bytes(weight), false);
    if (!panels) return NDV_ERROR_MEMORY;
    const int64_t in_full_panels = type->rows / NDV_PANEL_ROWS * NDV_PANEL_ROWS * type->row_bytes;
    memset(panels + in_full_panels, 0, panel_bytes(weight) - in_full_panels);
    return NDV_OK;
}

static int move_to_gpu(ndv_weight *weight) {
    const ndv_gpu_runtime *gpu = ndv_gpu();
    char *on_host = weight->panels.data, *on_gpu;
    ndv_buffer *buffer;
    ndv_stream stream = {0};
    NDV_TRY(gpu->current(&stream.device));
    NDV_TRY(gpu->allocate(&buffer, &on_gpu, panel_bytes(weight), false, &stream));
    weight->buffer = buffer, weight->panels.data = on_gpu, weight->panels.device = NDV_CUDA;
    const int status = gpu->upload(on_gpu, buffer, on_host, panel_bytes(weight), &stream);
    ndv_free(on_host);
    /* The caller's streams are unknown to the buffer, so freeing it must wait for them all. */
    return status == NDV_OK ? gpu->lend(buffer, NULL) : status;
}

/* Hands over a weight that has been filled with this `status`, or frees it if anything failed. */
static int deliver(ndv_weight **to, ndv_weight *weight, int device, int status) {
    if (status == NDV_OK && device == NDV_CUDA) status = move_to_gpu(weight);
    if (status == NDV_OK)
        *to = weight;
    else
        ndv_weight_free(weight);
    return status;
}

int ndv_weight_from_bytes(ndv_weight **weight, const void *bytes, size_t nbytes, int format,
                          int64_t rows, int64_t columns, int device) {
    weight_type type;
    NDV_TRY(ndv_blame(__func__, require_pointer(weight, "weight")));
    NDV_TRY(ndv_blame(__func__, find_type(&type, format, rows, columns)));
    NDV_TRY(ndv_blame(__func__, require_length(&type, nbytes)));
    ndv_weight *made = NULL;
    int status = create(&made, &type, device);
    if (status == NDV_OK) status = fill_rows(made, 0, rows, bytes);
    return ndv_blame(__func__, deliver(weight, made, device, status));
}

static int pack(ndv_weight **weight, const ndv_tensor *matrix, int format, int device) {
    weight_type type;
    NDV_TRY(require_pointer(weight, "weight"));
    NDV_TRY(require(matrix->on_host, NDV_ERROR_DEVICE, "the matrix must be in host memory"));
    NDV_TRY(ndv_check_tensor(matrix, &(ndv_span){0}));
    NDV_TRY(find_type(&type, format, matrix->shape[0], matrix->shape[1]));
    if (ndv_format_of(type.format).group && !ndv_can_quantise(type.format))
        return ndv_fail(NDV_ERROR_ARGUMENT, "%s comes only from bytes",
                        ndv_format_name(type.format));
    ndv_weight *made = NULL;
    int status = create(&made, &type, device);
    if (status == NDV_OK) status = fill_from_values(made, matrix);
    return deliver(weight, made, device, status);
}

int ndv_weight_pack(ndv_weight **weight, const ndv_view *matrix, int format, int device) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, INPUT(matrix)));
    if (matrix->rank != 2) return ndv_refuse_views(&call, NDV_ERROR_SHAPE, "it takes two axes");
    if (!ndv_is_float(matrix->dtype))
        return ndv_refuse_views(&call, NDV_ERROR_DTYPE, "it takes floats");
    return ndv_blame(__func__, pack(weight, &call.operands[0], format, device));
}

void ndv_weight_free(ndv_weight *weight) {
    if (!weight) return;
    const ndv_gpu_runtime *gpu;
    if (!weight->buffer)
        ndv_free(weight->panels.data);
    else if ((gpu = ndv_gpu()))
        gpu->release(weight->buffer); /* a forked child has no GPU */
    free(weight);
}

/* ---- Ops ---- */

int ndv_weight_unpack(const ndv_view *out, const ndv_weight *weight, const ndv_view *indices,
                      void *stream) {
    NDV_TRY(ndv_blame(__func__, require_pointer(weight, "weight")));
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), {NULL, &weight->panels},
                  {"indices", indices, .is_optional = true, .is_anywhere = true}));
    const ndv_unpack what = {weight->type.format, weight->type.rows};
    return ndv_finish(&call, NDV_OP_UNPACK, &what, NDV_WORDS(what), stream);
}

/* An instruction sees only bytes in whole panels, and would take fewer rows than there are. */
static int require_fit(const ndv_call *call, const weight_type *type, int64_t experts) {
    const ndv_tensor *out = &call->operands[NDV_LINEAR_OUT], *x = &call->operands[NDV_LINEAR_X];
    const ndv_format format = ndv_format_of(type->format);
    const bool fits = out->rank > 0 && experts * out->shape[out->rank - 1] == type->rows &&
                      x->rank > 0 && x->shape[x->rank - 1] == type->columns;
    if (fits && (format.group || widens_to(format.dtype, out->dtype))) return NDV_OK;
    const int status =
        ndv_fail(fits ? NDV_ERROR_DTYPE : NDV_ERROR_SHAPE,
                 "the views do not suit a %s weight of shape (%lld, %lld)",
                 ndv_format_name(type->format), (long long)type->rows, (long long)type->columns);
    return ndv_refuse_views(call, status, ndv_last_error());
}

int ndv_linear(const ndv_view *out, const ndv_view *x, const ndv_weight *weight,
               const ndv_view *bias, void *stream) {
    NDV_TRY(ndv_blame(__func__, require_pointer(weight, "weight")));
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(x), {NULL, &weight->panels}, OPTIONAL(bias)));
    NDV_TRY(require_fit(&call, &weight->type, 1));
    return ndv_finish(&call, NDV_OP_LINEAR, (int64_t[]){weight->type.format}, 1, stream);
}

int ndv_linear_experts(const ndv_view *out, const ndv_view *x, const ndv_weight *weight,
                       const ndv_view *experts, const ndv_view *bias, void *stream) {
    NDV_TRY(ndv_blame(__func__, require_pointer(weight, "weight")));
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(x), {NULL, &weight->panels},
                  ANYWHERE(experts), OPTIONAL(bias)));
    const int64_t n = out->rank > 0 ? out->shape[out->rank - 1] : 0;
    const ndv_stack stack = {weight->type.format, n > 0 ? weight->type.rows / n : 0};
    NDV_TRY(require_fit(&call, &weight->type, stack.experts));
    return ndv_finish(&call, NDV_OP_LINEAR_EXPERTS, &stack, NDV_WORDS(stack), stream);
}
