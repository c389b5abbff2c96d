#include "vm/speculate/commit/main_run.h"

#include "vm/speculate/commit/verify.h"

void main_run_open(struct main_run *run, const struct speculation_options *options,
                   struct state *state, struct engine *engine)
{
    *run = (struct main_run){
        .options = options,
        .state = state,
        .engine = engine,
        .cache = cache_create(options->cache_bytes),
        .scratch = g_array_new(false, false, sizeof(uint64_t)),
        .clock = {.costs = &options->costs, .is_virtual = options->simulates || options->lockstep},
        .account = account_open(&options->tuning),
        .thaws_booked = state->memory->thaw_count,
    };
    state->memory->timeless |= run->clock.is_virtual;
}

void main_run_close(struct main_run *run)
{
    cache_destroy(run->cache);
    g_array_unref(run->scratch);
    g_clear_error(&run->failure);
}

void main_run_resume(struct main_run *run, uint64_t now, uint64_t horizon)
{
    run->now = now;
    run->horizon = horizon == UNLIMITED ? UNLIMITED : now + horizon;
    run->booked_at = clock_now(&run->clock);
}

uint64_t main_run_horizon(const struct main_run *run)
{
    return run->horizon == UNLIMITED ? UNLIMITED : run->horizon - run->now;
}

uint64_t main_run_room(const struct main_run *run)
{
    const uint64_t horizon = main_run_horizon(run);
    return horizon - MIN(horizon, EXACT_MARGIN);
}

struct mark main_run_mark(const struct main_run *run)
{
    return (struct mark){run->now, clock_now(&run->clock),
                         (uint64_t)(run->account.executed + run->account.saved +
                                    run->unbooked.executed + run->unbooked.saved),
                         run->tally.bytes_logged};
}

double main_run_instruction_time(const struct main_run *run)
{
    return (run->account.executed + run->unbooked.executed + 1) /
           (double)(run->tally.main_instructions + 1);
}

/* In lockstep virtual time steers, and people are shown the host's. */
static uint64_t shown_time(const struct main_run *run)
{
    return run->options->simulates ? run->clock.virtual_now : host_nanoseconds();
}

static uint64_t note_executed(struct main_run *run, uint64_t instructions, uint64_t start,
                              uint64_t shown_start)
{
    const uint64_t time = clock_charge(&run->clock, COST_INSTRUCTION, instructions, start) - start;
    run->unbooked.executed += (double)time;
    main_run_tell(
        run, (struct event){.kind = EVENT_MAIN_RAN,
                            .instructions = instructions,
                            .nanoseconds = shown_start ? shown_time(run) - shown_start : time});
    return time;
}

uint64_t main_run_note_executed(struct main_run *run, uint64_t instructions, uint64_t start)
{
    return note_executed(run, instructions, run->clock.is_virtual ? run->clock.virtual_now : start,
                         0);
}

struct stop main_run_execute(struct main_run *run, struct run_limits limits, uint64_t *time)
{
    const uint64_t shown_start = run->options->lockstep ? shown_time(run) : 0;
    const uint64_t start = clock_now(&run->clock);
    limits.exact = MIN(limits.exact, main_run_horizon(run));
    const struct stop stop = engine_run(run->engine, limits);
    run->now += stop.instructions;
    *time = note_executed(run, stop.instructions, start, shown_start);
    if (stop.reason == STOP_PROBE)
        main_run_estimate(run, COST_PROBE, 1);
    return stop;
}

enum verdict main_run_check(const struct main_run *run, const struct entry *entry)
{
    return entry_check(entry, run->state, main_run_room(run), &(guest_addr){0});
}

bool main_run_commit(struct main_run *run, const struct entry *entry)
{
    const uint64_t start = clock_now(&run->clock);
    const struct commit_listener *listener = &run->listener;
    if (listener->will_commit)
        listener->will_commit(listener->context, entry);
    const bool is_done = run->options->verify ? verify_and_apply(entry, run->state, run->engine,
                                                                 run->scratch, &run->failure)
                                              : entry_apply(entry, run->state, run->scratch);
    run->now += is_done ? entry->header.instructions : 0;
    if (is_done && listener->did_commit)
        listener->did_commit(listener->context, entry);
    clock_charge(&run->clock, COST_COMMIT_LINE, entry_weight(entry), start);
    return is_done;
}

void main_run_estimate(struct main_run *run, enum cost cost, uint64_t units)
{
    if (run->clock.is_virtual)
        clock_charge(&run->clock, cost, units, 0);
    else
        run->unbooked.cost += (double)cost_of(run->clock.costs, cost, units);
}

struct booking main_run_take_booking(struct main_run *run)
{
    const uint64_t thaws = run->state->memory->thaw_count;
    main_run_estimate(run, COST_THAW, thaws - run->thaws_booked);
    const uint64_t now = clock_now(&run->clock);
    struct booking booking = run->unbooked;
    booking.cost += (double)(now - run->booked_at) - booking.executed;
    run->unbooked = (struct booking){0};
    run->booked_at = now;
    run->thaws_booked = thaws;
    return booking;
}

void main_run_book(struct main_run *run, struct ledger *ledger)
{
    account_book(&run->account, &run->options->tuning, ledger, main_run_take_booking(run));
}

bool main_run_note_waste(struct main_run *run, uint64_t nanoseconds)
{
    struct freezer *freezer = &run->freezer;
    const struct costs *costs = run->clock.costs;
    const uint64_t thaws = run->state->memory->thaw_count;
    freezer->waste += nanoseconds;
    if (freezer->waste <
        cost_of(costs, COST_WARM_UP, 1) + cost_of(costs, COST_THAW, thaws - freezer->thaws_before))
        return false;
    memory_freeze(run->state->memory);
    *freezer = (struct freezer){freezer->generation + 1, true, 0, thaws};
    return true;
}

bool main_run_note_reads(struct main_run *run, const struct entry *entry)
{
    return entry_wants_freeze(entry) &&
           main_run_note_waste(run, cost_of(run->clock.costs, COST_TRACKED_LINE,
                                            entry->equal_count - entry->write_count));
}

void main_run_thaw(struct main_run *run)
{
    if (run->freezer.is_frozen)
        memory_thaw_data(run->state->memory);
    run->freezer.is_frozen = false;
}

void main_run_tell(struct main_run *run, struct event event)
{
    const struct event_listener *listener = &run->options->listener;
    tally_add(&run->tally, event);
    if (!listener->hear)
        return;
    event.at = shown_time(run);
    event.loop = run->loop;
    event.state = run->state;
    event.cache_bytes = cache_size_bytes(run->cache);
    listener->hear(listener->context, &event);
}
