/* vm/engine/unicorn/unicorn.c - the default engine: Unicorn, under one block hook.
 *
 * The hook counts instructions, decides stops, and gives the stepper every span that Unicorn must
 * not run. Its common case is one lookup in a table of spans that need nothing but counting.
 */
#include "vm/engine/unicorn/unicorn.h"

#include "vm/engine/unicorn/suspects.h"

#include <string.h>

enum {
    PAGE_FAULT = 14,
    NO_EXCEPTION = -1,
    /* Unicorn resizes its TLB only when it is flushed, and starts with a small one. */
    INSTRUCTIONS_PER_FLUSH = 1 << 22,
    /* Handing over to Unicorn and back costs about as much as stepping this many blocks. */
    BLOCKS_PER_HANDOVER = 6,
};

static const struct register_set all_registers = {UINT16_MAX, UINT16_MAX, true, true};

static uint64_t key_of(uint64_t address, uint32_t size)
{
    return address | (uint64_t)size << 48;
}

static struct slot *slot_of(struct unicorn *unicorn, uint64_t address,
                            const struct flow_state *flow)
{
    return &unicorn->slots[(address ^ (uintptr_t)flow >> 4) % SLOT_COUNT];
}

static void clear_slots(struct unicorn *unicorn)
{
    memset(unicorn->slots, 0, sizeof unicorn->slots);
    unicorn->running = NULL;
}

static struct span *find_span(struct unicorn *unicorn, guest_addr address, uint32_t size)
{
    gpointer key = GSIZE_TO_POINTER(key_of(address, size));
    struct span *span = g_hash_table_lookup(unicorn->spans, key);
    if (!span) {
        span = span_create(unicorn->engine, (struct range){address, address + size});
        g_hash_table_insert(unicorn->spans, key, span);
        g_hash_table_add(unicorn->pages, GSIZE_TO_POINTER(page_floor(address)));
        g_hash_table_add(unicorn->pages, GSIZE_TO_POINTER(page_floor(address + MAX(size, 1) - 1)));
    }
    return span;
}

static struct slot *fill_slot(struct unicorn *unicorn, guest_addr address, uint32_t size)
{
    struct slot *slot = slot_of(unicorn, address, unicorn->flow);
    if (slot->key != key_of(address, size) || slot->flow_before != unicorn->flow || !slot->span) {
        struct span *span = find_span(unicorn, address, size);
        *slot = (struct slot){.key = key_of(address, size),
                              .span = span,
                              .count = span->count,
                              .flow_before = unicorn->flow};
    }
    return slot;
}

static void stop_at(struct unicorn *unicorn, guest_addr address)
{
    unicorn->engine->state->registers.rip = address;
    unicorn->stopped_by_hook = true;
    UNICORN(uc_emu_stop)(unicorn->machine.uc);
}

/* True if code may have changed, which only the engine's loop can deal with. */
static bool is_behind(const struct engine *engine)
{
    return !engine->tracker && engine->epoch != memory_epoch(engine->state->memory);
}

/* Prepares for the stepper to run the span's first block. */
static void take_over(struct unicorn *unicorn, const struct span *span)
{
    struct register_set *held = &unicorn->held;
    const struct register_set missing = {.gprs = span->stepped.gprs & ~held->gprs,
                                         .vectors = span->stepped.vectors & ~held->vectors,
                                         .flags = !held->flags};
    if (missing.gprs != 0 || missing.vectors != 0) {
        machine_read_registers(&unicorn->machine, &unicorn->engine->state->registers, missing);
        held->gprs |= missing.gprs;
        held->vectors |= missing.vectors;
        held->flags = true;
    }
    held->bases |= span->stepped.bases;
    unicorn->patience = span->suspect && !unicorn->engine->stepper.like_unicorn
                            ? BLOCKS_PER_HANDOVER
                            : unicorn->patience - 1;
}

