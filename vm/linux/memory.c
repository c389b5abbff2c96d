/* vm/linux/memory.c - the address space: brk and the mmap family.
 *
 * Files go below 2 GiB while they fit, where translated code can name their data directly. The
 * heap starts at 16 GiB and anonymous mappings at 64 GiB. Each search takes the lowest gap.
 */
#include "loader/stack.h"
#include "state/ranges.h"
#include "vm/linux/descriptors.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Round bases would put the first pages of every area in the same slots of Unicorn's TLB. */
#define LIBRARY_BASE (GIB(1) + 0xb50000)
#define HEAP_BASE (GIB(16) + 0x2a35000)
#define MAPPING_BASE (GIB(64) + 0x5aa3000)

#define LARGEST_LOW_FILE MIB(256)

static const struct range low_files = {LIBRARY_BASE, GIB(2) - MIB(1)};
static const struct range anywhere = {MAPPING_BASE, STACK_FLOOR};

static bool is_free(const struct memory *memory, struct range range)
{
    return !ranges_intersect(ranges_items(memory->mapped), memory->mapped->len, range);
}

static bool is_mapped(const struct memory *memory, struct range range)
{
    return memory_span(memory, range.start, range.end - range.start, PAGE_MAPPED) ==
           range.end - range.start;
}

guest_addr process_find_room(const struct process *process, uint64_t size, bool from_file)
{
    guest_addr low = from_file && size <= LARGEST_LOW_FILE
                         ? memory_first_gap(process->memory, low_files, size)
                         : 0;
    return low ? low : memory_first_gap(process->memory, anywhere, size);
}

void process_place_heap(struct process *process, guest_addr program_end)
{
    guest_addr start = MAX(HEAP_BASE, program_end);
    process->space->heap = (struct range){start, start};
}

bool process_grow_stack(struct process *process, uint64_t size, unsigned permissions)
{
    struct range more = {STACK_TOP - ARGUMENT_AREA_BYTES -
                             page_floor(MIN(size, LARGEST_STACK_BYTES)),
                         process->space->stack.start};
    if (more.start >= more.end)
        return true;
    if (!is_free(process->memory, more) || !memory_map(process->memory, more, permissions))
        return false;
    process->space->stack.start = more.start;
    return true;
}

static int64_t within_limit(struct process *process, guest_addr result)
{
    kernel_check_memory(process->kernel);
    return (int64_t)result;
}

/* False unless the pages lie where a guest can have memory. */
static bool make_range(guest_addr start, uint64_t size, struct range *range)
{
    *range = (struct range){start, start + page_ceiling(size)};
    return start < GUEST_LIMIT && size < GUEST_LIMIT && range->end <= STACK_TOP;
}

int64_t sys_brk(struct call *call)
{
    struct process *process = call->process;
    guest_addr wish = call->argument[0];
    struct range change = {page_ceiling(process->space->heap.end), page_ceiling(wish)};

    if (wish < process->space->heap.start || wish > anywhere.end ||
        (change.start < change.end && (!is_free(process->memory, change) ||
                                       !process_may_map(process, change.end - change.start) ||
                                       !memory_map(process->memory, change, PAGE_WRITE))))
        return (int64_t)process->space->heap.end;
    if (change.end < change.start)
        memory_unmap(process->memory, (struct range){change.end, change.start});
    process->space->heap.end = wish;
    return within_limit(process, wish);
}

/* A private mapping is a copy, made now, so that nothing outside can change it. */
static int64_t copy_file(struct call *call, const struct descriptor *file, struct range range,
                         uint64_t offset)
{
    uint8_t buffer[KIB(64)];
    for (guest_addr at = range.start; at < range.end;) {
        int64_t size = HOST(call->kernel, pread64, WORD(file->host), WORD(buffer),
                            MIN(sizeof buffer, range.end - at), offset + (at - range.start));
        if (size <= 0)
            return size;
        if (!memory_fill(call->process->memory, at, buffer, (size_t)size))
            return -ENOMEM;
        at += (uint64_t)size;
    }
    return 0;
}

/* 1 for a file to map, 0 for /dev/zero, or minus an errno. */
static int64_t check_mappable(struct call *call, const struct descriptor *file,
                              bool shared_and_writable)
{
    const dev_t zero_device = 0x105;
    struct stat status;
    if (!file || HOST(call->kernel, fstat, WORD(file->host), WORD(&status)) < 0)
        return -EBADF;
    int64_t mode = HOST(call->kernel, fcntl, WORD(file->host), F_GETFL) & O_ACCMODE;
    if (mode == O_WRONLY || (shared_and_writable && mode != O_RDWR))
        return -EACCES;
    if (S_ISCHR(status.st_mode) && status.st_rdev == zero_device)
        return 0;
    return S_ISREG(status.st_mode) ? 1 : -ENODEV;
}

