#include "vm/engine/tracking/tracker.h"

#include "cache/replay.h"

#include <string.h>

uint8_t tag_at(const uint8_t *shadow)
{
    uint32_t pattern = 0;
    memcpy(&pattern, shadow, sizeof pattern);
    bool leads = shadow[0] >= FIRST_TAG && shadow[0] < TAG_FOLLOWER;
    return leads && pattern == tag_pattern(shadow[0]) ? shadow[0] : NO_TAG;
}

static void set_tags(struct tracker *tracker, guest_addr address, struct memory_tags tags)
{
    tracker->is_settled &= !any_tags(tags);
    for (size_t cell = 0; cell < TAGGED_CELLS; cell++) {
        uint32_t pattern = tag_pattern(tags.cells[cell]);
        if (tags.cells[cell] != NO_TAG)
            memcpy(tracker->view->shadow + address + cell * CELL_BYTES, &pattern, sizeof pattern);
    }
}

struct tracker *tracker_create(struct view *view)
{
    struct tracker *tracker = g_new0(struct tracker, 1);
    tracker->view = view;
    tracker->equal = sparse_create();
    tracker->write = sparse_create();
    tracker->flows = g_array_new(false, false, sizeof(struct flow));
    return tracker;
}

static bool open_for_writing(struct tracker *tracker, guest_addr address, size_t size)
{
    for (size_t done = 0; done < size; done += bytes_in_page(address + done, size - done))
        if (!view_open_for_writing(tracker->view, address + done))
            return false;
    return true;
}

static bool plant_guesses(struct tracker *tracker, struct sparse guesses)
{
    for (size_t i = 0; i < guesses.count; i++) {
        const struct line *line = &guesses.lines[i];
        if (!view_open_for_writing(tracker->view, line->address))
            return false;
        struct private_page *page = view_private_page(tracker->view, line->address);
        line_apply(line, page->original + line->address % PAGE_BYTES);
        line_apply(line, tracker->view->data + line->address);
    }
    return true;
}

/* A tagged register counts as written from the start: only an escape makes it a read. */
static void tag_register(struct tracker *tracker, guest_addr address, struct tags tags)
{
    uint64_t offset = address - REGISTER_PAGE;
    if (offset < sizeof tracker->initial.gpr) {
        uint64_t number = offset / sizeof(uint64_t);
        tracker->flow.gpr[number] = tags;
        tracker->use.written.gpr |= (uint64_t)((tags.low ? 0x7 : 0) | (tags.high ? 0x8 : 0))
                                    << 4 * number;
    } else {
        uint64_t number = (offset - offsetof(struct registers, vector)) / VECTOR_BYTES;
        const size_t word = offset % VECTOR_BYTES / sizeof(uint64_t);
        tracker->flow.vector[word][number] = tags;
        /* The last two words share a lane, which stays a read unless both are tagged. */
        const uint64_t lanes = word == 0   ? (tags.low ? 0x1 : 0) | (tags.high ? 0x2 : 0)
                               : word == 1 ? 0x4
                               : tags_present(tracker->flow.vector[word ^ 1][number]) ? 0x8
                                                                                      : 0;
        tracker->use.written.vector |= lanes << 4 * number;
    }
}

static bool plant_word(struct tracker *tracker, struct registers *registers, unsigned index)
{
    const struct carried_word *word = &tracker->plan.words[index];
    const unsigned source = 2 * index;
    size_t size = word->halves & 2 ? 8 : 4;
    bool in_register = is_register_address(word->address);
    /* No lane splits the later words of a vector register, so they are tagged whole or not at all.
     */
    if (word->address >= REGISTER_ADDRESS(vector) && word->address % VECTOR_BYTES != 0 &&
        word->halves != 3)
        return true;
    if (!in_register && !open_for_writing(tracker, word->address, size))
        return false;

    uint8_t *bytes = in_register ? (uint8_t *)registers + (word->address - REGISTER_PAGE)
                                 : tracker->view->data + word->address;
    memcpy(&tracker->source_values[source], bytes, size);
    enum relation relation = !word->deferred ? RELATION_EXACT
                             : size == 8     ? RELATION_DEFERRED64
                                             : RELATION_DEFERRED32;
    struct tags tags = {word->halves & 1 ? make_tag(relation, source) : NO_TAG,
                        word->halves & 2 ? make_tag(relation, source + 1) : NO_TAG};
    if (word->deferred) {
        struct replay_step load = {
            .other = word->address, .operation = OPERATION_LOAD, .form = size == 8 ? STEP_WIDE : 0};
        uint64_t handle = 0;
        if (!tracker_log(tracker, load, &handle))
            return false;
        memcpy(bytes, &handle, size);
        tracker->deferred_sources |= word->halves << source;
    }
    if (in_register)
        tag_register(tracker, word->address, tags);
    else
        set_tags(tracker, word->address, (struct memory_tags){.words = {tags}});
    return true;
}

