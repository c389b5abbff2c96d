/* vm/linux/memory.c - the address space: brk and the mmap family.
 *
 * Files go below 2 GiB while they fit, where translated code can name their data directly. The
 * heap starts at 16 GiB and anonymous mappings at 64 GiB. Each search takes the lowest gap.
 */
#include "loader/stack.h"
#include "state/ranges.h"
#include "vm/linux/private_files.h"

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

/* MAP_SYNC, which promises durability without `msync`, is not among them. */
#define KNOWN_MAP_FLAGS                                                                            \
    (MAP_TYPE | MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN |      \
     MAP_DENYWRITE | MAP_EXECUTABLE | MAP_LOCKED | MAP_NORESERVE | MAP_POPULATE | MAP_NONBLOCK |   \
     MAP_STACK)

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
    if (shared)
        file_mappings_find(memory->files, range)->file->is_anonymous = true;
    return shared ? 0 : -ENOMEM;
}

static int64_t fill_mapping(struct call *call, const struct descriptor *file, struct range range)
{
    struct process *process = call->process;
    const uint64_t offset = call->argument[5];
    char magic[SELFMAG] = {0};
    process->memory->trusts_files = call->kernel->options.released;
    if (!file)
        return share_blank_pages(process->memory, range);
    if (call->argument[3] & MAP_SHARED)
        return host_share_file(&call->kernel->host, process->memory, range, file->host, offset);
    int64_t result = private_file_map(call, file, range, offset);
    if (!file->path || (call->argument[3] & MAP_FIXED))
        return result;
    if (!(memory_page_flags(process->memory, range.start) & PAGE_SHARED))
        memory_peek(process->memory, range.start, magic, sizeof magic);
    else if (pread(file->host, magic, sizeof magic, (off_t)offset) < 0)
        return -errno;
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
    if ((flags & MAP_TYPE) == MAP_SHARED_VALIDATE && (flags & ~(uint64_t)KNOWN_MAP_FLAGS) &&
        !call->kernel->options.released)
        return -EOPNOTSUPP;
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

static bool is_truly_shared(unsigned flags)
{
    return (flags & PAGE_SHARED) && !page_is_borrowed(flags);
}

static bool is_one_mapping(const struct memory *memory, struct range range)
{
    const bool is_shared = is_truly_shared(memory_page_flags(memory, range.start));
    for (struct range rest = range; rest.start < rest.end;
         rest.start = memory_run_end(memory, rest, PAGE_SHARED | PAGE_BORROWED))
        if (is_truly_shared(memory_page_flags(memory, rest.start)) != is_shared)
            return false;
    return memory_run_end(memory, range, PAGE_PERMISSIONS) >= range.end;
}

/* A private mapping of a file may have copied and borrowed pages. */
static bool move_private_pages(struct memory *memory, struct range from, guest_addr to)
{
    for (struct range rest = from, run; rest.start < rest.end; rest.start = run.end) {
        const struct file_mapping *mapping = file_mappings_find(memory->files, rest);
        const bool in_file = mapping && mapping->range.start <= rest.start;
        const guest_addr limit = !mapping  ? rest.end
                                 : in_file ? MIN(mapping->range.end, rest.end)
                                           : mapping->range.start;
        run = (struct range){rest.start, limit};
        run.end = memory_run_end(memory, run, PAGE_SHARED);
        const struct range target = {to + (run.start - from.start), to + (run.end - from.start)};
        if (in_file)
            file_mappings_add(memory->files, target, mapping->file,
                              file_mapping_offset(mapping, run.start));
        if (memory_page_flags(memory, run.start) & PAGE_SHARED
                ? !memory_share_again(memory, target, memory_host(memory, run.start))
                : !memory_move(memory, run, target.start))
            return false;
    }
    return true;
}

static int64_t fill_growth(struct call *call, struct range more, struct range old)
{
    const int64_t result = more.start < more.end ? private_file_extend(call, more, old.end) : 0;
    if (result < 0)
        memory_unmap(call->process->memory, more);
    return result;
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
    const bool is_shared = is_truly_shared(memory_page_flags(memory, old.start));
    const uint64_t kept = is_shared ? size : MIN(range_size(old), size);
    if (start < GUEST_FLOOR || !make_range(start, size, &target) ||
        !memory_map(memory, target, permissions))
        return -ENOMEM;
    if (fill_growth(call, (struct range){start + kept, target.end}, old) < 0 ||
        !(is_shared
              ? memory_share_again(memory, target, memory_host(memory, old.start))
              : move_private_pages(memory, (struct range){old.start, old.start + kept}, start))) {
        memory_unmap(memory, target);
        return -ENOMEM;
    }
    if (ranges_intersect(ranges_items(memory->unforked), memory->unforked->len, old))
        ranges_add(memory->unforked, target);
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
    if (result < 0 || !is_one_mapping(memory, old))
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
    if (!(flags & MREMAP_FIXED) && !is_truly_shared(page_flags) && fits && is_free(memory, more))
        return memory_map(memory, more, page_flags & PAGE_PERMISSIONS) &&
                       fill_growth(call, more, old) == 0
                   ? within_limit(call->process, old.start)
                   : -ENOMEM;
    return flags & MREMAP_MAYMOVE
               ? move_mapping(call, old, resized.end - resized.start, page_flags & PAGE_PERMISSIONS)
               : -ENOMEM;
}

/* Any other would change what a program sees, if it were followed, and is refused. */
static bool is_known_advice(int advice)
{
    return (advice >= MADV_NORMAL && advice <= MADV_DONTNEED) || advice == MADV_FREE ||
           (advice >= MADV_DONTFORK && advice <= MADV_DODUMP) ||
           (advice >= MADV_KEEPONFORK && advice <= MADV_POPULATE_WRITE);
}

static int64_t discard(struct call *call, struct range range)
{
    struct memory *memory = call->process->memory;
    const unsigned of_a_file = PAGE_FILLED | PAGE_SHARED;
    for (struct range rest = range; rest.start < rest.end;) {
        struct range run = {rest.start, memory_run_end(memory, rest, of_a_file)};
        if (!(memory_page_flags(memory, run.start) & of_a_file))
            memory_zero(memory, run);
        rest.start = run.end;
    }
    return private_file_revert(call, range);
}

/* Pages come when they are touched, so all that is left to do is to tell whether they would. */
static int64_t populate(const struct memory *memory, struct range range, unsigned access)
{
    const guest_addr end =
        range.start + memory_span(memory, range.start, range_size(range), access);
    return end == range.end ? 0 : memory_page_flags(memory, end) & access ? -EFAULT : -EINVAL;
}

int64_t sys_madvise(struct call *call)
{
    struct memory *memory = call->process->memory;
    const int advice = (int)call->argument[2];
    struct range range;
    const int64_t result = is_known_advice(advice) ? named_range(call, &range) : -EINVAL;
    if (result < 0 || range.start == range.end ||
        (call->kernel->options.released && advice != MADV_DONTNEED))
        return result;
    switch (advice) {
    case MADV_DONTNEED:
        return discard(call, range);
    case MADV_FREE:
        return file_mappings_find(memory->files, range) ? -EINVAL : 0;
    case MADV_POPULATE_READ:
    case MADV_POPULATE_WRITE:
        return populate(memory, range, advice == MADV_POPULATE_READ ? PAGE_READ : PAGE_WRITE);
    case MADV_DONTFORK:
    case MADV_DOFORK:
        (advice == MADV_DONTFORK ? ranges_add : ranges_remove)(memory->unforked, range);
        return 0;
    default:
        return 0;
    }
}

void process_drop_unforked(struct process *child, const struct process *parent)
{
    const GArray *unforked = parent->memory->unforked;
    for (guint i = 0; child->memory != parent->memory && i < unforked->len; i++)
        memory_unmap(child->memory, ranges_items(unforked)[i]);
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
