/* vm/engine/native/native.c - the native engine's dispatcher: what happens at each exit. */
#include "state/failure.h"
#include "state/ranges.h"
#include "vm/engine/native/first_runs.h"
#include "vm/engine/tracking/windows.h"

#include <asm/hwcap2.h>
#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

/* A load that meets more kinds of tag than this goes through the stepper. */
enum { MAX_CONTINUATION_DEPTH = 24 };

struct native {
    struct engine *engine;
    struct translations translations;
    struct translator translator;
    struct windows windows;
    struct logged_read *read_log;
    struct first_runs first_runs;
    bool hopeful;
    bool folds_counters;
    uint64_t arrivals_not_loaded;
    uint64_t segment_instructions; /* those that ran as translated code */
    volatile sig_atomic_t running;
};

static void set_gs(uint64_t base)
{
    uint64_t old = 0;
    __asm__ volatile("rdgsbase %0" : "=r"(old));
    if (old != base)
        __asm__ volatile("wrgsbase %0" : : "r"(base));
}

static void clear(struct native *native)
{
    translations_clear(&native->translations);
    first_runs_clear(&native->first_runs);
}

static void forget(struct native *native, struct range range)
{
    first_runs_forget(&native->first_runs, range);
    translations_forget(&native->translations, range);
}

static struct version *version_for(struct native *native, struct place place, enum arrival arrival)
{
    struct version *version = translations_find(&native->translations, place, arrival >= BY_GUESS);
    if (!version)
        return translate_trace(&native->translator, place, arrival);
    if (arrival == BY_INDIRECT_BRANCH)
        translations_add_landing(&native->translations, version);
    return version;
}

/* The counter starts a block's worth high, since a check stops before the block that overdraws. */
static struct place load_state(struct native *native)
{
    struct engine *engine = native->engine;
    struct context *context = native->translations.context;
    const struct registers *registers = &engine->state->registers;
    struct place place = {
        .address = registers->rip,
        .region = region_for(engine->region, engine->tracker && engine->tracker->is_settled),
        .counter = USUAL_COUNTER};
    uint64_t arrivals = MIN(engine->arrivals_left, MAX_COUNTED_ARRIVALS);

    memcpy(context->live, registers->gpr, sizeof context->live);
    context->lent[place.counter] = registers->gpr[place.counter];
    context->live[place.counter] =
        (uint64_t)(engine->budget + MAX_BLOCK_INSTRUCTIONS - 1) << COUNTER_SHIFT | arrivals;
    native->arrivals_not_loaded = engine->arrivals_left - arrivals;
    context->flags = registers_packed_flags(registers);
    context->floor = engine->floor;
    context->minus_floor = -engine->floor;
    context->guest_fs = registers->fs_base;
    if (engine->tracker) {
        place.flow = engine_intern_flow(engine, &engine->tracker->flow);
        context->read_log = native->read_log;
        context->replay_log = tracker_log_start(engine->tracker) + engine->tracker->log_bytes;
        context->minus_replay_log = -(uintptr_t)tracker_log_start(engine->tracker);
    } else {
        set_gs(registers->fs_base);
    }
    return place;
}

static int64_t budget_in(uint64_t counter)
{
    return ((int64_t)counter >> COUNTER_SHIFT) - (MAX_BLOCK_INSTRUCTIONS - 1);
}

static void read_guest_gprs(const struct context *context, const struct place *place,
                            uint64_t gprs[GPR_COUNT])
{
    memcpy(gprs, context->live, sizeof context->live);
    gprs[place->counter] = context->lent[place->counter];
    if (place->spare != NO_SPARE)
        gprs[place->spare] = context->lent[place->spare];
}

/* Leaves translated code for good, giving `refund` back to the counter. */
static void store_state(struct native *native, struct place place, uint64_t refund)
{
    struct engine *engine = native->engine;
    struct tracker *tracker = engine->tracker;
    struct context *context = native->translations.context;
    struct registers *registers = &engine->state->registers;
    uint64_t counter = context->live[place.counter] + refund;

    read_guest_gprs(context, &place, registers->gpr);
    registers->rip = place.address;
    registers_unpack_flags(registers, context->flags);
    engine->budget = budget_in(counter);
    engine->arrivals_left = native->arrivals_not_loaded + (uint16_t)counter;
    if (!tracker)
        return;
    tracker->flow = *place.flow;
    tracker->log_bytes = (uint64_t)(context->replay_log - tracker_log_start(tracker));
    for (const struct logged_read *read = native->read_log; read < context->read_log; read++)
        tracker_note_read(tracker, (guest_addr)read->base + read->offset, read->size);
}

