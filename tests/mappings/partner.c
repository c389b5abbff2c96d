/* Usage: partner FILE ROLE. One of two processes that share the first page of a file of zeros. */
#include "../guest/guest.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { INCREMENTS = 200000, EXCHANGES = 10 };

static struct page {
    atomic_uint present, finished, counter, turn;
    uint8_t code[6];
} * page;

static atomic_bool done;

static void meet(atomic_uint *count)
{
    ++*count;
    while (*count < 2)
        ;
}

static void count(void)
{
    meet(&page->present);
    for (int i = 0; i < INCREMENTS; i++)
        page->counter++;
    meet(&page->finished);
    REQUIRE(page->counter == 2 * INCREMENTS);
}

/* Each sleeps until its turn, and then changes code that the other runs. */
static void *take_turns(void *unused)
{
    static const uint8_t return_zero[] = {0xb8, 0, 0, 0, 0, 0xc3};
    const unsigned first = page->present++;
    for (unsigned own = first; own < 2 * EXCHANGES; own += 2) {
        for (unsigned seen = 0; (seen = page->turn) != own;)
            syscall(SYS_futex, &page->turn, FUTEX_WAIT, seen, NULL);
        if (own == 0)
            memcpy(page->code, return_zero, sizeof return_zero);
        (void)getppid();
        REQUIRE(((unsigned (*)(void))page->code)() == own);
        page->code[1]++;
        REQUIRE(((unsigned (*)(void))page->code)() == own + 1);
        page->turn++;
        syscall(SYS_futex, &page->turn, FUTEX_WAKE, 1);
    }
    done = 1;
    return unused;
}

int main(int argument_count, char **arguments)
{
    pthread_t thread;
    REQUIRE(argument_count == 3);
    page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_SHARED,
                open(arguments[1], O_RDWR), 0);
    if (strcmp(arguments[2], "count") == 0) {
        count();
    } else if (strcmp(arguments[2], "alone") == 0) {
        take_turns(NULL);
    } else {
        REQUIRE(pthread_create(&thread, NULL, take_turns, NULL) == 0);
        while (strcmp(arguments[2], "spinning") == 0 && !done)
            ;
        REQUIRE(pthread_join(thread, NULL) == 0);
    }
}
