/* vm/engine/tracking/summary.c - turns what the tracker saw into an entry. */
#include "cache/replay.h"
#include "vm/engine/tracking/tracker.h"

#include "state/ranges.h"

#include <stdlib.h>
#include <string.h>

/* A tagged word at the end of the segment. */
struct tagged {
    guest_addr address;
    uint64_t value;
    uint8_t tag; /* of its low cell */
    uint8_t width;
};

struct summary {
    struct tracker *tracker;
    const struct registers *registers;
    GArray *tagged;
    uint64_t register_reads[REGISTER_LINES];
    uint64_t register_writes[REGISTER_LINES];
};

static guest_addr source_address(const struct tracker *tracker, unsigned source)
{
    return tracker->plan.words[source / 2].address + (uint64_t)(source % 2) * CELL_BYTES;
}

static bool needs_partner(uint8_t tag)
{
    return tag >= TAG_COUNTER32 ? tag != TAG_COUNTER32 : tag_sources(tag) != 1U << tag_source(tag);
}

/* Lists the cell at `address`, with its neighbour if they are one word. Returns the bytes taken,
 * or 0 for half of a wide value. */
static unsigned take_word(struct summary *summary, guest_addr address, const uint8_t *bytes,
                          struct tags tags)
{
    bool whole = tags.low >= TAG_COUNTER32
                     ? tags.low == TAG_COUNTER64 && tags.high == TAG_COUNTER64_HIGH
                     : tags.high == tags.low + 1 && tag_source(tags.low) % 2 == 0 &&
                           tag_relation(tags.low) != RELATION_SUM32 &&
                           tag_relation(tags.low) != RELATION_DEFERRED32;
    if (!whole && needs_partner(tags.low))
        return 0;
    struct tagged word = {.address = address, .tag = tags.low, .width = whole ? 8 : 4};
    memcpy(&word.value, bytes, word.width);
    g_array_append_val(summary->tagged, word);
    return word.width;
}

static void find_in_register(struct summary *summary, size_t offset, struct tags tags)
{
    const uint8_t *bytes = (const uint8_t *)summary->registers + offset;
    for (unsigned at = 0, taken = 0; at < 8; at += MAX(taken, CELL_BYTES)) {
        struct tags rest = at == 0 ? tags : (struct tags){tags.high, NO_TAG};
        taken = rest.low ? take_word(summary, REGISTER_PAGE + offset + at, bytes + at, rest) : 0;
        if (taken == 0)
            summary->tracker->escaped |= tag_sources(rest.low);
    }
}

/* Returns the address after the word or stray byte at `address`. */
static guest_addr find_at(struct summary *summary, guest_addr address)
{
    uint8_t *shadow = summary->tracker->view->shadow + address;
    struct tags tags = {tag_at(shadow), tag_at(shadow + CELL_BYTES)};
    unsigned taken =
        tags.low ? take_word(summary, address, summary->tracker->view->data + address, tags) : 0;
    if (taken != 0)
        return address + taken;
    uint8_t unused = 0;
    tracker_read(summary->tracker, 0, address, &unused, 1, NULL);
    return address + 1;
}

static void find_tagged(struct summary *summary)
{
    const struct tracker *tracker = summary->tracker;
    for (size_t i = 0; i < GPR_COUNT; i++) {
        find_in_register(summary, i * sizeof(uint64_t), tracker->flow.gpr[i]);
        for (size_t word = 0; word < TAGGED_WORDS; word++)
            find_in_register(summary,
                             offsetof(struct registers, vector) + i * VECTOR_BYTES +
                                 word * sizeof(uint64_t),
                             tracker->flow.vector[word][i]);
    }
    if (tracker->plan.word_count == 0 && !tracker->plan.fold_counters)
        return;
    guest_addr done = 0;
    for (uint32_t i = 0; i < tracker->view->page_count; i++) {
        struct range page = page_range(tracker->view->pages[i].address);
        if (done > page.start + 8)
            done = 0;
        for (guest_addr line = page.start; line < page.end; line += LINE_BYTES) {
            const uint8_t *shadow = tracker->view->shadow + line;
            uint64_t plain =
                line_find_byte(shadow, SHADOW_UNTOUCHED) | line_find_byte(shadow, SHADOW_TOUCHED);
            FOR_EACH_BIT(byte, ~plain)
                if (line + byte >= done)
                    done = find_at(summary, line + byte);
        }
    }
}

