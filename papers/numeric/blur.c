/* A wide stencil: repeated convolution of an image with a 15 by 15 filter. */
#include "../kernels/kernel.h"

int main(int argc, char **argv)
{
    long n = start(argc, argv, 60);
    const long width = 15;
    double *from = random_matrix(n + width, n + width);
    double *to = random_matrix(n + width, n + width);
    double *filter = random_matrix(width, width);

    for (int sweep = 0; sweep < 8; sweep++) {
        for (long i = 0; i < n; i++) {
            for (long j = 0; j < n; j++) {
                double sum = 0;
                for (long u = 0; u < width; u++)
                    for (long v = 0; v < width; v++)
                        sum += filter[u * width + v] * from[(i + u) * (n + width) + j + v];
                to[(i + width / 2) * (n + width) + j + width / 2] = sum / 112;
            }
        }
        double *swapped = from;
        from = to;
        to = swapped;
    }
    print_checksum(from, (n + width) * (n + width));
    free(from);
    free(to);
    free(filter);
    return 0;
}
