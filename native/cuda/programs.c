/* Runs a program on a GPU.
 *
 * Instructions that need nothing but kernels are not launched as they come, but gathered into a
 * script. That lets two of them share a launch, and all of them replay as a graph. */
#include <stdlib.h>
#include <string.h>

#include "cuda/runtime.h"

enum { MOST_SCRIPT_WORDS = 1 << 17 }; /* some 2000 instructions, as graphs.c keeps their scripts */

/* In a script, an instruction is this, its attributes, and then its operands. */
typedef struct {
    int64_t opcode, outputs, count, attribute_count;
} instruction_words;

/* An operand is this, its shape and its strides. A scalar on the host is written by its value. */
typedef struct {
    int64_t dtype, item_size, rank, on_host, address_or_value;
} operand_words;

/* The `stream` of the device below. */
typedef struct {
    ndv_queue queue;
    ndv_script script;
    int64_t room;
    int status; /* of a script that had no way to return it */
} program_run;

static void append(ndv_script *script, const void *words, int64_t count) {
    if (count > 0) memcpy(script->words + script->length, words, count * sizeof(int64_t));
    script->length += count;
}

static int write_instruction(program_run *run, const ndv_instruction *in) {
    ndv_script *script = &run->script;
    const int64_t most = script->length + NDV_WORDS(instruction_words) + in->attribute_count +
                         in->count * (NDV_WORDS(operand_words) + 2 * NDV_MAX_RANK);
    if (most > run->room) {
        int64_t *grown = realloc(script->words, 2 * most * sizeof *grown);
        if (!grown) return ndv_fail(NDV_ERROR_MEMORY, "cannot list a program's instructions");
        script->words = grown, run->room = 2 * most;
    }
    const instruction_words head = {in->opcode, in->outputs, in->count, in->attribute_count};
    append(script, &head, NDV_WORDS(head));
    append(script, in->attributes, in->attribute_count);
    for (const ndv_tensor *x = in->operands; x < in->operands + in->count; x++) {
        operand_words operand = {x->dtype, x->item_size, x->rank, x->on_host,
                                 x->on_host ? 0 : (intptr_t)x->data};
        if (x->on_host) memcpy(&operand.address_or_value, x->data, x->item_size);
        append(script, &operand, NDV_WORDS(operand));
        append(script, x->shape, x->rank), append(script, x->strides, x->rank);
    }
    script->instructions++;
    return NDV_OK;
}

static ndv_instruction read_instruction(int64_t **next, ndv_tensor *operands) {
    const instruction_words *head = (const instruction_words *)*next;
    const int64_t *attributes = (const int64_t *)(head + 1);
    *next += NDV_WORDS(*head) + head->attribute_count;
    for (int i = 0; i < head->count; i++) {
        operand_words *x = (operand_words *)*next;
        char *data = x->on_host ? (char *)&x->address_or_value : (char *)x->address_or_value;
        const int64_t *shape = (const int64_t *)(x + 1);
        operands[i] =
            (ndv_tensor){data, x->dtype, x->rank, x->item_size, shape, shape + x->rank, x->on_host};
        *next += NDV_WORDS(*x) + 2 * x->rank;
    }
    return (ndv_instruction){head->opcode, head->outputs,         head->count,
                             operands,     head->attribute_count, attributes};
}

static bool are_apart(const ndv_tensor *a, const ndv_tensor *b) {
    return ndv_overlap_between(a, b) == NDV_DISJOINT;
}

/* In decoding, each norm is of one row and feeds a product, whose kernel can do both. The blocks of
 * one launch run in no order, so neither output may touch what any block reads. */
static bool can_share_launch(const ndv_instruction *norm, const ndv_instruction *in) {
    if (norm->opcode != NDV_OP_NORM || in->opcode != NDV_OP_LINEAR ||
        !ndv_gpu_product_can_take(norm))
        return false;
    const ndv_tensor *normalised = &norm->operands[0], *x = &in->operands[NDV_LINEAR_X];
    bool can = x->dtype == normalised->dtype && ndv_same_shape(x, normalised) &&
               ndv_same_elements(x, normalised);
    for (int i = 1; i < norm->count; i++)
        can = can && are_apart(normalised, &norm->operands[i]) &&
              are_apart(&in->operands[NDV_LINEAR_OUT], &norm->operands[i]);
    for (int i = 0; i < in->count; i++)
        can = can && (i == NDV_LINEAR_X || are_apart(normalised, &in->operands[i]));
    return can;
}

int ndv_gpu_drive_script(const ndv_script *script, const ndv_queue *queue) {
    ndv_tensor operands[2][NDV_MAX_OPERANDS];
    for (int64_t *next = script->words, *end = next + script->length; next < end;) {
        const ndv_instruction in = read_instruction(&next, operands[0]);
        int64_t *after = next;
        const ndv_instruction following = next < end ? read_instruction(&after, operands[1]) : in;
        if (queue->plan) queue->plan->used = 0;
        if (can_share_launch(&in, &following)) {
            NDV_TRY(ndv_gpu_norm_and_linear(&in, &following, queue));
            next = after;
        } else {
            NDV_TRY(ndv_gpu_drive(&in, queue));
        }
    }
    return NDV_OK;
}

static int end_script(program_run *run) {
    if (run->script.length > 0 && run->status == NDV_OK)
        run->status = ndv_gpu_replay(&run->script, run->queue);
    run->script.length = run->script.instructions = 0;
    return run->status;
}

/* A matmul may go to cuBLAS, which launches for itself. */
static bool needs_only_kernels(const ndv_instruction *in) {
    for (int i = 0; i < in->count; i++) {
        const ndv_tensor *x = &in->operands[i];
        if (x->on_host && (ndv_element_count(x) == 0 || !ndv_gpu_takes_as_it_is(in, x)))
            return false;
    }
    return in->opcode != NDV_OP_MATMUL;
}

static int launch(const ndv_instruction *in, void *context) {
    program_run *run = context;
    if (!needs_only_kernels(in)) {
        NDV_TRY(end_script(run));
        return ndv_cuda.launch(in, run->queue.stream);
    }
    if (run->script.length > MOST_SCRIPT_WORDS) end_script(run);
    NDV_TRY(run->status);
    NDV_TRY(ndv_gpu_prepare(in, run->queue.stream, &run->queue));
    return write_instruction(run, in);
}

static void *allocate(int64_t bytes, void *context) {
    return ndv_cuda.allocate(bytes, ((program_run *)context)->queue.stream);
}

/* The memory is a copy of an input, which the script may have yet to read. */
static void release(void *data, void *context) {
    program_run *run = context;
    end_script(run);
    ndv_cuda.free(data, run->queue.stream);
}

int ndv_gpu_run(const int64_t *program, void *const *pointers, ndv_buffer *const *buffers,
                const ndv_stream *stream) {
    static const ndv_device scripting = {ndv_gpu_status, allocate, release, launch};
    ON_DEVICE(stream->device);
    for (int64_t slot = 0; slot < program[NDV_SLOTS]; slot++)
        if (buffers[slot]) NDV_TRY(ndv_gpu_use(buffers[slot], program[NDV_WRITTEN + slot], stream));
    if (program[NDV_INSTRUCTIONS] == 1)
        return ndv_run_placed(program, pointers,
                              &(ndv_placement){&ndv_cuda, stream->handle, buffers});

    program_run run = {{stream->handle}};
    const int status =
        ndv_run_placed(program, pointers, &(ndv_placement){&scripting, &run, buffers});
    const int last_status = end_script(&run);
    free(run.script.words);
    return status != NDV_OK ? status : last_status;
}
