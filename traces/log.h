/* traces/log.h - what a recording holds, in order: the answers that a run got from the host, or in
 * the same form what its kernel did. */
#ifndef ASCVM_TRACES_LOG_H
#define ASCVM_TRACES_LOG_H

#include "traces/container.h"

/* What was asked. A replay must ask the same. */
struct question_to_host {
    uint64_t instruction;
    uint64_t call;
    uint64_t digest; /* of the bytes that were sent, if any */
};

struct log_writer;

/* Takes over the container. */
struct log_writer *log_writer_create(struct container_writer *container);
void log_put(struct log_writer *log, struct question_to_host question, int64_t result,
             const void *bytes, size_t size);
/* `symbols` is an array of tables. Frees the writer. */
bool log_writer_finish(struct log_writer *log, const json_t *symbols, const json_t *summary,
                       GError **error);

void log_writer_abandon(struct log_writer *log);

struct log_reader;

/* Checks every chunk first, so that a damaged recording prints nothing. The container is borrowed.
 */
struct log_reader *log_reader_create(const struct container *container, GError **error);
void log_reader_destroy(struct log_reader *log);

struct answer_from_host {
    struct question_to_host question;
    int64_t result;
    uint32_t size;
    /* If not 0, the bytes are among those that recur, and have this number. They follow only the
     * first answer with that number. */
    uint32_t recurring;
};

/* False at the end of the recording. The answer's bytes must be taken before the next one. */
bool log_next(struct log_reader *log, struct answer_from_host *answer);
/* The one that `log_next` will give, or NULL. */
const struct answer_from_host *log_peek(struct log_reader *log);
/* `bytes` has room for the answer's. */
bool log_take_bytes(struct log_reader *log, const struct answer_from_host *answer, void *bytes);

/* Writes all that the recording holds. */
void log_copy(struct log_writer *log, const struct container *recording);

#endif
