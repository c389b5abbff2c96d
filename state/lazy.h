/* state/lazy.h - calls into libraries that are loaded only when first needed.
 *
 * Unicorn, OpenBLAS and Capstone together take longer to load than a short program takes to run.
 */
#ifndef ASCVM_STATE_LAZY_H
#define ASCVM_STATE_LAZY_H

#include <dlfcn.h>

/* `flags` are for dlopen. Ends the process, with a message, if the library or the function is
 * missing. */
void *lazy_function(const char *library, int flags, const char *name);

#define LAZY(library, flags, function)                                                             \
    ({                                                                                             \
        static __typeof__(function) *found;                                                        \
        found ? found                                                                              \
              : (found = (__typeof__(function) *)lazy_function(library, flags, #function));        \
    })

#endif
