#include "tools/views/watch/screen.h"

#include "tools/views/wording.h"

#include <inttypes.h>

enum { LEAST_ROWS = 24, LEAST_COLUMNS = 80, LABEL_COLUMNS = 12, STATE_COLUMNS = 10 };
enum { NOTE_COLUMN = 44, FULL_LISTING_ROWS = 24 };
enum { BITS_COLUMNS = 80, WIDE_COLUMNS = 120 }; /* from there on the listing has a side to itself */

/* What is left of a part of the screen. Each line that is written takes a row off its top. */
struct box {
    struct terminal *terminal;
    int row, end_row, column, end_column;
};

static int rows_of(const struct box *box)
{
    return box->end_row - box->row;
}

static int width_of(const struct box *box)
{
    return box->end_column - box->column;
}

static struct box take_rows(struct box *box, int count)
{
    struct box top = *box;
    box->row = top.end_row = MIN(box->row + count, box->end_row);
    return top;
}

static struct box take_columns(struct box *box, int count)
{
    struct box left = *box;
    left.end_column = box->column + count;
    box->column += count + 1;
    return left;
}

/* Writes in the top row, and returns the offset after the text. */
static G_GNUC_PRINTF(4, 5) int put(const struct box *box, int offset, enum style style,
                                   const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return rows_of(box) <= 0 ? offset
                             : terminal_put(box->terminal, box->row, box->column + offset,
                                            box->end_column, style, text) -
                                   box->column;
}

static void fill(const struct box *box, int from, int to, enum style style, char character)
{
    g_autofree char *text = g_strnfill((gsize)MAX(to - from, 0), character);
    put(box, from, style, "%s", text);
}

static void heading(struct box *box, const char *title, const char *remark)
{
    fill(box, 0, width_of(box), STYLE_ACCENT, '-');
    const int end = put(box, 2, STYLE_BOLD, " %s ", title);
    put(box, end, STYLE_PLAIN, "%s%s", remark, *remark ? " " : "");
    box->row++;
}

static void draw_title(const struct box *box, const struct setting *setting, unsigned workers,
                       const char *status)
{
    g_autofree char *right =
        g_strdup_printf(" %u %s%s | %s ", workers + 1, setting->simulated ? "simulated " : "",
                        workers == 0 ? "core" : "cores", status);
    fill(box, 0, width_of(box), STYLE_INVERSE, ' ');
    put(box, 1, STYLE_INVERSE, "%s", setting->command);
    put(box, width_of(box) - (int)strlen(right), STYLE_INVERSE, "%s", right);
}

static void draw_phases(const struct box *box, enum phase now)
{
    static const char *const names[PHASES] = {"FIND LOOP", "LEARN", "PREDICT", "RUN AHEAD",
                                              "CHECK",     "HIT",   "MISS",    "END"};
    int offset = 0;
    for (enum phase phase = 0; phase < PHASES; phase++) {
        g_autofree char *quiet = g_ascii_strdown(names[phase], -1);
        offset = put(box, offset, STYLE_PLAIN, "%s",
                     phase == 0            ? " "
                     : phase == PHASE_MISS ? " or "
                                           : " > ");
        offset = phase != now ? put(box, offset, STYLE_PLAIN, "%s", quiet)
                              : put(box, offset,
                                    now == PHASE_HIT    ? STYLE_GOOD
                                    : now == PHASE_MISS ? STYLE_BAD
                                                        : STYLE_INVERSE,
                                    "[%s]", names[phase]);
    }
}

static void draw_sentence(struct box box, const char *sentence)
{
    g_auto(GStrv) words = g_strsplit(sentence, " ", -1);
    int offset = 1;
    for (char **word = words; *word; word++) {
        if (offset > 1 && offset + g_utf8_strlen(*word, -1) > width_of(&box)) {
            box.row++;
            offset = 1;
        }
        offset = put(&box, offset, STYLE_BOLD, "%s", *word) + 1;
    }
}

static void draw_instruction(const struct box *box, const struct frame_line *line)
{
    const int end = put(box, 1, STYLE_PLAIN, "%" PRIx64 "  %s", line->address, line->text);
    if (line->note[0])
        put(box, MAX(end + 1, MIN(NOTE_COLUMN, width_of(box) - 14)), STYLE_ACCENT, "; %s",
            line->note);
}

/* The source's own order, in which a loop's test comes first. NULL after the last. */
static const struct frame_line *source_after(const struct frame *frame, unsigned number)
{
    const struct frame_line *next = NULL;
    for (const struct frame_line *line = frame->code; line < frame->code + frame->code_count;
         line++)
        if (line->number > number && (!next || line->number < next->number))
            next = line;
    return next;
}

