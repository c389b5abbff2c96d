#include "state/page_hashes.h"

#include <string.h>

enum { GROUP_PAGES = 64 };
#define GROUP_BYTES (GROUP_PAGES * PAGE_BYTES)

struct group {
    uint64_t known; /* a bit for each page */
    XXH128_hash_t hashes[GROUP_PAGES];
    XXH128_hash_t whole; /* zero unless all are known */
};

struct page_hashes {
    const struct memory *memory;
    uint64_t epoch;
    GHashTable *groups; /* address / GROUP_BYTES -> group */
    uint64_t unstable_count;
};

struct page_hashes *page_hashes_create(const struct memory *memory)
{
    struct page_hashes hashes = {memory, memory_epoch(memory),
                                 g_hash_table_new_full(NULL, NULL, NULL, g_free), 0};
    return g_memdup2(&hashes, sizeof hashes);
}

void page_hashes_destroy(struct page_hashes *hashes)
{
    g_hash_table_unref(hashes->groups);
    g_free(hashes);
}

static void forget(struct page_hashes *hashes, struct range range)
{
    if (range.end - range.start > GIB(1)) {
        g_hash_table_remove_all(hashes->groups);
        return;
    }
    for (guest_addr start = range.start - range.start % GROUP_BYTES; start < range.end;
         start += GROUP_BYTES) {
        struct group *group =
            g_hash_table_lookup(hashes->groups, GSIZE_TO_POINTER(start / GROUP_BYTES));
        struct range part = range_overlap(range, (struct range){start, start + GROUP_BYTES});
        if (!group)
            continue;
        group->known &= ~(low_bits((page_ceiling(part.end) - start) / PAGE_BYTES) &
                          ~low_bits((part.start - start) / PAGE_BYTES));
        group->whole = (XXH128_hash_t){0, 0};
    }
}

static void follow_changes(struct page_hashes *hashes)
{
    for (struct change change; memory_next_change(hashes->memory, &hashes->epoch, &change);)
        forget(hashes, change.range);
}

static struct group *group_of(struct page_hashes *hashes, guest_addr page)
{
    gpointer key = GSIZE_TO_POINTER(page / GROUP_BYTES);
    struct group *group = g_hash_table_lookup(hashes->groups, key);
    if (!group)
        g_hash_table_insert(hashes->groups, key, group = g_new0(struct group, 1));
    return group;
}

XXH128_hash_t page_hash(struct page_hashes *hashes, guest_addr page)
{
    const unsigned flags = memory_page_flags(hashes->memory, page);
    if ((flags & (PAGE_READ | PAGE_SHARED)) != PAGE_READ)
        return (XXH128_hash_t){0, 0};
    follow_changes(hashes);

    struct group *group = group_of(hashes, page);
    const uint64_t index = page / PAGE_BYTES % GROUP_PAGES;
    if (group->known & BIT(index))
        return group->hashes[index];
    uint8_t bytes[PAGE_BYTES];
    memory_peek(hashes->memory, page, bytes, sizeof bytes);
    group->hashes[index] = bytes_are_zero(bytes, sizeof bytes) ? (XXH128_hash_t){0, 0}
                                                               : XXH3_128bits(bytes, PAGE_BYTES);
    if (page_is_stable(flags))
        group->known |= BIT(index);
    else
        hashes->unstable_count++;
    return group->hashes[index];
}

/* The range lies within one group. */
static XXH128_hash_t hash_of_part(struct page_hashes *hashes, struct range part)
{
    struct group *group = group_of(hashes, part.start);
    const uint64_t count = (part.end - part.start) / PAGE_BYTES;
    if (count == GROUP_PAGES && !hash_is_zero(group->whole))
        return group->whole;
    struct {
        XXH128_hash_t content;
        uint64_t flags;
    } pages[GROUP_PAGES];
    for (uint64_t i = 0; i < count; i++) {
        const guest_addr page = part.start + i * PAGE_BYTES;
        pages[i].content = page_hash(hashes, page);
        pages[i].flags = memory_page_flags(hashes->memory, page) & (PAGE_PERMISSIONS | PAGE_SHARED);
    }
    const XXH128_hash_t hash = XXH3_128bits(pages, count * sizeof *pages);
    if (count == GROUP_PAGES && group->known == UINT64_MAX)
        group->whole = hash;
    return hash;
}

XXH128_hash_t page_hash_of_range(struct page_hashes *hashes, struct range range)
{
    XXH128_hash_t chain[2] = {{0, 0}, {0, 0}};
    follow_changes(hashes);
    for (struct range part = {0, range.start}; part.end < range.end;) {
        part = (struct range){part.end,
                              MIN(range.end, part.end - part.end % GROUP_BYTES + GROUP_BYTES)};
        chain[1] = hash_of_part(hashes, part);
        chain[0] = XXH3_128bits(chain, sizeof chain);
        /* No worker reads a range with a hole, so a false one costs no more than is mapped. */
        if (!(memory_page_flags(hashes->memory, part.start) & PAGE_READ))
            break;
    }
    return chain[0];
}

uint64_t page_hashes_take_unstable_count(struct page_hashes *hashes)
{
    const uint64_t count = hashes->unstable_count;
    hashes->unstable_count = 0;
    return count;
}

guint hash_key(gconstpointer hash)
{
    return (guint)((const XXH128_hash_t *)hash)->low64;
}

gboolean hash_keys_equal(gconstpointer a, gconstpointer b)
{
    return memcmp(a, b, sizeof(XXH128_hash_t)) == 0;
}
