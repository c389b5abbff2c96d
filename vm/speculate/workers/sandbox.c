#include "vm/speculate/workers/sandbox.h"

#include <errno.h>
#include <glib.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

bool sandbox_bind_to(pid_t parent, void (*disposition)(int))
{
    static const int meant_for_main[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (size_t i = 0; i < G_N_ELEMENTS(meant_for_main); i++)
        sigaction(meant_for_main[i], &(struct sigaction){.sa_handler = disposition}, NULL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    return getppid() == parent;
}

static bool allow(scmp_filter_ctx filter, const int *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (seccomp_rule_add(filter, SCMP_ACT_ALLOW, numbers[i], 0) != 0)
            return false;
    return true;
}

bool sandbox_enter(const int *others, size_t other_count)
{
    static const int needed[] = {
        SYS_futex,        SYS_pread64,         SYS_mmap,           SYS_mprotect,
        SYS_madvise,      SYS_munmap,          SYS_mremap,         SYS_brk,
        SYS_rt_sigreturn, SYS_rt_sigaction,    SYS_rt_sigprocmask, SYS_clock_gettime,
        SYS_gettimeofday, SYS_restart_syscall, SYS_exit_group};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    const bool loaded = filter && allow(filter, needed, G_N_ELEMENTS(needed)) &&
                        allow(filter, others, other_count) && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return loaded;
}