/* Short of room, it leaves out the instructions, or without source those that touch no word. */
static void draw_code(struct box box, const struct frame *frame)
{
    heading(&box, "Loop", frame->place[0] ? frame->place : "(none found yet)");
    const bool fits = rows_of(&box) >= MIN((int)frame->code_count, FULL_LISTING_ROWS);
    const struct frame_line *line = fits ? NULL : source_after(frame, 0);
    const bool shows_instructions = !line;
    for (; line; line = source_after(frame, line->number), box.row++)
        put(&box, 0, STYLE_PLAIN, "%s", line->text);
    for (unsigned i = 0; i < frame->code_count && shows_instructions; i++) {
        line = &frame->code[i];
        if (line->number != 0)
            put(&box, 0, STYLE_BOLD, "%s", line->text);
        else if (fits || line->note[0])
            draw_instruction(&box, line);
        box.row += fits || line->note[0];
    }
}

static void draw_bits(struct box *box, const char *label, const struct frame_word *word,
                      uint64_t value, uint64_t known, uint64_t marked)
{
    put(box, 3, STYLE_PLAIN, "%s", label);
    for (unsigned bit = 0; bit < word->bit_count; bit++)
        put(box, LABEL_COLUMNS + 63 - (int)bit, marked & BIT(bit) ? STYLE_BAD : STYLE_PLAIN, "%c",
            !(known & BIT(bit)) ? '.'
            : value & BIT(bit)  ? '1'
                                : '0');
    box->row++;
}

static void draw_word(struct box *box, const struct frame_word *word, bool is_checked)
{
    const uint64_t wrong = is_checked ? (word->actual ^ word->guess) & word->guessed : 0;
    const int end =
        put(box, put(box, 1, STYLE_BOLD, "%s", word->name), STYLE_PLAIN, " %s", word->role);
    if (is_checked && wrong != 0)
        put(box, end, STYLE_BAD, ": %d wrong (^)", __builtin_popcountll(wrong));
    else if (is_checked && word->guessed != 0)
        put(box, end, STYLE_GOOD, ": all bits right");
    box->row++;
    if (word->guessed != 0 && rows_of(box) < 2)
        return;
    if (word->guessed != 0)
        draw_bits(box, "guess", word, word->guess, word->guessed, wrong);
    draw_bits(box, is_checked ? "actual" : "now", word, word->actual, UINT64_MAX, 0);
    FOR_EACH_BIT(bit, wrong)
        put(box, LABEL_COLUMNS + 63 - (int)bit, STYLE_BAD, "^");
    box->row += wrong != 0;
}

static void draw_words(struct box box, const struct frame *frame)
{
    const bool is_checked = frame->phase >= PHASE_CHECK && frame->phase <= PHASE_MISS;
    struct box top = take_rows(&box, 1);
    unsigned shown = 0;
    while (shown < frame->word_count && rows_of(&box) > 0)
        draw_word(&box, &frame->words[shown++], is_checked);
    g_autoptr(GString) remark = g_string_new("that one iteration hands to the next");
    if (shown < frame->word_count)
        g_string_append_printf(remark, " (no room for %u more)", frame->word_count - shown);
    heading(&top, "Bits", remark->str);
}

static int column_of(const struct box *box, const struct frame *frame, uint64_t position)
{
    const uint64_t span =
        MAX(MAX(frame->window_end, frame->main_position) - frame->window_start, 1);
    const uint64_t offset = MIN(position - MIN(position, frame->window_start), span);
    const int room = width_of(box) - LABEL_COLUMNS - STATE_COLUMNS - 2;
    return LABEL_COLUMNS + 1 + (int)((double)offset / (double)span * room);
}

static void draw_lane(const struct box *box, const struct frame *frame, unsigned worker)
{
    static const struct {
        const char *name;
        char character;
        enum style style;
    } looks[] = {
        [LANE_IDLE] = {"idle", ' ', STYLE_PLAIN}, [LANE_RUNNING] = {"running", '>', STYLE_ACCENT},
        [LANE_DONE] = {"done", '#', STYLE_PLAIN}, [LANE_HIT] = {"HIT", '+', STYLE_GOOD},
        [LANE_MISS] = {"MISS", 'x', STYLE_BAD},   [LANE_DROPPED] = {"dropped", '.', STYLE_PLAIN}};
    const struct lane *lane = &frame->lanes[worker];
    const int from = column_of(box, frame, lane->position);
    const int to = MAX(column_of(box, frame, lane->position + lane->iterations), from + 1);
    put(box, 1, STYLE_PLAIN, "worker %u", worker + 1);
    fill(box, from, to, looks[lane->state].style, looks[lane->state].character);
    put(box, width_of(box) - STATE_COLUMNS + 1, looks[lane->state].style, "%s",
        looks[lane->state].name);
}

