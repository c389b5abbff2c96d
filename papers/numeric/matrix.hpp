// papers/numeric/matrix.hpp - the C++ kernels' matrix: a vector of rows.
#ifndef ASCVM_PAPERS_NUMERIC_MATRIX_HPP
#define ASCVM_PAPERS_NUMERIC_MATRIX_HPP

#include <cstdio>
#include <random>
#include <string>
#include <vector>

using Row = std::vector<double>;
using Matrix = std::vector<Row>;

inline std::size_t size_argument(int argc, char **argv, std::size_t usual)
{
    return argc > 1 ? std::stoul(argv[1]) : usual;
}

inline Matrix random_matrix(std::size_t rows, std::size_t columns, unsigned seed)
{
    std::mt19937 generator(seed);
    std::uniform_real_distribution<double> uniform;
    Matrix matrix(rows, Row(columns));
    for (Row &row : matrix)
        for (double &value : row)
            value = uniform(generator);
    return matrix;
}

inline double squared_distance(const Row &a, const Row &b)
{
    double sum = 0;
    for (std::size_t i = 0; i < a.size(); i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum;
}

inline void print_checksum(const Matrix &matrix)
{
    double sum = 0;
    for (const Row &row : matrix)
        for (std::size_t i = 0; i < row.size(); i++)
            sum += row[i] * static_cast<double>(i % 7 + 1);
    std::printf("checksum %.17g\n", sum);
}

#endif
