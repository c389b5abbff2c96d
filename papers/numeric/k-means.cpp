// Lloyd's algorithm: assigns points to their nearest centres, and moves the centres.
#include "matrix.hpp"

#include <algorithm>

int main(int argc, char **argv)
{
    const std::size_t dimensions = 32;
    const Matrix points = random_matrix(size_argument(argc, argv, 200), dimensions, 1);
    Matrix centres = random_matrix(64, dimensions, 2);
    std::vector<std::size_t> nearest(points.size());
    Row members(centres.size());

    for (int step = 0; step < 20; step++) {
        for (std::size_t i = 0; i < points.size(); i++) {
            double best = 1e300;
            for (std::size_t centre = 0; centre < centres.size(); centre++) {
                double distance = squared_distance(points[i], centres[centre]);
                if (distance < best) {
                    best = distance;
                    nearest[i] = centre;
                }
            }
        }
        std::fill(members.begin(), members.end(), 1);
        for (std::size_t i = 0; i < points.size(); i++) {
            members[nearest[i]]++;
            for (std::size_t d = 0; d < dimensions; d++)
                centres[nearest[i]][d] +=
                    (points[i][d] - centres[nearest[i]][d]) / members[nearest[i]];
        }
    }
    print_checksum(centres);
}
