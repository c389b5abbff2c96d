#include "tools/views/watch/viewer.h"

#include "tools/message.h"
#include "tools/views/watch/player.h"
#include "tools/views/watch/screen.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 20, FRAMES_AT_ONCE = 256, LONGEST_INPUT = 1024 };
enum { CONTROL_D = 4, ESCAPE = 27 };

struct viewer {
    struct viewer_files files;
    const struct setting *setting;
    struct player *player;
    struct terminal *terminal;
    GString *input; /* the line being typed for the guest, or NULL */
    int signals;
    bool has_ended; /* the run has */
    bool is_closing;
};

static bool write_all(int file, const char *bytes, size_t size)
{
    for (ssize_t written = 0; size > 0; bytes += written, size -= (size_t)written)
        if ((written = TEMP_FAILURE_RETRY(write(file, bytes, size))) < 0)
            return false;
    return true;
}

/* Copies one bufferful. False if there was nothing to read, or it could not be written. */
static bool copy_some(int from, int to)
{
    char bytes[1 << 16];
    const ssize_t size = read(from, bytes, sizeof bytes);
    return size > 0 && write_all(to, bytes, (size_t)size);
}

/* False if the spool is full, and the output has to go on the screen. */
static bool spool_output(const struct viewer *viewer, GByteArray *overflow)
{
    char bytes[1 << 16];
    const ssize_t size = read(viewer->files.pty_master, bytes, sizeof bytes);
    const ssize_t written = size > 0 ? write(viewer->files.spool, bytes, (size_t)size) : 0;
    if (written < size)
        g_byte_array_append(overflow, (guint8 *)bytes + MAX(written, 0),
                            (guint)(size - MAX(written, 0)));
    return overflow->len == 0;
}

/* A simulation can wait for the class, since its time is its own. A real run is never held up. */
static bool takes_frames(const struct viewer *viewer)
{
    return !viewer->terminal || !viewer->setting->simulated || !player_is_full(viewer->player);
}

static void receive_frames(struct viewer *viewer)
{
    struct frame frame;
    for (unsigned i = 0; i < FRAMES_AT_ONCE && takes_frames(viewer); i++) {
        if (recv(viewer->files.frames, &frame, sizeof frame, MSG_DONTWAIT) != sizeof frame)
            return;
        player_add(viewer->player, &frame);
        viewer->has_ended |= frame.phase == PHASE_END;
    }
}

static void type(struct viewer *viewer, int key)
{
    GString *input = viewer->input;
    const bool sends = key == '\n' || key == CONTROL_D;
    if (key == ERASE && input->len > 0) {
        const char *last = g_utf8_find_prev_char(input->str, input->str + input->len);
        g_string_truncate(input, last ? (gsize)(last - input->str) : 0);
    } else if (sends || (key >= ' ' && input->len < LONGEST_INPUT)) {
        g_string_append_c(input, (char)key);
    }
    if (sends)
        write_all(viewer->files.pty_master, input->str, input->len);
    if (sends || key == ESCAPE)
        g_string_free(g_steal_pointer(&viewer->input), true);
}

static void read_keys(struct viewer *viewer)
{
    for (int key = 0; !viewer->is_closing && (key = terminal_key(viewer->terminal)) != NO_KEY;) {
        if (viewer->input)
            type(viewer, key);
        else if (key == 'i')
            viewer->input = g_string_new(NULL);
        else
            player_press(viewer->player, key);
        viewer->is_closing = key == 'q' && !viewer->input;
        player_tick(viewer->player, host_nanoseconds());
    }
}

static void draw(const struct viewer *viewer)
{
    g_autofree char *status = player_status(viewer->player);
    g_autoptr(GString) keys = g_string_new(
        viewer->input
            ? "For the program (Enter sends, Ctrl-D ends, Esc cancels): "
            : "space play  <- -> step  +/- speed  h/m next hit/miss  e end  i input  q quit");
    if (viewer->input)
        append_printable(keys, viewer->input->str);
    screen_draw(viewer->terminal, viewer->setting, player_frame(viewer->player), status, keys->str);
}

enum { TERMINAL, FRAMES, PTY_MASTER, SIGNALS, SOURCES };

