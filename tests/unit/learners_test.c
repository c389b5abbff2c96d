#include "learners/predictor.h"
#include "tests/unit/suites.h"

#include <string.h>

/* Each takes a row to the next. Word 0 is the one to predict. */
typedef void stepper(uint64_t *words);

static void stay(uint64_t *words)
{
    words[0] = 42;
}

static void count_down(uint64_t *words)
{
    words[0] -= 0x123456789;
}

static void count_two_halves(uint64_t *words)
{
    words[0] = (uint32_t)(words[0] - 0x50000001) | ((words[0] >> 32) + 3) << 32;
}

static void count_in_doubles(uint64_t *words)
{
    double value = 0.25 * (double)++words[1];
    memcpy(words, &value, sizeof value);
}

static void cube(uint64_t *words)
{
    words[1]++;
    words[0] = words[1] * words[1] * words[1] + 5 * words[1];
}

static void wrap(uint64_t *words)
{
    words[0] = 0x7000 + (++words[1] * 24) % 248;
}

static void congruential_64(uint64_t *words)
{
    words[0] = words[0] * 6364136223846793005 + 1442695040888963407;
}

static void congruential_48(uint64_t *words)
{
    words[0] = (words[0] * 0x5deece66d + 11) & low_bits(48);
}

static void multiply_modulo_prime(uint64_t *words)
{
    words[0] = (uint64_t)((unsigned __int128)words[0] * 1234567890123 % low_bits(61));
}

static void xorshift_128(uint64_t *words)
{
    uint64_t mixed = words[0] ^ words[0] << 23;
    words[0] = words[1];
    words[1] ^= mixed ^ mixed >> 17 ^ words[1] >> 26;
}

static void rotate_plane(uint64_t *words)
{
    uint64_t first = words[0];
    words[0] = first - words[1] + 7;
    words[1] = first;
}

static void increment(uint64_t *words)
{
    words[0] = (words[0] + 1) % 32;
}

static void scramble(uint64_t *words)
{
    words[0] = (words[0] ^ words[0] >> 29) * 0xbf58476d1ce4e5b9 + 1;
}

static struct predictor *train(const char *list, stepper *step, uint64_t rows, struct row *row)
{
    struct learner_set set = learner_set_default();
    ck_assert(!list || learner_set_parse(list, &set, NULL));
    struct predictor *predictor = predictor_create(set, EFFORT_GRADIENTS, NULL);
    *row = (struct row){{12345, 678}};
    for (unsigned word = 0; word < 2; word++) {
        predictor_add_word(predictor, word);
        predictor_attend(predictor, word, ATTENTION_FULL);
    }
    for (uint64_t position = 1; position <= rows; position++) {
        step(row->words);
        predictor_observe(predictor, position, row);
    }
    return predictor;
}

/* As a worker gets it: only the bytes in use. */
static struct forecast *sent_forecast(struct predictor *predictor, uint64_t position)
{
    struct forecast forecast;
    predictor_forecast(predictor, position, &forecast);
    return g_memdup2(&forecast, forecast_bytes(&forecast));
}

static bool predicts(const char *list, stepper *step, uint64_t rows, uint64_t distance)
{
    struct row row;
    struct row guess;
    struct predictor *predictor = train(list, step, rows, &row);
    predictor_predict(predictor, rows + distance, &guess);
    const bool is_stepwise = predictor_is_stepwise(predictor);
    g_autofree struct forecast *forecast =
        sent_forecast(predictor, rows + (is_stepwise ? distance : 1));
    struct row remote_guess;
    ck_assert(forecast_is_sound(forecast) && forecast->reaches_on == !is_stepwise);
    forecast_row(forecast, rows + distance, &remote_guess);
    ck_assert_mem_eq(&guess, &remote_guess, sizeof guess);
    for (uint64_t i = 0; i < distance; i++)
        step(row.words);
    bool right = guess.words[0] == row.words[0] && predictor_trusted_halves(predictor, 0) == 3;
    predictor_destroy(predictor);
    return right;
}