/* The rest of the block goes to the stepper. */
static void leave_inside_block(struct native *native, const struct exit *exit)
{
    uint32_t rest = exit->version->block->count - exit->index;
    enum instruction_kind kind = exit->version->block->instructions[exit->index].kind;
    /* A system instruction has not begun its block, and a segment may end before it. */
    bool system = kind == KIND_SYSTEM;
    store_state(native, exit->place,
                ((uint64_t)(rest + exit->version->prepaid) << COUNTER_SHIFT) +
                    (system && engine_counts_at(native->engine, exit->place.address)));
    native->engine->step_next = system;
    native->engine->owed = system ? 0 : rest;
}

static void on_fault(struct native *native, const struct exit *site)
{
    struct engine *engine = native->engine;
    guest_addr address = native->translations.context->fault_address;
    leave_inside_block(native, site);
    if (!site->unchecked_load || address >= GUEST_LIMIT)
        return;
    guest_addr load = site->place.address;
    if (view_open_for_reading(engine->tracker->view, address, load) == VIEW_PRIVATE) {
        g_hash_table_add(native->translator.checked_loads, GSIZE_TO_POINTER(load));
        forget(native, (struct range){load, load + 1});
    }
}

/* The tags that the instruction would load, if it can carry them on. */
static struct memory_tags tags_to_carry(const struct native *native, const struct exit *exit)
{
    const struct instruction *instruction = &exit->version->block->instructions[exit->index];
    if (!flow_can_load(instruction) || exit->version->depth == MAX_CONTINUATION_DEPTH)
        return NO_MEMORY_TAGS;
    struct memory_tags tags =
        tracker_peek_tags(native->engine->tracker, native->translations.context->fault_address,
                          instruction->access_bytes ? instruction->access_bytes : 8);
    struct flow_state flow = *exit->place.flow;
    const struct flow_effect effect = flow_step(&flow, instruction, tags);
    return effect.deferred > DEFER_ARITHMETIC || (effect.escaped & memory_tags_sources(tags))
               ? NO_MEMORY_TAGS
               : tags;
}

static const uint8_t *on_check(struct native *native, uint32_t index)
{
    struct exit exit = *translations_exit(&native->translations, index);
    const struct instruction *instruction = &exit.version->block->instructions[exit.index];
    guest_addr address = native->translations.context->fault_address;
    struct memory_tags tags = tags_to_carry(native, &exit);
    if (any_tags(tags)) {
        struct version *version = translate_continuation(&native->translator, &exit, tags);
        translations_link(&native->translations, index, version);
        return version->code;
    }
    leave_inside_block(native, &exit);
    if (!instruction->writes_memory && view_open_for_reading(native->engine->tracker->view, address,
                                                             exit.place.address) == VIEW_STABLE)
        windows_mirror(&native->windows, address);
    return NULL;
}

/* Sorts out all the accesses of the block that can be foreseen, so that it is translated again only
 * once. What it writes privately it must also read so. */
static void make_private(struct native *native, const struct exit *exit, const uint64_t *gprs)
{
    const struct block *block = exit->version->block;
    g_autoptr(GArray) written = ranges_create();
    for (int writes = 1; writes >= 0; writes--) {
        struct linear_state state = linear_start;
        for (uint32_t i = exit->index; i < block->count; i++) {
            const struct instruction *instruction = &block->instructions[i];
            const struct linear_access access = linear_access(&state, instruction, OPERAND_ACCESS);
            struct need need = {.writes = access.writes};
            linear_step(&state, instruction);
            if (access.address.bits != 64 || access.writes != writes ||
                !area_of_walk(linear_value(&access.address, gprs), access.width, 0, 1,
                              &need.area) ||
                !(claims_keep_private(native->engine->claims, &need) ||
                  ranges_intersect(ranges_items(written), written->len, need.area.hull)))
                continue;
            permits_make_private(&native->translations.permits, exit->place.region,
                                 instruction->address);
            if (writes)
                ranges_add(written, need.area.hull);
        }
    }
    forget(native, block->range);
}

