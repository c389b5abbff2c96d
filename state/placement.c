/* state/placement.c - where the host maps a guest's memory, and how many mappings that takes. */
#include "state/placement.h"

#include "state/mapped_files.h"
#include "state/ranges.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

/* Linux puts nothing of its own here, so the holes that a move leaves stay empty. */
#define FIRST_PLACE (UINT64_C(1) << 40)
#define LAST_PLACE UINT64_C(0x540000000000)

enum {
    PLACING_ATTEMPTS = 64,
    USUAL_MAPPING_LIMIT = 65530,
    OWN_MAPPINGS = 1536,    /* left for ascvm's libraries, heap and workers */
    MODEST_MAPPINGS = 4096, /* for all the processes of a run; no host's limit matters below it */
};

/* Sealing visits every page in use. A large process that is often suspended may spend this much on
 * it, and is then hidden only by its random address. */
#define ALWAYS_SEALED_BYTES MIB(16)
enum { SEALING_CREDIT_MICROSECONDS = 100000, SEALING_SHARE = 32 };

static void *reserve_at(uintptr_t address, uint64_t size, int protection, int sharing)
{
    int flags = sharing | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED_NOREPLACE : 0);
    void *result = mmap((void *)address, size, protection, flags, -1, 0);
    return result == MAP_FAILED ? NULL : result;
}

/* The alignment lets `mremap` move whole page tables. */
void *host_reserve(uintptr_t address, uint64_t size, int protection, int sharing)
{
    const uint64_t alignment = size >= GUEST_LIMIT ? GIB(1) : MIB(2);
    uint64_t random = 0;
    for (int attempt = 0; address == 0 && attempt < PLACING_ATTEMPTS &&
                          getrandom(&random, sizeof random, GRND_INSECURE) == sizeof random;
         attempt++) {
        const uintptr_t place = FIRST_PLACE + random % (LAST_PLACE - FIRST_PLACE);
        void *result = reserve_at(place & ~(alignment - 1), size, protection, sharing);
        if (result || errno != EEXIST)
            return result;
    }
    return reserve_at(address, size, protection, sharing);
}

/* Workers are forked, and must not inherit a writable view. */
bool attach(const struct memory *memory, struct range range, int protection, int file,
            uint64_t offset)
{
    void *host = place_of(memory, range.start);
    return mmap(host, range_size(range), protection, MAP_SHARED | MAP_FIXED | MAP_NORESERVE, file,
                (off_t)offset) != MAP_FAILED &&
           madvise(host, range_size(range), MADV_DONTFORK) == 0;
}

static struct range whole_of(const struct memory *memory)
{
    return (struct range){memory->base == 0 ? GUEST_FLOOR : 0, GUEST_LIMIT};
}

bool settle(struct memory *memory, bool at_own_addresses)
{
    const guest_addr start = at_own_addresses ? GUEST_FLOOR : 0;
    const void *place = host_reserve(start, GUEST_LIMIT - start, PROT_NONE, MAP_PRIVATE);
    if (place)
        memory->base = (uintptr_t)place - start;
    return place && attach(memory, whole_of(memory), PROT_NONE, memory->file, start);
}

void vacate(const struct memory *memory)
{
    munmap(place_of(memory, whole_of(memory).start), range_size(whole_of(memory)));
}

bool protect_host(struct memory *memory, struct range range, unsigned flags)
{
    const bool is_guarded = (flags & PAGE_FROZEN) || page_is_borrowed(flags);
    const int protection = (int)(flags & (is_guarded ? PAGE_READ : PAGE_READ | PAGE_WRITE));
    memory->most_mappings += 2;
    return memory->sealed ||
           mprotect(place_of(memory, range.start), range_size(range), protection) == 0;
}

bool next_run(const struct memory *memory, struct range *run, unsigned mask)
{
    size_t index = ranges_search(ranges_items(memory->mapped), memory->mapped->len, run->end);
    if (index == memory->mapped->len)
        return false;
    *run =
        range_overlap(ranges_items(memory->mapped)[index], (struct range){run->end, GUEST_LIMIT});
    if (memory_page_flags(memory, run->start) & PAGE_SHARED)
        *run = range_overlap(*run, file_mappings_find(memory->files, *run)->range);
    run->end = memory_run_end(memory, *run, mask | PAGE_SHARED);
    return true;
}

