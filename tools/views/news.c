#include "tools/views/news.h"

enum { MAX_FOR_A_LOOP = 12 };

static bool is_first(uint32_t *set, unsigned member)
{
    const bool first = !(*set & BIT(member));
    *set |= (uint32_t)BIT(member);
    return first;
}

/* The stopgaps that are tried on the way to a rule are not news. */
static bool has_new_rule(struct told *told, const struct moment *moment)
{
    const uint64_t rules = BIT(ROLE_PREDICTED) | BIT(ROLE_FOLDED) | BIT(ROLE_GUARDED) |
                           BIT(ROLE_REPLAYED) | BIT(ROLE_RUN_IN) | BIT(ROLE_SLICED);
    bool found = false;
    for (unsigned i = 0; i < moment->word_count; i++) {
        const enum role role = moment->words[i].about.role;
        const bool is_new = (rules & BIT(role)) && is_first(&told->roles[i], role);
        told->awaits_job |= is_new && role == ROLE_PREDICTED;
        found |= is_new;
    }
    return found;
}

static bool is_news_of_loop(struct told *told, const struct moment *moment)
{
    switch (moment->kind) {
    case MOMENT_ADOPTED:
    case MOMENT_HIT:
        return is_first(&told->kinds, moment->kind);
    case MOMENT_OBSERVED:
        return has_new_rule(told, moment);
    case MOMENT_JOB_OUT: {
        const bool awaited = told->awaits_job;
        told->awaits_job = false;
        return is_first(&told->kinds, moment->kind) || awaited;
    }
    case MOMENT_MISS:
        return is_first(&told->causes, moment->cause);
    case MOMENT_RELEASED:
        return moment->failed
                   ? is_first(&told->kinds, moment->kind)
                   : !(told->kinds & BIT(MOMENT_HIT)) && is_first(&told->kinds, MOMENT_END);
    default:
        return false;
    }
}

static bool is_news(struct news *news, const struct moment *moment)
{
    bool *seen = moment->kind == MOMENT_SURVEY                    ? &news->has_surveyed
                 : moment->kind == MOMENT_HIT && !moment->subject ? &news->has_memoized
                                                                  : NULL;
    if (seen)
        return !moment->is_first_call && !*seen && (*seen = true);
    if (!moment->subject)
        return false;
    struct told *told = &news->loops[moment->subject->index];
    const bool is_outcome = moment->kind == MOMENT_HIT || moment->kind == MOMENT_RELEASED;
    return is_news_of_loop(told, moment) && (told->count++ < MAX_FOR_A_LOOP || is_outcome);
}

bool news_takes(struct news *news, const struct moment *moment)
{
    const bool taken = news->count < MAX_NEWS && is_news(news, moment);
    news->count += taken;
    return taken || moment->kind == MOMENT_END;
}
