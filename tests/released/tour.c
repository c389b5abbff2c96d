/* A tour of the kernel, for recordings that are kept. It needs no C library. Every answer stays in
 * memory, so the final state hash covers it. With an argument it only computes. */
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static long answers[8192];
static long *next = answers;
static volatile int signals_taken;

static long system_call(long number, const long arguments[6])
{
    register long fourth __asm__("r10") = arguments[3];
    register long fifth __asm__("r8") = arguments[4];
    register long sixth __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth),
                       "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return *next++ = number;
}
#define CALL(name, ...) system_call(SYS_##name, (const long[6]){__VA_ARGS__})
#define AT(pointer) ((long)(pointer))

static long room(void)
{
    next += 40;
    return AT(next - 40);
}

static void report(const char name[8])
{
    uint64_t digest = 0;
    char line[26];
    for (const long *answer = answers; answer < next; answer++)
        digest = (digest ^ (uint64_t)*answer) * 0x100000001b3;
    for (int i = 0; i < 8; i++)
        line[i] = name[i];
    for (int i = 0; i < 17; i++, digest >>= 4)
        line[24 - i] = "0123456789abcdef"[digest & 15];
    line[25] = '\n';
    CALL(write, 1, AT(line), sizeof line);
}

static void files(void)
{
    const long file = CALL(open, AT("new"), O_RDWR | O_CREAT | O_TRUNC, 0644);
    CALL(write, file, AT("contents"), 8);
    CALL(fstat, file, room());
    CALL(fchown, file, CALL(getuid, 0), CALL(getgid, 0));
    CALL(ftruncate, file, 1 << 20);
    CALL(utimensat, file, 0, 0, 0);
    CALL(statx, AT_FDCWD, AT("new"), 0, 0x7ff, room());
    CALL(stat, AT("input"), room());
    CALL(stat, AT("/dev/null"), room());
    CALL(statfs, AT("."), room());
    CALL(mkdir, AT("folder"), 0755);
    CALL(rename, AT("new"), AT("folder/moved"));
    CALL(symlink, AT("/dev/stdin"), AT("link"));
    CALL(read, CALL(open, AT("link"), O_RDONLY), room(), 16);
    CALL(getdents64, CALL(open, AT("."), O_RDONLY), room(), 320);
    CALL(fcntl, file, F_SETLKW, AT(&(struct flock){.l_type = F_WRLCK}));
    CALL(fcntl, file, F_GETLK, AT(&(struct flock){.l_type = F_WRLCK}));
    CALL(fcntl, file, F_SETFL, O_ASYNC);
    CALL(fgetxattr, file, AT("user.none"), room(), 8);
    CALL(fremovexattr, file, AT("user.none"));
    CALL(syncfs, -1);
    CALL(close, file);
    report("files   ");
}

static void streams(void)
{
    int ends[2] = {0};
    struct iovec part = {(void *)room(), 4};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    CALL(fstat, 1, room());
    CALL(write, 2, AT("to errors\n"), 10);
    CALL(write, 9, AT("inherited\n"), 10);
    CALL(write, CALL(open, AT("/dev/fd/9"), O_WRONLY), AT("by name\n"), 8);
    CALL(ioctl, 0, TIOCSWINSZ, 0);
    CALL(socketpair, AF_UNIX, SOCK_DGRAM, 0, AT(ends));
    CALL(write, ends[0], AT("a long message"), 14);
    CALL(recvmsg, ends[1], AT(&message), 0);
    *next++ = message.msg_flags;
    report("streams ");
}

static void identity(char *title)
{
    *title = '-';
    CALL(read, CALL(open, AT("/proc/self/cmdline"), O_RDONLY), room(), 320);
    CALL(read, CALL(open, AT("/proc/self/status"), O_RDONLY), room(), 320);
    CALL(open, AT("/proc/self/comm"), O_WRONLY);
    CALL(setpriority, PRIO_PROCESS, 0, 5);
    CALL(getpriority, PRIO_PROCESS, 0);
    CALL(mlock, 4096, 1);
    CALL(membarrier, 0);
    CALL(getrandom, room(), 16);
    CALL(clock_gettime, 0, room());
    report("identity");
}

