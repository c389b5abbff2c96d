/* tools/commands/train.c - `ascvm train`. */
#include "learners/training.h"
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/message.h"
#include "tools/text/model.h"
#include "traces/names.h"
#include "traces/output.h"
#include "traces/samples.h"

#include <inttypes.h>
#include <string.h>

enum {
    LEAST_SAMPLES = 10,
    MOST_SAMPLES = 1 << 17 /* over all traces, which bounds time and memory */
};

struct source {
    struct trace_reader *reader;
    uint64_t samples; /* that are used */
};

struct trainer {
    /* The options. */
    char *output_path;
    char *at;
    char *learner_list;
    gboolean prints;

    GArray *sources;
    struct sampling sampling;
    struct names *names;
    struct trained_model *trained;
    struct training *training;
    uint64_t samples_left; /* in the current trace */
    uint64_t samples;
    uint64_t instructions;
    struct progress progress;
    GError *error;
};

static bool add_source(struct trainer *trainer, const char *path, struct word_usage *usage,
                       uint64_t most)
{
    struct trace_reader *reader = trace_open(path, &trainer->error);
    if (!reader)
        return false;
    g_array_append_vals(trainer->sources, &(struct source){reader, 0}, 1);
    const struct trace_reader *first = g_array_index(trainer->sources, struct source, 0).reader;
    struct sampling own = {0};
    if (is_same_file(path, trainer->output_path))
        return fail(&trainer->error, STATUS_FAILED,
                    "%s is also an input; choose another file for the model", path);
    if (strcmp(trace_manifest_text(reader, "level"), "loop") != 0)
        return fail(&trainer->error, STATUS_FAILED,
                    "%s has no loops; make it with --trace-level loop", path);
    if (strcmp(trace_manifest_text(reader, "program_hash"),
               trace_manifest_text(first, "program_hash")) != 0)
        return fail(&trainer->error, STATUS_FAILED,
                    "%s and %s are traces of different binaries; train on one",
                    first->container->path, path);
    if (reader == first)
        trainer->names = choose_samples(reader, trainer->at, &trainer->sampling, &trainer->error);
    else if (sampling_choose(reader, trainer->sampling.head, &own, &trainer->error) &&
             own.period != trainer->sampling.period)
        fail(&trainer->error, STATUS_FAILED,
             "%s has period %" PRIu64 ", and %s has %" PRIu64 "; trace both with one --period",
             first->container->path, trainer->sampling.period, path, own.period);
    if (trainer->error)
        return false;
    uint64_t samples = word_usage_count(usage, reader, trainer->sampling, &trainer->progress);
    g_array_index(trainer->sources, struct source, trainer->sources->len - 1).samples =
        MIN(samples, most);
    return samples >= LEAST_SAMPLES ||
           fail(&trainer->error, STATUS_FAILED,
                "%s has only %" PRIu64
                " samples, and training needs %d; trace a longer run, or with --period 1",
                path, samples, LEAST_SAMPLES);
}

static bool take_sample(void *context, const struct sample *sample)
{
    struct trainer *trainer = context;
    struct row before = {{0}};
    struct row after = {{0}};
    memcpy(before.words, sample->before, trainer->trained->word_count * sizeof(uint64_t));
    memcpy(after.words, sample->after, trainer->trained->word_count * sizeof(uint64_t));
    training_add(trainer->training, &before, &after, sample->follows);
    trainer->samples++;
    trainer->instructions += sample->instructions;
    return --trainer->samples_left > 0;
}

static bool fit(struct trainer *trainer, const GArray *columns, struct learner_set learners)
{
    struct trained_model *trained = trainer->trained = g_new0(struct trained_model, 1);
    struct row needed = {{0}};
    trained->program_hash = g_strdup(trace_manifest_text(
        g_array_index(trainer->sources, struct source, 0).reader, "program_hash"));
    trained->head = trainer->sampling.head;
    trained->period = trainer->sampling.period;
    for (; trained->word_count < columns->len; trained->word_count++) {
        const struct word_use *use = &g_array_index(columns, struct word_use, trained->word_count);
        trained->words[trained->word_count] = (struct trained_word){
            .address = use->address, .column = column_name(trainer->names, use->address)};
        FOR_EACH_BIT(byte, use->bytes_read)
            needed.words[trained->word_count] |= UINT64_C(0xff) << 8 * byte;
    }
    trainer->training = training_create(trained, &needed, learners);
    for (guint i = 0; i < trainer->sources->len; i++) {
        const struct source *source = &g_array_index(trainer->sources, struct source, i);
        trainer->samples_left = source->samples;
        training_begin_trace(trainer->training, source->samples);
        if (!samples_each(source->reader, trainer->sampling, columns, take_sample, trainer,
                          &trainer->progress, &trainer->error) ||
            source->reader->failure)
            return false;
    }
    trained->unit_instructions = trainer->instructions / MAX(trainer->samples, 1);
    training_fit(trainer->training, &trainer->progress);
    return true;
}

