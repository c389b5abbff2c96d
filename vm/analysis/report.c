#include "vm/analysis/report.h"

#include "loader/source.h"
#include "state/sparse.h"
#include "vm/manifest.h"

#include <fcntl.h>
#include <gelf.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LISTED = 32, POINTER_HOPS = 4 };

struct describer {
    const struct space *space;
    struct source *source; /* opened for the first loop */
    const struct nest *nest;
};

struct describer *describer_create(const struct space *space)
{
    return g_memdup2(&(struct describer){.space = space}, sizeof(struct describer));
}

void describer_destroy(struct describer *describer)
{
    source_close(describer->source);
    g_free(describer);
}

static struct source *open_source(const struct space *space)
{
    GElf_Ehdr header = {0};
    const int file = open(space->executable, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file, ELF_C_READ, NULL);
    gelf_getehdr(elf, &header);
    elf_end(elf);
    if (file >= 0)
        close(file);
    return source_open(space->executable, space->entry - header.e_entry);
}

static json_t *owned_text(char *owned)
{
    g_autofree char *text = owned;
    return text_to_json(text);
}

static char *symbol_at(const struct describer *describer, guest_addr address)
{
    return names_describe(symbols_names(describer->space->symbols), address);
}

/* "file:line", or else a symbol. */
static json_t *code_place(const struct describer *describer, const struct site *site)
{
    const char *file = NULL;
    unsigned line = 0;
    if (!source_line(describer->source, site->instruction.address, &file, &line))
        return owned_text(symbol_at(describer, site->instruction.address));
    g_autofree char *name = g_path_get_basename(file);
    return owned_text(g_strdup_printf("%s:%u", name, line));
}

static char *variable_at(const struct describer *describer, const struct site *site, guest_addr rip,
                         guest_addr address)
{
    struct registers registers = describer->space->state.registers;
    memcpy(registers.gpr, site->gpr, sizeof registers.gpr);
    registers.rip = rip;
    return source_variable(describer->source, &registers, address);
}

static guest_addr last_address(const struct site *site, bool writes)
{
    const GArray *samples = site->addresses[writes];
    return g_array_index(samples, struct sample, samples->len - 1).value;
}

/* The pointer variable from which the register was copied or stepped. */
static char *pointer_in(const struct describer *describer, const struct site *site, unsigned gpr,
                        int hops)
{
    if (gpr >= GPR_COUNT)
        return NULL;
    char *name = variable_at(describer, site, site->instruction.address, place_address(gpr));
    for (guint i = 0; !name && hops > 0 && i < site->inputs->len; i++) {
        const struct link *link = site->inputs->pdata[i];
        const struct site *writer = link->writer;
        if (link->place != gpr || writer == site)
            continue;
        if (writer->addresses[0])
            name = variable_at(describer, writer, writer->instruction.address,
                               last_address(writer, false));
        else if (writer->instruction.right.kind == OPERAND_GPR &&
                 writer->instruction.passage == PASSAGE_MOVE)
            name = pointer_in(describer, writer, writer->instruction.right.number, hops - 1);
    }
    return name;
}

static char *memory_name(const struct describer *describer, const struct site *site, bool writes,
                         bool whole_array)
{
    const guest_addr address = last_address(site, writes);
    char *name = variable_at(describer, site, site->instruction.address, address);
    if (!name && whole_array)
        name = pointer_in(describer, site, site->instruction.memory.base, POINTER_HOPS);
    if (!name)
        name = names_place(symbols_names(describer->space->symbols), address);
    if (strcmp(name, "heap") == 0 || strcmp(name, "stack") == 0) {
        g_autofree char *area = name;
        return g_strdup_printf("%s@0x%" PRIx64, area, address);
    }
    if (whole_array)
        name[strcspn(name, "[+")] = '\0';
    return name;
}

/* An array element that the compiler keeps in a register is named by where it is stored. */
static const struct site *store_of(const struct describer *describer, const struct site *writer,
                                   int hops)
{
    const struct site *store = NULL;
    for (guint i = 0; !store && hops > 0 && i < writer->outputs->len; i++) {
        const struct site *reader = ((const struct link *)writer->outputs->pdata[i])->reader;
        if (reader->instruction.kind == KIND_PLAIN && reader->instruction.passage == PASSAGE_MOVE &&
            !reader->addresses[0])
            store = reader->addresses[1] ? reader : store_of(describer, reader, hops - 1);
    }
    return store;
}

