/* tools/commands/analyze.c - `ascvm analyze`: a plain run, with an analysis attached. */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/extension.h"
#include "tools/options/study.h"
#include "tools/stats.h"
#include "tools/text/analysis.h"
#include "traces/output.h"
#include "vm/analysis/analysis.h"

struct request {
    const char *json_path;
    struct output *json;
    struct analysis *analysis;
};

/* An extension has no other way to find its command. */
static struct request *pending;

static void *open_analysis(struct options *options, GError **error)
{
    if (!pending || (pending->json_path &&
                     !(pending->json = output_open(pending->json_path, OUTPUT_ANALYSIS, error))))
        return NULL;
    pending->analysis = analysis_create();
    options->vm.plain = true;
    options->vm.driver = analysis_driver(pending->analysis);
    return pending;
}

static bool close_analysis(void *self, struct vm *vm, json_t *stats, GError **error)
{
    struct request *request = self;
    const bool ran = vm && !vm->pc;
    g_autoptr(json_t) report = ran ? analysis_report(request->analysis, vm) : NULL;
    analysis_destroy(request->analysis);
    if (!ran) {
        output_abandon(request->json);
        return true;
    }
    json_object_set(report, "run", json_object_get(stats, "run"));
    analysis_print(report);
    return !request->json || output_commit_json(request->json, report, STATS_JSON_FLAGS, error);
}

EXTENSION(.open = open_analysis, .close = close_analysis);

static int analyze_command(int argc, char **argv)
{
    (void)argc;
    struct request request = {0};
    const struct study_option options[] = {
        {{"--json", "FILE", "write the report as JSON too"}, &request.json_path},
        {.row.name = NULL}};
    const struct study_command command = {
        "analyze",
        "Runs the program, and says on stderr why each hot loop is or is not parallel.\n"
        "Build it with -g for source lines and the names of variables.",
        options};
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) line = study_options_parse(&command, argv, &error);
    if (!line)
        return error ? report_error(error) : 0;
    pending = &request;
    const int status = run_command((int)line->len, (char **)line->pdata);
    pending = NULL;
    return status;
}

COMMAND("analyze", analyze_command);
