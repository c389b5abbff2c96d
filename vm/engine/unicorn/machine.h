/* vm/engine/unicorn/machine.h - one Unicorn instance, set up as a processor with paging.
 *
 * Unicorn's own memory faults are imprecise and its regions are slow to change. Page faults of the
 * emulated processor are precise, and a page-table entry is cheap. So Unicorn sees all of guest
 * memory as one region, and page tables say what may be touched. Unicorn takes only the
 * permissions from them: a physical address always equals the virtual one.
 */
#ifndef ASCVM_VM_ENGINE_UNICORN_MACHINE_H
#define ASCVM_VM_ENGINE_UNICORN_MACHINE_H

#include "state/lazy.h"
#include "state/registers.h"

#include <glib.h>
#include <unicorn/unicorn.h>

#ifndef UNICORN_FOLDER
#define UNICORN_FOLDER ""
#endif

/* Unicorn has functions of its own with GLib's names, and must keep using those. */
#define UNICORN(function)                                                                          \
    LAZY(UNICORN_FOLDER "libunicorn.so." G_STRINGIFY(UC_API_MAJOR), RTLD_DEEPBIND, function)

enum page_access { ACCESS_NONE, ACCESS_READ, ACCESS_WRITE };

/* What one page table maps. */
#define TABLE_SPAN MIB(2)

struct machine {
    uc_engine *uc;
    uc_context *clean; /* exceptions escalate unless this is restored after each */
    unsigned bits;
    uint64_t *tables;
    bool stale_tlb;
    bool switch_writable;
};

/* The tables can be used before Unicorn is started. */
bool machine_reserve(struct machine *machine, GError **error);
/* If `memory` is not `writable`, stores go to a UC_HOOK_MEM_WRITE_PROT hook and no further. */
bool machine_start(struct machine *machine, void *memory, bool writable, unsigned bits,
                   GError **error);
/* Drops the instance with its hooks and translations, and keeps the tables. */
void machine_stop(struct machine *machine);
void machine_close(struct machine *machine);

void machine_set_page(struct machine *machine, guest_addr page, enum page_access access);
/* A dropped table maps nothing, and its entries must all be set again. */
bool machine_has_table(const struct machine *machine, guest_addr address);
void machine_drop_tables(struct machine *machine, struct range range);
/* Must follow any change that takes access away, before Unicorn runs on. */
void machine_refresh_tlb(struct machine *machine);

void machine_forget_code(struct machine *machine, guest_addr page);

/* Which registers to move. Unicorn holds no x87 or AVX state, and has no use for MXCSR. */
struct register_set {
    uint16_t gprs;
    uint16_t vectors;
    bool flags;
    bool bases; /* of the segments, which only ever go in */
};

void machine_read_registers(const struct machine *machine, struct registers *registers,
                            struct register_set set);
void machine_write_registers(const struct machine *machine, struct registers *registers,
                             struct register_set set);

#endif
