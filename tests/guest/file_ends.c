/* Mappings that reach past the end of a file, which then grows and shrinks. SIGBUS is caught, and
 * the access is made again.
 * flags: -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 4, READ_WRITE = PROT_READ | PROT_WRITE };

static int file;
static volatile char *volatile expected;
static volatile sig_atomic_t faults;

static void grow_file(int signal, siginfo_t *info, void *context)
{
    (void)context;
    REQUIRE(signal == SIGBUS && info->si_code == BUS_ADRERR && info->si_addr == expected);
    REQUIRE(pwrite(file, "g", 1, 3L * PAGE) == 1);
    faults++;
}

/* Long enough for any engine to translate it, and with a sum that a repeated step would spoil. */
static void read_across_end(volatile char *bytes)
{
    long sum = 0;
    const int before = faults;
    expected = bytes + 3L * PAGE;
    for (long i = 0; i < 100000; i++)
        sum += i + bytes[i == 90000 ? 3 * PAGE : 0];
    printf("%ld after %d\n", sum, faults - before);
}

static void check(int descriptor, int sharing)
{
    int ends[2];
    REQUIRE(ftruncate(file, 1) == 0 && pipe(ends) == 0);
    volatile char *bytes = mmap(NULL, (size_t)PAGES * PAGE, READ_WRITE, sharing, descriptor, 0);
    REQUIRE(bytes[0] == 'a' && pwrite(file, "bc", 2, PAGE - 1) == 2);
    printf("%c%c\n", bytes[PAGE - 1], bytes[PAGE]);
    REQUIRE(write(ends[1], (char *)bytes + 2L * PAGE, 1) == -1 && errno == EFAULT);
    REQUIRE(pipe((int *)(bytes + 2L * PAGE)) == -1 && errno == EFAULT);
    read_across_end(bytes);
    read_across_end(bytes);
    REQUIRE(ftruncate(file, PAGE) == 0);
    read_across_end(bytes);

    char kept = 0;
    REQUIRE(ftruncate(file, PAGE) == 0);
    bytes[3L * PAGE] += 1;
    REQUIRE(pread(file, &kept, 1, 3L * PAGE) == 1);
    printf("%c in memory, %c in the file, after %d\n", bytes[3L * PAGE], kept, faults);
    REQUIRE(munmap((void *)bytes, (size_t)PAGES * PAGE) == 0);
}

int main(void)
{
    file = open("ends.data", O_RDWR | O_CREAT | O_TRUNC, 0600);
    const int reader = open("ends.data", O_RDONLY);
    REQUIRE(write(file, "a", 1) == 1 && unlink("ends.data") == 0);
    handle(SIGBUS, grow_file, 0);
    check(file, MAP_SHARED);
    check(file, MAP_PRIVATE);
    check(reader, MAP_PRIVATE);
}