static void draw_lanes(struct box box, unsigned workers, const struct frame *frame)
{
    const unsigned shown = MIN(MIN(workers, FRAME_LANES), (unsigned)rows_of(&box) - 2);
    g_autoptr(GString) remark = g_string_new("left to right: later iterations");
    if (shown < workers)
        g_string_append_printf(remark, " (%u of %s shown, %s jobs out)", shown,
                               phrase_count(workers).text, phrase_count(frame->jobs_out).text);
    heading(&box, "Workers", workers == 0 ? "none; try --simulate 4" : remark->str);
    const int now = column_of(&box, frame, frame->main_position);
    put(&box, 1, STYLE_PLAIN, "main run");
    fill(&box, LABEL_COLUMNS + 1, now, STYLE_BOLD, '=');
    put(&box, now, STYLE_BOLD, "@");
    for (unsigned worker = 0; worker < shown; worker++) {
        box.row++;
        draw_lane(&box, frame, worker);
    }
}

static void draw_totals(struct box box, const struct setting *setting, const struct totals *totals)
{
    const struct tally *tally = &totals->tally;
    heading(&box, "So far", phrase_time(totals->time).text);
    put(&box, put(&box, 1, STYLE_BOLD, "speedup %.2fx", totals->speedup), STYLE_PLAIN, " (%s)",
        setting->simulated ? "simulated" : "estimated");
    box.row++;
    put(&box, 1, STYLE_PLAIN, "skipped %s of the work",
        phrase_share(tally->instructions_skipped,
                     tally->instructions_skipped + tally->main_instructions)
            .text);
    box.row++;
    put(&box, 1, STYLE_PLAIN, "hits %s, misses %s", phrase_count(tally->hits).text,
        phrase_count(tally->misses).text);
    box.row++;
    put(&box, 1, STYLE_PLAIN, "cache %.1f kB, jobs %s", (double)totals->cache_bytes / 1000,
        phrase_count(totals->jobs).text);
}

static void draw_output(struct box box, const struct frame *frame)
{
    g_auto(GStrv) lines = g_strsplit(frame->output, "\n", -1);
    int count = (int)g_strv_length(lines);
    count -= count > 0 && !*lines[count - 1];
    heading(&box, "Output", count == 0 ? "(none yet)" : "");
    for (int i = MAX(count - rows_of(&box), 0); i < count; i++, box.row++)
        put(&box, 1, STYLE_PLAIN, "%s", lines[i]);
}

static void draw_panes(struct box box, const struct setting *setting, unsigned workers,
                       const struct frame *frame)
{
    const bool is_wide = width_of(&box) >= WIDE_COLUMNS;
    const int spare = rows_of(&box) - (LEAST_ROWS - 5);
    struct box side = box;
    if (is_wide)
        box = take_columns(&side, MAX(BITS_COLUMNS, width_of(&box) - 60));
    const int lane_rows =
        2 + (int)MIN(workers, (unsigned)MIN(3 + spare * (is_wide ? 3 : 2) / 4, FRAME_LANES));
    const int output_rows = 2 + spare / 8;
    struct box top = take_rows(&box, is_wide ? 5 : 5 + spare / 4);

    draw_totals(take_columns(&top, 30), setting, &frame->totals);
    draw_code(is_wide ? side : top, frame);
    draw_words(take_rows(&box, rows_of(&box) - lane_rows - (is_wide ? 0 : output_rows)), frame);
    draw_lanes(take_rows(&box, lane_rows), workers, frame);
    draw_output(is_wide ? top : box, frame);
}

void screen_draw(struct terminal *terminal, const struct setting *setting,
                 const struct frame *frame, const char *status, const char *keys)
{
    struct box box = {.terminal = terminal};
    terminal_begin(terminal, &box.end_row, &box.end_column);
    if (box.end_row < LEAST_ROWS || box.end_column < LEAST_COLUMNS) {
        draw_sentence(box,
                      "This view needs 80 columns and 24 rows. Enlarge the window, or press q.");
        terminal_show(terminal);
        return;
    }
    struct box bottom = box;
    bottom.row = --box.end_row;
    fill(&bottom, 0, width_of(&bottom), STYLE_INVERSE, ' ');
    put(&bottom, 1, STYLE_INVERSE, "%s", keys);
    const unsigned workers = MAX(setting->workers, frame->totals.workers);
    draw_title(&box, setting, workers, status);
    box.row++;
    draw_phases(&box, frame->phase);
    box.row++;
    draw_sentence(take_rows(&box, 2), frame->sentence);
    draw_panes(box, setting, workers, frame);
    terminal_show(terminal);
}
