#include "vm/analysis/nests/affine.h"

#include "state/lazy.h"

#include <inttypes.h>
#include <isl/flow.h>
#include <isl/ilp.h>
#include <isl/map.h>
#include <isl/options.h>
#include <isl/set.h>
#include <isl/union_map.h>
#include <isl/val.h>
#include <stdlib.h>
#include <string.h>

#define ISL(function) LAZY("libisl.so.23", 0, isl_##function)

/* isl counts its own steps, so giving up does not depend on the clock. */
enum { MOST_ISL_STEPS = 400000, SMALL_QUESTION = 4, MOST_QUESTIONS = 96, MOST_WRITES = 12 };

/* Unsigned, since a wrong slope may overflow before it is found out. */
static int64_t value_at(const struct affine *function, const int64_t *indices, unsigned depth)
{
    uint64_t value = (uint64_t)function->constant;
    for (unsigned level = 0; level < depth; level++)
        value += (uint64_t)function->slopes[level] * (uint64_t)indices[level];
    return (int64_t)value;
}

static int64_t residue(const struct affine *function, const struct point *point, unsigned depth)
{
    return (int64_t)((uint64_t)point->value - (uint64_t)value_at(function, point->indices, depth));
}

bool affine_fit(const struct point *points, size_t count, unsigned depth, struct affine *function)
{
    *function = (struct affine){0};
    for (unsigned level = depth; level-- > 0;) {
        for (size_t i = 1; i < count; i++) {
            const int64_t step = points[i].indices[level] - points[i - 1].indices[level];
            if (step <= 0 ||
                memcmp(points[i].indices, points[i - 1].indices, level * sizeof(int64_t)) != 0)
                continue;
            function->slopes[level] =
                (int64_t)((uint64_t)residue(function, &points[i], depth) -
                          (uint64_t)residue(function, &points[i - 1], depth)) /
                step;
            break;
        }
    }
    if (count > 0)
        function->constant = residue(function, &points[0], depth);
    for (size_t i = 1; i < count; i++)
        if (residue(function, &points[i], depth) != 0)
            return false;
    return count > 0;
}

/* Over the indices from level `from` to `depth`, each between 0 and `lasts`. */
static struct span bounds(const struct affine *function, const int64_t *lasts, unsigned from,
                          unsigned depth)
{
    const double far = 0x1p56;
    struct span span = {function->constant, function->constant};
    for (unsigned level = from; level < depth; level++) {
        const double reach = (double)function->slopes[level] * (double)lasts[level];
        *(reach < 0 ? &span.least : &span.most) += (int64_t)CLAMP(reach, -far, far);
    }
    return span;
}

static struct span extent_from(const struct affine_access *access, unsigned from)
{
    int64_t lasts[MAX_NEST];
    for (unsigned level = 0; level < access->depth; level++)
        lasts[level] = MAX(bounds(&access->trips[level], lasts, 0, level).most - 1, 0);
    struct span span = bounds(&access->address, lasts, from, access->depth);
    span.most += access->bytes - 1;
    return span;
}

struct span affine_extent(const struct affine_access *access)
{
    return extent_from(access, 0);
}

static int64_t gcd(int64_t a, int64_t b)
{
    return b == 0 ? llabs(a) : gcd(b, a % b);
}

static int64_t slopes_gcd(const struct affine_access *access, int64_t divisor)
{
    for (unsigned level = 0; level < access->depth; level++)
        divisor = gcd(divisor, access->address.slopes[level]);
    return divisor;
}

bool affine_may_meet(const struct affine_access *a, const struct affine_access *b)
{
    const struct span one = affine_extent(a);
    const struct span other = affine_extent(b);
    if (one.most < other.least || other.most < one.least)
        return false;
    const int64_t divisor = slopes_gcd(a, slopes_gcd(b, 0));
    if (divisor == 0)
        return true;
    const int64_t gap = ((b->address.constant - a->address.constant) % divisor + divisor) % divisor;
    return gap < a->bytes || divisor - gap < b->bytes;
}

/* The range test on one iteration: both stay in a window that moves on by its own width or more. */
static bool stay_in_iteration(const struct affine_access *a, const struct affine_access *b)
{
    const struct span one = extent_from(a, 1);
    const struct span other = extent_from(b, 1);
    return a->address.slopes[0] == b->address.slopes[0] &&
           MAX(one.most, other.most) - MIN(one.least, other.least) < llabs(a->address.slopes[0]);
}

/* One access, and the writes that may meet it. */
struct question {
    const struct affine_access *accesses;
    size_t asked;
    size_t writes[MOST_WRITES];
    size_t write_count;
    int64_t unit; /* divides every size, slope and offset */
    bool forward; /* it asks for the next write, not the last */
    GArray *answers;
};

