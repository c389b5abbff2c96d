#include "vm/speculate/recall/recall.h"

enum {
    SHORTEST_STORED = 1024, /* instructions; a later run steps through fewer as quickly */
    MAX_EXPECTED = 8,
    MAX_TRIES = 4, /* at one state */
    MAX_REFUSALS = 2,
    LEAST_SEARCH = 64, /* arrivals */
    MOST_SEARCH = 1 << 16,
    LEAST_SEARCH_SPAN = 1 << 22, /* instructions */
    MOST_SEARCH_SPAN = 1 << 28,
    GUESS_SPAN = 1 << 26,
    SEARCH_SHARE = 32, /* speculation waits for one part in this of what a find is worth */
    INSTRUCTIONS_PER_SEARCH = 1 << 15, /* of those that the store holds */
    UNSTABLE_PAGES = 256,              /* hashing more for each entry costs more than freezing */
    PAGE_HASHING_NANOSECONDS = 2000,   /* with its share of what else an unfrozen page costs */
};

/* At one head. */
struct search {
    uint64_t worth; /* the instructions of the entries that start there */
    uint64_t stops;
    uint64_t until;
};

struct expectation {
    uint64_t at;
    struct catalog_item *item;
    bool is_guess; /* the entry before it was not taken */
};

static struct expectation *expectation_at(const struct recall *recall, guint index)
{
    return &g_array_index(recall->expected, struct expectation, index);
}

/* Expects the entries that followed `name`, which ends at `end`. */
static void expect_successors(struct recall *recall, XXH128_hash_t name, uint64_t end,
                              bool is_guess)
{
    const GPtrArray *next = catalog_after(store_catalog(recall->store), name);
    for (guint i = next ? next->len : 0; i-- > 0 && recall->expected->len < MAX_EXPECTED;) {
        struct catalog_item *item = next->pdata[i];
        const struct expectation expectation = {end + item->record.gap, item, is_guess};
        g_array_append_val(recall->expected, expectation);
        store_prefetch(recall->store, item);
    }
}

/* NULL if there is none from now on. */
static const struct expectation *next_expectation(const struct recall *recall)
{
    const struct expectation *next = NULL;
    for (guint i = 0; i < recall->expected->len; i++) {
        const struct expectation *other = expectation_at(recall, i);
        if (other->at >= recall->run->now && (!next || other->at < next->at))
            next = other;
    }
    return next;
}

static void probe_heads(struct recall *recall)
{
    GHashTableIter iterator;
    gpointer head = NULL;
    for (g_hash_table_iter_init(&iterator, recall->searches);
         g_hash_table_iter_next(&iterator, &head, NULL);)
        engine_probe(recall->run->engine, GPOINTER_TO_SIZE(head));
}

static void start_searching(struct recall *recall)
{
    const GPtrArray *items = catalog_all(store_catalog(recall->store));
    for (guint i = 0; i < items->len; i++) {
        const struct index_record *record = &((const struct catalog_item *)items->pdata[i])->record;
        gpointer head = GSIZE_TO_POINTER(record->rip);
        if (!record->at_head)
            continue;
        if (!g_hash_table_contains(recall->searches, head))
            g_hash_table_insert(recall->searches, head, g_new0(struct search, 1));
        ((struct search *)g_hash_table_lookup(recall->searches, head))->worth +=
            record->instructions;
    }
    probe_heads(recall);
}

