#include "loader/elf.h"

#include "state/failure.h"
#include "state/mapped_files.h"
#include "state/ranges.h"

#include <errno.h>
#include <libelf.h>
#include <string.h>

/* An open file whose headers have been checked. */
struct elf_file {
    const char *path;
    GBytes *contents;
    const uint8_t *bytes;
    size_t size;
    const Elf64_Ehdr *header;
    const Elf64_Phdr *segments;
};

static bool refuse(const struct elf_file *file, const char *reason, GError **error)
{
    return fail(error, STATUS_CANNOT_LOAD, "cannot load %s: %s", file->path, reason);
}

static const char *check_identity(const struct elf_file *file)
{
    if (file->size < SELFMAG || memcmp(file->bytes, ELFMAG, SELFMAG) != 0)
        return "it is not an ELF program; give ascvm a compiled x86-64 Linux program";
    if (file->size < sizeof(Elf64_Ehdr))
        return "the ELF file is truncated; copy or build it again";
    if (file->bytes[EI_CLASS] != ELFCLASS64 || file->bytes[EI_DATA] != ELFDATA2LSB)
        return "it is not a 64-bit little-endian ELF file; build it for x86-64, or give a kernel a "
               "Multiboot header";
    return NULL;
}

static const char *check_segment(const struct elf_file *file, const Elf64_Phdr *segment)
{
    if (segment->p_type != PT_LOAD && segment->p_type != PT_INTERP)
        return NULL;
    if (segment->p_filesz > 0 &&
        (segment->p_offset > file->size || segment->p_filesz > file->size - segment->p_offset))
        return "the ELF file is truncated; copy or build it again";
    if (segment->p_type == PT_INTERP)
        return segment->p_filesz < 2 || file->bytes[segment->p_offset + segment->p_filesz - 1] != 0
                   ? "its interpreter's name is malformed; build it again"
                   : NULL;
    if (segment->p_filesz > segment->p_memsz ||
        (segment->p_vaddr - segment->p_offset) % PAGE_BYTES != 0)
        return "an ELF segment is malformed; build it again";
    if (segment->p_vaddr >= GUEST_LIMIT || segment->p_memsz >= GUEST_LIMIT)
        return "an ELF segment lies beyond the guest's 256 GiB of addresses; link it lower";
    return NULL;
}

/* Returns what is wrong with the file, or NULL. */
static const char *read_headers(Elf *elf, struct elf_file *file)
{
    const char *problem = NULL;
    file->header = elf64_getehdr(elf);
    if (!file->header)
        return "its ELF header is malformed; build it again";
    if (file->header->e_machine != EM_X86_64)
        return "it is built for another processor; build it for x86-64";
    if (file->header->e_type != ET_EXEC && file->header->e_type != ET_DYN)
        return "it is an object or core file; link it into a program";
    size_t count = 0;
    file->segments = elf64_getphdr(elf);
    if (!file->segments || elf_getphdrnum(elf, &count) != 0 || count != file->header->e_phnum ||
        file->header->e_phentsize != sizeof(Elf64_Phdr) ||
        file->header->e_phoff % sizeof(uint64_t) != 0)
        return "its ELF program headers are truncated or malformed; copy or build it again";
    for (size_t i = 0; i < count && !problem; i++)
        problem = check_segment(file, &file->segments[i]);
    return problem;
}

static struct range pages_of(const Elf64_Phdr *segment, guest_addr bias)
{
    guest_addr start = segment->p_vaddr + bias;
    return (struct range){page_floor(start), page_ceiling(start + segment->p_memsz)};
}

static bool is_loaded(const Elf64_Phdr *segment)
{
    return segment->p_type == PT_LOAD && segment->p_memsz > 0;
}

/* As Linux does, this shows whole pages of the file, except where zeros must follow. */
static bool map_segment(struct memory *memory, const struct elf_file *file,
                        const Elf64_Phdr *segment, guest_addr bias)
{
    struct range pages = pages_of(segment, bias);
    unsigned permissions = (segment->p_flags & PF_R ? PAGE_READ : 0U) |
                           (segment->p_flags & PF_W ? PAGE_WRITE : 0U) |
                           (segment->p_flags & PF_X ? PAGE_EXECUTE : 0U);
    uint64_t start = page_floor(segment->p_offset);
    uint64_t end = segment->p_offset + segment->p_filesz;
    if (segment->p_filesz == segment->p_memsz)
        end = MIN(page_ceiling(end), file->size);
    if (!memory_map(memory, pages, permissions))
        return false;
    if (segment->p_filesz == 0)
        return true;
    struct mapped_file *source = mapped_file_create((struct mapped_file){
        .descriptor = -1, .contents = g_bytes_ref(file->contents), .is_private = true});
    file_mappings_add(memory->files,
                      (struct range){pages.start, page_ceiling(pages.start + end - start)}, source,
                      start);
    mapped_file_release(source);
    return memory_fill(memory, pages.start, file->bytes + start, end - start);
}

