/* Runs a program with speculation, and prints its statistics. Usage: run_guest PROG [ARGS...] */
#include <ascvm.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    char *stats = NULL;
    (void)argc;
    argv[0] = "--engine=native";
    int status = ascvm_run((const char *const *)argv, &stats);
    if (stats)
        puts(stats);
    free(stats);
    return status;
}
