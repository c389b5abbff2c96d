#include "vm/speculate/workers/job.h"

#include <string.h>

struct segment_job *job_begin(struct job *job, const struct registers *registers)
{
    struct segment_job *segment = &job->segment;
    memset(job, 0, offsetof(struct job, segment.stops.probes));
    segment->extent = extent_of(UNLIMITED, UNLIMITED);
    segment->origin.is_predicted = false;
    segment->origin.known.registers = *registers;
    segment->origin.known.line_count = 0;
    segment->origin.forecast.size = 0;
    segment->slice.code_size = segment->slice.line_count = 0;
    segment->grants.is_in_place = false;
    segment->grants.count = 0;
    return segment;
}

/* From `first` up to `end`, which are both in `from`. */
static void copy_part(struct job *to, const struct job *from, const void *first, const void *end)
{
    const uint8_t *bytes = first;
    memcpy((uint8_t *)to + (bytes - (const uint8_t *)from), bytes,
           (size_t)((const uint8_t *)end - bytes));
}

void job_copy(struct job *to, const struct job *from)
{
    const struct segment_job *segment = &from->segment;
    const struct origin *origin = &segment->origin;
    copy_part(to, from, from, segment->stops.probes + segment->stops.probe_count);
    copy_part(to, from, origin, origin->known.lines + origin->known.line_count);
    copy_part(to, from, &origin->forecast,
              (const uint8_t *)&origin->forecast + forecast_bytes(&origin->forecast));
    copy_part(to, from, &segment->slice, segment->slice.lines + segment->slice.line_count);
    copy_part(to, from, segment->slice.code, segment->slice.code + segment->slice.code_size);
    copy_part(to, from, &segment->grants, segment->grants.sweeps + segment->grants.count);
}

bool job_is_sound(const struct job *job)
{
    const struct segment_job *segment = &job->segment;
    const struct origin *origin = &segment->origin;
    for (size_t i = 0; i < ROW_WORDS; i++)
        if (origin->words[i] > REGISTER_PAGE + sizeof(struct registers) - sizeof(uint64_t))
            return false;
    return job->kind <= JOB_STUDY && !segment->grants.is_in_place && segment->grants.count == 0 &&
           origin->known.line_count <= MAX_GUESS_LINES - ROW_WORDS &&
           forecast_is_sound(&origin->forecast) && segment->plan.word_count <= MAX_CARRIED_WORDS &&
           segment->stops.probe_count <= MAX_HANDED_PROBES &&
           segment->slice.code_size <= SLICE_CODE_BYTES &&
           segment->slice.line_count <= MAX_SLICE_LINES;
}

void origin_guess(const struct origin *origin, uint64_t unit, struct guess *guess)
{
    const struct registers *known = &origin->known.registers;
    g_autoptr(GArray) lines = sparse_create();
    struct row row;
    g_array_append_vals(lines, origin->known.lines, origin->known.line_count);
    guess->registers = *known;
    if (origin->is_predicted)
        forecast_row(&origin->forecast, unit, &row);
    for (size_t i = 0; i < ROW_WORDS && origin->is_predicted; i++) {
        const guest_addr address = origin->words[i];
        if (is_register_address(address))
            memcpy((uint8_t *)&guess->registers + (address - REGISTER_PAGE), &row.words[i],
                   sizeof(uint64_t));
        else if (address != 0)
            sparse_set(lines, address, sizeof(uint64_t), row.words[i]);
    }
    /* Whatever was predicted, these must be values that a processor can hold. */
    guess->registers.rip = known->rip;
    guess->registers.mxcsr &= UINT16_MAX;
    guess->registers.mode_bits = known->mode_bits;
    guess->registers.privilege = known->privilege;
    registers_set_rflags(&guess->registers, registers_rflags(&guess->registers));
    guess->line_count = lines->len;
    if (lines->len > 0)
        memcpy(guess->lines, lines->data, lines->len * sizeof(struct line));
}

uint64_t job_price(const struct costs *costs, const struct job *job,
                   const struct job_result *result, const struct entry *entry)
{
    uint64_t lines = 0;
    if (job->kind == JOB_STUDY)
        return cost_of(costs, COST_STUDIED_INSTRUCTION, result->instructions);
    if (job->kind == JOB_STITCH) {
        for (uint32_t i = 0; i < job->stitch.count; i++)
            lines += entry_weight(job->stitch.entries[i]);
        return cost_of(costs, COST_STITCHED_LINE, lines);
    }
    return cost_of(costs, COST_PREDICT, job->segment.origin.is_predicted) +
           cost_of(costs, COST_TRACKED_INSTRUCTION,
                   result->instructions + result->lead_up_instructions) +
           cost_of(costs, COST_CLAIM, result->claims) +
           cost_of(costs, COST_LOGGED_LINE, result->bytes_logged / LINE_BYTES) +
           cost_of(costs, COST_TRACKED_LINE, entry ? entry_weight(entry) : 0);
}