static const uint8_t *on_permit(struct native *native, struct exit exit)
{
    const struct context *context = native->translations.context;
    uint64_t gprs[GPR_COUNT];
    read_guest_gprs(context, &exit.place, gprs);
    const enum admission admission = permits_admit(
        &native->translations.permits, native->engine->claims, exit.permit, gprs,
        permit_access(exit.permit, 0)->access.segment == SEGMENT_FS ? context->guest_fs : 0);
    if (admission == ADMITTED)
        return exit.jump_end;
    leave_inside_block(native, &exit);
    if (admission == ADMITTED_PRIVATELY)
        make_private(native, &exit, gprs);
    else if (native->engine->tracker)
        native->engine->tracker->is_settled = false;
    return NULL;
}

/* What a load would find, without tracking it; or 0. */
static uint64_t peek(const struct native *native, const struct linear_access *load,
                     const uint64_t gprs[GPR_COUNT])
{
    const struct tracker *tracker = native->engine->tracker;
    const guest_addr address = linear_value(&load->address, gprs);
    const unsigned flags = memory_page_flags(native->engine->state->memory, address);
    uint64_t value = 0;
    if (load->width == 0 || (flags & (PAGE_READ | PAGE_SHARED)) != PAGE_READ)
        return 0;
    const bool is_private = tracker && view_openness(tracker->view, address) == VIEW_PRIVATE;
    memcpy(&value, is_private ? tracker->view->data + address : (const uint8_t *)address,
           bytes_in_page(address, MIN(load->width, sizeof value)));
    return value;
}

static const uint8_t *on_hoist(struct native *native, struct exit exit)
{
    const struct context *context = native->translations.context;
    struct hoist *hoist = exit.place.hoist;
    uint64_t gprs[GPR_COUNT];
    read_guest_gprs(context, &exit.place, gprs);
    /* The run stops at the head when these are used up. */
    const uint64_t arrivals = engine_counts_at(native->engine, exit.place.address)
                                  ? (uint16_t)context->live[exit.place.counter]
                                  : UNLIMITED;
    if (arrivals == 0) {
        store_state(native, exit.place, 0);
        return NULL;
    }
    const struct loop_entry entry = {gprs, peek(native, &hoist->loop->loaded_bound, gprs), arrivals,
                                     exit.place.coverage == COVERED};
    const enum admission admission = permits_admit_loop(
        &native->translations.permits, native->engine->claims, exit.place.region, hoist, &entry);
    if (admission == ADMITTED)
        return exit.jump_end;
    exit.place.coverage = UNCOVERED;
    if (admission == REFUSED && !translations_nearly_full(&native->translations))
        return version_for(native, exit.place, BY_BACKWARD_EDGE)->code;
    store_state(native, exit.place, 0);
    forget(native, hoist->loop->range);
    return NULL;
}

static const uint8_t *leave_at_floor(struct native *native, const struct exit *exit)
{
    store_state(native, exit->place, 0);
    native->engine->step_next = true;
    return NULL;
}

/* A tracked version counts as run from here, so it must be certain not to stop at its start. */
static const uint8_t *on_armed(struct native *native, const struct exit *exit)
{
    struct engine *engine = native->engine;
    struct version *version = exit->version;
    const uint64_t refund =
        version->is_prepaid ? (uint64_t)(version->block->count + version->prepaid) << COUNTER_SHIFT
                            : 0;
    uint64_t counter = native->translations.context->live[exit->place.counter] + refund;
    guest_addr address = exit->place.address;

    if (version->depth == 0 && engine_is_floored(engine, address) &&
        native->translations.context->live[RSP] >= engine->floor)
        return leave_at_floor(native, exit);
    if (version->depth == 0 &&
        (engine->interrupted || engine_has_probe(engine, address) || budget_in(counter) <= 0 ||
         (engine_counts_at(engine, address) && (uint16_t)counter == 0))) {
        store_state(native, exit->place, refund);
        return NULL;
    }
    version_disarm(version);
    first_runs_note_armed(&native->first_runs, version);
    return version->code;
}

static enum arrival arrival_by(const struct exit *exit)
{
    if (exit->kind == EXIT_INDIRECT)
        return BY_INDIRECT_BRANCH;
    if (exit->kind == EXIT_GUESS || exit->passing)
        return BY_GUESS;
    return exit->backward ? BY_BACKWARD_EDGE : BY_FORWARD_EDGE;
}

