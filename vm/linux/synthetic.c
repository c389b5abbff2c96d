#include "vm/linux/synthetic.h"

#include "state/ranges.h"
#include "vm/linux/descriptors.h"

#include <inttypes.h>
#include <string.h>
#include <sys/sysmacros.h>

/* One id, as the real, effective, saved and file system one. */
static void list_ids(const char *label, uint32_t id, GString *text)
{
    g_string_append_printf(text, "%1$s:\t%2$u\t%2$u\t%2$u\t%2$u\n", label, id);
}

static void list_mappings(const struct process *process, GString *text)
{
    for (struct range run = {0, 0}; memory_next_mapping(process->memory, &run);) {
        unsigned flags = memory_page_flags(process->memory, run.start);
        g_string_append_printf(text, "%08" PRIx64 "-%08" PRIx64 " %c%c%c%c 00000000 00:00 0 %s\n",
                               run.start, run.end, flags & PAGE_READ ? 'r' : '-',
                               flags & PAGE_WRITE ? 'w' : '-', flags & PAGE_EXECUTE ? 'x' : '-',
                               (flags & PAGE_SHARED) && !page_is_borrowed(flags) ? 's' : 'p',
                               range_holds(process->space->stack, run.start)  ? "[stack]"
                               : range_holds(process->space->heap, run.start) ? "[heap]"
                                                                              : "");
    }
}

static void list_strings(char *const *strings, GString *text)
{
    for (; *strings; strings++)
        g_string_append_len(text, *strings, (gssize)strlen(*strings) + 1);
}

/* A program may write a title over its arguments, which then runs on to its first zero byte. */
static void list_arguments(const struct space *space, GString *text)
{
    const struct memory *memory = space->state.memory;
    const guest_addr start = space->argument_text;
    list_strings(space->arguments, text);
    const size_t size = text->len;
    const size_t readable = memory_span(memory, start, MAX(size, PAGE_BYTES), PAGE_READ);
    if (size == 0 || readable < size)
        return;
    memory_peek(memory, start, g_string_set_size(text, readable)->str, readable);
    g_string_truncate(text, text->str[size - 1] == '\0' ? size : strlen(text->str) + 1);
}

/* The host's, without its numbers, sources and options, which differ from boot to boot. */
static void list_mounts(struct kernel *kernel, GString *text)
{
    enum { DEVICE = 2, POINT = 4, OPTIONS = 5, FIELDS = 7 };
    g_autofree char *table = NULL;
    if (kernel->options.released ||
        !g_file_get_contents("/proc/self/mountinfo", &table, NULL, NULL)) {
        g_string_assign(text, "1 1 0:1 / / rw - ext4 root rw\n");
        return;
    }
    g_auto(GStrv) lines = g_strsplit(table, "\n", 0);
    for (guint i = 0; lines[i]; i++) {
        g_auto(GStrv) fields = g_strsplit(lines[i], " ", FIELDS);
        const char *type = strstr(lines[i], " - ");
        char *colon = NULL;
        if (!type || g_strv_length(fields) < FIELDS)
            continue;
        type += strlen(" - ");
        const unsigned kind = (unsigned)g_ascii_strtoull(fields[DEVICE], &colon, 10);
        const dev_t device = makedev(kind, (unsigned)g_ascii_strtoull(colon + 1, NULL, 10));
        g_string_append_printf(text, "%u 1 0:%u / %s %.2s - %.*s none rw\n", i + 2,
                               minor(device_number(kernel, device)), fields[POINT], fields[OPTIONS],
                               (int)strcspn(type, " "), type);
    }
}

static char state_letter(const struct task *task)
{
    return (char)(task->process->is_stopped ? 'T' : task->is_blocked ? 'S' : 'R');
}

static void write_status(const struct task *task, int parent, GString *text)
{
    const struct process *process = task->process;
    const char state = state_letter(task);
    const uint64_t kilobytes = process->memory->mapped_bytes >> 10;
    g_string_printf(text, "Name:\t%s\nState:\t%c (%s)\nTgid:\t%d\nPid:\t%d\nPPid:\t%d\n",
                    task->name, state,
                    state == 'T'   ? "stopped"
                    : state == 'S' ? "sleeping"
                                   : "running",
                    process->id, task->id, parent);
    list_ids("Uid", process->kernel->user, text);
    list_ids("Gid", process->kernel->group, text);
    g_string_append_printf(text, "VmSize:\t%" PRIu64 " kB\nVmRSS:\t%" PRIu64 " kB\nThreads:\t%u\n",
                           kilobytes, kilobytes, process->tasks->len);
}