static void append_function(GString *text, const struct affine *function, unsigned depth,
                            int64_t origin, int64_t unit)
{
    g_string_append_printf(text, "%" PRId64, (function->constant - origin) / unit);
    for (unsigned level = 0; level < depth; level++)
        g_string_append_printf(text, " + %" PRId64 "*i%u", function->slopes[level] / unit, level);
}

static void append_instance(GString *text, char role, size_t index, unsigned depth)
{
    g_string_append_printf(text, "%c%zu[", role, index);
    for (unsigned level = 0; level < depth; level++)
        g_string_append_printf(text, "%si%u", level > 0 ? "," : "", level);
    g_string_append(text, "] -> ");
}

/* Time runs backward in a question about the next write. */
static void describe(const struct question *question, char role, size_t index, GString *touches,
                     GString *times)
{
    const struct affine_access *access = &question->accesses[index];
    const int64_t origin = question->accesses[question->asked].address.constant;
    const char *sign = question->forward ? "-" : "";
    unsigned deepest = question->accesses[question->asked].depth;
    for (size_t i = 0; i < question->write_count; i++)
        deepest = MAX(deepest, question->accesses[question->writes[i]].depth);

    append_instance(touches, role, index, access->depth);
    g_string_append(touches, "[m] : 0 <= m - (");
    append_function(touches, &access->address, access->depth, origin, question->unit);
    g_string_append_printf(touches, ") < %" PRId64, access->bytes / question->unit);
    for (unsigned level = 0; level < access->depth; level++) {
        g_string_append_printf(touches, " and 0 <= i%u < ", level);
        append_function(touches, &access->trips[level], level, 0, 1);
    }
    g_string_append_c(touches, ';');

    append_instance(times, role, index, access->depth);
    g_string_append_c(times, '[');
    for (unsigned level = 0; level < deepest; level++) {
        if (level < access->depth)
            g_string_append_printf(times, "%si%u,%s%" PRIu64, sign, level, sign,
                                   2 * access->order[level] +
                                       (level + 1 == access->depth && access->writes));
        else
            g_string_append(times, "0,0");
        g_string_append(times, level + 1 < deepest ? "," : "];");
    }
}

static int64_t take_number(isl_val *value)
{
    const int64_t number = ISL(val_get_num_si)(value);
    ISL(val_free)(value);
    return number;
}

static isl_map *keep_outer(isl_map *map, enum isl_dim_type side, unsigned depth)
{
    const unsigned all = (unsigned)ISL(map_dim)(map, side);
    return ISL(map_reset_tuple_id)(ISL(map_project_out)(map, side, depth, all - depth), side);
}

/* Part by part, since isl 0.25 gives 0 as a bound of a union that has an empty part. */
static isl_stat widen_distances(isl_basic_set *part, void *context)
{
    struct affine_dependence *answer = context;
    const bool first = answer->distance[0].least == 0;
    isl_set *distances = ISL(set_from_basic_set)(part);
    isl_bool empty = ISL(set_is_empty)(distances);
    for (int level = 0; empty == isl_bool_false && level < (int)answer->depth; level++) {
        isl_val *least = ISL(set_dim_min_val)(ISL(set_copy)(distances), level);
        isl_val *most = ISL(set_dim_max_val)(ISL(set_copy)(distances), level);
        empty = ISL(val_is_int)(least) > 0 && ISL(val_is_int)(most) > 0 ? empty : isl_bool_error;
        span_widen(&answer->distance[level], take_number(least), first);
        span_widen(&answer->distance[level], take_number(most), false);
    }
    ISL(set_free)(distances);
    return empty == isl_bool_error ? isl_stat_error : isl_stat_ok;
}

/* The map leads from a write to the instances of the access that it is nearest to. */
static isl_stat take_answer(isl_map *map, void *context)
{
    const struct question *question = context;
    const size_t write = strtoul(ISL(map_get_tuple_name)(map, isl_dim_in) + 1, NULL, 10);
    const struct affine_access *asked = &question->accesses[question->asked];
    struct affine_dependence answer = {write,
                                       question->asked,
                                       asked->writes ? DEPENDENCE_OUTPUT : DEPENDENCE_FLOW,
                                       MIN(asked->depth, question->accesses[write].depth),
                                       {{0}}};
    map = keep_outer(keep_outer(map, isl_dim_in, answer.depth), isl_dim_out, answer.depth);
    if (question->forward) {
        map = ISL(map_reverse)(map);
        answer = (struct affine_dependence){
            question->asked, write, DEPENDENCE_ANTI, answer.depth, {{0}}};
    }
    isl_set *distances = ISL(set_lower_bound_si)(ISL(map_deltas)(map), isl_dim_set, 0, 1);
    const isl_stat status = ISL(set_foreach_basic_set)(distances, widen_distances, &answer);
    if (status == isl_stat_ok && answer.distance[0].least > 0)
        g_array_append_val(question->answers, answer);
    ISL(set_free)(distances);
    return status;
}