static int64_t choose_place(const struct call *call, bool from_file, struct range *range)
{
    struct memory *memory = call->process->memory;
    guest_addr hint = call->argument[0];
    uint64_t size = call->argument[1];
    uint64_t flags = call->argument[3];
    bool usable = make_range(page_floor(hint), size, range) && hint >= GUEST_FLOOR;

    if (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) {
        if (hint % PAGE_BYTES != 0)
            return -EINVAL;
        if (!usable)
            return hint < GUEST_FLOOR ? -EPERM : -ENOMEM;
        return (flags & MAP_FIXED_NOREPLACE) && !is_free(memory, *range) ? -EEXIST : 0;
    }
    if (usable && is_free(memory, *range))
        return 0;
    if (size >= GUEST_LIMIT)
        return -ENOMEM;
    guest_addr start = flags & MAP_32BIT
                           ? memory_first_gap(memory, low_files, page_ceiling(size))
                           : process_find_room(call->process, page_ceiling(size), from_file);
    return start != 0 && make_range(start, size, range) ? 0 : -ENOMEM;
}

/* Shared memory without a file gets one, so that a child can map the same pages. */
static int64_t share_blank_pages(struct memory *memory, struct range range)
{
    int file = memfd_create("ascvm-shared", MFD_CLOEXEC);
    bool shared = file >= 0 && ftruncate(file, (off_t)(range.end - range.start)) == 0 &&
                  memory_share_file(memory, range, file, 0);
    close(file);
    return shared ? 0 : -ENOMEM;
}

static int64_t fill_mapping(struct call *call, const struct descriptor *file, struct range range)
{
    struct process *process = call->process;
    const uint64_t offset = call->argument[5];
    char magic[SELFMAG] = {0};
    if (!file)
        return share_blank_pages(process->memory, range);
    if (call->argument[3] & MAP_SHARED)
        return host_share_file(&call->kernel->host, process->memory, range, file->host, offset);
    int64_t result = copy_file(call, file, range, offset);
    if (!file->path || (call->argument[3] & MAP_FIXED))
        return result;
    memory_peek(process->memory, range.start, magic, sizeof magic);
    if (memcmp(magic, ELFMAG, SELFMAG) == 0)
        symbols_add_mapping(process->space->symbols, file->path, range, offset);
    return result;
}

int64_t sys_mmap(struct call *call)
{
    struct process *process = call->process;
    unsigned permissions = call->argument[2] & PAGE_PERMISSIONS;
    uint64_t flags = call->argument[3];
    uint64_t offset = call->argument[5];
    const struct descriptor *file = descriptor_at(process, call->argument[4]);
    bool shared = flags & MAP_SHARED;
    struct range range;

    if (call->argument[1] == 0 || offset % PAGE_BYTES != 0 || !(flags & (MAP_SHARED | MAP_PRIVATE)))
        return -EINVAL;
    int64_t from_file = flags & MAP_ANONYMOUS
                            ? 0
                            : check_mappable(call, file, shared && (permissions & PAGE_WRITE));
    int64_t result = from_file < 0 ? from_file : choose_place(call, from_file, &range);
    if (result < 0)
        return result;
    if ((is_free(process->memory, range) && !process_may_map(process, range.end - range.start)) ||
        !memory_map(process->memory, range, permissions))
        return -ENOMEM;
    kernel_check_memory(call->kernel);
    if (call->kernel->end.how == STILL_RUNNING && (shared || from_file))
        result = fill_mapping(call, from_file ? file : NULL, range);
    if (result < 0)
        memory_unmap(process->memory, range);
    return result < 0 ? result : (int64_t)range.start;
}

int64_t sys_munmap(struct call *call)
{
    guest_addr start = call->argument[0];
    uint64_t size = call->argument[1];
    if (start % PAGE_BYTES != 0 || size == 0 || size > BIT(47) || start > BIT(47))
        return -EINVAL;
    memory_unmap(call->process->memory, (struct range){start, start + page_ceiling(size)});
    return 0;
}

/* The mapped pages that the first two arguments name. */
static int64_t named_range(const struct call *call, struct range *range)
{
    if (call->argument[0] % PAGE_BYTES != 0)
        return -EINVAL;
    return make_range(call->argument[0], call->argument[1], range) &&
                   is_mapped(call->process->memory, *range)
               ? 0
               : -ENOMEM;
}

int64_t sys_mprotect(struct call *call)
{
    struct range range;
    int64_t result = named_range(call, &range);
    if (result < 0 || range.start == range.end)
        return result;
    if (call->argument[2] & ~(uint64_t)(PAGE_PERMISSIONS | PROT_GROWSDOWN))
        return -EINVAL;
    if ((call->argument[2] & PROT_GROWSDOWN) &&
        range_holds(call->process->space->stack, range.start))
        range.start = call->process->space->stack.start;
    return memory_protect(call->process->memory, range, call->argument[2] & PAGE_PERMISSIONS)
               ? 0
               : -errno;
}