static char *carrier_name(const struct describer *describer, const struct dependence *dependence)
{
    if (dependence->place == IN_MEMORY)
        return memory_name(describer,
                           dependence->kind == DEPENDENCE_ANTI ? dependence->later
                                                               : dependence->earlier,
                           true, !dependence->is_scalar);
    const struct site *writer = dependence->earlier;
    const guest_addr places[] = {describer->nest->region->cycle->head,
                                 dependence->later->instruction.address,
                                 instruction_end(&writer->instruction)};
    const struct site *store =
        dependence->role == ROLE_INDUCTION ? NULL : store_of(describer, writer, POINTER_HOPS);
    const bool is_rotated = store && dependence->distance[0].least > 1;
    char *name = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(places) && !name && !is_rotated; i++)
        name = variable_at(describer, writer, places[i], dependence->address);
    return name    ? name
           : store ? memory_name(describer, store, true, true)
                   : registers_name(dependence->address - REGISTER_PAGE);
}

static void add_distance(json_t *object, const struct dependence *dependence)
{
    json_t *vector = json_array();
    for (unsigned level = 0; level < dependence->depth; level++) {
        const struct span span = dependence->distance[level];
        json_array_append_new(vector, span.least == span.most
                                          ? json_integer(span.least)
                                          : json_pack("{sI sI}", "least", (json_int_t)span.least,
                                                      "most", (json_int_t)span.most));
    }
    json_object_set_new(object, "distance", json_integer(dependence->distance[0].least));
    json_object_set_new(object, "distance_vector", vector);
}

static json_t *dependence_object(const struct describer *describer,
                                 const struct dependence *dependence)
{
    static const char *const kinds[] = {"flow", "anti", "output"};
    static const char *const roles[] = {[ROLE_RENAMED] = "renamable",
                                        [ROLE_REDUCTION] = "reduction",
                                        [ROLE_PREDICTABLE] = "predictable",
                                        [ROLE_BINDING] = "binding"};
    static const char *const operations[] = {[OPERATION_NONE] = "selection",
                                             [OPERATION_ADD] = "+",
                                             [OPERATION_XOR] = "^",
                                             [OPERATION_AND] = "&",
                                             [OPERATION_OR] = "|",
                                             [OPERATION_MULTIPLY] = "*",
                                             [OPERATION_MIN] = "min",
                                             [OPERATION_MAX] = "max",
                                             [OPERATION_MIN_UNSIGNED] = "min",
                                             [OPERATION_MAX_UNSIGNED] = "max",
                                             [OPERATION_FLOAT_ADD] = "+",
                                             [OPERATION_FLOAT_MULTIPLY] = "*",
                                             [OPERATION_FLOAT_MIN] = "min",
                                             [OPERATION_FLOAT_MAX] = "max"};
    json_t *object = json_pack(
        "{so ss ss ss* ss* so so ss}", "variable", owned_text(carrier_name(describer, dependence)),
        "kind", kinds[dependence->kind], "role", roles[dependence->role], "operation",
        dependence->role != ROLE_REDUCTION ? NULL
        : dependence->stood_still          ? "min or max"
                                           : operations[dependence->operation],
        "learner", dependence->learner, "from", code_place(describer, dependence->earlier), "to",
        code_place(describer, dependence->later), "evidence",
        dependence->is_derived ? "derived" : "seen");
    add_distance(object, dependence);
    return object;
}

/* Takes over the item. */
static void append_once(json_t *list, json_t *item)
{
    bool wanted = json_array_size(list) < MOST_LISTED;
    for (size_t i = 0; wanted && i < json_array_size(list); i++)
        wanted = !json_equal(item, json_array_get(list, i));
    if (wanted)
        json_array_append(list, item);
    json_decref(item);
}

static json_t *dependence_list(const struct describer *describer)
{
    json_t *list = json_array();
    for (enum role role = ROLE_BINDING; role >= ROLE_RENAMED; role--)
        for (EACH_ITEM(const struct dependence, dependence, describer->nest->dependences))
            if (dependence->role == role && json_array_size(list) < MOST_LISTED)
                append_once(list, dependence_object(describer, dependence));
    return list;
}

static json_t *induction_list(const struct describer *describer)
{
    json_t *list = json_array();
    for (EACH_ITEM(const struct dependence, dependence, describer->nest->dependences))
        if (dependence->role == ROLE_INDUCTION && json_array_size(list) < MOST_LISTED)
            append_once(list, json_pack("{so sI}", "variable",
                                        owned_text(carrier_name(describer, dependence)), "stride",
                                        (json_int_t)dependence->stride));
    return list;
}

