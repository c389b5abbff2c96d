#include "tools/views/wording.h"

#include "tools/message.h"

#include <inttypes.h>
#include <math.h>

enum { WORDS_IN_A_SENTENCE = 4, LONGEST_COMMAND = 400 };

const char *const fate_names[FATES] = {"hit", "miss", "dropped"};

static const struct {
    const char *name, *meaning;
} causes[MISS_CAUSES] = {
    [MISS_MISPREDICTED] = {"wrong prediction", "a value that the worker read was not the real one"},
    [MISS_PAGE_CHANGED] = {"memory changed",
                           "the main run has since written to memory that the worker read"},
    [MISS_NO_ACCESS] = {"no access", "the worker used memory that the program may no longer use"},
    [MISS_PAST_HORIZON] = {"too far", "the jump would pass a limit, a timer or a task switch"},
    [MISS_REPLAY_REFUSED] = {"replay refused",
                             "the worker's logged arithmetic would not give the exact result"},
    [MISS_CARRIED_VALUE_USED] = {"dependence",
                                 "the loop makes use of a value that the worker did not know"},
    [MISS_NO_ENTRY] = {"no result", "the worker met a fault or a system call, and had to stop"},
};

const char *cause_name(enum miss_cause cause)
{
    return causes[cause].name ? causes[cause].name : "other";
}

const char *cause_meaning(enum miss_cause cause)
{
    return causes[cause].meaning ? causes[cause].meaning : "the result did not apply";
}

