#include "tools/views/subject.h"

#include "tools/message.h"
#include "vm/code/listing.h"

#include <inttypes.h>

enum { LONGEST_TEXT = 200, MAX_VARIABLES = 256, NEAR_STACK_BYTES = 1 << 16 };
#define LARGEST_SOURCE_FILE MIB(4)

/* Takes over `raw`. */
static char *tidy(char *raw)
{
    g_autofree char *owned = raw;
    g_autofree char *start = g_strndup(owned, LONGEST_TEXT);
    return printable(start);
}

struct subject *subject_create(unsigned index, const struct loop *loop, const struct space *space,
                               struct source_cache *sources, bool is_replay)
{
    const struct memory *memory = space->state.memory;
    struct subject *subject = g_new0(struct subject, 1);
    subject->index = index;
    subject->head = loop->head;
    subject->last_branch = loop->shape.last_branch;
    subject->symbols = space->symbols;
    subject->executable = is_replay ? NULL : g_strdup(space->executable);
    subject->sources = sources;
    subject->entry = space->entry;
    subject->registers = space->state.registers;
    subject->code_size = memory_span(memory, loop->head, SUBJECT_CODE_BYTES, PAGE_READ);
    memcpy(subject->code, memory_host(memory, loop->head), subject->code_size);
    subject->variables = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return subject;
}

void subject_destroy(struct subject *subject)
{
    if (subject->listing)
        g_array_unref(subject->listing);
    g_hash_table_unref(subject->variables);
    g_free(subject->executable);
    g_free(subject->symbol);
    g_free(subject->place);
    g_free(subject);
}

unsigned subject_place_word(struct subject *subject, guest_addr address)
{
    unsigned place = subject->word_count;
    for (unsigned i = 0; i < subject->word_count; i++) {
        if (subject->words[i].address == address)
            return i;
        if (subject->word_count == SUBJECT_WORDS && subject->words[i].role == ROLE_SCRATCH)
            place = i;
    }
    if (place < SUBJECT_WORDS)
        subject->words[place] = (struct inspected_word){address, NULL, UINT64_MAX, ROLE_NEW, 0};
    subject->word_count = MIN(subject->word_count + 1, SUBJECT_WORDS);
    return place;
}

void subject_note_outcome(struct subject *subject, bool hit, unsigned culprit)
{
    for (unsigned i = 0; i < subject->word_count; i++)
        if (hit || i == culprit)
            subject->proven_attempts[i] = hit ? subject->words[i].attempts + 1 : 0;
}

void subject_update(struct subject *subject, const struct model *model, const struct state *state)
{
    struct inspected_word watched[ROW_WORDS];
    const size_t count = model_inspect(model, watched);
    uint64_t dropped = low_bits(subject->word_count);
    for (size_t i = 0; i < count; i++) {
        const unsigned place = subject_place_word(subject, watched[i].address);
        if (place == SUBJECT_WORDS)
            continue;
        if (watched[i].role >= ROLE_FOLDED && watched[i].role <= ROLE_RUN_IN &&
            subject->proven_attempts[place] != watched[i].attempts + 1)
            watched[i].role = ROLE_TRIED;
        subject->words[place] = watched[i];
        dropped &= ~BIT(place);
    }
    FOR_EACH_BIT(place, dropped) {
        subject->words[place].role = model_role_of_dropped(model, subject->words[place].address);
        subject->words[place].learner = NULL;
    }
    memcpy(subject->registers.gpr, state->registers.gpr, sizeof state->registers.gpr);
    subject->registers.rip = subject->head;
}

static struct source *source_of(const struct subject *subject)
{
    return source_cache_get(subject->sources, subject->executable ? subject->executable : "",
                            subject->entry);
}

static const char *symbol_of(struct subject *subject)
{
    if (!subject->symbol)
        subject->symbol = tidy(names_describe(symbols_names(subject->symbols), subject->head));
    return subject->symbol;
}

void subject_let_go(struct subject *subject)
{
    symbol_of(subject);
    for (unsigned i = 0; i < subject->word_count; i++)
        if (subject->words[i].address < STACK_FLOOR)
            subject_variable(subject, subject->words[i].address);
    subject->symbols = NULL;
}

const char *subject_place(struct subject *subject)
{
    if (subject->place)
        return subject->place;
    struct source *source = source_of(subject);
    GString *place = g_string_new(symbol_of(subject));
    const char *file = NULL;
    unsigned line = 0;
    if (place->len == 0)
        g_string_printf(place, "0x%" PRIx64, subject->head);
    if (source_line(source, subject->head, &file, &line)) {
        g_autofree char *name = tidy(g_path_get_basename(file));
        g_string_append_printf(place, ", %s:%u", name, line);
    }
    return subject->place = g_string_free(place, false);
}

static char *name_without_source(const struct subject *subject, guest_addr address)
{
    const int64_t above_rsp = (int64_t)(address - subject->registers.gpr[RSP]);
    if (is_register_address(address))
        return registers_name(address - REGISTER_PAGE);
    if (ABS(above_rsp) < NEAR_STACK_BYTES)
        return g_strdup_printf("[rsp%+" PRId64 "]", above_rsp);
    g_autofree char *symbol =
        subject->symbols ? names_describe(symbols_names(subject->symbols), address) : NULL;
    return symbol && *symbol ? g_steal_pointer(&symbol) : g_strdup_printf("0x%" PRIx64, address);
}

