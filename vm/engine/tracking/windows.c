#include "vm/engine/tracking/windows.h"

#include "state/ranges.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Mirrors share this much shadow, which keeps it in the processor's cache. */
#define TOUCHED_FILE_BYTES KIB(256)

bool windows_prepare(struct windows *windows, struct view *view)
{
    uint8_t touched[TOUCHED_FILE_BYTES];
    memset(touched, SHADOW_TOUCHED, sizeof touched);
    *windows = (struct windows){view, memfd_create("ascvm-shadow", MFD_CLOEXEC), ranges_create()};
    return write(windows->touched_file, touched, TOUCHED_FILE_BYTES) == (ssize_t)TOUCHED_FILE_BYTES;
}

static void map_over(uint8_t *host, uint64_t size, int file, uint64_t offset)
{
    int protection = file < 0 ? PROT_READ | PROT_WRITE : PROT_READ;
    int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    view_require(mmap(host, size, protection, sharing | MAP_FIXED | MAP_NORESERVE, file,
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
    view_admit(windows->view, address);
    map_over(windows->view->data + range.start, range.end - range.start,
             windows->view->memory->file, range.start);
    for (guest_addr at = range.start; at < range.end; at += TOUCHED_FILE_BYTES)
        map_over(windows->view->shadow + at, MIN(range.end - at, TOUCHED_FILE_BYTES),
                 windows->touched_file, 0);
    ranges_add(windows->mirrored, range);
}

/* Only what was mirrored is mapped again: the rest may lie in windows that are not accessible. */
void windows_close(struct windows *windows, struct range range)
{
    const struct range *mirrored = ranges_items(windows->mirrored);
    for (size_t i = ranges_search(mirrored, windows->mirrored->len, range.start);
         i < windows->mirrored->len && mirrored[i].start < range.end; i++) {
        const struct range part = range_overlap(range, mirrored[i]);
        map_over(windows->view->data + part.start, range_size(part), -1, 0);
        map_over(windows->view->shadow + part.start, range_size(part), -1, 0);
    }
    ranges_remove(windows->mirrored, range);
}
