#include "tests/engine/runners.h"

#include "tests/unit/suites.h"
#include "vm/engine/native/context.h"
#include "vm/engine/unicorn/unicorn.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define ENTRY_CAPACITY MIB(1)

static const struct run_limits no_limits = {UNLIMITED, UNLIMITED, UNLIMITED};

static void install(struct state *state, const struct sequence *sequence)
{
    struct memory *memory = state->memory;
    memory_map(memory, page_range(CODE_ADDRESS), PAGE_EXECUTE);
    memory_map(memory, page_range(DATA_ADDRESS), PAGE_WRITE);
    memory_map(memory, page_range(CONSTANTS_ADDRESS), PAGE_READ);
    memory_fill(memory, CODE_ADDRESS, sequence->code, sequence->size);
    memory_fill(memory, DATA_ADDRESS, sequence->data, sizeof sequence->data);
    state->registers = sequence->registers;
}

static struct ending ending_of(const struct state *state, int signal, uint64_t instructions)
{
    return (struct ending){signal, instructions, state->registers,
                           XXH3_64bits(memory_host(state->memory, DATA_ADDRESS), PAGE_BYTES)};
}

static struct ending execute(struct engine *engine, struct run_limits limits)
{
    traps_route_to(engine);
    struct stop stop = engine_run(engine, limits);
    return ending_of(engine->state, stop.signal, stop.instructions);
}

static struct ending execute_to_exact_stop(struct engine *engine, uint32_t seed)
{
    memory_write(engine->state->memory, DATA_ADDRESS + COUNTER_OFFSET, &(uint32_t){0},
                 sizeof(uint32_t));
    return execute(engine, (struct run_limits){UNLIMITED, EXACT_MARGIN + seed % 1000, UNLIMITED});
}

static struct {
    struct context *context;
    struct gateway gateway;
    int signal;
    guest_addr rip;
} hardware;

static void on_hardware_trap(int signal, siginfo_t *info, void *context)
{
    greg_t *rip = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    (void)info;
    hardware.signal = signal;
    hardware.rip = (guest_addr)*rip;
    *rip = (greg_t)hardware.gateway.leave;
}

static void prepare_hardware(void)
{
    static uint8_t stack[1 << 17];
    static const int signals[] = {SIGSEGV, SIGFPE, SIGILL};
    uint8_t *area = host_reserve(0, KIB(64), PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE);
    hardware.context = (struct context *)area;
    hardware.context->uses_avx = __builtin_cpu_supports("avx2");
    hardware.context->uses_x87 = true;
    hardware.gateway = gateway_build(&(struct assembler){area + KIB(8)}, hardware.context, false);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        sigaction(signals[i],
                  &(struct sigaction){.sa_sigaction = on_hardware_trap,
                                      .sa_flags = SA_SIGINFO | SA_ONSTACK},
                  NULL);
}

static const uint8_t *fetch_code(void *sequence, guest_addr page)
{
    return page == CODE_ADDRESS ? ((const struct sequence *)sequence)->code : NULL;
}

/* At a fault, every engine clears the flags that the program is about to overwrite. */
static void clear_dead_flags(struct registers *registers, const struct sequence *sequence)
{
    struct code *code = code_create((struct code_source){(void *)sequence, fetch_code, NULL});
    FOR_EACH_BIT(flag, code_dead_flags(code, registers->rip))
        registers->flags[flag] = 0;
    code_destroy(code);
}

/* The closing `syscall` becomes `ud2`, so every run ends in a signal. */
static struct ending run_on_hardware(struct state *state, const struct sequence *sequence)
{
    struct context *context = hardware.context;
    guest_addr end = CODE_ADDRESS + sequence->size - 2;
    memory_fill(state->memory, end, "\x0f\x0b", 2);
    mprotect((void *)CODE_ADDRESS, PAGE_BYTES, PROT_READ | PROT_EXEC);
    context->registers = &state->registers;
    context->flags = registers_packed_flags(&state->registers);
    memcpy(context->live, state->registers.gpr, sizeof context->live);
    gateway_run(hardware.gateway, context, (const uint8_t *)CODE_ADDRESS);
    memcpy(state->registers.gpr, context->live, sizeof context->live);
    registers_unpack_flags(&state->registers, context->flags);
    state->registers.rip = hardware.rip;
    clear_dead_flags(&state->registers, sequence);
    return ending_of(state, hardware.rip == end ? 0 : hardware.signal, 0);
}

