#include "tools/gdb/target.h"

#define VECTOR_TYPES                                                                               \
    "<vector id='v4f' type='ieee_single' count='4'/>"                                              \
    "<vector id='v2d' type='ieee_double' count='2'/>"                                              \
    "<vector id='v16i8' type='int8' count='16'/>"                                                  \
    "<vector id='v4i32' type='int32' count='4'/>"                                                  \
    "<vector id='v2i64' type='int64' count='2'/>"                                                  \
    "<union id='vec128'><field name='v4_float' type='v4f'/><field name='v2_double' type='v2d'/>"   \
    "<field name='v16_int8' type='v16i8'/><field name='v4_int32' type='v4i32'/>"                   \
    "<field name='v2_int64' type='v2i64'/><field name='uint128' type='uint128'/></union>"

#define FLAGS_TYPE                                                                                 \
    "<flags id='flags' size='4'><field name='CF' start='0' end='0'/>"                              \
    "<field name='PF' start='2' end='2'/><field name='AF' start='4' end='4'/>"                     \
    "<field name='ZF' start='6' end='6'/><field name='SF' start='7' end='7'/>"                     \
    "<field name='IF' start='9' end='9'/><field name='DF' start='10' end='10'/>"                   \
    "<field name='OF' start='11' end='11'/></flags>"

enum { X87_BYTES = 10, HALF_VECTOR = VECTOR_BYTES / 2, LINUX_CS = 0x33, LINUX_SS = 0x2b };

struct walk {
    GString *xml;
    GByteArray *values;
    bool is_wide;
};

static G_GNUC_PRINTF(5, 6) void add(struct walk *walk, const void *value, unsigned size,
                                    const char *type, const char *name_format, ...)
{
    va_list arguments;
    va_start(arguments, name_format);
    g_autofree char *name = g_strdup_vprintf(name_format, arguments);
    va_end(arguments);
    g_string_append_printf(walk->xml, "<reg name='%s' bitsize='%u' type='%s'/>", name, 8 * size,
                           type);
    g_byte_array_append(walk->values, value, size);
}

static void add_small(struct walk *walk, const char *name, uint32_t value)
{
    add(walk, &value, sizeof value, "int", "%s", name);
}

static void start_feature(struct walk *walk, const char *name, const char *types)
{
    g_string_append_printf(walk->xml, "%s<feature name='org.gnu.gdb.i386.%s'>%s",
                           walk->values->len > 0 ? "</feature>" : "", name, types);
}

/* gdb wants two bits for each physical register. All that are in use count as valid. */
static uint32_t full_tags(uint8_t abridged)
{
    uint32_t tags = 0;
    FOR_EACH_BIT(empty, (uint8_t)~abridged)
        tags |= 3U << 2 * empty;
    return tags;
}

static void add_core(struct walk *walk, const struct registers *registers, bool is_linux)
{
    static const struct {
        const char *name;
        enum gpr number;
    } first[] = {{"ax", RAX}, {"bx", RBX}, {"cx", RCX}, {"dx", RDX},
                 {"si", RSI}, {"di", RDI}, {"bp", RBP}, {"sp", RSP}};
    static const char *const zero_segments[] = {"ds", "es", "fs", "gs"};
    static const char *const x87_pointers[] = {"fiseg", "fioff", "foseg", "fooff", "fop"};
    const unsigned size = walk->is_wide ? 8 : 4;
    const char prefix = walk->is_wide ? 'r' : 'e';
    const char *integer = walk->is_wide ? "int64" : "int32";

    start_feature(walk, "core", FLAGS_TYPE);
    for (size_t i = 0; i < G_N_ELEMENTS(first); i++)
        add(walk, &registers->gpr[first[i].number], size,
            first[i].number == RBP || first[i].number == RSP ? "data_ptr" : integer, "%c%s", prefix,
            first[i].name);
    for (unsigned i = R8; i < GPR_COUNT && walk->is_wide; i++)
        add(walk, &registers->gpr[i], size, integer, "r%u", i);
    add(walk, &registers->rip, size, "code_ptr", "%cip", prefix);
    add(walk, &(uint64_t){registers_rflags(registers)}, 4, "flags", "eflags");
    add_small(walk, "cs", is_linux ? LINUX_CS : 0);
    add_small(walk, "ss", is_linux ? LINUX_SS : 0);
    for (size_t i = 0; i < G_N_ELEMENTS(zero_segments); i++)
        add_small(walk, zero_segments[i], 0);
    for (unsigned i = 0; i < G_N_ELEMENTS(registers->x87.stack); i++)
        add(walk, registers->x87.stack[i], X87_BYTES, "i387_ext", "st%u", i);
    add_small(walk, "fctrl", registers->x87.control);
    add_small(walk, "fstat", registers->x87.status);
    add_small(walk, "ftag", full_tags(registers->x87.tags));
    for (size_t i = 0; i < G_N_ELEMENTS(x87_pointers); i++)
        add_small(walk, x87_pointers[i], 0);
}

void target_describe(const struct registers *registers, bool is_linux, GString *xml,
                     GByteArray *values)
{
    struct walk walk = {xml, values, registers->mode_bits != 32};
    const unsigned vectors = walk.is_wide ? VECTOR_COUNT : VECTOR_COUNT / 2;
    g_string_printf(xml, "<target><architecture>%s</architecture><osabi>%s</osabi>",
                    walk.is_wide ? "i386:x86-64" : "i386", is_linux ? "GNU/Linux" : "none");
    add_core(&walk, registers, is_linux);
    start_feature(&walk, "sse", VECTOR_TYPES);
    for (unsigned i = 0; i < vectors; i++)
        add(&walk, registers->vector[i], HALF_VECTOR, "vec128", "xmm%u", i);
    add_small(&walk, "mxcsr", registers->mxcsr);
    if (is_linux) {
        start_feature(&walk, "linux", "");
        add(&walk, &(int64_t){-1}, sizeof(int64_t), "int", "orig_rax");
        start_feature(&walk, "segments", "");
        add(&walk, &registers->fs_base, sizeof(guest_addr), "int", "fs_base");
        add(&walk, &registers->gs_base, sizeof(guest_addr), "int", "gs_base");
    }
    start_feature(&walk, "avx", "");
    for (unsigned i = 0; i < vectors; i++)
        add(&walk, registers->vector[i] + HALF_VECTOR, HALF_VECTOR, "uint128", "ymm%uh", i);
    g_string_append(xml, "</feature></target>");
}
