#include "vm/speculate/workers/worker.h"

#include "vm/speculate/clock.h"
#include "vm/speculate/follower.h"
#include "vm/speculate/workers/sandbox.h"

#include <emmintrin.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

bool mailbox_wait(_Atomic uint32_t *word, uint32_t old, uint64_t spin_nanoseconds,
                  uint64_t timeout_nanoseconds)
{
    uint64_t start = host_nanoseconds();
    while (*word == old) {
        uint64_t waited = host_nanoseconds() - start;
        if (waited >= timeout_nanoseconds)
            return false;
        if (waited < spin_nanoseconds) {
            _mm_pause();
            continue;
        }
        uint64_t left = timeout_nanoseconds - waited;
        struct timespec timeout = {(time_t)(left / SECONDS(1)), (long)(left % SECONDS(1))};
        syscall(SYS_futex, word, FUTEX_WAIT, old, &timeout);
    }
    return true;
}

void mailbox_post(_Atomic uint32_t *word, uint32_t value)
{
    *word = value;
    syscall(SYS_futex, word, FUTEX_WAKE, 1);
}

/* Leaves the worker with one descriptor, for reading guest memory, and nothing of the main run's
 * that it can write. */
static void give_up_access(struct memory *memory)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", memory->file);
    int read_only = open(path, O_RDONLY | O_CLOEXEC);
    dup2(read_only >= 0 ? read_only : memory->file, STDIN_FILENO);
    memory->file = STDIN_FILENO;
    closefrom(STDOUT_FILENO);
    mprotect((void *)memory->pages, GUEST_PAGES, PROT_READ);
    mprotect(memory->log, sizeof *memory->log, PROT_READ);
}

_Noreturn void worker_main(struct mailbox *mailbox, struct memory *memory,
                           struct engine_config config, pid_t parent, uint64_t spin_nanoseconds)
{
    struct state state = {.memory = memory};
    struct entry *entry = (struct entry *)mailbox->entry;
    struct follower *follower = NULL;

    if (!sandbox_bind_to(parent, SIG_DFL))
        _exit(EXIT_FAILURE);
    give_up_access(memory);
    mailbox_post(&mailbox->has_closed_files, true);
    memory->observer = NULL;
    config.tracked = true;
    struct engine *engine = engine_create(&state, config, NULL);
    if (!engine || !sandbox_enter(NULL, 0))
        _exit(EXIT_FAILURE);

    for (;;) {
        if (!mailbox_wait(&mailbox->submitted, mailbox->finished, spin_nanoseconds, SECONDS(3600)))
            continue;
        uint64_t start = host_nanoseconds();
        mailbox->started = mailbox->submitted;
        if (mailbox->job.kind == JOB_FOLLOW && !follower)
            follower = follower_create(engine);
        mailbox->result =
            follower ? follower_run(follower, &mailbox->job, &state, entry, sizeof mailbox->entry)
                     : job_run(&mailbox->job, engine, &state, &mailbox->request, entry,
                               sizeof mailbox->entry);
        mailbox->result.finished_at = host_nanoseconds();
        mailbox->result.nanoseconds = mailbox->result.finished_at - start;
        mailbox_post(&mailbox->finished, mailbox->started);
    }
}