static struct block *next_in_chain(void *context)
{
    struct unicorn *unicorn = context;
    const guest_addr rip = unicorn->engine->state->registers.rip;
    const struct slot *slot = slot_of(unicorn, rip, unicorn->flow);
    if (unicorn->patience <= 0 || !slot->block || slot->block->range.start != rip)
        return NULL;
    take_over(unicorn, slot->span);
    return slot->block;
}

/* The span of just the block at rip. Next time, that needs no attention unless arrivals matter. */
static const struct span *find_block(struct unicorn *unicorn)
{
    struct engine *engine = unicorn->engine;
    const guest_addr rip = engine->state->registers.rip;
    struct block *block = code_block(engine->code, rip);
    struct slot *slot = fill_slot(unicorn, rip, (uint32_t)(block->range.end - rip));
    if (!slot->block && slot->span->is_one_batch && rip != engine->watch &&
        rip != engine->floor_exit && !engine_has_probe(engine, rip))
        slot->block = block;
    return slot->span;
}

static bool must_leave_unicorn(const struct unicorn *unicorn)
{
    return unicorn->engine->stopped || is_behind(unicorn->engine) || unicorn->machine.stale_tlb;
}

/* Steps the span's first block, and goes on while suspect ones follow closely. */
static void step_in_hook(struct unicorn *unicorn, const struct span *span)
{
    struct engine *engine = unicorn->engine;
    struct registers *registers = &engine->state->registers;

    registers->rip = span->range.start;
    unicorn->held = (struct register_set){0};
    unicorn->patience = 0;
    if (engine->tracker)
        engine->tracker->flow = *unicorn->flow;
    do {
        const int64_t before = engine->budget;
        take_over(unicorn, span);
        const bool arrival = engine_is_arrival(engine, registers->rip);
        engine_step(engine, UINT32_MAX);
        engine->arrivals_left -= arrival && engine->budget != before;
        if (must_leave_unicorn(unicorn))
            break;
        engine->budget -= stepper_run_chain(&engine->stepper, next_in_chain, unicorn,
                                            (uint32_t)MAX(engine->budget, 0));
    } while (unicorn->patience > 0 && !engine_should_stop(engine, registers->rip) &&
             (span = find_block(unicorn)));
    if (engine->tracker &&
        memcmp(&engine->tracker->flow, unicorn->flow, sizeof *unicorn->flow) != 0)
        unicorn->flow = engine_intern_flow(engine, &engine->tracker->flow);
    machine_write_registers(&unicorn->machine, registers, unicorn->held);
    /* In Unicorn 2.0.1, writing rip cancels a stop. */
    if (must_leave_unicorn(unicorn))
        stop_at(unicorn, registers->rip);
    else
        UNICORN(uc_reg_write)(unicorn->machine.uc, UC_X86_REG_RIP, &registers->rip);
}

/* Adds the span to the segment. False if the stepper must run it. */
static bool track(struct unicorn *unicorn, struct slot *slot)
{
    struct tracker *tracker = unicorn->engine->tracker;
    bool unreachable = slot->span->touches_private && !unicorn->hooks_memory;
    unicorn->private_uses += unreachable || slot->span->loads_tags;
    if (slot->stepped || slot->span->loads_tags || unreachable)
        return false;
    if (slot->flow_after)
        return true;
    struct flow_state flow = *unicorn->flow;
    uint32_t escaped = 0;
    slot->stepped =
        !span_advance_flow(unicorn->engine, slot->span, slot->span->count, &flow, &escaped);
    if (slot->stepped)
        return false;
    tracker->escaped |= escaped;
    lane_use_append(&tracker->use, &slot->span->use);
    slot->flow_after = engine_intern_flow(unicorn->engine, &flow);
    return true;
}

