/* vm/pc/memory.c - the guest's own page tables, and accesses through them. There is no TLB. */
#include "vm/pc/parts.h"

#include <inttypes.h>

enum { PRESENT = 1, WRITABLE = 2, ACCESSED = 0x20, DIRTY = 0x40, LARGE = 0x80 };
enum { CODE_PRESENT = 1, CODE_WRITE = 2, CODE_FETCH = 16 };
#define NO_EXECUTE BIT(63)
#define FRAME_MASK UINT64_C(0x000ffffffffff000)

void pc_follow_control_registers(struct pc *pc)
{
    struct system *system = &pc->system;
    const bool paging = system->cr[0] & CR0_PAGING;
    system->has_built_in_map &= paging && system->cr[3] == 0;
    system->efer = (system->efer & ~EFER_LONG_ACTIVE) |
                   (paging && (system->efer & EFER_LONG_ENABLED) ? EFER_LONG_ACTIVE : 0);
    pc->registers->privilege = IN_RING_0 | (paging && !system->has_built_in_map ? WITH_PAGING : 0);
    if (pc->registers->privilege & WITH_PAGING)
        engine_forget_code(pc->engine);
}

static bool page_fault(struct pc *pc, guest_addr linear, unsigned need, unsigned code)
{
    if (need == 0)
        return false;
    pc->system.cr[2] = linear;
    return pc_raise(
        pc, PAGE_FAULT,
        code | (need == PAGE_WRITE ? CODE_WRITE : 0U) |
            (need == PAGE_EXECUTE && (pc->system.efer & EFER_NO_EXECUTE) ? CODE_FETCH : 0U));
}

static void mark_entry(struct memory *memory, guest_addr place, uint64_t entry, uint8_t bits)
{
    if ((entry & bits) != bits)
        memory_write(memory, place, &(uint8_t){(uint8_t)entry | bits}, 1);
}

static bool forbids(const struct system *system, uint64_t entry, unsigned need)
{
    return need == PAGE_WRITE ? !(entry & WRITABLE) && (system->cr[0] & CR0_WRITE_PROTECT)
                              : need == PAGE_EXECUTE && (entry & NO_EXECUTE);
}

/* The lowest bit of the address that indexes the first table. */
static unsigned first_shift(const struct system *system)
{
    return system->efer & EFER_LONG_ACTIVE ? 39 : system->cr[4] & CR4_PAE ? 30 : 22;
}

static bool is_last(const struct system *system, uint64_t entry, unsigned shift)
{
    return shift == PAGE_BITS || ((entry & LARGE) && (system->cr[4] & (CR4_PAE | CR4_LARGE_PAGES)));
}

bool pc_translate(void *context, guest_addr linear, unsigned need, guest_addr *physical)
{
    struct pc *pc = context;
    const struct system *system = &pc->system;
    struct memory *memory = pc->space->state.memory;
    const bool is_long = system->efer & EFER_LONG_ACTIVE;
    const bool wide = system->cr[4] & CR4_PAE;
    const unsigned index_bits = wide ? 9 : 10;
    const unsigned entry_bytes = wide ? 8 : 4;
    uint64_t table = system->cr[3] & (wide && !is_long ? ~UINT64_C(31) : FRAME_MASK);
    bool forbidden = false;

    if (linear != (uint64_t)sign_extend(linear, 48))
        return need != 0 && pc_raise(pc, PROTECTION_FAULT, 0);
    for (unsigned shift = first_shift(system);; shift -= index_bits) {
        const guest_addr place = table + (linear >> shift & low_bits(index_bits)) * entry_bytes;
        const bool only_points = !is_long && shift == 30;
        uint64_t entry = 0;
        if (!memory_read(memory, place, &entry, entry_bytes) || !(entry & PRESENT))
            return page_fault(pc, linear, need, 0);
        forbidden |= !only_points && forbids(system, entry, need);
        const bool last = is_last(system, entry, shift);
        if (last && forbidden)
            return page_fault(pc, linear, need, CODE_PRESENT);
        if (need != 0 && !only_points)
            mark_entry(memory, place, entry, ACCESSED | (last && need == PAGE_WRITE ? DIRTY : 0));
        table = entry & FRAME_MASK;
        if (last) {
            *physical = (table & ~low_bits(shift)) | (linear & low_bits(shift));
            return true;
        }
    }
}

bool pc_no_memory(struct pc *pc, guest_addr address)
{
    return pc_stop(pc, SIGSEGV, "it has no memory or device behind address 0x%" PRIx64, address);
}

static bool access_linear(struct pc *pc, guest_addr linear, uint8_t *bytes, size_t size,
                          unsigned need)
{
    struct memory *memory = pc->space->state.memory;
    for (size_t done = 0, part = 0; done < size; done += part) {
        guest_addr physical = linear + done;
        part = bytes_in_page(physical, size - done);
        if ((pc->registers->privilege & WITH_PAGING) &&
            !pc_translate(pc, physical, need, &physical))
            return false;
        if (need == PAGE_WRITE ? !memory_write(memory, physical, bytes + done, part)
                               : !memory_read(memory, physical, bytes + done, part))
            return pc_no_memory(pc, linear + done);
    }
    return true;
}

bool pc_load(struct pc *pc, guest_addr linear, void *bytes, size_t size)
{
    return access_linear(pc, linear, bytes, size, PAGE_READ);
}

bool pc_store(struct pc *pc, guest_addr linear, const void *bytes, size_t size)
{
    return access_linear(pc, linear, (uint8_t *)bytes, size, PAGE_WRITE);
}

bool pc_push(struct pc *pc, uint64_t value, size_t size)
{
    return pc_store(pc, pc->registers->gpr[RSP] -= size, &value, size);
}

bool pc_pop(struct pc *pc, uint64_t *value, size_t size)
{
    *value = 0;
    pc->registers->gpr[RSP] += size;
    return pc_load(pc, pc->registers->gpr[RSP] - size, value, size);
}
