#include "vm/debug/breakpoints.h"

enum { INT3 = 0xcc, MAX_BREAKPOINTS = 4096 };

/* gdb removes every breakpoint at a stop and puts it back, so a removed one stays in memory until
 * the next run. */
struct site {
    struct breakpoint breakpoint;
    bool is_wanted, is_planted;
    uint64_t value; /* the byte that it replaced, or what is watched */
};

struct breakpoints {
    struct state *state;
    GArray *sites;
};

/* NULL past the last. */
static struct site *site_at(const struct breakpoints *breakpoints, guint index)
{
    return index < breakpoints->sites->len ? &g_array_index(breakpoints->sites, struct site, index)
                                           : NULL;
}

struct breakpoints *breakpoints_create(struct state *state)
{
    const struct breakpoints breakpoints = {state, g_array_new(false, false, sizeof(struct site))};
    return g_memdup2(&breakpoints, sizeof breakpoints);
}

void breakpoints_destroy(struct breakpoints *breakpoints)
{
    breakpoints_lift(breakpoints);
    g_array_unref(breakpoints->sites);
    g_free(breakpoints);
}

static bool is_code(const struct memory *memory, guest_addr address)
{
    return (memory_page_flags(memory, address) & PAGE_EXECUTE) != 0;
}

/* Elsewhere an int3 of ours could not be told from one that the guest has stored since. */
static bool is_fixed_code(const struct memory *memory, guest_addr address)
{
    const unsigned wanted = PAGE_READ | PAGE_EXECUTE;
    return (memory_page_flags(memory, address) & (wanted | PAGE_WRITE | PAGE_SHARED)) == wanted;
}

static struct site *find(const struct breakpoints *breakpoints, struct breakpoint breakpoint)
{
    struct site *site = NULL;
    for (guint i = 0; (site = site_at(breakpoints, i)); i++)
        if (site->breakpoint.kind == breakpoint.kind && site->breakpoint.size == breakpoint.size &&
            site->breakpoint.address == breakpoint.address)
            return site;
    return NULL;
}

bool breakpoints_add(struct breakpoints *breakpoints, struct breakpoint breakpoint)
{
    const struct state *state = breakpoints->state;
    if (breakpoints->sites->len == MAX_BREAKPOINTS || breakpoint.size > sizeof(uint64_t) ||
        (breakpoint.kind == BREAK_ON_CHANGE &&
         !memory_readable(state->memory, breakpoint.address, breakpoint.size)) ||
        (breakpoint.kind == BREAK_PLANTED && !is_code(state->memory, breakpoint.address)))
        return false;
    if (!find(breakpoints, breakpoint))
        g_array_append_vals(breakpoints->sites, &(struct site){.breakpoint = breakpoint}, 1);
    struct site *site = find(breakpoints, breakpoint);
    site->is_wanted = true;
    if (breakpoint.kind == BREAK_ON_CHANGE)
        site->value = state_value(state, breakpoint.address, breakpoint.size);
    return true;
}

void breakpoints_remove(struct breakpoints *breakpoints, struct breakpoint breakpoint)
{
    struct site *site = find(breakpoints, breakpoint);
    if (site)
        site->is_wanted = false;
}

static bool poke(struct memory *memory, guest_addr address, uint8_t byte)
{
    const unsigned permissions = memory_page_flags(memory, address) & PAGE_PERMISSIONS;
    return memory_protect(memory, page_range(address), PAGE_READ | PAGE_WRITE) &&
           memory_write(memory, address, &byte, 1) &&
           memory_protect(memory, page_range(address), permissions);
}

/* The guest may have unmapped or discarded its code since. */
static bool is_in_memory(const struct state *state, const struct site *site)
{
    return site->is_planted && state_value(state, site->breakpoint.address, 1) == INT3;
}

static void lift(struct state *state, struct site *site)
{
    if (is_in_memory(state, site))
        poke(state->memory, site->breakpoint.address, (uint8_t)site->value);
    site->is_planted = false;
}

void breakpoints_lift(struct breakpoints *breakpoints)
{
    struct site *site = NULL;
    for (guint i = 0; (site = site_at(breakpoints, i)); i++)
        lift(breakpoints->state, site);
}

void breakpoints_plant(struct breakpoints *breakpoints, struct engine *engine)
{
    struct state *state = breakpoints->state;
    for (guint i = breakpoints->sites->len; i-- > 0;) {
        struct site *site = site_at(breakpoints, i);
        const guest_addr address = site->breakpoint.address;
        if (!site->is_wanted) {
            lift(state, site);
            g_array_remove_index_fast(breakpoints->sites, i);
        } else if (site->breakpoint.kind == BREAK_PLANTED) {
            site->is_planted = is_in_memory(state, site);
            if (!site->is_planted && is_fixed_code(state->memory, address)) {
                site->value = state_value(state, address, 1);
                site->is_planted = poke(state->memory, address, INT3);
            }
            /* A probe stops the run before the int3 does, and unlike a fault it keeps all flags. */
            engine_probe(engine, address);
        }
    }
}

bool breakpoints_need_steps(const struct breakpoints *breakpoints)
{
    struct site *site = NULL;
    for (guint i = 0; (site = site_at(breakpoints, i)); i++)
        if (site->is_wanted &&
            (site->breakpoint.kind != BREAK_PLANTED ||
             (!site->is_planted && is_code(breakpoints->state->memory, site->breakpoint.address))))
            return true;
    return false;
}

const struct breakpoint *breakpoints_reached(const struct breakpoints *breakpoints)
{
    struct site *site = NULL;
    for (guint i = 0; (site = site_at(breakpoints, i)); i++)
        if (site->is_wanted && site->breakpoint.kind != BREAK_ON_CHANGE &&
            site->breakpoint.address == breakpoints->state->registers.rip)
            return &site->breakpoint;
    return NULL;
}

const struct breakpoint *breakpoints_changed(struct breakpoints *breakpoints)
{
    const struct breakpoint *changed = NULL;
    struct site *site = NULL;
    for (guint i = 0; (site = site_at(breakpoints, i)); i++) {
        if (!site->is_wanted || site->breakpoint.kind != BREAK_ON_CHANGE)
            continue;
        const uint64_t before = site->value;
        site->value =
            state_value(breakpoints->state, site->breakpoint.address, site->breakpoint.size);
        changed = site->value != before ? &site->breakpoint : changed;
    }
    return changed;
}

size_t breakpoints_read(const struct breakpoints *breakpoints, guest_addr address, uint8_t *bytes,
                        size_t size)
{
    const struct memory *memory = breakpoints->state->memory;
    const size_t readable =
        address < GUEST_LIMIT ? memory_span(memory, address, size, PAGE_READ) : 0;
    if (readable == 0 || !memory_read(memory, address, bytes, readable))
        return 0;
    struct site *site = NULL;
    for (guint i = 0; (site = site_at(breakpoints, i)); i++)
        if (site->breakpoint.address - address < readable && is_in_memory(breakpoints->state, site))
            bytes[site->breakpoint.address - address] = (uint8_t)site->value;
    return readable;
}
