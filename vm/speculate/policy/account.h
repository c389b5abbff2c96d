/* vm/speculate/policy/account.h - what speculation has cost and saved, in nanoseconds.
 *
 * Surveys, trials, freezes, memoizing and tracking for the cache are all booked here. A loop or a
 * function also has a *ledger*, which holds its own part, so that it can be judged alone.
 */
#ifndef ASCVM_VM_SPECULATE_POLICY_ACCOUNT_H
#define ASCVM_VM_SPECULATE_POLICY_ACCOUNT_H

#include "vm/speculate/policy/tuning.h"

struct ledger {
    double net;     /* what has been saved, less what it cost */
    double balance; /* what may still be lost */
    bool is_backed; /* its losses are taken for an investment, and not passed on to the account */
};

struct account {
    struct ledger total;
    double executed; /* the time of the main run's own instructions */
    double saved;
};

/* Over some stretch of the run. */
struct booking {
    double executed;
    double cost;
    double saved;
};

struct account account_open(const struct tuning *tuning);
/* Each earlier failure doubles the allowance a few times, since the easy ways have been tried. */
struct ledger ledger_open(const struct tuning *tuning, unsigned failures);

/* `ledger` may be NULL. */
void account_book(struct account *account, const struct tuning *tuning, struct ledger *ledger,
                  struct booking booking);

/* Sets `is_backed`, and moves the ledger's loss so far out of the account or into it. */
void account_back(struct account *account, const struct tuning *tuning, struct ledger *ledger,
                  bool backs);

enum purpose {
    PURPOSE_LONG_SHOT, /* leaves the allowance untouched */
    PURPOSE_RETRY,     /* of what has failed often */
    PURPOSE_TRIAL,     /* may overdraw a little */
    PURPOSE_MAIN_LOOP  /* may overdraw most, so that failures elsewhere never keep ascvm from it */
};

bool account_affords(const struct account *account, const struct tuning *tuning,
                     enum purpose purpose);

#endif
