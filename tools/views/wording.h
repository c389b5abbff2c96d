/* tools/views/wording.h - moments in plain words, the same in every view. */
#ifndef ASCVM_TOOLS_VIEWS_WORDING_H
#define ASCVM_TOOLS_VIEWS_WORDING_H

#include "tools/views/story.h"

/* Returned by value, so that several fit in one printf. */
struct phrase {
    char text[96];
};

struct phrase phrase_count(uint64_t count); /* "1,234,567" */
/* A percentage that is 100 only for the whole. */
struct phrase phrase_share(uint64_t part, uint64_t whole);
struct phrase phrase_time(uint64_t nanoseconds);
struct phrase phrase_value(uint64_t value); /* decimal if it is small, else hexadecimal */
struct phrase phrase_role(const struct inspected_word *word);

extern const char *const fate_names[FATES];
const char *cause_name(enum miss_cause cause);
const char *cause_meaning(enum miss_cause cause);

/* Printable, and the caller's. NULL for a moment that is not worth a sentence. */
char *sentence_for(const struct moment *moment, const struct speculation_options *options);

/* Adds the guest's bytes as printable text, with its newlines. */
void append_output(GString *text, const uint8_t *bytes, size_t size);
/* The program and its arguments, printable and the caller's. */
char *command_text(const struct vm_options *options);

#endif