static const uint8_t *on_edge(struct native *native, uint32_t index, struct exit exit)
{
    if (exit.kind != EXIT_EDGE)
        exit.place.address = native->translations.context->target;
    if (native->engine->interrupted || translations_nearly_full(&native->translations)) {
        store_state(native, exit.place, 0);
        return NULL;
    }
    if (exit.kind == EXIT_GUESS)
        translator_add_guess(&native->translator, index, exit.place.address);
    struct version *version = version_for(native, exit.place, arrival_by(&exit));
    if (exit.kind == EXIT_EDGE && exit.place.address != 0)
        translations_link(&native->translations, index, version);
    return version->code;
}

/* Returns the code to go on with, or NULL once the state is back with the engine. */
static const uint8_t *take_exit(struct native *native)
{
    struct context *context = native->translations.context;
    bool fault = context->exit == FAULT_EXIT;
    const struct exit *exit = fault ? translations_site(&native->translations, context->fault_code)
                                    : translations_exit(&native->translations, context->exit);
    if (!exit) {
        /* Only a worker's cold path can fault, on a stray address. Its segment is lost. */
        native->engine->stopped = true;
        native->engine->stop = (struct stop){.reason = STOP_FAULT, .signal = SIGSEGV};
        return NULL;
    }
    FOR_EACH_BIT(gpr, exit->scratch)
        context->live[gpr] = context->scratch[gpr];

    switch ((enum exit_kind)exit->kind) {
    case EXIT_EDGE:
    case EXIT_INDIRECT:
    case EXIT_GUESS:
        return on_edge(native, context->exit, *exit);
    case EXIT_ARMED:
        return on_armed(native, exit);
    case EXIT_FLOOR:
        return leave_at_floor(native, exit);
    case EXIT_CHECK:
        return on_check(native, context->exit);
    case EXIT_PERMIT:
        return on_permit(native, *exit);
    case EXIT_HOIST:
        return on_hoist(native, *exit);
    case EXIT_COUNTER:
        store_state(
            native, exit->place,
            ((uint64_t)(exit->version->block->count + exit->version->prepaid) << COUNTER_SHIFT) +
                engine_counts_at(native->engine, exit->place.address));
        return NULL;
    default:
        on_fault(native, exit);
        return NULL;
    }
}

static void arm_everything(struct native *native)
{
    const GPtrArray *traces = native->translations.traces;
    for (guint i = 0; i < traces->len; i++)
        for (struct version *version = ((struct trace *)traces->pdata[i])->first; version;
             version = version->next_in_trace)
            version_arm(version);
}

static void run(void *self)
{
    struct native *native = self;
    struct translations *translations = &native->translations;
    if (translations_nearly_full(translations) ||
        (native->engine->exact && !native->translator.exact))
        clear(native);
    native->translator.exact |= native->engine->exact;

    if (native->engine->claims)
        permits_renew(&translations->permits, native->engine->claims);

    const int64_t budget = native->engine->budget;
    const uint8_t *code = version_for(native, load_state(native), BY_DISPATCH)->code;
    while (code) {
        native->running = true;
        if (native->engine->interrupted)
            arm_everything(native);
        gateway_run(translations->gateway, translations->context, code);
        native->running = false;
        first_runs_note_polls(&native->first_runs);
        code = take_exit(native);
    }
    native->segment_instructions += (uint64_t)(budget - native->engine->budget);
}

/* A loop that touches no flags never checks its budget, so it is stopped by arming it. */
static void interrupt(void *self)
{
    struct native *native = self;
    if (native->running)
        arm_everything(native);
}

/* A check may look at the shadow of any guest address. An unchecked load has no business there. */
static bool admit_check(struct native *native, const uint8_t *code, uintptr_t host_address)
{
    struct view *view = native->engine->tracker->view;
    const struct exit *site = translations_hold_code(&native->translations, (uintptr_t)code)
                                  ? translations_site(&native->translations, code)
                                  : NULL;
    return !(site && site->unchecked_load) &&
           view_admit(view, host_address - (uintptr_t)view->shadow);
}

static bool catch_signal(void *self, const siginfo_t *info, ucontext_t *host)
{
    struct native *native = self;
    struct translations *translations = &native->translations;
    greg_t *rip = &host->uc_mcontext.gregs[REG_RIP];
    if (native->engine->tracker &&
        admit_check(native, (const uint8_t *)*rip, (uintptr_t)info->si_addr))
        return true;
    if (!translations_hold_code(translations, (uintptr_t)*rip))
        return false;
    translations->context->exit = FAULT_EXIT;
    translations->context->fault_code = (const uint8_t *)*rip;
    translations->context->fault_address = (uintptr_t)info->si_addr;
    *rip = (greg_t)(uintptr_t)translations->gateway.leave;
    return true;
}

