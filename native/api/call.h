/* What the functions of ndview.h that take views are written with.
 *
 * Each begins a call with its views, in the order of its opcode's operands, turns its other
 * arguments into attributes, and finishes the call. ndv_execute then makes the same checks as for
 * Python. So the files of this folder check only what an instruction cannot express. */
#pragma once

#include "core/attributes.h"

enum { NDV_MAX_VIEWS = 11 }; /* attention has the most */

/* A view that a function was given, and its name in ndview.h. */
typedef struct {
    const char *name; /* null for the library's own views, which messages leave out */
    const ndv_view *view;
    bool is_output;
    bool is_optional; /* a null one is left out of the operands */
    bool is_anywhere; /* it may be on the host when the op runs on a GPU */
} ndv_argument;

#define OUTPUT(view) {#view, view, .is_output = true}
#define INPUT(view) {#view, view}
#define OPTIONAL(view) {#view, view, .is_optional = true}
#define ANYWHERE(view) {#view, view, .is_anywhere = true}
#define INDICES(options, field) {#field, (options).field, .is_optional = true, .is_anywhere = true}

/* The operands have their own copies of the shapes and strides, which a function may rearrange. */
typedef struct {
    const char *function;
    int outputs, count;
    ndv_argument arguments[NDV_MAX_VIEWS];
    ndv_tensor operands[NDV_MAX_VIEWS];
    int64_t shapes[NDV_MAX_VIEWS][NDV_MAX_RANK], strides[NDV_MAX_VIEWS][NDV_MAX_RANK];
} ndv_call;

/* Starts a call of the named function. Its first argument is an output, whose device it runs on. */
int ndv_begin(ndv_call *call, const char *function, const ndv_argument *arguments, int count);
#define BEGIN(call, function, ...)                                                                 \
    ndv_begin(call, function, (ndv_argument[]){__VA_ARGS__},                                       \
              NDV_LENGTH(((ndv_argument[]){__VA_ARGS__})))

int ndv_add_argument(ndv_call *call, ndv_argument argument);

/* Runs the instruction. `attributes` points to `words` 64-bit words. */
int ndv_finish(ndv_call *call, ndv_opcode opcode, const void *attributes, int64_t words,
               void *stream);

/* Fails with a message that starts with the function's name. */
int ndv_refuse(const char *function, int status, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

/* Passes on a status, and puts the function's name before the message of a failure. */
int ndv_blame(const char *function, int status);

/* Fails with a message that ends with the shape and dtype of each view. */
int ndv_refuse_views(const ndv_call *call, int status, const char *complaint) __attribute__((cold));

/* Makes an axis of the first output count from the start, and refuses one that it lacks. */
int ndv_resolve_axis(const ndv_call *call, int *axis);

/* Copies the caller's struct of options, if there is one, over `options`, which holds zeros. */
int ndv_read_options(const char *function, void *options, size_t size, const void *given);

/* Refuses a setting that is NaN, infinite, or less than `least`. */
int ndv_require_finite(const char *function, const char *name, double value, double least);