static bool shares_data(const struct nest *nest, const struct nest_access *access)
{
    const struct affine *own = &access->model.address;
    for (EACH_ITEM(const struct nest_access, other, nest->accesses))
        if (other->is_affine && other->model.address.constant != own->constant &&
            memcmp(other->model.address.slopes, own->slopes, sizeof own->slopes) == 0 &&
            affine_may_meet(&access->model, &other->model))
            return true;
    return false;
}

/* Reuse is across the iterations of the nest's own loop. */
static json_t *access_object(const struct describer *describer, const struct nest_access *access)
{
    const struct affine_access *model = &access->model;
    const int64_t stride = model->address.slopes[0];
    json_t *strides = access->is_affine ? json_array() : NULL;
    json_t *reuse = json_array();
    for (unsigned level = 0; strides && level < model->depth; level++)
        json_array_append_new(strides, json_integer(model->address.slopes[level]));
    if (strides && llabs(stride) < LINE_BYTES)
        json_array_append_new(reuse, json_string(stride == 0 ? "temporal" : "spatial"));
    if (strides && shares_data(describer->nest, access))
        json_array_append_new(reuse, json_string("group"));
    return json_pack("{so ss so so? so}", "variable",
                     owned_text(memory_name(describer, access->site, model->writes, true)),
                     "access", model->writes ? "write" : "read", "at",
                     code_place(describer, access->site), "strides", strides, "reuse", reuse);
}

static json_t *access_list(const struct describer *describer)
{
    json_t *list = json_array();
    for (EACH_ITEM(const struct nest_access, access, describer->nest->accesses))
        if (!access->is_fixed && json_array_size(list) < MOST_LISTED)
            append_once(list, access_object(describer, access));
    return list;
}

/* A branch back to the head has the line of the `for`, where the head has that of the body. */
static guest_addr closing_branch(const struct cycle *cycle)
{
    guest_addr address = 0;
    for (guint i = 0; i < cycle->body->len; i++) {
        const struct spot *spot = cycle->body->pdata[i];
        for (size_t way = 0; way < G_N_ELEMENTS(spot->next); way++) {
            const struct spot *next = spot->next[way];
            if (next && next->instruction.address == cycle->head &&
                spot->instruction.kind == KIND_BRANCH && spot->cycle == cycle)
                return spot->instruction.address;
            if (next && spot->cycle == cycle && !cycle_holds(cycle, next->cycle))
                address = MAX(address, spot->instruction.address);
        }
    }
    return address != 0 ? address : cycle->head;
}

json_t *describe_loop(struct describer *describer, const struct region *region, uint64_t *effort)
{
    static const char *const classes[] = {"independent", "reduction", "predictable", "pipeline",
                                          "serial"};
    static const char *const overlaps[] = {NULL, "distance", "wavefront", "stages", "output"};
    static const char *const legalities[] = {"not applicable", "not known", "illegal", "legal"};
    struct nest *nest = nest_create(region, effort);
    roles_assign(nest);
    const struct judgement judgement = judgement_of(nest);
    const char *file = NULL;
    unsigned line = 0;
    describer->nest = nest;
    if (!describer->source)
        describer->source = open_source(describer->space);
    const bool has_line =
        source_line(describer->source, closing_branch(region->cycle), &file, &line);

    json_t *object = json_pack(
        "{ss ss* so so so? so? sI sI si sb so so so s{ss ss ss ss sI}}", "class",
        classes[judgement.class], "overlap", overlaps[judgement.overlap], "program",
        text_to_json(describer->space->executable), "symbol",
        owned_text(symbol_at(describer, region->cycle->head)), "file",
        has_line ? text_to_json(file) : NULL, "line", has_line ? json_integer(line) : NULL,
        "iterations", (json_int_t)nest->visit->iterations * nest->lanes, "iterations_observed",
        (json_int_t)region->observed * nest->lanes, "lanes", (int)nest->lanes, "complete",
        nest->is_complete, "dependences", dependence_list(describer), "inductions",
        induction_list(describer), "accesses", access_list(describer), "transformations",
        "interchange", legalities[judgement.interchange], "fission", legalities[judgement.fission],
        "skewing", legalities[judgement.skewing], "tiling", legalities[judgement.tiling],
        "skew_factor", (json_int_t)judgement.skew);
    nest_destroy(nest);
    return object;
}