static void await(struct viewer *viewer, struct pollfd sources[SOURCES], int milliseconds)
{
    sources[TERMINAL] = (struct pollfd){viewer->files.terminal, POLLIN, 0};
    sources[FRAMES] = (struct pollfd){viewer->files.frames, takes_frames(viewer) ? POLLIN : 0, 0};
    sources[PTY_MASTER] = (struct pollfd){viewer->files.pty_master, POLLIN, 0};
    sources[SIGNALS] = (struct pollfd){viewer->signals, POLLIN, 0};
    poll(sources, SOURCES, milliseconds);
    receive_frames(viewer);
    viewer->has_ended |= sources[FRAMES].revents & POLLHUP;
    viewer->is_closing |= (sources[FRAMES].revents | sources[TERMINAL].revents) & POLLHUP ||
                          sources[SIGNALS].revents != 0;
    if (sources[TERMINAL].revents & POLLHUP)
        viewer->files.terminal = -1;
}

static void show(struct viewer *viewer, GByteArray *overflow)
{
    struct pollfd sources[SOURCES];
    for (uint64_t drawn_at = 0; !viewer->is_closing;) {
        await(viewer, sources, TICK_MILLISECONDS);
        viewer->is_closing |= !spool_output(viewer, overflow);
        read_keys(viewer);
        const uint64_t now = host_nanoseconds();
        player_tick(viewer->player, now);
        if (now - drawn_at >= MILLISECONDS(TICK_MILLISECONDS)) {
            draw(viewer);
            drawn_at = now;
        }
    }
}

/* With the view closed, the signals that end a run are ascvm's business alone. */
static void listen_for_resumption(const struct viewer *viewer)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCONT);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signalfd(viewer->signals, &set, 0);
}

/* True after `fg`, when the terminal has the shell's settings. */
static bool has_resumed(const struct viewer *viewer)
{
    struct signalfd_siginfo signal;
    return read(viewer->signals, &signal, sizeof signal) > 0 &&
           tcgetpgrp(viewer->files.terminal) == getpgrp();
}

/* Prints what the guest wrote meanwhile, and joins it to the terminal for the rest of its run. The
 * pseudo-terminal already echoes, edits lines and adds carriage returns. */
static void relay(struct viewer *viewer, const GByteArray *overflow)
{
    const struct viewer_files *files = &viewer->files;
    struct pollfd sources[SOURCES];
    struct termios usual;
    listen_for_resumption(viewer);
    tcgetattr(files->terminal, &usual);
    struct termios direct = usual;
    direct.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    direct.c_oflag &= ~(tcflag_t)OPOST;
    if (!viewer->has_ended) {
        dprintf(files->terminal,
                "ascvm: the view is closed and the program goes on; Ctrl-C stops it\n");
        tcsetattr(files->terminal, TCSADRAIN, &direct);
    }
    lseek(files->spool, 0, SEEK_SET);
    while (copy_some(files->spool, files->terminal)) {
    }
    write_all(files->terminal, (const char *)overflow->data, overflow->len);
    const bool was_direct = !viewer->has_ended;
    /* After Ctrl-Z, the shell may have taken the keys that `await` saw. */
    const int keys = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    while (!viewer->has_ended) {
        await(viewer, sources, -1);
        if (sources[SIGNALS].revents != 0 && has_resumed(viewer))
            tcsetattr(files->terminal, TCSADRAIN, &direct);
        copy_some(files->pty_master, files->terminal);
        if (sources[TERMINAL].revents == POLLIN && !viewer->has_ended)
            copy_some(keys, files->pty_master);
    }
    close(keys);
    while (copy_some(files->pty_master, files->terminal)) {
    }
    if (was_direct)
        tcsetattr(files->terminal, TCSADRAIN, &usual);
}

bool viewer_run(struct viewer_files files, const struct setting *setting)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    g_autoptr(GByteArray) overflow = g_byte_array_new();
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        sigaddset(&set, endings[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    struct viewer viewer = {.files = files,
                            .setting = setting,
                            .player = player_create(),
                            .terminal = terminal_open(files.terminal),
                            .signals = signalfd(-1, &set, SFD_NONBLOCK)};
    const bool opened = viewer.terminal != NULL;
    if (opened) {
        show(&viewer, overflow);
        terminal_close(g_steal_pointer(&viewer.terminal));
    }
    /* If ascvm was killed, a shell may have the terminal already. */
    sigaction(SIGTTOU, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    relay(&viewer, overflow);
    player_destroy(viewer.player);
    return opened;
}