static bool write_process_file(const struct task *task, const char *name, GString *text)
{
    const struct process *process = task->process;
    const int parent = process->parent ? process->parent->id : GUEST_PARENT_PID;
    const uint64_t bytes = process->memory->mapped_bytes;
    const uint64_t pages = bytes >> PAGE_BITS;
    if (strcmp(name, "maps") == 0)
        list_mappings(process, text);
    else if (strcmp(name, "cmdline") == 0)
        list_arguments(process->space, text);
    else if (strcmp(name, "environ") == 0)
        list_strings(process->space->environment, text);
    else if (strcmp(name, "comm") == 0)
        g_string_printf(text, "%s\n", task->name);
    else if (strcmp(name, "mountinfo") == 0)
        list_mounts(process->kernel, text);
    else if (strcmp(name, "statm") == 0)
        g_string_printf(text, "%" PRIu64 " %" PRIu64 " 0 0 0 0 0\n", pages, pages);
    else if (strcmp(name, "stat") == 0)
        g_string_printf(text,
                        "%d (%s) %c %d %d %d 0 -1 0 0 0 0 0 %" PRIu64 " 0 0 0 20 0 %u 0 0 %" PRIu64
                        " %" PRIu64 " 0 0 0 %" PRIu64 "\n",
                        task->id, task->name, state_letter(task), parent, process->group,
                        process->session, process->instructions / TICK, process->tasks->len, bytes,
                        pages, process->space->stack.end);
    else if (strcmp(name, "status") == 0)
        write_status(task, parent, text);
    else
        return false;
    return true;
}

static bool write_machine_file(struct kernel *kernel, const char *path, GString *text)
{
    const uint64_t kilobytes = GUEST_RAM_BYTES >> 10;
    if (strcmp(path, "/proc/cpuinfo") == 0)
        g_string_assign(
            text,
            "processor\t: 0\nmodel name\t: ascvm virtual processor\ncpu MHz\t\t: 1000.000\n\n");
    else if (strcmp(path, "/proc/meminfo") == 0)
        g_string_printf(text,
                        "MemTotal: %" PRIu64 " kB\nMemFree: %" PRIu64 " kB\nMemAvailable: %" PRIu64
                        " kB\n",
                        kilobytes, kilobytes, kilobytes);
    else if (strcmp(path, "/proc/uptime") == 0)
        g_string_printf(text, "%" PRIu64 ".00 0.00\n", kernel_nanoseconds(kernel) / SECOND);
    else if (strcmp(path, "/proc/loadavg") == 0)
        g_string_printf(text, "0.00 0.00 0.00 1/%u %d\n", kernel->task_count, kernel->last_id);
    else if (strcmp(path, "/proc/stat") == 0)
        g_string_printf(text,
                        "cpu  %1$" PRIu64 " 0 0 0 0 0 0 0 0 0\ncpu0 %1$" PRIu64
                        " 0 0 0 0 0 0 0 0 0\nbtime %2$" PRId64 "\n",
                        kernel->instructions / TICK, GUEST_START_SECONDS);
    else if (strcmp(path, "/sys/devices/system/cpu/online") == 0 ||
             strcmp(path, "/sys/devices/system/cpu/possible") == 0 ||
             strcmp(path, "/sys/devices/system/cpu/present") == 0)
        g_string_assign(text, "0\n");
    else
        return false;
    return true;
}

GString *synthetic_file(const struct task *task, const char *path)
{
    GString *text = g_string_new(NULL);
    if (g_str_has_prefix(path, OWN_DIRECTORY)
            ? write_process_file(task, path + strlen(OWN_DIRECTORY), text)
            : write_machine_file(task->process->kernel, path, text))
        return text;
    g_string_free(text, true);
    return NULL;
}

static void add_number(GStrvBuilder *names, int number)
{
    char text[16];
    g_snprintf(text, sizeof text, "%d", number);
    g_strv_builder_add(names, text);
}

static bool is_directory(const char *path, const char *name)
{
    return g_str_has_prefix(path, name) &&
           (!path[strlen(name)] || strcmp(path + strlen(name), "/") == 0);
}

char **synthetic_directory(const struct process *process, const char *path)
{
    const GPtrArray *processes = process->kernel->processes;
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    if (is_directory(path, "/proc")) {
        for (guint i = 0; i < processes->len; i++)
            if (((struct process *)processes->pdata[i])->space)
                add_number(names, ((struct process *)processes->pdata[i])->id);
        g_strv_builder_add_many(names, "cpuinfo", "loadavg", "meminfo", "self", "stat",
                                "thread-self", "uptime", NULL);
    } else if (is_directory(path, "/proc/self")) {
        g_strv_builder_add_many(names, "cmdline", "comm", "cwd", "environ", "exe", "fd", "maps",
                                "mountinfo", "stat", "statm", "status", "task", NULL);
    } else if (is_directory(path, OWN_DIRECTORY "task")) {
        for (guint i = 0; i < process->tasks->len; i++)
            add_number(names, ((struct task *)process->tasks->pdata[i])->id);
    } else if (is_directory(path, OWN_DIRECTORY "fd") || is_directory(path, "/dev/fd")) {
        for (guint i = 0; i < process->descriptors->len; i++)
            if (descriptor_at(process, i))
                add_number(names, (int)i);
    } else {
        return NULL;
    }
    return g_strv_builder_end(names);
}