static uint64_t hash_masks(struct sparse vector)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < vector.count; i++)
        hash = XXH3_64bits_withSeed(&vector.lines[i], 2 * sizeof(uint64_t), hash);
    return hash;
}

/* Moves guarded values to the ends of their ranges, where other conditions allow it. */
static void strain_guards(struct state *state, const struct entry *entry,
                          const struct sequence *sequence, GRand *random)
{
    struct entry_parts parts = entry_parts(entry);
    for (const struct guard *guard = parts.guards; guard < parts.guards + parts.guard_count;
         guard++)
        memcpy(state_writable(state, guard->address, guard->width),
               is_register_address(guard->address)
                   ? (const uint8_t *)&sequence->registers + (guard->address - REGISTER_PAGE)
                   : sequence->data + (guard->address - DATA_ADDRESS),
               guard->width);
    for (const struct guard *guard = parts.guards; guard < parts.guards + parts.guard_count;
         guard++) {
        uint8_t *bytes = state_writable(state, guard->address, guard->width);
        uint64_t before = state_value(state, guard->address, (unsigned)guard->width);
        memcpy(bytes, g_rand_boolean(random) ? &guard->low : &guard->high, guard->width);
        if (entry_check(entry, state, UNLIMITED, &(guest_addr){0}) != VERDICT_VALID)
            memcpy(bytes, &before, guard->width);
    }
}

static void scramble(struct state *state, const struct entry *entry,
                     const struct sequence *sequence, uint32_t seed)
{
    const struct sparse kept = entry_parts(entry).equal;
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct registers *registers = &state->registers;
    random_fill(random, registers->gpr, sizeof registers->gpr);
    for (size_t i = 0; i < VECTOR_COUNT; i++)
        random_fill(random, registers->vector[i],
                    __builtin_cpu_supports("avx2") ? VECTOR_BYTES : VECTOR_BYTES / 2);
    registers_set_rflags(registers, random_word(random) & 0x8d5);
    random_fill(random, state_writable(state, DATA_ADDRESS, PAGE_BYTES), PAGE_BYTES);
    for (size_t i = 0; i < kept.count; i++)
        line_apply(&kept.lines[i], state_writable(state, kept.lines[i].address, LINE_BYTES));
    strain_guards(state, entry, sequence, random);
}

static void run_tracked(struct engine *worker, struct engine *reference,
                        const struct sequence *sequence, uint32_t seed, struct outcome *outcome)
{
    static _Alignas(PAGE_BYTES) uint8_t buffer[ENTRY_CAPACITY];
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint64_t));
    struct entry *entry = (struct entry *)buffer;
    struct state *state = reference->state;
    enum segment_outcome result = SEGMENT_RETRY;
    guest_addr where = 0;

    traps_route_to(worker);
    engine_reset_tracking(worker);
    while (result == SEGMENT_RETRY) {
        worker->state->registers = sequence->registers;
        engine_begin_segment(worker, &(struct segment_start){.plan = &sequence->plan,
                                                             .carries_words = true,
                                                             .entry = entry,
                                                             .entry_capacity = sizeof buffer});
        engine_run(worker, no_limits);
        result = engine_end_segment(worker).outcome;
    }
    if (result != SEGMENT_COMPLETE)
        return;
    struct entry_parts parts = entry_parts(entry);
    outcome->read_set_hash = hash_masks(parts.equal);
    outcome->write_set_hash = hash_masks(parts.write);
    outcome->flow_count = parts.flow_count;
    outcome->step_count = parts.step_count;
    outcome->guard_count = parts.guard_count;
    for (size_t i = 0; i < parts.flow_count; i++) {
        outcome->folds_extreme |= parts.flows[i].kind >= FLOW_MIN;
        outcome->replays_vector |= parts.flows[i].kind == FLOW_REPLAY &&
                                   parts.flows[i].target == REGISTER_ADDRESS(vector[1][8]);
        outcome->replays_upper_half |= parts.flows[i].kind == FLOW_REPLAY &&
                                       parts.flows[i].target == REGISTER_ADDRESS(vector[1][24]);
    }
    for (size_t i = 0; i < parts.step_count; i++) {
        outcome->replays_store |= parts.steps[i].operation == OPERATION_STORE;
        outcome->replays_pairs |= (parts.steps[i].form & STEP_PAIR) != 0;
    }

    scramble(state, entry, sequence, seed);
    if (entry_check(entry, state, UNLIMITED, &where) != VERDICT_VALID)
        _exit(1);
    outcome->has_entry = entry_apply(entry, state, scratch);
    outcome->ending = ending_of(state, 0, parts.header.instructions);
    state->registers = sequence->registers;
    scramble(state, entry, sequence, seed);
    outcome->expected = execute(reference, no_limits);
}

