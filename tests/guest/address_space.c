/* brk and the mmap family.
 * flags: -D_GNU_SOURCE */
#include "guest.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, READ_WRITE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static void check_heap(void)
{
    char *start = sbrk(0);
    char *page = start + PAGE - (uintptr_t)start % PAGE;
    REQUIRE(brk(page + PAGE) == 0);
    page[5] = 1;
    REQUIRE(brk(start) == 0 && brk(page + PAGE) == 0 && page[5] == 0);
}

static void check_files(void)
{
    FILE *file = tmpfile();
    REQUIRE(file && fputs("hello", file) >= 0 && fflush(file) == 0);
    char *shared = mmap(NULL, 5, READ_WRITE, MAP_SHARED, fileno(file), 0);
    char *private = mmap(NULL, 5, READ_WRITE, MAP_PRIVATE, fileno(file), 0);
    char text[6] = "";
    private[1] = 'a';
    shared[0] = 'j';
    REQUIRE(pread(fileno(file), text, 5, 0) == 5 && pwrite(fileno(file), "y", 1, 4) == 1);
    char *blank = mmap(NULL, 2UL * PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    blank[PAGE] = 1;
    REQUIRE(madvise(blank, 2UL * PAGE, MADV_DONTNEED) == 0 && blank[PAGE] == 1);
    REQUIRE(madvise(blank, PAGE, MADV_WIPEONFORK) == -1 && errno == EINVAL);
    printf("%s %s %s\n", text, shared, private);
    REQUIRE(munmap(shared, 5) == 0 && fclose(file) == 0);
}

int main(void)
{
    check_heap();
    check_files();
    char *area = mmap(NULL, 4UL * PAGE, READ_WRITE, ANONYMOUS, -1, 0);
    memset(area, 7, 4UL * PAGE);
    REQUIRE(munmap(area + PAGE, PAGE) == 0);
    REQUIRE(mprotect(area, 2UL * PAGE, READ_WRITE) == -1 && errno == ENOMEM);
    REQUIRE(write(STDOUT_FILENO, area + PAGE, 1) == -1 && errno == EFAULT);
    REQUIRE(mmap(area, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED &&
            errno == EEXIST);
    REQUIRE(mmap(area + PAGE, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == area + PAGE &&
            area[PAGE] == 0);
    REQUIRE(madvise(area + 2L * PAGE, PAGE, MADV_DONTNEED) == 0 && area[2L * PAGE] == 0 &&
            area[3L * PAGE] == 7);
    REQUIRE(mremap(area, PAGE, 64UL * PAGE, 0) == MAP_FAILED && errno == ENOMEM);
    char *moved = mremap(area, PAGE, 64UL * PAGE, MREMAP_MAYMOVE);
    REQUIRE(moved != area && moved[9] == 7 && moved[63L * PAGE] == 0);
    REQUIRE(mmap(NULL, 0, READ_WRITE, ANONYMOUS, -1, 0) == MAP_FAILED && errno == EINVAL);
    REQUIRE(mmap(NULL, SIZE_MAX, READ_WRITE, ANONYMOUS, -1, 0) == MAP_FAILED && errno == ENOMEM);
    REQUIRE(munmap(area + 1, PAGE) == -1 && errno == EINVAL);
}
