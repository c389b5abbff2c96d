#include "state/lazy.h"

#include "state/failure.h"

#include <stdio.h>
#include <unistd.h>

void *lazy_function(const char *library, int flags, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | flags);
    void *function = handle ? dlsym(handle, name) : NULL;
    if (!function) {
        (void)fprintf(stderr, "ascvm: %s; install the packages that `make` asks for\n", dlerror());
        _exit(STATUS_FAILED);
    }
    return function;
}