static void report(const struct trainer *trainer)
{
    const struct scores scores = training_score(trainer->training);
    g_autofree char *symbol = names_describe(trainer->names, trainer->trained->head);
    print_line("loop 0x%" PRIx64 " %s, period %" PRIu64 ": %" PRIu64 " samples, of which %" PRIu64
               " are held out",
               trainer->trained->head, symbol, trainer->trained->period, trainer->samples,
               scores.samples);
    print_scores(trainer->trained, &scores);
    if (trainer->prints)
        print_predictors(trainer->trained);
}

static void train(struct trainer *trainer, char **paths, int count)
{
    struct learner_set learners = learner_set_default();
    if (trainer->learner_list &&
        !learner_set_parse(trainer->learner_list, &learners, &trainer->error))
        return;
    struct word_usage *usage = word_usage_create();
    bool going = true;
    for (int i = 0; i < count && going; i++)
        going = add_source(trainer, paths[i], usage,
                           MAX(MOST_SAMPLES / (uint64_t)count, LEAST_SAMPLES));
    g_autoptr(GArray) columns = word_usage_columns(usage, COLUMNS_TO_PREDICT, ROW_WORDS);
    word_usage_destroy(usage);
    struct output *output =
        going ? output_open(trainer->output_path, OUTPUT_MODEL, &trainer->error) : NULL;
    going = output && fit(trainer, columns, learners);
    progress_end(&trainer->progress);
    if (!going) {
        output_abandon(output);
        return;
    }
    g_autoptr(json_t) json = trained_model_to_json(trainer->trained);
    if (output_commit_json(output, json, 0, &trainer->error))
        report(trainer);
}

int train_command(int argc, char **argv)
{
    struct trainer trainer = {.sources = g_array_new(false, false, sizeof(struct source)),
                              .progress = progress_start()};
    const GOptionEntry options[] = {
        {"output", 'o', 0, G_OPTION_ARG_FILENAME, &trainer.output_path, "The model to write",
         "MODEL"},
        {"at", 0, 0, G_OPTION_ARG_FILENAME, &trainer.at,
         "The loop (default: the one that covers most of the first trace)", "ADDR|SYMBOL"},
        {"learner", 0, 0, G_OPTION_ARG_FILENAME, &trainer.learner_list,
         "Use only these learners, separated by commas", "LIST"},
        {"print", 0, 0, G_OPTION_ARG_NONE, &trainer.prints, "Print what was fitted, trees included",
         NULL},
        G_OPTION_ENTRY_NULL};
    const struct command_line line = {
        "train",
        "-o MODEL TRACE...",
        "Fits learners to loop-level traces of one program, for --model.",
        options,
        1,
        INT_MAX};
    if (command_line_parse(&line, &argc, &argv, &trainer.error) &&
        (trainer.output_path || fail(&trainer.error, STATUS_FAILED, "train needs -o MODEL")))
        train(&trainer, argv + 1, argc - 1);

    int status = trainer.sources->len == 0 ? report_error(trainer.error) : 0;
    for (guint i = trainer.sources->len; i-- > 0;) {
        int of_reading = finish_reading(g_array_index(trainer.sources, struct source, i).reader,
                                        g_steal_pointer(&trainer.error));
        status = MAX(status, of_reading);
    }
    if (trainer.training)
        training_destroy(trainer.training);
    if (trainer.names)
        names_destroy(trainer.names);
    trained_model_destroy(trainer.trained);
    g_clear_error(&trainer.error);
    g_array_unref(trainer.sources);
    g_free(trainer.output_path);
    g_free(trainer.at);
    g_free(trainer.learner_list);
    return status;
}
