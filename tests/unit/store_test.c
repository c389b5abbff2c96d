#include "cache/store/server.h"
#include "cache/store/store.h"
#include "tests/unit/suites.h"

#include <glib/gstdio.h>
#include <string.h>

#define HEAD UINT64_C(0x400000)
#define TABLE UINT64_C(0x700000)
#define OUTPUT UINT64_C(0x900000)
#define COUNTER REGISTER_ADDRESS(gpr[RBX])

static const struct range table = {TABLE, TABLE + MIB(1)};

static struct state new_state(void)
{
    struct state state = {.memory = memory_create(false, NULL)};
    registers_reset(&state.registers);
    state.registers.rip = HEAD;
    memory_map(state.memory, table, PAGE_WRITE);
    memory_map(state.memory, page_range(OUTPUT), PAGE_WRITE);
    memory_write(state.memory, TABLE + KIB(300), "table", 5);
    memory_freeze(state.memory);
    return state;
}

/* Reads rbx and the table, counts rbx, and replays an addition into OUTPUT. */
static struct entry *new_portable(const struct state *state, struct index_record *record)
{
    const struct replay_step steps[] = {{.other = OUTPUT, .operation = OPERATION_LOAD},
                                        {.other = 7, .operation = OPERATION_ADD}};
    const struct flow flow = {OUTPUT, OUTPUT, sizeof *steps, FLOW_REPLAY, 4};
    g_autoptr(GArray) equal = sparse_create();
    g_autoptr(GArray) write = sparse_create();
    sparse_set(equal, COUNTER, 8, state->registers.gpr[RBX]);
    sparse_set(write, COUNTER, 8, state->registers.gpr[RBX] + 1);
    struct entry *entry = entry_create(
        &(struct entry_parts){.header = {HEAD, HEAD, 1000, 1, memory_epoch(state->memory), 0},
                              .equal = sparse_of(equal),
                              .write = sparse_of(write),
                              .pages = &table,
                              .page_count = 1,
                              .flows = &flow,
                              .flow_count = 1,
                              .steps = steps,
                              .step_count = G_N_ELEMENTS(steps)});
    struct page_hashes *hashes = page_hashes_create(state->memory);
    struct entry *portable = portable_create(entry, state, hashes, record);
    page_hashes_destroy(hashes);
    entry_unref(entry);
    return portable;
}

START_TEST(a_portable_entry_depends_on_content_and_permissions)
{
    struct state first = new_state();
    struct state second = new_state();
    struct page_hashes *hashes = page_hashes_create(second.memory);
    struct index_record record;
    g_autofree struct entry *portable = new_portable(&first, &record);

    ck_assert(index_record_matches(&record, &second));
    ck_assert(portable_admit(portable, &second, hashes, 1000));
    ck_assert(!portable_admit(portable, &second, hashes, 999));
    memory_write(second.memory, TABLE + KIB(900), "x", 1);
    ck_assert(!portable_admit(portable, &second, hashes, 1000));
    /* The page has thawed, so nothing logs this write. */
    *memory_host(second.memory, TABLE + KIB(900)) = 0;
    ck_assert(portable_admit(portable, &second, hashes, 1000));
    memory_protect(second.memory, page_range(TABLE), PAGE_READ);
    ck_assert(!portable_admit(portable, &second, hashes, 1000));
    second.registers.gpr[RBX]++;
    ck_assert(!index_record_matches(&record, &second));

    page_hashes_destroy(hashes);
    memory_destroy(first.memory);
    memory_destroy(second.memory);
}

/* The sanitizers judge what the changed entries do. */
START_TEST(a_well_formed_entry_is_safe_to_apply)
{
    struct state state = new_state();
    struct page_hashes *hashes = page_hashes_create(state.memory);
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint64_t));
    struct index_record record;
    g_autofree struct entry *portable = new_portable(&state, &record);
    const struct registers registers = state.registers;
    unsigned refused = 0;
    unsigned applied = 0;

    for (size_t bit = 0; bit < 8 * record.size_bytes; bit++) {
        g_autofree struct entry *changed = g_memdup2(portable, record.size_bytes);
        ((uint8_t *)changed)[bit / 8] ^= (uint8_t)BIT(bit % 8);
        state.registers = registers;
        if (!portable_is_well_formed(changed, record.size_bytes))
            refused++;
        else if (portable_admit(changed, &state, hashes, UINT64_MAX))
            applied += entry_apply(changed, &state, scratch);
    }
    ck_assert_uint_gt(refused, 0);
    ck_assert_uint_gt(applied, 0);
    for (size_t size = 0; size < record.size_bytes; size++)
        ck_assert(!portable_is_well_formed(portable, size));
    page_hashes_destroy(hashes);
    memory_destroy(state.memory);
}

