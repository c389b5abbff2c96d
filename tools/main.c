/* tools/main.c - the ascvm command. */
#include "tools/commands.h"

#include <signal.h>
#include <string.h>

int main(int argc, char **argv)
{
    /* Failed writes reach the guest as errors, and its kernel raises the signal. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    if (argc > 1 && strcmp(argv[1], "trace") == 0)
        return trace_command(argc - 1, argv + 1);
    if (argc > 1 && strcmp(argv[1], "train") == 0)
        return train_command(argc - 1, argv + 1);
    return run_command(argc, argv);
}
