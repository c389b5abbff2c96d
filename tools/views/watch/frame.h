/* tools/views/watch/frame.h - one step of --watch: all that the screen shows, without pointers, so
 * that it can be sent to the viewer and shown again later. All text is printable. */
#ifndef ASCVM_TOOLS_VIEWS_WATCH_FRAME_H
#define ASCVM_TOOLS_VIEWS_WATCH_FRAME_H

#include "tools/views/story.h"

enum { FRAME_LANES = 32, FRAME_WORDS = 8, FRAME_CODE_LINES = 48, FRAME_OUTPUT_BYTES = 1024 };

enum phase {
    PHASE_SEARCH,
    PHASE_LEARN,
    PHASE_PREDICT,
    PHASE_RUN_AHEAD,
    PHASE_CHECK,
    PHASE_HIT,
    PHASE_MISS,
    PHASE_END,
    PHASES
};

enum lane_state { LANE_IDLE, LANE_RUNNING, LANE_DONE, LANE_HIT, LANE_MISS, LANE_DROPPED };

struct lane {
    enum lane_state state;
    uint64_t position, iterations;
};

struct frame_word {
    char name[32];
    char role[64];
    uint64_t actual, guess, guessed;
    unsigned bit_count;
};

struct frame_line {
    guest_addr address;
    char text[72];
    char note[32];
    unsigned number; /* of a line of source; else 0 */
};

struct frame {
    enum phase phase;
    bool is_update; /* only the output or the totals are new */
    struct totals totals;
    char sentence[400];

    char place[128]; /* empty until a loop is found */
    unsigned code_count;
    struct frame_line code[FRAME_CODE_LINES];

    unsigned word_count;
    struct frame_word words[FRAME_WORDS];

    /* In iterations. The jobs that are shown lie in the window. */
    uint64_t main_position, window_start, window_end;
    uint64_t jobs_out;
    struct lane lanes[FRAME_LANES];

    char output[FRAME_OUTPUT_BYTES]; /* the latest */
};

/* What stays the same throughout. */
struct setting {
    const char *command;
    unsigned workers;
    bool simulated;
};

#endif