/* A gap takes a mapping too. */
static uint64_t count_mappings(const struct memory *memory, unsigned mask)
{
    uint64_t count = memory->mapped->len + 1;
    for (struct range run = {0, 0}; next_run(memory, &run, mask);)
        count++;
    return count;
}

static uint64_t read_mapping_limit(void)
{
    g_autofree char *text = NULL;
    const uint64_t limit = g_file_get_contents("/proc/sys/vm/max_map_count", &text, NULL, NULL)
                               ? g_ascii_strtoull(text, NULL, 10)
                               : USUAL_MAPPING_LIMIT;
    return MAX(limit, MODEST_MAPPINGS + OWN_MAPPINGS) - OWN_MAPPINGS;
}

bool has_spare_mappings(struct memory *memory, unsigned mask)
{
    if (memory->most_mappings >= MODEST_MAPPINGS && memory->mapping_limit == 0)
        memory->mapping_limit = read_mapping_limit();
    const uint64_t limit = MAX(memory->mapping_limit, MODEST_MAPPINGS);
    if (memory->most_mappings >= limit)
        memory->most_mappings = count_mappings(memory, HOST_DIFFERENCES);
    return memory->most_mappings < limit ||
           (mask != HOST_DIFFERENCES && count_mappings(memory, mask) < limit);
}

/* Linux joins neighbours that become alike, so this also gives back nearly all the mappings. */
void seal_memory(struct memory *memory)
{
    const int64_t start = g_get_monotonic_time();
    const struct range whole = whole_of(memory);
    memory->sealed = mprotect(place_of(memory, whole.start), range_size(whole), PROT_NONE) == 0;
    memory->sealing_microseconds += 2 * (g_get_monotonic_time() - start); /* and as long to undo */
}

bool memory_unseal(struct memory *memory)
{
    const uint64_t most_mappings = memory->most_mappings;
    bool opened = true;
    memory->sealed = false;
    for (struct range run = {0, 0}; opened && next_run(memory, &run, HOST_DIFFERENCES);) {
        const unsigned flags = memory_page_flags(memory, run.start);
        opened = !(flags & PAGE_READ) || protect_host(memory, run, flags);
    }
    memory->most_mappings = most_mappings;
    return opened;
}

/* Linux is free to keep alike neighbours apart, and then moves only one at a time. */
static bool move_mappings(uint8_t *from, uint8_t *to, uint64_t size)
{
    const uint64_t half = page_floor(size / 2);
    return mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED ||
           (half > 0 && errno == EFAULT && move_mappings(from, to, half) &&
            move_mappings(from + half, to + half, size - half));
}

static bool relocate(struct memory *memory, bool to_own_addresses)
{
    const struct memory old = *memory;
    if ((memory->base == 0) == to_own_addresses)
        return true;
    bool moved = settle(memory, to_own_addresses);
    for (struct range run = {0, 0};
         moved && next_run(memory, &run, memory->sealed ? 0 : HOST_DIFFERENCES);)
        moved =
            move_mappings(place_of(&old, run.start), place_of(memory, run.start), range_size(run));
    if (memory->base != old.base)
        vacate(&old);
    return moved;
}

static bool is_cheap_to_seal(const struct memory *memory)
{
    const int64_t age = g_get_monotonic_time() - memory->created_at;
    struct stat status;
    return memory->sealing_microseconds < SEALING_CREDIT_MICROSECONDS + age / SEALING_SHARE ||
           (fstat(memory->file, &status) == 0 &&
            (uint64_t)status.st_blocks * S_BLKSIZE <= ALWAYS_SEALED_BYTES);
}

bool has_many_mappings(struct memory *memory, unsigned processes, unsigned mask)
{
    if (memory->most_mappings * processes > MODEST_MAPPINGS)
        memory->most_mappings = count_mappings(memory, HOST_DIFFERENCES);
    return memory->most_mappings * processes > MODEST_MAPPINGS &&
           (mask == HOST_DIFFERENCES || count_mappings(memory, mask) * processes > MODEST_MAPPINGS);
}

/* Only code that runs at its own addresses can reach beyond its memory. */
bool memory_suspend(struct memory *memory, unsigned processes)
{
    memory->files_may_have_changed = true;
    if ((memory->base == 0 && is_cheap_to_seal(memory)) ||
        has_many_mappings(memory, processes, HOST_DIFFERENCES))
        seal_memory(memory);
    return relocate(memory, false);
}

bool memory_resume(struct memory *memory, bool at_own_addresses)
{
    return relocate(memory, at_own_addresses) && (!memory->sealed || memory_unseal(memory));
}
