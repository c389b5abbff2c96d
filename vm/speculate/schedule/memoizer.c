#include "vm/speculate/schedule/memoizer.h"

#include <xxhash.h>

enum {
    FIRST_PAUSE = 1 << 22, /* instructions before a function is timed again; grows fourfold */
    MAX_PAUSE_DOUBLINGS = 16,
    MAX_REMEMBERED_CALLS = 4096,
    BUDGET_FACTOR = 16,
    CALL_PAGES = 128, /* a call that uses more will hardly be repeated */
};

#define PATIENCE MILLISECONDS(250) /* beyond the time that the call may take */
#define VIRTUAL_TIME_PATIENCE SECONDS(30)

struct function {
    guest_addr address;
    enum { RESTING, AWAITING_CALL, AWAITING_RETURN, WATCHED } status;
    unsigned rests;
    uint64_t rest_until;
    uint64_t called_at;
    uint64_t cost; /* instructions */

    /* While it is watched. */
    uint16_t arguments; /* the registers that tell calls apart: see `fingerprint` */
    GHashTable *seen;
    unsigned calls_without_hit;
    unsigned idle_entries; /* made in a row, with no hit between */
    struct ledger ledger;
};

struct memoizer {
    struct main_run *run;
    struct proxy *proxy;
    GHashTable *functions; /* address -> function */
    GHashTable *returns;   /* address -> the function that is to return there */
};

static void free_function(gpointer pointer)
{
    struct function *function = pointer;
    if (function->seen)
        g_hash_table_unref(function->seen);
    g_free(function);
}

struct memoizer *memoizer_create(struct proxy *proxy)
{
    struct memoizer memoizer = {proxy->run, proxy,
                                g_hash_table_new_full(NULL, NULL, NULL, free_function),
                                g_hash_table_new(NULL, NULL)};
    return g_memdup2(&memoizer, sizeof memoizer);
}

void memoizer_destroy(struct memoizer *memoizer)
{
    g_hash_table_unref(memoizer->functions);
    g_hash_table_unref(memoizer->returns);
    g_free(memoizer);
}

void memoizer_note_call(struct memoizer *memoizer, guest_addr address)
{
    if (!g_hash_table_contains(memoizer->functions, GSIZE_TO_POINTER(address)))
        g_hash_table_insert(
            memoizer->functions, GSIZE_TO_POINTER(address),
            g_memdup2(&(struct function){.address = address}, sizeof(struct function)));
}

void memoizer_survey(struct memoizer *memoizer)
{
    GHashTableIter iterator;
    gpointer value = NULL;
    for (g_hash_table_iter_init(&iterator, memoizer->functions);
         g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct function *function = value;
        if (function->status == RESTING && function->rest_until <= memoizer->run->now) {
            function->status = AWAITING_CALL;
            engine_probe(memoizer->run->engine, function->address);
        }
    }
}

static void rest(struct function *function, uint64_t now)
{
    function->rest_until =
        now + ((uint64_t)FIRST_PAUSE << MIN(2 * function->rests, MAX_PAUSE_DOUBLINGS));
    function->rests += function->status == WATCHED ? 3 : 1;
    function->status = RESTING;
    if (function->seen)
        g_hash_table_unref(g_steal_pointer(&function->seen));
}

static guest_addr return_address(const struct state *state)
{
    return state_value(state, state->registers.gpr[RSP], sizeof(guest_addr));
}

static void start_timing(struct memoizer *memoizer, struct function *function, uint64_t now)
{
    gpointer address = GSIZE_TO_POINTER(return_address(memoizer->run->state));
    if (g_hash_table_contains(memoizer->returns, address)) {
        rest(function, now);
        return;
    }
    function->status = AWAITING_RETURN;
    function->called_at = now;
    g_hash_table_insert(memoizer->returns, address, function);
    engine_probe(memoizer->run->engine, GPOINTER_TO_SIZE(address));
}

