#include "traces/playback.h"

#include "state/failure.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool playback_open(struct playback *playback, struct trace_reader *reader, GError **error)
{
    *playback = (struct playback){reader, memory_create(false, error), -1};
    if (!playback->memory)
        return false;
    trace_rewind(reader);
    playback->shared_pages = memfd_create("ascvm-shared", MFD_CLOEXEC);
    if (ftruncate(playback->shared_pages, GUEST_LIMIT) == 0)
        return true;
    fail(error, STATUS_FAILED, "cannot make room for the trace's memory: %s", g_strerror(errno));
    playback_close(playback);
    return false;
}

void playback_close(struct playback *playback)
{
    memory_destroy(playback->memory);
    close(playback->shared_pages);
}

struct state playback_state(const struct playback *playback)
{
    return (struct state){playback->reader->registers, playback->memory};
}

/* Others may write to a shared file, so only the old bytes of private pages are known. */
static bool apply_change(struct memory *memory, const struct item *item)
{
    uint8_t *bytes = memory_writable(memory, item->address, item->size);
    if (!bytes || (memcmp(bytes, item->bytes, item->size) != 0 &&
                   !(memory_page_flags(memory, item->address) & PAGE_SHARED)))
        return false;
    bytes_xor(bytes, item->bytes, item->flips, item->size);
    return true;
}

static bool apply_protection(struct playback *playback, struct range range, unsigned flags)
{
    struct memory *memory = playback->memory;
    unsigned permissions = flags & PAGE_PERMISSIONS;
    bool mapped = memory_page_flags(memory, range.start) & PAGE_MAPPED;
    return memory_run_end(memory, range, PAGE_MAPPED) == range.end &&
           (mapped ? memory_protect(memory, range, permissions)
                   : memory_map(memory, range, permissions)) &&
           (!(flags & PAGE_SHARED) ||
            memory_share_file(memory, range, playback->shared_pages, range.start));
}

static bool apply(struct playback *playback, const struct item *item)
{
    struct memory *memory = playback->memory;
    const struct range range = {item->address, item->address + item->size};
    switch (item->tag) {
    case ITEM_MEMORY:
        return apply_change(memory, item);
    case ITEM_FILL:
        return memory_span(memory, item->address, item->size, PAGE_MAPPED) == item->size &&
               memory_fill(memory, item->address, item->bytes, item->size);
    case ITEM_PROTECT:
        return apply_protection(playback, range, (unsigned)item->number);
    case ITEM_UNMAP:
        memory_unmap(memory, range);
        return true;
    case ITEM_ZERO:
        memory_zero(memory, range);
        return true;
    default:
        return true;
    }
}

bool playback_next(struct playback *playback, struct item *item)
{
    return trace_next(playback->reader, item) &&
           (apply(playback, item) ||
            trace_refuse(playback->reader, "a change does not fit the state before it"));
}
