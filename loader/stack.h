/* loader/stack.h - the arguments, environment and auxiliary vector that a program starts with. */
#ifndef ASCVM_LOADER_STACK_H
#define ASCVM_LOADER_STACK_H

#include "loader/elf.h"

/* The room for all of it. The stack pointer starts just below, whatever the arguments' length. */
#define ARGUMENT_AREA_BYTES MIB(8)

struct start_data {
    const char *path;
    char *const *arguments; /* both end with NULL */
    char *const *environment;
    const struct elf_image *program;
    guest_addr interpreter_base;
    uint64_t user_id;
    uint64_t group_id;
    uint64_t hardware_capabilities;
    uint8_t random[16];
};

/* Fills the mapped area at `stack_pointer`, which is ARGUMENT_AREA_BYTES long. */
bool stack_build(struct memory *memory, guest_addr stack_pointer, const struct start_data *start,
                 GError **error);

#endif
