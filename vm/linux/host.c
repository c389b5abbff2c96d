#include "vm/linux/host.h"

#include "state/failure.h"
#include "vm/linux/released.h"
#include "vm/linux/unlisted.h"

#include <asm/ioctls.h>
#include <asm/termbits.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <seccomp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

/* A piece of a file, and a signal from outside, are logged as calls of these numbers. */
enum { CALL_READ_FILE = 1000, CALL_SIGNAL };
#define FILE_PIECE_BYTES MIB(1)

struct buffer {
    void *bytes;
    size_t size;
};

char *syscall_name(uint64_t number)
{
    char *name =
        number <= INT_MAX ? seccomp_syscall_resolve_num_arch(SCMP_ARCH_X86_64, (int)number) : NULL;
    return name ? name : g_strdup_printf("syscall_%" PRIu64, number);
}

char *host_descriptor_path(int descriptor, const char *rest)
{
    return g_strdup_printf("/proc/self/fd/%d%s", descriptor, rest);
}

static size_t answer_bytes(uint64_t number, uint32_t request)
{
    if (number == SYS_fcntl)
        return request == F_OFD_GETLK ? sizeof(struct flock) : 0;
    return request == TCGETS       ? sizeof(struct termios)
           : request == TIOCGWINSZ ? 4 * sizeof(uint16_t)
           : request == FIONREAD   ? sizeof(int)
                                   : 0;
}

/* Where a call puts its answer. `counted` is set if its result says how much of that it used. */
static struct buffer answer_of(uint64_t number, const uint64_t *arguments, bool *counted)
{
    *counted = true;
    switch (number) {
    case SYS_read:
    case SYS_pread64:
    case SYS_recvfrom:
    case SYS_getdents64:
        return (struct buffer){(void *)arguments[1], arguments[2]};
    case SYS_readlinkat:
        return (struct buffer){(void *)arguments[2], arguments[3]};
    case SYS_getcwd:
        return (struct buffer){(void *)arguments[0], arguments[1]};
    default:
        *counted = false;
    }
    switch (number) {
    case SYS_fstat:
        return (struct buffer){(void *)arguments[1], sizeof(struct stat)};
    case SYS_newfstatat:
        return (struct buffer){(void *)arguments[2], sizeof(struct stat)};
    case SYS_fstatfs:
        return (struct buffer){(void *)arguments[1], sizeof(struct statfs)};
    case SYS_clock_gettime:
        return (struct buffer){(void *)arguments[1], sizeof(struct timespec)};
    case SYS_getrlimit:
        return (struct buffer){(void *)arguments[1], sizeof(struct rlimit)};
    case SYS_socketpair:
        return (struct buffer){(void *)arguments[3], 2 * sizeof(int)};
    case SYS_getsockopt:
        return (struct buffer){(void *)arguments[3], sizeof(int)};
    case SYS_epoll_wait:
        return (struct buffer){(void *)arguments[1], arguments[2] * sizeof(struct epoll_event)};
    case SYS_pipe2:
        return (struct buffer){(void *)arguments[0], 2 * sizeof(int)};
    case SYS_poll:
        return (struct buffer){(void *)arguments[0], arguments[1] * sizeof(struct pollfd)};
    case SYS_ioctl:
    case SYS_fcntl:
        return (struct buffer){(void *)arguments[2], answer_bytes(number, (uint32_t)arguments[1])};
    default:
        return (struct buffer){NULL, 0};
    }
}

static int64_t ask_kernel(const struct host *host, uint64_t number, const uint64_t *arguments)
{
    if (number == SYS_getdents64 && host->unlisted)
        return list_without(host->unlisted, (int)arguments[0], (uint8_t *)arguments[1],
                            arguments[2]);
    bool waits =
        number == SYS_read || number == SYS_recvfrom || (number == SYS_poll && arguments[2] != 0);
    while (!waits || host->signal == 0) {
        long result = syscall((long)number, arguments[0], arguments[1], arguments[2], arguments[3],
                              arguments[4], arguments[5]);
        if (result != -1 || errno != EINTR || number == SYS_close)
            return result != -1 ? result : -errno;
        waits = true;
    }
    return HOST_INTERRUPTED;
}

static int64_t diverge(struct host *host, struct question_to_host asked, const char *how)
{
    g_autofree char *name = syscall_name(asked.call == CALL_READ_FILE ? SYS_mmap : asked.call);
    fail(&host->failure, STATUS_FAILED,
         "the replay stopped after %" PRIu64 " instructions, at %s: %s", asked.instruction, name,
         how);
    return -EIO;
}

/* Fills `answer`, and sets its size to what was used. */
static int64_t ask_recording(struct host *host, struct question_to_host asked,
                             struct buffer *answer, bool counted)
{
    static const char ends[] = "the recording is truncated there; copy or make it again";
    const size_t room = answer->size;
    struct answer_from_host logged;
    answer->size = 0;
    if (host->failure)
        return -EIO;
    if (!log_next(host->replay, &logged))
        return diverge(host, asked, ends);
    if (logged.question.call != asked.call || logged.question.instruction != asked.instruction) {
        g_autofree char *name = syscall_name(logged.question.call);
        g_autofree char *how =
            g_strdup_printf("it diverged from the recording, which has %s after %" PRIu64, name,
                            logged.question.instruction);
        return diverge(host, asked, how);
    }
    if (logged.question.digest != asked.digest)
        return diverge(host, asked,
                       "it diverged from the recording, which has other bytes written");
    if (logged.size > room ||
        (logged.result >= 0 && logged.size != (counted ? (uint64_t)logged.result : room)))
        return diverge(host, asked,
                       "it diverged from the recording, which has an answer of another size");
    answer->size = logged.size;
    return log_take_bytes(host->replay, &logged, answer->bytes) ? logged.result
                                                                : diverge(host, asked, ends);
}