static void finish_timing(struct memoizer *memoizer, struct function *function, uint64_t now)
{
    if ((double)(now - function->called_at) < memoizer->run->options->tuning.costly_call) {
        rest(function, now);
        return;
    }
    *function = (struct function){.address = function->address,
                                  .status = WATCHED,
                                  .rests = function->rests,
                                  .cost = now - function->called_at,
                                  .seen = g_hash_table_new(NULL, NULL),
                                  .ledger = ledger_open(&memoizer->run->options->tuning, 0)};
    engine_probe(memoizer->run->engine, function->address);
}

static const guest_addr argument_words[] = {
    REGISTER_ADDRESS(gpr[RDI]),  REGISTER_ADDRESS(gpr[RSI]),  REGISTER_ADDRESS(gpr[RDX]),
    REGISTER_ADDRESS(gpr[RCX]),  REGISTER_ADDRESS(gpr[R8]),   REGISTER_ADDRESS(gpr[R9]),
    REGISTER_ADDRESS(vector[0]), REGISTER_ADDRESS(vector[1]), REGISTER_ADDRESS(vector[2]),
    REGISTER_ADDRESS(vector[3]),
};

/* Until an entry has shown which argument registers the function reads, only the first counts. */
static gpointer fingerprint(const struct function *function, const struct state *state)
{
    uint64_t hash = 0;
    FOR_EACH_BIT(index, function->arguments ? function->arguments : 1) {
        uint64_t value = state_value(state, argument_words[index], sizeof value);
        hash = XXH3_64bits_withSeed(&value, sizeof value, hash);
    }
    return GSIZE_TO_POINTER(hash);
}

/* A recursive function may come back to its return address from deeper down. */
static void fill_job(struct segment_job *job, const struct function *function,
                     const struct state *state)
{
    static const uint8_t saved_by_callee[] = {RBX, RBP, R12, R13, R14, R15};
    job->stops.watch = return_address(state);
    job->stops.floor = state->registers.gpr[RSP] + sizeof(guest_addr);
    job->extent = extent_of(0, function->cost * BUDGET_FACTOR);
    job->extent.pages = CALL_PAGES;
    for (size_t i = 0; i < sizeof saved_by_callee; i++)
        job->plan.words[job->plan.word_count++] =
            (struct carried_word){REGISTER_PAGE + saved_by_callee[i] * sizeof(uint64_t), 3, false};
}

static void learn_from(struct memoizer *memoizer, struct function *function,
                       const struct entry *entry)
{
    struct entry_parts parts = entry_parts(entry);
    guest_addr cells[ROW_WORDS];
    size_t count = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(argument_words); i++) {
        if (!sparse_get(parts.equal, argument_words[i], sizeof(uint64_t), &(uint64_t){0}))
            continue;
        function->arguments |= (uint16_t)BIT(i);
        for (guest_addr cell = 0; cell < 8 && argument_words[i] >= REGISTER_ADDRESS(vector);
             cell += CELL_BYTES)
            cells[count++] = argument_words[i] + cell;
    }
    struct entry *kept = entry_create(&parts);
    cache_insert(memoizer->run->cache, kept, cells, count);
    entry_unref(kept);
}

