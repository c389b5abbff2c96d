/* traces/npz.c - samples as a NumPy archive.
 *
 * An archive holds its arrays one after another, so each waits in a nameless file until the end.
 */
#include "state/failure.h"
#include "state/lazy.h"
#include "state/progress.h"
#include "traces/table.h"

#include <errno.h>
#include <inttypes.h>
#include <minizip/zip.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define ZIP(function) LAZY("libminizip.so.1", 0, function)

enum { HEADER_ALIGNMENT = 64, HEADER_PREFIX_BYTES = 10, BATCH_BYTES = 1 << 20 };

/* The first two have a word for each sample, and the rest one for each column too. */
enum part {
    PART_START,
    PART_LENGTH,
    PART_X,
    PART_Y,
    PART_READ,
    PART_WRITTEN,
    PART_PREDICTED,
    PART_COUNT
};

struct npz {
    struct output *output;
    struct table_layout layout;
    FILE *parts[PART_COUNT]; /* NULL for one that is not wanted, or is in the archive already */
    uint64_t row_count;
    zipFile archive;
    bool failed;
};

static void destroy(void *table)
{
    struct npz *npz = table;
    for (size_t part = 0; part < PART_COUNT; part++)
        if (npz->parts[part])
            (void)fclose(npz->parts[part]);
    g_free(npz);
}

static FILE *open_nameless(const struct output *beside)
{
    const int file = output_open_scratch(beside);
    return file >= 0 ? fdopen(file, "w+") : NULL;
}

static void *open_npz(struct output *output, const struct table_layout *layout, GError **error)
{
    struct stat status;
    if (fstat(output->file, &status) != 0 || !S_ISREG(status.st_mode)) {
        fail(error, STATUS_FAILED, "%s is not a regular file, which an archive needs; name one",
             output->name);
        return NULL;
    }
    struct npz *npz = g_new(struct npz, 1);
    *npz = (struct npz){.output = output, .layout = *layout};
    for (size_t part = 0; part < PART_COUNT; part++) {
        const bool wanted = (part != PART_READ || layout->sampling.head != 0) &&
                            (part != PART_PREDICTED || layout->predictions);
        if (wanted && !(npz->parts[part] = open_nameless(output))) {
            output_fail(output, error);
            destroy(npz);
            return NULL;
        }
    }
    return npz;
}

static bool add(void *table, const struct sample *sample, const uint64_t *predicted, GError **error)
{
    struct npz *npz = table;
    const uint64_t *const rows[PART_COUNT] = {
        &sample->instruction, &sample->instructions, sample->before, sample->after,
        sample->read,         sample->written,       predicted};
    npz->row_count++;
    for (size_t part = 0; part < PART_COUNT; part++) {
        const size_t words = part < PART_X ? 1 : npz->layout.columns->len;
        if (npz->parts[part] &&
            fwrite_unlocked(rows[part], sizeof(uint64_t), words, npz->parts[part]) != words)
            return output_fail(npz->output, error);
    }
    return true;
}

static void put(struct npz *npz, const void *bytes, size_t size)
{
    npz->failed =
        npz->failed || ZIP(zipWriteInFileInZip)(npz->archive, bytes, (unsigned)size) != ZIP_OK;
}

/* `shape` is what stands between the parentheses. Opening an array closes the one before. */
static void begin_array(struct npz *npz, const char *name, const char *type, const char *shape)
{
    static const zip_fileinfo timeless = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    g_autofree char *file = g_strconcat(name, ".npy", NULL);
    g_autoptr(GString) header = g_string_new(NULL);
    g_string_printf(header, "{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", type,
                    shape);
    while ((HEADER_PREFIX_BYTES + header->len + 1) % HEADER_ALIGNMENT != 0)
        g_string_append_c(header, ' ');
    g_string_append_c(header, '\n');
    const uint16_t length = (uint16_t)header->len;

    npz->failed = npz->failed || ZIP(zipOpenNewFileInZip64)(npz->archive, file, &timeless, NULL, 0,
                                                            NULL, 0, NULL, 0, 0, true) != ZIP_OK;
    put(npz, "\223NUMPY\1\0", HEADER_PREFIX_BYTES - sizeof length);
    put(npz, &length, sizeof length);
    put(npz, header->str, header->len);
}

