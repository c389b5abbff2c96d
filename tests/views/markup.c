/* Has markup and escape sequences in its output, and gets them in its symbol from views.sh. */
#include <stdio.h>

static unsigned long __attribute__((noinline)) squares(void)
{
    unsigned long total = 0;
    for (unsigned long i = 0; i < 400000; i++)
        total += i * i % 1000; /* </script><img src=x> */
    return total;
}

int main(void)
{
    printf("</script><b>%lu</b>\033[31m\033]0;title\007\xff\n", squares());
    return 3;
}
