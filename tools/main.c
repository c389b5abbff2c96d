/* tools/main.c - the ascvm command. */
#include "tools/commands.h"
#include "tools/extension.h"

#include <signal.h>
#include <string.h>

/* The linker gathers the registered ones. */
extern const struct command first_command[] __asm__("__start_commands");
extern const struct command end_of_commands[] __asm__("__stop_commands");

COMMAND("trace", trace_command);
COMMAND("train", train_command);

int main(int argc, char **argv)
{
    /* Failed writes reach the guest as errors, and its kernel raises the signal. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    for (const struct command *command = first_command; argc > 1 && command < end_of_commands;
         command++)
        if (strcmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1);
    return run_command(argc, argv);
}
