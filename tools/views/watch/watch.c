/* tools/views/watch/watch.c - --watch, as the run sees it: it sends frames to the viewer.
 *
 * A guest behaves differently if its output is not a terminal. So those standard streams that are
 * the viewer's terminal become a pseudo-terminal with the same settings, and no pipe.
 */
#include "state/failure.h"
#include "tools/views/view.h"
#include "tools/views/watch/director.h"
#include "tools/views/watch/terminal.h"
#include "tools/views/watch/viewer.h"
#include "tools/views/wording.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <pty.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STREAMS = 3 };

struct watch {
    const struct vm_options *options;
    const struct kernel *kernel;
    struct viewer_files files; /* each is -1 if it is not open */
    int frames;                /* this end */
    int guest_terminal;
    int originals[STREAMS]; /* of the streams that were replaced */
    struct termios settings;
    pid_t viewer;
    struct director director;
};

static void close_file(int *file)
{
    if (*file >= 0)
        close(*file);
    *file = -1;
}

static void restore_streams(struct watch *watch)
{
    for (int stream = 0; stream < STREAMS; stream++) {
        if (watch->originals[stream] >= 0)
            dup2(watch->originals[stream], stream);
        close_file(&watch->originals[stream]);
    }
}

static void close_viewer_files(struct watch *watch)
{
    close_file(&watch->files.frames);
    close_file(&watch->files.pty_master);
    close_file(&watch->files.spool);
}

static void destroy(struct watch *watch)
{
    restore_streams(watch);
    close_viewer_files(watch);
    close_file(&watch->files.terminal);
    close_file(&watch->frames);
    close_file(&watch->guest_terminal);
    g_free(watch);
}

/* A signal to ascvm ends the wait for a viewer that is far behind. */
static void send_frame(void *context, const struct frame *frame)
{
    const struct watch *watch = context;
    while (send(watch->frames, frame, sizeof *frame,
                MSG_NOSIGNAL | (watch->kernel->host.signal != 0 ? MSG_DONTWAIT : 0)) < 0 &&
           errno == EINTR) {
    }
}

static bool open_terminal(struct watch *watch, GError **error)
{
    const int terminal = watch->files.terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (tcgetattr(terminal, &watch->settings) != 0)
        return fail(error, STATUS_FAILED,
                    "--watch needs a terminal; without one, use --explain or --report FILE.html");
    if (tcgetpgrp(terminal) != getpgrp())
        return fail(
            error, STATUS_FAILED,
            "--watch must run in the foreground; leave out '&', or give timeout --foreground");
    return terminal_check(terminal, error);
}

static bool open_pseudo_terminal(struct watch *watch, GError **error)
{
    struct winsize size = {0};
    int ends[2];
    ioctl(watch->files.terminal, TIOCGWINSZ, &size);
    if (openpty(&watch->files.pty_master, &watch->guest_terminal, NULL, &watch->settings, &size) !=
            0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, STATUS_FAILED, "--watch cannot get a pseudo-terminal: %s; use --explain",
                    g_strerror(errno));
    watch->frames = ends[0];
    watch->files.frames = ends[1];
    fcntl(watch->files.pty_master, F_SETFL, O_NONBLOCK);

    g_autofree char *name = NULL;
    g_autoptr(GError) cause = NULL;
    if ((watch->files.spool = g_file_open_tmp("ascvm-XXXXXX", &name, &cause)) < 0)
        return fail(error, STATUS_FAILED, "--watch has nowhere to keep the output: %s; set TMPDIR",
                    cause->message);
    g_unlink(name);
    return true;
}

static void *open_watch(const struct options *options, GError **error)
{
    if (!options->watch)
        return NULL;
    struct watch *watch = g_new(struct watch, 1);
    *watch = (struct watch){
        .options = &options->vm,
        .files = {-1, -1, -1, -1},
        .frames = -1,
        .guest_terminal = -1,
        .originals = {-1, -1, -1},
        .director = {.options = &options->vm.speculation, .send = send_frame, .context = watch}};
    if (!open_terminal(watch, error) || !open_pseudo_terminal(watch, error)) {
        destroy(watch);
        return NULL;
    }
    /* Only the controlling terminal tells its session. */
    for (int stream = 0; stream < STREAMS; stream++)
        if (tcgetsid(stream) == getsid(0) &&
            (watch->originals[stream] = fcntl(stream, F_DUPFD_CLOEXEC, 3)) >= 0)
            dup2(watch->guest_terminal, stream);
    return watch;
}

static bool start_watch(void *self, struct vm *vm, GError **error)
{
    struct watch *watch = self;
    watch->kernel = vm->kernel;
    watch->viewer = fork();
    if (watch->viewer == 0) {
        const struct speculation_options *options = &watch->options->speculation;
        const struct setting setting = {command_text(watch->options), options->workers,
                                        options->simulates};
        close_file(&watch->frames);
        _exit(viewer_run(watch->files, &setting) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close_viewer_files(watch);
    return watch->viewer > 0 ||
           fail(error, STATUS_FAILED, "--watch cannot start its viewer: %s", g_strerror(errno));
}

static void show(void *self, const struct moment *moment)
{
    director_show(&((struct watch *)self)->director, moment);
}

/* The view stays until the user closes it, unless ascvm is being told to end. */
static bool close_watch(void *self, const json_t *stats, GError **error)
{
    struct watch *watch = self;
    int status = 0;
    if (!stats || watch->kernel->host.signal != 0 || watch->kernel->last_outside_signal != 0)
        close_file(&watch->frames);
    while (watch->viewer > 0 && waitpid(watch->viewer, &status, 0) < 0 && errno == EINTR)
        close_file(&watch->frames);
    if (status != 0) {
        terminal_rescue(watch->files.terminal);
        tcsetattr(watch->files.terminal, TCSADRAIN, &watch->settings);
    }
    destroy(watch);
    return status == 0 || fail(error, STATUS_FAILED,
                               "--watch lost its viewer, and with it the program's output to the "
                               "terminal; run it again");
}

const struct view_methods watch_view = {open_watch, start_watch, show, close_watch};
