#include "vm/speculate/policy/account.h"

enum { MOST_DOUBLINGS = 3 };

struct account account_open(const struct tuning *tuning)
{
    return (struct account){.total = {tuning->allowance}};
}

struct ledger ledger_open(const struct tuning *tuning, unsigned failures)
{
    return (struct ledger){tuning->trial_allowance * (1U << MIN(failures, MOST_DOUBLINGS))};
}

static void add(struct ledger *ledger, const struct tuning *tuning, double amount)
{
    ledger->balance = MIN(ledger->balance + amount, MAX(ledger->balance, tuning->most_credit));
}

void account_book(struct account *account, const struct tuning *tuning, struct ledger *ledger,
                  struct booking booking)
{
    const double income = booking.executed * tuning->income;
    const double gain =
        MAX(booking.saved - booking.cost, -tuning->longest_loss - booking.executed / 8);
    account->executed += booking.executed;
    account->saved += booking.saved;
    add(&account->total, tuning, income + (gain > 0 ? gain * tuning->reinvested : gain));
    if (ledger)
        add(ledger, tuning, income + gain);
}

bool account_affords(const struct account *account, const struct tuning *tuning,
                     enum purpose purpose)
{
    const double most = 3 * tuning->allowance + account->executed * tuning->overdraft;
    const double overdrafts[] = {
        [PURPOSE_RETRY] = 0, [PURPOSE_TRIAL] = most / 3, [PURPOSE_MAIN_LOOP] = most};
    return account->total.balance > -overdrafts[purpose];
}
