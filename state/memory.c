#include "state/memory.h"

#include "state/failure.h"
#include "state/mapped_files.h"
#include "state/placement.h"
#include "state/ranges.h"
#include "state/shared_pages.h"
#include "state/sparse.h"
#include "state/stability.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LARGEST_COPY MIB(16)

static void release(struct memory *memory)
{
    if (memory->pages)
        munmap((void *)memory->pages, GUEST_PAGES);
    if (memory->log)
        munmap(memory->log, sizeof *memory->log);
    close(memory->file);
    g_array_unref(memory->mapped);
    g_array_unref(memory->files);
    g_array_unref(memory->unforked);
    g_hash_table_unref(memory->shared_code);
    g_free(memory);
}

struct memory *memory_create(bool at_own_addresses, GError **error)
{
    const int read_write = PROT_READ | PROT_WRITE;
    struct memory *memory = g_new0(struct memory, 1);
    memory->file = memfd_create("ascvm-guest", MFD_CLOEXEC);
    memory->pages = host_reserve(0, GUEST_PAGES, read_write, MAP_SHARED);
    memory->log = host_reserve(0, sizeof *memory->log, read_write, MAP_SHARED);
    memory->mapped = ranges_create();
    memory->files = file_mappings_create();
    memory->unforked = ranges_create();
    memory->shared_code = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    memory->created_at = g_get_monotonic_time();
    if (memory->pages && memory->log && memory->file >= 0 &&
        ftruncate(memory->file, GUEST_LIMIT) == 0 && settle(memory, at_own_addresses))
        return memory;
    fail(error, STATUS_FAILED,
         "cannot reserve the guest's address space: %s; lift `ulimit -v` and `ulimit -f`",
         g_strerror(errno));
    release(memory);
    return NULL;
}

void memory_destroy(struct memory *memory)
{
    vacate(memory);
    release(memory);
}

static void announce_remap(const struct memory *memory, enum remapping how, struct range range,
                           unsigned flags)
{
    if (memory->observer)
        memory->observer->will_remap(memory->observer->context, how, range, flags);
}

static void announce_fill(const struct memory *memory, struct range range)
{
    if (memory->observer)
        memory->observer->was_filled(memory->observer->context, range);
}

static void announce_access(const struct memory_observer *observer, guest_addr address,
                            uint64_t size, bool writing)
{
    void (*tell)(void *, guest_addr, uint64_t) =
        writing ? observer->will_write : observer->was_read;
    if (observer->will_access)
        observer->will_access(observer->context, (struct range){address, address + size}, writing);
    for (uint64_t part = 0; tell && size > 0; size -= part, address += part) {
        uint64_t offset = address % LINE_BYTES;
        part = MIN(size, LINE_BYTES - offset);
        tell(observer->context, address - offset, low_bits(part) << offset);
    }
}

/* Frozen pages give way, so that speculation has no part in whether a change succeeds. */
static bool make_room(struct memory *memory)
{
    if (has_spare_mappings(memory, HOST_DIFFERENCES))
        return true;
    memory_thaw_data(memory);
    const bool has_room = has_spare_mappings(memory, GUEST_DIFFERENCES);
    errno = ENOMEM;
    return has_room;
}

/* The pages agree on being shared, and then on being borrowed. */
static bool protect_run(struct memory *memory, struct range run, unsigned permissions)
{
    const unsigned before = memory_page_flags(memory, run.start);
    /* x86 has no write-only pages. */
    unsigned flags = PAGE_MAPPED | (permissions & PAGE_PERMISSIONS) |
                     (permissions & PAGE_PERMISSIONS ? PAGE_READ : 0);
    if (before & PAGE_SHARED) {
        flags |= PAGE_SHARED | ((before | permissions) & PAGE_BORROWED);
        release_shared_code(memory, run);
    }
    /* An observer may still have to read the pages, and must not hear of a change that fails. */
    if ((flags & PAGE_READ) && !protect_host(memory, run, flags))
        return false;
    announce_remap(memory, REMAP_PROTECT, run, flags);
    if (!(flags & PAGE_READ) && !protect_host(memory, run, flags))
        return false;
    edit_flags(memory, run, PAGE_FILLED, flags);
    log_change(memory, run, true);
    return true;
}

static guest_addr sharing_end(const struct memory *memory, struct range range)
{
    const bool is_shared = memory_page_flags(memory, range.start) & PAGE_SHARED;
    return memory_run_end(memory, range, PAGE_SHARED | (is_shared ? PAGE_BORROWED : 0));
}

bool memory_protect(struct memory *memory, struct range range, unsigned permissions)
{
    bool done = make_room(memory);
    for (struct range run = {0, range.start}; done && run.end < range.end;) {
        run = (struct range){run.end, sharing_end(memory, (struct range){run.end, range.end})};
        done = protect_run(memory, run, permissions);
    }
    return done;
}

