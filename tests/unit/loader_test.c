#include "loader/stack.h"
#include "loader/symbols.h"
#include "state/failure.h"
#include "state/state.h"
#include "tests/unit/suites.h"

#include <elf.h>
#include <string.h>

#define BASE UINT64_C(0x400000)

struct tiny_program {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    uint8_t code[8];
    uint8_t data[8];
};

static struct tiny_program tiny_program(void)
{
    const uint64_t data = offsetof(struct tiny_program, data);
    return (struct tiny_program){
        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
                               EV_CURRENT},
                   .e_type = ET_DYN,
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_entry = offsetof(struct tiny_program, code),
                   .e_phoff = sizeof(Elf64_Ehdr),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 2},
        .segments = {{PT_LOAD, PF_R | PF_X, 0, 0, 0, data, data, PAGE_BYTES},
                     {PT_LOAD, PF_R | PF_W, data, PAGE_BYTES + data, 0, 4, 2 * PAGE_BYTES,
                      PAGE_BYTES}},
        .code = {0xc3},
        .data = {1, 2, 3, 4, 5, 6, 7, 8},
    };
}

static bool load(struct memory *memory, const struct tiny_program *program, size_t size,
                 struct elf_image *image, GError **error)
{
    g_autoptr(GBytes) contents = g_bytes_new(program, size);
    memory_unmap(memory, (struct range){0, GUEST_LIMIT});
    bool loaded = elf_load(memory, "tiny", contents, BASE, GIB(1), image, error);
    return loaded;
}

START_TEST(segments_get_their_bytes_zeros_and_permissions)
{
    struct state state = {.memory = memory_create(false, NULL)};
    struct tiny_program program = tiny_program();
    struct elf_image image;
    ck_assert(load(state.memory, &program, sizeof program, &image, NULL));
    ck_assert_uint_eq(state_value(&state, image.entry, 1), 0xc3);
    ck_assert_uint_eq(image.program_headers, BASE + sizeof(Elf64_Ehdr));
    ck_assert_uint_eq(state_value(&state, BASE + program.segments[1].p_vaddr, 8), 0x04030201);
    ck_assert_uint_eq(memory_page_flags(state.memory, BASE) & PAGE_PERMISSIONS,
                      PAGE_READ | PAGE_EXECUTE);
    ck_assert_uint_eq(memory_span(state.memory, BASE + PAGE_BYTES, MIB(1), PAGE_WRITE),
                      3 * PAGE_BYTES);
    memory_destroy(state.memory);
}

START_TEST(a_damaged_file_loads_or_is_refused_with_a_reason)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    struct memory *memory = memory_create(false, NULL);
    struct elf_image image;
    for (size_t size = 0; size < offsetof(struct tiny_program, data) + 4; size++) {
        g_autoptr(GError) error = NULL;
        struct tiny_program program = tiny_program();
        ck_assert(!load(memory, &program, size, &image, &error));
        ck_assert_int_eq(error->code, STATUS_CANNOT_LOAD);
    }
    for (int round = 0; round < 2000; round++) {
        g_autoptr(GError) error = NULL;
        struct tiny_program program = tiny_program();
        for (int change = 0; change < 3; change++)
            random_fill(random, (uint8_t *)&program + random_below(random, sizeof program), 1);
        ck_assert(load(memory, &program, sizeof program, &image, &error) == (error == NULL));
    }
    memory_destroy(memory);
}

START_TEST(the_stack_holds_the_arguments)
{
    struct state state = {.memory = memory_create(false, NULL)};
    g_autofree char *huge = g_strnfill(ARGUMENT_AREA_BYTES, 'x');
    char *arguments[] = {"program", "two", NULL};
    char *environment[] = {"A=1", NULL};
    struct start_data start = {.path = "program",
                               .arguments = arguments,
                               .environment = environment,
                               .program = &(struct elf_image){.entry = BASE}};
    memory_map(state.memory, (struct range){BASE, BASE + ARGUMENT_AREA_BYTES}, PAGE_WRITE);

    ck_assert(stack_build(state.memory, BASE, &start, NULL));
    ck_assert_uint_eq(state_value(&state, BASE, 8), 2);
    ck_assert_str_eq((char *)memory_host(state.memory, state_value(&state, BASE + 16, 8)), "two");
    ck_assert_uint_eq(state_value(&state, BASE + 24, 8), 0);
    ck_assert_str_eq((char *)memory_host(state.memory, state_value(&state, BASE + 32, 8)), "A=1");
    arguments[1] = huge;
    ck_assert(!stack_build(state.memory, BASE, &start, NULL));
    memory_destroy(state.memory);
}

START_TEST(symbols_and_addresses_lead_to_each_other)
{
    struct symbols *symbols = symbols_create(NULL);
    symbols_add_mapping(symbols, "/proc/self/exe", (struct range){BASE, BASE + GIB(1)}, 0);
    guest_addr address = names_find(symbols_names(symbols), "names_find");
    g_autofree char *name = names_describe(symbols_names(symbols), address + 3);
    ck_assert_str_eq(name, "names_find+0x3");
    ck_assert_uint_eq(names_find(symbols_names(symbols), "no such symbol"), 0);
    symbols_destroy(symbols);
}

SUITE(loader, segments_get_their_bytes_zeros_and_permissions,
      a_damaged_file_loads_or_is_refused_with_a_reason, the_stack_holds_the_arguments,
      symbols_and_addresses_lead_to_each_other)
