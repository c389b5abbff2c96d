#include "vm/linux/descriptors.h"

#include "vm/linux/dates.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct descriptor *descriptor_at(const struct process *process, uint64_t number)
{
    return (uint32_t)number < process->descriptors->len
               ? process->descriptors->pdata[(uint32_t)number]
               : NULL;
}

static int64_t drop(struct kernel *kernel, struct descriptor *descriptor)
{
    if (--descriptor->users > 0)
        return 0;
    const int64_t result = HOST(kernel, close, WORD(descriptor->host));
    if (descriptor->listing)
        g_ptr_array_unref(descriptor->listing);
    g_free(descriptor->path);
    g_free(descriptor);
    return result;
}

int64_t descriptor_release(struct process *process, guint number)
{
    struct descriptor *descriptor = descriptor_at(process, number);
    if (!descriptor)
        return -EBADF;
    process->descriptors->pdata[number] = NULL;
    process_drop_locks(process, descriptor);
    kernel_wake(process->kernel, WAIT_STREAM);
    return drop(process->kernel, descriptor);
}

static enum source source_of(struct kernel *kernel, int host, const struct stat *status)
{
    struct termios settings;
    if (S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode))
        return SOURCE_PIPE;
    if (!S_ISCHR(status->st_mode))
        return SOURCE_FILE;
    if (status->st_rdev == makedev(1, 8) || status->st_rdev == makedev(1, 9))
        return SOURCE_RANDOM;
    return HOST(kernel, ioctl, WORD(host), TCGETS, WORD(&settings)) == 0 ? SOURCE_TERMINAL
                                                                         : SOURCE_FILE;
}

static struct descriptor describe(struct kernel *kernel, int host)
{
    struct stat status = {0};
    HOST(kernel, fstat, WORD(host), WORD(&status));
    return (struct descriptor){.host = host,
                               .users = 1,
                               .source = source_of(kernel, host, &status),
                               .file = file_id_of(&status),
                               .is_regular = S_ISREG(status.st_mode)};
}

static void put(struct process *process, guint number, struct descriptor *descriptor,
                bool close_on_exec)
{
    if (number >= process->descriptors->len) {
        g_ptr_array_set_size(process->descriptors, (gint)number + 1);
        g_byte_array_set_size(process->closes_on_exec, number + 1);
    }
    process->descriptors->pdata[number] = descriptor;
    process->closes_on_exec->data[number] = close_on_exec;
}

/* Takes over what the descriptor holds, and uses the lowest free number from `lowest` on. */
static int64_t install(struct process *process, struct descriptor contents, uint32_t lowest,
                       bool close_on_exec)
{
    struct descriptor *descriptor = g_memdup2(&contents, sizeof contents);
    uint32_t number = lowest;
    descriptor->users = 1;
    while (descriptor_at(process, number))
        number++;
    if (number >= process->limits[RLIMIT_NOFILE][0]) {
        drop(process->kernel, descriptor);
        return -EMFILE;
    }
    put(process, number, descriptor, close_on_exec);
    return number;
}

int64_t descriptor_adopt(struct process *process, int64_t host, bool close_on_exec)
{
    return host < 0 ? host
                    : install(process, describe(process->kernel, (int)host), 0, close_on_exec);
}

int64_t descriptor_adopt_own(struct process *process, int64_t host, bool close_on_exec)
{
    const struct descriptor adopted = {.host = (int)host, .source = SOURCE_GUEST};
    return host < 0 ? host : install(process, adopted, 0, close_on_exec);
}

static int64_t duplicate(struct process *process, const struct descriptor *original,
                         uint32_t lowest, bool close_on_exec)
{
    struct descriptor copy = *original;
    copy.host = (int)HOST(process->kernel, fcntl, WORD(original->host), F_DUPFD_CLOEXEC, 3);
    if (copy.host < 0)
        return copy.host;
    copy.path = g_strdup(original->path);
    if (copy.listing)
        g_ptr_array_ref(copy.listing);
    return install(process, copy, lowest, close_on_exec);
}

