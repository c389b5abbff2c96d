#include "vm/linux/private_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t copy_file(struct call *call, int host, struct range range, uint64_t offset)
{
    uint8_t buffer[KIB(64)];
    for (guest_addr at = range.start; at < range.end;) {
        int64_t size = HOST(call->kernel, pread64, WORD(host), WORD(buffer),
                            MIN(sizeof buffer, range.end - at), offset + (at - range.start));
        if (size <= 0)
            return size;
        if (!memory_fill(call->process->memory, at, buffer, (size_t)size))
            return -ENOMEM;
        at += (uint64_t)size;
    }
    return 0;
}

/* The pages are blank, and alike. */
static bool borrow(struct memory *memory, int host, struct range range, uint64_t offset)
{
    const unsigned permissions = memory_page_flags(memory, range.start) & PAGE_PERMISSIONS;
    return memory_protect(memory, range, PAGE_READ) &&
           memory_share_file(memory, range, host, offset) &&
           memory_protect(memory, range, permissions | PAGE_BORROWED);
}

static int64_t show_open_file(struct call *call, int host, const struct file_mapping *mapping)
{
    const struct range range = mapping->range;
    struct stat status;
    if (fstat(host, &status) != 0)
        return -errno;
    const uint64_t size = (uint64_t)status.st_size - MIN((uint64_t)status.st_size, mapping->offset);
    const guest_addr border = mapping->file->may_change ? range.start
                              : range_size(range) > page_ceiling(size)
                                  ? range.start + page_floor(size)
                                  : range.end;
    if (border < range.end &&
        !borrow(call->process->memory, host, (struct range){border, range.end},
                file_mapping_offset(mapping, border)))
        return -ENOMEM;
    return copy_file(call, host, (struct range){range.start, border}, mapping->offset);
}

static int64_t show_contents(struct memory *memory, const struct file_mapping *mapping)
{
    gsize size = 0;
    const uint8_t *bytes = g_bytes_get_data(mapping->file->contents, &size);
    return mapping->offset >= size ||
                   memory_fill(memory, mapping->range.start, bytes + mapping->offset,
                               MIN(size - mapping->offset, range_size(mapping->range)))
               ? 0
               : -ENOMEM;
}

/* `mapping` is the caller's own, and so is a reference to its file, which this takes. */
static int64_t show(struct call *call, int host, struct file_mapping mapping)
{
    struct memory *memory = call->process->memory;
    const int64_t result = mapping.file->contents ? show_contents(memory, &mapping)
                           : host < 0             ? -ENOMEM
                                                  : show_open_file(call, host, &mapping);
    file_mappings_add(memory->files, mapping.range, mapping.file, mapping.offset);
    mapped_file_release(mapping.file);
    return result;
}

/* The guest's own descriptors come first. */
static int duplicate_if_spare(int host)
{
    struct rlimit limit;
    const int duplicate = fcntl(host, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (duplicate < 0 ||
        (getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)duplicate < limit.rlim_cur / 2))
        return duplicate;
    close(duplicate);
    return -1;
}

static bool is_open_for_writing(const struct kernel *kernel, struct file_id id)
{
    for (guint i = 0; i < kernel->processes->len; i++) {
        const GPtrArray *descriptors = ((struct process *)kernel->processes->pdata[i])->descriptors;
        for (guint number = 0; number < descriptors->len; number++) {
            const struct descriptor *other = descriptors->pdata[number];
            if (other && file_id_equal(&other->file, &id) &&
                (fcntl(other->host, F_GETFL) & O_ACCMODE) != O_RDONLY)
                return true;
        }
    }
    return false;
}

static struct mapped_file *file_behind(const struct call *call, const struct descriptor *descriptor,
                                       struct range range)
{
    const struct memory *memory = call->process->memory;
    struct mapped_file file = {.device = descriptor->file.device,
                               .inode = descriptor->file.inode,
                               .is_private = true,
                               .may_change = is_open_for_writing(call->kernel, descriptor->file)};
    /* The segments of a library lie side by side, and need only one descriptor. */
    const struct file_mapping *below =
        file_mappings_find(memory->files, page_range(range.start - PAGE_BYTES));
    if (below && below->file->is_private && is_same_file(below->file, &file) &&
        below->file->may_change == file.may_change)
        return g_rc_box_acquire(below->file);
    file.descriptor = duplicate_if_spare(descriptor->host);
    return mapped_file_create(file);
}

