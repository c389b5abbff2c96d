/* vm/engine/unicorn/private_pages.c - how a worker's Unicorn tracks its private pages.
 *
 * One memory hook sends every load down Unicorn's slow path, those from stable pages too. So while
 * private pages are seldom used, they are not mapped at all, and the spans that use them are
 * stepped. Once that costs more than the hooks would, the instance starts over with hooks.
 */
#include "vm/engine/unicorn/unicorn.h"

#include "vm/code/slice.h"

#include <string.h>

enum {
    /* Stepping a span costs about as much as hooking the loads of this many instructions. */
    INSTRUCTIONS_PER_STEPPED_SPAN = 200,
    LEAST_STEPPED_SPANS = 2048,
    LEAST_HOOKED_INSTRUCTIONS = 1 << 21,
};

/* Hooks run before the page tables are consulted, so they also see accesses that go on to fault. */
static void on_read(uc_engine *uc, uc_mem_type type, uint64_t address, int size, int64_t value,
                    void *context)
{
    struct unicorn *unicorn = context;
    struct tracker *tracker = unicorn->engine->tracker;
    uint64_t shadow = 0;
    (void)uc, (void)type, (void)value;
    if (address >= GUEST_LIMIT - PAGE_BYTES)
        return;
    memcpy(&shadow, tracker->view->shadow + address, sizeof shadow);
    unicorn->private_uses += view_openness(tracker->view, address) == VIEW_PRIVATE;
    if ((~shadow & low_bits(8 * (uint64_t)size)) == 0)
        return;

    if (unicorn->running && any_tags(tracker_peek_tags(tracker, address, (size_t)size))) {
        unicorn->running->span->loads_tags = true;
        tracker->missed_tags = true;
    }
    for (uint64_t left = (uint64_t)size, part = 0; left > 0; left -= part, address += part) {
        part = bytes_in_page(address, left);
        if (view_openness(tracker->view, address) == VIEW_PRIVATE)
            tracker_read(tracker, 0, address, &shadow, part, NULL);
    }
}

/* Unicorn thinks the memory read-only and drops the store, which also spares it the search for
 * translations to invalidate. */
static bool on_write(uc_engine *uc, uc_mem_type type, uint64_t address, int size, int64_t value,
                     void *context)
{
    struct unicorn *unicorn = context;
    const struct view *view = unicorn->engine->tracker->view;
    (void)uc, (void)type;
    if (unicorn->hooks_memory && view_openness(view, address) == VIEW_PRIVATE &&
        view_openness(view, address + (uint64_t)size - 1) == VIEW_PRIVATE) {
        memcpy(view->data + address, &value, (size_t)size);
        memset(view->shadow + address, SHADOW_TOUCHED, (size_t)size);
        unicorn->private_uses++;
    }
    return true;
}

void private_pages_hook(struct unicorn *unicorn)
{
    uc_hook hook = 0;
    UNICORN(uc_hook_add)
    (unicorn->machine.uc, &hook, UC_HOOK_MEM_WRITE_PROT, on_write, unicorn, 1, 0);
    if (unicorn->hooks_memory)
        UNICORN(uc_hook_add)(unicorn->machine.uc, &hook, UC_HOOK_MEM_READ, on_read, unicorn, 1, 0);
}

void private_pages_map(struct unicorn *unicorn, guest_addr address)
{
    const struct view *view = unicorn->engine->tracker->view;
    if (view_openness(view, address) == VIEW_PRIVATE && unicorn->hooks_memory)
        machine_set_page(&unicorn->machine, page_floor(address), ACCESS_WRITE);
    if (view_openness(view, address) != VIEW_STABLE)
        return;
    struct range range = view_stable_range(view, address);
    windows_mirror(&unicorn->windows, address);
    for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES)
        machine_set_page(&unicorn->machine, page, ACCESS_READ);
}

void private_pages_lend_code(struct unicorn *unicorn)
{
    const struct engine *engine = unicorn->engine;
    if (engine->runs_slice)
        memcpy(engine->tracker->view->data + SLICE_ADDRESS, engine->lent_code, SLICE_CODE_BYTES);
    for (guest_addr page = SLICE_ADDRESS; page < SLICE_ADDRESS + SLICE_CODE_BYTES;
         page += PAGE_BYTES)
        machine_set_page(&unicorn->machine, page, engine->runs_slice ? ACCESS_READ : ACCESS_NONE);
}

void private_pages_closed(void *self, struct range range, enum openness was)
{
    struct unicorn *unicorn = self;
    for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES)
        machine_set_page(&unicorn->machine, page, ACCESS_NONE);
    if (was == VIEW_STABLE)
        windows_close(&unicorn->windows, range);
}

bool private_pages_reconsider(struct unicorn *unicorn)
{
    const struct view *view = unicorn->engine->tracker->view;
    if (unicorn->instructions < LEAST_HOOKED_INSTRUCTIONS &&
        (unicorn->hooks_memory || unicorn->private_uses < LEAST_STEPPED_SPANS))
        return false;
    bool wants_hooks =
        unicorn->private_uses * INSTRUCTIONS_PER_STEPPED_SPAN > unicorn->instructions;
    unicorn->private_uses = unicorn->instructions = 0;
    if (wants_hooks == unicorn->hooks_memory)
        return false;
    unicorn->hooks_memory = wants_hooks;
    for (uint32_t i = 0; i < view->page_count; i++)
        machine_set_page(&unicorn->machine, view->pages[i].address, ACCESS_NONE);
    return true;
}