static void mark_register(uint64_t *masks, guest_addr address, unsigned size, bool set)
{
    uint64_t offset = address - REGISTER_PAGE;
    uint64_t bits = low_bits(size) << offset % LINE_BYTES;
    masks[offset / LINE_BYTES] = (masks[offset / LINE_BYTES] & ~bits) | (set ? bits : 0);
}

static struct flow flow_of(const struct tracker *tracker, const struct tagged *word)
{
    struct flow flow = {.source = word->address, .target = word->address, .width = word->width};
    uint64_t before = 0;
    if (word->tag >= TAG_COUNTER32) {
        memcpy(&before,
               view_private_page(tracker->view, word->address)->original +
                   word->address % PAGE_BYTES,
               word->width);
        flow.kind = FLOW_ADD;
    } else {
        static const uint8_t kinds[RELATION_COUNT] = {FLOW_COPY, FLOW_ADD,    FLOW_ADD,
                                                      FLOW_XOR,  FLOW_REPLAY, FLOW_REPLAY};
        memcpy(&before, &tracker->source_values[tag_source(word->tag)], word->width);
        flow.source = source_address(tracker, tag_source(word->tag));
        flow.kind = kinds[tag_relation(word->tag)];
    }
    flow.operand = flow.kind == FLOW_REPLAY ? (uint32_t)word->value
                   : flow.kind == FLOW_XOR  ? word->value ^ before
                                            : word->value - before;
    flow.operand &= low_bits(UINT64_C(8) * word->width);
    return flow;
}

/* A word whose sources all escaped holds a known value, and is written like any other. */
static void settle(struct summary *summary, const struct tagged *word)
{
    struct tracker *tracker = summary->tracker;
    bool known = false;
    if (word->tag < TAG_COUNTER32) {
        uint32_t sources = (word->width == 8 ? 3U : 1U) << tag_source(word->tag);
        known = (tracker->escaped & sources) == sources;
    }
    if (is_register_address(word->address))
        mark_register(summary->register_writes, word->address, word->width, known);
    else
        memset(tracker->view->shadow + word->address, known ? SHADOW_TOUCHED : SHADOW_CLOSED,
               word->width);
    if (known)
        return;
    struct flow flow = flow_of(tracker, word);
    if (flow.kind == FLOW_REPLAY)
        replay_fold_extreme(&flow, (const struct replay_step *)(void *)tracker_log_start(tracker));
    /* A word of memory that was only loaded must still be there. */
    if (flow.kind != FLOW_COPY || flow.source != flow.target || !is_register_address(flow.source))
        g_array_append_val(tracker->flows, flow);
}

/* Returns their number. A source that escaped must be equal, which says more. */
static size_t list_guards(const struct tracker *tracker, struct guard *guards)
{
    size_t count = 0;
    for (unsigned source = 0; source < 2 * tracker->plan.word_count; source++) {
        for (unsigned way = 0; way < WAYS_TO_COMPARE; way++) {
            uint32_t sources = (way & COMPARED_WIDE ? 3U : 1U) << source;
            if ((tracker->escaped & sources) != sources &&
                comparisons_guard(&tracker->comparisons, source, way, &guards[count]))
                guards[count++].address = source_address(tracker, source);
        }
    }
    return count;
}

static void read_escaped(struct summary *summary)
{
    FOR_EACH_BIT(source, summary->tracker->escaped) {
        guest_addr address = source_address(summary->tracker, (unsigned)source);
        if (is_register_address(address))
            mark_register(summary->register_reads, address, CELL_BYTES, true);
        else
            tracker_note_read(summary->tracker, address, CELL_BYTES);
    }
}

