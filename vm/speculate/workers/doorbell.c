#include "vm/speculate/workers/doorbell.h"

#include "vm/speculate/clock.h"

#include <emmintrin.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A turn of the loop that takes this long was another process's. */
#define LOST_TURN MILLISECONDS(1)
#define CROWDED_FOR MILLISECONDS(20)

bool doorbell_wait(struct doorbell *bell, uint32_t old, struct spinner *spinner,
                   uint64_t timeout_nanoseconds)
{
    const uint64_t start = host_nanoseconds();
    for (uint64_t now = start; bell->rings == old;) {
        if (now - start >= timeout_nanoseconds)
            return false;
        if (spinner && now - start < spinner->nanoseconds && now >= spinner->resumes_at) {
            const uint64_t before = now;
            _mm_pause();
            now = host_nanoseconds();
            spinner->resumes_at = now - before > LOST_TURN ? now + CROWDED_FOR : 0;
            continue;
        }
        const uint64_t left = timeout_nanoseconds - (now - start);
        const struct timespec timeout = {(time_t)(left / SECONDS(1)), (long)(left % SECONDS(1))};
        bell->sleepers++;
        syscall(SYS_futex, &bell->rings, FUTEX_WAIT, old, &timeout);
        bell->sleepers--;
        now = host_nanoseconds();
    }
    return true;
}

void doorbell_ring(struct doorbell *bell, int sleepers)
{
    bell->rings++;
    if (bell->sleepers > 0)
        syscall(SYS_futex, &bell->rings, FUTEX_WAKE, sleepers);
}
