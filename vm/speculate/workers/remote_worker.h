/* vm/speculate/workers/remote_worker.h - does the jobs of runs on other machines.
 *
 * This process only talks to the server and keeps a mirror of the run's memory. Guest code runs in
 * the processes of a local pool: under seccomp, with no descriptor but the mirror's.
 */
#ifndef ASCVM_VM_SPECULATE_WORKERS_REMOTE_WORKER_H
#define ASCVM_VM_SPECULATE_WORKERS_REMOTE_WORKER_H

#include "cache/remote/job_queue.h"

struct remote_worker;

/* The job queue and the name must outlast it. */
struct remote_worker *remote_worker_create(struct job_queue *queue, const char *name,
                                           unsigned width);
void remote_worker_destroy(struct remote_worker *worker);

/* Waits a little for jobs, and does them. False if this machine cannot. */
bool remote_worker_serve(struct remote_worker *worker, GError **error);

#endif