/* Has the proxy make the call. Returns the entry if it was committed. */
static const struct entry *make_entry(struct memoizer *memoizer, struct function *function)
{
    struct main_run *run = memoizer->run;
    struct segment_job *job = proxy_begin(memoizer->proxy);
    if (!job)
        return NULL;
    fill_job(job, function, run->state);
    const uint64_t patience =
        run->clock.is_virtual
            ? VIRTUAL_TIME_PATIENCE
            : PATIENCE + cost_of(run->clock.costs, COST_TRACKED_INSTRUCTION, job->extent.budget);
    proxy_submit(memoizer->proxy);
    const struct proxied done = proxy_finish(memoizer->proxy, patience);
    function->idle_entries++;
    if (!done.result || done.result->is_cut_short)
        function->idle_entries += (unsigned)run->options->tuning.most_idle_entries / 2;
    if (!done.result)
        return NULL;

    const uint64_t price =
        job_price(run->clock.costs, memoizer->proxy->slot->job, done.result, done.entry);
    run->clock.virtual_now += run->clock.is_virtual ? price : 0;
    main_run_tell(
        run,
        (struct event){.kind = EVENT_JOB_DONE,
                       .position = UINT64_MAX,
                       .instructions = done.result->instructions,
                       .nanoseconds = run->clock.is_virtual ? price : done.result->nanoseconds});
    if (done.entry && !done.result->is_cut_short) {
        learn_from(memoizer, function, done.entry);
        main_run_note_reads(run, done.entry);
    }
    return done.entry;
}

/* A function that is called again with the same arguments gets an entry. */
static const struct entry *skip_call(struct memoizer *memoizer, struct function *function)
{
    struct main_run *run = memoizer->run;
    const struct tuning *tuning = &run->options->tuning;
    const struct entry *entry = cache_lookup(run->cache, run->state, main_run_room(run));
    if (entry) {
        function->calls_without_hit = function->idle_entries = 0;
        return main_run_commit(run, entry) ? entry : NULL;
    }
    function->calls_without_hit++;
    if (g_hash_table_size(function->seen) == MAX_REMEMBERED_CALLS)
        g_hash_table_remove_all(function->seen);
    const bool repeats = !g_hash_table_add(function->seen, fingerprint(function, run->state));
    const bool arguments_are_unknown =
        function->arguments == 0 &&
        function->calls_without_hit == (unsigned)tuning->most_idle_calls / 4;
    return (repeats || arguments_are_unknown) &&
                   (speculation_is_patient(run->options) ||
                    account_affords(&run->account, tuning, PURPOSE_TRIAL))
               ? make_entry(memoizer, function)
               : NULL;
}

static void serve_call(struct memoizer *memoizer, struct function *function)
{
    struct main_run *run = memoizer->run;
    const struct tuning *tuning = &run->options->tuning;
    main_run_book(run, NULL);
    const struct entry *entry = skip_call(memoizer, function);
    if (entry) {
        const uint64_t skipped = entry->header.instructions;
        main_run_tell(run, (struct event){.kind = EVENT_HIT, .instructions = skipped});
        run->unbooked.saved += main_run_instruction_time(run) * (double)skipped;
    }
    function->ledger.balance -= run->clock.costs->of[COST_PROBE];
    main_run_book(run, &function->ledger);
    /* Each function has a ledger, but a large program has many functions. */
    const bool loses =
        function->ledger.balance < 0 ||
        (function->calls_without_hit > 1 && !account_affords(&run->account, tuning, PURPOSE_TRIAL));
    /* The first entry gets its chance, whatever it cost. */
    if ((loses && !speculation_is_patient(run->options) && function->idle_entries != 1) ||
        function->calls_without_hit > tuning->most_idle_calls ||
        function->idle_entries > tuning->most_idle_entries)
        rest(function, run->now);
    else
        engine_probe(run->engine, function->address);
}

void memoizer_report(struct memoizer *memoizer, bool may_skip)
{
    const uint64_t now = memoizer->run->now;
    gpointer address = GSIZE_TO_POINTER(memoizer->run->state->registers.rip);
    gpointer returned = NULL;
    if (g_hash_table_steal_extended(memoizer->returns, address, NULL, &returned))
        finish_timing(memoizer, returned, now);

    struct function *function = g_hash_table_lookup(memoizer->functions, address);
    if (function && function->status == AWAITING_CALL)
        start_timing(memoizer, function, now);
    if (function && function->status == WATCHED && may_skip)
        serve_call(memoizer, function);
    else if (function && function->status == WATCHED)
        rest(function, now);
}
