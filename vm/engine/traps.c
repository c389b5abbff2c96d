/* vm/engine/traps.c - the host's fault signals, while guest code runs on the host processor. */
#include "vm/engine/backend.h"

#include <sys/mman.h>

enum { SIGNAL_STACK_BYTES = 256 * 1024 };

/* A signal handler has no other way to find its engine. */
static struct engine *volatile current_engine;

/* A shared file that another process has cut short just now. The access may be anywhere, even in
 * ascvm's own code, so it is allowed to finish on a blank page and the guest's process ends before
 * its next call. */
static bool absorb_bus_error(struct engine *engine, uintptr_t host_address)
{
    const struct memory *memory = engine->state->memory;
    guest_addr address = host_address - memory->base;
    if (!(memory_page_flags(memory, address) & PAGE_SHARED) ||
        mmap(memory_host(memory, page_floor(address)), PAGE_BYTES, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        return false;
    engine->bus_error = address;
    engine_interrupt(engine);
    return true;
}

static bool handle(struct engine *engine, int signal, const siginfo_t *info, ucontext_t *context)
{
    uintptr_t address = (uintptr_t)info->si_addr;
    if (!engine->tracker && signal == SIGSEGV &&
        memory_thaw_on_fault(engine->state->memory, address))
        return true;
    if (signal == SIGBUS && engine->state->memory->trusts_files && !engine->tracker)
        return absorb_bus_error(engine, address);
    engine->trap_code = info->si_code;
    return thunks_catch(engine->stepper.thunks, signal, context) ||
           (engine->backend->catch_signal &&
            engine->backend->catch_signal(engine->self, info, context)) ||
           (!engine->tracker && signal == SIGBUS && absorb_bus_error(engine, address));
}

/* A native worker's fs does not point at thread-local storage here, so nothing on the way to its
 * `catch_signal` may use any. */
static void on_trap(int signal, siginfo_t *info, void *context)
{
    bool sent_by_a_process = info->si_code <= 0;
    if (!sent_by_a_process && (memory_catch_probe(context) ||
                               (current_engine && handle(current_engine, signal, info, context))))
        return;
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (sent_by_a_process)
        (void)raise(signal);
}

void traps_route_to(struct engine *engine)
{
    static uint8_t stack[SIGNAL_STACK_BYTES];
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

    if (!current_engine) {
        struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigset_t set;
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
        sigemptyset(&set);
        for (size_t i = 0; i < G_N_ELEMENTS(signals); i++) {
            sigaction(signals[i], &action, NULL);
            sigaddset(&set, signals[i]);
        }
        sigprocmask(SIG_UNBLOCK, &set, NULL);
    }
    current_engine = engine;
}

void traps_forget(const struct engine *engine)
{
    if (current_engine == engine)
        current_engine = NULL;
}
