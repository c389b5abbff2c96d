/* Runs a page of code, then fills it with bytes that look like a debugger's breakpoints. The
 * argument says how: by a store, by mapping over it, or by unmapping it first. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, RET = 0xc3, INT3 = 0xcc };

static unsigned char *code;

static void call(void)
{
    ((void (*)(void))code)();
}

int main(int argc, char **argv)
{
    unsigned char data[PAGE];
    const int file = memfd_create("data", 0);
    memset(data, INT3, PAGE);
    if (argc != 2 || write(file, data, PAGE) != PAGE)
        return 2;
    const int stores = strcmp(argv[1], "store") == 0;
    code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *code = RET;
    mprotect(code, PAGE, PROT_READ | PROT_EXEC | (stores ? PROT_WRITE : 0));
    call();
    if (strcmp(argv[1], "unmap") == 0)
        munmap(code, PAGE);
    if (stores)
        memcpy(code, data, PAGE);
    else if (mmap(code, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) != code)
        return 2;
    return memcmp(code, data, PAGE) != 0;
}
