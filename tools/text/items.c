#include "tools/text/items.h"

#include "tools/message.h"

#include <inttypes.h>
#include <string.h>

void append_address(GString *text, struct names *names, guest_addr address)
{
    g_autofree char *place = names_place(names, address);
    g_string_append_printf(text, "0x%" PRIx64 " ", address);
    append_printable(text, place);
}

/* Up to 8 bytes read as a number, and more in the order of their addresses. */
static void append_value(GString *text, const struct item *item, bool after)
{
    for (size_t at = 0; at < item->size; at += sizeof(uint64_t)) {
        const size_t size = MIN(item->size - at, sizeof(uint64_t));
        uint64_t word = 0;
        memcpy(&word, item->bytes + at, size);
        if (after)
            bytes_xor((uint8_t *)&word, item->bytes + at, item->flips + at, size);
        if (item->size <= sizeof word)
            g_string_append_printf(text, "0x%" PRIx64, word);
        else
            g_string_append_printf(text, "%0*" PRIx64, (int)(2 * size),
                                   GUINT64_TO_BE(word) >> 8 * (sizeof word - size));
    }
}

static void append_flags(GString *text, const struct item *item)
{
    static const char *const names[FLAG_COUNT] = {"CF", "PF", "AF", "ZF", "SF", "OF"};
    g_string_append(text, "flags:");
    for (size_t i = 0; i < FLAG_COUNT; i++)
        if (item->flips[i] != 0)
            g_string_append_printf(text, " %s=%d", names[i], item->bytes[i] ^ item->flips[i]);
}

static void append_range(GString *text, struct names *names, const struct item *item)
{
    if (!is_register_address(item->address)) {
        g_string_append_c(text, '[');
        append_address(text, names, item->address);
        g_string_append_printf(text, ", %" PRIu64 "]", item->size);
        return;
    }
    for (guest_addr word = item->address / 8 * 8; word < item->address + item->size; word += 8) {
        struct range part =
            range_overlap((struct range){word, word + 8},
                          (struct range){item->address, item->address + item->size});
        g_autofree char *name = column_name(NULL, word);
        /* The padding after the flags has their name too. */
        if (word > REGISTER_ADDRESS(flags) && word < REGISTER_ADDRESS(vector))
            continue;
        g_string_append_printf(text, "%s%s", word > item->address ? " " : "", name);
        if (part.end - part.start < 8)
            g_string_append_printf(text, "[%" PRIu64 ":%" PRIu64 "]", part.start - word,
                                   part.end - word);
    }
}

void append_item(GString *text, struct names *names, const struct item *item)
{
    static const char *const verbs[ITEM_END_STEP + 1] = {
        [ITEM_FILL] = "fill ",     [ITEM_CODE] = "code ",
        [ITEM_PROTECT] = "map ",   [ITEM_UNMAP] = "unmap ",
        [ITEM_ZERO] = "zero ",     [ITEM_READ] = "read ",
        [ITEM_WRITTEN] = "wrote ", [ITEM_MAYBE_READ] = "may have read "};
    if (item_ends_record(item)) {
        g_string_append_printf(text, "the end of the record, after %" PRIu64 " instructions",
                               item->instructions);
        return;
    }
    if (item->tag == ITEM_REGISTER && item->address == REGISTER_ADDRESS(flags)) {
        append_flags(text, item);
        return;
    }
    g_string_append(text, verbs[item->tag] ? verbs[item->tag] : "");
    append_range(text, names, item);
    if (item->flips) {
        g_string_append(text, ": ");
        append_value(text, item, false);
        g_string_append(text, " -> ");
        append_value(text, item, true);
    } else if (item->tag == ITEM_PROTECT) {
        g_string_append_printf(text, " %c%c%c%s", item->number & PAGE_READ ? 'r' : '-',
                               item->number & PAGE_WRITE ? 'w' : '-',
                               item->number & PAGE_EXECUTE ? 'x' : '-',
                               item->number & PAGE_SHARED ? " shared" : "");
    }
}