static __attribute__((noinline)) void attend_to(struct unicorn *unicorn, guest_addr address,
                                                uint32_t size)
{
    struct engine *engine = unicorn->engine;
    struct slot *slot = fill_slot(unicorn, address, size);
    const struct span *span = slot->span;
    bool floored = engine->floor != 0 && (range_holds(span->range, engine->watch) ||
                                          range_holds(span->range, engine->floor_exit));
    bool holds_watch = !floored && range_holds(span->range, engine->watch);
    guest_addr *rsp = &engine->state->registers.gpr[RSP];

    if (floored)
        UNICORN(uc_reg_read)(unicorn->machine.uc, UC_X86_REG_RSP, rsp);

    unicorn->running = NULL;
    engine->budget = unicorn->budget;
    if (engine_should_stop(engine, address) || is_behind(engine)) {
        stop_at(unicorn, address);
    } else if (span->suspect || (holds_watch && engine->arrivals_left == 0) ||
               (floored && *rsp >= engine->floor) || (engine->tracker && !track(unicorn, slot))) {
        step_in_hook(unicorn, span);
        unicorn->budget = engine->budget;
    } else {
        engine->arrivals_left -= holds_watch;
        slot->quick_key = holds_watch || floored ? 0 : slot->key;
        unicorn->budget -= slot->count;
        unicorn->running = slot;
        unicorn->flow = slot->flow_after;
    }
}

static void on_block(uc_engine *uc, uint64_t address, uint32_t size, void *context)
{
    struct unicorn *unicorn = context;
    struct slot *slot = slot_of(unicorn, address, NULL);
    (void)uc;
    if (slot->quick_key != key_of(address, size) || unicorn->budget <= 0) {
        attend_to(unicorn, address, size);
        return;
    }
    unicorn->budget -= slot->count;
    unicorn->running = slot;
}

static void on_tracked_block(uc_engine *uc, uint64_t address, uint32_t size, void *context)
{
    struct unicorn *unicorn = context;
    struct slot *slot = slot_of(unicorn, address, unicorn->flow);
    (void)uc;
    if (slot->quick_key != key_of(address, size) || slot->flow_before != unicorn->flow ||
        unicorn->budget <= 0) {
        attend_to(unicorn, address, size);
        return;
    }
    unicorn->budget -= slot->count;
    unicorn->running = slot;
    /* As a branch, this keeps one span's lookup from waiting for the last one's. */
    if (__builtin_expect(slot->flow_after != slot->flow_before, false))
        *(const struct flow_state *volatile *)&unicorn->flow = slot->flow_after;
}

static void on_exception(uc_engine *uc, uint32_t number, void *context)
{
    ((struct unicorn *)context)->exception = (int)number;
    UNICORN(uc_emu_stop)(uc);
}

/* For the main run: maps what a page fault at `address` was missing. False if nothing was. */
static bool map_around(struct unicorn *unicorn, guest_addr address)
{
    struct machine *machine = &unicorn->machine;
    if (address >= GUEST_LIMIT || machine_has_table(machine, address))
        return false;
    guest_addr start = address - address % TABLE_SPAN;
    for (struct range run = {start, start}; run.end < start + TABLE_SPAN;) {
        const unsigned access =
            memory_next_access(unicorn->engine->state->memory, &run, start + TABLE_SPAN);
        for (guest_addr page = run.start; page < run.end; page += PAGE_BYTES)
            machine_set_page(machine, page,
                             access & PAGE_WRITE  ? ACCESS_WRITE
                             : access & PAGE_READ ? ACCESS_READ
                                                  : ACCESS_NONE);
    }
    return true;
}

/* Takes back the part of the running span from rip on. Returns its length. */
static uint32_t take_back(struct unicorn *unicorn, guest_addr rip)
{
    struct engine *engine = unicorn->engine;
    const struct slot *slot = unicorn->running;
    if (!slot || !range_holds(slot->span->range, rip))
        return 0;
    uint32_t done = span_count_before(engine->code, slot->span, rip);
    engine->budget += slot->count - done;
    if (engine->tracker) {
        uint32_t already_counted = 0;
        engine->tracker->flow = *slot->flow_before;
        span_advance_flow(engine, slot->span, done, &engine->tracker->flow, &already_counted);
    }
    return slot->span->count - done;
}