static void punch_hole(const struct memory *memory, struct range range)
{
    fallocate(memory->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range.start,
              (off_t)range_size(range));
}

static void drop_pages(struct memory *memory, struct range range)
{
    const struct range *mapped = ranges_items(memory->mapped);
    size_t count = memory->mapped->len;
    const bool freed = ranges_intersect(mapped, count, range);
    release_shared_code(memory, range);
    for (size_t i = ranges_search(mapped, count, range.start);
         i < count && mapped[i].start < range.end; i++) {
        struct range part = range_overlap(range, mapped[i]);
        announce_remap(memory, REMAP_UNMAP, part, 0);
        if (edit_flags(memory, part, 0, 0) & PAGE_SHARED)
            attach(memory, part, PROT_NONE, memory->file, part.start);
        protect_host(memory, part, 0);
        log_change(memory, part, true);
        punch_hole(memory, part);
        memory->mapped_bytes -= range_size(part);
    }
    ranges_remove(memory->mapped, range);
    size_t next = ranges_search(ranges_items(memory->mapped), memory->mapped->len, range.start);
    guest_addr gap = next > 0 ? ranges_items(memory->mapped)[next - 1].end : 0;
    for (size_t size_class = 0; freed && size_class < GAP_CLASSES; size_class++)
        memory->gapless[size_class].end = MIN(memory->gapless[size_class].end, gap);
}

void memory_unmap(struct memory *memory, struct range range)
{
    drop_pages(memory, range);
    file_mappings_remove(memory->files, range);
    ranges_remove(memory->unforked, range);
}

static bool add_pages(struct memory *memory, struct range range, unsigned permissions)
{
    if (!memory_protect(memory, range, permissions))
        return false;
    ranges_add(memory->mapped, range);
    memory->mapped_bytes += range_size(range);
    return true;
}

bool memory_map(struct memory *memory, struct range range, unsigned permissions)
{
    memory_unmap(memory, range);
    return add_pages(memory, range, permissions);
}

bool memory_renew(struct memory *memory, struct range range)
{
    const unsigned permissions = memory_page_flags(memory, range.start) & PAGE_PERMISSIONS;
    drop_pages(memory, range);
    return add_pages(memory, range, permissions);
}

guest_addr memory_first_gap(struct memory *memory, struct range area, uint64_t size)
{
    const struct range *mapped = ranges_items(memory->mapped);
    const unsigned size_class = g_bit_storage(size) - 1;
    struct range *gapless = &memory->gapless[size_class];
    if (gapless->start != area.start || gapless->end < area.start)
        *gapless = (struct range){area.start, area.start};
    guest_addr start = gapless->end;
    for (size_t i = ranges_search(mapped, memory->mapped->len, start);
         i < memory->mapped->len && mapped[i].start < start + size; start = mapped[i++].end)
        if (start == gapless->end && mapped[i].start < start + BIT(size_class))
            gapless->end = mapped[i].end;
    return start + size <= area.end ? start : 0;
}

static void note_sharing(struct memory *memory, struct range range, unsigned flags,
                         struct mapped_file *file, uint64_t offset)
{
    flags |= memory_page_flags(memory, range.start) & (PAGE_PERMISSIONS | PAGE_MAPPED);
    announce_remap(memory, REMAP_PROTECT, range, flags);
    edit_flags(memory, range, 0, flags);
    log_change(memory, range, true);
    file_mappings_add(memory->files, range, file, offset);
    release_shared_code(memory, range);
}

bool memory_share_file(struct memory *memory, struct range range, int file, uint64_t offset)
{
    const unsigned flags = memory_page_flags(memory, range.start);
    struct stat status;
    if (fstat(file, &status) != 0)
        return false;
    struct mapped_file *identity = mapped_file_create(
        (struct mapped_file){.device = status.st_dev, .inode = status.st_ino, .descriptor = -1});
    note_sharing(memory, range, PAGE_SHARED, identity, offset);
    mapped_file_release(identity);
    if (!attach(memory, range, memory->sealed ? PROT_NONE : (int)(flags & (PAGE_READ | PAGE_WRITE)),
                file, offset))
        return false;
    if (memory->observer && memory->observer->was_shared)
        memory->observer->was_shared(memory->observer->context, range, file, offset);
    return true;
}

void memory_zero(struct memory *memory, struct range range)
{
    announce_remap(memory, REMAP_ZERO, range, 0);
    punch_hole(memory, range);
    log_change(memory, range, true);
}

bool memory_fill(struct memory *memory, guest_addr address, const void *bytes, size_t size)
{
    size_t done = 0;
    for (ssize_t part = 1; done < size && part > 0; done += (size_t)MAX(part, 0))
        part =
            pwrite(memory->file, (const char *)bytes + done, size - done, (off_t)(address + done));
    struct range pages = {page_floor(address), page_ceiling(address + size)};
    edit_flags(memory, pages, UINT8_MAX, PAGE_FILLED);
    log_change(memory, pages, true);
    announce_fill(memory, (struct range){address, address + size});
    return done == size;
}

