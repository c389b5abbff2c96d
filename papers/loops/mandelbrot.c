/* Fills an image with escape times, in a nest whose inner loop has a data-dependent length. */
#include "../kernels/kernel.h"

enum { MAX_STEPS = 400 };

static int escape_time(double real, double imaginary)
{
    double x = 0;
    double y = 0;
    int steps = 0;
    while (steps < MAX_STEPS && x * x + y * y <= 4) {
        double next = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next;
        steps++;
    }
    return steps;
}

int main(int argc, char **argv)
{
    int side = (int)start(argc, argv, 200);
    unsigned char *image = allocate((long)side * side, 1);
    unsigned long checksum = 0;

    for (int row = 0; row < side; row++)
        for (int column = 0; column < side; column++)
            image[row * side + column] =
                (unsigned char)escape_time(3.0 * column / side - 2, 2.4 * row / side - 1.2);
    for (int i = 0; i < side * side; i++)
        checksum = checksum * 31 + image[i];
    printf("checksum %lu\n", checksum);
    free(image);
    return 0;
}
