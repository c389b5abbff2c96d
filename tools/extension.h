#ifndef ASCVM_TOOLS_EXTENSION_H
#define ASCVM_TOOLS_EXTENSION_H

/* tools/extension.h - what a run can have attached to it: a stored cache, views, a relaxed model.
 */
#include "tools/options/options.h"

/* Only `open` is needed. The others are called if it gave an object. */
struct extension {
    /* Before the run is created. It may change `options->vm`. Returns NULL if the options do not
     * ask for it, or with `error` set. */
    void *(*open)(struct options *options, GError **error);
    /* Before the first instruction. */
    bool (*start)(void *self, struct vm *vm, GError **error);
    /* However the run ended, and before its message is printed. `vm` is NULL if it never started.
     * It may add to `stats`, and frees the object. */
    bool (*close)(void *self, struct vm *vm, json_t *stats, GError **error);
};

/* Registers an extension, in the file that implements it. */
#define EXTENSION(...)                                                                             \
    static const struct extension extension                                                        \
        __attribute__((used, section("extensions"), aligned(8))) = {__VA_ARGS__}

/* Registers `ascvm NAME`. The function takes the arguments from that name on, and returns the
 * status. */
struct command {
    const char *name;
    int (*run)(int argc, char **argv);
};

#define COMMAND(name, function)                                                                    \
    static const struct command command_##function                                                 \
        __attribute__((used, section("commands"), aligned(8))) = {name, function}

#endif
