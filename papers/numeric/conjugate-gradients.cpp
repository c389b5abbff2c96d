// Conjugate gradients on a sparse matrix in compressed rows: a network of random springs.
#include "matrix.hpp"

#include <map>

struct SparseMatrix {
    std::vector<std::size_t> row_start{0};
    std::vector<unsigned> column;
    Row value;
};

// Each node is tied to a few of those that follow it, and weakly to the ground.
static SparseMatrix random_network(std::size_t n)
{
    std::mt19937 generator(1);
    std::uniform_real_distribution<double> stiffness(0.1, 1);
    std::vector<std::map<unsigned, double>> rows(n);
    for (unsigned i = 0; i < n; i++) {
        rows[i][i] += 1e-4;
        for (int spring = 0; spring < 6; spring++) {
            const auto j = static_cast<unsigned>((i + 1 + generator() % 200) % n);
            const double k = stiffness(generator);
            rows[i][i] += k;
            rows[j][j] += k;
            rows[i][j] -= k;
            rows[j][i] -= k;
        }
    }
    SparseMatrix matrix;
    for (const auto &row : rows) {
        for (const auto &[column, value] : row) {
            matrix.column.push_back(column);
            matrix.value.push_back(value);
        }
        matrix.row_start.push_back(matrix.column.size());
    }
    return matrix;
}

static void multiply(const SparseMatrix &a, const Row &x, Row &y)
{
#pragma omp parallel for
    for (std::size_t i = 0; i < y.size(); i++) {
        double sum = 0;
        for (std::size_t k = a.row_start[i]; k < a.row_start[i + 1]; k++)
            sum += a.value[k] * x[a.column[k]];
        y[i] = sum;
    }
}

static double dot(const Row &a, const Row &b)
{
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (std::size_t i = 0; i < a.size(); i++)
        sum += a[i] * b[i];
    return sum;
}

static Row solve(const SparseMatrix &a, const Row &b)
{
    const std::size_t n = b.size();
    Row x(n);
    Row product(n);
    Row residual = b;
    Row direction = b;
    double error = dot(b, b);

    for (const double tolerance = 1e-24 * error; error > tolerance;) {
        multiply(a, direction, product);
        const double alpha = error / dot(direction, product);
#pragma omp parallel for
        for (std::size_t i = 0; i < n; i++) {
            x[i] += alpha * direction[i];
            residual[i] -= alpha * product[i];
        }
        const double previous = error;
        error = dot(residual, residual);
        const double beta = error / previous;
#pragma omp parallel for
        for (std::size_t i = 0; i < n; i++)
            direction[i] = residual[i] + beta * direction[i];
    }
    return x;
}

int main(int argc, char **argv)
{
    const std::size_t n = size_argument(argc, argv, 500);
    const Row x = solve(random_network(n), random_matrix(1, n, 2)[0]);
    // Few digits, since OpenMP adds in another order.
    std::printf("squared length %.6g\n", dot(x, x));
}
