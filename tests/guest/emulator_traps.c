/* Ways in which other emulators have failed ordinary programs.
 * flags: -D_GNU_SOURCE
 * status: 139 */
#include "guest.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (1L << 16)
#define ALIGNMENT_CHECK (1UL << 18)

static char *map_pages(void)
{
    return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void memory_comes_back_clean(void)
{
    char *heap = sbrk(SIZE);
    memset(heap, 1, SIZE);
    sbrk(-SIZE);
    REQUIRE(sbrk(SIZE) == heap && heap[SIZE - 1] == 0);
    char *pages = memset(map_pages(), 1, SIZE);
    REQUIRE(madvise(pages, SIZE, MADV_DONTNEED) == 0 && pages[100] == 0);
    memset(pages, 1, SIZE);
    REQUIRE(munmap(pages, SIZE) == 0 && map_pages() == pages && pages[100] == 0);
}

int main(void)
{
    char path[4096] = {0};
    uint16_t control = 0;
    __asm__("fnstcw %0" : "=m"(control));
    memory_comes_back_clean();
    /* Java takes a processor whose AC flag sticks for an 80386. */
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() ^ ALIGNMENT_CHECK);
    const uint64_t flags = __builtin_ia32_readeflags_u64();
    __builtin_ia32_writeeflags_u64(flags ^ ALIGNMENT_CHECK);
    REQUIRE(flags & ALIGNMENT_CHECK);
    REQUIRE(syscall(SYS_statx, AT_FDCWD, NULL, 0, 0, NULL) == -1 && errno == EFAULT);
    REQUIRE(syscall(SYS_statx, AT_FDCWD, "/", 0, 0, NULL) == -1 && errno == EFAULT);
    REQUIRE(readlink("/proc/self/exe", path, sizeof path - 1) > 0);
    const char *(*version)(void) = dlsym(dlopen("libz.so.1", RTLD_NOW), "zlibVersion");
    printf("%#x %s %s\n", control, strrchr(path, '/'), version());
    REQUIRE(fflush(stdout) == 0);
    return raise(SIGSEGV);
}
