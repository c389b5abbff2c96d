// Three matrix products: (A B) (C D).
#include "matrix.hpp"

static Matrix operator*(const Matrix &a, const Matrix &b)
{
    Matrix product(a.size(), Row(b.front().size()));
    for (std::size_t i = 0; i < a.size(); i++)
        for (std::size_t j = 0; j < b.front().size(); j++)
            for (std::size_t k = 0; k < b.size(); k++)
                product[i][j] += a[i][k] * b[k][j];
    return product;
}

int main(int argc, char **argv)
{
    std::size_t n = size_argument(argc, argv, 100);
    print_checksum((random_matrix(n, n, 1) * random_matrix(n, n, 2)) *
                   (random_matrix(n, n, 3) * random_matrix(n, n, 4)));
}
