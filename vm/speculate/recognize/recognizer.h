/* vm/speculate/recognize/recognizer.h - finds the loops that are running now, with no symbols or
 * hints.
 *
 * The target of every backward branch is a candidate. In a *survey* each is probed, reports its
 * next three arrivals, and falls silent, so inner loops cost a few stops and outer ones show up
 * when they have come round twice. The best candidate is the one with the most work per arrival
 * that has not failed lately.
 */
#ifndef ASCVM_VM_SPECULATE_RECOGNIZE_RECOGNIZER_H
#define ASCVM_VM_SPECULATE_RECOGNIZE_RECOGNIZER_H

#include "vm/speculate/predict/model.h"

/* Times are instruction counts. */
struct loop {
    guest_addr head;
    guest_addr last_branch;  /* the furthest one back to the head */
    guest_addr fall_through; /* where that falls through; 0 for a jump */
    guest_addr exit;         /* the same, or 0 if that does not end a visit */
    uint64_t gap;            /* between arrivals */
    uint64_t last_report;
    guest_addr stack;           /* rsp at that report */
    unsigned reports;           /* in this survey */
    struct snapshot *snapshots; /* taken at those reports, if they were far apart */
    bool uneven;                /* its two gaps differed much */
    bool probed;
    bool proven;  /* it has paid off, so one report is enough */
    bool is_easy; /* in the view of the forest, if that is asked */
    unsigned failures;
    uint64_t retry_at;

    /* The scheduler's, kept from one visit to the next. */
    struct model *model;
    uint64_t period;
    uint64_t next_unit;
    uint64_t time_spent;        /* nanoseconds */
    uint64_t visit_time;        /* of the last whole visit; 0 if unknown */
    uint64_t visit_arrivals[2]; /* of the last two visits that ended at `exit`, latest first */
    unsigned false_exits;
    unsigned width;   /* of its last round */
    bool recursive;   /* it is reached at many depths, and followed at the shallowest so far */
    guest_addr frame; /* if so, rsp in the visit that the model knows */
    uint64_t hits;
    uint64_t misses;
    uint64_t instructions_skipped;
    uint64_t instructions_followed, time_followed; /* while it was the scheduler's loop */
    uint64_t arrivals_before_job; /* those watched before its first job was given out */
    bool has_had_job;
    uint64_t preset_hits, preset_misses; /* its share while a model file predicted */
};

/* True if it is the likelier of the two to enclose the other. A backward branch on a rare path has
 * a large gap too, but one in a callee cannot enclose its caller. */
bool loop_outranks(const struct loop *loop, const struct loop *other);

/* The same with a margin, against a loop whose iterations are known to take `gap`. */
bool loop_encloses(const struct loop *loop, const struct loop *other, uint64_t gap);

/* The size of a unit: enough that stopping once in each costs little. */
enum { UNIT_INSTRUCTIONS = 1 << 15 };
/* The arrivals in a unit: a power of two, so that a counter's low bits stand still. */
uint64_t period_for(uint64_t gap);
/* The instructions without an arrival after which a loop has ended. */
uint64_t absence_that_ends(uint64_t gap);

struct recognizer;

/* Only the main run can take snapshots. */
struct recognizer *recognizer_create(struct engine *engine, bool takes_snapshots);
void recognizer_destroy(struct recognizer *recognizer);

void recognizer_note_branch(struct recognizer *recognizer, const struct instruction *branch);
/* The record for `head`, made if need be. */
struct loop *recognizer_loop(struct recognizer *recognizer, guest_addr head);
/* All of them, as a borrowed array. */
const GPtrArray *recognizer_loops(const struct recognizer *recognizer);

/* Probes every loop but `current` that is not waiting out a failure. */
void recognizer_survey(struct recognizer *recognizer, uint64_t now, const struct loop *current);
void recognizer_survey_one(struct recognizer *recognizer, struct loop *loop, uint64_t now,
                           const struct loop *current);
/* Loops found from now on wait for the next survey. */
void recognizer_pause(struct recognizer *recognizer);
/* For STOP_PROBE. Returns the loop if that made it a candidate. */
struct loop *recognizer_report(struct recognizer *recognizer, const struct state *state,
                               uint64_t now);
/* The main run has just been fast-forwarded to `now`. */
void recognizer_note_skip(struct recognizer *recognizer, uint64_t now);
/* Of the candidates that seem to be running, the outermost with a gap up to `largest_gap`. */
struct loop *recognizer_best(struct recognizer *recognizer, uint64_t now, uint64_t largest_gap);

void recognizer_adopt(struct recognizer *recognizer, struct loop *loop);
/* `length` is how long it was tried. */
void recognizer_release(struct recognizer *recognizer, struct loop *loop, bool failed, uint64_t now,
                        uint64_t length);

#endif
