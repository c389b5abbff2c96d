// The distances from each point to its five nearest neighbours.
#include "matrix.hpp"

#include <algorithm>

int main(int argc, char **argv)
{
    const std::ptrdiff_t wanted = 5;
    const Matrix points = random_matrix(size_argument(argc, argv, 300) + wanted, 16, 1);
    Matrix nearest(points.size(), Row(wanted));

    for (std::size_t i = 0; i < points.size(); i++) {
        Row distances;
        distances.reserve(points.size());
        for (const Row &other : points)
            distances.push_back(squared_distance(points[i], other));
        std::partial_sort(distances.begin(), distances.begin() + wanted, distances.end());
        std::copy_n(distances.begin(), wanted, nearest[i].begin());
    }
    print_checksum(nearest);
}
