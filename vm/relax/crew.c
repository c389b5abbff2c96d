#include "vm/relax/crew.h"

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

static _Noreturn void lane_main(struct crew *crew, unsigned index, pid_t parent)
{
    static const int placing[] = {SYS_getcpu, SYS_sched_getaffinity, SYS_sched_setaffinity};
    struct lane lane = {crew, &crew->desks[index], {.memory = crew->memory}, NULL, NULL, -1};
    if (!sandbox_bind_to(parent, SIG_IGN))
        _exit(EXIT_FAILURE);
    /* A reader of the guest's pipes would notice if they stayed open. */
    crew->memory->file = dup2(crew->memory->file, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    lane.engine = engine_create(&lane.state, crew->config, NULL);
    if (lane.engine)
        lane.pages = pages_create(crew->ledger, index, crew->memory, lane.engine,
                                  index > 0 && crew->model == MODEL_OUT_OF_ORDER);
    if (!lane.pages || !sandbox_enter(placing, G_N_ELEMENTS(placing)))
        _exit(EXIT_FAILURE);
    if (index > 0)
        lane_follow(&lane);
    for (;; doorbell_ring(&crew->finished, LANES)) {
        lane_await(&crew->started, crew->finished.rings, false);
        relaxed_rounds_run(&lane);
    }
}

void crew_destroy(struct crew *crew)
{
    for (size_t i = 0; i < LANES; i++)
        if (crew->pids[i] > 0)
            kill(crew->pids[i], SIGKILL);
    for (size_t i = 0; i < LANES; i++)
        if (crew->pids[i] > 0)
            TEMP_FAILURE_RETRY(waitpid(crew->pids[i], NULL, 0));
    if (crew->ledger)
        ledger_destroy(crew->ledger);
    munmap(crew, sizeof *crew);
}

struct crew *crew_create(struct memory *memory, struct engine_config config,
                         enum relaxed_model model, bool spins, GError **error)
{
    const pid_t parent = getpid();
    struct crew *crew = host_reserve(0, sizeof *crew, PROT_READ | PROT_WRITE, MAP_SHARED);
    config.skip_warm_up = true;
    if (crew)
        *crew = (struct crew){.memory = memory,
                              .ledger = ledger_create(),
                              .config = config,
                              .model = model,
                              .spins = spins};
    bool started = crew && crew->ledger;
    for (unsigned i = 0; i < LANES && started; i++) {
        const pid_t pid = fork();
        if (pid == 0)
            lane_main(crew, i, parent);
        crew->pids[i] = pid;
        started = pid > 0;
    }
    if (started)
        return crew;
    fail(error, STATUS_FAILED, "--relax cannot start its processes: %s; run without it",
         g_strerror(errno));
    if (crew)
        crew_destroy(crew);
    return NULL;
}

static bool has_lost_lane(struct crew *crew)
{
    for (size_t i = 0; i < LANES; i++) {
        if (waitpid(crew->pids[i], NULL, WNOHANG) != 0) {
            crew->pids[i] = 0;
            return true;
        }
    }
    return false;
}

bool crew_run(struct crew *crew, const struct relaxed_plan *plan, const struct stretch *stretch,
              struct stretch_result *result, GError **error)
{
    const enum stretch_end last = crew->result.end;
    /* Owned pages fit one way of splitting one loop, and the guest's mappings as they were. */
    crew->resets = crew->plan.head != plan->head || crew->epoch != memory_epoch(crew->memory) ||
                   (last != STRETCH_COMMITTED && last != STRETCH_LACKED_SNAPSHOT) ||
                   (crew->stretch.visits > 0 && (crew->stretch.iterations != stretch->iterations ||
                                                 crew->stretch.parts != stretch->parts));
    crew->epoch = memory_epoch(crew->memory);
    crew->plan = *plan;
    crew->stretch = *stretch;
    doorbell_ring(&crew->started, LANES);
    while (!doorbell_wait(&crew->finished, crew->started.rings - 1, NULL, HEALTH_INTERVAL))
        if (has_lost_lane(crew))
            return fail(error, STATUS_FAILED,
                        "a process of --relax was killed, or ran out of memory; the run cannot go "
                        "on as it would have, so run it again");
    *result = crew->result;
    return true;
}
