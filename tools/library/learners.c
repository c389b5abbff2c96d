/* tools/library/learners.c - fits a user's learner to the interface of ascvm's own. */
#include "learners/predictor.h"
#include "tools/library/ascvm.h"

#include <string.h>

struct model {
    const struct ascvm_learner *learner;
    _Alignas(max_align_t) uint8_t own[];
};

static const struct ascvm_learner *added[ADDED_LEARNERS];

static bool fit(size_t index, struct model *model, const struct examples *examples)
{
    g_autofree uint64_t *values = g_new(uint64_t, examples->count);
    for (size_t i = 0; i < examples->count; i++)
        values[i] = field_of(&examples->rows[i], examples->field);
    model->learner = added[index];
    return model->learner->fit(model->own, values, examples->count, examples->field.bits);
}

/* A learner's functions have no context, so each place has its own. */
#define FIT(index)                                                                                 \
    static bool fit_##index(void *model, const struct examples *examples)                          \
    {                                                                                              \
        return fit(index, model, examples);                                                        \
    }
FIT(0)
FIT(1)
FIT(2)
FIT(3)

static uint64_t predict(const void *pointer, const struct question *question)
{
    const struct model *model = pointer;
    return model->learner->predict(model->own, field_of(question->row, question->field),
                                   question->distance);
}

/* It has to fit in --learner's list, in JSON and on a terminal. */
static bool is_plain_name(const char *name)
{
    return name && *name &&
           name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_")] == '\0';
}

bool ascvm_add_learner(const struct ascvm_learner *learner)
{
    static struct learner adapters[ADDED_LEARNERS] = {
        {.fit = fit_0}, {.fit = fit_1}, {.fit = fit_2}, {.fit = fit_3}};
    static size_t count;
    struct learner_set taken;
    if (count == ADDED_LEARNERS || !is_plain_name(learner->name) || !learner->fit ||
        !learner->predict || learner_set_parse(learner->name, &taken, NULL))
        return false;
    added[count] = learner;
    adapters[count] = (struct learner){.name = learner->name,
                                       .kind = LEARNER_FORMULA,
                                       .cost = FIT_ALGEBRA,
                                       .model_bytes = sizeof(struct model) + learner->model_bytes,
                                       .least_examples = MAX(learner->least_values, 1),
                                       .is_added = true,
                                       .fit = adapters[count].fit,
                                       .predict = predict};
    return learner_add(&adapters[count++]);
}
