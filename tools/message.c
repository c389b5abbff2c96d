#include "tools/message.h"

#include <stdbool.h>
#include <stdio.h>

void append_printable(GString *line, const char *text)
{
    for (const char *at = text; *at;) {
        gunichar character = g_utf8_get_char_validated(at, -1);
        if (g_unichar_validate(character) && g_unichar_isprint(character)) {
            g_string_append_unichar(line, character);
            at = g_utf8_next_char(at);
        } else {
            g_string_append_printf(line, "\\x%02x", (unsigned char)*at++);
        }
    }
}

char *printable(const char *text)
{
    GString *line = g_string_new(NULL);
    append_printable(line, text);
    return g_string_free(line, false);
}

static void print_on(FILE *stream, const char *prefix, const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    g_autoptr(GString) line = g_string_new(prefix);
    append_printable(line, text);
    (void)fprintf(stream, "%s\n", line->str);
}

void print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_on(stdout, "", format, arguments);
    va_end(arguments);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_on(stderr, "ascvm: ", format, arguments);
    va_end(arguments);
}
