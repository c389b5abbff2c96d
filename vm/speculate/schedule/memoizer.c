#include "vm/speculate/schedule/memoizer.h"

#include "vm/speculate/clock.h"

#include <string.h>
#include <xxhash.h>

enum {
    COSTLY_CALL = 4096,    /* instructions */
    FIRST_PAUSE = 1 << 22, /* instructions before a function is timed again; grows fourfold */
    MAX_PAUSE_DOUBLINGS = 16,
    MAX_REMEMBERED_CALLS = 4096,
    MAX_CALLS_WITHOUT_HIT = 256,
    MAX_IDLE_RECORDINGS = 48, /* in a row, with no hit between */
    BUDGET_FACTOR = 16,
    TIME_PER_LOSS = 100,
};

#define FIRST_BALANCE MILLISECONDS(4)
#define FIRST_LOSSES MILLISECONDS(8)
#define LARGEST_BALANCE MILLISECONDS(50)
#define RECORDING_PATIENCE SECONDS(30)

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
    unsigned idle_recordings;
    int64_t balance; /* nanoseconds that it may still lose */
    bool has_frozen;
};

struct memoizer {
    struct scheduler *scheduler;
    GHashTable *functions; /* address -> function */
    GHashTable *returns;   /* address -> the function that is to return there */
    int64_t losses;        /* nanoseconds spent on recordings, less twice what entries have saved */
};

static void free_function(gpointer pointer)
{
    struct function *function = pointer;
    if (function->seen)
        g_hash_table_unref(function->seen);
    g_free(function);
}

