#include "vm/engine/tracking/windows.h"

#include "state/ranges.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Mirrors share this much shadow, which keeps it in the processor's cache. */
#define TOUCHED_FILE_BYTES KIB(256)

/* A worker whose view is half changed must not go on, and its loss costs only time. */
static void require(bool succeeded)
{
    if (!succeeded)
        _exit(EXIT_FAILURE);
}

bool windows_open(struct windows *windows, const struct view *view, bool exposing)
{
    uint8_t touched[TOUCHED_FILE_BYTES];
    memset(touched, SHADOW_TOUCHED, sizeof touched);
    *windows = (struct windows){view, memfd_create("ascvm-shadow", MFD_CLOEXEC), ranges_create(),
                                ranges_create()};
    return write(windows->touched_file, touched, TOUCHED_FILE_BYTES) ==
               (ssize_t)TOUCHED_FILE_BYTES &&
           (!exposing || mmap((void *)GUEST_FLOOR, GUEST_LIMIT - GUEST_FLOOR, PROT_NONE,
                              MAP_SHARED | MAP_FIXED | MAP_NORESERVE, view->memory->file,
                              GUEST_FLOOR) != MAP_FAILED);
}

void windows_expose(struct windows *windows, guest_addr address)
{
    struct range range = view_stable_range(windows->view, address);
    require(mprotect((void *)range.start, range.end - range.start, PROT_READ) == 0);
    ranges_add(windows->exposed, range);
}

static void map_over(uint8_t *host, uint64_t size, int file, uint64_t offset)
{
    int protection = file < 0 ? PROT_READ | PROT_WRITE : PROT_READ;
    int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    require(mmap(host, size, protection, sharing | MAP_FIXED | MAP_NORESERVE, file,
                 (off_t)offset) != MAP_FAILED);
}

void windows_mirror(struct windows *windows, guest_addr address)
{
    struct range range = view_stable_range(windows->view, address);
    const struct range *mirrored = ranges_items(windows->mirrored);
    size_t index = ranges_search(mirrored, windows->mirrored->len, range.start);
    if (index < windows->mirrored->len && mirrored[index].start <= range.start &&
        mirrored[index].end >= range.end)
        return;
    map_over(view_data(range.start), range.end - range.start, windows->view->memory->file,
             range.start);
    for (guest_addr at = range.start; at < range.end; at += TOUCHED_FILE_BYTES)
        map_over(view_shadow(at), MIN(range.end - at, TOUCHED_FILE_BYTES), windows->touched_file,
                 0);
    ranges_add(windows->mirrored, range);
}

static bool take(GArray *set, struct range range)
{
    bool present = ranges_intersect(ranges_items(set), set->len, range);
    ranges_remove(set, range);
    return present;
}

void windows_close(struct windows *windows, struct range range)
{
    uint64_t size = range.end - range.start;
    if (take(windows->exposed, range))
        require(mprotect((void *)range.start, size, PROT_NONE) == 0);
    if (take(windows->mirrored, range)) {
        map_over(view_data(range.start), size, -1, 0);
        map_over(view_shadow(range.start), size, -1, 0);
    }
}
