/* tools/commands/export.c - `ascvm trace export`. */
#include "learners/trained_model.h"
#include "state/failure.h"
#include "state/progress.h"
#include "tools/commands.h"
#include "tools/message.h"
#include "traces/names.h"
#include "traces/table.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_COLUMNS = 256, MOST_COLUMNS = 1 << 16, FEW_SAMPLES = 32 };

struct export
{
    /* The options. */
    char *output_path;
    char *at;
    char *model_path;
    gboolean bits;
    gint most_columns;

    const struct table_format *format;
    struct table_layout layout;
    void *table;
    struct trained_model *trained;
    guint places[ROW_WORDS]; /* the column of each of its words */
    uint64_t *predicted;
    GError *error;
};

static bool take_sample(void *context, const struct sample *sample)
{
    struct export *export = context;
    if (export->trained) {
        struct row row = {{0}};
        memcpy(export->predicted, sample->before, export->layout.columns->len * sizeof(uint64_t));
        for (unsigned i = 0; i < export->trained->word_count; i++)
            row.words[i] = sample->before[export->places[i]];
        for (unsigned i = 0; i < export->trained->word_count; i++)
            export->predicted[export->places[i]] = trained_model_predict(export->trained, i, &row);
    }
    return export->format->add(export->table, sample, export->predicted, &export->error);
}

static void add_trained_columns(struct export *export, GArray *columns)
{
    for (unsigned i = 0; i < export->trained->word_count; i++)
        columns_add(columns, export->trained->words[i].address);
    for (unsigned i = 0; i < export->trained->word_count; i++)
        export->places[i] = columns_add(columns, export->trained->words[i].address);
}

static void write_table(struct export *export, struct trace_reader *reader, struct output *output,
                        struct progress *progress)
{
    export->table = export->format->open(output, &export->layout, &export->error);
    if (!export->table)
        return;
    samples_each(reader, export->layout.sampling, export->layout.columns, take_sample, export,
                 progress, &export->error);
    if (!export->error && !reader->failure)
        export->format->finish(export->table, progress, &export->error);
    export->format->destroy(export->table);
}

static void export_samples(struct export *export, struct trace_reader *reader, struct names *names,
                           struct output *output)
{
    struct progress progress = progress_start();
    struct word_usage *usage = word_usage_create();
    uint64_t samples = word_usage_count(usage, reader, export->layout.sampling, &progress);
    g_autoptr(GArray) columns =
        word_usage_columns(usage, COLUMNS_IN_USE, (size_t) export->most_columns + 1);
    bool too_many = columns->len > (guint) export->most_columns;
    if (too_many) {
        g_array_unref(columns);
        columns = word_usage_columns(usage, COLUMNS_IN_USE, (size_t) export->most_columns);
    }
    word_usage_destroy(usage);
    if (export->trained)
        add_trained_columns(export, columns);

    g_auto(GStrv) column_names = g_new0(char *, columns->len + 1);
    g_autofree uint64_t *predicted = g_new(uint64_t, columns->len + 1);
    for (guint i = 0; i < columns->len; i++)
        column_names[i] = column_name(names, g_array_index(columns, struct word_use, i).address);
    export->layout = (struct table_layout){columns,
                                           column_names,
                                           export->layout.sampling,
                                           trace_manifest_text(reader, "program_hash"),
                                           export->bits,
                                           export->trained != NULL};
    export->predicted = predicted;
    write_table(export, reader, output, &progress);
    export->predicted = NULL;
    progress_end(&progress);
    if (too_many && !export->error)
        say("kept the %d words that change most often; --columns takes more", export->most_columns);
    if (samples<FEW_SAMPLES &&export->layout.sampling.period> 1 && !export->error)
        say("there are only %" PRIu64 " samples, %" PRIu64
            " arrivals apart; trace with --period 1 for more",
            samples, export->layout.sampling.period);
}

