#include "vm/engine/native/first_runs.h"

/* Costs, in instructions whose polls would take as long. */
enum { ARMING_COST = 1024, TRANSLATION_COST = 1 << 17 };

void first_runs_open(struct first_runs *runs, struct translator *translator)
{
    *runs = (struct first_runs){.translator = translator, .disarmed = g_hash_table_new(NULL, NULL)};
}

void first_runs_close(struct first_runs *runs)
{
    g_hash_table_unref(runs->disarmed);
}

void first_runs_emit_poll(struct translator *translator)
{
    struct translations *translations = translator->translations;
    struct assembler *cold = &translations->cold;
    const struct memory_operand saved = at_host(&translations->context->check_rax);
    const struct memory_operand log = at_host(&translations->context->poll_log);
    const uint32_t index = translations->poll_count++;
    struct poll *poll = &translations->polls[index];

    *poll = (struct poll){cold->at, cold->at, translator->version};
    emit_memory(&translations->hot, OP_INDIRECT, FIELD_JUMP, at_host(&poll->next), 0);
    emit_memory(cold, OP_STORE, RAX, saved, 0);
    emit_memory(cold, OP_LOAD, RAX, log, 0);
    emit_memory(cold, OP_SET32, 0, at_register(RAX, 0), index);
    emit_memory(cold, OP_LEA, RAX, at_register(RAX, sizeof index), 0);
    emit_memory(cold, OP_STORE, RAX, log, 0);
    emit_memory(cold, OP_LEA, RAX, at_host(translations->hot.at), 0);
    emit_memory(cold, OP_STORE, RAX, at_host(&poll->next), 0);
    emit_memory(cold, OP_LOAD, RAX, saved, 0);
    emit_jump(cold, ALWAYS, translations->hot.at);
}

static void note(struct engine *engine, const struct version *version)
{
    engine_note_block(engine, version->place.address);
    lane_use_append(&engine->tracker->use, &version->use);
    engine->tracker->escaped |= version->escaped;
}

void first_runs_note_armed(struct first_runs *runs, struct version *version)
{
    if (!runs->translator->engine->tracker || runs->translator->polls)
        return;
    note(runs->translator->engine, version);
    g_hash_table_add(runs->disarmed, version);
}

static struct poll *logged_poll(const struct first_runs *runs, uint32_t record)
{
    const struct translations *translations = runs->translator->translations;
    return &translations->polls[translations->poll_log[record]];
}

void first_runs_note_polls(struct first_runs *runs)
{
    const struct translations *translations = runs->translator->translations;
    for (; translations->poll_log + runs->noted < translations->context->poll_log; runs->noted++)
        note(runs->translator->engine, logged_poll(runs, runs->noted)->version);
}

bool first_runs_choose_way(struct first_runs *runs, uint64_t instructions)
{
    struct translator *translator = runs->translator;
    const int64_t versions = runs->noted + g_hash_table_size(runs->disarmed);
    const int64_t polling_saves = versions * ARMING_COST - (int64_t)instructions;
    runs->regret = MAX(runs->regret + (translator->polls ? -polling_saves : polling_saves), 0);
    if (runs->regret <=
        (int64_t)g_hash_table_size(translator->translations->versions) * TRANSLATION_COST)
        return false;
    runs->regret = 0;
    translator->polls = !translator->polls;
    return true;
}

static gboolean rearm(gpointer version, gpointer value, gpointer unused)
{
    (void)value;
    (void)unused;
    version_arm(version);
    return true;
}

static void empty_log(struct first_runs *runs)
{
    const struct translations *translations = runs->translator->translations;
    translations->context->poll_log = translations->poll_log;
    runs->noted = 0;
}

void first_runs_begin_segment(struct first_runs *runs)
{
    g_hash_table_foreach_remove(runs->disarmed, rearm, NULL);
    for (uint32_t record = 0; record < runs->noted; record++)
        logged_poll(runs, record)->next = logged_poll(runs, record)->stub;
    empty_log(runs);
}

void first_runs_forget(struct first_runs *runs, struct range range)
{
    GHashTableIter iterator;
    gpointer version = NULL;
    for (g_hash_table_iter_init(&iterator, runs->disarmed);
         g_hash_table_iter_next(&iterator, &version, NULL);)
        if (ranges_overlap(((struct version *)version)->trace->range, range))
            g_hash_table_iter_remove(&iterator);
}

void first_runs_clear(struct first_runs *runs)
{
    g_hash_table_remove_all(runs->disarmed);
    empty_log(runs);
}
