#include "vm/speculate/predict/inspection.h"

#include "vm/speculate/predict/model_internal.h"

static enum role role_of(const struct model *model, const struct watched *word)
{
    static const enum role while_untrusted[] = {[TREAT_PREDICT] = ROLE_UNSOLVED,
                                                [TREAT_PREDICT_AGAIN] = ROLE_UNSOLVED,
                                                [TREAT_DEFER] = ROLE_REPLAYED,
                                                [TREAT_RUN_IN] = ROLE_RUN_IN,
                                                [TREAT_DEFER_OTHER_WIDTH] = ROLE_REPLAYED,
                                                [TREAT_NOTHING_LEFT] = ROLE_UNSOLVED};
    const unsigned index = word_index(model, word);
    if (!predictor_has_verdict(model->predictor, index))
        return ROLE_NEW;
    /* Until an entry has shown which words are read, a fold is only a hope. */
    if (word->treatment == TREAT_FOLD)
        return !word->needed ? ROLE_NEW : word->guarded ? ROLE_GUARDED : ROLE_FOLDED;
    if (model_untrusted_cells(model, word) != 0)
        return word->needed ? while_untrusted[word->treatment] : ROLE_NEW;
    return predictor_champion(model->predictor, index) ? ROLE_PREDICTED : ROLE_NEW;
}

size_t model_inspect(const struct model *model, struct inspected_word words[ROW_WORDS])
{
    static const uint64_t masks[] = {
        UINT64_MAX, [LOW_CELL] = UINT32_MAX, [HIGH_CELL] = ~(uint64_t)UINT32_MAX,
        [BOTH_CELLS] = UINT64_MAX};
    size_t count = 0;
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        const struct watched *word = &model->words[i];
        if (word->address == 0)
            continue;
        const enum role role = role_of(model, word);
        words[count++] = (struct inspected_word){
            word->address,
            role == ROLE_PREDICTED ? predictor_champion(model->predictor, i)->name : NULL,
            masks[word->needed], role, word->treatment};
    }
    return count;
}

enum role model_role_of_dropped(const struct model *model, guest_addr address)
{
    if (model_slice_computes(model, address))
        return ROLE_SLICED;
    return model->settled ? ROLE_SCRATCH : ROLE_NEW;
}

bool guess_word(const struct guess *guess, guest_addr address, uint64_t *value)
{
    if (!is_register_address(address))
        return sparse_get((struct sparse){guess->lines, guess->line_count}, address, sizeof *value,
                          value) == UINT8_MAX;
    memcpy(value, (const uint8_t *)&guess->registers + (address - REGISTER_PAGE), sizeof *value);
    return true;
}
