#ifndef ASCVM_LOADER_SOURCE_H
#define ASCVM_LOADER_SOURCE_H

/* loader/source.h - source lines and variables, from a program's debug information. For people
 * only. */
#include "state/registers.h"

struct source;

/* `bias` was added to the file's addresses. A file without debug information knows nothing. */
struct source *source_open(const char *path, guest_addr bias);
/* The same for a program whose entry point was loaded at `entry`. */
struct source *source_open_program(const char *path, guest_addr entry);
/* Accepts NULL. */
void source_close(struct source *source);

/* The file's name is borrowed. False if the address has no line. */
bool source_line(struct source *source, guest_addr address, const char **file, unsigned *line);

/* Where the code at `address` was compiled, for file names that are relative. Borrowed, or NULL. */
const char *source_directory(struct source *source, guest_addr address);

/* The variable that holds the byte at `address` of the state, which may be in a register, when the
 * program has these registers. NULL if none is known; else the caller's. */
char *source_variable(struct source *source, const struct registers *registers, guest_addr address);

#endif
