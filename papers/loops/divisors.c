/* Counts down through global variables, and calls its work through a pointer. */
#include "../kernels/kernel.h"

static unsigned current;
static unsigned abundant;
static unsigned perfect;

static unsigned divisor_sum(unsigned number)
{
    unsigned sum = 1;
    for (unsigned divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            sum += divisor + (divisor * divisor == number ? 0 : number / divisor);
    return sum;
}

static unsigned (*volatile measure)(unsigned) = divisor_sum;

int main(int argc, char **argv)
{
    current = (unsigned)start(argc, argv, 50000) + 1;
    do {
        unsigned sum = measure(current);
        abundant += sum > current;
        if (sum == current)
            perfect++;
    } while (--current > 1);
    printf("%u abundant, %u perfect\n", abundant, perfect);
    return 0;
}