static void mappings(void)
{
    const long file = CALL(open, AT("input"), O_RDWR);
    char *private = (char *)CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    const uint8_t *shared = (uint8_t *)CALL(mmap, 0, 4096, PROT_READ, MAP_SHARED, file, 0);
    private[0] = 'x';
    CALL(madvise, AT(private), 4096, MADV_DONTNEED);
    private = (char *)CALL(mremap, AT(private), 4096, 8192, MREMAP_MAYMOVE);
    CALL(pwrite64, file, AT("changed"), 7, 1);
    *next++ = private[0] + 256 * private[4096];
    *next++ = shared[2];
    CALL(write, CALL(open, AT("input"), O_WRONLY | O_TRUNC), AT("cut"), 3);
    *next++ = shared[5];
    char *block = (char *)CALL(mmap, 0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CALL(mmap, 0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *block = 1;
    CALL(mremap, AT(block), 4096, 1 << 20, MREMAP_MAYMOVE);
    CALL(brk, CALL(brk, 0) + 5000);
    report("mappings");
}

static void children(char *program)
{
    volatile int *word = (int *)CALL(mmap, 0, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const long child = CALL(fork, 0);
    if (child == 0) {
        *word = 7;
        CALL(kill, CALL(getpid, 0), SIGSTOP);
        CALL(execve, AT(program), AT(((char *[]){program, "compute", 0})), 0);
    }
    CALL(wait4, child, room(), WUNTRACED, 0);
    CALL(kill, child, SIGCONT);
    CALL(waitid, P_ALL, 0, room(), WNOHANG);
    CALL(wait4, child, room(), 0, 0);
    *next++ = *word;
    report("children");
}

static void on_signal(int signal, siginfo_t *info, void *context)
{
    (void)context;
    signals_taken++;
    if (signal == SIGSEGV)
        CALL(mprotect, AT(info->si_addr), 4096, PROT_WRITE);
}

static void signals(void)
{
    extern const char restorer[];
    const long has_restorer = 0x04000000;
    const long action[] = {AT(on_signal), SA_SIGINFO | has_restorer, AT(restorer), 0};
    CALL(rt_sigaction, SIGALRM, AT(action), 0, 8);
    CALL(rt_sigaction, SIGSEGV, AT(action), 0, 8);
    *(volatile char *)CALL(mmap, 0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    CALL(setitimer, ITIMER_REAL, AT(&(struct itimerval){.it_value.tv_usec = 700}));
    for (++next; signals_taken < 2;)
        *(volatile long *)answers += 1;
    report("signals ");
}

/* The thread counts until its turn is up, while the first waits by spinning. */
static void threads(void)
{
    static volatile long count;
    static volatile int running = 1;
    long result = SYS_clone;
    register volatile int *clears __asm__("r10") = &running;
    __asm__ volatile("syscall; test %%eax, %%eax; jnz 2f;"
                     "1: incq %1; cmpq $3000000, %1; jne 1b; mov $60, %%eax; syscall; 2:"
                     : "+a"(result), "+m"(count)
                     : "D"(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                           CLONE_CHILD_CLEARTID),
                       "S"(0), "r"(clears)
                     : "rcx", "r11", "memory", "cc");
    while (count == 0) {
    }
    *next++ = count;
    CALL(futex, AT(&running), FUTEX_WAIT, 1, 0);
    report("threads ");
}

/* The default engine once chose another NaN than processors do, and lacked the denormal flag. */
static void arithmetic(void)
{
    static volatile double terms[] = {__builtin_nan("7"), -__builtin_nan("9"), 5e-324, 1};
    for (int i = 0; i < 4000; i++) {
        double sum = terms[i % 4];
        __asm__ volatile("addsd %1, %0" : "+x"(sum) : "x"(terms[(i + 1) % 4]));
        __builtin_memcpy(next + i % 4, &sum, sizeof sum);
    }
    next += 4;
    *next++ = __builtin_ia32_stmxcsr();
    report("numbers ");
}

static __attribute__((noinline)) void compute(uint64_t units, uint64_t rounds)
{
    for (uint64_t i = 0; i < units; i++) {
        uint64_t value = i;
        for (uint64_t round = 0; round < rounds; round++)
            value = (value ^ value >> 31) * 0x9e3779b97f4a7c15 + 7;
        answers[0] += (long)value;
        __asm__ volatile("" : : : "memory");
    }
    next++;
    report("computed");
}

void tour(long *stack);
void tour(long *stack)
{
    char **arguments = (char **)stack + 1;
    if (arguments[1]) {
        compute(arguments[1][0] == 'l' ? 200 : 20, arguments[1][0] == 'l' ? 30000 : 4);
    } else {
        files();
        streams();
        mappings();
        children(arguments[0]);
        signals();
        threads();
        arithmetic();
        identity(arguments[0]);
    }
    CALL(exit_group, arguments[1] ? 0 : 3);
}

__asm__(".globl _start; _start: mov %rsp, %rdi; call tour;"
        "restorer: mov $15, %eax; syscall");
