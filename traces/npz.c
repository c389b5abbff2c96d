/* traces/npz.c - samples as a NumPy archive.
 *
 * An archive holds its arrays one after another, so the rows wait in a nameless file until the end.
 */
#include "state/failure.h"
#include "state/lazy.h"
#include "state/progress.h"
#include "traces/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <minizip/zip.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ZIP(function) LAZY("libminizip.so.1", 0, function)

enum { HEADER_ALIGNMENT = 64, HEADER_PREFIX_BYTES = 10, BATCH_BYTES = 1 << 20 };

/* A waiting row is two counts and then these, with a word for each column. */
enum part { PART_X, PART_Y, PART_READ, PART_WRITTEN, PART_PREDICTED };
enum { COUNT_WORDS = 2 };

struct npz {
    struct output *output;
    struct table_layout layout;
    FILE *rows;
    uint64_t row_count;
    size_t row_words;
    zipFile archive;
    bool failed;
};

static void *open_npz(struct output *output, const struct table_layout *layout, GError **error)
{
    struct stat status;
    if (fstat(output->file, &status) != 0 || !S_ISREG(status.st_mode)) {
        fail(error, STATUS_FAILED, "%s is not a regular file, which an archive needs; name one",
             output->name);
        return NULL;
    }
    g_autofree char *name = g_strconcat(output->path, ".XXXXXX", NULL);
    int file = g_mkstemp_full(name, O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0 || unlink(name) != 0) {
        output_fail(output, error);
        return NULL;
    }
    struct npz npz = {.output = output,
                      .layout = *layout,
                      .rows = fdopen(file, "w+"),
                      .row_words = COUNT_WORDS + (size_t)layout->columns->len *
                                                     (PART_PREDICTED + layout->predictions)};
    return g_memdup2(&npz, sizeof npz);
}

static bool add(void *table, const struct sample *sample, const uint64_t *predicted, GError **error)
{
    struct npz *npz = table;
    const uint64_t counts[COUNT_WORDS] = {sample->instruction, sample->instructions};
    const uint64_t *const parts[] = {sample->before, sample->after, sample->read, sample->written,
                                     predicted};
    size_t written = fwrite_unlocked(counts, sizeof *counts, COUNT_WORDS, npz->rows);
    for (size_t part = 0; part < (size_t)PART_PREDICTED + npz->layout.predictions; part++)
        written +=
            fwrite_unlocked(parts[part], sizeof(uint64_t), npz->layout.columns->len, npz->rows);
    npz->row_count++;
    return written == npz->row_words || output_fail(npz->output, error);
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

/* Words [first, first + count) of each row, or with `bits` a byte for each of their bits. */
static void put_rows(struct npz *npz, size_t first, size_t count, bool bits)
{
    const size_t batch = BATCH_BYTES / sizeof(uint64_t) / npz->row_words + 1;
    g_autofree uint64_t *rows = g_new(uint64_t, batch * npz->row_words);
    g_autofree uint8_t *bytes = g_malloc(batch * count * (bits ? 64 : sizeof *rows) + 1);
    npz->failed |= fseek(npz->rows, 0, SEEK_SET) != 0;
    for (size_t taken = 0; !npz->failed && (taken = fread(rows, npz->row_words * sizeof *rows,
                                                          batch, npz->rows)) > 0;) {
        uint8_t *at = bytes;
        for (const uint64_t *words = rows + first; taken > 0; taken--, words += npz->row_words) {
            if (!bits)
                at = mempcpy(at, words, count * sizeof *words);
            for (size_t bit = 0; bits && bit < 64 * count; bit++)
                *at++ = words[bit / 64] >> bit % 64 & 1;
        }
        put(npz, bytes, (size_t)(at - bytes));
    }
    npz->failed |= ferror(npz->rows) != 0;
}

static void put_matrix(struct npz *npz, const char *name, enum part part, bool bits)
{
    const size_t count = npz->layout.columns->len;
    g_autofree char *shape =
        g_strdup_printf("%" PRIu64 ", %zu", npz->row_count, count * (bits ? 64 : 1));
    begin_array(npz, name, bits ? "|u1" : "<u8", shape);
    put_rows(npz, COUNT_WORDS + part * count, count, bits);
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
    g_autofree char *rows = g_strdup_printf("%" PRIu64 ",", npz->row_count);
    put_texts(npz, "columns", columns, (const char *const *)layout->names);
    put_texts(npz, "program_hash", "", (const char *const[]){layout->program_hash, NULL});
    begin_array(npz, "loop", "<u8", "");
    put(npz, &layout->sampling.head, sizeof(uint64_t));
    begin_array(npz, "period", "<u8", "");
    put(npz, &layout->sampling.period, sizeof(uint64_t));
    for (size_t i = 0; i < COUNT_WORDS; i++) {
        begin_array(npz, i == 0 ? "instruction" : "instructions", "<u8", rows);
        put_rows(npz, i, 1, false);
    }
}

static bool finish(void *table, struct progress *progress, GError **error)
{
    struct npz *npz = table;
    const struct {
        const char *name;
        enum part part;
        bool bits;
        bool wanted;
    } matrices[] = {
        {"X", PART_X, false, true},
        {"Y", PART_Y, false, true},
        {"read_mask", PART_READ, false, npz->layout.sampling.head != 0},
        {"write_mask", PART_WRITTEN, false, true},
        {"predicted", PART_PREDICTED, false, npz->layout.predictions},
        {"X_bits", PART_X, true, npz->layout.bits},
        {"Y_bits", PART_Y, true, npz->layout.bits},
    };
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", npz->output->file);
    npz->archive = fflush(npz->rows) == 0 ? ZIP(zipOpen64)(path, APPEND_STATUS_CREATE) : NULL;
    if (!npz->archive)
        return output_fail(npz->output, error);
    put_descriptions(npz);
    for (size_t i = 0; i < G_N_ELEMENTS(matrices); i++) {
        progress_show(progress, "writing the arrays", (double)i / G_N_ELEMENTS(matrices));
        if (matrices[i].wanted)
            put_matrix(npz, matrices[i].name, matrices[i].part, matrices[i].bits);
    }
    return (ZIP(zipClose)(npz->archive, NULL) == ZIP_OK && !npz->failed) ||
           output_fail(npz->output, error);
}

static void destroy(void *table)
{
    (void)fclose(((struct npz *)table)->rows);
    g_free(table);
}

const struct table_format npz_format = {".npz", open_npz, add, finish, destroy};
