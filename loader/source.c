#include "loader/source.h"

#include "state/lazy.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define DW(function) LAZY("libdw.so.1", 0, dwarf_##function)

/* Both end the cycles that a damaged file can have. */
enum { MAX_TYPE_DEPTH = 8, MAX_DIMENSIONS = 8 };
enum { DWARF_XMM0 = 17 };

struct source {
    int file;
    guest_addr bias;
    Dwarf *dwarf; /* NULL without debug information */
    Dwarf_CFI *unwinding;
};

/* A question about one byte of the state. */
struct search {
    struct source *source;
    const struct registers *registers;
    guest_addr address;
    Dwarf_Addr pc;         /* as in the file */
    guest_addr frame_base; /* 0 if it is unknown */
};

struct source *source_open(const char *path, guest_addr bias)
{
    struct source source = {.file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), .bias = bias};
    source.dwarf = source.file >= 0 ? DW(begin)(source.file, DWARF_C_READ) : NULL;
    source.unwinding = source.dwarf ? DW(getcfi_elf)(DW(getelf)(source.dwarf)) : NULL;
    return g_memdup2(&source, sizeof source);
}

struct source *source_open_program(const char *path, guest_addr entry)
{
    struct source *source = source_open(path, 0);
    GElf_Ehdr header;
    if (source->dwarf && gelf_getehdr(DW(getelf)(source->dwarf), &header))
        source->bias = entry - header.e_entry;
    return source;
}

void source_close(struct source *source)
{
    if (!source)
        return;
    if (source->unwinding)
        DW(cfi_end)(source->unwinding);
    if (source->dwarf)
        DW(end)(source->dwarf);
    if (source->file >= 0)
        close(source->file);
    g_free(source);
}

static bool next_unit(const struct source *source, Dwarf_CU **unit, Dwarf_Die *root)
{
    return source->dwarf && DW(get_units)(source->dwarf, *unit, unit, NULL, NULL, root, NULL) == 0;
}

/* dwarf_addrdie would need .debug_aranges, which clang leaves out. */
static bool find_unit(const struct source *source, Dwarf_Addr pc, Dwarf_Die *root)
{
    for (Dwarf_CU *unit = NULL; next_unit(source, &unit, root);)
        if (root->addr && DW(haspc)(root, pc) > 0)
            return true;
    return false;
}

static Dwarf_Line *find_line(const struct source *source, guest_addr address, Dwarf_Die *root)
{
    const Dwarf_Addr pc = address - source->bias;
    return find_unit(source, pc, root) ? DW(getsrc_die)(root, pc) : NULL;
}

bool source_line(struct source *source, guest_addr address, const char **file, unsigned *line)
{
    Dwarf_Die root;
    Dwarf_Line *row = find_line(source, address, &root);
    int number = 0;
    if (!row || DW(lineno)(row, &number) != 0 || number <= 0)
        return false;
    *file = DW(linesrc)(row, NULL, NULL);
    *line = (unsigned)number;
    return *file != NULL;
}

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return DW(formstring)(DW(attr_integrate)(die, name, &attribute));
}

const char *source_directory(struct source *source, guest_addr address)
{
    Dwarf_Die root;
    return find_unit(source, address - source->bias, &root) ? text_attribute(&root, DW_AT_comp_dir)
                                                            : NULL;
}

static bool number_attribute(Dwarf_Die *die, unsigned name, Dwarf_Word *value)
{
    Dwarf_Attribute attribute;
    return DW(formudata)(DW(attr_integrate)(die, name, &attribute), value) == 0;
}

/* Without typedefs and qualifiers. */
static bool type_of(Dwarf_Die *die, Dwarf_Die *type, Dwarf_Word *size)
{
    Dwarf_Attribute attribute;
    return DW(formref_die)(DW(attr_integrate)(die, DW_AT_type, &attribute), type) &&
           DW(peel_type)(type, type) == 0 && DW(aggregate_size)(type, size) == 0 && *size > 0;
}

