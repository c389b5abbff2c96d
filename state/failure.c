#include "state/failure.h"

bool fail(GError **error, enum failure_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    GQuark domain = g_quark_from_static_string("ascvm");
    g_propagate_error(error, g_error_new_valist(domain, (int)status, format, arguments));
    va_end(arguments);
    return false;
}
