#include "learners/forest.h"
#include "tests/unit/suites.h"

enum { TAUGHT = 400, ASKED = 200 };

/* Two features decide, and the rest are noise. */
static struct forest_example draw(GRand *random)
{
    struct forest_example example;
    for (size_t i = 0; i < FOREST_FEATURES; i++)
        example.features[i] = random_below(random, 6);
    example.answer = example.features[1] > 1 && example.features[4] < 4;
    return example;
}

START_TEST(forest_learns_a_rule_among_noise)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    struct forest_example examples[TAUGHT];
    unsigned right = 0;
    for (size_t i = 0; i < TAUGHT; i++)
        examples[i] = draw(random);
    g_autofree struct random_forest *forest = forest_train(examples, TAUGHT);
    for (size_t i = 0; i < ASKED; i++) {
        const struct forest_example example = draw(random);
        right += (forest_vote(forest, example.features) > 0.5) == example.answer;
    }
    ck_assert_uint_ge(right, ASKED * 4 / 5);
}
END_TEST

SUITE(forest, forest_learns_a_rule_among_noise)
