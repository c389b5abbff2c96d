/* tools/commands.h - ascvm's commands, and what the smaller ones share. */
#ifndef ASCVM_TOOLS_COMMANDS_H
#define ASCVM_TOOLS_COMMANDS_H

#include "traces/reader.h"

/* Each takes the arguments from its own name on, and returns the exit status. */
int run_command(int argc, char **argv);
int trace_command(int argc, char **argv);
int dump_command(int argc, char **argv);
int diff_command(int argc, char **argv);
int export_command(int argc, char **argv);
int train_command(int argc, char **argv);

struct run_result {
    int status;
    int own_signal; /* sent to ascvm, and the end of the program; or 0 */
    json_t *stats;  /* the caller's; NULL if the arguments were refused, or nothing wants them */
};

/* `run_command`, except that it returns even if a signal ended the run. */
struct run_result run_command_line(int argc, char **argv, bool wants_stats);

/* Failed writes then come back as errors, and a guest's kernel raises the signal itself. */
void ignore_write_signals(void);
/* Like any filter, a command that only prints ends quietly when its reader has had enough. */
void end_on_closed_pipe(void);
/* False if anything printed on stdout was lost. */
bool flush_output(GError **error);

/* Prints the error, and returns its status. */
int report_error(const GError *error);

struct command_line {
    const char *name;     /* such as "trace dump" */
    const char *operands; /* for the usage */
    const char *summary;
    const GOptionEntry *options; /* may be NULL */
    int least_operands;
    int most_operands;
};

/* Leaves the operands from `(*argv)[1]` on. For --help it prints the usage, and exits. */
bool command_line_parse(const struct command_line *line, int *argc, char ***argv, GError **error);

/* Closes the trace, says where it ends if it is truncated, and flushes the output. Returns the exit
 * status, after printing `error` or the reader's own, which it frees. */
int finish_reading(struct trace_reader *reader, GError *error);
/* Where a truncated trace ends, in words. The caller frees it. */
char *describe_truncation(struct trace_reader *reader);

/* Loads the names, and picks the loop at `at`, which may be NULL. The caller frees the names. */
struct names;
struct sampling;
struct names *choose_samples(struct trace_reader *reader, const char *at, struct sampling *sampling,
                             GError **error);

#endif
