#include "tools/views/watch/player.h"

#include "tools/views/watch/terminal.h"

#include <inttypes.h>

enum { KEPT_FRAMES = 2048, FRAMES_AHEAD = KEPT_FRAMES / 2, FIRST_SPEED = 1 };

/* In steps a second. After the last comes "live", which keeps to the latest frame. */
static const double speeds[] = {0.25, 0.5, 1, 2, 5, 15, 50};
enum { LIVE = G_N_ELEMENTS(speeds) };

struct player {
    struct {
        uint64_t step;
        struct frame frame;
    } ring[KEPT_FRAMES];
    uint64_t latest, shown; /* they only count; frame N is at N % KEPT_FRAMES */
    uint64_t steps;
    unsigned speed;
    bool is_playing;
    enum phase sought; /* PHASES for none */
    uint64_t shown_since;
};

static const struct frame *frame_at(const struct player *player, uint64_t index)
{
    return &player->ring[index % KEPT_FRAMES].frame;
}

struct player *player_create(void)
{
    struct player *player = g_new0(struct player, 1);
    struct frame *first = &player->ring[0].frame;
    player->speed = FIRST_SPEED;
    player->sought = PHASES;
    first->totals.speedup = 1;
    g_strlcpy(first->sentence,
              "This program will try to predict its own future. Press the right arrow for one "
              "step, or space to play.",
              sizeof first->sentence);
    return player;
}

void player_destroy(struct player *player)
{
    g_free(player);
}

bool player_is_full(const struct player *player)
{
    return player->latest - player->shown >= FRAMES_AHEAD;
}

void player_add(struct player *player, const struct frame *frame)
{
    const bool is_update = frame->is_update && frame_at(player, player->latest)->is_update;
    player->steps += !is_update;
    player->latest += !is_update && !player_is_full(player);
    player->ring[player->latest % KEPT_FRAMES].step = player->steps;
    player->ring[player->latest % KEPT_FRAMES].frame = *frame;
    if (frame->is_update && !frame->sentence[0])
        g_strlcpy(player->ring[player->latest % KEPT_FRAMES].frame.sentence, "The program runs.",
                  sizeof frame->sentence);
}

void player_press(struct player *player, int key)
{
    const uint64_t oldest = player->latest - MIN(player->latest, KEPT_FRAMES - 1);
    const bool was_playing = player->is_playing;
    switch (key) {
    case '+':
    case '=':
    case ARROW_UP:
        player->speed += player->speed < LIVE;
        return;
    case '-':
    case ARROW_DOWN:
        player->speed -= player->speed > 0;
        return;
    case ARROW_RIGHT:
        player->shown += player->shown < player->latest;
        break;
    case ARROW_LEFT:
        player->shown -= player->shown > oldest;
        break;
    case ' ':
    case 'h':
    case 'm':
    case 'e':
        break;
    default:
        return;
    }
    player->is_playing = key == ' ' && !was_playing;
    player->sought = key == 'h'   ? PHASE_HIT
                     : key == 'm' ? PHASE_MISS
                     : key == 'e' ? PHASE_END
                                  : PHASES;
    player->shown_since = 0;
}

void player_tick(struct player *player, uint64_t now)
{
    while (player->sought != PHASES && player->shown < player->latest) {
        const struct frame *frame = frame_at(player, ++player->shown);
        if (frame->phase == player->sought && !frame->is_update)
            player->sought = PHASES;
    }
    if (player->is_playing && player->shown < player->latest &&
        (player->speed == LIVE ||
         (double)(now - player->shown_since) >= SECONDS(1) / speeds[player->speed])) {
        player->shown = player->speed == LIVE ? player->latest : player->shown + 1;
        player->shown_since = now;
    }
    if (player_frame(player)->phase == PHASE_END) {
        player->is_playing = false;
        player->sought = PHASES;
    }
}

const struct frame *player_frame(const struct player *player)
{
    return frame_at(player, player->shown);
}

char *player_status(const struct player *player)
{
    g_autofree char *speed =
        player->speed == LIVE ? g_strdup("live") : g_strdup_printf("%g/s", speeds[player->speed]);
    return g_strdup_printf("step %" PRIu64 " | %s %s",
                           player->ring[player->shown % KEPT_FRAMES].step,
                           player->sought != PHASES ? "seeking"
                           : player->is_playing     ? "playing"
                                                    : "paused",
                           speed);
}
