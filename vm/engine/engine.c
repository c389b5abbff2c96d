#include "vm/engine/backend.h"

#include "state/failure.h"
#include "vm/code/slice.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

/* Keeps the top byte of the native engine's packed counter clear. */
#define MAX_BUDGET (UINT64_C(1) << 39)

enum { WARM_UP_INSTRUCTIONS = 400000 };

static const uint8_t *fetch(void *context, guest_addr page)
{
    struct engine *engine = context;
    struct memory *memory = engine->state->memory;
    if (engine->runs_slice && page - SLICE_ADDRESS < SLICE_CODE_BYTES)
        return engine->lent_code + (page - SLICE_ADDRESS);
    if (engine->tracker)
        return view_fetch(engine->tracker->view, page);
    const struct paging *paging = &engine->stepper.paging;
    if (state_is_paged(engine->state) ? !paging->translate(paging->context, page, 0, &page) ||
                                            !memory_page_flags(memory, page)
                                      : !(memory_page_flags(memory, page) & PAGE_EXECUTE))
        return NULL;
    if ((memory_page_flags(memory, page) & PAGE_SHARED) &&
        memory_present_end(memory, page_range(page)) == page)
        return NULL;
    memory_mark_code(memory, page);
    return memory_host(memory, page);
}

static void found_branch(void *context, const struct instruction *branch)
{
    struct engine *engine = context;
    if (engine->found_branch)
        engine->found_branch(engine->found_branch_context, branch);
}

static void view_closed(void *context, struct range range, enum openness was)
{
    struct engine *engine = context;
    engine->backend->closed(engine->self, range, was);
}

static guint hash_flow(gconstpointer state)
{
    return (guint)XXH3_64bits(state, sizeof(struct flow_state));
}

static gboolean flows_equal(gconstpointer a, gconstpointer b)
{
    return memcmp(a, b, sizeof(struct flow_state)) == 0;
}

const struct flow_state *engine_intern_flow(struct engine *engine, const struct flow_state *state)
{
    struct flow_state *known = g_hash_table_lookup(engine->flow_states, state);
    if (!known) {
        known = g_memdup2(state, sizeof *state);
        g_hash_table_add(engine->flow_states, known);
    }
    return known;
}

struct engine *engine_create(struct state *state, struct engine_config config, GError **error)
{
    struct engine *engine = g_new0(struct engine, 1);
    struct view *view = config.tracked ? view_create(state->memory, config.kind == ENGINE_NATIVE,
                                                     (struct view_listener){engine, view_closed})
                                       : NULL;

    engine->backend = config.kind == ENGINE_NATIVE ? &native_backend : &unicorn_backend;
    engine->state = state;
    engine->code = code_create((struct code_source){engine, fetch, found_branch});
    engine->tracker = view ? tracker_create(view) : NULL;
    engine->resets_tracking = true;
    engine->stepper =
        (struct stepper){.state = state,
                         .tracker = engine->tracker,
                         .code = engine->code,
                         .thunks = thunks_create(),
                         .model = config.model,
                         .like_unicorn = config.kind == ENGINE_UNICORN && config.unicorn_quirks};
    engine->unicorn_quirks = config.unicorn_quirks;
    engine->flow_states = g_hash_table_new_full(hash_flow, flows_equal, g_free, NULL);
    engine->probes = g_hash_table_new(NULL, NULL);
    engine->regions = g_hash_table_new(NULL, NULL);
    engine->epoch = memory_epoch(state->memory);

    if (!cpu_model_runs_on_host(config.model))
        fail(error, STATUS_FAILED,
             "this processor lacks features of the guest's; choose a lower --cpu");
    else if (!engine->stepper.thunks || (config.tracked && !view))
        fail(error, STATUS_FAILED, "cannot get memory for the engine: %s", g_strerror(errno));
    else
        engine->self = engine->backend->create(engine, error);
    if (config.kind == ENGINE_UNICORN && !config.tracked && !config.skip_warm_up)
        engine->warm_up = WARM_UP_INSTRUCTIONS;
    if (!engine->self) {
        engine_destroy(engine);
        return NULL;
    }
    traps_route_to(engine);
    return engine;
}

