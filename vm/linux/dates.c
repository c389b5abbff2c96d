#include "vm/linux/dates.h"

#include "vm/linux/calls.h"

/* Offsets are whole microseconds, which survive a double. They grow by at most a second at a time,
 * which is all that any program needs, so that a long sleep does not date files in the future. */
#define LEAST_STEP UINT64_C(1000)
#define LONGEST_STEP SECOND

struct changed_file {
    struct file_id id;
    uint64_t modified; /* an offset, or 0 if the host's date stands */
    uint64_t changed;
    int maker;
    bool is_new;    /* neither it nor its name was there before the run */
    bool is_stream; /* see DATED_STREAM */
    /* The host's dates at the last look, or 0 if the guest has changed the file since. */
    uint64_t host_modified, host_changed;
};

struct shown_date {
    uint64_t date;
    uint64_t offset;
    struct timespec on_host;
};

struct dates {
    struct kernel *kernel;
    uint64_t start; /* the real time */
    uint64_t floor;
    uint64_t offset;      /* of the latest change */
    uint64_t advanced_at; /* its virtual time */
    int compared_by;      /* the process whose last look by name was at a new file; or 0 */
    bool has_warned;
    GHashTable *files;   /* of changed_files, by id */
    GHashTable *shown;   /* of shown_dates, by date */
    GHashTable *vacated; /* names that files from before the run have lost */
};

/* 0 before 1970. */
static uint64_t nanoseconds_of(struct timespec time)
{
    uint64_t nanoseconds = 0;
    return timespec_to_nanoseconds(time, &nanoseconds) ? nanoseconds : 0;
}

