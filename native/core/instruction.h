/* An instruction bound to memory, and the devices that run it. */
#pragma once

#include "core/tensor.h"

typedef struct {
    ndv_opcode opcode;
    int outputs, count;   /* of operands; the inputs follow the outputs */
    ndv_tensor *operands; /* ndv_execute may point inputs at copies */
    int64_t attribute_count;
    const int64_t *attributes;
} ndv_instruction;

typedef struct {
    int (*status)(void);
    void *(*allocate)(int64_t bytes, void *stream);
    void (*free)(void *data, void *stream);
    /* Gets a checked instruction whose outputs are safe to write. */
    int (*launch)(const ndv_instruction *instruction, void *stream);
} ndv_device;

extern const ndv_device ndv_cpu, ndv_cuda;

/* What every device may assume about an op. */
typedef struct {
    int (*check)(const ndv_instruction *instruction);
    uint64_t in_place;    /* the bit set of inputs that may be the very elements of an output */
    bool runs_when_empty; /* to check its indices; other ops are skipped if they write nothing */
} ndv_signature;

extern const ndv_signature ndv_signatures[NDV_OP_COUNT];

/* The values that an operand of indices, positions or lengths may hold: [least, end). */
typedef struct {
    int64_t least, end;
} ndv_bounds;

/* False if the operand's values have no bounds. */
bool ndv_index_bounds(const ndv_instruction *instruction, int operand, ndv_bounds *bounds);
int ndv_refuse_index(const ndv_instruction *instruction, ndv_bounds bounds, const char *value);

/* Runs NDV_OP_SHIFT, which turns an index into a byte offset. */
int ndv_shift(const ndv_instruction *instruction);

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
