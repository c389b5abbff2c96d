#include "tools/commands/cache_target.h"

#include <cpuid.h>
#include <stdlib.h>
#include <string.h>

/* Made by tools/cache.mk. */
extern const char ascvm_source_hash[];

bool cache_target_server(const char *url, struct server *server, GError **error)
{
    const char *password = getenv(PASSWORD_VARIABLE);
    *server = (struct server){.user = getenv(USER_VARIABLE),
                              .password = password && *password ? password : NULL};
    return server_parse(server, url, error);
}

XXH128_hash_t cache_build_id(void)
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
