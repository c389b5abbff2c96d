/* vm/linux/attributes.c - extended attributes, which hold access control lists too. */
#include "vm/linux/changes.h"

#include <linux/limits.h>
#include <string.h>

/* getxattr, listxattr and setxattr, each of a path, a link or a descriptor. */
int64_t sys_xattr(struct call *call)
{
    const size_t index = strcspn(call->kinds, "x");
    const guest_addr address = call->argument[index];
    const bool setting = change_kind_of(call, 0) != CHANGE_NOTHING;
    if (setting && call->argument[index + 1] > XATTR_SIZE_MAX)
        return -E2BIG;
    const size_t size = MIN(call->argument[index + 1], XATTR_SIZE_MAX);
    g_autofree uint8_t *value = g_malloc(size + 1);
    if (setting && copy_in(call, address, value, size) < 0)
        return -EFAULT;
    struct call on_host = *call;
    on_host.argument[index] = WORD(value);
    on_host.argument[index + 1] = size;
    const int64_t result = sys_forward(&on_host);
    return result > 0 && size > 0 && copy_out(call, address, value, (size_t)result) < 0 ? -EFAULT
                                                                                        : result;
}
