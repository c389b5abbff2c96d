/* tools/main.c - the ascvm command. */
#include "tools/commands.h"
#include "tools/extension.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

/* The linker gathers the registered ones. */
extern const struct command first_command[] __asm__("__start_commands");
extern const struct command end_of_commands[] __asm__("__stop_commands");

COMMAND("trace", trace_command);
COMMAND("train", train_command);

/* Decoding a large program fills tens of megabytes, and faulting those in by small pages takes a
 * third of its start-up. Small programs stay below the part that is given huge pages. */
static void prepare_heap(void)
{
    const size_t room = MIB(256);
    mallopt(M_MMAP_THRESHOLD, MIB(4));
    mallopt(M_TRIM_THRESHOLD, (int)(2 * room));
    mallopt(M_TOP_PAD, (int)room);
    void *volatile first = g_malloc(MIB(1));
    madvise((void *)page_ceiling((uintptr_t)first + MIB(4)), room - MIB(8), MADV_HUGEPAGE);
    g_free(first);
}

int main(int argc, char **argv)
{
    prepare_heap();
    ignore_write_signals();
    for (const struct command *command = first_command; argc > 1 && command < end_of_commands;
         command++)
        if (strcmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1);
    return run_command(argc, argv);
}
