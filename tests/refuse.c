/* tests/refuse.c - refuse CALL ERRNO COMMAND...: runs the command as on a host where that system
 * call fails. A limit on processes would not bind root, so that is imitated too. */
#include <seccomp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 4)
        return EXIT_FAILURE;
    const uint32_t refusal = SCMP_ACT_ERRNO((uint32_t)strtoul(argv[2], NULL, 10));
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (strcmp(argv[1], "seccomp") == 0)
        seccomp_rule_add(filter, refusal, SCMP_SYS(prctl), 1, SCMP_A0(SCMP_CMP_EQ, PR_SET_SECCOMP));
    if (seccomp_rule_add(filter, refusal, seccomp_syscall_resolve_name(argv[1]), 0) == 0 &&
        seccomp_load(filter) == 0)
        execv(argv[3], argv + 3);
    return EXIT_FAILURE;
}
