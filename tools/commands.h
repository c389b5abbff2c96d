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

/* Failed writes then come back as errors, and a guest's kernel raises the signal itself. */
void ignore_write_signals(void);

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

/* Loads the names, and picks the loop at `at`, which may be NULL. The caller frees the names. */
struct names;
struct sampling;
struct names *choose_samples(struct trace_reader *reader, const char *at, struct sampling *sampling,
                             GError **error);

#endif
