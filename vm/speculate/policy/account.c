#include "vm/speculate/policy/account.h"

enum { MOST_DOUBLINGS = 3 };

struct account account_open(const struct tuning *tuning)
{
    return (struct account){.total.balance = tuning->allowance};
}

struct ledger ledger_open(const struct tuning *tuning, unsigned failures)
{
    return (struct ledger){.balance =
                               tuning->trial_allowance * (1U << MIN(failures, MOST_DOUBLINGS))};
}

static void add(struct ledger *ledger, const struct tuning *tuning, double amount)
{
    ledger->balance = MIN(ledger->balance + amount, MAX(ledger->balance, tuning->most_credit));
}

/* A loop repays all that it has cost, and then a share of what it saves. */
static double passed_on(const struct tuning *tuning, struct ledger ledger)
{
    return ledger.net > 0 ? ledger.net * tuning->reinvested : ledger.is_backed ? 0 : ledger.net;
}

void account_book(struct account *account, const struct tuning *tuning, struct ledger *ledger,
                  struct booking booking)
{
    const double income = booking.executed * tuning->income;
    const double gain =
        MAX(booking.saved - booking.cost, -tuning->longest_loss - booking.executed / 8);
    account->executed += booking.executed;
    account->saved += booking.saved;
    const struct ledger before = ledger ? *ledger : (struct ledger){0};
    struct ledger after = before;
    after.net += gain;
    add(&account->total, tuning, income + passed_on(tuning, after) - passed_on(tuning, before));
    if (!ledger)
        return;
    ledger->net = MIN(after.net, tuning->most_credit);
    add(ledger, tuning, income + gain);
}

void account_back(struct account *account, const struct tuning *tuning, struct ledger *ledger,
                  bool backs)
{
    account->total.balance -= passed_on(tuning, *ledger);
    ledger->is_backed = backs;
    account->total.balance += passed_on(tuning, *ledger);
}

bool account_affords(const struct account *account, const struct tuning *tuning,
                     enum purpose purpose)
{
    const double most = 3 * tuning->allowance + account->executed * tuning->overdraft;
    const double overdrafts[] = {[PURPOSE_LONG_SHOT] = -1.25 * tuning->allowance,
                                 [PURPOSE_RETRY] = 0,
                                 [PURPOSE_TRIAL] = most / 3,
                                 [PURPOSE_MAIN_LOOP] = most};
    return account->total.balance > -overdrafts[purpose];
}
