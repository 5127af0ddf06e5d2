/* Gathering, scattering, and finding the true elements of a mask. */
#include "api/call.h"

enum { MOST_INDICES = 8 };
_Static_assert(NDV_FIRST_INDEX + MOST_INDICES <= NDV_MAX_VIEWS, "a call holds all the indices");

static int add_indices(ndv_call *call, const ndv_view *indices, int count) {
    if (!within(count, 1, MOST_INDICES))
        return ndv_refuse(call->function, NDV_ERROR_ARGUMENT,
                          "there must be 1 to %d views of indices, not %d", MOST_INDICES, count);
    for (int i = 0; i < count; i++, indices++)
        NDV_TRY(ndv_add_argument(call, (ndv_argument)ANYWHERE(indices)));
    return NDV_OK;
}

int ndv_gather(const ndv_view *out, const ndv_view *x, const ndv_view *indices, int count,
               void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(x)));
    NDV_TRY(add_indices(&call, indices, count));
    return ndv_finish(&call, NDV_OP_GATHER, NULL, 0, stream);
}

static int scatter(const char *function, ndv_opcode opcode, const ndv_view *out,
                   const ndv_view *values, const ndv_view *indices, int count, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, function, OUTPUT(out), INPUT(values)));
    NDV_TRY(add_indices(&call, indices, count));
    return ndv_finish(&call, opcode, NULL, 0, stream);
}

int ndv_scatter(const ndv_view *out, const ndv_view *values, const ndv_view *indices, int count,
                void *stream) {
    return scatter(__func__, NDV_OP_SCATTER, out, values, indices, count, stream);
}

int ndv_scatter_add(const ndv_view *out, const ndv_view *values, const ndv_view *indices, int count,
                    void *stream) {
    return scatter(__func__, NDV_OP_SCATTER_ADD, out, values, indices, count, stream);
}

/* The driver trusts the count, and would find it wrong only after it has written. */
static int check_count(const ndv_call *call) {
    const ndv_tensor *out = &call->operands[0], *mask = &call->operands[1];
    int64_t count, ones[NDV_MAX_RANK];
    for (int axis = 0; axis < mask->rank; axis++) ones[axis] = 1;
    ndv_tensor operands[] = {
        {(char *)&count, NDV_INT64, mask->rank, sizeof count, ones, ones, .on_host = true}, *mask};
    const ndv_reduce how = {NDV_COUNT_NONZERO, (UINT64_C(1) << mask->rank) - 1};
    const ndv_instruction in = {NDV_OP_REDUCE, 1, 2, operands, NDV_WORDS(how), (int64_t *)&how};
    NDV_TRY(ndv_blame(call->function, ndv_execute(&ndv_cpu, &in, NULL)));
    if (count == out->shape[0]) return NDV_OK;
    return ndv_refuse(call->function, NDV_ERROR_SHAPE,
                      "the mask has %lld true elements, but out has %lld rows", (long long)count,
                      (long long)out->shape[0]);
}

int ndv_nonzero(const ndv_view *out, const ndv_view *mask, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(mask)));
    if (mask->device == NDV_CPU && mask->dtype == NDV_BOOL && out->rank == 2)
        NDV_TRY(check_count(&call));
    return ndv_finish(&call, NDV_OP_NONZERO, NULL, 0, stream);
}
