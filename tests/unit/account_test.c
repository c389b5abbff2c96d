#include "tests/unit/suites.h"
#include "vm/speculate/policy/account.h"

#include <string.h>

static const struct tuning *const tuning = &default_tuning;

/* In small steps, since one long delay is forgiven. Returns the time lost. */
static double spend_on(struct account *account, enum purpose purpose)
{
    double lost = 0;
    while (account_affords(account, tuning, purpose)) {
        account_book(account, tuning, NULL, (struct booking){.cost = 1000});
        lost += 1000;
    }
    return lost;
}

START_TEST(failures_leave_credit_for_the_main_loop)
{
    struct account account = account_open(tuning);
    ck_assert_double_eq(spend_on(&account, PURPOSE_RETRY), tuning->allowance);
    ck_assert_double_gt(spend_on(&account, PURPOSE_TRIAL), 0);
    ck_assert_double_gt(spend_on(&account, PURPOSE_MAIN_LOOP), 0);
    ck_assert(!account_affords(&account, tuning, PURPOSE_RETRY));
}

START_TEST(running_and_saving_earn_bounded_credit)
{
    struct account account = account_open(tuning);
    spend_on(&account, PURPOSE_RETRY);
    account_book(&account, tuning, NULL, (struct booking){.executed = 128e6});
    ck_assert_double_eq(spend_on(&account, PURPOSE_RETRY), 128e6 * tuning->income);
    account_book(&account, tuning, NULL, (struct booking){.saved = 8e6});
    ck_assert_double_eq(spend_on(&account, PURPOSE_RETRY), 8e6 * tuning->reinvested);
    account_book(&account, tuning, NULL, (struct booking){.saved = 1e12});
    ck_assert_double_eq(spend_on(&account, PURPOSE_RETRY), tuning->most_credit);
}

START_TEST(a_long_delay_is_the_hosts_doing)
{
    struct account account = account_open(tuning);
    struct ledger ledger = ledger_open(tuning, 0);
    account_book(&account, tuning, &ledger, (struct booking){.cost = 1e9});
    ck_assert_double_eq(ledger.balance, tuning->trial_allowance - tuning->longest_loss);
    ck_assert(account_affords(&account, tuning, PURPOSE_RETRY));
}

START_TEST(a_loop_repays_its_start_in_full)
{
    struct account account = account_open(tuning);
    struct ledger ledger = ledger_open(tuning, 0);
    account_book(&account, tuning, &ledger, (struct booking){.cost = 1e6});
    account_book(&account, tuning, &ledger, (struct booking){.saved = 9e6});
    ck_assert_double_eq(account.total.balance, tuning->allowance + 8e6 * tuning->reinvested);
}

START_TEST(a_backed_loop_costs_the_account_only_when_it_fails)
{
    struct account account = account_open(tuning);
    struct ledger ledger = ledger_open(tuning, 0);
    account_book(&account, tuning, &ledger, (struct booking){.cost = 1e6});
    account_back(&account, tuning, &ledger, true);
    account_book(&account, tuning, &ledger, (struct booking){.cost = 1e6});
    ck_assert_double_eq(account.total.balance, tuning->allowance);
    account_back(&account, tuning, &ledger, false);
    ck_assert_double_eq(account.total.balance, tuning->allowance - 2e6);
}

START_TEST(every_tuning_number_can_be_set_within_its_range)
{
    for (size_t i = 0; i < TUNING_COUNT; i++) {
        const struct named_number *number = &tuning_table[i];
        struct tuning set = *tuning;
        ck_assert(set.values[i] >= number->least && set.values[i] <= number->most);
        g_autofree char *most = g_strdup_printf("%s=%.17g", number->name, number->most);
        g_autofree char *beyond = g_strdup_printf("%s=%.17g", number->name, 2 * number->most);
        ck_assert(settings_parse("--tune", tuning_table, most, set.values, NULL));
        for (size_t k = 0; k < TUNING_COUNT; k++)
            ck_assert_double_eq(set.values[k], k == i ? number->most : tuning->values[k]);
        ck_assert(!settings_parse("--tune", tuning_table, beyond, set.values, NULL));
    }
}

START_TEST(a_list_is_read_leniently_and_refused_clearly)
{
    struct tuning set = *tuning;
    ck_assert(
        settings_parse("--tune", tuning_table, "Income = 0.5, first_width=2", set.values, NULL));
    ck_assert(set.income == 0.5 && set.first_width == 2);
    const char *const wrong[] = {"income",    "income=", "income=nan", "income=1x",
                                 "income=-1", "=1",      "salary=1",   "income=1,"};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++) {
        g_autoptr(GError) error = NULL;
        ck_assert(!settings_parse("--tune", tuning_table, wrong[i], set.values, &error));
        ck_assert(g_str_has_prefix(error->message, "--tune: ") && strstr(error->message, "income"));
    }
}

SUITE(account, failures_leave_credit_for_the_main_loop, running_and_saving_earn_bounded_credit,
      a_long_delay_is_the_hosts_doing, a_loop_repays_its_start_in_full,
      a_backed_loop_costs_the_account_only_when_it_fails)
SUITE(tuning, every_tuning_number_can_be_set_within_its_range,
      a_list_is_read_leniently_and_refused_clearly)