/* ascvm's own are all close-on-exec, and an inherited one cannot be. */
static void take_inherited(struct process *process)
{
    g_autoptr(GDir) open_ones = g_dir_open("/proc/self/fd", 0, NULL);
    for (const char *name = NULL; open_ones && (name = g_dir_read_name(open_ones));) {
        const int number = (int)g_ascii_strtoll(name, NULL, 10);
        if (number <= STDERR_FILENO || number >= MAX_DESCRIPTORS || fcntl(number, F_GETFD) != 0)
            continue;
        struct descriptor inherited = describe(process->kernel, number);
        for (int stream = STDERR_FILENO; stream >= STDOUT_FILENO; stream--) {
            const struct descriptor *standard = descriptor_at(process, WORD(stream));
            if (standard && file_id_equal(&standard->file, &inherited.file))
                inherited.output_stream = stream;
        }
        put(process, (guint)number, g_memdup2(&inherited, sizeof inherited), false);
    }
}

/* Whoever made these for the run gave them a date that no rerun has. */
static void date_outputs(const struct process *process)
{
    dates_advance(process->kernel->dates);
    for (guint number = 0; number < process->descriptors->len; number++) {
        const struct descriptor *given = descriptor_at(process, number);
        if (given && given->is_regular && (fcntl(given->host, F_GETFL) & O_ACCMODE) != O_RDONLY)
            dates_note(process->kernel->dates, given->file, DATED_STREAM);
    }
}

void descriptors_open(struct process *process)
{
    struct kernel *kernel = process->kernel;
    struct rlimit limit;
    /* ascvm's own files must not use up the guest's allowance. */
    if (HOST(kernel, getrlimit, RLIMIT_NOFILE, WORD(&limit)) == 0) {
        limit.rlim_cur = limit.rlim_max;
        HOST(kernel, setrlimit, RLIMIT_NOFILE, WORD(&limit));
    }
    for (int stream = 0; stream < 3; stream++) {
        struct descriptor own = describe(kernel, stream);
        own.output_stream = stream;
        if (!kernel->options.closed_streams[stream])
            duplicate(process, &own, (uint32_t)stream, false);
    }
    if (kernel->options.released)
        return;
    take_inherited(process);
    date_outputs(process);
}

void descriptors_inherit(struct process *child, const struct process *parent)
{
    for (guint number = 0; number < parent->descriptors->len; number++) {
        struct descriptor *descriptor = descriptor_at(parent, number);
        if (descriptor) {
            descriptor->users++;
            put(child, number, descriptor, parent->closes_on_exec->data[number]);
        }
    }
}

void descriptors_close(struct process *process, bool for_exec)
{
    for (guint number = 0; number < process->descriptors->len; number++)
        if (!for_exec || process->closes_on_exec->data[number])
            descriptor_release(process, number);
}

int64_t sys_close(struct call *call)
{
    return descriptor_release(call->process, (guint)call->argument[0]);
}

int64_t sys_close_range(struct call *call)
{
    const uint64_t only_on_exec = 4;
    struct process *process = call->process;
    for (guint number = (guint)call->argument[0];
         number <= (guint)call->argument[1] && number < process->descriptors->len; number++) {
        if (!(call->argument[2] & only_on_exec))
            descriptor_release(process, number);
        else
            process->closes_on_exec->data[number] = true;
    }
    return 0;
}

int64_t sys_dup(struct call *call)
{
    const struct descriptor *original = descriptor_at(call->process, call->argument[0]);
    uint32_t number = (uint32_t)call->argument[1];
    if (!original || (call->number != SYS_dup && number >= call->process->limits[RLIMIT_NOFILE][0]))
        return -EBADF;
    if (call->number == SYS_dup)
        return duplicate(call->process, original, 0, false);
    if (number == (uint32_t)call->argument[0])
        return call->number == SYS_dup2 ? (int64_t)number : -EINVAL;
    descriptor_release(call->process, number);
    return duplicate(call->process, original, number,
                     call->number == SYS_dup3 && (call->argument[2] & O_CLOEXEC));
}

