#include "vm/speculate/commit/proxy.h"

void proxy_open(struct proxy *proxy, struct main_run *run, bool spins)
{
    *proxy = (struct proxy){
        run, local_pool_create(1, run->state->memory, run->options->engine, spins), NULL, 0};
}

void proxy_close(struct proxy *proxy)
{
    POOL(proxy->pool, destroy);
}

struct segment_job *proxy_begin(struct proxy *proxy)
{
    if (proxy->slot)
        POOL(proxy->pool, release, proxy->slot, false);
    proxy->slot = POOL(proxy->pool, claim);
    if (!proxy->slot)
        return NULL;
    struct segment_job *job = job_begin(proxy->slot->job, &proxy->run->state->registers);
    proxy->slot->job->generation = proxy->run->freezer.generation + proxy->resets;
    return job;
}

struct segment_job *proxy_begin_like_engine(struct proxy *proxy, struct run_limits limits)
{
    struct segment_job *job = proxy_begin(proxy);
    if (!job)
        return NULL;
    job->extent = extent_of(limits.arrivals, limits.budget);
    job->extent.exact = limits.exact;
    job->keeps_flags = job->reports_branches = true;
    handover_export(proxy->run->engine, &job->stops);
    return job;
}

void proxy_submit(struct proxy *proxy)
{
    POOL(proxy->pool, submit, proxy->slot, ANY_WORKER);
}

struct proxied proxy_finish(struct proxy *proxy, uint64_t patience_nanoseconds)
{
    struct main_run *run = proxy->run;
    struct slot *slot = proxy->slot;
    if (!POOL(proxy->pool, await, slot, patience_nanoseconds) || slot->result->finished_at == 0) {
        POOL(proxy->pool, release, g_steal_pointer(&proxy->slot), false);
        return (struct proxied){0};
    }
    /* The main engine reports a branch when it first decodes it. */
    const struct segment_job *job = &slot->job->segment;
    for (uint32_t i = 0; i < MIN(job->branch_count, MAX_NEW_BRANCHES); i++)
        code_block(engine_code(run->engine), job->branches[i]);

    const struct entry *entry = slot_entry(slot);
    if (!entry || main_run_check(run, entry) != VERDICT_VALID || !main_run_commit(run, entry))
        return (struct proxied){.result = slot->result};
    const struct stop stop = {.reason = slot->result->reason,
                              .address = entry->header.end_rip,
                              .instructions = entry->header.instructions,
                              .arrivals = entry->header.arrivals};
    if (stop.reason == STOP_PROBE)
        engine_remove_probe(run->engine, stop.address);
    return (struct proxied){slot->result, entry, stop};
}
