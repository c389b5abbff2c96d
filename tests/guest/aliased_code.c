/* Code that is changed from elsewhere than where it runs: through a second mapping, through its
 * file, and by a child.
 * flags: -D_GNU_SOURCE
 * expect: hits */
#include "guest.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, CALLS = 5000, READ_WRITE = PROT_READ | PROT_WRITE };

static uint8_t *map(int file, int protection, int sharing)
{
    uint8_t *bytes = mmap(NULL, PAGE, protection, sharing, file, PAGE);
    REQUIRE(bytes != MAP_FAILED);
    return bytes;
}

/* Often enough for any engine to translate it. */
static void require_answer(const uint8_t *code, int answer)
{
    barrier();
    for (int i = 0; i < CALLS; i++)
        REQUIRE(((int (*)(void))code)() == answer);
}

int main(void)
{
    static const uint8_t return_one[] = {0xb8, 1, 0, 0, 0, 0xc3};
    const int file = memfd_create("code", 0);
    REQUIRE(ftruncate(file, 2L * PAGE) == 0);
    uint8_t *writable = (uint8_t *)mmap(NULL, 2UL * PAGE, READ_WRITE, MAP_SHARED, file, 0) + PAGE;
    const uint8_t *shared = map(file, PROT_READ | PROT_EXEC, MAP_SHARED);
    const uint8_t *private = map(file, PROT_READ | PROT_EXEC, MAP_PRIVATE);
    uint64_t sum = 0;

    memcpy(writable, return_one, sizeof return_one);
    for (uint8_t round = 1; round <= 6; round++) {
        writable[1] = round;
        require_answer(shared, round);
        require_answer(private, round);
        for (uint64_t i = 0; i < ITERATIONS / 6; i++)
            sum += churn(i + round);
    }

    REQUIRE(pwrite(file, &(uint8_t){20}, 1, PAGE + 1) == 1);
    require_answer(shared, 20);
    require_answer(private, 20);

    uint8_t *late = map(file, PROT_READ, MAP_SHARED);
    require_answer(shared, 20);
    REQUIRE(mprotect(late, PAGE, READ_WRITE | PROT_EXEC) == 0);
    late[1] = 21;
    require_answer(late, 21);
    require_answer(shared, 21);

    if (fork() == 0) {
        require_answer(shared, 21);
        writable[1] = 22;
        require_answer(shared, 22);
        _exit(0);
    }
    int status = 0;
    REQUIRE(wait(&status) > 0 && status == 0);
    require_answer(shared, 22);

    REQUIRE(munmap((void *)shared, PAGE) == 0);
    require_answer(private, 22);
    late[1] = 23;
    require_answer(private, 23);
    printf("%llx\n", (unsigned long long)sum);
}