bool tracker_begin(struct tracker *tracker, struct registers *registers,
                   const struct segment_start *start)
{
    *tracker = (struct tracker){
        .view = tracker->view,
        .hopeful = tracker->hopeful,
        .wary = start->wary,
        .initial = *registers,
        .plan = *start->plan,
        .entry = start->entry,
        .entry_capacity = start->entry_capacity,
        .equal = g_array_set_size(tracker->equal, 0),
        .write = g_array_set_size(tracker->write, 0),
        .flows = g_array_set_size(tracker->flows, 0),
    };
    if (!start->carries_words)
        tracker->plan.word_count = 0;
    bool planted = plant_guesses(tracker, start->guesses);
    if (start->unmasked && start->carries_words && planted) {
        tracker->plan.word_count = 0;
        tracker->use.read = (struct lanes){UINT64_MAX, UINT64_MAX, LANE_X87};
        for (size_t i = 0; i < start->guesses.count; i++)
            tracker_note_read(tracker, start->guesses.lines[i].address, LINE_BYTES);
    }
    for (unsigned i = 0; i < tracker->plan.word_count && planted; i++)
        planted = plant_word(tracker, registers, i);
    comparisons_begin(&tracker->comparisons, tracker->source_values, 2 * tracker->plan.word_count);
    /* Nothing has run yet, so what planting closed was not read. */
    g_array_set_size(tracker->view->also_read, 0);
    return planted;
}

void tracker_note_read(struct tracker *tracker, guest_addr address, size_t size)
{
    while (size > 0) {
        uint64_t offset = address % LINE_BYTES;
        uint64_t part = MIN(size, LINE_BYTES - offset);
        view_private_page(tracker->view, address)->read[address % PAGE_BYTES / LINE_BYTES] |=
            low_bits(part) << offset;
        address += part;
        size -= part;
    }
}

bool tracker_touch_all(struct tracker *tracker, struct range range)
{
    if (!open_for_writing(tracker, range.start, range_size(range)))
        return false;
    for (guest_addr line = range.start - range.start % LINE_BYTES; line < range.end;
         line += LINE_BYTES) {
        uint8_t *shadow = tracker->view->shadow + line;
        const struct range part = range_overlap(range, (struct range){line, line + LINE_BYTES});
        const uint64_t mask = low_bits(range_size(part)) << (part.start - line);
        const uint64_t untouched = line_find_byte(shadow, SHADOW_UNTOUCHED) & mask;
        if (mask & ~(untouched | line_find_byte(shadow, SHADOW_TOUCHED)))
            return false;
        view_private_page(tracker->view, line)->read[line % PAGE_BYTES / LINE_BYTES] |= untouched;
        memset(tracker->view->shadow + part.start, SHADOW_TOUCHED, range_size(part));
    }
    return true;
}

/* Where the counter starts may have been overwritten, so this takes every byte it could have. */
void tracker_read_counter(struct tracker *tracker, guest_addr address)
{
    for (guest_addr byte = address - 7; byte <= address + 7; byte++)
        if (view_openness(tracker->view, byte) == VIEW_PRIVATE)
            tracker_note_read(tracker, byte, 1);
}