struct recall *recall_create(struct main_run *run)
{
    struct recall *recall = g_new(struct recall, 1);
    *recall = (struct recall){.run = run,
                              .ledger.balance = run->options->tuning.most_credit,
                              .skipped_before_gap = UNLIMITED,
                              .store = run->options->store,
                              .hashes = page_hashes_create(run->state->memory),
                              .looked_at = UNLIMITED,
                              .expected = g_array_new(false, false, sizeof(struct expectation)),
                              .searches = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    expect_successors(recall, recall->last_name, 0, false);
    start_searching(recall);
    return recall;
}

void recall_destroy(struct recall *recall)
{
    page_hashes_destroy(recall->hashes);
    g_array_unref(recall->expected);
    g_hash_table_unref(recall->searches);
    g_free(recall);
}

void recall_link(const struct recall *recall, struct index_record *record)
{
    record->after = recall->last_name;
    record->gap = recall->run->now - recall->last_end;
    record->gap_is_unprofitable =
        recall->skipped_before_gap != UNLIMITED &&
        recall->run->tally.instructions_skipped - recall->skipped_before_gap < record->gap / 4;
}

void recall_extend_chain(struct recall *recall, XXH128_hash_t name)
{
    recall->last_name = name;
    recall->last_end = recall->run->now;
    recall->skipped_before_gap = UNLIMITED;
}

void recall_freeze_if_due(struct recall *recall)
{
    const uint64_t pages = page_hashes_take_unstable_count(recall->hashes);
    if (pages > UNSTABLE_PAGES)
        main_run_note_waste(recall->run, pages * PAGE_HASHING_NANOSECONDS);
}

/* A run that came to a stored entry by another way files a second index record for it. Otherwise
 * its own chain would be a dead end for later runs. Takes the entry. */
static void join_chains(struct recall *recall, const struct index_record *stored,
                        struct index_record *own, struct entry *portable)
{
    if (XXH128_isEqual(own->after, stored->after) && own->gap == stored->gap) {
        g_free(portable);
        return;
    }
    portable->header.epoch = 0; /* as it was when it got its name */
    store_put(recall->store, own, portable);
}

static bool try_item(struct recall *recall, struct catalog_item *item)
{
    struct main_run *run = recall->run;
    g_autofree struct entry *entry = store_take(recall->store, item, run->options->lockstep);
    if (!entry)
        return false;
    const uint64_t instructions = entry->header.instructions;
    struct index_record record = item->record;
    recall_link(recall, &record);
    recall->is_recalling = true;
    const bool holds = portable_admit(entry, run->state, recall->hashes, main_run_room(run)) &&
                       main_run_commit(run, entry);
    recall->is_recalling = false;
    recall_freeze_if_due(recall);
    if (run->clock.is_virtual)
        clock_charge(&run->clock, COST_RECALLED_LINE, entry_weight(entry), 0);
    run->unbooked.saved +=
        holds ? (double)cost_of(run->clock.costs, COST_INSTRUCTION, instructions) : 0;
    main_run_book(run, &recall->ledger);
    if (!holds) {
        item->refusals++;
        return false;
    }
    store_count_recall(recall->store, entry);
    join_chains(recall, &item->record, &record, g_steal_pointer(&entry));
    main_run_tell(run, (struct event){.kind = EVENT_HIT, .instructions = instructions});
    recall_extend_chain(recall, item->record.name);
    return true;
}

/* Entries that do not hold may take a share of the run. */
static bool can_afford_refusal(const struct recall *recall)
{
    const struct main_run *run = recall->run;
    return recall->ledger.balance + run->account.executed * run->options->tuning.overdraft > 0;
}

/* After `taken` was recalled. A later run may have filled part of a gap with it, so the expectation
 * at the gap's far side stands. */
static void renew_expectations(struct recall *recall, const struct index_record *taken)
{
    for (guint i = recall->expected->len; i-- > 0;) {
        struct expectation *expectation = expectation_at(recall, i);
        if (XXH128_isEqual(expectation->item->record.after, taken->after))
            expectation->is_guess = false;
        if (expectation->is_guess || expectation->at < recall->run->now)
            g_array_remove_index(recall->expected, i);
    }
    g_array_set_size(recall->expected, MIN(recall->expected->len, MAX_EXPECTED / 2));
    expect_successors(recall, recall->last_name, recall->run->now, false);
    const struct expectation *next = next_expectation(recall);
    recall->quiet_until = next && next->item->record.gap_is_unprofitable ? next->at : 0;
    recall->guess_until = recall->run->now + GUESS_SPAN;
    recall->is_on_chain = true;
}

/* Lists the entries to try at this state, and returns their number. Those that are due come first:
 * where a program keeps its state in memory, many index records look alike. */
static unsigned list_candidates(struct recall *recall, struct catalog_item *candidates[MAX_TRIES])
{
    const struct state *state = recall->run->state;
    unsigned count = 0;
    for (guint i = 0; i < recall->expected->len && count < MAX_TRIES; i++) {
        const struct expectation *expectation = expectation_at(recall, i);
        if (expectation->at == recall->run->now &&
            index_record_matches(&expectation->item->record, state))
            candidates[count++] = expectation->item;
    }
    const uint64_t room = recall_room(recall);
    if (recall->is_on_chain && room != 0 && room != UNLIMITED)
        return count;
    const unsigned due = count;
    const GPtrArray *matches = catalog_matches(store_catalog(recall->store), state);
    for (guint i = matches->len; i-- > 0 && count < MAX_TRIES;) {
        struct catalog_item *item = matches->pdata[i];
        bool is_wanted = item->refusals < MAX_REFUSALS;
        for (unsigned known = 0; known < due; known++)
            is_wanted &= candidates[known] != item;
        if (is_wanted)
            candidates[count++] = item;
    }
    return count;
}

/* The entry that was due here, if the chain was lost only lately. With other arguments a few
 * entries may name a loop's bound, and those after them hold again. */
static const struct catalog_item *missed_item(const struct recall *recall)
{
    const struct expectation *next = next_expectation(recall);
    return next && next->at == recall->run->now && recall->run->now < recall->guess_until
               ? next->item
               : NULL;
}

/* Takes a stored entry that starts at this state. One that cannot be had still shows where the
 * chain goes on. */
static void recall_one(struct recall *recall)
{
    struct catalog_item *candidates[MAX_TRIES];
    const unsigned count = can_afford_refusal(recall) ? list_candidates(recall, candidates) : 0;
    for (unsigned i = 0; i < count; i++) {
        if (candidates[i]->record.instructions <= main_run_room(recall->run) &&
            try_item(recall, candidates[i])) {
            renew_expectations(recall, &candidates[i]->record);
            return;
        }
    }
    const struct catalog_item *passed = count > 0 ? candidates[0] : missed_item(recall);
    if (passed)
        expect_successors(recall, passed->record.name,
                          recall->run->now + passed->record.instructions, true);
}

static void keep_searching(struct recall *recall, guest_addr head)
{
    struct search *search = g_hash_table_lookup(recall->searches, GSIZE_TO_POINTER(head));
    /* Once on the chain, a run keeps to it by expectations. */
    if (!search || recall->is_on_chain)
        return;
    if (search->stops++ == 0)
        search->until = recall->run->now + LEAST_SEARCH_SPAN +
                        MIN(search->worth / SEARCH_SHARE, MOST_SEARCH_SPAN);
    if (recall->run->now >= search->until ||
        search->stops > CLAMP(search->worth / INSTRUCTIONS_PER_SEARCH, LEAST_SEARCH, MOST_SEARCH)) {
        g_hash_table_remove(recall->searches, GSIZE_TO_POINTER(head));
        return;
    }
    recall->quiet_until =
        MAX(recall->quiet_until, MIN(search->until, recall->run->now + LEAST_SEARCH_SPAN));
    engine_probe(recall->run->engine, head);
}

bool recall_entries(struct recall *recall, const struct stop *stop)
{
    const struct main_run *run = recall->run;
    const uint64_t start = recall->run->now;
    if (stop->reason == STOP_PROBE)
        keep_searching(recall, stop->address);
    while (recall->looked_at != recall->run->now && !engine_is_interrupted(run->engine) &&
           !run->failure) {
        recall->looked_at = recall->run->now;
        recall_one(recall);
    }
    /* The chain has ended within a loop, and searching there would only slow the rest of it. */
    if (recall->run->now != start)
        g_hash_table_remove(recall->searches, GSIZE_TO_POINTER(run->state->registers.rip));
    bool chain_goes_on = false;
    for (guint i = recall->expected->len; i-- > 0;) {
        if (expectation_at(recall, i)->at <= recall->run->now)
            g_array_remove_index(recall->expected, i);
        else
            chain_goes_on |= !expectation_at(recall, i)->is_guess;
    }
    if (recall->is_on_chain && !chain_goes_on) {
        recall->is_on_chain = false;
        probe_heads(recall);
    }
    return recall->run->now != start;
}

uint64_t recall_room(const struct recall *recall)
{
    const struct expectation *next = next_expectation(recall);
    return next ? next->at - recall->run->now : UNLIMITED;
}
