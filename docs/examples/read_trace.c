/* Counts a trace's instructions, and shows the top of the stack at its end. Usage: read_trace FILE
 */
#include <ascvm.h>
#include <inttypes.h>
#include <stdio.h>

enum { RSP = 4 };

int main(int argc, char **argv)
{
    struct ascvm_trace *trace = ascvm_trace_open(argc > 1 ? argv[1] : "");
    struct ascvm_record record = {0};
    uint64_t instructions = 0;
    uint64_t top = 0;
    while (ascvm_trace_next(trace, &record))
        instructions += record.instructions;
    const char *error = ascvm_trace_error(trace);
    if (error)
        (void)fprintf(stderr, "%s\n", error);
    else if (ascvm_trace_read(trace, record.gpr[RSP], &top, sizeof top))
        printf("%" PRIu64 " instructions, with 0x%" PRIx64 " on the stack\n", instructions, top);
    int status = error != NULL;
    ascvm_trace_close(trace);
    return status;
}
