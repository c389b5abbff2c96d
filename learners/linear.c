/* learners/linear.c - linear regression: the next value as an integer combination of all words.
 *
 * It fits differences between successive rows, and only small ones. The normal equations are then
 * sums of small integers, which every OpenBLAS kernel gets exactly.
 */
#include "learners/matrix.h"
#include "learners/stored_form.h"

#include <math.h>

enum { MAX_INPUTS = 8, COLUMNS = MAX_INPUTS + 1, MAX_EXAMPLES = 32, LARGEST_DIFFERENCE = 1 << 23 };

struct linear {
    unsigned count;
    unsigned words[ROW_WORDS];
    int64_t weights[ROW_WORDS];
    uint64_t constant;
};

static int64_t change(const struct row *rows, struct field field)
{
    return sign_extend(field_of(&rows[1], field) - field_of(&rows[0], field), field.bits);
}

static bool changes_a_little(const struct row *rows, size_t count, struct field field)
{
    bool changes = false;
    for (size_t i = 0; i < count; i++) {
        int64_t difference = change(&rows[i], field);
        if (difference > LARGEST_DIFFERENCE || difference < -LARGEST_DIFFERENCE)
            return false;
        changes |= difference != 0;
    }
    return changes;
}

/* Gauss-Jordan elimination. An input that adds nothing to the earlier ones keeps weight zero. */
static void solve(double products[COLUMNS][COLUMNS], struct linear *linear)
{
    double scale[MAX_INPUTS];
    bool used[MAX_INPUTS];
    for (unsigned i = 0; i < linear->count; i++)
        scale[i] = products[i][i];
    for (unsigned pivot = 0; pivot < linear->count; pivot++) {
        used[pivot] = products[pivot][pivot] > 1e-11 * scale[pivot];
        for (unsigned row = 0; row < linear->count && used[pivot]; row++) {
            double factor = row == pivot ? 0 : products[row][pivot] / products[pivot][pivot];
            for (unsigned column = 0; column < COLUMNS; column++)
                products[row][column] -= factor * products[pivot][column];
        }
    }
    for (unsigned i = 0; i < linear->count; i++)
        linear->weights[i] = used[i] ? llround(products[i][MAX_INPUTS] / products[i][i]) : 0;
}

static uint64_t combine(const struct linear *linear, const struct row *row)
{
    uint64_t value = linear->constant;
    for (unsigned i = 0; i < linear->count; i++)
        value += (uint64_t)linear->weights[i] * row->words[linear->words[i]];
    return value;
}

static bool fit(void *model, const struct examples *examples)
{
    struct linear *linear = model;
    size_t count = examples->count - 2 < MAX_EXAMPLES ? examples->count - 2 : MAX_EXAMPLES;
    const struct row *rows = examples->rows + examples->count - 2 - count;
    double data[MAX_EXAMPLES][COLUMNS] = {{0}};
    double products[COLUMNS][COLUMNS];

    *linear = (struct linear){0};
    if (!changes_a_little(rows + 1, count, examples->field))
        return false;
    FOR_EACH_BIT(word, examples->inputs) {
        struct field input = {(unsigned)word, 0, examples->field.bits};
        if (linear->count == MAX_INPUTS || !changes_a_little(rows, count, input))
            continue;
        for (size_t i = 0; i < count; i++)
            data[i][linear->count] = (double)change(&rows[i], input);
        linear->words[linear->count++] = input.word;
    }
    for (size_t i = 0; i < count; i++)
        data[i][MAX_INPUTS] = (double)change(&rows[i + 1], examples->field);
    matrix_multiply((struct factor){data[0], true}, (struct factor){data[0], false}, COLUMNS,
                    (int)count, COLUMNS, products[0]);
    solve(products, linear);

    linear->constant = field_of(&rows[1], examples->field) - combine(linear, &rows[0]);
    for (size_t i = 0; i <= count; i++)
        if ((combine(linear, &rows[i]) & low_bits(examples->field.bits)) !=
            field_of(&rows[i + 1], examples->field))
            return false;
    return true;
}

static uint64_t predict(const void *model, const struct question *question)
{
    return combine(model, question->row);
}

static void save(json_t *object, const struct trained_model *trained, const void *model)
{
    const struct linear *linear = model;
    json_t *weights = json_object();
    for (unsigned i = 0; i < linear->count; i++)
        if (linear->weights[i] != 0)
            json_object_set_new(weights, trained->words[linear->words[i]].column,
                                json_integer(linear->weights[i]));
    json_object_update_new(object, json_pack("{so so}", "weights", weights, "constant",
                                             stored_number(linear->constant)));
}

static bool load(struct model_reader *reader, const json_t *object, struct field field)
{
    struct linear *linear = reader_allocate(reader, sizeof *linear);
    json_t *weights = json_object_get(object, "weights");
    const char *column = NULL;
    json_t *weight = NULL;
    (void)field;
    if (!linear)
        return false;
    if (!json_is_object(weights) || json_object_size(weights) > ROW_WORDS)
        return reader_refuse(reader, "'weights' must map up to %d columns to whole numbers",
                             ROW_WORDS);
    json_object_foreach(weights, column, weight)
    {
        if (!reader_find_word(reader, column, &linear->words[linear->count]) ||
            !reader_number(reader, weights, column, (uint64_t *)&linear->weights[linear->count++]))
            return false;
    }
    return reader_number(reader, object, "constant", &linear->constant);
}

const struct learner linear_learner = {
    .name = "linear",
    .kind = LEARNER_STEPWISE,
    .cost = FIT_REGRESSION,
    .model_bytes = sizeof(struct linear),
    .least_examples = 8,
    .fit = fit,
    .predict = predict,
    .stored = &(const struct stored_form){.save = save, .load = load},
};
