/* tools/text/analysis.h - an analysis report, for people. */
#ifndef ASCVM_TOOLS_TEXT_ANALYSIS_H
#define ASCVM_TOOLS_TEXT_ANALYSIS_H

#include <jansson.h>

/* On stderr, since standard output is the program's. */
void analysis_print(const json_t *report);

/* Such as "loop.c:12, main+0x26, 0x401136". The caller frees it. */
char *analysis_loop_place(const json_t *loop);

#endif
