/* state/threads.h - threads that work beside the main run. */
#ifndef ASCVM_STATE_THREADS_H
#define ASCVM_STATE_THREADS_H

#include <glib.h>
#include <signal.h>

/* A new thread inherits the mask, so between these two one can be made that takes no signals. They
 * keep going to the main run. */
static inline sigset_t signals_block(void)
{
    sigset_t all;
    sigset_t old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    return old;
}

static inline void signals_restore(sigset_t old)
{
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

static inline GThread *thread_start(const char *name, GThreadFunc run, gpointer context)
{
    const sigset_t old = signals_block();
    GThread *thread = g_thread_new(name, run, context);
    signals_restore(old);
    return thread;
}

#endif