/* A tracked engine's view lasts as long as its process. */
void engine_destroy(struct engine *engine)
{
    traps_forget(engine);
    if (engine->self)
        engine->backend->destroy(engine->self);
    if (engine->stepper.thunks)
        thunks_destroy(engine->stepper.thunks);
    code_destroy(engine->code);
    g_hash_table_unref(engine->flow_states);
    g_hash_table_unref(engine->probes);
    g_hash_table_unref(engine->regions);
    g_free(engine->lent_code);
    g_free(engine);
}

static void forget_code(struct engine *engine, struct range range)
{
    g_autoptr(GArray) pages = code_pages_in(engine->code, range);
    for (guint i = 0; i < pages->len; i++) {
        guest_addr page = g_array_index(pages, guest_addr, i);
        engine->backend->forget_code(engine->self, page);
        code_forget_page(engine->code, page);
        if (engine->tracker)
            view_forget_code(engine->tracker->view, page);
    }
}

void engine_forget_code(struct engine *engine)
{
    forget_code(engine, (struct range){0, UINT64_MAX});
}

void engine_set_paging(struct engine *engine, struct paging paging)
{
    engine->stepper.paging = paging;
}

static void follow_mode(struct engine *engine)
{
    const struct registers *registers = &engine->state->registers;
    const unsigned mode = (unsigned)registers->mode_bits << 8 | registers->privilege;
    if (mode == engine->mode)
        return;
    engine->mode = mode;
    engine_forget_code(engine);
    code_set_mode(engine->code, mode_of(registers));
}

/* A worker also runs frozen code that the main run has not marked, so any thaw may concern it. */
static void follow_changes(struct engine *engine)
{
    struct change change;
    while (memory_next_change(engine->state->memory, &engine->epoch, &change)) {
        if (change.remapped && state_is_paged(engine->state))
            engine_forget_code(engine);
        else if (change.remapped || engine->tracker)
            forget_code(engine, change.range);
        if (change.remapped && !engine->tracker && engine->backend->remapped)
            engine->backend->remapped(engine->self, change.range);
    }
}

void engine_catch_up(struct engine *engine)
{
    follow_mode(engine);
    follow_changes(engine);
}

struct code *engine_code(struct engine *engine)
{
    follow_mode(engine);
    if (!engine->tracker)
        follow_changes(engine);
    return engine->code;
}

void engine_watch(struct engine *engine, guest_addr address)
{
    guest_addr old = engine->watch;
    if (address == old)
        return;
    engine->watch = address;
    if (old != 0)
        engine->backend->attend(engine->self, old, true);
    if (address == 0)
        return;
    engine->backend->attend(engine->self, address, true);
    code_add_boundary(engine->code, address);
}

void engine_check_accesses(struct engine *engine, guest_addr head, struct claims *claims)
{
    gpointer key = GSIZE_TO_POINTER(head);
    engine->unchecked_watch = engine->claims ? engine->unchecked_watch : engine->watch;
    engine->watch = claims ? head : engine->unchecked_watch;
    engine->claims = engine->stepper.claims = claims;
    if (claims && !g_hash_table_contains(engine->regions, key)) {
        g_hash_table_insert(engine->regions, key,
                            GUINT_TO_POINTER(g_hash_table_size(engine->regions) + 1));
        engine->backend->attend(engine->self, head, true);
        code_add_boundary(engine->code, head);
    }
    engine->region = claims ? GPOINTER_TO_UINT(g_hash_table_lookup(engine->regions, key)) : 0;
}

void engine_set_floor(struct engine *engine, guest_addr floor, guest_addr exit)
{
    const guest_addr affected[] = {engine->watch, engine->floor_exit, floor != 0 ? exit : 0};
    bool changes_code = (floor != 0) != (engine->floor != 0) || affected[1] != affected[2];
    engine->floor = floor;
    engine->floor_exit = affected[2];
    for (size_t i = 0; i < G_N_ELEMENTS(affected) && changes_code; i++)
        if (affected[i] != 0)
            engine->backend->attend(engine->self, affected[i], true);
}

void engine_probe(struct engine *engine, guest_addr address)
{
    if (g_hash_table_add(engine->probes, GSIZE_TO_POINTER(address)))
        engine->backend->attend(engine->self, address, false);
}

void engine_remove_probe(struct engine *engine, guest_addr address)
{
    g_hash_table_remove(engine->probes, GSIZE_TO_POINTER(address));
}

bool engine_has_probe(const struct engine *engine, guest_addr address)
{
    return g_hash_table_size(engine->probes) > 0 &&
           g_hash_table_contains(engine->probes, GSIZE_TO_POINTER(address));
}