START_TEST(each_learner_knows_its_kind_and_is_chosen_for_it)
{
    static const struct {
        const char *learner;
        stepper *step;
        uint64_t rows;
        uint64_t distance;
    } cases[] = {
        {"last", stay, 3, 1000},
        {"mean", stay, 6, 1000},
        {"stride", count_down, 3, 100000},
        {"stride", count_two_halves, 12, 100000},
        {"float", count_in_doubles, 16, 100},
        {"polynomial", cube, 16, 100000},
        {"wrapping", wrap, 80, 100000},
        {"affine", congruential_64, 6, 100000},
        {"affine", congruential_48, 16, 100000},
        {"modular", multiply_modulo_prime, 16, 100000},
        {"gf2", xorshift_128, 500, 100000},
        {"linear", rotate_plane, 60, 100},
        {"tree", increment, 400, 100},
        {"logistic", increment, 400, 100},
        {"neural", increment, 400, 100},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ck_assert_msg(predicts(cases[i].learner, cases[i].step, cases[i].rows, cases[i].distance),
                      "case %zu alone", i);
        ck_assert_msg(predicts(NULL, cases[i].step, cases[i].rows, cases[i].distance),
                      "case %zu among all", i);
    }
}

START_TEST(a_damaged_forecast_is_refused_or_harmless)
{
    stepper *const steps[] = {wrap, xorshift_128};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        struct row row;
        struct predictor *predictor = train(NULL, steps[i], 500, &row);
        g_autofree struct forecast *forecast = sent_forecast(predictor, 501);
        uint8_t *terms = (uint8_t *)forecast->terms;
        size_t refused = 0;
        for (size_t at = 0; at < MIN(forecast->size, 64); at++) {
            const uint8_t original = terms[at];
            for (unsigned value = 0; value < 256; value += 85) {
                terms[at] = (uint8_t)value;
                if (forecast_is_sound(forecast))
                    forecast_row(forecast, 600, &row);
                else
                    refused++;
            }
            terms[at] = original;
        }
        ck_assert_uint_gt(refused, 0);
        forecast->size -= 8;
        ck_assert(!forecast_is_sound(forecast));
        predictor_destroy(predictor);
    }
}

START_TEST(noise_earns_no_trust)
{
    struct row row;
    struct predictor *predictor = train(NULL, scramble, 700, &row);
    ck_assert_uint_eq(predictor_trusted_halves(predictor, 0), 0);
    ck_assert_ptr_null(predictor_champion(predictor, 0));
    predictor_destroy(predictor);
}

START_TEST(a_stride_survives_a_new_visit)
{
    struct row row;
    struct predictor *predictor = train(NULL, count_down, 20, &row);
    row.words[0] = 0;
    ck_assert_uint_eq(predictor_observe(predictor, 30, &row), 1);
    predictor_predict(predictor, 32, &row);
    ck_assert_uint_eq(row.words[0], -UINT64_C(2) * 0x123456789);
    predictor_destroy(predictor);
}

START_TEST(lists_are_read_leniently_and_refused_clearly)
{
    struct learner_set tidy;
    struct learner_set untidy;
    g_autoptr(GError) error = NULL;
    ck_assert(learner_set_parse("stride,tree", &tidy, NULL) &&
              learner_set_parse(" Tree , STRIDE", &untidy, NULL));
    ck_assert_uint_eq(tidy.members, untidy.members);
    ck_assert(!learner_set_parse("stride,oracle", &tidy, &error));
    ck_assert_ptr_nonnull(strstr(error->message, "'oracle'"));
}

SUITE(learners, each_learner_knows_its_kind_and_is_chosen_for_it, noise_earns_no_trust,
      a_damaged_forecast_is_refused_or_harmless, a_stride_survives_a_new_visit,
      lists_are_read_leniently_and_refused_clearly)
