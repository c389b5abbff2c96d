#include "tools/text/model.h"

#include "learners/trees.h"
#include "tools/message.h"

#include <inttypes.h>

static void print_score(const char *name, const char *learner, const uint64_t right[GUESSERS],
                        uint64_t samples)
{
    const double percent = 100.0 / (double)MAX(samples, 1);
    print_line("%-32s %-14s %6.1f%% %10.1f%% %6.1f%%", name, learner,
               percent * (double)right[GUESS_MODEL], percent * (double)right[GUESS_LAST_VALUE],
               percent * (double)right[GUESS_STRIDE]);
}

static char *learners_of(const struct trained_word *word)
{
    if (word->kind != TRAINED_FIXED)
        return g_strdup(word->kind == TRAINED_ONLINE ? "online" : "carried");
    if (word->fields[WHOLE].learner)
        return g_strdup(word->fields[WHOLE].learner->name);
    return g_strdup_printf("%s, %s", word->fields[LOW_HALF].learner->name,
                           word->fields[HIGH_HALF].learner->name);
}

void print_scores(const struct trained_model *trained, const struct scores *scores)
{
    bool carries = false;
    print_line("%-32s %-14s %7s %11s %7s", "held-out accuracy", "learner", "model", "last-value",
               "stride");
    for (unsigned i = 0; i < trained->word_count; i++) {
        g_autofree char *learners = learners_of(&trained->words[i]);
        print_score(trained->words[i].column, learners, scores->word_right[i], scores->samples);
        carries |= trained->words[i].kind == TRAINED_CARRIED;
    }
    print_score("whole state", "", scores->all_right, scores->samples);
    if (carries)
        print_score("whole state but carried words", "", scores->all_but_carried_right,
                    scores->samples);
}

static void print_node(const struct trained_model *trained, const struct bit_trees *trees,
                       const struct tree_node *node, int indent)
{
    if (node->input == LEAF) {
        print_line("%*s%s", indent, "", node->answer ? "flips" : "stays");
        return;
    }
    unsigned input = trees->layout.inputs[node->input];
    print_line("%*sif bit %u of %s is 1:", indent, "", input % 64,
               trained->words[input / 64].column);
    print_node(trained, trees, &trees->nodes[node->next[1]], indent + 2);
    print_line("%*selse:", indent, "");
    print_node(trained, trees, &trees->nodes[node->next[0]], indent + 2);
}

static void print_fitted(const struct trained_model *trained, unsigned word, unsigned field)
{
    static const char *const parts[FIELDS] = {", low half", ", high half", ""};
    const struct fitted *fitted = &trained->words[word].fields[field];
    const char *const *names = fitted->learner->stored->parameters;
    print_line("%s%s: %s", trained->words[word].column, parts[field], fitted->learner->name);
    for (size_t i = 0; names[i]; i++)
        print_line("  %s %" PRId64, names[i], ((const int64_t *)fitted->model)[i]);
    if (fitted->learner != &tree_learner)
        return;
    const struct bit_trees *trees = fitted->model;
    for (unsigned output = 0; output < trees->layout.output_count; output++) {
        print_line("  bit %u:", trees->layout.outputs[output] + field_for(word, field).shift);
        print_node(trained, trees, &trees->nodes[trees->roots[output]], 4);
    }
}

void print_predictors(const struct trained_model *trained)
{
    for (unsigned word = 0; word < trained->word_count; word++)
        for (unsigned field = 0; field < FIELDS; field++)
            if (trained->words[word].fields[field].learner)
                print_fitted(trained, word, field);
}
