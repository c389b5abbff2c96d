#include "tools/cache_target.h"

#include <cpuid.h>
#include <stdlib.h>
#include <string.h>

/* Made by tools/cache.mk. */
extern const char ascvm_source_hash[];

static char *user;
static char *password;

/* With --inherit-env a guest would carry the password into entries, traces and recordings. It is
 * taken from every run, so that `--plain` gives the same one. */
__attribute__((constructor)) static void take_credentials(void)
{
    const char *given = getenv(PASSWORD_VARIABLE);
    password = given && *given ? g_strdup(given) : NULL;
    user = g_strdup(getenv(USER_VARIABLE));
    unsetenv(PASSWORD_VARIABLE);
    unsetenv(USER_VARIABLE);
}

bool cache_target_server(const char *url, struct server *server, GError **error)
{
    *server = (struct server){.user = user, .password = password};
    return server_parse(server, url, error);
}

XXH128_hash_t cache_maker(void)
{
    const unsigned family_bits = 0x0ff00f00;
    unsigned vendor = 0;
    unsigned signature = 0;
    unsigned unused = 0;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    return XXH3_128bits_withSeed(ascvm_source_hash, strlen(ascvm_source_hash),
                                 (uint64_t)vendor << 32 | (signature & family_bits));
}