struct dates *dates_create(struct kernel *kernel)
{
    const struct dates dates = {
        .kernel = kernel,
        .start = nanoseconds_of(kernel->host.start),
        .floor = GUEST_START_SECONDS * SECOND,
        .files = g_hash_table_new_full(file_id_hash, file_id_equal, g_free, NULL),
        .shown = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
        .vacated = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return g_memdup2(&dates, sizeof dates);
}

void dates_destroy(struct dates *dates)
{
    if (!dates)
        return;
    g_hash_table_unref(dates->files);
    g_hash_table_unref(dates->shown);
    g_hash_table_unref(dates->vacated);
    g_free(dates);
}

void dates_advance(struct dates *dates)
{
    if (!dates)
        return;
    const uint64_t now = kernel_nanoseconds(dates->kernel) / LEAST_STEP * LEAST_STEP;
    dates->offset += CLAMP(now - dates->advanced_at, LEAST_STEP, LONGEST_STEP);
    dates->advanced_at = now;
    dates->compared_by = 0;
}

static struct changed_file *note(struct dates *dates, struct file_id id, enum dated_change change)
{
    struct changed_file *file = g_hash_table_lookup(dates->files, &id);
    if (!file)
        g_hash_table_add(dates->files,
                         file = g_memdup2(&(struct changed_file){.id = id}, sizeof *file));
    if (change == DATED_CREATION || change == DATED_STREAM)
        *file = (struct changed_file){id, .is_new = true, .is_stream = change == DATED_STREAM};
    file->changed = dates->offset;
    file->maker = dates->kernel->current ? dates->kernel->current->process->id : 0;
    file->modified = change == DATED_STATUS ? file->modified : dates->offset;
    file->host_changed = 0;
    return file;
}

void dates_note(struct dates *dates, struct file_id file, enum dated_change change)
{
    if (dates)
        note(dates, file, change);
}

void dates_note_unlinked(struct dates *dates, struct file_id file, const char *name)
{
    if (dates && !note(dates, file, DATED_STATUS)->is_new)
        g_hash_table_add(dates->vacated, g_strdup(name));
}

void dates_note_linked(struct dates *dates, struct file_id file, const char *name)
{
    if (dates)
        note(dates, file, DATED_STATUS)->is_new &= !g_hash_table_contains(dates->vacated, name);
}

static const struct shown_date *find_shown(const struct dates *dates, struct timespec date)
{
    return dates ? g_hash_table_lookup(dates->shown, &(uint64_t){nanoseconds_of(date)}) : NULL;
}

struct timespec dates_to_host(const struct dates *dates, struct timespec date)
{
    const struct shown_date *shown = find_shown(dates, date);
    return shown ? shown->on_host : date;
}

void dates_note_set(struct dates *dates, struct file_id file, struct timespec date)
{
    const struct shown_date *shown = find_shown(dates, date);
    if (dates)
        note(dates, file, DATED_STATUS)->modified = shown ? shown->offset : 0;
}

static void raise_floor(struct dates *dates, uint64_t date)
{
    dates->floor = MAX(dates->floor, (date + LEAST_STEP - 1) / LEAST_STEP * LEAST_STEP);
}

/* Everybody changes a directory such as /tmp all the time. Only the guest's own changes show. */
static bool is_public(const struct stat *status)
{
    return S_ISDIR(status->st_mode) && (status->st_mode & S_ISVTX) && (status->st_mode & S_IWOTH);
}

static void use_real_time(struct dates *dates)
{
    dates->kernel->depends_on_timing = true;
    raise_floor(dates, dates->start);
}

bool dates_are_open(const struct dates *dates, struct file_id file, int *maker)
{
    const struct changed_file *changed = dates ? g_hash_table_lookup(dates->files, &file) : NULL;
    *maker = changed ? changed->maker : 0;
    return changed && changed->is_new && !changed->is_stream && dates->floor < dates->start;
}

void dates_foresee(struct dates *dates, const struct stat *status, bool whole)
{
    const struct file_id id = file_id_of(status);
    const struct changed_file *changed = g_hash_table_lookup(dates->files, &id);
    const uint64_t modified = nanoseconds_of(status->st_mtim);
    if (is_public(status) ? !whole : changed && changed->is_new)
        return;
    if (changed ? !S_ISDIR(status->st_mode) || whole : S_ISDIR(status->st_mode) && whole)
        use_real_time(dates);
    else if (!changed && modified <= dates->start && !S_ISCHR(status->st_mode))
        raise_floor(dates, modified);
}

/* What an earlier run left there, such as bytecode, may be about an earlier file of the same name.
 */
void dates_note_listing(struct dates *dates, const struct stat *directory)
{
    if (dates && is_public(directory))
        use_real_time(dates);
}

/* Two looks in a row, with no change between, are how a program compares two files. */
static void check_order(struct dates *dates, const struct changed_file *file, uint64_t modified)
{
    const int process = dates->kernel->current->process->id;
    if (!file && dates->compared_by == process && !dates->has_warned && modified > dates->floor &&
        modified <= dates->start) {
        kernel_say(dates->kernel,
                   "the program saw a date on a file that it had made, and then a later one on an "
                   "older file; if it compares them, use --clock host");
        dates->has_warned = true;
    }
    dates->compared_by = file && file->is_new && !file->is_stream ? process : 0;
}

/* Others, and stores to a shared mapping, change files without a call. NULL for an unchanged file.
 */
static struct changed_file *find_changes(struct dates *dates, const struct stat *host)
{
    const struct file_id id = file_id_of(host);
    const uint64_t modified = nanoseconds_of(host->st_mtim);
    const uint64_t changed = nanoseconds_of(host->st_ctim);
    struct changed_file *file = g_hash_table_lookup(dates->files, &id);
    if (is_public(host) && !(file && file->is_stream)) {
        file = note(dates, id, DATED_STREAM);
    } else if (!file && host->st_nlink == 0) {
        dates_advance(dates);
        file = note(dates, id, DATED_CREATION);
    } else if (file ? !file->is_stream && file->host_changed != 0 && file->host_changed != changed
                    : changed > dates->start) {
        /* A date in the future, or long ago, was set on purpose. */
        const bool was_written = (!file || file->host_modified != modified) &&
                                 modified > dates->start && modified <= changed;
        dates->kernel->depends_on_timing = true;
        dates_advance(dates);
        const bool keeps_date = file && file->host_modified == modified;
        file = note(dates, id, was_written ? DATED_CONTENTS : DATED_STATUS);
        file->modified = was_written || keeps_date ? file->modified : 0;
    }
    if (file) {
        file->host_modified = modified;
        file->host_changed = changed;
    }
    return file;
}

bool dates_show(struct dates *dates, struct stat *status, bool by_name)
{
    if (!dates)
        return false;
    const uint64_t modified = nanoseconds_of(status->st_mtim);
    const struct changed_file *file = find_changes(dates, status);
    if (by_name && S_ISREG(status->st_mode))
        check_order(dates, file, modified);
    if (!file && modified <= dates->start)
        raise_floor(dates, modified);
    if (!file)
        return false;
    if (by_name && !file->is_new)
        use_real_time(dates);
    status->st_ctim = timespec_of(dates->floor + file->changed);
    if (file->modified != 0) {
        const struct shown_date shown = {dates->floor + file->modified, file->modified,
                                         status->st_mtim};
        g_hash_table_add(dates->shown, g_memdup2(&shown, sizeof shown));
        status->st_mtim = timespec_of(shown.date);
    }
    return true;
}
