#include "traces/reader.h"

#include <string.h>

struct trace_reader *trace_open(const char *path, GError **error)
{
    struct container *container = container_open(path, CONTAINER_TRACE, error);
    if (!container)
        return NULL;
    struct trace_reader *reader = g_new0(struct trace_reader, 1);
    reader->container = container;
    reader->bytes = g_byte_array_new();
    return reader;
}

void trace_close(struct trace_reader *reader)
{
    container_close(reader->container);
    g_byte_array_unref(reader->bytes);
    g_clear_error(&reader->failure);
    g_free(reader);
}

bool trace_finish(struct trace_reader *reader, GError **error)
{
    bool failed = reader->failure != NULL;
    if (failed)
        g_propagate_error(error, g_steal_pointer(&reader->failure));
    trace_close(reader);
    return !failed;
}

const char *trace_manifest_text(const struct trace_reader *reader, const char *key)
{
    const char *text = json_string_value(json_object_get(reader->container->manifest, key));
    return text ? text : "";
}

bool trace_refuse(struct trace_reader *reader, const char *how)
{
    reader->cursor.at = reader->cursor.end;
    return !reader->failure &&
           container_damaged(reader->container, reader->next_chunk - 1, how, &reader->failure);
}

static bool load_chunk(struct trace_reader *reader)
{
    const struct container *container = reader->container;
    const struct chunk *chunk = NULL;
    do {
        if (reader->failure || reader->next_chunk == container->chunks->len)
            return false;
        chunk = container_chunk(container, reader->next_chunk++);
    } while (chunk->type != CHUNK_STATE && chunk->type != CHUNK_RECORDS);

    reader->cursor = (struct cursor){0};
    if (!container_read(container, reader->next_chunk - 1, reader->bytes, &reader->failure))
        return false;
    if (reader->bytes->len < sizeof reader->registers)
        return trace_refuse(reader, "it lacks its registers");
    memcpy(&reader->registers, reader->bytes->data, sizeof reader->registers);
    reader->cursor = (struct cursor){reader->bytes->data + sizeof reader->registers,
                                     reader->bytes->data + reader->bytes->len, false};
    reader->record = chunk->record;
    reader->instruction = chunk->instruction;
    reader->in_initial_state = chunk->type == CHUNK_STATE;
    reader->last_address = 0;
    return true;
}

static void take_register(struct trace_reader *reader, size_t word, struct item *item)
{
    uint64_t *value = (uint64_t *)&reader->registers + word;
    reader->word[0] = *value;
    reader->word[1] = varint_take(&reader->cursor);
    *value ^= reader->word[1];
    *item = (struct item){ITEM_REGISTER, REGISTER_PAGE + word * sizeof *value, sizeof *value,
                          .bytes = (const uint8_t *)&reader->word[0],
                          .flips = (const uint8_t *)&reader->word[1]};
}

static void take_end(struct trace_reader *reader, struct item *item)
{
    item->instructions = item->tag == ITEM_END_STEP ? 1 : varint_take(&reader->cursor);
    item->number = item->tag == ITEM_END_UNIT ? varint_take(&reader->cursor) : 0;
    reader->record++;
    reader->instruction += item->instructions;
}

/* False if its addresses cannot be right. */
static bool take_ranged(struct trace_reader *reader, struct item *item)
{
    struct cursor *cursor = &reader->cursor;
    uint64_t step = varint_take(cursor);
    item->address = reader->last_address + (step >> 1 ^ -(step & 1));
    item->size = varint_take(cursor);
    reader->last_address = item->address + item->size;
    if (item->tag <= ITEM_CODE)
        item->bytes = bytes_take(cursor, item->size);
    if (item->tag == ITEM_MEMORY)
        item->flips = bytes_take(cursor, item->size);
    if (item->tag == ITEM_PROTECT)
        item->number = varint_take(cursor);

    bool of_pages = item->tag >= ITEM_PROTECT && item->tag <= ITEM_ZERO;
    guest_addr limit =
        GUEST_LIMIT +
        (item->tag == ITEM_READ || item->tag == ITEM_WRITTEN ? sizeof(struct registers) : 0);
    return item->address < limit && item->size > 0 && item->size <= limit - item->address &&
           (!of_pages || (item->address | item->size) % PAGE_BYTES == 0) &&
           (item->tag > ITEM_CODE || item->size <= LONGEST_ITEM_BYTES);
}

bool trace_next(struct trace_reader *reader, struct item *item)
{
    while (reader->cursor.at == reader->cursor.end)
        if (!load_chunk(reader))
            return false;
    unsigned tag = *reader->cursor.at++;
    bool plausible = tag < REGISTER_WORDS || (tag >= ITEM_MEMORY && tag <= ITEM_END_STEP);
    *item = (struct item){.tag = (enum item_tag)tag};
    if (tag < REGISTER_WORDS)
        take_register(reader, tag, item);
    else if (plausible && item_ends_record(item))
        take_end(reader, item);
    else if (plausible)
        plausible = take_ranged(reader, item);
    return (plausible && !reader->cursor.overrun) || trace_refuse(reader, "an item is malformed");
}

void trace_rewind(struct trace_reader *reader)
{
    reader->next_chunk = 0;
    reader->cursor = (struct cursor){0};
}

void trace_seek(struct trace_reader *reader, uint64_t record,
                void (*skipped)(void *context, const struct item *item), void *context)
{
    const struct container *container = reader->container;
    size_t best = container->chunks->len;
    /* A chunk may begin in the middle of its first record. */
    for (size_t i = 0; i < container->chunks->len; i++)
        if (container_chunk(container, i)->type == CHUNK_RECORDS &&
            (best == container->chunks->len || container_chunk(container, i)->record < record))
            best = i;
    trace_rewind(reader);
    reader->next_chunk = best;
    load_chunk(reader);
    for (struct item item; reader->record < record && trace_next(reader, &item);)
        if (skipped)
            skipped(context, &item);
}

double trace_progress(const struct trace_reader *reader)
{
    return (double)reader->next_chunk / reader->container->chunks->len;
}
