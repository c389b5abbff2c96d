#include "vm/speculate/clock.h"

#include "state/failure.h"

#define LARGEST_COST 1e9
#define SMALLEST_INSTRUCTION_COST 0.01

const char *const cost_names[COST_COUNT] = {
    "instruction",  "lookup",  "commit_line",         "thaw",         "predict",
    "latency",      "warm_up", "tracked_instruction", "tracked_line", "studied_instruction",
    "stitched_line"};

/* From `make bench ONLY=costs`. */
struct costs costs_default(enum engine_kind engine)
{
    static const struct costs of_engine[] = {
        [ENGINE_UNICORN] = {{0.79, 1200, 19, 9400, 3000, 300, 410000, 0.85, 740, 120, 38}},
        [ENGINE_NATIVE] = {{0.086, 990, 16, 9800, 2900, 160, 85000, 0.092, 120, 140, 30}},
    };
    return of_engine[engine];
}

static bool parse_cost(char *setting, struct costs *costs)
{
    g_auto(GStrv) parts = g_strsplit(setting, "=", 2);
    for (size_t cost = 0; cost < COST_COUNT && parts[0] && parts[1]; cost++) {
        if (g_ascii_strcasecmp(g_strstrip(parts[0]), cost_names[cost]) != 0)
            continue;
        char *end = NULL;
        costs->of[cost] = g_ascii_strtod(g_strstrip(parts[1]), &end);
        bool of_instructions = cost == COST_INSTRUCTION || cost == COST_TRACKED_INSTRUCTION;
        return end != parts[1] && *end == '\0' &&
               costs->of[cost] <= (of_instructions ? LARGEST_COST / 1000 : LARGEST_COST) &&
               costs->of[cost] >= (of_instructions ? SMALLEST_INSTRUCTION_COST : 0);
    }
    return false;
}

bool costs_parse(const char *list, struct costs *costs, GError **error)
{
    g_auto(GStrv) settings = g_strsplit(list, ",", -1);
    for (char **setting = settings; *setting; setting++) {
        if (parse_cost(*setting, costs))
            continue;
        g_autoptr(GString) names = g_string_new(cost_names[0]);
        for (size_t cost = 1; cost < COST_COUNT; cost++)
            g_string_append_printf(names, ", %s", cost_names[cost]);
        return fail(error, STATUS_FAILED,
                    "--costs: '%s' is not NAME=NANOSECONDS, with up to a second, or for "
                    "instructions 0.01 to 1000000; the names are %s",
                    *setting, names->str);
    }
    return true;
}

void clock_measure(struct clock *clock, enum cost cost, uint64_t units, uint64_t nanoseconds)
{
    if (clock->costs)
        return;
    clock->units[cost] += units;
    clock->nanoseconds[cost] += nanoseconds;
}

uint64_t clock_charge(struct clock *clock, enum cost cost, uint64_t units, uint64_t start)
{
    if (!clock->costs) {
        uint64_t now = host_nanoseconds();
        clock_measure(clock, cost, units, now - start);
        return now;
    }
    clock->charged[cost] += cost_of(clock->costs, cost, units);
    return clock->virtual_now += cost_of(clock->costs, cost, units);
}
