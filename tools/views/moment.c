#include "tools/views/moment.h"

void moment_see_words(struct moment *moment, const struct state *state)
{
    const struct subject *subject = moment->subject;
    moment->word_count = subject ? subject->word_count : 0;
    for (unsigned i = 0; i < moment->word_count; i++)
        moment->words[i] = (struct seen_word){
            .about = subject->words[i],
            .actual = state_value(state, subject->words[i].address, sizeof(uint64_t))};
}

void moment_see_guesses(struct moment *moment, const struct job *job)
{
    g_autofree struct guess *guess = g_new(struct guess, 1);
    origin_guess(&job->segment.origin, job->segment.origin.unit, guess);
    for (struct seen_word *word = moment->words; word < moment->words + moment->word_count; word++)
        if (word->about.role == ROLE_PREDICTED &&
            guess_word(guess, word->about.address, &word->guess))
            word->guessed = word->about.mask;
}

void moment_see_conditions(struct moment *moment, const struct entry *entry)
{
    const struct sparse equal = entry_parts(entry).equal;
    for (struct seen_word *word = moment->words; word < moment->words + moment->word_count;
         word++) {
        FOR_EACH_BIT(byte, sparse_get(equal, word->about.address, sizeof(uint64_t), &word->guess))
            word->guessed |= (uint64_t)UINT8_MAX << 8 * byte;
        word->about.mask |= word->guessed;
        word->guess &= word->guessed;
    }
}
