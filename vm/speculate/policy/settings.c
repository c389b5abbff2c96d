#include "vm/speculate/policy/settings.h"

#include "state/failure.h"

static bool parse_one(const char *option, const struct named_number *table, const char *text,
                      double *values, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, "=", 2);
    g_autoptr(GString) names = g_string_new(NULL);
    for (const struct named_number *setting = table; setting->name; setting++) {
        g_string_append_printf(names, "%s%s", setting == table ? "" : ", ", setting->name);
        if (!parts[0] || !parts[1] || g_ascii_strcasecmp(g_strstrip(parts[0]), setting->name) != 0)
            continue;
        char *end = NULL;
        const double value = g_ascii_strtod(g_strstrip(parts[1]), &end);
        values[setting - table] = value;
        return (end != parts[1] && *end == '\0' && value >= setting->least &&
                value <= setting->most) ||
               fail(error, STATUS_FAILED, "%s: '%s' needs a number from %g to %g", option, text,
                    setting->least, setting->most);
    }
    return fail(error, STATUS_FAILED, "%s: '%s' is not NAME=NUMBER; the names are %s", option, text,
                names->str);
}

bool settings_parse(const char *option, const struct named_number *table, const char *list,
                    double *values, GError **error)
{
    g_auto(GStrv) texts = g_strsplit(list, ",", -1);
    for (char **text = texts; *text; text++)
        if (!parse_one(option, table, *text, values, error))
            return false;
    return true;
}
