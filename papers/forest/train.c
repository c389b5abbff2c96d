/* Usage: train-forest [MODEL] <labels.tsv
 * Prints the forest's score on programs held out from training, and may write it, trained on all of
 * them, as C. */
#include "learners/forest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FOLDS = 10, COLUMNS = FOREST_FEATURES + 3, LONGEST_LINE = 512, NODES_PER_LINE = 4 };

#define EASY_SPEEDUP 1.15
#define HEADER "# ascvm loop labels, format 1"

struct row_label {
    struct forest_example example;
    unsigned fold;
    bool is_generated;
};

/* A row is: program, address, the features, speedup. One program's rows are together. */
static bool read_labels(GArray *labels)
{
    char line[LONGEST_LINE];
    char program[LONGEST_LINE] = "";
    unsigned programs = 0;
    if (!fgets(line, sizeof line, stdin) || !g_str_has_prefix(line, HEADER))
        return false;
    while (fgets(line, sizeof line, stdin)) {
        g_auto(GStrv) cells = g_strsplit(line, "\t", -1);
        if (line[0] == '#')
            continue;
        if (g_strv_length(cells) != COLUMNS)
            return false;
        programs += strcmp(program, cells[0]) != 0;
        g_strlcpy(program, cells[0], sizeof program);
        struct row_label label = {{{0}, g_ascii_strtod(cells[COLUMNS - 1], NULL) >= EASY_SPEEDUP},
                                  programs % FOLDS,
                                  g_str_has_prefix(program, "generated")};
        for (size_t i = 0; i < FOREST_FEATURES; i++)
            label.example.features[i] = (uint32_t)strtoul(cells[2 + i], NULL, 10);
        g_array_append_val(labels, label);
    }
    return programs >= FOLDS;
}

/* On every fold but one. */
static struct random_forest *train(const GArray *labels, unsigned held_out, bool *majority)
{
    g_autofree struct forest_example *examples = g_new(struct forest_example, labels->len);
    size_t count = 0;
    size_t easy = 0;
    for (guint i = 0; i < labels->len; i++) {
        const struct row_label *label = &g_array_index(labels, struct row_label, i);
        if (label->fold != held_out) {
            examples[count++] = label->example;
            easy += label->example.answer;
        }
    }
    *majority = 2 * easy > count;
    return forest_train(examples, count);
}

struct score {
    unsigned loops, easy, right, right_by_majority;
};

static void print_scores(const GArray *labels)
{
    static const char *const names[] = {"Bundled", "Generated", "All"};
    struct score scores[G_N_ELEMENTS(names)] = {{0}};
    for (unsigned fold = 0; fold < FOLDS; fold++) {
        bool majority = false;
        g_autofree struct random_forest *forest = train(labels, fold, &majority);
        for (guint i = 0; i < labels->len; i++) {
            const struct row_label *label = &g_array_index(labels, struct row_label, i);
            const bool answer = label->example.answer;
            struct score *counted[] = {&scores[label->is_generated], &scores[2]};
            for (size_t j = 0; j < G_N_ELEMENTS(counted) && label->fold == fold; j++) {
                counted[j]->loops++;
                counted[j]->easy += answer;
                counted[j]->right += (forest_vote(forest, label->example.features) > 0.5) == answer;
                counted[j]->right_by_majority += majority == answer;
            }
        }
    }
    printf("| Held-out programs | Loops | Easy | Forest right | Majority class right |\n"
           "| --- | --- | --- | --- | --- |\n");
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        printf("| %s | %u | %u | %.0f%% | %.0f%% |\n", names[i], scores[i].loops, scores[i].easy,
               100.0 * scores[i].right / MAX(scores[i].loops, 1),
               100.0 * scores[i].right_by_majority / MAX(scores[i].loops, 1));
}

static void append_numbers(GString *text, const uint32_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(text, "%s%u", i > 0 ? ", " : "{", numbers[i]);
    g_string_append(text, "},\n");
}

static bool write_model(const GArray *labels, const char *path)
{
    bool majority = false;
    g_autofree struct random_forest *forest = train(labels, FOLDS, &majority);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text,
                    "/* Written by `make forest`, from papers/forest/labels.tsv. */\n"
                    "enum { TRAINED_FORMAT = %d };\n\n"
                    "static const struct tree_node trained_nodes[] = {",
                    FOREST_FORMAT);
    for (uint32_t i = 0; i < forest->node_count; i++) {
        const struct tree_node *node = &forest->nodes[i];
        g_string_append(text, i % NODES_PER_LINE == 0 ? "\n    " : " ");
        if (node->input == LEAF)
            g_string_append_printf(text, "{LEAF, %d, {0}},", node->answer);
        else
            g_string_append_printf(text, "{%u, %d, {%u, %u}},", node->input, node->answer,
                                   node->next[0], node->next[1]);
    }
    g_string_append(text, "\n};\n\nstatic const struct random_forest trained_forest = {{\n");
    for (size_t i = 0; i < FOREST_FEATURES; i++)
        append_numbers(g_string_append(text, "    "), forest->thresholds[i], FOREST_THRESHOLDS);
    append_numbers(g_string_append(text, "    },\n    "), forest->roots, FOREST_TREES);
    g_string_append_printf(text, "    %u, trained_nodes};\n", forest->node_count);
    return g_file_set_contents(path, text->str, -1, NULL);
}

int main(int argc, char **argv)
{
    g_autoptr(GArray) labels = g_array_new(false, false, sizeof(struct row_label));
    if (!read_labels(labels)) {
        (void)fprintf(stderr,
                      "train-forest: the labels are damaged or too few; run `make forest`\n");
        return 1;
    }
    print_scores(labels);
    if (argc > 1 && !write_model(labels, argv[1])) {
        (void)fprintf(stderr, "train-forest: cannot write %s\n", argv[1]);
        return 1;
    }
    return 0;
}