/* Where the state keeps a register that DWARF numbers; 0 if it does not. */
static guest_addr register_address(const struct registers *registers, Dwarf_Word number)
{
    static const uint8_t first_eight[] = {RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP};
    if (registers->mode_bits == 32)
        return number < 8 ? REGISTER_ADDRESS(gpr) + 8 * number : 0;
    if (number < GPR_COUNT)
        return REGISTER_ADDRESS(gpr) + 8 * (number < 8 ? first_eight[number] : number);
    return number >= DWARF_XMM0 && number < DWARF_XMM0 + VECTOR_COUNT
               ? REGISTER_ADDRESS(vector) + VECTOR_BYTES * (number - DWARF_XMM0)
               : 0;
}

/* 0 unless `address` is that of a general register. */
static guest_addr register_plus(const struct registers *registers, guest_addr address,
                                Dwarf_Word offset)
{
    const uint64_t index = (address - REGISTER_ADDRESS(gpr)) / 8;
    return index < GPR_COUNT ? registers->gpr[index] + offset : 0;
}

/* The address in the state that one operation names, or 0. */
static guest_addr place_of(const struct search *search, Dwarf_Attribute *attribute, Dwarf_Op *op)
{
    const struct registers *registers = search->registers;
    Dwarf_Attribute indexed;
    Dwarf_Addr address = 0;
    if (op->atom >= DW_OP_reg0 && op->atom <= DW_OP_reg31)
        return register_address(registers, (Dwarf_Word)op->atom - DW_OP_reg0);
    if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
        return register_plus(
            registers, register_address(registers, (Dwarf_Word)op->atom - DW_OP_breg0), op->number);
    switch (op->atom) {
    case DW_OP_regx:
        return register_address(registers, op->number);
    case DW_OP_bregx:
        return register_plus(registers, register_address(registers, op->number), op->number2);
    case DW_OP_fbreg:
        return search->frame_base ? search->frame_base + op->number : 0;
    case DW_OP_addr:
        return op->number + search->source->bias;
    case DW_OP_addrx:
        return DW(getlocation_attr)(attribute, op, &indexed) == 0 &&
                       DW(formaddr)(&indexed, &address) == 0
                   ? address + search->source->bias
                   : 0;
    default:
        return 0;
    }
}

/* NULL unless the location is a single operation. Longer ones compute a value, or scatter it. */
static Dwarf_Op *location_of(const struct search *search, Dwarf_Die *die, unsigned name,
                             Dwarf_Attribute *attribute)
{
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    return DW(attr)(die, name, attribute) &&
                   DW(getlocation_addr)(attribute, search->pc, &ops, &count, 1) == 1 && count == 1
               ? ops
               : NULL;
}

static guest_addr call_frame_address(const struct search *search)
{
    Dwarf_CFI *unwinding = search->source->unwinding;
    Dwarf_Frame *frame = NULL;
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    const bool known = unwinding && DW(cfi_addrframe)(unwinding, search->pc, &frame) == 0 &&
                       DW(frame_cfa)(frame, &ops, &count) == 0 && count == 1;
    const guest_addr address = known ? place_of(search, NULL, ops) : 0;
    free(frame);
    return address;
}

static guest_addr frame_base_of(const struct search *search, Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *op = location_of(search, function, DW_AT_frame_base, &attribute);
    if (!op)
        return 0;
    if (op->atom == DW_OP_call_frame_cfa)
        return call_frame_address(search);
    const guest_addr place = place_of(search, &attribute, op);
    return place >= REGISTER_PAGE ? register_plus(search->registers, place, 0) : place;
}

static bool first_child(Dwarf_Die *parent, Dwarf_Die *child)
{
    return DW(child)(parent, child) == 0;
}

static bool next_sibling(Dwarf_Die *die)
{
    return DW(siblingof)(die, die) == 0;
}

/* Each of these two appends a step to the name, and moves `type` and `offset` into that part. */
static bool enter_element(GString *name, Dwarf_Die *type, Dwarf_Word *offset)
{
    Dwarf_Die array = *type;
    Dwarf_Die bounds;
    Dwarf_Word size = 0;
    Dwarf_Word stride = 0;
    if (DW(aggregate_size)(&array, &stride) != 0 || !type_of(&array, type, &size))
        return false;
    bool more = first_child(&array, &bounds);
    for (unsigned i = 0; more && i < MAX_DIMENSIONS; i++, more = next_sibling(&bounds)) {
        Dwarf_Word lowest = 0;
        Dwarf_Word count = 0;
        if (!number_attribute(&bounds, DW_AT_lower_bound, &lowest))
            lowest = 0;
        if (number_attribute(&bounds, DW_AT_upper_bound, &count))
            count += 1 - lowest;
        else if (!number_attribute(&bounds, DW_AT_count, &count))
            return false;
        if (count == 0 || stride < count)
            return false;
        stride /= count;
        g_string_append_printf(name, "[%" PRIu64 "]", *offset / stride + lowest);
        *offset %= stride;
    }
    return true;
}

