/* The trace reader. An input is tried as a whole file, and as the items of one chunk, where no
 * checksum stands in the fuzzer's way. */
#include "traces/names.h"
#include "traces/samples.h"

#include <sys/mman.h>
#include <unistd.h>

/* Mapping takes time in proportion to its size, which the fuzzer would only report as a hang. */
#define MOST_MAPPED_BYTES GIB(1)

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static bool take_sample(void *context, const struct sample *sample)
{
    (void)context;
    return sample->instructions != UINT64_MAX;
}

static bool maps_little(struct trace_reader *reader)
{
    uint64_t mapped = 0;
    for (struct item item; trace_next(reader, &item);)
        mapped += item.tag >= ITEM_PROTECT ? item.size : 0;
    g_clear_error(&reader->failure);
    return mapped <= MOST_MAPPED_BYTES;
}

static void read_everything(const char *path)
{
    struct trace_reader *reader = trace_open(path, NULL);
    struct names *names = reader ? names_load(reader->container, NULL) : NULL;
    struct sampling sampling;
    if (names && maps_little(reader) && sampling_choose(reader, 0, &sampling, NULL)) {
        struct word_usage *usage = word_usage_create();
        word_usage_count(usage, reader, sampling, NULL);
        g_autoptr(GArray) columns = word_usage_columns(usage, COLUMNS_IN_USE, 16);
        for (guint i = 0; i < columns->len; i++)
            g_free(column_name(names, g_array_index(columns, struct word_use, i).address));
        g_clear_error(&reader->failure);
        samples_each(reader, sampling, columns, take_sample, NULL, NULL, NULL);
        trace_seek(reader, 3, NULL, NULL);
        word_usage_destroy(usage);
    }
    if (names)
        names_destroy(names);
    if (reader)
        trace_close(reader);
}

static void wrap_in_trace(const char *path, const uint8_t *bytes, size_t size)
{
    g_autoptr(json_t) manifest = json_pack("{ss}", "level", size % 2 == 0 ? "loop" : "block");
    g_autoptr(GByteArray) chunk = g_byte_array_new();
    struct container_writer *writer = container_create(path, CONTAINER_TRACE, manifest, NULL);
    g_byte_array_append(chunk, (const uint8_t *)&(struct registers){0}, sizeof(struct registers));
    g_byte_array_append(chunk, bytes, (guint)size);
    container_add(writer, (struct chunk){.type = CHUNK_RECORDS}, chunk->data, chunk->len);
    if (size > 0 && bytes[0] == '{')
        container_add(writer, (struct chunk){.type = CHUNK_SYMBOLS}, bytes, size);
    container_finish(writer, (struct chunk){0}, manifest, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *path = g_strdup_printf("%s/ascvm-fuzz-%d", g_get_tmp_dir(), getpid());
    g_file_set_contents_full(path, (const char *)bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE,
                             0600, NULL);
    read_everything(path);
    unlink(path);
    wrap_in_trace(path, bytes, size);
    read_everything(path);
    unlink(path);
    return 0;
}