/* After short segments alone, the native engine would take to polling. */
static void run_a_long_segment(struct engine *worker, struct state *state)
{
    static const struct sequence endless = {.code = {0x85, 0xc0, 0xeb, 0xfc}, /* test; jmp back */
                                            .size = 4};
    static struct entry entry;
    install(state, &endless);
    registers_reset(&worker->state->registers);
    worker->state->registers.rip = CODE_ADDRESS;
    engine_begin_segment(worker, &(struct segment_start){.plan = &endless.plan, .entry = &entry});
    engine_run(worker, (struct run_limits){1 << 20, UNLIMITED, UNLIMITED});
}

static void ignore(void *context, const struct execution *execution)
{
    (void)context, (void)execution;
}

static struct engine *create(struct state *state, bool unicorn, bool tracked, bool stepping)
{
    /* Stepping alone needs no backend, and Unicorn's reserves nothing at guest addresses. */
    struct engine_config config = {unicorn || stepping ? ENGINE_UNICORN : ENGINE_NATIVE,
                                   CPU_X86_64_V2, tracked, true, false};
    struct engine *engine = engine_create(state, config, NULL);
    engine->warm_up = stepping ? INT64_MAX : 0;
    return engine;
}

static void run_all(enum runner runner, enum course course, uint32_t count,
                    struct outcome *outcomes)
{
    static struct sequence sequence;
    bool tracked = runner >= TRACKED_NATIVE;
    bool unicorn = runner == ON_UNICORN || runner >= TRACKED_UNICORN;
    struct state state = {.memory =
                              memory_create(runner == ON_HARDWARE || runner == ON_NATIVE, NULL)};
    struct state worker_state = state;
    struct engine *engine =
        runner == ON_HARDWARE
            ? NULL
            : create(&state, unicorn, false, runner != ON_NATIVE && runner != ON_UNICORN);
    struct engine *worker = tracked ? create(&worker_state, unicorn, true, false) : NULL;

    if (!engine)
        prepare_hardware();
    if (runner == ON_STEPPER)
        engine_observe(engine, ignore, NULL);
    if (runner == TRACKED_UNICORN_WITH_HOOKS) {
        struct unicorn *backend = worker->self;
        backend->hooks_memory = true;
        machine_stop(&backend->machine);
    }
    for (uint32_t seed = 0; seed < count; seed++) {
        if (runner == TRACKED_NATIVE && seed % 16 == 0)
            run_a_long_segment(worker, &state);
        sequence_generate(&sequence, seed);
        install(&state, &sequence);
        if (runner >= TRACKED_UNICORN)
            ((struct unicorn *)worker->self)->private_uses =
                ((struct unicorn *)worker->self)->instructions = 0;
        if (tracked)
            run_tracked(worker, engine, &sequence, seed, &outcomes[seed]);
        else if (!engine)
            outcomes[seed].ending = run_on_hardware(&state, &sequence);
        else
            outcomes[seed].ending = course == TO_AN_EXACT_STOP ? execute_to_exact_stop(engine, seed)
                                                               : execute(engine, no_limits);
    }
}

const struct outcome *run_sequences(enum runner runner, enum course course, uint32_t count)
{
    struct outcome *outcomes =
        host_reserve(0, count * sizeof *outcomes, PROT_READ | PROT_WRITE, MAP_SHARED);
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        run_all(runner, course, count, outcomes);
        _exit(0);
    }
    waitpid(child, &status, 0);
    ck_assert_msg(status == 0, "runner %d ended with wait status %#x", runner, status);
    return outcomes;
}
