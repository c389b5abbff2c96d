/* Usage: crowded PAIRS CHILDREN. Makes pairs of unlike mappings, as many as asked or allowed. Then
 * it keeps that many children alive at once, and updates scattered words of a table. */
#include "../guest/guest.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, TABLE_WORDS = 1 << 27, UPDATES = 12000 };

static long make_pairs(long most)
{
    char *area = mmap(NULL, (size_t)most * 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long made = 0;
    while (made < most && mprotect(area + made * 2 * PAGE, PAGE, PROT_READ | PROT_WRITE) == 0)
        made++;
    return made;
}

static void keep_children(long count)
{
    int ready[2];
    int release[2];
    char byte = 0;
    REQUIRE(pipe(ready) == 0 && pipe(release) == 0);
    for (long i = 0; i < count; i++) {
        const pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0) {
            close(release[1]);
            _exit(write(ready[1], &byte, 1) != 1 || read(release[0], &byte, 1) != 0);
        }
    }
    for (long i = 0; i < count; i++)
        REQUIRE(read(ready[0], &byte, 1) == 1);
    close(release[1]);
    for (int status = 0; wait(&status) > 0;)
        REQUIRE(status == 0);
}

int main(int count, char **arguments)
{
    REQUIRE(count == 3);
    uint64_t *table = mmap(NULL, TABLE_WORDS * sizeof *table, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t sum = 0;
    printf("pairs: ");
    printf("%ld\n", make_pairs(strtol(arguments[1], NULL, 0)));
    keep_children(strtol(arguments[2], NULL, 0));
    for (uint64_t i = 0; i < UPDATES; i++) {
        const uint64_t value = churn(i);
        table[value % TABLE_WORDS] = value;
        sum += value;
    }
    printf("%llx\n", (unsigned long long)sum);
}