/* Unicorn stopped at an instruction, or at the fetch of one, that it could not complete. */
static void recover(struct unicorn *unicorn, uc_err status)
{
    struct engine *engine = unicorn->engine;
    guest_addr *rip = &engine->state->registers.rip;
    guest_addr address = UINT64_MAX;

    UNICORN(uc_reg_read)(unicorn->machine.uc, UC_X86_REG_RIP, rip);
    if (unicorn->exception == PAGE_FAULT)
        UNICORN(uc_reg_read)(unicorn->machine.uc, UC_X86_REG_CR2, &address);
    UNICORN(uc_context_restore)(unicorn->machine.uc, unicorn->machine.clean);

    uint32_t rest = take_back(unicorn, *rip);
    if (engine->tracker && rest == 0 &&
        page_is_stable(memory_page_flags(engine->state->memory, address)))
        view_open_for_reading(engine->tracker->view, address, 0);
    if (rest > 0 && status == UC_ERR_INSN_INVALID) {
        unicorn->running->span->suspect = true;
        unicorn->running->quick_key = 0;
    }
    if (!engine->tracker && map_around(unicorn, address)) {
        engine->arrivals_left +=
            rest > 0 && engine->floor == 0 &&
            range_holds((struct range){*rip, unicorn->running->span->range.end}, engine->watch);
        return;
    }
    unicorn->last_fault = address;
    engine->owed = rest;
    engine->step_next = rest == 0;
}

static bool start(struct unicorn *unicorn, GError **error)
{
    const struct engine *engine = unicorn->engine;
    uint8_t *memory =
        engine->tracker ? engine->tracker->view->data : memory_host(engine->state->memory, 0);
    uc_hook hook = 0;
    if (!machine_start(&unicorn->machine, memory, !engine->tracker,
                       mode_of(&engine->state->registers).bits, error))
        return false;
    UNICORN(uc_hook_add)
    (unicorn->machine.uc, &hook, UC_HOOK_BLOCK, engine->tracker ? on_tracked_block : on_block,
     unicorn, 1, 0);
    UNICORN(uc_hook_add)(unicorn->machine.uc, &hook, UC_HOOK_INTR, on_exception, unicorn, 1, 0);
    if (engine->tracker)
        private_pages_hook(unicorn);
    return true;
}

/* The spans stay: a worker that forgot which ones load tags would have to start its job again. */
static void drop_instance(struct unicorn *unicorn)
{
    machine_stop(&unicorn->machine);
    clear_slots(unicorn);
}

/* Catches up with what the stepper has done in a worker since the last run. */
static void prepare_tracking(struct unicorn *unicorn)
{
    struct engine *engine = unicorn->engine;
    if (unicorn->running &&
        view_openness(engine->tracker->view, unicorn->last_fault) == VIEW_PRIVATE) {
        unicorn->running->span->touches_private = true;
        unicorn->running->quick_key = 0;
    }
    if (private_pages_reconsider(unicorn))
        drop_instance(unicorn);
    private_pages_map(unicorn, unicorn->last_fault);
    unicorn->last_fault = UINT64_MAX;
    unicorn->flow = engine_intern_flow(engine, &engine->tracker->flow);
}

static void run(void *self)
{
    struct unicorn *unicorn = self;
    struct engine *engine = unicorn->engine;
    struct registers *registers = &engine->state->registers;

    if (engine->tracker)
        prepare_tracking(unicorn);
    if (unicorn->machine.uc && unicorn->machine.bits != mode_of(registers).bits)
        drop_instance(unicorn);
    /* Without Unicorn the run is slower, and still right. */
    if (!unicorn->machine.uc && !start(unicorn, NULL)) {
        engine->warm_up = INT64_MAX;
        return;
    }
    if (unicorn->until_flush <= 0) {
        unicorn->machine.stale_tlb = true;
        unicorn->until_flush = INSTRUCTIONS_PER_FLUSH;
    }
    int64_t allowed = MIN(engine->budget, unicorn->until_flush);
    int64_t held_back = engine->budget - allowed;
    unicorn->budget = allowed;
    unicorn->running = NULL;
    unicorn->stopped_by_hook = false;
    unicorn->exception = NO_EXCEPTION;
    machine_refresh_tlb(&unicorn->machine);
    machine_write_registers(&unicorn->machine, registers, all_registers);

    uc_err status = UNICORN(uc_emu_start)(unicorn->machine.uc, registers->rip, 0, 0, 0);

    machine_read_registers(&unicorn->machine, registers, all_registers);
    unicorn->until_flush -= allowed - unicorn->budget;
    unicorn->instructions += (uint64_t)(allowed - unicorn->budget);
    engine->budget = held_back + unicorn->budget;
    if (engine->tracker)
        engine->tracker->flow = *unicorn->flow;
    if (!unicorn->stopped_by_hook)
        recover(unicorn, status);
}