static void touch_for_reading(struct tracker *tracker, guest_addr address, size_t size)
{
    uint8_t *shadow = tracker->view->shadow + address;
    for (size_t i = 0; i < size; i++) {
        uint8_t tag = shadow[i] & (uint8_t)~TAG_FOLLOWER;
        if (shadow[i] == SHADOW_TOUCHED)
            continue;
        if (shadow[i] == SHADOW_UNTOUCHED)
            tracker_note_read(tracker, address + i, 1);
        else if (tag >= TAG_COUNTER32)
            tracker_read_counter(tracker, address + i);
        else
            tracker->escaped |= tag_sources(tag);
        shadow[i] = SHADOW_TOUCHED;
    }
}

struct memory_tags tracker_peek_tags(const struct tracker *tracker, guest_addr address, size_t size)
{
    struct memory_tags tags = NO_MEMORY_TAGS;
    if (view_openness(tracker->view, address) != VIEW_PRIVATE ||
        bytes_in_page(address, size) < size)
        return tags;
    for (size_t cell = 0; cell < MIN(size / CELL_BYTES, TAGGED_CELLS); cell++) {
        uint8_t tag = tag_at(tracker->view->shadow + address + cell * CELL_BYTES);
        tags.cells[cell] = tag < TAG_COUNTER32 ? tag : NO_TAG;
    }
    return tags;
}

static void read_tagged(struct tracker *tracker, guest_addr address, size_t size,
                        struct memory_tags tags)
{
    for (size_t cell = 0; cell < size / CELL_BYTES; cell++)
        if (cell >= TAGGED_CELLS || tags.cells[cell] == NO_TAG)
            touch_for_reading(tracker, address + cell * CELL_BYTES, CELL_BYTES);
}

bool tracker_read(struct tracker *tracker, guest_addr site, guest_addr address, void *bytes,
                  size_t size, struct memory_tags *loaded)
{
    if (loaded && any_tags(*loaded = tracker_peek_tags(tracker, address, size))) {
        read_tagged(tracker, address, size, *loaded);
        memcpy(bytes, tracker->view->data + address, size);
        return true;
    }
    for (size_t done = 0, part = 0; done < size; done += part) {
        guest_addr at = address + done;
        enum openness openness = view_open_for_reading(tracker->view, at, site);
        part = bytes_in_page(at, size - done);
        if (openness == VIEW_CLOSED)
            return false;
        if (openness == VIEW_PRIVATE)
            touch_for_reading(tracker, at, part);
        memcpy((uint8_t *)bytes + done,
               openness == VIEW_PRIVATE ? tracker->view->data + at
                                        : (const uint8_t *)(tracker->view->source + at),
               part);
    }
    return true;
}

bool tracker_write(struct tracker *tracker, guest_addr address, const void *bytes, size_t size,
                   struct memory_tags tags)
{
    if (!open_for_writing(tracker, address, size))
        return false;
    memcpy(tracker->view->data + address, bytes, size);
    memset(tracker->view->shadow + address, SHADOW_TOUCHED, size);
    set_tags(tracker, address, tags);
    return true;
}

bool tracker_claim_counter(struct tracker *tracker, guest_addr address, unsigned width)
{
    static const uint8_t untouched[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    if (address % width != 0 || !open_for_writing(tracker, address, width))
        return false;
    const uint8_t *shadow = tracker->view->shadow + address;
    struct memory_tags tags = counter_tags(width);
    if (memcmp(shadow, untouched, width) == 0)
        set_tags(tracker, address, tags);
    return tag_at(shadow) == tags.cells[0] &&
           (width == 4 || tag_at(shadow + CELL_BYTES) == tags.cells[1]);
}

bool tracker_log(struct tracker *tracker, struct replay_step step, uint64_t *handle)
{
    if (sizeof(struct entry) + tracker->log_bytes + sizeof step > tracker->entry_capacity)
        return false;
    tracker->logs_stores |= replay_stored_bytes(&step) != 0;
    *handle = tracker->log_bytes;
    memcpy(tracker_log_start(tracker) + tracker->log_bytes, &step, sizeof step);
    tracker->log_bytes += sizeof step;
    return true;
}
