/* Binds the packed instructions of ndv_run to pointers. ndview_private.h gives the format. */
#include "core/instruction.h"
#include "cpu/runtime/pool.h"

/* Long enough for most ops to finish, short enough that Ctrl-C feels prompt. */
static const double LOCK_WAIT_SECONDS = 0.02;

typedef struct {
    const int64_t *next;
    void *const *pointers;
    int64_t slots;
    const ndv_placement *placement;
} reader;

static const int64_t *take(reader *r, int64_t words) {
    r->next += words;
    return r->next - words;
}

static int malformed(const char *part) {
    return ndv_fail(NDV_ERROR_ARGUMENT, "the program has a malformed %s", part);
}

static int read_operand(reader *r, ndv_tensor *operand) {
    const int64_t *head = take(r, 5);
    const int64_t slot = (int32_t)head[0], shift = head[0] >> 32;
    int64_t offset = head[1], dtype = head[2], item_size = head[3], rank = head[4];
    if (!within(slot, 0, r->slots - 1) || !within(dtype, 0, NDV_OPAQUE) ||
        !within(rank, 0, NDV_MAX_RANK))
        return malformed("operand");
    const int64_t *shape = take(r, rank), *strides = take(r, rank);
    if (shift > 0) offset += ((const int64_t *)r->pointers[r->slots - 1])[shift - 1];
    char *base = r->pointers[slot];
    bool on_host = !r->placement || !r->placement->buffers[slot];
    *operand =
        (ndv_tensor){base ? base + offset : NULL, dtype, rank, item_size, shape, strides, on_host};
    return NDV_OK;
}

static int run_instruction(reader *r) {
    const int64_t *head = take(r, 4);
    int64_t opcode = head[0], outputs = head[1], inputs = head[2], attributes = head[3];
    if (!within(opcode, 0, NDV_OP_COUNT - 1) || !within(outputs, 1, NDV_MAX_OPERANDS) ||
        !within(inputs, 0, NDV_MAX_OPERANDS - outputs) || attributes < 0)
        return malformed("instruction");

    ndv_tensor operands[NDV_MAX_OPERANDS];
    for (int i = 0; i < outputs + inputs; i++) NDV_TRY(read_operand(r, &operands[i]));
    ndv_instruction in = {opcode, outputs, outputs + inputs, operands, attributes, r->next};
    take(r, attributes);

    bool all_on_host = true;
    for (int i = 0; i < in.count; i++) {
        if (i < outputs && operands[i].on_host != operands[0].on_host)
            return malformed("placement");
        all_on_host &= operands[i].on_host;
    }
    /* An op runs where its output is. The exception is a copy from the device, which the GPU does.
     */
    if (all_on_host) return ndv_execute(&ndv_cpu, &in, NULL);
    if (operands[0].on_host && opcode != NDV_OP_COPY) return malformed("placement");
    return ndv_execute(r->placement->device, &in, r->placement->stream);
}

int ndv_cpu_status(void) { return ndv_cpu.status(); }

static int check_header(const int64_t *program, void *const *pointers) {
    return program && pointers && program[NDV_SLOTS] >= 0 ? NDV_OK : malformed("header");
}

int ndv_run_placed(const int64_t *program, void *const *pointers, const ndv_placement *placement) {
    NDV_TRY(check_header(program, pointers));
    reader r = {program + NDV_WRITTEN + program[NDV_SLOTS], pointers, program[NDV_SLOTS],
                placement};
    if (program[NDV_INSTRUCTIONS] == 1) return run_instruction(&r);
    int status = NDV_OK;
    ndv_begin_jobs();
    for (int64_t left = program[NDV_INSTRUCTIONS]; left > 0 && status == NDV_OK; left--)
        status = run_instruction(&r);
    ndv_end_jobs();
    return status;
}

int ndv_run(const int64_t *program, void *const *pointers) {
    return ndv_run_placed(program, pointers, NULL);
}

int ndv_run_locked(const int64_t *program, void *const *table) {
    NDV_TRY(check_header(program, table));
    ndv_lock *const *locks = (ndv_lock *const *)(table + program[NDV_SLOTS]);
    ndv_hold hold = {0};
    int status =
        ndv_acquire(&hold, locks, program + NDV_WRITTEN, program[NDV_SLOTS], LOCK_WAIT_SECONDS);
    if (status == NDV_OK) status = ndv_run(program, table);
    ndv_release(&hold);
    return status;
}
