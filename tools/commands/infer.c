/* tools/commands/infer.c - `ascvm infer`: tries the relaxed models, and prints the command to use.
 */
#include "state/failure.h"
#include "tools/commands.h"
#include "tools/extension.h"
#include "tools/json_fields.h"
#include "tools/message.h"
#include "tools/options/study.h"
#include "tools/stats.h"
#include "tools/text/analysis.h"
#include "traces/output.h"
#include "vm/analysis/infer/inference.h"
#include "vm/manifest.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { STATUS_NOTHING_GAINS = 1 };

/* NULL leaves `*value` alone. A ratio may end in a percent sign. */
static bool parse_amount(const char *name, const char *text, bool is_ratio, double *value,
                         GError **error)
{
    char *rest = NULL;
    if (!text)
        return true;
    *value = g_ascii_strtod(text, &rest);
    const bool is_percent = is_ratio && strcmp(rest, "%") == 0;
    *value /= is_percent ? 100 : 1;
    return (rest != text && (!*rest || is_percent) && isfinite(*value) &&
            (is_ratio ? *value >= 0 : *value > 0)) ||
           fail(error, STATUS_FAILED, "%s: '%s' is not valid; write it like %s", name, text,
                is_ratio ? "0.01% or 1e-4" : "30 or 0.5");
}

static void print_trial(const json_t *trial)
{
    const char *result = text_at(trial, "result");
    const json_t *difference = json_object_get(trial, "difference");
    g_autofree char *place = analysis_loop_place(trial);
    g_autoptr(GString) detail = g_string_new(NULL);
    if (strcmp(result, "unused") == 0)
        g_string_assign(detail, "its visits are too short to split; ");
    else if (strcmp(result, "timeout") != 0)
        g_string_printf(detail, "%lld rounds committed, %lld conflicted; ",
                        integer_at(trial, "commits"), integer_at(trial, "conflicts"));
    if (json_real_value(difference) > 0)
        g_string_append_printf(detail, "numbers differ by up to %.2g%%; ",
                               100 * json_real_value(difference));
    print_line("%s%s, %s: %s (%s%.2f s)", *place ? "loop at " : "loops of ascvm's choice", place,
               text_at(trial, "model"), result, detail->str,
               json_real_value(json_object_get(trial, "seconds")));
    (void)fflush(stdout);
}

/* As one word of a shell's, with nothing in it that a terminal would act on. */
static void append_word(GString *command, const char *word)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    g_autofree char *quoted = g_shell_quote(word);
    append_printable(printable, word);
    g_string_append(command, command->len > 0 ? " " : "");
    if (*word && !word[strspn(word, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-+./:=,@")]) {
        g_string_append(command, word);
    } else if (strcmp(printable->str, word) == 0) {
        g_string_append(command, quoted);
    } else {
        g_string_append(command, "$'");
        for (const char *at = word; *at; at++)
            g_string_append_printf(command, g_ascii_isalnum(*at) ? "%c" : "\\x%02x",
                                   (unsigned char)*at);
        g_string_append_c(command, '\'');
    }
}

static void conclude(json_t *report, const GPtrArray *line)
{
    const json_t *best = json_object_get(report, "best");
    const json_t *exact = json_object_get(report, "exact");
    const char *address = text_at(best, "address");
    if (integer_at(exact, "exit_status") != 0)
        print_line("The exact run ended with status %lld.", integer_at(exact, "exit_status"));
    if (json_is_null(best)) {
        print_line("No hot loop can be relaxed with a gain; run the program as it is.");
        json_object_set_new(report, "command", json_null());
        return;
    }
    g_autoptr(GString) command = g_string_new("ascvm --relax");
    append_word(command, text_at(best, "model"));
    if (*address)
        g_string_append_printf(command, " --at %s", address);
    for (guint i = 1; i < line->len; i++)
        append_word(command, line->pdata[i]);
    json_object_set_new(report, "command", text_to_json(command->str));
    if (integer_at(exact, "output_bytes") == 0)
        print_line("The program has no output, so only its status was compared.");
    print_line("For this input only: the exact run took %.2f s on one core, and this took %.2f s:",
               json_real_value(json_object_get(exact, "seconds")),
               json_real_value(json_object_get(best, "seconds")));
    print_line("%s", command->str);
}

/* True if it has found a command. */
static bool run_trials(const GPtrArray *line, const struct inference_options *inference,
                       const char *json_path, GError **error)
{
    struct options options;
    const bool known = options_parse(&options, (int)line->len, (char **)line->pdata, error) &&
                       options_find_program(&options, error);
    struct output *json =
        known && json_path ? output_open(json_path, OUTPUT_INFERENCE, error) : NULL;
    g_autoptr(json_t) report = *error ? NULL : infer(&options.vm, inference, error);
    options_free(&options);
    if (!report) {
        output_abandon(json);
        return false;
    }
    conclude(report, line);
    if (json)
        output_commit_json(json, report, STATS_JSON_FLAGS, error);
    return !json_is_null(json_object_get(report, "best"));
}

static int infer_command(int argc, char **argv)
{
    (void)argc;
    const char *json_path = NULL;
    const char *tolerance = NULL;
    const char *timeout = NULL;
    const struct study_option options[] = {
        {{"--tolerance", "RATIO", "how far a number may differ (default 0.01%)"}, &tolerance},
        {{"--timeout", "SECONDS", "for one trial (default: 10 exact runs and 5 s)"}, &timeout},
        {{"--json", "FILE", "write the results as JSON too"}, &json_path},
        {.row.name = NULL}};
    const struct study_command command = {
        "infer",
        "Tries each --relax model on each hot loop, compares the output with the exact run's,\n"
        "and prints the command to use. The status is 1 if none gains. The trials change no file.",
        options};
    struct inference_options inference = {.tolerance = 1e-4, .tried = print_trial};
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) line = study_options_parse(&command, argv, &error);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    const bool found =
        line && parse_amount("--tolerance", tolerance, true, &inference.tolerance, &error) &&
        parse_amount("--timeout", timeout, false, &inference.timeout_seconds, &error) &&
        run_trials(line, &inference, json_path, &error);
    return error ? report_error(error) : line && !found ? STATUS_NOTHING_GAINS : 0;
}

COMMAND("infer", infer_command);