static void add_line(GArray *lines, guest_addr address, uint64_t mask, const uint8_t *bytes)
{
    if (mask == 0)
        return;
    g_array_set_size(lines, lines->len + 1);
    struct line *line = &g_array_index(lines, struct line, lines->len - 1);
    line->address = address;
    line->mask = mask;
    memcpy(line->bytes, bytes, LINE_BYTES);
}

static void add_page(struct tracker *tracker, struct private_page *page)
{
    page->used = 0;
    for (size_t i = 0; i < PAGE_LINES; i++) {
        guest_addr address = page->address + i * LINE_BYTES;
        const uint8_t *original = page->original + i * LINE_BYTES;
        uint64_t touched = line_find_byte(tracker->view->shadow + address, SHADOW_TOUCHED);
        if ((touched | page->read[i]) == 0)
            continue;
        page->used |= BIT(i);
        add_line(tracker->equal, address, page->read[i], original);
        uint64_t changed = line_differences(tracker->view->data + address, original);
        /* Writing bytes back as they were read is harmless, and whole lines apply fastest. */
        if ((touched & (changed | ~page->read[i])) != 0)
            add_line(tracker->write, address, touched, tracker->view->data + address);
    }
}

static void add_lines(struct summary *summary)
{
    struct tracker *tracker = summary->tracker;
    const struct view *view = tracker->view;
    g_autofree guest_addr *pages = g_new(guest_addr, view->page_count + 1);
    for (uint32_t i = 0; i < view->page_count; i++)
        pages[i] = view->pages[i].address;
    qsort(pages, view->page_count, sizeof *pages, compare_addresses);
    for (uint32_t i = 0; i < view->page_count; i++)
        add_page(tracker, view_private_page(view, pages[i]));

    for (size_t i = 0; i < REGISTER_LINES; i++) {
        size_t offset = i * LINE_BYTES;
        add_line(tracker->equal, REGISTER_PAGE + offset, summary->register_reads[i],
                 (const uint8_t *)&tracker->initial + offset);
        add_line(tracker->write, REGISTER_PAGE + offset, summary->register_writes[i],
                 (const uint8_t *)summary->registers + offset);
    }
}

enum segment_outcome tracker_finish(struct tracker *tracker, const struct registers *registers,
                                    struct entry_header header)
{
    g_autoptr(GArray) tagged = g_array_new(false, false, sizeof(struct tagged));
    struct summary summary = {.tracker = tracker, .registers = registers, .tagged = tagged};

    find_tagged(&summary);
    if (tracker->missed_tags)
        return SEGMENT_RETRY;
    if (tracker->escaped & tracker->deferred_sources)
        return SEGMENT_RUINED;
    lane_use_to_byte_masks(&tracker->use, summary.register_reads, summary.register_writes);
    read_escaped(&summary);
    for (guint i = 0; i < tagged->len; i++)
        settle(&summary, &g_array_index(tagged, struct tagged, i));
    add_lines(&summary);

    struct guard guards[MAX_SOURCES * WAYS_TO_COMPARE];
    g_autoptr(GArray) pages = view_pages_read(tracker->view);
    struct entry_parts parts = {
        .header = header,
        .equal = sparse_of(tracker->equal),
        .write = sparse_of(tracker->write),
        .pages = ranges_items(pages),
        .page_count = pages->len,
        .guards = guards,
        .guard_count = list_guards(tracker, guards),
        .flows = (const struct flow *)(void *)tracker->flows->data,
        .flow_count = tracker->flows->len,
        .steps = (const struct replay_step *)(void *)tracker_log_start(tracker),
        .step_count = tracker->log_bytes / sizeof(struct replay_step),
    };
    if (!replay_is_needed(&parts))
        parts.step_count = 0;
    if (entry_packed_size(&parts) > tracker->entry_capacity)
        return SEGMENT_REFUSED;
    entry_pack(&parts, tracker->entry);
    return SEGMENT_COMPLETE;
}