/* With `bits`, it has a byte for each bit of the part. */
static void put_part(struct npz *npz, const char *name, enum part part, bool bits)
{
    FILE *file = npz->parts[part];
    const size_t batch = BATCH_BYTES / (bits ? 64 : sizeof(uint64_t));
    g_autofree uint64_t *words = g_new(uint64_t, batch);
    g_autofree uint8_t *spread = bits ? g_malloc(BATCH_BYTES) : NULL;
    g_autofree char *shape = part < PART_X
                                 ? g_strdup_printf("%" PRIu64 ",", npz->row_count)
                                 : g_strdup_printf("%" PRIu64 ", %u", npz->row_count,
                                                   npz->layout.columns->len * (bits ? 64 : 1));
    begin_array(npz, name, bits ? "|u1" : "<u8", shape);
    npz->failed = npz->failed || fseek(file, 0, SEEK_SET) != 0;
    for (size_t count = 0;
         !npz->failed && (count = fread(words, sizeof *words, batch, file)) > 0;) {
        for (size_t bit = 0; bits && bit < 64 * count; bit++)
            spread[bit] = words[bit / 64] >> bit % 64 & 1;
        put(npz, bits ? spread : (void *)words, count * (bits ? 64 : sizeof *words));
    }
    npz->failed |= ferror(file) != 0;
}

/* `shape` is empty for one text. */
static void put_texts(struct npz *npz, const char *name, const char *shape,
                      const char *const *texts)
{
    glong longest = 1;
    for (const char *const *text = texts; *text; text++)
        longest = MAX(longest, g_utf8_strlen(*text, -1));
    g_autofree char *type = g_strdup_printf("<U%ld", longest);
    begin_array(npz, name, type, shape);
    for (; *texts; texts++) {
        const char *at = *texts;
        for (glong i = 0; i < longest; i++, at = *at ? g_utf8_next_char(at) : at)
            put(npz, &(gunichar){g_utf8_get_char(at)}, sizeof(gunichar));
    }
}

static void put_descriptions(struct npz *npz)
{
    const struct table_layout *layout = &npz->layout;
    g_autofree char *columns = g_strdup_printf("%u,", layout->columns->len);
    put_texts(npz, "columns", columns, (const char *const *)layout->names);
    put_texts(npz, "program_hash", "", (const char *const[]){layout->program_hash, NULL});
    begin_array(npz, "loop", "<u8", "");
    put(npz, &layout->sampling.head, sizeof(uint64_t));
    begin_array(npz, "period", "<u8", "");
    put(npz, &layout->sampling.period, sizeof(uint64_t));
}

static bool finish(void *table, struct progress *progress, GError **error)
{
    static const char *const names[PART_COUNT] = {"instruction", "instructions", "X",        "Y",
                                                  "read_mask",   "write_mask",   "predicted"};
    struct npz *npz = table;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", npz->output->file);
    npz->archive = ZIP(zipOpen64)(path, APPEND_STATUS_CREATE);
    if (!npz->archive)
        return output_fail(npz->output, error);
    put_descriptions(npz);
    for (enum part part = 0; part < PART_COUNT && !npz->failed; part++) {
        if (!npz->parts[part])
            continue;
        progress_show(progress, "writing the arrays", (double)part / PART_COUNT);
        put_part(npz, names[part], part, false);
        if (npz->layout.bits && (part == PART_X || part == PART_Y))
            put_part(npz, part == PART_X ? "X_bits" : "Y_bits", part, true);
        (void)fclose(g_steal_pointer(&npz->parts[part]));
    }
    return (ZIP(zipClose)(npz->archive, NULL) == ZIP_OK && !npz->failed) ||
           output_fail(npz->output, error);
}

const struct table_format npz_format = {".npz", OUTPUT_NPZ, open_npz, add, finish, destroy};
