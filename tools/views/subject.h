/* tools/views/subject.h - a loop as people know it: its place, its variables and its listing.
 *
 * Making one only copies bytes. Debug information is read when a name is first wanted, which for a
 * report is after the run. All text is printable and borrowed from the subject.
 */
#ifndef ASCVM_TOOLS_VIEWS_SUBJECT_H
#define ASCVM_TOOLS_VIEWS_SUBJECT_H

#include "tools/views/source_cache.h"
#include "vm/linux/kernel.h"
#include "vm/speculate/predict/inspection.h"
#include "vm/speculate/recognize/recognizer.h"

enum { SUBJECT_WORDS = 16, SUBJECT_CODE_BYTES = 640, MAX_SUBJECTS = 256 };

struct subject {
    unsigned index; /* below MAX_SUBJECTS */
    guest_addr head;
    /* Words keep their places, so that their histories line up. */
    struct inspected_word words[SUBJECT_WORDS];
    unsigned word_count;
    unsigned proven_attempts[SUBJECT_WORDS]; /* at the last hit, plus one; 0 after a miss */

    struct symbols *symbols; /* NULL once its program has ended */
    char *executable;        /* NULL if that file may not be the program */
    struct source_cache *sources;
    guest_addr entry;
    struct registers registers; /* at its head */
    uint8_t code[SUBJECT_CODE_BYTES];
    size_t code_size;
    guest_addr last_branch;

    char *symbol, *place;
    GHashTable *variables; /* address -> name */
    GArray *listing;
};

struct listing_line {
    guest_addr address; /* 0 for a line of source */
    char *text;
    char *note;      /* which of the subject's words it reads and writes; may be empty */
    unsigned number; /* of a line of source; else 0 */
};

/* `words` is left empty. `sources` must outlast it. */
struct subject *subject_create(unsigned index, const struct loop *loop, const struct space *space,
                               struct source_cache *sources, bool is_replay);
void subject_destroy(struct subject *subject);

/* The state is at the loop's head. */
void subject_update(struct subject *subject, const struct model *model, const struct state *state);
void subject_note_outcome(struct subject *subject, bool hit, unsigned culprit);
/* The place of a word, which is added if need be. SUBJECT_WORDS if all places hold words that
 * matter. */
unsigned subject_place_word(struct subject *subject, guest_addr address);
/* Its program is about to end. */
void subject_let_go(struct subject *subject);

/* Such as "main+0x26, steps.c:12". */
const char *subject_place(struct subject *subject);
/* What is at `address` of the state: a variable, or else a register, a symbol or a stack slot. */
const char *subject_variable(struct subject *subject, guest_addr address);
/* Of `struct listing_line`s. With `afresh`, the notes take in the words found since. */
const GArray *subject_listing(struct subject *subject, bool afresh);

#endif
