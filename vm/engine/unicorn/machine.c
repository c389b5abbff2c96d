#include "vm/engine/unicorn/machine.h"

#include "state/failure.h"
#include "state/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

/* Physical addresses: guest memory, then the tables. Unicorn looks up a region by
 * virtual address before it translates, so a last region covers every address that is left. */
#define TABLES_BASE GUEST_LIMIT

/* The tables lie flat, lowest level first. These are indices of 8-byte entries. */
#define DIRECTORIES GUEST_PAGES
#define POINTERS (DIRECTORIES + GUEST_LIMIT / TABLE_SPAN)
#define ROOT (POINTERS + 512)
#define SCRATCH (ROOT + 512) /* a page for the code that sets the machine up */
#define TABLES_BYTES ((SCRATCH + 512) * sizeof(uint64_t))

#define SWITCH_PAGE (TABLES_BASE + TABLES_BYTES) /* see `machine_refresh_tlb` */

enum { ENTRY_READ = 0x61 /* present, accessed, dirty */, ENTRY_WRITE = ENTRY_READ | 0x2 };
#define CR0_PAGING UINT64_C(0x80010001) /* with protection and write protection */
#define CR4_PAE_AND_SSE UINT64_C(0x620)

static uint64_t physical(uint64_t index)
{
    return TABLES_BASE + index * sizeof(uint64_t);
}

static void write_control(const struct machine *machine, int name, uint64_t value)
{
    UNICORN(uc_reg_write)(machine->uc, name, &value);
}

/* No page table leads to the last region, so these only give it its permissions. */
static uint64_t never_read(uc_engine *uc, uint64_t offset, unsigned size, void *context)
{
    (void)uc, (void)offset, (void)size, (void)context;
    return 0;
}

static void never_written(uc_engine *uc, uint64_t offset, unsigned size, uint64_t value,
                          void *context)
{
    (void)uc, (void)offset, (void)size, (void)value, (void)context;
}

static uc_err map_regions(struct machine *machine, void *memory, bool writable)
{
    const uint64_t rest = SWITCH_PAGE + PAGE_BYTES;
    uc_engine *uc = machine->uc;
    uc_err status = UNICORN(uc_mem_map_ptr)(uc, 0, GUEST_LIMIT, UC_PROT_ALL, memory);
    /* Only protecting it afterwards makes Unicorn drop the stores. */
    if (status == UC_ERR_OK && !writable)
        status = UNICORN(uc_mem_protect)(uc, 0, GUEST_LIMIT, UC_PROT_READ | UC_PROT_EXEC);
    if (status == UC_ERR_OK)
        status =
            UNICORN(uc_mem_map_ptr)(uc, TABLES_BASE, TABLES_BYTES, UC_PROT_ALL, machine->tables);
    if (status == UC_ERR_OK)
        status = UNICORN(uc_mem_map_ptr)(uc, SWITCH_PAGE, PAGE_BYTES, UC_PROT_ALL, machine->tables);
    machine->switch_writable = true;
    if (status == UC_ERR_OK)
        status = UNICORN(uc_mmio_map)(uc, rest, -rest, never_read, NULL, never_written, NULL);
    return status;
}

bool machine_reserve(struct machine *machine, GError **error)
{
    *machine = (struct machine){
        .tables = host_reserve(0, TABLES_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE)};
    return machine->tables ||
           fail(error, STATUS_FAILED, "cannot get memory for Unicorn: %s", g_strerror(errno));
}

