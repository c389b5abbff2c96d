#include "vm/speculate/recall/recall.h"

enum {
    SHORTEST_STORED = 1024, /* instructions; a later run steps through fewer as quickly */
    MAX_APPOINTMENTS = 8,
    MAX_TRIES = 4, /* at one state */
    MAX_REFUSALS = 2,
    LEAST_SEEK = 64, /* arrivals */
    MOST_SEEK = 1 << 16,
    LEAST_SEEK_SPAN = 1 << 22, /* instructions */
    MOST_SEEK_SPAN = 1 << 28,
    GUESS_SPAN = 1 << 26,
    SEEK_SHARE = 32, /* speculation waits for one part in this of what a find is worth */
    INSTRUCTIONS_PER_SEEK = 1 << 15, /* of those that the store holds */
    UNSTABLE_PAGES = 256,            /* hashing more for each entry costs more than freezing */
    TOLERATED_WASTE = 16,            /* one part in this of the run's time */
};

#define FIRST_WASTE MILLISECONDS(50)

/* At one head. */
struct seek {
    uint64_t worth; /* the instructions of the entries that start there */
    uint64_t stops;
    uint64_t until;
};

struct appointment {
    uint64_t at;
    struct listing *listing;
    bool is_guess; /* the entry before it was not taken */
};

static struct appointment *appointment_at(const struct keeper *keeper, guint index)
{
    return &g_array_index(keeper->appointments, struct appointment, index);
}

/* Expects the entries that followed `name`, which ends at `end`. */
static void expect_successors(struct keeper *keeper, XXH128_hash_t name, uint64_t end,
                              bool is_guess)
{
    const GPtrArray *next = catalog_after(store_catalog(keeper->store), name);
    for (guint i = next ? next->len : 0; i-- > 0 && keeper->appointments->len < MAX_APPOINTMENTS;) {
        struct listing *listing = next->pdata[i];
        const struct appointment appointment = {end + listing->card.gap, listing, is_guess};
        g_array_append_val(keeper->appointments, appointment);
        store_prefetch(keeper->store, listing);
    }
}

/* NULL if there is none from now on. */
static const struct appointment *next_appointment(const struct keeper *keeper)
{
    const struct appointment *next = NULL;
    for (guint i = 0; i < keeper->appointments->len; i++) {
        const struct appointment *other = appointment_at(keeper, i);
        if (other->at >= keeper->now && (!next || other->at < next->at))
            next = other;
    }
    return next;
}

static void probe_heads(struct keeper *keeper)
{
    GHashTableIter iterator;
    gpointer head = NULL;
    for (g_hash_table_iter_init(&iterator, keeper->seeks);
         g_hash_table_iter_next(&iterator, &head, NULL);)
        engine_probe(keeper->scheduler->committer.engine, GPOINTER_TO_SIZE(head));
}

static void start_seeking(struct keeper *keeper)
{
    const GPtrArray *listings = catalog_all(store_catalog(keeper->store));
    for (guint i = 0; i < listings->len; i++) {
        const struct card *card = &((const struct listing *)listings->pdata[i])->card;
        gpointer head = GSIZE_TO_POINTER(card->rip);
        if (!card->at_head)
            continue;
        if (!g_hash_table_contains(keeper->seeks, head))
            g_hash_table_insert(keeper->seeks, head, g_new0(struct seek, 1));
        ((struct seek *)g_hash_table_lookup(keeper->seeks, head))->worth += card->instructions;
    }
    probe_heads(keeper);
}

