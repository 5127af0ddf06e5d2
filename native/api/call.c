#include "api/call.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* ---- Messages ---- */

typedef struct {
    char characters[NDV_MESSAGE_SIZE];
    int length;
} text;

/* Appends as much as fits. */
static void append_list(text *to, const char *format, va_list arguments) {
    const int room = NDV_MESSAGE_SIZE - to->length;
    to->length += min64(vsnprintf(to->characters + to->length, room, format, arguments), room - 1);
}

__attribute__((format(printf, 2, 3))) static void append(text *to, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_list(to, format, arguments);
    va_end(arguments);
}

int ndv_refuse(const char *function, int status, const char *format, ...) {
    text complaint = {0};
    va_list arguments;
    va_start(arguments, format);
    append_list(&complaint, format, arguments);
    va_end(arguments);
    return ndv_fail(status, "%s: %s", function, complaint.characters);
}

int ndv_blame(const char *function, int status) {
    return status == NDV_OK ? NDV_OK : ndv_refuse(function, status, "%s", ndv_last_error());
}

static const char *const dtype_names[] = {
    [NDV_FLOAT32] = "float32", [NDV_FLOAT64] = "float64", [NDV_INT32] = "int32",
    [NDV_INT64] = "int64",     [NDV_FLOAT16] = "float16", [NDV_BFLOAT16] = "bfloat16",
    [NDV_BOOL] = "bool",       [NDV_INT8] = "int8",       [NDV_INT16] = "int16",
    [NDV_UINT8] = "uint8",     [NDV_UINT16] = "uint16",   [NDV_UINT32] = "uint32",
    [NDV_UINT64] = "uint64"};

/* As in "the shapes do not agree; out is float32 (2, 3), x is float32 (3, 2)". */
int ndv_refuse_views(const ndv_call *call, int status, const char *complaint) {
    text views = {0};
    for (int i = 0; i < call->count; i++) {
        const ndv_view *view = call->arguments[i].view;
        if (!call->arguments[i].name) continue;
        append(&views, "%s %s is %s (", i ? "," : ";", call->arguments[i].name,
               dtype_names[view->dtype]);
        for (int axis = 0; axis < view->rank; axis++)
            append(&views, "%s%lld", axis ? ", " : "", (long long)view->shape[axis]);
        append(&views, ")");
    }
    return ndv_refuse(call->function, status, "%s%s", complaint, views.characters);
}

/* ---- Views ---- */

static int check_fields(const char *function, const char *name, const ndv_view *view) {
    if (!view) return ndv_refuse(function, NDV_ERROR_ARGUMENT, "%s is a null pointer", name);
    if (!within(view->dtype, 0, NDV_LENGTH(dtype_names) - 1))
        return ndv_refuse(function, NDV_ERROR_DTYPE, "%s has the unknown dtype %d", name,
                          view->dtype);
    if (!within(view->device, NDV_CPU, NDV_CUDA))
        return ndv_refuse(function, NDV_ERROR_ARGUMENT,
                          "%s has the device %d, which is neither NDV_CPU nor NDV_CUDA", name,
                          view->device);
    if (!within(view->rank, 0, NDV_MAX_RANK))
        return ndv_refuse(function, NDV_ERROR_SHAPE, "%s has rank %d, outside 0 to %d", name,
                          view->rank, NDV_MAX_RANK);
    if (view->rank > 0 && !view->shape)
        return ndv_refuse(function, NDV_ERROR_ARGUMENT, "the shape of %s is a null pointer", name);
    return NDV_OK;
}

/* The GPU's side would upload any input. But a large one on the host is far more likely to be a
 * view whose `device` was never set, and reading that from the host would crash. */
static int check_device(const ndv_call *call, const ndv_argument *argument, const ndv_tensor *x) {
    if (x->on_host == call->operands[0].on_host) return NDV_OK;
    if (x->on_host && !argument->is_output && (argument->is_anywhere || ndv_repeats_one_element(x)))
        return NDV_OK;
    return ndv_refuse(call->function, NDV_ERROR_DEVICE, "%s is on %s, but %s is on %s",
                      argument->name ?: "the weight", x->on_host ? "the CPU" : "a GPU",
                      call->arguments[0].name, x->on_host ? "a GPU" : "the CPU");
}

int ndv_add_argument(ndv_call *call, ndv_argument argument) {
    const ndv_view *view = argument.view;
    if (!view && argument.is_optional) return NDV_OK;
    NDV_TRY(check_fields(call->function, argument.name, view));

    const int place = call->count++;
    const int64_t item_size = ndv_dtype_size(view->dtype);
    int64_t *shape = call->shapes[place], *strides = call->strides[place];
    int64_t dense = item_size; /* if this wraps, ndv_execute refuses the shape */
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        shape[axis] = view->shape[axis];
        strides[axis] = view->strides ? view->strides[axis] : dense;
        dense *= max64(shape[axis], 1);
    }
    call->operands[place] = (ndv_tensor){view->data,
                                         view->dtype,
                                         view->rank,
                                         item_size,
                                         shape,
                                         strides,
                                         .on_host = view->device == NDV_CPU};
    call->arguments[place] = argument;
    call->outputs += argument.is_output;
    return check_device(call, &argument, &call->operands[place]);
}

int ndv_begin(ndv_call *call, const char *function, const ndv_argument *arguments, int count) {
    call->function = function, call->outputs = call->count = 0;
    for (int i = 0; i < count; i++) NDV_TRY(ndv_add_argument(call, arguments[i]));
    return NDV_OK;
}

int ndv_finish(ndv_call *call, ndv_opcode opcode, const void *attributes, int64_t words,
               void *stream) {
    const ndv_instruction in = {opcode,         call->outputs, call->count,
                                call->operands, words,         attributes};
    const int status = ndv_execute(call->operands[0].on_host ? &ndv_cpu : &ndv_cuda, &in, stream);
    if (status == NDV_ERROR_SHAPE || status == NDV_ERROR_DTYPE)
        return ndv_refuse_views(call, status, ndv_last_error());
    return ndv_blame(call->function, status);
}

/* ---- Other arguments ---- */

int ndv_resolve_axis(const ndv_call *call, int *axis) {
    const int rank = call->operands[0].rank;
    if (!within(*axis, -rank, rank - 1))
        return ndv_refuse(call->function, NDV_ERROR_SHAPE, "axis %d is out of range for rank %d",
                          *axis, rank);
    if (*axis < 0) *axis += rank;
    return NDV_OK;
}

/* Each struct has had one size so far. When one grows, its earlier sizes must be accepted too. */
int ndv_read_options(const char *function, void *options, size_t size, const void *given) {
    if (!given) return NDV_OK;
    const size_t given_size = *(const size_t *)given;
    if (given_size != size)
        return ndv_refuse(function, NDV_ERROR_ARGUMENT,
                          "options->size is %zu, but must be the struct's sizeof, which is %zu at "
                          "this library's API level",
                          given_size, size);
    memcpy(options, given, size);
    return NDV_OK;
}

int ndv_require_finite(const char *function, const char *name, double value, double least) {
    if (!isfinite(value))
        return ndv_refuse(function, NDV_ERROR_ARGUMENT, "%s must be finite, not %g", name, value);
    if (value < least)
        return ndv_refuse(function, NDV_ERROR_ARGUMENT, "%s must be at least %g, not %g", name,
                          least, value);
    return NDV_OK;
}