/* Passes on a request whose third argument points to a structure of a known size. */
static int64_t exchange(struct call *call, int host, size_t size, bool answers)
{
    guest_addr address = call->argument[2];
    struct memory *memory = call->process->memory;
    const uint8_t *bytes =
        answers ? memory_writable(memory, address, size) : memory_readable(memory, address, size);
    if (!bytes)
        return -EFAULT;
    return HOST(call->kernel, ioctl, WORD(host), call->argument[1], WORD(bytes));
}

int64_t sys_fcntl(struct call *call)
{
    struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    int request = (int)call->argument[1];
    uint64_t value = call->argument[2];
    if (!descriptor)
        return -EBADF;
    switch (request) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        if ((uint32_t)value >= call->process->limits[RLIMIT_NOFILE][0])
            return -EINVAL;
        return duplicate(call->process, descriptor, (uint32_t)value, request == F_DUPFD_CLOEXEC);
    case F_GETFD:
        return call->process->closes_on_exec->data[(uint32_t)call->argument[0]];
    case F_SETFD:
        call->process->closes_on_exec->data[(uint32_t)call->argument[0]] = value & FD_CLOEXEC;
        return 0;
    case F_SETFL:
        return value & O_ASYNC ? -EINVAL
                               : HOST(call->kernel, fcntl, WORD(descriptor->host), F_SETFL, value);
    case F_GETFL:
    case F_ADD_SEALS:
    case F_GET_SEALS:
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
        return HOST(call->kernel, fcntl, WORD(descriptor->host), WORD(request), value);
    case F_GETLK:
    case F_OFD_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return lock_records(call, descriptor, request);
    default:
        return -EINVAL;
    }
}

int64_t sys_ioctl(struct call *call)
{
    struct descriptor *descriptor = descriptor_at(call->process, call->argument[0]);
    uint32_t request = (uint32_t)call->argument[1];
    int *foreground = &call->kernel->foreground_group;
    const int group = *foreground != 0 ? *foreground : call->process->group;
    if (!descriptor)
        return -EBADF;
    switch (request) {
    case FIOCLEX:
    case FIONCLEX:
        call->process->closes_on_exec->data[(uint32_t)call->argument[0]] = request == FIOCLEX;
        return 0;
    case TCGETS:
    case TCSETS:
    case TCSETSW:
    case TCSETSF:
        return exchange(call, descriptor->host, sizeof(struct termios), request == TCGETS);
    case TCGETS2:
    case TCSETS2:
    case TCSETSW2:
    case TCSETSF2:
        return exchange(call, descriptor->host, sizeof(struct termios2), request == TCGETS2);
    case TCSBRK:
    case TCSBRKP:
    case TCXONC:
    case TCFLSH:
        return HOST(call->kernel, ioctl, WORD(descriptor->host), request, call->argument[2]);
    case TIOCGWINSZ:
    case TIOCSWINSZ:
        return exchange(call, descriptor->host, sizeof(struct winsize), request == TIOCGWINSZ);
    case FIONREAD:
    case FIONBIO:
        call->kernel->depends_on_timing |= descriptor_is_outside(descriptor);
        return exchange(call, descriptor->host, sizeof(int), request == FIONREAD);
    case TIOCSPGRP:
        return descriptor->source == SOURCE_TERMINAL
                   ? copy_in(call, call->argument[2], foreground, sizeof *foreground)
                   : -ENOTTY;
    case TIOCGPGRP:
        return descriptor->source == SOURCE_TERMINAL
                   ? copy_out(call, call->argument[2], &group, sizeof group)
                   : -ENOTTY;
    default:
        return -ENOTTY;
    }
}
