/* Everything that would differ from run to run on a real machine.
 * virtual */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv, char **environment)
{
    struct utsname names;
    struct stat output;
    struct stat file;
    uint64_t random[2];
    int device = open("/dev/urandom", O_RDONLY);

    REQUIRE(device == 3 && read(device, random, sizeof *random) == sizeof *random);
    __asm__ volatile("rdrand %0" : "=r"(random[1]) : : "cc");
    REQUIRE(uname(&names) == 0 && fstat(STDOUT_FILENO, &output) == 0);
    REQUIRE(getpid() == 1000 && sysconf(_SC_NPROCESSORS_ONLN) == 1 &&
            getauxval(AT_SYSINFO_EHDR) == 0);
    REQUIRE(syscall(999) == -1 && errno == ENOSYS);
    REQUIRE(open("/proc/self/mem", O_RDWR) == -1 &&
            open("/proc/thread-self/../../mem", O_RDWR) == -1);
    REQUIRE(stat("/proc", &file) == 0 && file.st_nlink == 1 && access("/proc/1", F_OK) == -1);
    /* Most file systems would use the first inode again. */
    for (ino_t round = 0, last = 0; round < 4; round++, last = file.st_ino)
        REQUIRE((round < 2 ? close(creat("new", 0600)) : mkdir("new", 0700)) == 0 &&
                stat("new", &file) == 0 && file.st_ino > last && remove("new") == 0);
    time_t before = time(NULL);
    REQUIRE(sleep(1000) == 0 && time(NULL) == before + 1000);
    printf("%d %p %s %ld %ld %ld\n", argc, (void *)argv, names.nodename, (long)before,
           (long)output.st_mtime, (long)output.st_ino);
    print_digest(random, sizeof random);
    print_digest((const void *)getauxval(AT_RANDOM), 16);
    while (*environment)
        puts(*environment++);
}