struct memoizer *memoizer_create(struct scheduler *scheduler)
{
    struct memoizer memoizer = {scheduler, g_hash_table_new_full(NULL, NULL, NULL, free_function),
                                g_hash_table_new(NULL, NULL), 0};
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

void memoizer_survey(struct memoizer *memoizer, uint64_t now)
{
    GHashTableIter iterator;
    gpointer value = NULL;
    for (g_hash_table_iter_init(&iterator, memoizer->functions);
         g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct function *function = value;
        if (function->status == RESTING && function->rest_until <= now) {
            function->status = AWAITING_CALL;
            engine_probe(memoizer->scheduler->committer.engine, function->address);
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
    gpointer address = GSIZE_TO_POINTER(return_address(memoizer->scheduler->state));
    if (g_hash_table_contains(memoizer->returns, address)) {
        rest(function, now);
        return;
    }
    function->status = AWAITING_RETURN;
    function->called_at = now;
    g_hash_table_insert(memoizer->returns, address, function);
    engine_probe(memoizer->scheduler->committer.engine, GPOINTER_TO_SIZE(address));
}

static void finish_timing(struct memoizer *memoizer, struct function *function, uint64_t now)
{
    if (now - function->called_at < COSTLY_CALL) {
        rest(function, now);
        return;
    }
    *function = (struct function){.address = function->address,
                                  .status = WATCHED,
                                  .rests = function->rests,
                                  .cost = now - function->called_at,
                                  .seen = g_hash_table_new(NULL, NULL),
                                  .balance = FIRST_BALANCE};
    engine_probe(memoizer->scheduler->committer.engine, function->address);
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

static void fill_job(struct job *job, const struct function *function, const struct state *state)
{
    static const uint8_t saved_by_callee[] = {RBX, RBP, R12, R13, R14, R15};
    job->kind = JOB_CALL;
    job->start.registers = state->registers;
    job->start.line_count = 0;
    job->exit = return_address(state);
    job->budget = function->cost * BUDGET_FACTOR;
    job->run_in = job->slice_arrivals = job->floor = 0;
    memset(&job->plan, 0, sizeof job->plan);
    for (size_t i = 0; i < sizeof saved_by_callee; i++) {
        struct carried_word *word = &job->plan.words[job->plan.word_count++];
        word->address = REGISTER_PAGE + saved_by_callee[i] * sizeof(uint64_t);
        word->halves = 3;
    }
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
    cache_insert(memoizer->scheduler->cache, kept, cells, count);
    entry_unref(kept);
}

/* Makes the call on the extra worker. The entry is the worker's, or NULL. */
static const struct entry *record(struct memoizer *memoizer, struct function *function)
{
    struct scheduler *scheduler = memoizer->scheduler;
    const unsigned worker = scheduler->extra_worker;
    struct job *job = pool_claim(scheduler->pool, worker);
    if (!job)
        return NULL;
    fill_job(job, function, scheduler->state);
    job->forget_habits = job->unmasked = false;
    job->deadline = 0;
    pool_submit(scheduler->pool, worker);
    const struct job_result *result = pool_result(scheduler->pool, worker, RECORDING_PATIENCE);
    function->idle_recordings++;
    memoizer->losses += result ? (int64_t)result->nanoseconds : 0;
    if (!result)
        pool_request(scheduler->pool, worker, JOB_CANCEL);
    if (!result || result->cut_short)
        function->idle_recordings += MAX_IDLE_RECORDINGS / 2;
    if (!result || result->segment.outcome != SEGMENT_COMPLETE)
        return NULL;

    const struct entry *entry = pool_entry(scheduler->pool, worker);
    scheduler_tell(scheduler, (struct event){.kind = EVENT_JOB_DONE,
                                             .instructions = result->instructions,
                                             .nanoseconds = result->nanoseconds});
    if (result->cut_short)
        return entry;
    learn_from(memoizer, function, entry);
    if (entry_wants_freeze(entry) && !function->has_frozen) {
        memory_freeze(scheduler->state->memory);
        function->has_frozen = true;
    }
    return entry;
}

/* A function that is called again with the same arguments gets recorded. */
static const struct entry *find_entry(struct memoizer *memoizer, struct function *function,
                                      uint64_t horizon, bool may_record)
{
    struct scheduler *scheduler = memoizer->scheduler;
    const struct entry *entry = cache_lookup(scheduler->cache, scheduler->state, horizon);
    guest_addr where = 0;
    if (entry) {
        function->calls_without_hit = function->idle_recordings = 0;
        return entry;
    }
    function->calls_without_hit++;
    if (g_hash_table_size(function->seen) == MAX_REMEMBERED_CALLS)
        g_hash_table_remove_all(function->seen);
    bool repeats = !g_hash_table_add(function->seen, fingerprint(function, scheduler->state));
    bool arguments_unknown =
        function->arguments == 0 && function->calls_without_hit == MAX_CALLS_WITHOUT_HIT / 4;
    entry = may_record && (repeats || arguments_unknown) ? record(memoizer, function) : NULL;
    return entry && entry_check(entry, scheduler->state, horizon, &where) == VERDICT_VALID ? entry
                                                                                           : NULL;
}

static uint64_t serve_call(struct memoizer *memoizer, struct function *function, uint64_t now,
                           uint64_t horizon, bool may_record)
{
    struct scheduler *scheduler = memoizer->scheduler;
    uint64_t start = clock_now(&scheduler->clock);
    const bool time_matters = !scheduler->options.lockstep && !scheduler->options.verify;
    /* Each function has a balance of its own, but a large program has many functions. */
    may_record &= !time_matters ||
                  memoizer->losses < (int64_t)(FIRST_LOSSES + scheduler->main_time / TIME_PER_LOSS);
    const struct entry *entry = find_entry(memoizer, function, horizon, may_record);
    uint64_t skipped = entry && scheduler_commit(scheduler, entry) ? entry->header.instructions : 0;
    double saved = scheduler_time_for(scheduler, skipped);

    if (skipped > 0)
        scheduler_tell(scheduler, (struct event){.kind = EVENT_HIT, .instructions = skipped});
    /* A recording may cost half as much again as the call, before any of it counts as lost. */
    function->balance += (int64_t)(saved * (function->calls_without_hit > 0 ? 1.5 : 1)) -
                         (int64_t)(clock_now(&scheduler->clock) - start + REPORT_COST);
    function->balance = MIN(function->balance, (int64_t)LARGEST_BALANCE);
    memoizer->losses -= (int64_t)(2 * saved);
    if ((function->balance < 0 && time_matters && function->idle_recordings != 1) ||
        function->calls_without_hit > MAX_CALLS_WITHOUT_HIT ||
        function->idle_recordings > MAX_IDLE_RECORDINGS)
        rest(function, now);
    else
        engine_probe(scheduler->committer.engine, function->address);
    return skipped;
}

uint64_t memoizer_report(struct memoizer *memoizer, uint64_t now, uint64_t horizon, bool may_record)
{
    gpointer address = GSIZE_TO_POINTER(memoizer->scheduler->state->registers.rip);
    gpointer returned = NULL;
    if (g_hash_table_steal_extended(memoizer->returns, address, NULL, &returned))
        finish_timing(memoizer, returned, now);

    struct function *function = g_hash_table_lookup(memoizer->functions, address);
    if (function && function->status == AWAITING_CALL)
        start_timing(memoizer, function, now);
    return function && function->status == WATCHED
               ? serve_call(memoizer, function, now, horizon, may_record)
               : 0;
}
