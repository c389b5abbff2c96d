/* vm/engine/native/translations.h - the code cache: what has been translated, and how it is linked.
 *
 * A *version* is a guest block translated for one `place`. A *trace* is a run of versions laid out
 * so that each falls through to the next. Every way out of translated code is an `exit`.
 */
#ifndef ASCVM_VM_ENGINE_NATIVE_TRANSLATIONS_H
#define ASCVM_VM_ENGINE_NATIVE_TRANSLATIONS_H

#include "vm/code/blocks.h"
#include "vm/code/flow.h"
#include "vm/engine/native/context.h"
#include "vm/engine/native/permits.h"

/* In a counted loop of checked code: at the checks before it, past them, or without them. */
enum coverage { UNCOVERED, ENTERING, COVERED };

#define NO_SPARE RAX /* which is never lent */

/* A guest address, and what translated code there may assume. */
struct place {
    guest_addr address;
    const struct flow_state *flow; /* NULL in the main run */
    struct hoist *hoist;           /* of the counted loop that it is in, or NULL */
    uint32_t region;               /* 0 unless its accesses are checked; see permits.h */
    uint8_t counter, spare;        /* enum gpr */
    uint8_t coverage;
};

static inline bool places_agree(const struct place *a, const struct place *b)
{
    return a->counter == b->counter && a->flow == b->flow && a->region == b->region &&
           a->spare == b->spare && a->hoist == b->hoist && a->coverage == b->coverage;
}

enum exit_kind {
    EXIT_EDGE,     /* a direct branch that is not linked yet */
    EXIT_INDIRECT, /* an indirect one that missed in its table */
    EXIT_GUESS,    /* an indirect one that has no usual target yet */
    EXIT_ARMED,    /* the start of an armed version */
    EXIT_COUNTER,  /* the budget or the arrivals ran out */
    EXIT_FLOOR,    /* the start of a floored block, with rsp at the floor or above */
    EXIT_STEP,     /* an instruction for the stepper, or one that faulted */
    EXIT_CHECK,    /* an access whose shadow was not as expected */
    EXIT_PERMIT,   /* one that its permit does not cover */
    EXIT_HOIST,    /* the same for a counted loop */
};

struct version;

/* The first targets that an indirect branch takes are compared inline, and reached directly. */
enum { GUESSES = 2 };

struct exit {
    struct place place;
    struct version *version;
    uint8_t *code;     /* its stub; for a fault site, the instruction's translation */
    uint8_t *jump_end; /* of the jump that linking redirects; or where a check goes on */
    struct permit *permit;
    uint32_t guesses; /* of EXIT_GUESS: how many are set. Their edges are the exits before it */
    uint16_t scratch; /* registers whose guest values are in `context.scratch` */
    uint8_t index;    /* of the instruction in its block, for EXIT_STEP and EXIT_CHECK */
    uint8_t kind;
    bool backward; /* an edge that may close a cycle */
    bool unconditional;
    bool passing;        /* a guess or a backward call: it may close a cycle, but is no loop */
    bool unchecked_load; /* a fault site that relies on the stable view */
};

struct trace {
    struct range range;
    struct version *first;
};

struct version {
    struct place place;
    const struct block *block;
    struct trace *trace;
    struct version *next_in_trace;
    struct version *next_at_address;
    GSList *incoming; /* indices of the exits linked here */
    uint8_t *code;    /* NULL for a later iteration of an unrolled loop */
    uint8_t *charge_end;
    uint8_t *armed_stub;
    uint8_t *landing;           /* where indirect branches arrive, if any have */
    uint8_t *displaced_landing; /* the one it hands other targets to */
    struct lane_use use;
    uint32_t escaped;
    uint8_t first_bytes[5];
    uint8_t prepaid; /* instructions after its block that have been charged for already */
    uint8_t depth; /* of a continuation: a version that starts inside its block, with tags loaded */
    bool checks_budget; /* it, or the first version after it that can, stops when that runs out */
    bool is_prepaid;    /* its own block has been charged for too, so no edge may lead here */
    bool armed;
};

/* See first_runs.h. */
struct poll {
    const uint8_t *next; /* the stub, or once that has run, the version's body */
    const uint8_t *stub;
    const struct version *version;
};

struct translations {
    struct context *context;
    struct gateway gateway;
    uint8_t *area;
    struct assembler hot;
    struct assembler cold;
    uint8_t *first_hot;
    uint8_t *cold_sheet;  /* the start of the one being filled */
    GHashTable *versions; /* address -> the newest version there */
    GHashTable *tables;   /* flow state and region -> its table of indirect targets */
    struct permits permits;
    struct poll *polls;
    uint32_t poll_count;
    uint32_t *poll_log; /* with room for each poll once */
    GPtrArray *traces;
    GArray *exits;
    GArray *sites; /* exits for the instructions that can fault, in the order of their code */
};

/* False if the host gives no executable memory. */
bool translations_open(struct translations *translations, bool tracked);
void translations_close(struct translations *translations);
void translations_clear(struct translations *translations);
bool translations_nearly_full(const struct translations *translations);
/* Leaves room for one instruction's cold code, which may then start elsewhere. */
void translations_make_cold_room(struct translations *translations);
bool translations_hold_code(const struct translations *translations, uintptr_t host_address);

struct trace *translations_add_trace(struct translations *translations);
void translations_add_version(struct translations *translations, struct version *version);
struct version *translations_at(const struct translations *translations, guest_addr address);
struct version *translations_find(const struct translations *translations, struct place place,
                                  bool must_check_budget);
/* Drops every trace with code from `range`. None may be running. */
void translations_forget(struct translations *translations, struct range range);

/* The same for those of a region, or of none. False, with nothing dropped, if all had better go. */
bool translations_forget_region(struct translations *translations, uint32_t region);

/* Writes the exit's stub at `assembler`, and returns its index. */
uint32_t translations_add_exit(struct translations *translations, struct assembler *assembler,
                               struct exit exit);
static inline struct exit *translations_exit(const struct translations *translations,
                                             uint32_t index)
{
    return &g_array_index(translations->exits, struct exit, index);
}
/* The site whose translation holds `code`, or NULL. */
const struct exit *translations_site(const struct translations *translations, const uint8_t *code);
void translations_link(struct translations *translations, uint32_t exit, struct version *target);

/* Jumps to the version for the target in rcx, whose guest value is in `context.scratch`. */
void translations_emit_lookup(struct translations *translations, const struct place *place);
/* Lets such jumps find `version`. */
void translations_add_landing(struct translations *translations, struct version *version);

/* An armed version takes EXIT_ARMED before it does anything. */
void version_arm(struct version *version);
void version_disarm(struct version *version);

#endif
