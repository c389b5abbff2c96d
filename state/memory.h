/* state/memory.h - the guest's paged memory, shared with the workers.
 *
 * The bytes live in one sparse memory file whose offsets are guest addresses. A page is *stable*
 * while it cannot change unnoticed: it is read-only, or it is *frozen* (write-protected on the
 * host). Every end of stability goes into the change log, so "this page is as it was at epoch E"
 * is checked without looking at the page. Only the main run changes anything here.
 */
#ifndef ASCVM_STATE_MEMORY_H
#define ASCVM_STATE_MEMORY_H

#include "state/address.h"

#include <glib.h>
#include <stdatomic.h>
#include <ucontext.h>

enum page_flag {
    PAGE_READ = 1, /* these three equal PROT_READ, PROT_WRITE and PROT_EXEC */
    PAGE_WRITE = 2,
    PAGE_EXECUTE = 4,
    PAGE_MAPPED = 8,
    PAGE_SHARED = 16, /* a shared file mapping, which others may change */
    PAGE_FROZEN = 32,
    PAGE_CODE = 64,    /* instructions were decoded from it since it last changed */
    PAGE_FILLED = 128, /* its first contents came from a file */
    /* On a shared page: the mapping is private, and shows the file until the page is written. */
    PAGE_BORROWED = PAGE_FILLED,
    PAGE_PERMISSIONS = PAGE_READ | PAGE_WRITE | PAGE_EXECUTE,
};

struct change {
    struct range range;
    bool remapped; /* permissions or mapping changed, or the range held code */
};

enum { CHANGE_LOG_LENGTH = 1 << 16, GAP_CLASSES = 41 };

struct change_log {
    _Atomic uint64_t epoch; /* the number of changes so far */
    struct change ring[CHANGE_LOG_LENGTH];
};

enum remapping { REMAP_PROTECT, REMAP_UNMAP, REMAP_ZERO };

/* Is told what is done through the functions below; an engine's own stores pass it by. Accesses
 * come as a line's address and a mask of its bytes. */
struct memory_observer {
    void *context;
    void (*was_read)(void *context, guest_addr line, uint64_t mask); /* may be NULL */
    void (*will_write)(void *context, guest_addr line, uint64_t mask);
    void (*will_remap)(void *context, enum remapping how, struct range range, unsigned flags);
    void (*was_filled)(void *context, struct range range); /* and was zero before */
    /* These may be NULL. A move is also told as a zeroing and a filling. */
    void (*was_shared)(void *context, struct range range, int file, uint64_t offset);
    void (*was_shared_again)(void *context, struct range range, guest_addr original);
    void (*will_move)(void *context, struct range from, guest_addr to);
    void (*will_access)(void *context, struct range range, bool writing);
};

struct memory {
    int file;
    uintptr_t base;          /* the host address of guest address 0 */
    volatile uint8_t *pages; /* `enum page_flag`s for each page */
    struct change_log *log;
    GArray *mapped;          /* a set of ranges */
    GArray *files;           /* see mapped_files.h; every shared page is in one */
    GHashTable *shared_code; /* a shared page of code -> a copy of it */
    GArray *unforked;        /* a set of ranges that a child should not get */
    bool trusts_files;       /* for version 1 recordings: they never end, and their code stays */
    bool watches_files;
    bool files_may_have_changed;
    uint64_t mapped_bytes;
    struct range gapless[GAP_CLASSES];      /* known to hold no gap of 2^index bytes */
    const struct memory_observer *observer; /* may be NULL */
    bool timeless;                          /* what thaws must not depend on the host's clock */
    struct range last_thaw;
    uint64_t last_thaw_time;
    uint64_t thaw_count;
    uint64_t thaws_in_order;   /* the latest ones, each just after the one before */
    uint64_t scattered_thaws;  /* since the last freeze, those with frozen pages on both sides */
    bool is_short_of_mappings; /* since the last freeze */
    bool sealed;               /* the host has no access; see `memory_suspend` */
    uint64_t most_mappings;    /* at least as many as it takes of the host's */
    uint64_t mapping_limit;    /* 0 until that matters */
    int64_t created_at;
    int64_t sealing_microseconds;
};

/* With `at_own_addresses`, guest and host addresses are equal; a process can hold one such. */
struct memory *memory_create(bool at_own_addresses, GError **error);
void memory_destroy(struct memory *memory);
/* As `fork` makes it, and suspended. NULL if the host refuses. */
struct memory *memory_copy(const struct memory *original);
/* While another of the run's `processes` runs: moves it away from its own addresses, and seals it
 * against stray accesses, or to spare mappings. After a failure of either it can only be destroyed.
 */
bool memory_suspend(struct memory *memory, unsigned processes);
bool memory_resume(struct memory *memory, bool at_own_addresses);
bool memory_unseal(struct memory *memory);

/* The lowest place in `area` where `size` bytes are free, or 0. The size is below 2^40. */
guest_addr memory_first_gap(struct memory *memory, struct range area, uint64_t size);

