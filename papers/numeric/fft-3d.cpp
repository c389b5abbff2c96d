// Diffusion in a periodic cube, by a three-dimensional FFT there and back in each time step.
// SIZE is rounded up to a power of two.
#include "matrix.hpp"

#include <algorithm>
#include <complex>

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

static Signal roots_of_unity(std::size_t n, double sign)
{
    Signal roots(n / 2);
    for (std::size_t i = 0; i < roots.size(); i++)
        roots[i] =
            std::polar(1.0, sign * 2 * M_PI * static_cast<double>(i) / static_cast<double>(n));
    return roots;
}

// Cooley and Tukey's, in radix 2.
static void fft(Signal &x, const Signal &roots)
{
    const std::size_t n = x.size();
    for (std::size_t i = 1, j = 0; i < n; i++) {
        std::size_t bit = n / 2;
        for (; j & bit; bit /= 2)
            j ^= bit;
        j ^= bit;
        if (i < j)
            std::swap(x[i], x[j]);
    }
    for (std::size_t half = 1, step = n / 2; half < n; half *= 2, step /= 2)
        for (std::size_t first = 0; first < n; first += 2 * half)
            for (std::size_t k = 0; k < half; k++) {
                const Complex odd = roots[k * step] * x[first + half + k];
                x[first + half + k] = x[first + k] - odd;
                x[first + k] += odd;
            }
}

// Transforms every line along the axis whose stride is `along`.
static void fft_axis(Signal &cube, const Signal &roots, std::size_t outer, std::size_t inner,
                     std::size_t along)
{
    const std::size_t n = 2 * roots.size();
    Signal line(n);
#pragma omp parallel for firstprivate(line)
    for (std::size_t i = 0; i < n; i++)
        for (std::size_t j = 0; j < n; j++) {
            for (std::size_t k = 0; k < n; k++)
                line[k] = cube[i * outer + j * inner + k * along];
            fft(line, roots);
            for (std::size_t k = 0; k < n; k++)
                cube[i * outer + j * inner + k * along] = line[k];
        }
}

static void fft_3d(Signal &cube, const Signal &roots)
{
    const std::size_t n = 2 * roots.size();
    fft_axis(cube, roots, n * n, n, 1);
    fft_axis(cube, roots, n * n, 1, n);
    fft_axis(cube, roots, n, 1, n * n);
}

int main(int argc, char **argv)
{
    std::size_t n = 2;
    while (n < size_argument(argc, argv, 8))
        n *= 2;
    const Signal forward = roots_of_unity(n, -1);
    const Signal backward = roots_of_unity(n, 1);
    Matrix field = random_matrix(1, n * n * n, 1);
    Signal cube(field[0].begin(), field[0].end());
    Row damping(n);

    for (std::size_t i = 0; i < n; i++) {
        const auto wave = static_cast<double>(std::min(i, n - i));
        damping[i] = std::exp(-1e-4 * wave * wave) / static_cast<double>(n);
    }
    for (int step = 0; step < 60; step++) {
        fft_3d(cube, forward);
#pragma omp parallel for
        for (std::size_t i = 0; i < n; i++)
            for (std::size_t j = 0; j < n; j++)
                for (std::size_t k = 0; k < n; k++)
                    cube[(i * n + j) * n + k] *= damping[i] * damping[j] * damping[k];
        fft_3d(cube, backward);
    }
    for (std::size_t i = 0; i < cube.size(); i++)
        field[0][i] = cube[i].real();
    print_checksum(field);
}
