/* A discrete Fourier transform whose loop counts in floating point and calls libm. */
#include "../kernels/kernel.h"

#include <math.h>

enum { SAMPLES = 256 };

int main(int argc, char **argv)
{
    long count = start(argc, argv, 500);
    double *signal = random_matrix(1, SAMPLES);
    double *power = allocate(count, sizeof *power);
    double *next = power;
    double frequency = 0;

    while (frequency < (double)count / 4) {
        double real = 0;
        double imaginary = 0;
        for (int t = 0; t < SAMPLES; t++) {
            real += signal[t] * cos(frequency * t / 1000);
            imaginary -= signal[t] * sin(frequency * t / 1000);
        }
        *next++ = sqrt(real * real + imaginary * imaginary);
        frequency += 0.25;
    }
    print_checksum(power, count);
    free(signal);
    free(power);
    return 0;
}