struct keeper *keeper_create(struct scheduler *scheduler)
{
    struct keeper *keeper = g_new(struct keeper, 1);
    *keeper = (struct keeper){.scheduler = scheduler,
                              .store = scheduler->options.store,
                              .hashes = page_hashes_create(scheduler->state->memory),
                              .looked_at = UNLIMITED,
                              .appointments = g_array_new(false, false, sizeof(struct appointment)),
                              .seeks = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    stand_in_open(keeper);
    expect_successors(keeper, keeper->last_name, 0, false);
    start_seeking(keeper);
    return keeper;
}

void keeper_destroy(struct keeper *keeper)
{
    page_hashes_destroy(keeper->hashes);
    g_array_unref(keeper->appointments);
    g_hash_table_unref(keeper->seeks);
    g_free(keeper);
}

/* For an entry that starts now. */
static void place_on_trail(const struct keeper *keeper, struct card *card)
{
    card->after = keeper->last_name;
    card->gap = keeper->now - keeper->last_end;
    card->gap_is_barren =
        keeper->skipped_before_rest != UNLIMITED &&
        keeper->scheduler->tally.instructions_skipped - keeper->skipped_before_rest < card->gap / 4;
}

struct entry *keeper_prepare(struct keeper *keeper, const struct entry *entry, struct card *card)
{
    const struct scheduler *scheduler = keeper->scheduler;
    /* Memoized calls are short and many, and the memoizer finds them again by itself. */
    const bool at_head = keeper->anchor && keeper->anchor->head == entry->header.start_rip;
    if (entry->header.instructions < SHORTEST_STORED ||
        !stand_in_is_worth_recalling(keeper, entry) || !store_is_writable(keeper->store) ||
        (keeper->now < keeper->rest_until && entry->header.instructions < UNIT_INSTRUCTIONS))
        return NULL;
    struct entry *portable = portable_create(entry, scheduler->state, keeper->hashes, card);
    card->at_head = at_head;
    place_on_trail(keeper, card);
    return portable;
}

static void extend_trail(struct keeper *keeper, XXH128_hash_t name)
{
    keeper->last_name = name;
    keeper->last_end = keeper->now;
    keeper->skipped_before_rest = UNLIMITED;
}

void keeper_note_commit(struct keeper *keeper, const struct entry *entry, struct card *card,
                        struct entry *portable)
{
    keeper->now += entry->header.instructions;
    stand_in_note_hit(keeper, entry);
    if (!portable)
        return;
    extend_trail(keeper, card->name);
    store_put(keeper->store, card, portable);
}

void keeper_freeze_if_due(struct keeper *keeper)
{
    if (page_hashes_take_unstable_count(keeper->hashes) > UNSTABLE_PAGES) {
        memory_freeze(keeper->scheduler->state->memory);
        keeper->scheduler->habits++;
    }
}

/* A run that came to a stored entry by another way files a second card for it. Otherwise its own
 * trail would be a dead end for later runs. Takes the entry. */
static void join_trails(struct keeper *keeper, const struct card *stored, struct entry *portable)
{
    struct card card = *stored;
    place_on_trail(keeper, &card);
    if (XXH128_isEqual(card.after, stored->after) && card.gap == stored->gap) {
        g_free(portable);
        return;
    }
    portable->header.epoch = 0; /* as it was when it got its name */
    store_put(keeper->store, &card, portable);
}

static bool try_listing(struct keeper *keeper, struct listing *listing, uint64_t horizon)
{
    struct scheduler *scheduler = keeper->scheduler;
    const uint64_t start = host_nanoseconds();
    g_autofree struct entry *entry =
        store_take(keeper->store, listing, scheduler->options.lockstep);
    if (!entry)
        return false;
    const bool holds = portable_admit(entry, scheduler->state, keeper->hashes, horizon) &&
                       commit(&scheduler->committer, entry);
    keeper_freeze_if_due(keeper);
    if (!holds) {
        listing->refusals++;
        keeper->wasted_nanoseconds += clock_steering(
            &scheduler->clock, COST_TRACKED_LINE, entry_weight(entry), host_nanoseconds() - start);
        return false;
    }
    const uint64_t instructions = entry->header.instructions;
    store_count_recall(keeper->store, entry);
    join_trails(keeper, &listing->card, g_steal_pointer(&entry));
    scheduler_tell(scheduler, (struct event){.kind = EVENT_HIT, .instructions = instructions});
    keeper->now += instructions;
    extend_trail(keeper, listing->card.name);
    return true;
}

static bool can_afford_refusal(const struct keeper *keeper)
{
    const struct tally *tally = &keeper->scheduler->tally;
    return (double)keeper->wasted_nanoseconds <
           (double)FIRST_WASTE +
               scheduler_time_for(keeper->scheduler,
                                  tally->main_instructions + tally->instructions_skipped) /
                   TOLERATED_WASTE;
}

/* After `taken` was recalled. A later run may have filled part of a gap with it, so the appointment
 * at the gap's far side stands. */
static void renew_appointments(struct keeper *keeper, const struct card *taken)
{
    for (guint i = keeper->appointments->len; i-- > 0;) {
        struct appointment *appointment = appointment_at(keeper, i);
        if (XXH128_isEqual(appointment->listing->card.after, taken->after))
            appointment->is_guess = false;
        if (appointment->is_guess || appointment->at < keeper->now)
            g_array_remove_index(keeper->appointments, i);
    }
    g_array_set_size(keeper->appointments, MIN(keeper->appointments->len, MAX_APPOINTMENTS / 2));
    expect_successors(keeper, keeper->last_name, keeper->now, false);
    const struct appointment *next = next_appointment(keeper);
    keeper->quiet_until = next && next->listing->card.gap_is_barren ? next->at : 0;
    keeper->guess_until = keeper->now + GUESS_SPAN;
    keeper->is_on_trail = true;
}

/* Lists the entries to try at this state, and returns their number. Those that are due come first:
 * where a program keeps its state in memory, many cards look alike. */
static unsigned list_candidates(struct keeper *keeper, struct listing *candidates[MAX_TRIES])
{
    const struct state *state = keeper->scheduler->state;
    unsigned count = 0;
    for (guint i = 0; i < keeper->appointments->len && count < MAX_TRIES; i++) {
        const struct appointment *appointment = appointment_at(keeper, i);
        if (appointment->at == keeper->now && card_matches(&appointment->listing->card, state))
            candidates[count++] = appointment->listing;
    }
    const uint64_t room = keeper_room(keeper);
    if (keeper->is_on_trail && room != 0 && room != UNLIMITED)
        return count;
    const unsigned due = count;
    const GPtrArray *matches = catalog_matches(store_catalog(keeper->store), state);
    for (guint i = matches->len; i-- > 0 && count < MAX_TRIES;) {
        struct listing *listing = matches->pdata[i];
        bool is_wanted = listing->refusals < MAX_REFUSALS;
        for (unsigned known = 0; known < due; known++)
            is_wanted &= candidates[known] != listing;
        if (is_wanted)
            candidates[count++] = listing;
    }
    return count;
}

/* The entry that was due here, if the trail was lost only lately. With other arguments a few
 * entries may name a loop's bound, and those after them hold again. */
static const struct listing *missed_listing(const struct keeper *keeper)
{
    const struct appointment *next = next_appointment(keeper);
    return next && next->at == keeper->now && keeper->now < keeper->guess_until ? next->listing
                                                                                : NULL;
}

/* Takes a stored entry that starts at this state. One that cannot be had still shows where the
 * trail goes on. */
static void recall_one(struct keeper *keeper, uint64_t horizon)
{
    struct listing *candidates[MAX_TRIES];
    const unsigned count = can_afford_refusal(keeper) ? list_candidates(keeper, candidates) : 0;
    for (unsigned i = 0; i < count; i++) {
        if (candidates[i]->card.instructions <= horizon &&
            try_listing(keeper, candidates[i], horizon)) {
            renew_appointments(keeper, &candidates[i]->card);
            return;
        }
    }
    const struct listing *passed = count > 0 ? candidates[0] : missed_listing(keeper);
    if (passed)
        expect_successors(keeper, passed->card.name, keeper->now + passed->card.instructions, true);
}

static void keep_seeking(struct keeper *keeper, guest_addr head)
{
    struct seek *seek = g_hash_table_lookup(keeper->seeks, GSIZE_TO_POINTER(head));
    /* Once on the trail, a run keeps to it by appointments. */
    if (!seek || keeper->is_on_trail)
        return;
    if (seek->stops++ == 0)
        seek->until = keeper->now + LEAST_SEEK_SPAN + MIN(seek->worth / SEEK_SHARE, MOST_SEEK_SPAN);
    if (keeper->now >= seek->until ||
        seek->stops > CLAMP(seek->worth / INSTRUCTIONS_PER_SEEK, LEAST_SEEK, MOST_SEEK)) {
        g_hash_table_remove(keeper->seeks, GSIZE_TO_POINTER(head));
        return;
    }
    keeper->quiet_until = MAX(keeper->quiet_until, MIN(seek->until, keeper->now + LEAST_SEEK_SPAN));
    engine_probe(keeper->scheduler->committer.engine, head);
}

uint64_t keeper_recall(struct keeper *keeper, const struct stop *stop, uint64_t horizon)
{
    const struct committer *committer = &keeper->scheduler->committer;
    const uint64_t start = keeper->now;
    if (stop->reason == STOP_PROBE)
        keep_seeking(keeper, stop->address);
    while (keeper->looked_at != keeper->now && !engine_is_interrupted(committer->engine) &&
           !committer->failure) {
        keeper->looked_at = keeper->now;
        recall_one(keeper, horizon - (keeper->now - start));
    }
    /* The trail has ended within a loop, and seeking there would only slow the rest of it. */
    if (keeper->now != start)
        g_hash_table_remove(keeper->seeks, GSIZE_TO_POINTER(committer->state->registers.rip));
    bool trail_goes_on = false;
    for (guint i = keeper->appointments->len; i-- > 0;) {
        if (appointment_at(keeper, i)->at <= keeper->now)
            g_array_remove_index(keeper->appointments, i);
        else
            trail_goes_on |= !appointment_at(keeper, i)->is_guess;
    }
    if (keeper->is_on_trail && !trail_goes_on) {
        keeper->is_on_trail = false;
        probe_heads(keeper);
    }
    return keeper->now - start;
}

uint64_t keeper_room(const struct keeper *keeper)
{
    const struct appointment *next = next_appointment(keeper);
    return next ? next->at - keeper->now : UNLIMITED;
}
