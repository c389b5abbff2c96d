/* Usage: first-hit [options] PROG [ARGS...]
 * Runs a program as ascvm would until its first hit, and prints the milliseconds since it started.
 */
#include "tools/options/options.h"

#include <stdio.h>
#include <stdlib.h>

static void hear(void *start, const struct event *event)
{
    if (event->kind != EVENT_HIT)
        return;
    printf("%.1f\n", (double)(host_nanoseconds() - *(const uint64_t *)start) / 1e6);
    exit(0);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    uint64_t start = host_nanoseconds();
    struct options options;
    const bool known =
        options_parse(&options, argc, argv, &error) && options_find_program(&options, &error);
    options.vm.speculation.listener = (struct event_listener){&start, hear};
    struct vm *vm = known ? vm_create(&options.vm, &error) : NULL;
    if (vm)
        g_free(vm_run(vm).message);
    (void)fprintf(stderr, "first-hit: %s\n", error ? error->message : "there was no hit");
    return 1;
}