/* 32-bit code runs in compatibility mode, so the page tables serve it too. */
static uc_err enter_32_bit_code(struct machine *machine)
{
    /* mov ss, eax; mov ds, eax; mov es, eax; push 8; push 0x1000; retfq */
    static const uint8_t code[] = {0x8e, 0xd0, 0x8e, 0xd8, 0x8e, 0xc0, 0x6a, 0x08,
                                   0x68, 0x00, 0x10, 0x00, 0x00, 0x48, 0xcb};
    static const uint64_t descriptors[] = {0, 0x00cf9b000000ffff, 0x00cf93000000ffff};
    const size_t table = SCRATCH + 256;
    memcpy(&machine->tables[table], descriptors, sizeof descriptors);
    UNICORN(uc_reg_write)
    (machine->uc, UC_X86_REG_GDTR,
     &(uc_x86_mmr){.base = physical(table), .limit = sizeof descriptors - 1});
    write_control(machine, UC_X86_REG_RAX, 0x10);
    write_control(machine, UC_X86_REG_RSP, physical(table));
    memcpy(&machine->tables[SCRATCH], code, sizeof code);
    return UNICORN(uc_emu_start)(machine->uc, physical(SCRATCH), 0x1000, 0, 0);
}

bool machine_start(struct machine *machine, void *memory, bool writable, unsigned bits,
                   GError **error)
{
    uc_err status = UNICORN(uc_open)(UC_ARCH_X86, UC_MODE_64, &machine->uc);
    if (status == UC_ERR_OK)
        status = map_regions(machine, memory, writable);
    if (status == UC_ERR_OK)
        status = UNICORN(uc_context_alloc)(machine->uc, &machine->clean);
    if (status == UC_ERR_OK && bits == 32)
        status = enter_32_bit_code(machine);
    machine->bits = bits;
    /* With no exit addresses listed, no address of the guest's ends a run. */
    if (status == UC_ERR_OK)
        status = UNICORN(uc_ctl)(machine->uc, UC_CTL_WRITE(UC_CTL_UC_USE_EXITS, 1), 1);
    if (status != UC_ERR_OK)
        return fail(error, STATUS_FAILED, "cannot start Unicorn: %s", UNICORN(uc_strerror)(status));

    machine->tables[ROOT] = physical(POINTERS) | ENTRY_WRITE;
    for (uint64_t i = 0; i < GUEST_LIMIT / GIB(1); i++)
        machine->tables[POINTERS + i] = physical(DIRECTORIES + i * 512) | ENTRY_WRITE;
    uint64_t cr0 = 0;
    UNICORN(uc_reg_read)(machine->uc, UC_X86_REG_CR0, &cr0);
    write_control(machine, UC_X86_REG_CR3, physical(ROOT));
    write_control(machine, UC_X86_REG_CR4, CR4_PAE_AND_SSE);
    write_control(machine, UC_X86_REG_CR0, cr0 | CR0_PAGING);
    UNICORN(uc_context_save)(machine->uc, machine->clean);
    machine->stale_tlb = true;
    return true;
}

void machine_stop(struct machine *machine)
{
    if (machine->clean)
        UNICORN(uc_context_free)(g_steal_pointer(&machine->clean));
    if (machine->uc)
        UNICORN(uc_close)(g_steal_pointer(&machine->uc));
}

void machine_close(struct machine *machine)
{
    machine_stop(machine);
    if (machine->tables)
        munmap(machine->tables, TABLES_BYTES);
}

void machine_set_page(struct machine *machine, guest_addr page, enum page_access access)
{
    static const uint64_t bits[] = {0, ENTRY_READ, ENTRY_WRITE};
    uint64_t *entry = &machine->tables[page >> PAGE_BITS];
    uint64_t value = access == ACCESS_NONE ? 0 : page | bits[access];
    machine->stale_tlb |= *entry != 0 && *entry != value;
    *entry = value;
    machine->tables[DIRECTORIES + page / TABLE_SPAN] =
        physical(page / TABLE_SPAN * 512) | ENTRY_WRITE;
}

bool machine_has_table(const struct machine *machine, guest_addr address)
{
    return machine->tables[DIRECTORIES + address / TABLE_SPAN] != 0;
}

