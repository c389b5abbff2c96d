/* tools/views/watch/player.h - keeps the latest frames, and says which one to show. */
#ifndef ASCVM_TOOLS_VIEWS_WATCH_PLAYER_H
#define ASCVM_TOOLS_VIEWS_WATCH_PLAYER_H

#include "tools/views/watch/frame.h"

struct player;

/* It starts paused, at a frame that says so. */
struct player *player_create(void);
void player_destroy(struct player *player);

/* True if another frame would take the place of one that has not been shown. */
bool player_is_full(const struct player *player);
void player_add(struct player *player, const struct frame *frame);

void player_press(struct player *player, int key);
/* Moves on if that is due. `now` is in nanoseconds. */
void player_tick(struct player *player, uint64_t now);

const struct frame *player_frame(const struct player *player);
/* Such as "step 12 | paused 2/s". The caller frees it. */
char *player_status(const struct player *player);

#endif