static bool place(const struct memory *memory, const struct elf_file *file, guest_addr base,
                  uint64_t limit_bytes, struct elf_image *image, GError **error)
{
    struct range extent = {UINT64_MAX, 0};
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < file->header->e_phnum; i++) {
        if (is_loaded(&file->segments[i])) {
            struct range pages = pages_of(&file->segments[i], 0);
            extent = (struct range){MIN(extent.start, pages.start), MAX(extent.end, pages.end)};
            total_bytes += pages.end - pages.start;
        }
    }
    if (total_bytes == 0 || file->header->e_entry == 0)
        return refuse(file, "it has no code to start; is it a library?", error);
    if (total_bytes > limit_bytes)
        return fail(error, STATUS_LIMIT,
                    "%s needs more memory than --memory-limit allows; raise it", file->path);
    image->bias = file->header->e_type == ET_DYN ? base - extent.start : 0;
    image->extent = (struct range){extent.start + image->bias, extent.end + image->bias};
    if (image->extent.start < GUEST_FLOOR || image->extent.end > GUEST_LIMIT ||
        ranges_intersect(ranges_items(memory->mapped), memory->mapped->len, image->extent))
        return refuse(file, "it asks for addresses that a guest cannot have; link it as usual",
                      error);
    return true;
}

static bool load_segments(struct memory *memory, const struct elf_file *file,
                          struct elf_image *image, GError **error)
{
    image->entry = file->header->e_entry + image->bias;
    image->program_header_count = file->header->e_phnum;
    for (size_t i = 0; i < file->header->e_phnum; i++) {
        const Elf64_Phdr *segment = &file->segments[i];
        if (segment->p_type == PT_GNU_STACK)
            image->executable_stack = segment->p_flags & PF_X;
        if (!is_loaded(segment))
            continue;
        if (!map_segment(memory, file, segment, image->bias))
            return refuse(file, g_strerror(errno), error);
        uint64_t header_offset = file->header->e_phoff - segment->p_offset;
        if (header_offset < segment->p_filesz)
            image->program_headers = segment->p_vaddr + header_offset + image->bias;
    }
    return true;
}

/* The caller ends `*elf`, whatever the result. */
static bool open_file(struct elf_file *file, Elf **elf, const char *path, GBytes *contents,
                      GError **error)
{
    *file = (struct elf_file){.path = path,
                              .contents = contents,
                              .size = g_bytes_get_size(contents),
                              .bytes = g_bytes_get_data(contents, NULL)};
    elf_version(EV_CURRENT);
    const char *problem = check_identity(file);
    *elf = problem ? NULL : elf_memory((char *)file->bytes, file->size);
    if (!problem)
        problem = *elf ? read_headers(*elf, file)
                       : "the ELF file is truncated or malformed; copy or build it again";
    if (problem)
        refuse(file, problem, error);
    return !problem;
}

bool elf_inspect(const char *path, GBytes *contents, char **interpreter, GError **error)
{
    struct elf_file file;
    Elf *elf = NULL;
    bool valid = open_file(&file, &elf, path, contents, error);
    *interpreter = NULL;
    for (size_t i = 0; valid && i < file.header->e_phnum && !*interpreter; i++)
        if (file.segments[i].p_type == PT_INTERP)
            *interpreter = g_strdup((const char *)file.bytes + file.segments[i].p_offset);
    elf_end(elf);
    return valid;
}

/* As Linux does, this ignores an alignment that is no power of two. */
guest_addr elf_aligned_base(GBytes *contents, guest_addr base)
{
    struct elf_file file;
    Elf *elf = NULL;
    uint64_t alignment = PAGE_BYTES;
    const bool valid = open_file(&file, &elf, "", contents, NULL);
    for (size_t i = 0; valid && i < file.header->e_phnum; i++)
        if (is_loaded(&file.segments[i]) && __builtin_popcountll(file.segments[i].p_align) == 1)
            alignment = MAX(alignment, MIN(file.segments[i].p_align, GUEST_LIMIT));
    elf_end(elf);
    return (base + alignment - 1) & ~(alignment - 1);
}

bool elf_load(struct memory *memory, const char *path, GBytes *contents, guest_addr base,
              uint64_t limit_bytes, struct elf_image *image, GError **error)
{
    struct elf_file file;
    Elf *elf = NULL;
    *image = (struct elf_image){0};
    bool loaded = open_file(&file, &elf, path, contents, error) &&
                  place(memory, &file, base, limit_bytes, image, error) &&
                  load_segments(memory, &file, image, error);
    elf_end(elf);
    return loaded;
}
