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

/* Checks an instruction, copies the inputs that its outputs would destroy, and launches it. */
int ndv_execute(const ndv_device *device, const ndv_instruction *instruction, void *stream);