void memory_peek(const struct memory *memory, guest_addr address, void *bytes, size_t size)
{
    if (TEMP_FAILURE_RETRY(pread(memory->file, bytes, size, (off_t)address)) != (ssize_t)size)
        g_error("cannot read the guest's memory");
}

bool bytes_are_zero(const uint8_t *bytes, size_t size)
{
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

bool memory_next_data(const struct memory *memory, struct range within, struct range *data)
{
    off_t start = lseek(memory->file, (off_t)within.start, SEEK_DATA);
    if (start < 0 || (guest_addr)start >= within.end)
        return false;
    guest_addr end = (guest_addr)lseek(memory->file, start, SEEK_HOLE);
    *data = (struct range){(guest_addr)start, MIN(end, within.end)};
    return true;
}

/* With a length of 0, mremap maps the same pages once more. */
static bool share_from(struct memory *memory, struct range range, const struct memory *original,
                       guest_addr address)
{
    const struct file_mapping *mapping = file_mappings_find(original->files, page_range(address));
    note_sharing(memory, range,
                 memory_page_flags(original, address) & (PAGE_SHARED | PAGE_BORROWED),
                 mapping->file, file_mapping_offset(mapping, address));
    return mremap(memory_host(original, address), 0, range_size(range),
                  MREMAP_MAYMOVE | MREMAP_FIXED, place_of(memory, range.start)) != MAP_FAILED &&
           protect_host(memory, range, memory_page_flags(memory, range.start));
}

bool memory_share_again(struct memory *memory, struct range range, const uint8_t *host)
{
    const guest_addr original = (uintptr_t)host - memory->base;
    if (!share_from(memory, range, memory, original))
        return false;
    if (memory->observer && memory->observer->was_shared_again)
        memory->observer->was_shared_again(memory->observer->context, range, original);
    return true;
}

struct memory *memory_copy(const struct memory *original)
{
    struct memory *memory = memory_create(false, NULL);
    if (!memory)
        return NULL;
    bool copied = true;
    memory->trusts_files = original->trusts_files;
    seal_memory(memory);
    for (struct range run = {0, 0}; copied && next_run(original, &run, GUEST_DIFFERENCES);) {
        unsigned flags = memory_page_flags(original, run.start);
        copied = memory_map(memory, run, flags & PAGE_PERMISSIONS) &&
                 (!(flags & PAGE_SHARED) || share_from(memory, run, original, run.start));
        for (guest_addr page = run.start; page < run.end; page += PAGE_BYTES)
            memory->pages[page >> PAGE_BITS] |= memory_page_flags(original, page) & PAGE_FILLED;
    }
    for (guint i = 0; copied && i < original->files->len; i++) {
        const struct file_mapping *mapping = file_mappings_item(original->files, i);
        file_mappings_add(memory->files, mapping->range, mapping->file, mapping->offset);
    }
    struct range data;
    for (struct range rest = {0, GUEST_LIMIT}; copied && memory_next_data(original, rest, &data);
         rest.start = data.end)
        for (off_t from = (off_t)data.start, to = from; copied && (guest_addr)from < data.end;)
            copied = copy_file_range(original->file, &from, memory->file, &to,
                                     data.end - (guest_addr)from, 0) > 0;
    if (copied) /* shared pages came with their access */
        seal_memory(memory);
    else
        memory_destroy(memory);
    return copied ? memory : NULL;
}

bool memory_move(struct memory *memory, struct range from, guest_addr to)
{
    const struct range target_range = {to, to + range_size(from)};
    struct range data;
    if (memory->observer && memory->observer->will_move)
        memory->observer->will_move(memory->observer->context, from, to);
    announce_remap(memory, REMAP_ZERO, from, 0);
    for (struct range rest = from; memory_next_data(memory, rest, &data); rest.start = data.end) {
        /* Piece by piece, so that a large block is never held twice. */
        while (data.start < data.end) {
            off_t source = (off_t)data.start;
            off_t target = (off_t)(to + (data.start - from.start));
            if (copy_file_range(memory->file, &source, memory->file, &target,
                                MIN(range_size(data), MIB(4)), 0) <= 0)
                return false;
            punch_hole(memory, (struct range){data.start, (guest_addr)source});
            data.start = (guest_addr)source;
        }
    }
    log_change(memory, from, true);
    log_change(memory, target_range, true);
    announce_fill(memory, target_range);
    return true;
}

guest_addr memory_run_end(const struct memory *memory, struct range range, unsigned mask)
{
    const unsigned flags = memory_page_flags(memory, range.start) & mask;
    const uint64_t each_byte = UINT64_MAX / UINT8_MAX;
    const uint64_t stride = sizeof each_byte * PAGE_BYTES;
    guest_addr end = page_floor(range.start) + PAGE_BYTES;
    for (uint64_t eight = 0; end + stride <= MIN(range.end, GUEST_LIMIT); end += stride) {
        memcpy(&eight, (const uint8_t *)memory->pages + (end >> PAGE_BITS), sizeof eight);
        if ((eight & mask * each_byte) != flags * each_byte)
            break;
    }
    while (end < range.end && (memory_page_flags(memory, end) & mask) == flags)
        end += PAGE_BYTES;
    return end;
}

bool memory_next_mapping(const struct memory *memory, struct range *run)
{
    size_t index = ranges_search(ranges_items(memory->mapped), memory->mapped->len, run->end);
    if (index == memory->mapped->len)
        return false;
    *run =
        range_overlap(ranges_items(memory->mapped)[index], (struct range){run->end, GUEST_LIMIT});
    run->end = memory_run_end(memory, *run, PAGE_PERMISSIONS | PAGE_SHARED);
    return true;
}

uint64_t memory_span(const struct memory *memory, guest_addr address, uint64_t size, unsigned flags)
{
    uint64_t span = 0;
    for (; span < size; span += bytes_in_page(address + span, size - span)) {
        const unsigned found = memory_page_flags(memory, address + span);
        if ((found & flags) != flags ||
            (G_UNLIKELY(found & PAGE_SHARED) && (flags & (PAGE_READ | PAGE_WRITE)) &&
             !is_present(memory, address + span)))
            break;
    }
    return span;
}

unsigned memory_next_access(struct memory *memory, struct range *run, guest_addr limit)
{
    const unsigned flags = memory_page_flags(memory, run->end);
    *run = (struct range){run->end, memory_run_end(memory, (struct range){run->end, limit},
                                                   UINT8_MAX & ~(unsigned)PAGE_FROZEN)};
    if ((flags & PAGE_SHARED) && (flags & PAGE_READ)) {
        const guest_addr end = memory_present_end(memory, *run);
        const bool is_absent = end == run->start;
        run->end =
            is_absent ? MIN(run->end, file_mappings_find(memory->files, *run)->range.end) : end;
        if (is_absent)
            return 0;
    }
    return flags &
           ((flags & PAGE_CODE) || page_is_borrowed(flags) ? PAGE_READ : PAGE_READ | PAGE_WRITE);
}

static bool copy_borrowed(struct memory *memory, struct range run)
{
    g_autofree void *bytes = g_memdup2(memory_host(memory, run.start), range_size(run));
    return memory_renew(memory, run) && memory_fill(memory, run.start, bytes, range_size(run));
}

/* Each copy splits a mapping. Where there are many, it takes the pages after it along. */
static bool copy_for_writer(struct memory *memory, struct range range)
{
    for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES) {
        if (!page_is_borrowed(memory_page_flags(memory, page)))
            continue;
        const guest_addr end = has_many_mappings(memory, 1, GUEST_DIFFERENCES)
                                   ? page + LARGEST_COPY
                                   : MIN(page_ceiling(range.end), page + LARGEST_COPY);
        const struct range run = {page, memory_present_end(memory, (struct range){page, end})};
        if (run.end == page || !copy_borrowed(memory, run))
            return false;
    }
    return true;
}