static G_GNUC_PRINTF(1, 2) struct phrase phrase_of(const char *format, ...)
{
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

struct phrase phrase_count(uint64_t count)
{
    return count < 1000 ? phrase_of("%" PRIu64, count)
                        : phrase_of("%s,%03" PRIu64, phrase_count(count / 1000).text, count % 1000);
}

struct phrase phrase_share(uint64_t part, uint64_t whole)
{
    const double percent = 100 * (double)part / (double)MAX(whole, 1);
    return percent < 99 ? phrase_of("%.0f%%", percent)
                        : phrase_of("%g%%", floor(10 * percent) / 10);
}

struct phrase phrase_time(uint64_t nanoseconds)
{
    return nanoseconds < SECONDS(1) ? phrase_of("%.2f ms", (double)nanoseconds / 1e6)
                                    : phrase_of("%.2f s", (double)nanoseconds / 1e9);
}

struct phrase phrase_value(uint64_t value)
{
    return value <= UINT32_MAX ? phrase_of("%" PRIu64, value) : phrase_of("0x%" PRIx64, value);
}

struct phrase phrase_role(const struct inspected_word *word)
{
    static const char *const roles[ROLE_COUNT] = {
        [ROLE_UNSOLVED] = "follows no known rule",
        [ROLE_FOLDED] = "is only accumulated, so needs no guess",
        [ROLE_GUARDED] = "is only compared, so a range will do",
        [ROLE_REPLAYED] = "has no rule, so its updates are logged and replayed",
        [ROLE_RUN_IN] = "has no rule, so workers start a little early",
        [ROLE_TRIED] = "has no rule, so workers try to do without it",
        [ROLE_SLICED] = "is computed ahead by a slice of the loop",
        [ROLE_NEW] = "has no rule yet",
        [ROLE_SCRATCH] = "is overwritten before it is read"};
    if (word->learner == last_learner.name)
        return phrase_of("is predicted to stay the same");
    return word->role == ROLE_PREDICTED ? phrase_of("is predicted by the %s learner", word->learner)
                                        : phrase_of("%s", roles[word->role]);
}

static struct phrase counted(uint64_t count, const char *one, const char *many)
{
    return phrase_of("%s %s", phrase_count(count).text, count == 1 ? one : many);
}

static const char *name_of(const struct moment *moment, const struct seen_word *word)
{
    return subject_variable(moment->subject, word->about.address);
}

/* Appends "a ..., b ..." for the words that `describe` has something to say about. */
static unsigned append_words(GString *text, const struct moment *moment, const char *lead,
                             struct phrase (*describe)(const struct seen_word *word))
{
    unsigned count = 0;
    for (const struct seen_word *word = moment->words; word < moment->words + moment->word_count;
         word++) {
        const struct phrase phrase = describe(word);
        if (*phrase.text && count++ < WORDS_IN_A_SENTENCE)
            g_string_append_printf(text, "%s%s %s", count == 1 ? lead : "; ", name_of(moment, word),
                                   phrase.text);
    }
    if (count > WORDS_IN_A_SENTENCE)
        g_string_append_printf(text, "; and %u more", count - WORDS_IN_A_SENTENCE);
    return count;
}

static struct phrase known_role(const struct seen_word *word)
{
    return word->about.role < ROLE_NEW ? phrase_role(&word->about) : (struct phrase){""};
}

static struct phrase obstacle(const struct seen_word *word)
{
    const enum role role = word->about.role;
    return role == ROLE_UNSOLVED || role == ROLE_TRIED ? phrase_of("follows no known rule")
                                                       : (struct phrase){""};
}

static struct phrase guess(const struct seen_word *word)
{
    return word->guessed
               ? phrase_of("= %s", phrase_value(inspected_part(&word->about, word->guess)).text)
               : (struct phrase){""};
}

static void tell_adoption(GString *text, const struct moment *moment)
{
    g_string_printf(text, "Found a loop at %s. An iteration takes about %s instructions",
                    moment->subject ? subject_place(moment->subject) : "yet another place",
                    phrase_count(moment->instructions).text);
    if (moment->iterations > 1)
        g_string_append_printf(text, ", so its state is sampled once in %s iterations",
                               phrase_count(moment->iterations).text);
}

static void tell_observation(GString *text, const struct moment *moment)
{
    g_string_printf(text, "After %s at the loop's state",
                    counted(moment->observations, "look", "looks").text);
    if (append_words(text, moment, ": ", known_role) == 0)
        g_string_append(text, ", no rule is known yet");
}

static void tell_job(GString *text, const struct moment *moment)
{
    g_string_printf(
        text, "A job starts %s ahead",
        counted(moment->position - moment->main_position, "iteration", "iterations").text);
    append_words(text, moment, ", guessing ", guess);
    if (moment->is_in_place)
        g_string_append(text, ". It writes in place, and logs what it overwrites");
}

static void tell_hit(GString *text, const struct moment *moment)
{
    const struct phrase skipped = phrase_count(moment->instructions);
    if (moment->iterations == 0) {
        g_string_printf(
            text,
            moment->is_first_call
                ? "A call of %s instructions is run with tracking, and kept in case it comes again"
                : "Hit: this code has run from the same values before, so the main run skips %s "
                  "instructions",
            skipped.text);
        return;
    }
    if (append_words(text, moment, "Hit: the worker was right that ", guess) == 0)
        g_string_append(text, "Hit: the cache has a result for this very state");
    g_string_append_printf(text, ". The main run skips %s, or %s instructions",
                           counted(moment->iterations, "iteration", "iterations").text,
                           skipped.text);
}

static void tell_miss(GString *text, const struct moment *moment)
{
    const struct seen_word *word = &moment->words[MIN(moment->culprit, SUBJECT_WORDS - 1)];
    g_string_assign(text, "Miss: ");
    if (moment->culprit >= moment->word_count)
        g_string_append(text, cause_meaning(moment->cause));
    else if (moment->cause == MISS_CARRIED_VALUE_USED)
        g_string_append_printf(
            text, "worker %u tried to do without %s, but the loop depends on its value",
            moment->worker + 1, name_of(moment, word));
    else if (wrong_bits(word) == 0)
        g_string_append_printf(text, "%s is outside the range that worker %u allowed for",
                               name_of(moment, word), moment->worker + 1);
    else
        g_string_append_printf(
            text, "worker %u took %s to be %s, but it is %s", moment->worker + 1,
            name_of(moment, word), phrase_value(inspected_part(&word->about, word->guess)).text,
            phrase_value(inspected_part(&word->about, word->actual & word->guessed)).text);
    g_string_append(text, moment->is_in_place
                              ? ". Its writes are undone, and the main run does that work itself"
                              : ". The main run does that work itself");
}

static void tell_release(GString *text, const struct moment *moment)
{
    g_string_printf(text, "%s the loop at %s", moment->failed ? "Giving up on" : "Leaving",
                    moment->subject ? subject_place(moment->subject) : "yet another place");
    if (!moment->failed)
        g_string_append(text, ": it has ended, or another looks better");
    else if (append_words(text, moment, ": ", obstacle) == 0)
        g_string_append(text, ": running ahead does not pay there");
}

static void tell_end(GString *text, const struct moment *moment,
                     const struct speculation_options *options)
{
    const struct tally *tally = &moment->totals.tally;
    g_string_printf(text, "The run is over: %s, %s, and %s of %s instructions skipped",
                    counted(tally->hits, "hit", "hits").text,
                    counted(tally->misses, "miss", "misses").text,
                    phrase_share(tally->instructions_skipped, moment->instructions).text,
                    phrase_count(moment->instructions).text);
    if (tally->kept_in_place + tally->undone > 0)
        g_string_append_printf(text, ". Of the jobs in place, %s kept and %s undone",
                               counted(tally->kept_in_place, "was", "were").text,
                               phrase_count(tally->undone).text);
    if (options->simulates)
        g_string_append_printf(text, ". Simulated speedup on %s: %.2fx",
                               counted(options->workers + 1, "core", "cores").text,
                               moment->totals.speedup);
    else if (tally->hits > 0)
        g_string_append_printf(text, ". Estimated speedup: %.2fx", moment->totals.speedup);
    if (tally->main_instructions == 0)
        g_string_append(text, ". Views show exact speculation, and this run has none");
    else if (moment->totals.workers == 0)
        g_string_append(text, ". It had no workers; try --simulate 4");
}

char *sentence_for(const struct moment *moment, const struct speculation_options *options)
{
    static void (*const tellers[MOMENT_KINDS])(GString *, const struct moment *) = {
        [MOMENT_ADOPTED] = tell_adoption, [MOMENT_OBSERVED] = tell_observation,
        [MOMENT_JOB_OUT] = tell_job,      [MOMENT_HIT] = tell_hit,
        [MOMENT_MISS] = tell_miss,        [MOMENT_RELEASED] = tell_release};
    g_autoptr(GString) text = g_string_new(NULL);
    if (tellers[moment->kind])
        tellers[moment->kind](text, moment);
    else if (moment->kind == MOMENT_SURVEY)
        g_string_assign(text, "Looking for a loop that the program keeps coming back to");
    else if (moment->kind == MOMENT_JOB_DONE)
        g_string_assign(text, "Results come back and wait for the main run. Each says what a "
                              "worker read, and what it wrote");
    else if (moment->kind == MOMENT_CHECK)
        g_string_printf(
            text,
            "The main run arrives where worker %u began. Did the worker guess the real values?",
            moment->worker + 1);
    else if (moment->kind == MOMENT_END)
        tell_end(text, moment, options);
    return text->len == 0 ? NULL
                          : g_strconcat(text->str, moment->kind == MOMENT_CHECK ? "" : ".", NULL);
}

void append_output(GString *text, const uint8_t *bytes, size_t size)
{
    g_autoptr(GString) piece = g_string_new(NULL);
    for (size_t i = 0; i < size; i++) {
        const bool breaks = bytes[i] == '\n' || bytes[i] == '\0';
        if (!breaks)
            g_string_append_c(piece, bytes[i] == '\t' ? ' ' : (char)bytes[i]);
        if (breaks || i + 1 == size) {
            append_printable(text, piece->str);
            g_string_truncate(piece, 0);
        }
        if (breaks)
            g_string_append(text, bytes[i] == '\n' ? "\n" : "\\x00");
    }
}

char *command_text(const struct vm_options *options)
{
    g_autofree char *joined = g_strjoinv(" ", options->arguments);
    g_autofree char *start = g_strndup(joined, LONGEST_COMMAND);
    return printable(start);
}