static isl_union_map *parse(isl_ctx *isl, GString *text)
{
    text->str[text->len - 1] = '}';
    return ISL(union_map_read_from_str)(isl, text->str);
}

static bool ask(struct question *question)
{
    g_autoptr(GString) sink = g_string_new("{");
    g_autoptr(GString) sources = g_string_new("{");
    g_autoptr(GString) times = g_string_new("{");
    describe(question, 'A', question->asked, sink, times);
    for (size_t i = 0; i < question->write_count; i++)
        describe(question, 'W', question->writes[i], sources, times);

    isl_ctx *isl = ISL(ctx_alloc)();
    ISL(options_set_on_error)(isl, ISL_ON_ERROR_CONTINUE);
    isl_union_access_info *info = ISL(union_access_info_from_sink)(parse(isl, sink));
    info = ISL(union_access_info_set_must_source)(info, parse(isl, sources));
    info = ISL(union_access_info_set_schedule_map)(info, parse(isl, times));
    ISL(ctx_set_max_operations)(isl, MOST_ISL_STEPS);
    isl_union_flow *flow = ISL(union_access_info_compute_flow)(info);
    isl_union_map *nearest = ISL(union_flow_get_must_dependence)(flow);
    const bool answered = ISL(union_map_foreach_map)(nearest, take_answer, question) == isl_stat_ok;
    ISL(union_map_free)(nearest);
    ISL(union_flow_free)(flow);
    ISL(ctx_free)(isl);
    return answered;
}

/* Returns how many writes may meet the access, or 0 if none can in another iteration. */
static size_t gather_writes(struct question *question, size_t count)
{
    const struct affine_access *asked = &question->accesses[question->asked];
    bool carried = false;
    size_t found = 0;
    question->unit = slopes_gcd(asked, asked->bytes);
    for (size_t i = 0; i < count; i++) {
        const struct affine_access *write = &question->accesses[i];
        if (!write->writes || !affine_may_meet(asked, write))
            continue;
        carried |= !stay_in_iteration(asked, write);
        question->unit = gcd(gcd(slopes_gcd(write, question->unit), write->bytes),
                             write->address.constant - asked->address.constant);
        if (found++ < MOST_WRITES)
            question->writes[question->write_count++] = i;
    }
    return carried ? found : 0;
}

/* The commonest case needs no solver: one loop, one write, and equal strides. */
static bool answer_directly(const struct question *question)
{
    const struct affine_access *asked = &question->accesses[question->asked];
    const struct affine_access *write = &question->accesses[question->writes[0]];
    const int64_t stride = asked->address.slopes[0];
    const int64_t gap = write->address.constant - asked->address.constant;
    if (question->write_count > 1 || asked->depth > 1 || write->depth > 1 ||
        stride != write->address.slopes[0] || llabs(stride) < MAX(asked->bytes, write->bytes) ||
        gap % stride != 0)
        return false;
    const int64_t distance = llabs(gap / stride);
    const bool flows = gap / stride > 0;
    const struct affine_dependence answer = {flows ? question->writes[0] : question->asked,
                                             flows ? question->asked : question->writes[0],
                                             flows ? DEPENDENCE_FLOW : DEPENDENCE_ANTI,
                                             1,
                                             {{distance, distance}}};
    if (flows != question->forward)
        g_array_append_val(question->answers, answer);
    return true;
}

static bool can_afford(const struct question *question, uint64_t *effort)
{
    uint64_t cost = 0;
    for (size_t i = 0; i < question->write_count; i++)
        cost += (uint64_t)question->accesses[question->writes[i]].depth *
                question->accesses[question->asked].depth;
    if (cost > MAX(*effort, SMALL_QUESTION))
        return false;
    *effort -= MIN(*effort, cost);
    return true;
}

/* Flow dependences decide a loop's class, so they have the first claim on the effort. */
bool affine_dependences(const struct affine_access *accesses, size_t count, uint64_t *effort,
                        GArray *dependences)
{
    bool complete = true;
    size_t questions = 0;
    for (int kind = DEPENDENCE_FLOW; kind <= DEPENDENCE_OUTPUT; kind++) {
        for (size_t i = 0; i < count; i++) {
            struct question question = {.accesses = accesses,
                                        .asked = i,
                                        .forward = kind == DEPENDENCE_ANTI,
                                        .answers = dependences};
            const size_t writes = accesses[i].writes == (kind == DEPENDENCE_OUTPUT)
                                      ? gather_writes(&question, count)
                                      : 0;
            if (writes > 0 && !answer_directly(&question))
                complete &= writes <= MOST_WRITES && questions++ < MOST_QUESTIONS &&
                            can_afford(&question, effort) && ask(&question);
        }
    }
    return complete;
}
