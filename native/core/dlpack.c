/* DLPack capsules, and their deleters.
 *
 * These are in C because of when they run. A capsule's destructor may run while an exception is
 * pending, and a tensor's deleter on any thread, or after Python has shut down. A callback written
 * in Python survives none of those. */
#include <stdlib.h>
#include <string.h>

#include "core/base.h"

/* A consumer renames a capsule when it takes over the duty of calling the deleter. */
static const char *const NAMES[] = {"dltensor", "dltensor_versioned"};
static const char *const USED_NAMES[] = {"used_dltensor", "used_dltensor_versioned"};

static ndv_python python;

void ndv_dlpack_start(const ndv_python *functions) { python = *functions; }

/* What an exported capsule points to. The `context` of its record is the object that owns the
 * memory. */
typedef struct {
    union {
        ndv_dl_legacy legacy;
        ndv_dl_versioned versioned;
    };
    int64_t shape_and_strides[];
} export;

static void end_export(void *self, void *owner) {
    free(self);
    if (!python.Py_IsInitialized()) return;
    int state = python.PyGILState_Ensure();
    python.Py_DecRef(owner);
    python.PyGILState_Release(state);
}

static void delete_legacy(ndv_dl_legacy *self) { end_export(self, self->context); }
static void delete_versioned(ndv_dl_versioned *self) { end_export(self, self->context); }

static ndv_dl_import unused_contents(void *capsule) {
    void *found[2];
    for (int i = 0; i < 2; i++)
        found[i] = python.PyCapsule_IsValid(capsule, NAMES[i])
                       ? python.PyCapsule_GetPointer(capsule, NAMES[i])
                       : NULL;
    return (ndv_dl_import){found[0], found[1]};
}

void ndv_dlpack_release(ndv_dl_import *held) {
    if (held->legacy && held->legacy->deleter) held->legacy->deleter(held->legacy);
    if (held->versioned && held->versioned->deleter) held->versioned->deleter(held->versioned);
}

static void destroy_capsule(void *capsule) {
    ndv_dl_import unused = unused_contents(capsule);
    ndv_dlpack_release(&unused);
}

void ndv_dlpack_take(void *capsule, ndv_dl_import *into) {
    *into = unused_contents(capsule);
    if (into->legacy || into->versioned)
        python.PyCapsule_SetName(capsule, USED_NAMES[into->versioned != NULL]);
}

void *ndv_dlpack_capsule(void *owner, const ndv_dl_versioned *model) {
    ndv_dl_tensor tensor = model->tensor;
    const size_t axes = tensor.rank * sizeof(int64_t);
    export *made = malloc(sizeof *made + 2 * axes);
    if (!made) return python.PyErr_NoMemory();
    tensor.shape = memcpy(made->shape_and_strides, tensor.shape, axes);
    tensor.strides = memcpy(made->shape_and_strides + tensor.rank, tensor.strides, axes);
    if (model->major)
        made->versioned = (ndv_dl_versioned){model->major,     model->minor, owner,
                                             delete_versioned, model->flags, tensor};
    else
        made->legacy = (ndv_dl_legacy){tensor, owner, delete_legacy};

    void *capsule = python.PyCapsule_New(made, NAMES[model->major != 0], destroy_capsule);
    if (capsule)
        python.Py_IncRef(owner);
    else
        free(made);
    return capsule;
}
