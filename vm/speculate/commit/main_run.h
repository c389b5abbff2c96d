/* vm/speculate/commit/main_run.h - the main run, as every part of speculation shares it: its state,
 * its time and its account. It moves on only by executing or by committing an entry. */
#ifndef ASCVM_VM_SPECULATE_COMMIT_MAIN_RUN_H
#define ASCVM_VM_SPECULATE_COMMIT_MAIN_RUN_H

#include "cache/cache.h"
#include "vm/speculate/clock.h"
#include "vm/speculate/options.h"
#include "vm/speculate/recognize/loop.h"

/* Is told of each valid entry while the state is still its start, and of the outcome. */
struct commit_listener {
    void *context;
    void (*will_commit)(void *context, const struct entry *entry);
    void (*did_commit)(void *context, const struct entry *entry); /* may be NULL */
};

/* Freezing spares workers the tracking of what they only read, and costs the main run a fault for
 * each page that it goes on to write. */
struct freezer {
    uint64_t generation; /* see `struct job` */
    bool is_frozen;
    uint64_t waste;        /* nanoseconds that a freeze would have saved, since the last */
    uint64_t thaws_before; /* the last */
};

struct main_run {
    const struct speculation_options *options;
    struct state *state;
    struct engine *engine;
    uint64_t now;     /* the instruction count */
    uint64_t horizon; /* the count at which something else is due, or UNLIMITED */
    struct cache *cache;
    struct commit_listener listener; /* `will_commit` may be NULL */
    GError *failure;                 /* the first difference that --verify found */
    GArray *scratch;

    struct clock clock;
    struct account account;
    struct booking unbooked;
    uint64_t booked_at, thaws_booked;
    struct freezer freezer;
    struct tally tally;
    const struct loop *loop; /* the one that events are about, or NULL */
};

void main_run_open(struct main_run *run, const struct speculation_options *options,
                   struct state *state, struct engine *engine);
void main_run_close(struct main_run *run);

/* Control comes from the kernel, whose time is nobody's cost. `horizon` counts from `now`. */
void main_run_resume(struct main_run *run, uint64_t now, uint64_t horizon);
/* The instructions that may be executed, and those that may be skipped. */
uint64_t main_run_horizon(const struct main_run *run);
uint64_t main_run_room(const struct main_run *run);
struct mark main_run_mark(const struct main_run *run);
/* What an instruction has taken, on average. */
double main_run_instruction_time(const struct main_run *run);

/* `engine_run`, never past the horizon. `*time` gets what it took. */
struct stop main_run_execute(struct main_run *run, struct run_limits limits, uint64_t *time);
/* Accounts for instructions that a proxy has executed since `start`. Returns their time. */
uint64_t main_run_note_executed(struct main_run *run, uint64_t instructions, uint64_t start);

enum verdict main_run_check(const struct main_run *run, const struct entry *entry);
/* The entry must be valid. False, with the state unchanged, if its replay is refused. */
bool main_run_commit(struct main_run *run, const struct entry *entry);

/* For a cost that lies within the engine's time, where no clock can tell it apart. */
void main_run_estimate(struct main_run *run, enum cost cost, uint64_t units);
/* All that has been executed, spent and saved since the last call. */
struct booking main_run_take_booking(struct main_run *run);
/* Books that. `ledger` may be NULL. */
void main_run_book(struct main_run *run, struct ledger *ledger);

/* Freezes memory once such waste outweighs what the last freeze has cost. True if it did. */
bool main_run_note_waste(struct main_run *run, uint64_t nanoseconds);
/* The same for what an entry read by value. */
bool main_run_note_reads(struct main_run *run, const struct entry *entry);
void main_run_thaw(struct main_run *run);

void main_run_tell(struct main_run *run, struct event event);

#endif