static int64_t move_mapping(struct call *call, struct range old, uint64_t size,
                            unsigned permissions)
{
    struct memory *memory = call->process->memory;
    struct range target;
    guest_addr start = call->argument[4];
    if (!(call->argument[3] & MREMAP_FIXED)) {
        /* With room to double, so that a block that keeps growing is seldom copied. */
        start = memory_first_gap(memory, anywhere, 2 * size);
        start = start ? start : memory_first_gap(memory, anywhere, size);
    } else if (start % PAGE_BYTES != 0 ||
               ranges_overlap(old, (struct range){start, start + size})) {
        return -EINVAL;
    }
    if (start < GUEST_FLOOR || !make_range(start, size, &target) ||
        !memory_map(memory, target, permissions) ||
        !(memory_page_flags(memory, old.start) & PAGE_SHARED
              ? memory_share_again(memory, target, memory_host(memory, old.start))
              : memory_move(memory, (struct range){old.start, MIN(old.end, old.start + size)},
                            start)))
        return -ENOMEM;
    memory_unmap(memory, old);
    return within_limit(call->process, start);
}

int64_t sys_mremap(struct call *call)
{
    struct memory *memory = call->process->memory;
    uint64_t flags = call->argument[3];
    struct range old;
    struct range resized;
    int64_t result = named_range(call, &old);

    if (result == -EINVAL || call->argument[1] == 0 || call->argument[2] == 0 ||
        flags > (MREMAP_MAYMOVE | MREMAP_FIXED) || flags == MREMAP_FIXED)
        return -EINVAL;
    if (result < 0 || memory_run_end(memory, old, PAGE_PERMISSIONS | PAGE_SHARED) < old.end)
        return -EFAULT;
    if (call->argument[2] >= GUEST_LIMIT)
        return -ENOMEM;
    unsigned page_flags = memory_page_flags(memory, old.start);
    bool fits = make_range(old.start, call->argument[2], &resized);
    struct range more = {old.end, resized.end};
    if (!(flags & MREMAP_FIXED) && resized.end <= old.end) {
        memory_unmap(memory, (struct range){resized.end, old.end});
        return (int64_t)old.start;
    }
    if (more.start < more.end && !process_may_map(call->process, more.end - more.start))
        return -ENOMEM;
    if (!(flags & MREMAP_FIXED) && !(page_flags & PAGE_SHARED) && fits && is_free(memory, more))
        return memory_map(memory, more, page_flags & PAGE_PERMISSIONS)
                   ? within_limit(call->process, old.start)
                   : -ENOMEM;
    return flags & MREMAP_MAYMOVE
               ? move_mapping(call, old, resized.end - resized.start, page_flags & PAGE_PERMISSIONS)
               : -ENOMEM;
}

/* Advice that would change what a program sees, if it were followed, is refused. */
static bool is_only_a_hint(int advice)
{
    return (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) || advice == MADV_FREE ||
           (advice >= MADV_DONTFORK && advice <= MADV_DODUMP) ||
           (advice >= MADV_KEEPONFORK && advice <= MADV_POPULATE_WRITE);
}

int64_t sys_madvise(struct call *call)
{
    struct memory *memory = call->process->memory;
    const int advice = (int)call->argument[2];
    const unsigned of_a_file = PAGE_FILLED | PAGE_SHARED;
    struct range rest;
    int64_t result =
        advice == MADV_DONTNEED || is_only_a_hint(advice) ? named_range(call, &rest) : -EINVAL;
    while (result == 0 && advice == MADV_DONTNEED && rest.start < rest.end) {
        /* Pages of a file would come back from the file, so they are left as they are. */
        struct range run = {rest.start, memory_run_end(memory, rest, of_a_file)};
        if (!(memory_page_flags(memory, run.start) & of_a_file))
            memory_zero(memory, run);
        rest.start = run.end;
    }
    return result;
}

int64_t sys_msync(struct call *call)
{
    struct range range;
    int64_t result = named_range(call, &range);
    return result < 0
               ? result
               : HOST(call->kernel, msync, WORD(memory_host(call->process->memory, range.start)),
                      range.end - range.start, call->argument[2]);
}

/* Every page counts as resident. */
int64_t sys_mincore(struct call *call)
{
    struct range range;
    int64_t result = named_range(call, &range);
    const uint64_t pages = result < 0 ? 0 : (range.end - range.start) >> PAGE_BITS;
    uint8_t *answers = memory_writable(call->process->memory, call->argument[2], pages);
    if (answers)
        memset(answers, 1, pages);
    return answers ? result : -EFAULT;
}
