/* Binds the packed instructions of ndv_run to pointers. ndview_private.h gives the format. */
#include "core/ops.h"
#include "core/weights.h"
#include "cpu/ops/epilogue.h"
#include "cpu/runtime/pool.h"

/* Long enough for most ops to finish, short enough that Ctrl-C feels prompt. */
static const double LOCK_WAIT_SECONDS = 0.02;

/* The first word of an instruction. All but the opcode is zero until ndv_prepare notes it. The
 * notes are about the CPU's drivers, so a run with a placement ignores them. */
typedef struct {
    uint16_t opcode;
    bool is_checked;      /* it needs no check and no copy, whatever the pointers */
    bool has_epilogue;    /* the next instruction runs inside this one */
    uint32_t next_linear; /* the distance in words to the next packed product, or 0 */
} first_word;

typedef struct {
    const int64_t *next;
    void *const *pointers;
    int64_t slots;
    const ndv_placement *placement;
    bool has_shifts; /* whether an operand that it has read depends on one */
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
    const int64_t *shifts = r->pointers[r->slots - 1]; /* null while a program is prepared */
    if (shift > 0) r->has_shifts = true, offset += shifts ? shifts[shift - 1] : 0;
    char *base = r->pointers[slot];
    bool on_host = !r->placement || !r->placement->buffers[slot];
    *operand =
        (ndv_tensor){base ? base + offset : NULL, dtype, rank, item_size, shape, strides, on_host};
    return NDV_OK;
}

static const first_word *notes_of(const int64_t *instruction) {
    return (const first_word *)instruction;
}

static int read_instruction(reader *r, ndv_instruction *in, ndv_tensor *operands) {
    const int64_t *head = take(r, 4);
    int64_t opcode = notes_of(head)->opcode, outputs = head[1], inputs = head[2];
    if (head[0] < 0 || opcode >= NDV_OP_COUNT || !within(outputs, 1, NDV_MAX_OPERANDS) ||
        !within(inputs, 0, NDV_MAX_OPERANDS - outputs) || head[3] < 0)
        return malformed("instruction");
    for (int i = 0; i < outputs + inputs; i++) NDV_TRY(read_operand(r, &operands[i]));
    *in = (ndv_instruction){opcode, outputs, outputs + inputs, operands, head[3], take(r, head[3])};
    return NDV_OK;
}

/* A product and its epilogue have few operands, so there is room for both after `in`'s. */
static int launch_checked(reader *r, const int64_t *start, ndv_instruction *in) {
    const first_word *notes = notes_of(start);
    ndv_instruction other;
    ndv_tensor *room = in->operands + in->count;
    if (notes->next_linear) {
        reader ahead = *r;
        ahead.next = start + notes->next_linear;
        NDV_TRY(read_instruction(&ahead, &other, room));
        in->next_weight = &room[NDV_LINEAR_WEIGHT], room += other.count;
    }
    if (!notes->has_epilogue) return ndv_cpu.launch(in, NULL);
    NDV_TRY(read_instruction(r, &other, room));
    return ndv_launch_with_epilogue(in, &other);
}

static int run_instruction(reader *r) {
    const int64_t *start = r->next;
    ndv_tensor operands[NDV_MAX_OPERANDS];
    ndv_instruction in;
    NDV_TRY(read_instruction(r, &in, operands));
    if (!r->placement && notes_of(start)->is_checked) return launch_checked(r, start, &in);

    bool all_on_host = true;
    for (int i = 0; i < in.count; i++) {
        if (i < in.outputs && operands[i].on_host != operands[0].on_host)
            return malformed("placement");
        all_on_host &= operands[i].on_host;
    }
    /* An op runs where its output is. The exception is a copy from the device, which the GPU does.
     */
    if (all_on_host) return ndv_execute(&ndv_cpu, &in, NULL);
    if (operands[0].on_host && in.opcode != NDV_OP_COPY) return malformed("placement");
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
    for (int64_t left = program[NDV_INSTRUCTIONS]; left > 0 && status == NDV_OK;) {
        left -= 1 + (!placement && notes_of(r.next)->has_epilogue);
        status = run_instruction(&r);
    }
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

/* Checks the instructions on made-up addresses. Each of the program's own slots has a range to
 * itself, and the others, which may turn out to be the same memory, all start at SHARED_ADDRESS.
 * Only an instruction that writes the former gets a verdict that holds for any real addresses. */
static const uintptr_t SLOT_RANGE = UINT64_C(1) << 44, SHARED_ADDRESS = UINT64_C(1) << 62;

static bool writes_own_slots(const ndv_instruction *in) {
    for (int i = 0; i < in->outputs; i++)
        if ((uintptr_t)in->operands[i].data >= SHARED_ADDRESS / 2) return false;
    return true;
}

static int take_notes(reader *r, int64_t count) {
    ndv_tensor operands[2][NDV_MAX_OPERANDS];
    ndv_instruction both[2];
    first_word *previous = NULL, *last_linear = NULL;
    for (int64_t i = 0; i < count; i++) {
        first_word *notes = (first_word *)r->next;
        ndv_instruction *in = &both[i % 2];
        r->has_shifts = false;
        NDV_TRY(read_instruction(r, in, operands[i % 2]));
        notes->is_checked = !r->has_shifts && writes_own_slots(in) && ndv_is_ready_to_launch(in);
        if (notes->is_checked && previous && previous->is_checked)
            previous->has_epilogue = ndv_can_be_epilogue(&both[1 - i % 2], in);
        if (notes->is_checked && in->opcode == NDV_OP_LINEAR) {
            if (last_linear) last_linear->next_linear = (uint32_t)(notes - last_linear);
            last_linear = notes;
        }
        previous = notes;
    }
    return NDV_OK;
}

int ndv_check(const int64_t *program) {
    void *const nowhere[NDV_MAX_OPERANDS] = {0};
    if (!within(program[NDV_SLOTS], 1, NDV_MAX_OPERANDS)) return malformed("header");
    reader r = {program + NDV_WRITTEN + program[NDV_SLOTS], nowhere, program[NDV_SLOTS]};
    ndv_tensor operands[NDV_MAX_OPERANDS];
    ndv_instruction in;
    NDV_TRY(read_instruction(&r, &in, operands));
    return ndv_ops[in.opcode].check(&in);
}

int ndv_prepare(int64_t *program, int64_t first_own, int64_t own) {
    const int64_t slots = program[NDV_SLOTS];
    void **pointers = (void **)ndv_allocate(slots * sizeof *pointers, true);
    if (!pointers) return NDV_ERROR_MEMORY;
    for (int64_t slot = 0; slot < slots - 1; slot++) {
        const bool is_own = within(slot - first_own, 0, own - 1);
        pointers[slot] = (void *)(is_own ? (slot - first_own + 1) * SLOT_RANGE : SHARED_ADDRESS);
    }
    reader r = {program + NDV_WRITTEN + slots, pointers, slots};
    const int status = take_notes(&r, program[NDV_INSTRUCTIONS]);
    ndv_free(pointers);
    return status;
}