void machine_drop_tables(struct machine *machine, struct range range)
{
    uint64_t first = range.start / TABLE_SPAN;
    uint64_t end = (range.end + TABLE_SPAN - 1) / TABLE_SPAN;
    memset(&machine->tables[DIRECTORIES + first], 0, (end - first) * sizeof(uint64_t));
    machine->stale_tlb = true;
}

/* Unicorn 2.0.1 has no call for this, and writing CR3 does not do it. Changing a region does. */
void machine_refresh_tlb(struct machine *machine)
{
    if (!machine->stale_tlb)
        return;
    machine->switch_writable = !machine->switch_writable;
    UNICORN(uc_mem_protect)
    (machine->uc, SWITCH_PAGE, PAGE_BYTES, machine->switch_writable ? UC_PROT_ALL : UC_PROT_READ);
    machine->stale_tlb = false;
}

/* Unicorn finds translations by physical address, so the page must be mapped meanwhile. */
void machine_forget_code(struct machine *machine, guest_addr page)
{
    uint64_t *directory = &machine->tables[DIRECTORIES + page / TABLE_SPAN];
    uint64_t saved[] = {*directory, machine->tables[page >> PAGE_BITS]};
    machine_set_page(machine, page, ACCESS_READ);
    machine_refresh_tlb(machine);
    UNICORN(uc_ctl)(machine->uc, UC_CTL_WRITE(UC_CTL_TB_REMOVE_CACHE, 2), page, page + PAGE_BYTES);
    *directory = saved[0];
    machine->tables[page >> PAGE_BITS] = saved[1];
    machine->stale_tlb = true;
}

struct transfer {
    int names[GPR_COUNT + VECTOR_COUNT + 4];
    void *values[GPR_COUNT + VECTOR_COUNT + 4];
    int count;
};

static void add(struct transfer *transfer, int name, void *value)
{
    transfer->names[transfer->count] = name;
    transfer->values[transfer->count++] = value;
}

static void list(struct transfer *transfer, struct registers *registers, struct register_set set,
                 uint64_t *rflags)
{
    static const int gprs[GPR_COUNT] = {
        UC_X86_REG_RAX, UC_X86_REG_RCX, UC_X86_REG_RDX, UC_X86_REG_RBX,
        UC_X86_REG_RSP, UC_X86_REG_RBP, UC_X86_REG_RSI, UC_X86_REG_RDI,
        UC_X86_REG_R8,  UC_X86_REG_R9,  UC_X86_REG_R10, UC_X86_REG_R11,
        UC_X86_REG_R12, UC_X86_REG_R13, UC_X86_REG_R14, UC_X86_REG_R15};
    transfer->count = 0;
    FOR_EACH_BIT(gpr, set.gprs)
        add(transfer, gprs[gpr], &registers->gpr[gpr]);
    FOR_EACH_BIT(vector, set.vectors)
        add(transfer, UC_X86_REG_XMM0 + (int)vector, registers->vector[vector]);
    if (set.flags)
        add(transfer, UC_X86_REG_EFLAGS, rflags);
}

void machine_read_registers(const struct machine *machine, struct registers *registers,
                            struct register_set set)
{
    struct transfer transfer;
    uint64_t rflags = 0;
    list(&transfer, registers, set, &rflags);
    UNICORN(uc_reg_read_batch)(machine->uc, transfer.names, transfer.values, transfer.count);
    if (set.flags)
        registers_set_rflags(registers, rflags);
}

void machine_write_registers(const struct machine *machine, struct registers *registers,
                             struct register_set set)
{
    struct transfer transfer;
    uint64_t rflags = registers_rflags(registers);
    list(&transfer, registers, set, &rflags);
    if (set.bases) {
        add(&transfer, UC_X86_REG_FS_BASE, &registers->fs_base);
        add(&transfer, UC_X86_REG_GS_BASE, &registers->gs_base);
    }
    UNICORN(uc_reg_write_batch)(machine->uc, transfer.names, transfer.values, transfer.count);
}
