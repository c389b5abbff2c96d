#include "vm/engine/native/translations.h"

#include "state/memory.h"

#include <string.h>
#include <sys/mman.h>

/* A table is indexed by the low 16 bits of the target. Its entries are offsets from the stub that
 * handles a miss, so an untouched one needs no filling. */
enum { TABLE_ENTRIES = 1 << 16, MAX_TABLES = 256, MAX_POLLS = 1 << 20 };

struct table {
    int32_t *entries;
    uint8_t *miss;
};

/* The area, in order. Data has pages to itself, since stores near running code are slow. Cold code
 * takes sheets downwards from where hot code starts, because a branch that has once been taken
 * slows its loop if its target is megabytes away. */
#define POLLS_OFFSET KIB(64)
#define POLL_LOG_OFFSET (POLLS_OFFSET + MAX_POLLS * sizeof(struct poll))
#define PERMITS_OFFSET (POLL_LOG_OFFSET + MAX_POLLS * sizeof(uint32_t))
#define TABLES_OFFSET (PERMITS_OFFSET + MAX_PERMITS * sizeof(struct permit))
#define COLD_OFFSET (TABLES_OFFSET + (uint64_t)MAX_TABLES * TABLE_ENTRIES * sizeof(int32_t))
#define HOT_OFFSET (COLD_OFFSET + MIB(256))
#define AREA_BYTES (HOT_OFFSET + MIB(128))
#define SHEET_BYTES KIB(128)
#define ROOM_FOR_AN_INSTRUCTION KIB(8)
#define ROOM_FOR_A_TRACE MIB(4)
#define MOST_KEPT_CODE MIB(2) /* dropped traces keep their room until all go */
#define POLLS_FOR_A_TRACE 1024
#define PERMITS_FOR_A_TRACE 16384

static void start_sheet(struct translations *translations, uint8_t *end)
{
    translations->cold.at = translations->cold_sheet = end - SHEET_BYTES;
}

void translations_make_cold_room(struct translations *translations)
{
    if (translations->cold.at + ROOM_FOR_AN_INSTRUCTION > translations->cold_sheet + SHEET_BYTES)
        start_sheet(translations, translations->cold_sheet);
}

static void free_trace(gpointer pointer)
{
    struct trace *trace = pointer;
    for (struct version *version = trace->first, *next = NULL; version; version = next) {
        next = version->next_in_trace;
        g_slist_free(version->incoming);
        g_free(version);
    }
    g_free(trace);
}

