/* tools/commands/dump.c - `ascvm trace dump`. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/text/items.h"
#include "vm/code/listing.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_LISTINGS = 1 << 16 };

struct dump {
    struct trace_reader *reader;
    struct names *names;
    GHashTable *code;     /* address -> GBytes */
    GHashTable *listings; /* address -> its text, made when first shown */
    GString *changes;
};

static void note_code(void *context, const struct item *item)
{
    struct dump *dump = context;
    if (item->tag != ITEM_CODE)
        return;
    g_hash_table_insert(dump->code, GSIZE_TO_POINTER(item->address),
                        g_bytes_new(item->bytes, item->size));
    g_hash_table_remove(dump->listings, GSIZE_TO_POINTER(item->address));
}

/* One instruction follows its address on the line. A block's have a line each. */
static const char *listing_at(struct dump *dump, guest_addr address)
{
    char *known = g_hash_table_lookup(dump->listings, GSIZE_TO_POINTER(address));
    if (known)
        return known;
    GBytes *code = g_hash_table_lookup(dump->code, GSIZE_TO_POINTER(address));
    GString *text = g_string_new(NULL);
    gsize size = 0;
    const uint8_t *bytes = code ? g_bytes_get_data(code, &size) : NULL;
    struct instruction instruction;
    append_address(text, dump->names, address);
    for (size_t at = 0; at < size; at += MAX(instruction.length, 1)) {
        instruction_decode(&instruction, mode_of(&dump->reader->registers), address + at,
                           bytes + at, MIN(size - at, MAX_INSTRUCTION_BYTES));
        g_autofree char *listing = listing_of(&instruction);
        g_string_append_printf(text, "%s%s", instruction.length == size ? ": " : "\n  | ", listing);
    }
    if (g_hash_table_size(dump->listings) == MOST_LISTINGS)
        g_hash_table_remove_all(dump->listings);
    g_hash_table_insert(dump->listings, GSIZE_TO_POINTER(address), text->str);
    return g_string_free(text, false);
}

static void print_record(struct dump *dump, guest_addr rip, const struct item *end)
{
    const struct trace_reader *reader = dump->reader;
    printf("#%" PRIu64 " @%" PRIu64 " ", reader->record - 1,
           reader->instruction - end->instructions);
    if (end->tag == ITEM_END_UNIT)
        printf("unit of %" PRIu64 " arrivals, ", end->number);
    if (end->instructions != 1)
        printf("%" PRIu64 " instructions from ", end->instructions);
    printf("%s\n%s", listing_at(dump, rip), dump->changes->str);
    g_string_truncate(dump->changes, 0);
}

static void print_records(struct dump *dump, uint64_t first, uint64_t count)
{
    struct trace_reader *reader = dump->reader;
    trace_seek(reader, first, note_code, dump);
    guest_addr rip = reader->registers.rip;
    for (struct item item; count > 0 && !ferror(stdout) && trace_next(reader, &item);) {
        note_code(dump, &item);
        if (item_ends_record(&item)) {
            print_record(dump, rip, &item);
            rip = reader->registers.rip;
            count--;
        } else if (item.tag != ITEM_CODE &&
                   !(item.tag == ITEM_REGISTER && item.address == REGISTER_ADDRESS(rip))) {
            g_string_append(dump->changes, "    ");
            append_item(dump->changes, dump->names, &item);
            g_string_append_c(dump->changes, '\n');
        }
    }
}

int dump_command(int argc, char **argv)
{
    gint64 first = 0;
    gint64 count = INT64_MAX;
    const GOptionEntry options[] = {
        {"from", 0, 0, G_OPTION_ARG_INT64, &first, "Start at record N, counted from 0", "N"},
        {"count", 0, 0, G_OPTION_ARG_INT64, &count, "Print at most N records", "N"},
        G_OPTION_ENTRY_NULL};
    const struct command_line line = {
        "trace dump",
        "FILE",
        "Prints a trace's records: #number, @instruction count, place and changes.",
        options,
        1,
        1};
    g_autoptr(GError) error = NULL;
    bool understood = command_line_parse(&line, &argc, &argv, &error) &&
                      ((first >= 0 && count >= 0) ||
                       fail(&error, STATUS_FAILED, "--from and --count cannot be negative"));
    struct dump dump = {.reader = understood ? trace_open(argv[1], &error) : NULL};
    if (!dump.reader)
        return report_error(error);
    dump.names = names_load(dump.reader->container, &error);
    if (dump.names) {
        dump.code = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
        dump.listings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
        dump.changes = g_string_new(NULL);
        print_records(&dump, (uint64_t)first, (uint64_t)count);
        g_hash_table_unref(dump.code);
        g_hash_table_unref(dump.listings);
        g_string_free(dump.changes, true);
        names_destroy(dump.names);
    }
    return finish_reading(dump.reader, g_steal_pointer(&error));
}
