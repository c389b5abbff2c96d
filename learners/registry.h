/* learners/registry.h - the learners that there are, and sets of them. */
#ifndef ASCVM_LEARNERS_REGISTRY_H
#define ASCVM_LEARNERS_REGISTRY_H

#include "learners/learner.h"

#include <glib.h>

/* To add a learner, define NAME_learner in a file of this folder and add its line here. The first
 * that fits wins, so simple ones come first: they are the likeliest to keep fitting. */
#define FOR_EACH_OWN_LEARNER(DO)                                                                   \
    DO(last)                                                                                       \
    DO(stride)                                                                                     \
    DO(float)                                                                                      \
    DO(polynomial)                                                                                 \
    DO(affine)                                                                                     \
    DO(wrapping)                                                                                   \
    DO(modular)                                                                                    \
    DO(mean)                                                                                       \
    DO(binary)                                                                                     \
    DO(linear)                                                                                     \
    DO(tree)                                                                                       \
    DO(logistic)                                                                                   \
    DO(network)

#define DECLARE_LEARNER(name) extern const struct learner name##_learner;
FOR_EACH_OWN_LEARNER(DECLARE_LEARNER)

#define NUMBER_LEARNER(name) INDEX_OF_##name,
enum { FOR_EACH_OWN_LEARNER(NUMBER_LEARNER) OWN_LEARNERS };
enum { ADDED_LEARNERS = 4, LEARNER_COUNT = OWN_LEARNERS + ADDED_LEARNERS };

/* NULL past the last. */
const struct learner *learner_at(size_t index);
size_t learner_index(const struct learner *learner);
/* In any letter case. NULL if there is none. */
const struct learner *learner_named(const char *name);
/* For the whole process, before any run. False if there is no more room. */
bool learner_add(const struct learner *learner);
/* The names, separated by commas. The caller frees them. */
char *learner_names(void);

struct learner_set {
    uint32_t members; /* a bit for each index of `learner_at` */
    bool garbage;     /* spoil many predictions on purpose, to test that nothing depends on them */
};

struct learner_set learner_set_default(void);
/* Reads a list such as "stride,tree". */
bool learner_set_parse(const char *list, struct learner_set *set, GError **error);

#endif