static bool load_trained_model(struct export *export, const struct trace_reader *reader)
{
    export->trained = trained_model_load(export->model_path, &export->error);
    if (export->trained && !export->at)
        export->at = g_strdup_printf("0x%" PRIx64, export->trained->head);
    return export->trained &&
           trained_model_fits(export->trained, export->model_path,
                              trace_manifest_text(reader, "program_hash"), &export->error);
}

static void export_trace(struct export *export, struct trace_reader *reader)
{
    struct names *names =
        !export->model_path || load_trained_model(export, reader)
            ? choose_samples(reader, export->at, &export->layout.sampling, &export->error)
            : NULL;
    if (!names)
        return;
    if (export->trained && export->trained->period != export->layout.sampling.period)
        fail(&export->error, STATUS_FAILED,
             "%s has period %" PRIu64 ", and the trace %" PRIu64
             "; trace with the model's --period",
             export->model_path, export->trained->period, export->layout.sampling.period);
    struct output *output =
        export->error ? NULL
                      : output_open(export->output_path, export->format->kind, &export->error);
    if (output)
        export_samples(export, reader, names, output);
    if (export->error || reader->failure)
        output_abandon(output);
    else
        output_commit(output, &export->error);
    names_destroy(names);
}

static bool check_options(struct export *export, const char *trace_path)
{
    if (!export->output_path)
        return fail(&export->error, STATUS_FAILED, "export needs -o OUT.npz or -o OUT.csv");
    g_autofree char *lower = g_ascii_strdown(export->output_path, -1);
    export->format = g_str_has_suffix(lower, npz_format.suffix)   ? &npz_format
                     : g_str_has_suffix(lower, csv_format.suffix) ? &csv_format
                                                                  : NULL;
    if (!export->format)
        return fail(&export->error, STATUS_FAILED, "%s names no format; end it with .npz or .csv",
                    export->output_path);
    if (is_same_file(export->output_path, trace_path) ||
        (export->model_path && is_same_file(export->output_path, export->model_path)))
        return fail(&export->error, STATUS_FAILED, "%s is also an input; choose another file",
                    export->output_path);
    return (export->most_columns > 0 && export->most_columns <= MOST_COLUMNS) ||
           fail(&export->error, STATUS_FAILED, "--columns must be from 1 to %d", MOST_COLUMNS);
}

int export_command(int argc, char **argv)
{
    struct export export = {.most_columns = USUAL_COLUMNS};
    const GOptionEntry options[] = {{"output", 'o', 0, G_OPTION_ARG_FILENAME, &export.output_path,
                                     "The file to write: OUT.npz or OUT.csv", "OUT"},
                                    {"at", 0, 0, G_OPTION_ARG_FILENAME, &export.at,
                                     "The loop (default: the one that covers most of the run)",
                                     "ADDR|SYMBOL"},
                                    {"bits", 0, 0, G_OPTION_ARG_NONE, &export.bits,
                                     "Add X_bits and Y_bits, with an entry for each bit", NULL},
                                    {"columns", 0, 0, G_OPTION_ARG_INT, &export.most_columns,
                                     "Keep at most N words (default 256)", "N"},
                                    {"model", 0, 0, G_OPTION_ARG_FILENAME, &export.model_path,
                                     "Add what this model predicts from each X", "FILE"},
                                    G_OPTION_ENTRY_NULL};
    const struct command_line line = {
        "trace export",
        "FILE -o OUT",
        "Writes the words of the state before (X) and after (Y) each sample.",
        options,
        1,
        1};
    struct trace_reader *reader =
        command_line_parse(&line, &argc, &argv, &export.error) && check_options(&export, argv[1])
            ? trace_open(argv[1], &export.error)
            : NULL;
    if (reader)
        export_trace(&export, reader);
    int status = reader ? finish_reading(reader, g_steal_pointer(&export.error))
                        : report_error(export.error);
    g_clear_error(&export.error);
    trained_model_destroy(export.trained);
    g_free(export.output_path);
    g_free(export.at);
    g_free(export.model_path);
    return status;
}