void engine_report_branches(struct engine *engine,
                            void (*found)(void *context, const struct instruction *branch),
                            void *context)
{
    engine->found_branch = found;
    engine->found_branch_context = context;
}

void engine_observe(struct engine *engine,
                    void (*observe)(void *context, const struct execution *execution),
                    void *context)
{
    engine->observe = observe;
    engine->observe_context = context;
}

void engine_lend_code(struct engine *engine, const uint8_t *code, size_t size)
{
    if (!engine->lent_code)
        engine->lent_code = g_malloc0(SLICE_CODE_BYTES);
    if (memcmp(engine->lent_code, code, size) != 0)
        forget_code(engine, (struct range){0, GUEST_FLOOR});
    memcpy(engine->lent_code, code, size);
}

void engine_heed(struct engine *engine, const _Atomic uint32_t *request)
{
    engine->request = request;
}

void engine_interrupt(struct engine *engine)
{
    engine->interrupted = true;
    if (engine->backend->interrupt)
        engine->backend->interrupt(engine->self);
}

uint64_t engine_translations(const struct engine *engine)
{
    return engine->translated;
}

bool engine_is_interrupted(const struct engine *engine)
{
    return engine->interrupted;
}

static bool is_probed(const struct engine *engine, guest_addr address)
{
    return engine_has_probe(engine, address) ||
           (engine_is_floored(engine, address) &&
            engine->state->registers.gpr[RSP] >= engine->floor + (address == engine->watch));
}

static bool reason_to_stop(const struct engine *engine, guest_addr address,
                           enum stop_reason *reason)
{
    if (engine->interrupted)
        *reason = STOP_INTERRUPT;
    else if (!engine->leaving_probe && is_probed(engine, address))
        *reason = STOP_PROBE;
    else if (engine->arrivals_left == 0 && engine_is_arrival(engine, address))
        *reason = STOP_ARRIVAL;
    else if (engine->budget <= 0 || (engine->request && *engine->request != 0))
        *reason = STOP_BUDGET;
    else
        return false;
    return true;
}

bool engine_should_stop(const struct engine *engine, guest_addr address)
{
    enum stop_reason unused;
    return reason_to_stop(engine, address, &unused);
}

static void stop_for(struct engine *engine, enum stop_reason reason)
{
    engine->stopped = true;
    engine->stop.reason = reason;
}

void engine_step(struct engine *engine, uint32_t most)
{
    const struct memory *memory = engine->state->memory;
    struct block *block = code_block(engine->code, engine->state->registers.rip);
    uint64_t epoch = memory_epoch(memory);

    if (block->instructions[0].kind == KIND_SYSTEM) {
        stop_for(engine, STOP_SYSTEM);
        return;
    }
    engine_note_block(engine, block->range.start);
    for (uint32_t i = 0; i < MIN(block->count, most); i++) {
        if (most >= block->count && !engine->observe && !engine->claims) {
            const uint32_t done = (uint32_t)stepper_run_batch(&engine->stepper, block, i, 1);
            engine->budget -= done;
            engine->owed -= MIN(engine->owed, done);
            if ((i += done) == block->count)
                return;
        }
        guest_addr rsp = engine->state->registers.gpr[RSP];
        if (!stepper_step(&engine->stepper, block, i)) {
            stop_for(engine, STOP_FAULT);
            engine->stop.signal = engine->stepper.signal;
            engine->stop.fault_address = engine->stepper.fault_address;
            return;
        }
        if (engine->observe)
            engine->observe(engine->observe_context,
                            &(struct execution){&block->instructions[i], rsp, engine->stepper.loads,
                                                engine->stepper.stores});
        engine->budget--;
        engine->owed -= engine->owed > 0;
        /* The instruction may have rewritten the rest of its block. */
        if (!engine->tracker && memory_epoch(memory) != epoch)
            return;
    }
}

static bool must_step(const struct engine *engine)
{
    return engine->step_next || engine->leaving_probe || engine->warm_up > 0 || engine->observe ||
           state_is_paged(engine->state);
}

