#include "traces/writer.h"

#include "state/sparse.h"

#include <inttypes.h>
#include <string.h>

enum { CODE_SLOTS = 4096, WORDS_PER_VECTOR = VECTOR_BYTES / sizeof(uint64_t) };

#define WORD_OF(field) (offsetof(struct registers, field) / sizeof(uint64_t))

struct loop_total {
    guest_addr head;
    uint64_t period;
    uint64_t units;
    uint64_t instructions;
};

struct written_code {
    guest_addr address;
    uint32_t offset; /* in the buffer */
    uint32_t size;
};

struct trace_writer {
    struct container_writer *container;
    struct chunk chunk; /* the one being filled */
    uint64_t records;
    uint64_t instruction;
    struct registers registers;
    guest_addr last_address;
    GArray *loops;
    bool has_failed;
    uint8_t *at;
    struct written_code code[CODE_SLOTS]; /* what this chunk holds already, by address */
    uint8_t buffer[USUAL_CHUNK_BYTES + (size_t)4 * LONGEST_ITEM_BYTES];
};

static void begin_chunk(struct trace_writer *writer, enum chunk_type type)
{
    writer->chunk = (struct chunk){type, writer->records, writer->instruction, 0};
    writer->at = mempcpy(writer->buffer, &writer->registers, sizeof writer->registers);
    writer->last_address = 0;
    memset(writer->code, 0, sizeof writer->code);
}

static void end_chunk(struct trace_writer *writer)
{
    container_add(writer->container, writer->chunk, writer->buffer,
                  (size_t)(writer->at - writer->buffer));
    writer->has_failed = container_has_failed(writer->container);
}

static void make_room(struct trace_writer *writer)
{
    if (writer->at < writer->buffer + USUAL_CHUNK_BYTES)
        return;
    end_chunk(writer);
    begin_chunk(writer, (enum chunk_type)writer->chunk.type);
}

static void begin_item(struct trace_writer *writer, enum item_tag tag, guest_addr address,
                       uint64_t size)
{
    make_room(writer);
    uint64_t step = address - writer->last_address;
    *writer->at = (uint8_t)tag;
    writer->at =
        varint_put(varint_put(writer->at + 1, step << 1 ^ (uint64_t)((int64_t)step >> 63)), size);
    writer->last_address = address + size;
}

void trace_put_change(struct trace_writer *writer, guest_addr address, const uint8_t *old,
                      const uint8_t *now, size_t size)
{
    begin_item(writer, ITEM_MEMORY, address, size);
    uint8_t *flips = mempcpy(writer->at, old, size);
    bytes_xor(flips, old, now, size);
    writer->at = flips + size;
}

void trace_put_fill(struct trace_writer *writer, const struct memory *memory, struct range range)
{
    uint8_t page[PAGE_BYTES];
    for (struct range data; memory_next_data(memory, range, &data); range.start = data.end) {
        for (uint64_t size = 0; data.start < data.end; data.start += size) {
            size = bytes_in_page(data.start, data.end - data.start);
            memory_peek(memory, data.start, page, size);
            if (bytes_are_zero(page, size))
                continue;
            begin_item(writer, ITEM_FILL, data.start, size);
            writer->at = mempcpy(writer->at, page, size);
        }
    }
}

void trace_put_range(struct trace_writer *writer, enum item_tag tag, struct range range,
                     unsigned flags)
{
    begin_item(writer, tag, range.start, range.end - range.start);
    if (tag == ITEM_PROTECT)
        writer->at = varint_put(writer->at, flags & (PAGE_PERMISSIONS | PAGE_SHARED));
}

void trace_put_symbols(struct trace_writer *writer, const json_t *symbols)
{
    container_add_json(
        writer->container,
        (struct chunk){CHUNK_SYMBOLS, writer->chunk.record, writer->chunk.instruction, 0}, symbols);
}

struct trace_writer *trace_writer_create(struct container_writer *container,
                                         const struct state *state, uint64_t instruction)
{
    const struct memory *memory = state->memory;
    struct trace_writer *writer = g_new0(struct trace_writer, 1);
    writer->container = container;
    writer->instruction = instruction;
    writer->registers = state->registers;
    writer->loops = g_array_new(false, false, sizeof(struct loop_total));

    begin_chunk(writer, CHUNK_STATE);
    for (struct range run = {0, 0}; memory_next_mapping(memory, &run);)
        trace_put_range(writer, ITEM_PROTECT, run, memory_page_flags(memory, run.start));
    trace_put_fill(writer, memory, (struct range){0, GUEST_LIMIT});
    end_chunk(writer);
    begin_chunk(writer, CHUNK_RECORDS);
    return writer;
}

/* For an instruction's few bytes, a call to memcmp would take a tenth of the whole time. */
static bool same_bytes(const uint8_t *a, const uint8_t *b, size_t size)
{
    size_t same = 0;
    while (same < size && a[same] == b[same])
        same++;
    return same == size;
}

