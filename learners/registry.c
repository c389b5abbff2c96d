#include "learners/registry.h"

#include "state/failure.h"

G_STATIC_ASSERT(LEARNER_COUNT <= 32); /* a set has a bit for each */

#define LIST_LEARNER(name) &name##_learner,
static const struct learner *learners[LEARNER_COUNT] = {FOR_EACH_OWN_LEARNER(LIST_LEARNER)};
static size_t learner_count = OWN_LEARNERS;

struct learner_set learner_set_default(void)
{
    return (struct learner_set){.members = (uint32_t)low_bits(learner_count)};
}

const struct learner *learner_at(size_t index)
{
    return index < learner_count ? learners[index] : NULL;
}

size_t learner_index(const struct learner *learner)
{
    size_t index = 0;
    while (learners[index] != learner)
        index++;
    return index;
}

const struct learner *learner_named(const char *name)
{
    for (size_t i = 0; i < learner_count; i++)
        if (g_ascii_strcasecmp(name, learners[i]->name) == 0)
            return learners[i];
    return NULL;
}

bool learner_add(const struct learner *learner)
{
    if (learner_count == LEARNER_COUNT)
        return false;
    learners[learner_count++] = learner;
    return true;
}

char *learner_names(void)
{
    GString *names = g_string_new(NULL);
    for (size_t i = 0; i < learner_count; i++)
        g_string_append_printf(names, "%s, ", learners[i]->name);
    return g_string_free(g_string_append(names, "garbage"), false);
}

bool learner_set_parse(const char *list, struct learner_set *set, GError **error)
{
    g_auto(GStrv) names = g_strsplit(*list ? list : " ", ",", -1);
    *set = (struct learner_set){0};
    for (char **name = names; *name; name++) {
        const struct learner *learner = learner_named(g_strstrip(*name));
        if (learner) {
            set->members |= 1U << learner_index(learner);
        } else if (g_ascii_strcasecmp(*name, "garbage") == 0) {
            set->garbage = true;
        } else {
            g_autofree char *known = learner_names();
            return fail(error, STATUS_FAILED, "there is no learner '%s'; choose from %s", *name,
                        known);
        }
    }
    if (set->members == 0)
        set->members = learner_set_default().members;
    return true;
}
