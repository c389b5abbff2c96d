#include "vm/speculate/policy/policy.h"

#include "state/failure.h"

const struct policy *policy_find(const char *name, GError **error)
{
    static const struct policy *const policies[] = {&adaptive_policy, &newage_policy};
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(policies); i++) {
        if (g_ascii_strcasecmp(name, policies[i]->name) == 0)
            return policies[i];
        g_string_append_printf(names, "%s%s", i == 0 ? "" : ", ", policies[i]->name);
    }
    fail(error, STATUS_FAILED, "--policy: there is no '%s'; the policies are %s", name, names->str);
    return NULL;
}

uint64_t outlook_last_unit(const struct outlook *outlook)
{
    const struct loop_record *loop = outlook->loop;
    const double arrivals = (double)outlook->horizon / record_gap(loop) * 7 / 8;
    return MIN((loop->position + (uint64_t)MIN(arrivals, 0x1p48)) / loop->period,
               outlook->stretch_end);
}
