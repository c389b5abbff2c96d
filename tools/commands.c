#include "tools/commands.h"

#include "state/failure.h"
#include "tools/message.h"
#include "traces/names.h"
#include "traces/samples.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

void ignore_write_signals(void)
{
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
}

void end_on_closed_pipe(void)
{
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

bool flush_output(GError **error)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail(error, STATUS_FAILED, "cannot write the output: %s", g_strerror(errno));
}

int report_error(const GError *error)
{
    say("%s", error->message);
    return error->code;
}

bool command_line_parse(const struct command_line *line, int *argc, char ***argv, GError **error)
{
    g_autofree char *name = g_strconcat("ascvm ", line->name, NULL);
    g_autoptr(GOptionContext) context = g_option_context_new(line->operands);
    g_autoptr(GError) cause = NULL;
    g_set_prgname(name);
    g_option_context_set_summary(context, line->summary);
    if (line->options)
        g_option_context_add_main_entries(context, line->options, NULL);
    end_on_closed_pipe();
    if (!g_option_context_parse(context, argc, argv, &cause))
        return fail(error, STATUS_FAILED, "%s; see `%s --help`", cause->message, name);
    if (*argc > 1 && strcmp((*argv)[1], "--") == 0) {
        --*argc;
        ++*argv;
    }
    return (*argc > line->least_operands && *argc - 1 <= line->most_operands) ||
           fail(error, STATUS_FAILED, "usage: %s %s; see `%s --help`", name, line->operands, name);
}

char *describe_truncation(struct trace_reader *reader)
{
    const struct container *container = reader->container;
    trace_seek(reader, UINT64_MAX, NULL, NULL);
    return g_strdup_printf("%s is truncated: its complete chunks end at byte %" PRIu64
                           " of %" PRIu64 ", after %" PRIu64 " records and instruction %" PRIu64,
                           container->path, container->end, container->size, reader->record,
                           reader->instruction);
}

int finish_reading(struct trace_reader *reader, GError *error)
{
    g_autoptr(GError) failure = error;
    flush_output(failure ? NULL : &failure);
    if (!reader->container->summary && !failure && !reader->failure) {
        g_autofree char *where = describe_truncation(reader);
        say("%s", where);
    }
    /* Damage explains whatever else went wrong. */
    if (reader->failure)
        g_clear_error(&failure);
    trace_finish(reader, &failure);
    return failure ? report_error(failure) : 0;
}

struct names *choose_samples(struct trace_reader *reader, const char *at, struct sampling *sampling,
                             GError **error)
{
    struct names *names = names_load(reader->container, error);
    guest_addr head = names && at ? names_find(names, at) : 0;
    if (names && at && head == 0)
        fail(error, STATUS_FAILED,
             "--at: %s has no symbol '%s'; `ascvm trace info` lists its loops",
             reader->container->path, at);
    else if (!names || sampling_choose(reader, head, sampling, error))
        return names;
    names_destroy(names);
    return NULL;
}
