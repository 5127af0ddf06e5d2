/* An instruction bound to memory, and the devices that run it. */
#pragma once

#include "core/tensor.h"
#include "include/ndview_ops.h"

typedef struct ndv_epilogue ndv_epilogue;

typedef struct {
    ndv_opcode opcode;
    int outputs, count;   /* of operands; the inputs follow the outputs */
    ndv_tensor *operands; /* ndv_execute may point inputs at copies */
    int64_t attribute_count;
    const int64_t *attributes;
    /* Only a prepared program sets these, and only on the CPU. */
    ndv_epilogue *epilogue;        /* see cpu/ops/epilogue.h */
    const ndv_tensor *next_weight; /* of the next packed product, for a product to prefetch */
} ndv_instruction;

/* `stream` is a cudaStream_t, which the CPU ignores. */
typedef struct {
    int (*status)(void); /* NDV_OK if the device can be used */
    /* Working memory, or null with the message set. `free` accepts null. */
    void *(*allocate)(int64_t bytes, void *stream);
    void (*free)(void *data, void *stream);
    /* Calls the driver of a checked instruction whose outputs are safe to write. */
    int (*launch)(const ndv_instruction *instruction, void *stream);
} ndv_device;

extern const ndv_device ndv_cpu, ndv_cuda;

/* A copy that stands in for an input during one launch. The copies make a list on the heap, as an
 * instruction may need dozens and its thread may have little stack. */
typedef struct ndv_operand_copy {
    struct ndv_operand_copy *next;
    void *memory;
    int64_t strides[NDV_MAX_RANK];
} ndv_operand_copy;

/* Puts an entry with no memory yet at the head of the list. */
int ndv_add_operand_copy(ndv_operand_copy **list);
void ndv_free_operand_copies(ndv_operand_copy *list, const ndv_device *device, void *stream);

/* The slots of a program whose `buffers` entry is not null are in the memory of `device`. */
typedef struct {
    const ndv_device *device;
    void *stream;
    ndv_buffer *const *buffers;
} ndv_placement;

/* The words of a program's header. */
enum { NDV_SLOTS, NDV_INSTRUCTIONS, NDV_WRITTEN };

/* ndv_run. With no placement, every slot is host memory. */
int ndv_run_placed(const int64_t *program, void *const *pointers, const ndv_placement *placement);

/* Checks an instruction, copies the inputs that its outputs would destroy, and launches it. */
int ndv_execute(const ndv_device *device, const ndv_instruction *instruction, void *stream);

/* Whether ndv_execute would do nothing but launch the instruction. */
bool ndv_is_ready_to_launch(const ndv_instruction *instruction);