/* A word of memory may hold two variables. */
static char *name_from_source(const struct subject *subject, guest_addr address)
{
    struct source *source = source_of(subject);
    g_autofree char *low = source_variable(source, &subject->registers, address);
    g_autofree char *high = address % sizeof(uint64_t) == 0 && !is_register_address(address)
                                ? source_variable(source, &subject->registers, address + 4)
                                : NULL;
    return low && high && strcmp(low, high) != 0 ? g_strconcat(low, "/", high, NULL)
                                                 : g_strdup(low ? low : high);
}

const char *subject_variable(struct subject *subject, guest_addr address)
{
    char *name = g_hash_table_lookup(subject->variables, GSIZE_TO_POINTER(address));
    if (name)
        return name;
    if (g_hash_table_size(subject->variables) == MAX_VARIABLES)
        return "another word";
    name = name_from_source(subject, address);
    name = tidy(name ? name : name_without_source(subject, address));
    g_hash_table_insert(subject->variables, GSIZE_TO_POINTER(address), name);
    return name;
}

/* The program names the file, so it may be anything. */
static char *source_text(const char *directory, const char *file, unsigned line)
{
    g_autofree char *path =
        g_canonicalize_filename(file, directory && g_path_is_absolute(directory) ? directory : "/");
    g_autofree char *contents = NULL;
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
        (uint64_t)status.st_size <= LARGEST_SOURCE_FILE)
        g_file_get_contents(path, &contents, NULL, NULL);
    char *start = contents;
    for (unsigned i = 1; start && i < line; i++)
        start = *(start = strchrnul(start, '\n')) ? start + 1 : NULL;
    if (!start) {
        g_autofree char *name = g_path_get_basename(file);
        return g_strdup_printf("%s:%u", name, line);
    }
    *strchrnul(start, '\n') = '\0';
    return g_strdup_printf("%3u  %s", line, g_strstrip(g_strdelimit(start, "\t", ' ')));
}

enum { READS = 1, WRITES = 2 };

/* Memory is followed only where the operand means the same throughout the loop. */
static unsigned access_to(const struct subject *subject, const struct instruction *instruction,
                          guest_addr word)
{
    const struct memory_operand *operand = &instruction->memory;
    const struct lane_use *use = &instruction->use;
    const uint64_t gpr = (word - REGISTER_ADDRESS(gpr)) / sizeof(uint64_t);
    if (gpr < GPR_COUNT)
        return (lanes_registers(use->read.gpr) & BIT(gpr) ? READS : 0) |
               (lanes_registers(use->written.gpr | use->maybe_written.gpr) & BIT(gpr) ? WRITES : 0);
    const guest_addr start = operand_address(operand, &subject->registers);
    const bool fixed = operand->index == NO_GPR &&
                       (operand->base == NO_GPR || operand->base == RSP || operand->base == RBP);
    return fixed && ranges_overlap((struct range){start, start + instruction->access_bytes},
                                   (struct range){word, word + sizeof(uint64_t)})
               ? (instruction->reads_memory ? READS : 0) | (instruction->writes_memory ? WRITES : 0)
               : 0;
}

static char *note_on(struct subject *subject, const struct instruction *instruction)
{
    static const char *const verbs[] = {NULL, "reads", "writes", "updates"};
    GString *note = g_string_new(NULL);
    for (unsigned i = 0; i < subject->word_count; i++) {
        const struct inspected_word *word = &subject->words[i];
        const char *verb = verbs[access_to(subject, instruction, word->address)];
        if (verb && word->role != ROLE_SCRATCH)
            g_string_append_printf(note, "%s%s %s", note->len > 0 ? ", " : "", verb,
                                   subject_variable(subject, word->address));
    }
    return g_string_free(note, false);
}

static void clear_line(gpointer line)
{
    g_free(((struct listing_line *)line)->text);
    g_free(((struct listing_line *)line)->note);
}

static void add_line(GArray *listing, struct listing_line line)
{
    line.text = tidy(line.text);
    g_array_append_val(listing, line);
}

const GArray *subject_listing(struct subject *subject, bool afresh)
{
    if (subject->listing && !afresh)
        return subject->listing;
    if (!subject->listing)
        subject->listing = g_array_new(false, false, sizeof(struct listing_line));
    g_array_set_clear_func(subject->listing, clear_line);
    g_array_set_size(subject->listing, 0);

    struct source *source = source_of(subject);
    struct instruction instruction;
    unsigned last_line = 0;
    for (size_t offset = 0; offset < subject->code_size; offset += instruction.length) {
        const guest_addr address = subject->head + offset;
        const char *file = NULL;
        unsigned line = 0;
        instruction_decode(&instruction, mode_of(&subject->registers), address,
                           subject->code + offset,
                           MIN(subject->code_size - offset, MAX_INSTRUCTION_BYTES));
        if (instruction.kind == KIND_FAULT)
            break;
        if (source_line(source, address, &file, &line) && line != last_line)
            add_line(subject->listing,
                     (struct listing_line){
                         .text = source_text(source_directory(source, address), file, line),
                         .note = g_strdup(""),
                         .number = line});
        last_line = line;
        add_line(subject->listing, (struct listing_line){address, listing_of(&instruction),
                                                         note_on(subject, &instruction), 0});
        if (subject->last_branch != 0 ? address >= subject->last_branch
                                      : instruction.kind == KIND_RETURN)
            break;
    }
    return subject->listing;
}