static bool enter_member(GString *name, Dwarf_Die *type, Dwarf_Word *offset)
{
    Dwarf_Die member;
    for (bool more = first_child(type, &member); more; more = next_sibling(&member)) {
        const char *field = text_attribute(&member, DW_AT_name);
        Dwarf_Word start = 0;
        Dwarf_Word size = 0;
        if (field && number_attribute(&member, DW_AT_data_member_location, &start) &&
            type_of(&member, type, &size) && *offset - start < size) {
            g_string_append_printf(name, ".%s", field);
            *offset -= start;
            return true;
        }
    }
    return false;
}

/* Such as "grid[3][4].mass". */
static char *name_of_part(const char *variable, Dwarf_Die type, Dwarf_Word offset, bool by_columns)
{
    GString *name = g_string_new(variable);
    bool deeper = true;
    for (unsigned depth = 0; deeper && depth < MAX_TYPE_DEPTH; depth++) {
        const int tag = DW(tag)(&type);
        deeper = tag == DW_TAG_array_type
                     ? !by_columns && enter_element(name, &type, &offset)
                     : (tag == DW_TAG_structure_type || tag == DW_TAG_class_type) &&
                           enter_member(name, &type, &offset);
    }
    return g_string_free(name, false);
}

static bool is_fortran(Dwarf_Die *die)
{
    Dwarf_Die root;
    const int language = DW(srclang)(DW(diecu)(die, &root, NULL, NULL));
    return language == DW_LANG_Fortran77 || language == DW_LANG_Fortran90 ||
           language == DW_LANG_Fortran95 || language == DW_LANG_Fortran03 ||
           language == DW_LANG_Fortran08;
}

static char *search_scope(const struct search *search, Dwarf_Die *scope)
{
    Dwarf_Die die;
    for (bool more = first_child(scope, &die); more; more = next_sibling(&die)) {
        const int tag = DW(tag)(&die);
        if (tag != DW_TAG_variable && tag != DW_TAG_formal_parameter)
            continue;
        Dwarf_Attribute attribute;
        Dwarf_Die type;
        Dwarf_Word size = 0;
        Dwarf_Op *op = location_of(search, &die, DW_AT_location, &attribute);
        const guest_addr start = op ? place_of(search, &attribute, op) : 0;
        const char *name = start != 0 ? text_attribute(&die, DW_AT_name) : NULL;
        if (name && type_of(&die, &type, &size) && search->address - start < size)
            return name_of_part(name, type, search->address - start, is_fortran(&die));
    }
    return NULL;
}

static bool enter_scope(const struct search *search, Dwarf_Die *scope)
{
    Dwarf_Die child;
    for (bool more = first_child(scope, &child); more; more = next_sibling(&child)) {
        if (DW(haspc)(&child, search->pc) > 0) {
            *scope = child;
            return true;
        }
    }
    return false;
}

/* dwarf_getscopes would leave out the callers of an inlined function, whose variables are live. The
 * innermost name wins. */
static char *search_locals(struct search *search)
{
    Dwarf_Die scope;
    char *innermost = NULL;
    if (!find_unit(search->source, search->pc, &scope))
        return NULL;
    while (enter_scope(search, &scope)) {
        if (DW(tag)(&scope) == DW_TAG_subprogram)
            search->frame_base = frame_base_of(search, &scope);
        char *name = search_scope(search, &scope);
        if (name) {
            g_free(innermost);
            innermost = name;
        }
    }
    return innermost;
}

char *source_variable(struct source *source, const struct registers *registers, guest_addr address)
{
    struct search search = {source, registers, address, registers->rip - source->bias, 0};
    char *name = search_locals(&search);
    Dwarf_Die root;
    for (Dwarf_CU *unit = NULL;
         !name && address < REGISTER_PAGE && next_unit(source, &unit, &root);)
        name = root.addr ? search_scope(&search, &root) : NULL;
    return name;
}
