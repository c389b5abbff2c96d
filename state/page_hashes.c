#include "state/page_hashes.h"

#include <string.h>
#include <unistd.h>

enum { GROUP_PAGES = 64 };
#define GROUP_BYTES (GROUP_PAGES * PAGE_BYTES)

struct group {
    uint64_t known; /* a bit for each page */
    XXH128_hash_t hashes[GROUP_PAGES];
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
        if (group)
            group->known &= ~(low_bits((page_ceiling(part.end) - start) / PAGE_BYTES) &
                              ~low_bits((part.start - start) / PAGE_BYTES));
    }
}

static struct group *group_of(struct page_hashes *hashes, guest_addr page)
{
    gpointer key = GSIZE_TO_POINTER(page / GROUP_BYTES);
    struct group *group = g_hash_table_lookup(hashes->groups, key);
    if (!group)
        g_hash_table_insert(hashes->groups, key, group = g_new0(struct group, 1));
    return group;
}

void page_copy(const struct memory *memory, guest_addr page, uint8_t bytes[PAGE_BYTES])
{
    if (TEMP_FAILURE_RETRY(pread(memory->file, bytes, PAGE_BYTES, (off_t)page)) !=
        (ssize_t)PAGE_BYTES)
        g_error("cannot read the guest's memory");
}

XXH128_hash_t page_hash(struct page_hashes *hashes, guest_addr page)
{
    static const uint8_t zeros[PAGE_BYTES];
    const unsigned flags = memory_page_flags(hashes->memory, page);
    if ((flags & (PAGE_READ | PAGE_SHARED)) != PAGE_READ)
        return (XXH128_hash_t){0, 0};
    for (struct change change; memory_next_change(hashes->memory, &hashes->epoch, &change);)
        forget(hashes, change.range);

    struct group *group = group_of(hashes, page);
    const uint64_t index = page / PAGE_BYTES % GROUP_PAGES;
    if (group->known & BIT(index))
        return group->hashes[index];
    uint8_t bytes[PAGE_BYTES];
    page_copy(hashes->memory, page, bytes);
    group->hashes[index] = memcmp(bytes, zeros, PAGE_BYTES) == 0 ? (XXH128_hash_t){0, 0}
                                                                 : XXH3_128bits(bytes, PAGE_BYTES);
    if (page_is_stable(flags))
        group->known |= BIT(index);
    else
        hashes->unstable_count++;
    return group->hashes[index];
}

XXH128_hash_t page_hash_of_range(struct page_hashes *hashes, struct range range)
{
    XXH128_hash_t sum = {0, 0};
    for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES) {
        const unsigned flags = memory_page_flags(hashes->memory, page);
        /* No worker reads a range with a hole, so a false one costs no more than is mapped. */
        if (!(flags & PAGE_READ))
            return (XXH128_hash_t){0, 0};
        const XXH128_hash_t link[] = {
            sum, page_hash(hashes, page), {flags & (PAGE_PERMISSIONS | PAGE_SHARED), 0}};
        sum = XXH3_128bits(link, sizeof link);
    }
    return sum;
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
