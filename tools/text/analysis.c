#include "tools/text/analysis.h"

#include "tools/json_fields.h"
#include "tools/message.h"

#include <stdbool.h>
#include <string.h>

char *analysis_loop_place(const json_t *loop)
{
    GString *place = g_string_new(NULL);
    if (*text_at(loop, "file"))
        g_string_printf(place, "%s:%lld, ", text_at(loop, "file"), integer_at(loop, "line"));
    if (*text_at(loop, "symbol"))
        g_string_append_printf(place, "%s, ", text_at(loop, "symbol"));
    return g_string_free(g_string_append(place, text_at(loop, "address")), false);
}

/* Such as "1, -3..0" or "spatial, group". */
static char *list_text(const json_t *list)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        g_string_append(text, i > 0 ? ", " : "");
        if (json_is_string(item))
            g_string_append(text, json_string_value(item));
        else if (json_is_integer(item))
            g_string_append_printf(text, "%lld", json_integer_value(item));
        else
            g_string_append_printf(text, "%lld..%lld", integer_at(item, "least"),
                                   integer_at(item, "most"));
    }
    return g_string_free(text, false);
}

static const char *meaning_of(const json_t *loop)
{
    static const char *const meanings[][2] = {
        {"independent", "no iteration needs another's result"},
        {"reduction", "iterations share only values that can be combined in any order"},
        {"predictable", "what one iteration hands to the next can be predicted"},
        {"serial", "each iteration needs the one before; change the binding dependence"},
        {"distance", "iterations can overlap, as far as the dependence distance allows"},
        {"wavefront", "iterations can overlap as a wavefront through the inner loop"},
        {"stages", "work that is off the recurrence can run ahead of it"},
        {"output", "only the system calls must stay in order"},
    };
    const char *key = text_at(loop, json_object_get(loop, "overlap") ? "overlap" : "class");
    size_t row = 0;
    while (strcmp(meanings[row][0], key) != 0)
        row++;
    return meanings[row][1];
}

static void print_dependence(const json_t *dependence)
{
    g_autofree char *distance = list_text(json_object_get(dependence, "distance_vector"));
    const char *how =
        text_at(dependence, json_object_get(dependence, "learner") ? "learner" : "operation");
    say("  %s: %s dependence at distance (%s), %s%s%s; %s -> %s, %s",
        text_at(dependence, "variable"), text_at(dependence, "kind"), distance,
        text_at(dependence, "role"), *how ? " by " : "", how, text_at(dependence, "from"),
        text_at(dependence, "to"), text_at(dependence, "evidence"));
}

static void print_access(const json_t *access)
{
    g_autofree char *strides = list_text(json_object_get(access, "strides"));
    g_autofree char *reuse = list_text(json_object_get(access, "reuse"));
    if (*strides)
        say("  %s of %s at %s: byte strides (%s), reuse: %s", text_at(access, "access"),
            text_at(access, "variable"), text_at(access, "at"), strides, *reuse ? reuse : "none");
    else
        say("  %s of %s at %s: not affine", text_at(access, "access"), text_at(access, "variable"),
            text_at(access, "at"));
}

static void print_loop(const json_t *loop)
{
    const json_t *changes = json_object_get(loop, "transformations");
    const json_t *dependences = json_object_get(loop, "dependences");
    const json_t *accesses = json_object_get(loop, "accesses");
    g_autofree char *place = analysis_loop_place(loop);
    say("loop at %s: %s", place, text_at(loop, "class"));
    say("  %s", meaning_of(loop));
    say("  %.1f%% of the run, Amdahl bound %.1fx; %lld iterations seen",
        100 * json_real_value(json_object_get(loop, "share")),
        json_real_value(json_object_get(loop, "amdahl_bound")),
        integer_at(loop, "iterations_observed"));
    say("  by its code alone, the forest guesses that it is %s to speculate",
        text_at(loop, "forecast"));
    for (size_t i = 0; i < json_array_size(dependences); i++)
        print_dependence(json_array_get(dependences, i));
    if (json_is_false(json_object_get(loop, "complete")))
        say("  some dependences were too hard to derive, and are listed only if they were seen");
    for (size_t i = 0; i < json_array_size(accesses); i++)
        print_access(json_array_get(accesses, i));
    say("  interchange: %s; fission: %s; skewing: %s; tiling: %s", text_at(changes, "interchange"),
        text_at(changes, "fission"), text_at(changes, "skewing"), text_at(changes, "tiling"));
    if (integer_at(changes, "skew_factor") > 0)
        say("  skewing the inner loop by %lld makes interchange and tiling legal",
            integer_at(changes, "skew_factor"));
}

void analysis_print(const json_t *report)
{
    const json_t *loops = json_object_get(report, "loops");
    for (size_t i = 0; i < json_array_size(loops); i++)
        print_loop(json_array_get(loops, i));
    if (json_array_size(loops) == 0)
        say("no loop was seen to take 1%% of the run's %lld instructions; try a larger input",
            integer_at(report, "instructions"));
    say("%s", text_at(report, "basis"));
}