const uint8_t *memory_readable(const struct memory *memory, guest_addr address, uint64_t size)
{
    if (size == 0)
        return memory_host(memory, GUEST_FLOOR);
    if (memory_span(memory, address, size, PAGE_READ) != size)
        return NULL;
    if (memory->observer)
        announce_access(memory->observer, address, size, false);
    return memory_host(memory, address);
}

uint8_t *memory_writable(struct memory *memory, guest_addr address, uint64_t size)
{
    if (size == 0)
        return memory_host(memory, GUEST_FLOOR);
    const struct range pages = {page_floor(address), address + size};
    if (memory_span(memory, address, size, PAGE_WRITE) != size || !copy_for_writer(memory, pages))
        return NULL;
    thaw_for_writer(memory, pages);
    if (memory->observer)
        announce_access(memory->observer, address, size, true);
    return memory_host(memory, address);
}

bool memory_read(const struct memory *memory, guest_addr address, void *bytes, size_t size)
{
    const uint8_t *source = memory_readable(memory, address, size);
    if (source)
        memcpy(bytes, source, size);
    return source != NULL;
}

bool memory_write(struct memory *memory, guest_addr address, const void *bytes, size_t size)
{
    const bool was_sealed = memory->sealed;
    uint8_t *target = memory_writable(memory, address, size);
    if (target)
        memcpy(target, bytes, size);
    if (was_sealed)
        seal_memory(memory);
    return target != NULL;
}
