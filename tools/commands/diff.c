/* tools/commands/diff.c - `ascvm trace diff`. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/message.h"
#include "tools/text/items.h"

#include <inttypes.h>
#include <string.h>

struct side {
    struct trace_reader *reader;
    struct names *names;
    struct item item;
    bool has_item;
    /* Where the item's record began. */
    uint64_t record;
    uint64_t instruction;
    guest_addr rip;
};

/* Which code a record carries depends on where chunks end. */
static void advance(struct side *side, bool in_initial_state)
{
    const struct trace_reader *reader = side->reader;
    if (!side->has_item || item_ends_record(&side->item)) {
        side->record = reader->record;
        side->instruction = reader->instruction;
        side->rip = reader->registers.rip;
    }
    do
        side->has_item =
            trace_next(side->reader, &side->item) && reader->in_initial_state == in_initial_state;
    while (side->has_item && side->item.tag == ITEM_CODE);
}

static bool same_bytes(const uint8_t *a, const uint8_t *b, size_t size)
{
    return !a || memcmp(a, b, size) == 0;
}

static bool same_item(const struct item *a, const struct item *b)
{
    return a->tag == b->tag && a->address == b->address && a->size == b->size &&
           a->number == b->number && a->instructions == b->instructions &&
           same_bytes(a->bytes, b->bytes, a->size) && same_bytes(a->flips, b->flips, a->size);
}

/* True if it stops at a difference. */
static bool find_difference(struct side sides[2], bool in_initial_state)
{
    sides[0].has_item = sides[1].has_item = false;
    do {
        advance(&sides[0], in_initial_state);
        advance(&sides[1], in_initial_state);
    } while (sides[0].has_item && sides[1].has_item && same_item(&sides[0].item, &sides[1].item));
    return (sides[0].has_item || sides[1].has_item) && !sides[0].reader->failure &&
           !sides[1].reader->failure;
}

/* Two fills of one range are told apart by their first differing byte. */
static void print_sides(const struct side sides[2])
{
    const struct item *items[] = {&sides[0].item, &sides[1].item};
    bool fills = sides[0].has_item && sides[1].has_item && items[0]->tag == ITEM_FILL &&
                 items[1]->tag == ITEM_FILL && items[0]->address == items[1]->address &&
                 items[0]->size == items[1]->size;
    size_t at = 0;
    while (fills && items[0]->bytes[at] == items[1]->bytes[at])
        at++;
    for (size_t i = 0; i < 2; i++) {
        g_autoptr(GString) text = g_string_new(sides[i].has_item ? "" : "nothing more");
        if (fills) {
            append_address(text, sides[i].names, items[i]->address + at);
            g_string_append_printf(text, " holds 0x%02x", items[i]->bytes[at]);
        } else if (sides[i].has_item) {
            append_item(text, sides[i].names, items[i]);
        }
        print_line("  %s: %s", sides[i].reader->container->path, text->str);
    }
}

static bool initial_states_differ(struct side sides[2])
{
    if (find_difference(sides, true)) {
        print_line("the initial states differ:");
        print_sides(sides);
        return true;
    }
    for (size_t word = 0; word < REGISTER_WORDS; word++) {
        uint64_t values[2];
        for (size_t i = 0; i < 2; i++) {
            if (word == 0)
                trace_seek(sides[i].reader, 0, NULL, NULL);
            values[i] = ((const uint64_t *)&sides[i].reader->registers)[word];
        }
        if (values[0] != values[1]) {
            g_autofree char *name = column_name(NULL, REGISTER_PAGE + word * sizeof *values);
            print_line("the initial states differ: %s is 0x%" PRIx64 " and 0x%" PRIx64, name,
                       values[0], values[1]);
            return true;
        }
    }
    return false;
}

static bool differ(struct side sides[2])
{
    const char *levels[] = {trace_manifest_text(sides[0].reader, "level"),
                            trace_manifest_text(sides[1].reader, "level")};
    if (strcmp(levels[0], levels[1]) != 0) {
        print_line("the levels differ: %s and %s", levels[0], levels[1]);
        return true;
    }
    bool found = initial_states_differ(sides);
    trace_seek(sides[0].reader, 0, NULL, NULL);
    trace_seek(sides[1].reader, 0, NULL, NULL);
    if (!find_difference(sides, false))
        return found;
    g_autoptr(GString) place = g_string_new(NULL);
    append_address(place, sides[0].names, sides[0].rip);
    print_line("record %" PRIu64 " differs, from instruction %" PRIu64 " at %s:", sides[0].record,
               sides[0].instruction, place->str);
    print_sides(sides);
    return true;
}

int diff_command(int argc, char **argv)
{
    const struct command_line line = {
        "trace diff",
        "A B",
        "Prints where two traces first differ. The status is 0 if they do not, and else 1.",
        NULL,
        2,
        2};
    g_autoptr(GError) error = NULL;
    struct side sides[2] = {0};
    command_line_parse(&line, &argc, &argv, &error);
    for (size_t i = 0; i < 2 && !error; i++) {
        sides[i].reader = trace_open(argv[1 + i], &error);
        sides[i].names = sides[i].reader ? names_load(sides[i].reader->container, &error) : NULL;
    }
    int status = sides[0].names && sides[1].names ? differ(sides) : report_error(error);
    for (size_t i = 0; i < 2; i++) {
        if (sides[i].names)
            names_destroy(sides[i].names);
        int of_reading = sides[i].reader ? finish_reading(sides[i].reader, NULL) : 0;
        status = MAX(status, of_reading);
    }
    return status;
}
