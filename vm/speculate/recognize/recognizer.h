/* vm/speculate/recognize/recognizer.h - finds the loops that are running now, with no symbols or
 * hints.
 *
 * In a *survey* the target of every backward branch is probed, reports its next three arrivals, and
 * falls silent. So inner loops cost a few stops, and outer ones show up when they have come round
 * twice. Which loop holds which, and where each ends, is then read from the code (shape.h).
 */
#ifndef ASCVM_VM_SPECULATE_RECOGNIZE_RECOGNIZER_H
#define ASCVM_VM_SPECULATE_RECOGNIZE_RECOGNIZER_H

#include "vm/speculate/recognize/loop.h"

struct recognizer;

struct recognizer *recognizer_create(struct engine *engine, const struct state *state);
void recognizer_destroy(struct recognizer *recognizer);

/* The loop at `head`, made if need be. */
struct loop *recognizer_loop(struct recognizer *recognizer, guest_addr head);
/* All of them, as a borrowed array. */
const GPtrArray *recognizer_loops(const struct recognizer *recognizer);
/* Reads its shape, if that is new. */
const struct shape *recognizer_shape(struct recognizer *recognizer, struct loop *loop);

/* Probes the loop, unless it is armed or waits out a failure. `now` is the instruction count. */
void recognizer_survey_one(struct recognizer *recognizer, struct loop *loop, uint64_t now);
/* The same for all, and for those that are found until `recognizer_pause`. */
void recognizer_survey(struct recognizer *recognizer, uint64_t now);
void recognizer_pause(struct recognizer *recognizer);

/* For every stop. */
void recognizer_note_stop(struct recognizer *recognizer, uint64_t now);
/* For STOP_PROBE. Returns the loop here, if it is armed or has now made its last report. */
struct loop *recognizer_report(struct recognizer *recognizer, struct mark now);
/* The main run has just been fast-forwarded to `now`. */
void recognizer_note_skip(struct recognizer *recognizer, uint64_t now);

/* Takes the outermost of the loops that have reported and seem to be running still. Or NULL. */
struct loop *recognizer_take_best(struct recognizer *recognizer, uint64_t now);

/* True if `loop` is the likelier of the two to enclose the other. */
bool recognizer_outranks(struct recognizer *recognizer, struct loop *loop, struct loop *other);
/* The same with a margin, against a loop whose iterations are known to take `gap`. */
bool recognizer_encloses(struct recognizer *recognizer, struct loop *loop, struct loop *other,
                         uint64_t gap);

/* Has the loop report its next arrival, or no longer. */
void recognizer_arm(struct recognizer *recognizer, struct loop *loop);
void recognizer_disarm(struct recognizer *recognizer, struct loop *loop);

#endif