bool translations_open(struct translations *translations, bool tracked)
{
    uint8_t *area = host_reserve(0, AREA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    if (!area || mprotect(area + COLD_OFFSET, AREA_BYTES - COLD_OFFSET,
                          PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return false;
    *translations = (struct translations){
        .area = area,
        .context = (struct context *)area,
        .hot = {area + HOT_OFFSET},
        .versions = g_hash_table_new(NULL, NULL),
        .tables = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .polls = (struct poll *)(area + POLLS_OFFSET),
        .poll_log = (uint32_t *)(area + POLL_LOG_OFFSET),
        .traces = g_ptr_array_new_with_free_func(free_trace),
        .exits = g_array_new(false, false, sizeof(struct exit)),
        .sites = g_array_new(false, false, sizeof(struct exit)),
    };
    permits_open(&translations->permits, (struct permit *)(area + PERMITS_OFFSET));
    translations->gateway = gateway_build(&translations->hot, translations->context, tracked);
    translations->context->poll_log = translations->poll_log;
    translations->first_hot = translations->hot.at;
    start_sheet(translations, area + HOT_OFFSET);
    return true;
}

void translations_close(struct translations *translations)
{
    g_hash_table_unref(translations->versions);
    g_hash_table_unref(translations->tables);
    g_ptr_array_unref(translations->traces);
    g_array_unref(translations->exits);
    g_array_unref(translations->sites);
    permits_close(&translations->permits);
    munmap(translations->area, AREA_BYTES);
}

void translations_clear(struct translations *translations)
{
    madvise(translations->area + TABLES_OFFSET, COLD_OFFSET - TABLES_OFFSET, MADV_DONTNEED);
    translations->hot.at = translations->first_hot;
    translations->poll_count = 0;
    start_sheet(translations, translations->area + HOT_OFFSET);
    g_hash_table_remove_all(translations->versions);
    g_hash_table_remove_all(translations->tables);
    g_ptr_array_set_size(translations->traces, 0);
    g_array_set_size(translations->exits, 0);
    g_array_set_size(translations->sites, 0);
    permits_clear(&translations->permits);
}

bool translations_nearly_full(const struct translations *translations)
{
    return translations->hot.at + ROOM_FOR_A_TRACE > translations->area + AREA_BYTES ||
           translations->cold_sheet < translations->area + COLD_OFFSET + ROOM_FOR_A_TRACE ||
           translations->poll_count + POLLS_FOR_A_TRACE > MAX_POLLS ||
           translations->permits.count + PERMITS_FOR_A_TRACE > MAX_PERMITS;
}

bool translations_hold_code(const struct translations *translations, uintptr_t host_address)
{
    const uintptr_t area = (uintptr_t)translations->area;
    return range_holds((struct range){area + COLD_OFFSET, area + HOT_OFFSET}, host_address) ||
           range_holds((struct range){(uintptr_t)translations->first_hot, area + AREA_BYTES},
                       host_address);
}

struct trace *translations_add_trace(struct translations *translations)
{
    struct trace *trace = g_new0(struct trace, 1);
    g_ptr_array_add(translations->traces, trace);
    return trace;
}

struct version *translations_at(const struct translations *translations, guest_addr address)
{
    return g_hash_table_lookup(translations->versions, GSIZE_TO_POINTER(address));
}

void translations_add_version(struct translations *translations, struct version *version)
{
    version->next_at_address = translations_at(translations, version->place.address);
    g_hash_table_insert(translations->versions, GSIZE_TO_POINTER(version->place.address), version);
}

struct version *translations_find(const struct translations *translations, struct place place,
                                  bool must_check_budget)
{
    struct version *version = translations_at(translations, place.address);
    while (version && (!places_agree(&version->place, &place) || version->is_prepaid ||
                       (must_check_budget && !version->checks_budget)))
        version = version->next_at_address;
    return version;
}

static void unlist(struct translations *translations, struct version *version)
{
    gpointer key = GSIZE_TO_POINTER(version->place.address);
    struct version *first = g_hash_table_lookup(translations->versions, key);
    struct version **link = &first;
    while (*link != version)
        link = &(*link)->next_at_address;
    *link = version->next_at_address;
    g_hash_table_insert(translations->versions, key, first);
}

/* A jump to the very next instruction becomes a no-op, which spares a taken branch. */
static void redirect(const struct exit *exit, const uint8_t *target)
{
    struct assembler jump = {exit->jump_end - JUMP_BYTES};
    if (!exit->unconditional)
        retarget_jump(exit->jump_end, target);
    else if (target == exit->jump_end)
        emit_jump_sized_no_op(&jump);
    else
        emit_jump(&jump, ALWAYS, target);
}

static void retire(struct translations *translations, struct version *version)
{
    if (version->depth == 0 && version->code)
        unlist(translations, version);
    for (GSList *item = version->incoming; item; item = item->next) {
        const struct exit *exit = translations_exit(translations, GPOINTER_TO_UINT(item->data));
        redirect(exit, exit->code);
    }
    if (version->landing)
        emit_jump(&(struct assembler){version->landing}, ALWAYS, version->displaced_landing);
}

static void drop_trace(struct translations *translations, guint index)
{
    const struct trace *trace = translations->traces->pdata[index];
    for (struct version *version = trace->first; version; version = version->next_in_trace)
        retire(translations, version);
    g_ptr_array_remove_index_fast(translations->traces, index);
}

void translations_forget(struct translations *translations, struct range range)
{
    for (guint i = translations->traces->len; i-- > 0;)
        if (ranges_overlap(((struct trace *)translations->traces->pdata[i])->range, range))
            drop_trace(translations, i);
}

bool translations_forget_region(struct translations *translations, uint32_t region)
{
    if (translations->permits.count == 0 ||
        translations->hot.at > translations->first_hot + MOST_KEPT_CODE)
        return false;
    for (guint i = translations->traces->len; i-- > 0;)
        if (((struct trace *)translations->traces->pdata[i])->first->place.region / 2 == region / 2)
            drop_trace(translations, i);
    permits_forget_region(&translations->permits, region);
    return true;
}

uint32_t translations_add_exit(struct translations *translations, struct assembler *assembler,
                               struct exit exit)
{
    uint32_t index = translations->exits->len;
    exit.code = assembler->at;
    g_array_append_val(translations->exits, exit);
    emit_memory(assembler, OP_SET32, 0, at_host(&translations->context->exit), index);
    emit_jump(assembler, ALWAYS, translations->gateway.leave);
    return index;
}

const struct exit *translations_site(const struct translations *translations, const uint8_t *code)
{
    const struct exit *sites = (const struct exit *)(void *)translations->sites->data;
    size_t low = 0;
    for (size_t high = translations->sites->len; low < high;) {
        size_t middle = (low + high) / 2;
        if (sites[middle].code <= code)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && code < translations->hot.at ? &sites[low - 1] : NULL;
}

void translations_link(struct translations *translations, uint32_t exit, struct version *target)
{
    redirect(translations_exit(translations, exit), target->code);
    target->incoming = g_slist_prepend(target->incoming, GUINT_TO_POINTER(exit));
}

static const struct table *table_for(struct translations *translations, const struct place *place)
{
    /* Addresses have 47 bits. */
    gpointer key = GSIZE_TO_POINTER((uintptr_t)place->flow | (uintptr_t)place->region << 47);
    struct table *table = g_hash_table_lookup(translations->tables, key);
    if (table)
        return table;
    size_t index = g_hash_table_size(translations->tables);
    table = g_new0(struct table, 1);
    table->miss = translations->cold.at;
    if (index < MAX_TABLES)
        table->entries = (int32_t *)(translations->area + TABLES_OFFSET) + index * TABLE_ENTRIES;
    translations_add_exit(
        translations, &translations->cold,
        (struct exit){
            .kind = EXIT_INDIRECT,
            .place = {.flow = place->flow, .region = place->region, .counter = USUAL_COUNTER},
            .scratch = BIT(RAX) | BIT(RCX)});
    g_hash_table_insert(translations->tables, key, table);
    return table;
}

void translations_emit_lookup(struct translations *translations, const struct place *place)
{
    struct assembler *hot = &translations->hot;
    const struct table *table = table_for(translations, place);
    emit_memory(hot, OP_STORE, RAX, at_host(&translations->context->scratch[RAX]), 0);
    emit_memory(hot, OP_STORE, RCX, at_host(&translations->context->target), 0);
    if (!table->entries) {
        emit_jump(hot, ALWAYS, table->miss);
        return;
    }
    const int64_t table_to_miss = table->miss - (uint8_t *)table->entries;
    emit_registers(hot, OP_LOAD_WORD, RCX, RCX, 0);
    emit_memory(hot, OP_LEA, RAX, at_host(table->entries), 0);
    emit_memory(hot, WIDE | 0x63 /* movsxd */, RCX,
                (struct memory_operand){.base = RAX, .index = RCX, .scale = 2}, 0);
    emit_memory(hot, OP_LEA, RAX,
                (struct memory_operand){.base = RAX, .index = RCX, .displacement = table_to_miss},
                0);
    emit_registers(hot, OP_INDIRECT, FIELD_JUMP, RAX, 0);
}

/* The target may be another with the same low bits, so the comparison must keep the flags. */
void translations_add_landing(struct translations *translations, struct version *version)
{
    const struct table *table = table_for(translations, &version->place);
    struct context *context = translations->context;
    struct assembler *hot = &translations->hot;
    guest_addr address = version->place.address;
    if (!table->entries || version->landing)
        return;

    int32_t *entry = &table->entries[address % TABLE_ENTRIES];
    struct memory_operand difference = at_register(RCX, (int64_t)-address);
    version->landing = hot->at;
    version->displaced_landing = table->miss + *entry;
    emit_memory(hot, OP_LOAD, RCX, at_host(&context->target), 0);
    if (address > INT32_MAX) {
        emit_constant(hot, RAX, -address);
        difference = (struct memory_operand){.base = RAX, .index = RCX};
    }
    emit_memory(hot, OP_LEA, RCX, difference, 0);
    EMIT(hot, 0xe3, 0x05); /* jrcxz past the jump */
    emit_jump(hot, ALWAYS, version->displaced_landing);
    emit_memory(hot, OP_LOAD, RAX, at_host(&context->scratch[RAX]), 0);
    emit_memory(hot, OP_LOAD, RCX, at_host(&context->scratch[RCX]), 0);
    if (version->code)
        emit_jump(hot, ALWAYS, version->code);
    *entry = (int32_t)(version->landing - table->miss);
}

/* A version's first instruction is at least five bytes long, so this is safe while it runs. */
void version_arm(struct version *version)
{
    if (version->armed || !version->code)
        return;
    memcpy(version->first_bytes, version->code, sizeof version->first_bytes);
    emit_jump(&(struct assembler){version->code}, ALWAYS, version->armed_stub);
    version->armed = true;
}

void version_disarm(struct version *version)
{
    if (version->armed)
        memcpy(version->code, version->first_bytes, sizeof version->first_bytes);
    version->armed = false;
}