/* Ranges are page-aligned and lie in guest memory. False means the host is out of mappings. */
bool memory_map(struct memory *memory, struct range range, unsigned permissions);
/* With PAGE_BORROWED among the permissions, shared pages become so for good. */
bool memory_protect(struct memory *memory, struct range range, unsigned permissions);
void memory_unmap(struct memory *memory, struct range range);
/* Makes alike pages blank and private. They stay a part of their mapping. */
bool memory_renew(struct memory *memory, struct range range);
/* Puts a host file behind a mapped range. Sets errno on failure. */
bool memory_share_file(struct memory *memory, struct range range, int file, uint64_t offset);
/* The same for the file that is shared at `host`, from there on. */
bool memory_share_again(struct memory *memory, struct range range, const uint8_t *host);
/* These three ignore permissions. The last two need a target that is zero, and `memory_move` leaves
 * the source so. */
void memory_zero(struct memory *memory, struct range range);
bool memory_fill(struct memory *memory, guest_addr address, const void *bytes, size_t size);
bool memory_move(struct memory *memory, struct range from, guest_addr to);

static inline unsigned memory_page_flags(const struct memory *memory, guest_addr address)
{
    return address < GUEST_LIMIT ? memory->pages[address >> PAGE_BITS] : 0;
}

static inline bool page_is_stable(unsigned flags)
{
    return (flags & (PAGE_READ | PAGE_SHARED)) == PAGE_READ &&
           (!(flags & PAGE_WRITE) || (flags & PAGE_FROZEN));
}

static inline bool page_is_borrowed(unsigned flags)
{
    return (flags & (PAGE_SHARED | PAGE_BORROWED)) == (PAGE_SHARED | PAGE_BORROWED);
}

/* True for a page of which a worker may take a copy. */
static inline bool page_is_private_data(unsigned flags)
{
    return (flags & (PAGE_WRITE | PAGE_EXECUTE | PAGE_SHARED)) == PAGE_WRITE;
}

/* Where the host sees `address`; nothing is checked. */
static inline uint8_t *memory_host(const struct memory *memory, guest_addr address)
{
    if (G_UNLIKELY(memory->sealed))
        memory_unseal((struct memory *)memory);
    return (uint8_t *)(memory->base + address);
}

/* The end of the run of pages from `range.start` that agree with it on the flags in `mask`. */
guest_addr memory_run_end(const struct memory *memory, struct range range, unsigned mask);
/* Moves `run` on to the next run of mapped pages that a program could not tell apart. Start it
 * empty. */
bool memory_next_mapping(const struct memory *memory, struct range *run);
/* How many bytes from `address`, up to `size`, lie in pages that have all of `flags`. A page past
 * the end of its file can be neither read nor written. */
uint64_t memory_span(const struct memory *memory, guest_addr address, uint64_t size,
                     unsigned flags);
/* The next range at or after `from`, within `within`, that may hold bytes other than zero. */
bool memory_next_data(const struct memory *memory, struct range within, struct range *data);

/* Copies private bytes whatever their permissions, without making the host back them. */
void memory_peek(const struct memory *memory, guest_addr address, void *bytes, size_t size);
bool bytes_are_zero(const uint8_t *bytes, size_t size);

/* NULL or false unless the guest itself could make the whole access. */
const uint8_t *memory_readable(const struct memory *memory, guest_addr address, uint64_t size);
uint8_t *memory_writable(struct memory *memory, guest_addr address, uint64_t size);
bool memory_read(const struct memory *memory, guest_addr address, void *bytes, size_t size);
bool memory_write(struct memory *memory, guest_addr address, const void *bytes, size_t size);

/* Makes every private writable page stable until its next write. */
void memory_freeze(struct memory *memory);
/* Undoes that, except where there is code. */
void memory_thaw_data(struct memory *memory);
/* Lets the host write to these writable pages, for a caller that will write to no others. */
void memory_thaw(struct memory *memory, struct range range);
/* Makes a page stable because its instructions are about to be decoded. */
void memory_mark_code(struct memory *memory, guest_addr address);
/* For a SIGSEGV handler: thaws if `host_address` is in a frozen page that holds no code. */
bool memory_thaw_on_fault(struct memory *memory, uintptr_t host_address);

/* For a SIGSEGV or SIGBUS handler: true if the signal only answered a search for a file's end. */
bool memory_catch_probe(ucontext_t *context);

/* `range` starts with a readable shared page. Returns where the pages like it end, or their file
 * does. If the file's end moves, `memory_review_files` logs a change. */
guest_addr memory_present_end(struct memory *memory, struct range range);
/* Logs what system calls and other processes have done to shared code, and to such ends. */
void memory_review_files(struct memory *memory);
/* Moves `run` on, within `limit`, to the next pages that allow the same to an engine that has page
 * tables of its own. Returns that: nothing, PAGE_READ, or PAGE_WRITE too. The rest is for
 * `memory_read` and `memory_write`. */
unsigned memory_next_access(struct memory *memory, struct range *run, guest_addr limit);

static inline uint64_t memory_epoch(const struct memory *memory)
{
    return atomic_load(&memory->log->epoch);
}

/* Takes the change after `*epoch` and advances it; false if there is none. A reader that has
 * fallen behind the log is told that everything was remapped. */
bool memory_next_change(const struct memory *memory, uint64_t *epoch, struct change *change);

/* Zeroed, lazily committed host memory. With `address` 0 it lies at a random one, where a guest's
 * stray pointer is unlikely to find it. NULL on failure. */
void *host_reserve(uintptr_t address, uint64_t size, int protection, int sharing);

#endif