int64_t private_file_map(struct call *call, const struct descriptor *descriptor, struct range range,
                         uint64_t offset)
{
    if (call->kernel->options.released)
        return copy_file(call, descriptor->host, range, offset);
    struct mapped_file *file = file_behind(call, descriptor, range);
    return show(call, descriptor->host,
                (struct file_mapping){.range = range, .offset = offset, .file = file});
}

/* What `mapping` shows, or would show, in `range`, with a reference for the caller. */
static struct file_mapping part_of(const struct file_mapping *mapping, struct range range)
{
    return (struct file_mapping){.range = range,
                                 .offset = file_mapping_offset(mapping, range.start),
                                 .file = g_rc_box_acquire(mapping->file)};
}

int64_t private_file_extend(struct call *call, struct range more, guest_addr old_end)
{
    const struct file_mapping *last =
        file_mappings_find(call->process->memory->files, page_range(old_end - PAGE_BYTES));
    if (!last || !last->file->is_private || call->kernel->options.released)
        return 0;
    struct file_mapping part = part_of(last, (struct range){old_end, old_end});
    part.range = more;
    return show(call, part.file->descriptor, part);
}

int64_t private_file_revert(struct call *call, struct range range)
{
    struct memory *memory = call->process->memory;
    int64_t result = 0;
    for (const struct file_mapping *mapping = NULL;
         result == 0 && range.start < range.end && !call->kernel->options.released &&
         (mapping = file_mappings_find(memory->files, range));) {
        struct range run = range_overlap(range, mapping->range);
        range.start = run.end = memory_run_end(memory, run, PAGE_PERMISSIONS);
        if (!mapping->file->is_private)
            continue;
        const struct file_mapping part = part_of(mapping, run);
        const bool can_reread = part.file->contents || part.file->descriptor >= 0;
        if (can_reread && memory_renew(memory, run)) {
            result = show(call, part.file->descriptor, part);
        } else {
            mapped_file_release(part.file);
            result = -EAGAIN;
        }
    }
    return result;
}

static bool equals_file(const struct memory *memory, const struct file_mapping *mapping,
                        guest_addr page)
{
    uint8_t copy[PAGE_BYTES];
    uint8_t original[PAGE_BYTES] = {0};
    memory_peek(memory, page, copy, sizeof copy);
    return pread(mapping->file->descriptor, original, sizeof original,
                 (off_t)file_mapping_offset(mapping, page)) >= 0 &&
           memcmp(copy, original, sizeof copy) == 0;
}

static bool follow(struct memory *memory, const struct file_mapping *mapping, bool is_emptied)
{
    bool done = true;
    for (struct range rest = mapping->range; done && rest.start < rest.end;) {
        const guest_addr end = memory_run_end(memory, rest, PAGE_PERMISSIONS | PAGE_SHARED);
        const bool is_copied = !(memory_page_flags(memory, rest.start) & PAGE_SHARED);
        struct range clean = {rest.start, rest.start};
        while (is_copied && clean.end < end &&
               (is_emptied || equals_file(memory, mapping, clean.end)))
            clean.end += PAGE_BYTES;
        const uint64_t offset = file_mapping_offset(mapping, clean.start);
        if (clean.start < clean.end) {
            done = memory_renew(memory, clean) &&
                   borrow(memory, mapping->file->descriptor, clean, offset);
            file_mappings_add(memory->files, clean, mapping->file, offset);
        }
        rest.start = is_copied ? MIN(clean.end + PAGE_BYTES, end) : end;
    }
    return done;
}

void private_files_follow(struct kernel *kernel, struct file_id id, bool is_emptied)
{
    const struct mapped_file changing = {.device = id.device, .inode = id.inode};
    for (guint i = 0; i < kernel->processes->len && !kernel->options.released; i++) {
        struct memory *memory = ((struct process *)kernel->processes->pdata[i])->memory;
        struct range rest = {0, GUEST_LIMIT};
        for (const struct file_mapping *mapping = NULL;
             memory && (mapping = file_mappings_find(memory->files, rest));) {
            rest.start = mapping->range.end;
            if (mapping->file->descriptor < 0 || !is_same_file(mapping->file, &changing))
                continue;
            const struct file_mapping whole = part_of(mapping, mapping->range);
            whole.file->may_change = true;
            if (!follow(memory, &whole, is_emptied))
                kernel->end.how = ENDED_BY_HOST_MEMORY;
            mapped_file_release(whole.file);
        }
    }
}