/* Does one piece of a run. `exact_left` instructions may still run. */
static void advance(struct engine *engine, uint64_t exact_left)
{
    guest_addr rip = engine->state->registers.rip;
    uint32_t most = (uint32_t)MIN(exact_left, UINT32_MAX);
    enum stop_reason reason = STOP_EXACT;

    if (exact_left == 0 || (engine->owed == 0 && reason_to_stop(engine, rip, &reason))) {
        stop_for(engine, reason);
    } else if (engine->owed > 0) {
        engine_step(engine, MIN(engine->owed, most));
    } else if (must_step(engine) || exact_left <= EXACT_MARGIN) {
        int64_t before = engine->budget;
        bool arrival = engine_is_arrival(engine, rip);
        engine->step_next = engine->leaving_probe = false;
        engine_step(engine, most);
        engine->arrivals_left -= arrival && engine->budget != before;
        engine->warm_up -= before - engine->budget;
    } else {
        /* Holds back the part of the budget that lies too near the exact limit. */
        int64_t allowed = (int64_t)MIN((uint64_t)engine->budget, exact_left - EXACT_MARGIN);
        int64_t held_back = engine->budget - allowed;
        engine->budget = allowed;
        engine->backend->run(engine->self);
        engine->budget += held_back;
    }
}

static bool is_past_end_of_file(struct engine *engine, const struct stop *stop)
{
    const struct memory *memory = engine->state->memory;
    const struct instruction *faulty = code_block(engine_code(engine), stop->address)->instructions;
    const unsigned needed = faulty->kind == KIND_FAULT ? PAGE_EXECUTE
                            : faulty->writes_memory    ? PAGE_WRITE
                                                       : PAGE_READ;
    return (memory_page_flags(memory, stop->fault_address) & needed) &&
           memory_span(memory, stop->fault_address, 1, PAGE_READ) == 0;
}

/* Flags that are about to be overwritten may have been lent out, or skipped over. */
static void settle_fault(struct engine *engine, struct stop *stop)
{
    uint8_t *flags = engine->state->registers.flags;
    FOR_EACH_BIT(flag, stop->signal == SIGBUS
                           ? LANE_FLAGS
                           : code_dead_flags(engine_code(engine), stop->address) |
                                 (engine->unicorn_quirks ? BIT(FLAG_AF) : 0))
        flags[flag] = 0;
    stop->code = stop->signal == SIGFPE ? engine->trap_code : 0;
    if (stop->signal == SIGSEGV && is_past_end_of_file(engine, stop)) {
        stop->signal = SIGBUS;
        stop->code = BUS_ADRERR;
    }
}

struct stop engine_run(struct engine *engine, struct run_limits limits)
{
    const int64_t budget = (int64_t)MIN(limits.budget, MAX_BUDGET);
    engine->budget = budget;
    engine->arrivals_left = limits.arrivals;
    engine->exact = limits.exact != UNLIMITED;
    engine->stop = (struct stop){0};
    engine->stopped = engine->step_next = false;
    engine->owed = 0;
    traps_route_to(engine);
    follow_mode(engine);
    if (!engine->tracker && engine->state->memory->files_may_have_changed)
        memory_review_files(engine->state->memory);

    if (engine->tracker && !engine->tracker->wary)
        view_forget_openers(engine->tracker->view);
    /* A probe at the start is meant for the next arrival. */
    engine->leaving_probe = is_probed(engine, engine->state->registers.rip);
    while (!engine->stopped) {
        if (!engine->tracker)
            follow_changes(engine);
        advance(engine, limits.exact - (uint64_t)(budget - engine->budget));
    }
    struct stop stop = engine->stop;
    stop.address = engine->state->registers.rip;
    stop.instructions = (uint64_t)(budget - engine->budget);
    stop.arrivals = limits.arrivals - engine->arrivals_left;
    if (engine->bus_error != 0) {
        stop.reason = STOP_FAULT;
        stop.signal = SIGBUS;
        stop.fault_address = engine->bus_error;
        engine->bus_error = 0;
    }
    if (stop.reason >= STOP_INTERRUPT)
        engine->interrupted = false;
    if (stop.reason == STOP_PROBE)
        engine_remove_probe(engine, engine->state->registers.rip);
    if (stop.reason == STOP_FAULT && !engine->tracker)
        settle_fault(engine, &stop);
    if (stop.reason == STOP_SYSTEM && !engine->tracker)
        engine->state->memory->files_may_have_changed = true;
    engine->segment.instructions += stop.instructions;
    engine->segment.arrivals += stop.arrivals;
    engine->segment_failed |= stop.reason == STOP_FAULT || engine->owed > 0;
    return stop;
}