static gboolean depends_on_page(gpointer key, gpointer span, gpointer page)
{
    struct range range = ((struct span *)span)->range;
    (void)key;
    /* An empty span is where Unicorn found nothing it could decode. */
    range.end += MAX_INSTRUCTION_BYTES;
    return ((struct span *)span)->trusts_later_code ||
           ranges_overlap(range, page_range(GPOINTER_TO_SIZE(page)));
}

static void forget_code(void *self, guest_addr page)
{
    struct unicorn *unicorn = self;
    if (g_hash_table_remove(unicorn->pages, GSIZE_TO_POINTER(page)) && unicorn->machine.uc)
        machine_forget_code(&unicorn->machine, page);
    g_hash_table_foreach_remove(unicorn->spans, depends_on_page, GSIZE_TO_POINTER(page));
    clear_slots(unicorn);
}

static void attend(void *self, guest_addr address, bool watch_changed)
{
    struct unicorn *unicorn = self;
    const bool everywhere = watch_changed || unicorn->engine->tracker;
    struct slot *first = everywhere ? unicorn->slots : slot_of(unicorn, address, NULL);
    for (struct slot *slot = first; slot < first + (everywhere ? SLOT_COUNT : 1); slot++) {
        slot->quick_key = 0;
        slot->block = NULL;
    }
}

static void remapped(void *self, struct range range)
{
    machine_drop_tables(&((struct unicorn *)self)->machine, range);
}

static void reset_span(gpointer key, gpointer span, gpointer unused)
{
    (void)key;
    (void)unused;
    ((struct span *)span)->loads_tags = false;
    ((struct span *)span)->touches_private = false;
}

static void begin_segment(void *self, bool plan_changed, bool resets_tracking)
{
    struct unicorn *unicorn = self;
    private_pages_lend_code(unicorn);
    if (plan_changed || resets_tracking)
        g_hash_table_foreach(unicorn->spans, reset_span, NULL);
    clear_slots(unicorn);
}

static void destroy(void *self)
{
    struct unicorn *unicorn = self;
    machine_close(&unicorn->machine);
    g_hash_table_unref(unicorn->spans);
    g_hash_table_unref(unicorn->pages);
    g_aligned_free(unicorn);
}

static void *create(struct engine *engine, GError **error)
{
    struct unicorn *unicorn = g_aligned_alloc0(1, sizeof *unicorn, _Alignof(struct unicorn));
    unicorn->engine = engine;
    unicorn->spans = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    unicorn->pages = g_hash_table_new(NULL, NULL);
    unicorn->last_fault = UINT64_MAX;
    /* A worker cannot load a library later, once it has given up its system calls. */
    if (machine_reserve(&unicorn->machine, error) &&
        (!engine->tracker ||
         (windows_prepare(&unicorn->windows, engine->tracker->view) && start(unicorn, error))))
        return unicorn;
    destroy(unicorn);
    return NULL;
}

const struct backend unicorn_backend = {
    .create = create,
    .destroy = destroy,
    .run = run,
    .forget_code = forget_code,
    .attend = attend,
    .remapped = remapped,
    .closed = private_pages_closed,
    .begin_segment = begin_segment,
};