START_TEST(no_flipped_bit_changes_what_is_unpacked)
{
    static const char text[] = "some bytes, and some bytes, and some more bytes";
    const XXH128_hash_t name = XXH3_128bits(text, sizeof text);
    g_autoptr(GBytes) packed = pack_bytes(text, sizeof text);
    const size_t packed_size = g_bytes_get_size(packed);
    char found[sizeof text];
    ck_assert(unpack_into(packed, &name, found, sizeof found));
    ck_assert_str_eq(found, text);
    ck_assert(!unpack_into(packed, &(XXH128_hash_t){1, 2}, found, sizeof found));

    for (size_t bit = 0; bit < 8 * packed_size; bit++) {
        uint8_t *bytes = g_memdup2(g_bytes_get_data(packed, NULL), packed_size);
        bytes[bit / 8] ^= (uint8_t)BIT(bit % 8);
        g_autoptr(GBytes) flipped = g_bytes_new_take(bytes, packed_size);
        size_t size = 0;
        g_autofree char *result = unpack_bytes(flipped, NULL, &size);
        ck_assert(!result || (size == sizeof text && memcmp(result, text, size) == 0));
    }
}

static void never_warn(const char *message)
{
    ck_abort_msg("%s", message);
}

static struct store *open_store(const char *path, uint64_t program)
{
    struct store *store = store_create(file_backend_open(path, true, 0, NULL), never_warn);
    store_begin(store, (XXH128_hash_t){program, 0});
    return store;
}

START_TEST(a_file_gives_entries_back_to_their_program_alone)
{
    g_autofree char *path = NULL;
    g_close(g_file_open_tmp(NULL, &path, NULL), NULL);
    struct state state = new_state();
    struct index_record records[2];
    struct store *store = open_store(path, 1);
    for (size_t i = 0; i < 2; i++, state.registers.gpr[RBX]++) {
        struct entry *portable = new_portable(&state, &records[i]);
        records[i].after = i > 0 ? records[0].name : records[i].after;
        store_put(store, &records[i], portable);
    }
    store_put_note(store, HEAD, "note", 4);
    ck_assert_uint_eq(store_close(store).entries_written, 2);

    store = open_store(path, 2);
    ck_assert_uint_eq(catalog_all(store_catalog(store))->len + store_notes(store)->len, 0);
    store_close(store);

    store = open_store(path, 1);
    ck_assert_uint_eq(catalog_matches(store_catalog(store), &state)->len, 0);
    state.registers.gpr[RBX] = 1;
    ck_assert_uint_eq(catalog_matches(store_catalog(store), &state)->len, 1);
    ck_assert_uint_eq(store_notes(store)->len, 1);
    g_autofree struct entry *second =
        store_take(store, catalog_after(store_catalog(store), records[0].name)->pdata[0], false);
    ck_assert(XXH128_isEqual(XXH3_128bits(second, records[1].size_bytes), records[1].name));
    store_close(store);
    memory_destroy(state.memory);
    ck_assert_int_eq(g_unlink(path), 0);
}

START_TEST(only_plain_redis_urls_are_read)
{
    static const char *const refused[] = {"redis://",        "redis://h:0",     "redis://h:70000",
                                          "redis://h:1/two", "redis://h:1/2/3", "redis://h:1/-1",
                                          "rediss://h:1",    "redis://h?a=b",   "redis://:pw@h:1"};
    struct server server = {0};
    ck_assert(server_parse(&server, "redis://[::1]:7000", NULL));
    ck_assert_str_eq(server.host, "::1");
    ck_assert_int_eq(server.port, 7000);
    ck_assert(server_parse(&server, "redis://localhost/", NULL));
    ck_assert_int_eq(server.port, 6379);
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        ck_assert_msg(is_url(refused[i]) && !server_parse(&server, refused[i], NULL), "%s",
                      refused[i]);
    ck_assert(!is_url("notes:today.cache"));
}

SUITE(store, a_portable_entry_depends_on_content_and_permissions,
      a_well_formed_entry_is_safe_to_apply, no_flipped_bit_changes_what_is_unpacked,
      a_file_gives_entries_back_to_their_program_alone, only_plain_redis_urls_are_read)