static void forget_code(void *self, guest_addr page)
{
    struct native *native = self;
    /* Checked code rests on code beyond its own: its loop's, and that which overwrites its flags.
     */
    if (native->translations.permits.count > 0)
        clear(native);
    forget(native, page_range(page));
}

static void attend(void *self, guest_addr address, bool watch_changed)
{
    struct native *native = self;
    if (watch_changed)
        forget(native, (struct range){address, address + 1});
    for (struct version *version = translations_at(&native->translations, address); version;
         version = version->next_at_address)
        version_arm(version);
}

static void closed(void *self, struct range range, enum openness was)
{
    if (was == VIEW_STABLE)
        windows_close(&((struct native *)self)->windows, range);
}

static void forget_region(struct native *native, uint32_t region)
{
    first_runs_begin_segment(&native->first_runs);
    if (!translations_forget_region(&native->translations, region))
        clear(native);
}

static void begin_segment(void *self, bool plan_changed, bool resets_tracking)
{
    (void)plan_changed;
    struct native *native = self;
    const struct tracker *tracker = native->engine->tracker;
    if (resets_tracking)
        g_hash_table_remove_all(native->translator.checked_loads);
    const bool changes_way =
        first_runs_choose_way(&native->first_runs, native->segment_instructions);
    native->segment_instructions = 0;
    /* Versions are found by their tags, so only these parts of a plan are built into the code.
     * Code for segments in place folds no counters, and outlives what is learnt about pages. */
    const bool is_in_place = native->engine->claims != NULL;
    if (changes_way || native->hopeful != tracker->hopeful)
        clear(native);
    if (resets_tracking || (!is_in_place && native->folds_counters != tracker->plan.fold_counters))
        forget_region(native, 0);
    if (native->engine->misrouted_region != 0)
        forget_region(native, region_for(native->engine->misrouted_region, false));
    native->engine->misrouted_region = 0;
    native->folds_counters = is_in_place ? native->folds_counters : tracker->plan.fold_counters;
    native->hopeful = tracker->hopeful;
    first_runs_begin_segment(&native->first_runs);
}

static void destroy(void *self)
{
    struct native *native = self;
    if (native->translations.area)
        translations_close(&native->translations);
    first_runs_close(&native->first_runs);
    g_hash_table_unref(native->translator.checked_loads);
    g_free(native);
}

static bool prepare_tracking(struct native *native)
{
    struct view *view = native->engine->tracker->view;
    /* Each record is the first touch of at least one private byte. */
    native->read_log =
        host_reserve(0, VIEW_MAX_PRIVATE_PAGES * PAGE_BYTES * sizeof *native->read_log,
                     PROT_READ | PROT_WRITE, MAP_PRIVATE);
    __asm__ volatile("rdfsbase %0" : "=r"(native->translations.context->host_fs));
    native->translations.context->shadow_fs = (uintptr_t)view->shadow;
    set_gs((uintptr_t)view->data);
    return native->read_log && windows_prepare(&native->windows, view);
}

static void *create(struct engine *engine, GError **error)
{
    if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE)) {
        fail(error, STATUS_FAILED,
             "the native engine needs the FSGSBASE instructions (Linux 5.9); use --engine unicorn");
        return NULL;
    }
    struct native *native = g_new0(struct native, 1);
    native->engine = engine;
    first_runs_open(&native->first_runs, &native->translator);
    native->translator = (struct translator){.engine = engine,
                                             .translations = &native->translations,
                                             .checked_loads = g_hash_table_new(NULL, NULL)};
    if (!translations_open(&native->translations, engine->tracker != NULL) ||
        (engine->tracker && !prepare_tracking(native))) {
        fail(error, STATUS_FAILED, "cannot get memory for the native engine: %s",
             g_strerror(errno));
        destroy(native);
        return NULL;
    }
    native->translations.context->registers = &engine->state->registers;
    return native;
}

const struct backend native_backend = {
    .loses_flags = true,
    .create = create,
    .destroy = destroy,
    .run = run,
    .forget_code = forget_code,
    .attend = attend,
    .closed = closed,
    .begin_segment = begin_segment,
    .catch_signal = catch_signal,
    .interrupt = interrupt,
};
