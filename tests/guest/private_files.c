/* Private mappings of files and of the program itself, as they are moved, grown, discarded and
 * inherited. The program also asks for a large alignment.
 * flags: -D_GNU_SOURCE -Wl,-z,max-page-size=0x800000 -Wl,-z,noseparate-code -Wl,-z,norelro */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 8, READ_WRITE = PROT_READ | PROT_WRITE, ALIGNMENT = 0x800000 };

extern const char image_start[] __asm__("__ehdr_start");
static _Alignas(PAGE) char initialized[PAGE] = "first";

static void print_pages(const char *bytes, long count)
{
    barrier();
    for (long page = 0; page < count; page++)
        putchar(bytes[page * PAGE]);
    putchar('\n');
    (void)fflush(stdout);
}

static void check(int mode)
{
    const int file = open("private.data", mode);
    char *bytes = mmap(NULL, 4UL * PAGE, READ_WRITE, MAP_PRIVATE, file, PAGE);
    REQUIRE(bytes != MAP_FAILED && close(file) == 0);
    bytes[0] = bytes[PAGE] = '!';
    REQUIRE(mremap(bytes, 4UL * PAGE, 2UL * PAGE, 0) == bytes);
    REQUIRE(mremap(bytes, 2UL * PAGE, 3UL * PAGE, 0) == bytes);
    print_pages(bytes, 3);

    char *place = mmap(NULL, 6UL * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mremap(bytes, 3UL * PAGE, 6UL * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
    place[4L * PAGE] = '?';
    print_pages(place, 6);
    REQUIRE(madvise(place, PAGE, MADV_FREE) == -1 && errno == EINVAL);
    REQUIRE(madvise(place + 5L * PAGE, PAGE, MADV_DONTFORK) == 0);
    if (fork() == 0) {
        place[2L * PAGE] = '#';
        REQUIRE(madvise(place + PAGE, PAGE, MADV_DONTNEED) == 0);
        print_pages(place, 5);
        _exit(msync(place + 5L * PAGE, PAGE, MS_ASYNC) == 0);
    }
    int status = 0;
    REQUIRE(wait(&status) > 0 && status == 0);
    print_pages(place, 6);
    REQUIRE(mprotect(place, PAGE, PROT_READ) == 0 &&
            madvise(place, 6UL * PAGE, MADV_DONTNEED) == 0);
    print_pages(place, 6);
    REQUIRE(munmap(place, 6UL * PAGE) == 0);
}

/* Pages that the program has not written show what is written to the file later. */
static void check_later_writer(void)
{
    const int reader = open("private.data", O_RDONLY);
    char *early = mmap(NULL, 3UL * PAGE, READ_WRITE, MAP_PRIVATE, reader, 0);
    early[PAGE] = '!';
    const int writer = open("private.data", O_WRONLY);
    const char *late = mmap(NULL, 3UL * PAGE, PROT_READ, MAP_PRIVATE, reader, 0);
    for (long page = 0; page < 3; page++)
        REQUIRE(pwrite(writer, "w", 1, page * PAGE) == 1);
    print_pages(early, 3);
    print_pages(late, 3);
    REQUIRE(close(writer) == 0);

    const char *replaced = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reader, 0);
    if (fork() == 0)
        _exit(write(open("private.data", O_WRONLY | O_TRUNC), "t", 1) != 1);
    REQUIRE(wait(NULL) > 0);
    print_pages(replaced, 1);
}

int main(void)
{
    const int file = open("private.data", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (long page = 0; page < PAGES; page++)
        REQUIRE(pwrite(file, &(char){(char)('a' + page)}, 1, page * PAGE) == 1);
    REQUIRE(close(file) == 0);
    check(O_RDONLY);
    check(O_RDWR);
    check_later_writer();
    REQUIRE(unlink("private.data") == 0);

    initialized[0] = '!';
    REQUIRE(madvise(initialized, PAGE, MADV_DONTNEED) == 0);
    print_pages(initialized, 1);
    const char *volatile start = image_start;
    REQUIRE((uintptr_t)start % ALIGNMENT == 0);
}