static void note_answer(struct host *host, struct question_to_host asked, int64_t result,
                        struct buffer answer)
{
    if (host->recording)
        log_put(host->recording, asked, result, answer.bytes, answer.size);
    if (host->inputs &&
        (asked.call == SYS_read || asked.call == SYS_pread64 || asked.call == CALL_READ_FILE))
        XXH3_128bits_update(host->inputs, answer.bytes, answer.size);
}

int64_t host_call(struct host *host, uint64_t number, const uint64_t arguments[6])
{
    struct question_to_host asked = {*host->instructions, number, 0};
    bool counted = false;
    bool sends = number == SYS_write || number == SYS_pwrite64;
    struct buffer answer = answer_of(number, arguments, &counted);
    int64_t result = 0;
    if (sends && (host->recording || host->replay))
        asked.digest = XXH3_64bits((const void *)arguments[1], arguments[2]);
    if (host->replay) {
        result = ask_recording(host, asked, &answer, counted);
        if (sends && result > (int64_t)arguments[2])
            result = diverge(host, asked,
                             "it diverged from the recording, which has more bytes written");
    } else {
        result = ask_kernel(host, number, arguments);
        answer.size = result < 0 ? 0 : counted ? MIN((size_t)result, answer.size) : answer.size;
    }
    note_answer(host, asked, result, answer);
    if (host->copies && result >= 0)
        released_mirror_call(host, number, arguments, (uint64_t)result);
    return result;
}

uint64_t host_signal_due(const struct host *host)
{
    const struct answer_from_host *next = host->replay ? log_peek(host->replay) : NULL;
    return next && next->question.call == CALL_SIGNAL ? next->question.instruction : UINT64_MAX;
}

int host_take_signal(struct host *host)
{
    const struct question_to_host asked = {*host->instructions, CALL_SIGNAL, 0};
    struct buffer nothing = {NULL, 0};
    int64_t signal = !host->replay ? host->signal
                     : host_signal_due(host) <= asked.instruction
                         ? ask_recording(host, asked, &nothing, false)
                         : 0;
    if (signal <= 0 || signal >= NSIG)
        return 0;
    if (!host->replay)
        host->signal = 0;
    note_answer(host, asked, signal, nothing);
    return (int)signal;
}

/* In pieces, so that a recording cannot ask for more memory than it fills. */
static GBytes *read_recorded_file(struct host *host, int64_t *failure)
{
    const struct question_to_host asked = {*host->instructions, CALL_READ_FILE, 0};
    GString *contents = g_string_new(NULL);
    do {
        size_t size = contents->len;
        struct buffer piece = {g_string_set_size(contents, size + FILE_PIECE_BYTES)->str + size,
                               FILE_PIECE_BYTES};
        *failure = ask_recording(host, asked, &piece, true);
        g_string_truncate(contents, size + piece.size);
    } while (*failure == FILE_PIECE_BYTES);
    if (*failure >= 0)
        return g_string_free_to_bytes(contents);
    g_string_free(contents, true);
    return NULL;
}

GBytes *host_read_file(struct host *host, int file, int64_t *failure)
{
    const struct question_to_host asked = {*host->instructions, CALL_READ_FILE, 0};
    g_autoptr(GMappedFile) mapped =
        host->replay ? NULL : g_mapped_file_new_from_fd(file, false, NULL);
    *failure = -EIO;
    GBytes *contents = host->replay ? read_recorded_file(host, failure)
                       : mapped     ? g_mapped_file_get_bytes(mapped)
                                    : NULL;
    if (!contents) {
        note_answer(host, asked, *failure, (struct buffer){NULL, 0});
        return NULL;
    }
    gsize size = 0;
    const uint8_t *bytes = g_bytes_get_data(contents, &size);
    for (size_t done = 0; done <= size; done += FILE_PIECE_BYTES) {
        struct buffer piece = {(void *)(bytes + done), MIN(size - done, FILE_PIECE_BYTES)};
        note_answer(host, asked, (int64_t)piece.size, piece);
    }
    return contents;
}

int64_t host_share_file(struct host *host, struct memory *memory, struct range range, int file,
                        uint64_t offset)
{
    if (host->replay)
        file = released_shared_file(host, file, offset, range_size(range));
    return memory_share_file(memory, range, file, offset) ? 0 : -errno;
}

void host_echo(const struct host *host, int stream, const void *bytes, size_t size)
{
    int64_t part = host->replay ? 1 : 0;
    for (size_t done = 0; done < size && part > 0 && host->signal == 0; done += (size_t)part)
        part = ask_kernel(host, SYS_write,
                          (const uint64_t[6]){WORD(stream), WORD(bytes) + done, size - done});
}

void host_close(struct host *host)
{
    if (host->copies)
        g_hash_table_unref(host->copies);
    g_clear_error(&host->failure);
    XXH3_freeState(host->inputs);
}
