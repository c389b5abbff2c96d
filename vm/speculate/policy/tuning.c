#include "vm/speculate/policy/tuning.h"

#define SETTING(name, usual, least, most, reason) {#name, least, most, reason},
#define DEFAULT(name, usual, ...) usual,

const struct named_number tuning_table[TUNING_COUNT + 1] = {TUNING_TABLE(SETTING)};
const struct tuning default_tuning = {.values = {TUNING_TABLE(DEFAULT)}};
