#include "vm/relax/team.h"

#include "state/failure.h"
#include "vm/relax/rounds.h"
#include "vm/speculate/clock.h"
#include "vm/speculate/workers/sandbox.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define HEALTH_INTERVAL MILLISECONDS(50)

static _Noreturn void lane_main(struct team *team, unsigned index, pid_t parent)
{
    static const int placing[] = {SYS_getcpu, SYS_sched_getaffinity, SYS_sched_setaffinity};
    struct lane lane = {team, &team->mailboxes[index], {.memory = team->memory}, NULL, NULL, -1};
    if (!sandbox_bind_to(parent, SIG_IGN))
        _exit(EXIT_FAILURE);
    /* A reader of the guest's pipes would notice if they stayed open. */
    team->memory->file = dup2(team->memory->file, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    /* A fork leaves a hole where the guest's memory was, and nothing else may settle there. */
    host_reserve((uintptr_t)memory_host(team->memory, GUEST_FLOOR), GUEST_LIMIT - GUEST_FLOOR,
                 PROT_NONE, MAP_PRIVATE);
    lane.engine = engine_create(&lane.state, team->config, NULL);
    if (lane.engine)
        lane.pages = pages_create(team->ledger, index, team->memory, lane.engine,
                                  index > 0 && team->model == MODEL_OUT_OF_ORDER);
    if (!lane.pages || !sandbox_enter(placing, G_N_ELEMENTS(placing)))
        _exit(EXIT_FAILURE);
    if (index > 0)
        lane_follow(&lane);
    for (;; doorbell_ring(&team->finished, LANES)) {
        lane_await(&team->started, team->finished.rings, false);
        relaxed_rounds_run(&lane);
    }
}

void team_destroy(struct team *team)
{
    for (size_t i = 0; i < LANES; i++)
        if (team->pids[i] > 0)
            kill(team->pids[i], SIGKILL);
    for (size_t i = 0; i < LANES; i++)
        if (team->pids[i] > 0)
            TEMP_FAILURE_RETRY(waitpid(team->pids[i], NULL, 0));
    if (team->ledger)
        ledger_destroy(team->ledger);
    munmap(team, sizeof *team);
}

struct team *team_create(struct memory *memory, struct engine_config config,
                         enum relaxed_model model, bool spins, GError **error)
{
    const pid_t parent = getpid();
    struct team *team = host_reserve(0, sizeof *team, PROT_READ | PROT_WRITE, MAP_SHARED);
    config.skip_warm_up = true;
    if (team)
        *team = (struct team){.memory = memory,
                              .ledger = ledger_create(),
                              .config = config,
                              .model = model,
                              .spins = spins};
    bool started = team && team->ledger;
    for (unsigned i = 0; i < LANES && started; i++) {
        const pid_t pid = fork();
        if (pid == 0)
            lane_main(team, i, parent);
        team->pids[i] = pid;
        started = pid > 0;
    }
    if (started)
        return team;
    fail(error, STATUS_FAILED, "--relax cannot start its processes: %s; run without it",
         g_strerror(errno));
    if (team)
        team_destroy(team);
    return NULL;
}

static bool has_lost_lane(struct team *team)
{
    for (size_t i = 0; i < LANES; i++) {
        if (waitpid(team->pids[i], NULL, WNOHANG) != 0) {
            team->pids[i] = 0;
            return true;
        }
    }
    return false;
}

bool team_run(struct team *team, const struct relaxed_plan *plan, const struct stretch *stretch,
              struct stretch_result *result, GError **error)
{
    const enum stretch_end last = team->result.end;
    /* Owned pages fit one way of splitting one loop, and the guest's mappings as they were. */
    team->resets = team->plan.head != plan->head || team->epoch != memory_epoch(team->memory) ||
                   (last != STRETCH_COMMITTED && last != STRETCH_LACKED_SNAPSHOT) ||
                   (team->stretch.visits > 0 && (team->stretch.iterations != stretch->iterations ||
                                                 team->stretch.parts != stretch->parts));
    team->epoch = memory_epoch(team->memory);
    team->plan = *plan;
    team->stretch = *stretch;
    doorbell_ring(&team->started, LANES);
    while (!doorbell_wait(&team->finished, team->started.rings - 1, NULL, HEALTH_INTERVAL))
        if (has_lost_lane(team))
            return fail(error, STATUS_FAILED,
                        "a process of --relax was killed, or ran out of memory; the run cannot go "
                        "on as it would have, so run it again");
    *result = team->result;
    return true;
}
