#include "tools/views/watch/terminal.h"

#include "state/failure.h"
#include "state/lazy.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <term.h>
#include <unistd.h>

#define NCURSES(function) LAZY("libncursesw.so." G_STRINGIFY(NCURSES_VERSION_MAJOR), 0, function)

struct terminal {
    WINDOW *window;
    int attributes[STYLES];
};

bool terminal_check(int file, GError **error)
{
    int status = 0;
    const char *name = g_getenv("TERM");
    return (NCURSES(setupterm)(NULL, file, &status) == OK && NCURSES(tigetstr)("cup")) ||
           fail(error, STATUS_FAILED,
                "--watch cannot draw on a terminal of type '%s'; set TERM, for instance to xterm",
                name ? name : "");
}

void terminal_rescue(int file)
{
    static const char *const resets[] = {"sgr0", "rmkx", "cnorm", "rmcup"};
    for (size_t i = 0; i < G_N_ELEMENTS(resets); i++) {
        const char *sequence = NCURSES(tigetstr)(resets[i]);
        dprintf(file, "%s", sequence ? sequence : "");
    }
}

static void add_colours(struct terminal *terminal)
{
    static const short colours[STYLES] = {
        [STYLE_GOOD] = COLOR_GREEN, [STYLE_BAD] = COLOR_RED, [STYLE_ACCENT] = COLOR_CYAN};
    const char *refusal = g_getenv("NO_COLOR");
    if ((refusal && *refusal) || !NCURSES(has_colors)())
        return;
    NCURSES(start_color)();
    NCURSES(use_default_colors)();
    for (int style = STYLE_GOOD; style < STYLES; style++)
        if (NCURSES(init_pair)((short)style, colours[style], -1) == OK)
            terminal->attributes[style] |= NCURSES(COLOR_PAIR)(style);
}

struct terminal *terminal_open(int file)
{
    FILE *stream = fdopen(fcntl(file, F_DUPFD_CLOEXEC, 3), "r+");
    (void)setlocale(LC_CTYPE, "");
    if (!stream || !NCURSES(newterm)(NULL, stream, stream))
        return NULL;
    struct terminal terminal = {NCURSES(newwin)(0, 0, 0, 0),
                                {[STYLE_BOLD] = A_BOLD,
                                 [STYLE_INVERSE] = A_REVERSE,
                                 [STYLE_GOOD] = A_BOLD,
                                 [STYLE_BAD] = A_BOLD}};
    NCURSES(cbreak)();
    NCURSES(noecho)();
    NCURSES(curs_set)(0);
    NCURSES(set_escdelay)(50);
    NCURSES(keypad)(terminal.window, true);
    NCURSES(nodelay)(terminal.window, true);
    add_colours(&terminal);
    return g_memdup2(&terminal, sizeof terminal);
}

void terminal_close(struct terminal *terminal)
{
    NCURSES(endwin)();
    /* ncurses's own handler would draw the screen again after Ctrl-Z and `fg`. */
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    g_free(terminal);
}

int terminal_key(struct terminal *terminal)
{
    /* A presenter's remote control sends the page keys. */
    const int key = NCURSES(wgetch)(terminal->window);
    switch (key) {
    case ERR:
        return NO_KEY;
    case KEY_LEFT:
    case KEY_PPAGE:
        return ARROW_LEFT;
    case KEY_RIGHT:
    case KEY_NPAGE:
        return ARROW_RIGHT;
    case KEY_UP:
        return ARROW_UP;
    case KEY_DOWN:
        return ARROW_DOWN;
    case KEY_BACKSPACE:
    case '\x7f':
        return ERASE;
    default:
        return key <= UCHAR_MAX ? key : 0;
    }
}

void terminal_begin(struct terminal *terminal, int *rows, int *width)
{
    NCURSES(werase)(terminal->window);
    *rows = NCURSES(getmaxy)(terminal->window);
    *width = NCURSES(getmaxx)(terminal->window);
}

int terminal_put(struct terminal *terminal, int row, int column, int limit, enum style style,
                 const char *text)
{
    const bool is_utf8 = g_get_charset(NULL);
    NCURSES(wattrset)(terminal->window, terminal->attributes[style]);
    for (const char *at = text; *at; at = g_utf8_next_char(at)) {
        const gunichar character = g_utf8_get_char(at);
        const bool shown = character < 0x80 || is_utf8;
        const int width =
            shown ? !g_unichar_iszerowidth(character) + g_unichar_iswide(character) : 1;
        if (column + width > limit)
            break;
        NCURSES(mvwaddnstr)
        (terminal->window, row, column, shown ? at : "?",
         shown ? (int)(g_utf8_next_char(at) - at) : 1);
        column += width;
    }
    return column;
}

void terminal_show(struct terminal *terminal)
{
    NCURSES(wrefresh)(terminal->window);
}
