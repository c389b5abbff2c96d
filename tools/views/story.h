/* tools/views/story.h - turns a run's events into moments.
 *
 * A run has a clock and a set of workers for each of its programs. The story has one time line, and
 * follows each job to its fate.
 */
#ifndef ASCVM_TOOLS_VIEWS_STORY_H
#define ASCVM_TOOLS_VIEWS_STORY_H

#include "tools/views/moment.h"
#include "vm/vm.h"

struct story;

struct story *story_create(void (*tell)(void *context, const struct moment *moment), void *context);
void story_destroy(struct story *story);

/* Listens to a run that has not started. It passes on to the run's driver, if that has one. */
void story_follow(struct story *story, struct vm *vm);
/* Tells MOMENT_END. */
void story_end(struct story *story);

#endif