static void put_code(struct trace_writer *writer, const uint8_t *code, size_t size)
{
    const guest_addr rip = writer->registers.rip;
    struct written_code *slot = &writer->code[rip % CODE_SLOTS];
    if (slot->address == rip && slot->size == size &&
        same_bytes(writer->buffer + slot->offset, code, size))
        return;
    begin_item(writer, ITEM_CODE, rip, size);
    *slot = (struct written_code){rip, (uint32_t)(writer->at - writer->buffer), (uint32_t)size};
    writer->at = mempcpy(writer->at, code, size);
}

static inline uint8_t *put_word(uint8_t *at, struct registers *known, const struct registers *now,
                                size_t word)
{
    uint64_t *old = (uint64_t *)known + word;
    uint64_t value = 0;
    memcpy(&value, (const uint64_t *)now + word, sizeof value);
    if (value == *old)
        return at;
    *at = (uint8_t)word;
    at = varint_put(at + 1, value ^ *old);
    *old = value;
    return at;
}

static void put_registers(struct trace_writer *writer, const struct record_end *end)
{
    const struct lanes written =
        end->written ? *end->written : (struct lanes){UINT64_MAX, UINT64_MAX, LANE_X87};
    struct registers *known = &writer->registers;
    uint8_t *at = writer->at;
    FOR_EACH_BIT(lane, first_lanes(written.gpr))
        at = put_word(at, known, end->registers, lane / LANES_PER_REGISTER);
#pragma GCC unroll 8
    for (size_t word = WORD_OF(rip); word <= WORD_OF(flags); word++)
        at = put_word(at, known, end->registers, word);
    FOR_EACH_BIT(lane, first_lanes(written.vector))
#pragma GCC unroll 4
        for (size_t word = 0; word < WORDS_PER_VECTOR; word++)
            at = put_word(at, known, end->registers,
                          WORD_OF(vector) + lane / LANES_PER_REGISTER * WORDS_PER_VECTOR + word);
    for (size_t word = WORD_OF(x87); word < REGISTER_WORDS && (written.other & LANE_X87); word++)
        at = put_word(at, known, end->registers, word);
    writer->at = at;
}

static void count_unit(struct trace_writer *writer, const struct record_end *end)
{
    guint index = writer->loops->len;
    while (
        index > 0 &&
        (g_array_index(writer->loops, struct loop_total, index - 1).head != writer->registers.rip ||
         g_array_index(writer->loops, struct loop_total, index - 1).period != end->arrivals))
        index--;
    if (index == 0) {
        g_array_append_vals(writer->loops,
                            &(struct loop_total){writer->registers.rip, end->arrivals, 0, 0}, 1);
        index = writer->loops->len;
    }
    struct loop_total *loop = &g_array_index(writer->loops, struct loop_total, index - 1);
    loop->units++;
    loop->instructions += end->instructions;
}

/* No chunk ends from here on, so that each begins with registers from between two records. */
bool trace_end_record(struct trace_writer *writer, const struct record_end *end)
{
    make_room(writer);
    if (end->code)
        put_code(writer, end->code, end->code_size);
    put_registers(writer, end);
    enum item_tag tag = end->arrivals > 0        ? ITEM_END_UNIT
                        : end->instructions == 1 ? ITEM_END_STEP
                                                 : ITEM_END_STRETCH;
    *writer->at++ = (uint8_t)tag;
    if (tag != ITEM_END_STEP)
        writer->at = varint_put(writer->at, end->instructions);
    if (tag == ITEM_END_UNIT) {
        writer->at = varint_put(writer->at, end->arrivals);
        count_unit(writer, end);
    }
    writer->records++;
    writer->instruction += end->instructions;
    return !writer->has_failed;
}

const struct registers *trace_registers(const struct trace_writer *writer)
{
    return &writer->registers;
}

bool trace_writer_finish(struct trace_writer *writer, const struct state *state, json_t *summary,
                         GError **error)
{
    char hash[STATE_HASH_DIGITS + 1];
    json_t *loops = json_array();
    for (guint i = 0; i < writer->loops->len; i++) {
        const struct loop_total *loop = &g_array_index(writer->loops, struct loop_total, i);
        json_array_append_new(
            loops, json_pack("{so sI sI sI}", "address", json_sprintf("0x%" PRIx64, loop->head),
                             "period", (json_int_t)loop->period, "units", (json_int_t)loop->units,
                             "instructions", (json_int_t)loop->instructions));
    }
    state_hash(state, hash);
    json_object_update_new(summary,
                           json_pack("{sI sI ss so}", "records", (json_int_t)writer->records,
                                     "last_instruction", (json_int_t)writer->instruction,
                                     "state_hash", hash, "loops", loops));
    end_chunk(writer);
    bool done = container_finish(writer->container,
                                 (struct chunk){0, writer->records, writer->instruction, 0},
                                 summary, error);
    g_array_unref(writer->loops);
    g_free(writer);
    return done;
}
