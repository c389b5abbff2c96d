/* k-means as in ALTER: one loop assigns each point, and adds it to its cluster's sums. */
#include "../kernels/kernel.h"

#include <string.h>

enum { CLUSTERS = 40, DIMENSIONS = 16, STEPS = 30 };

static double centres[CLUSTERS][DIMENSIONS], sums[CLUSTERS][DIMENSIONS];
static int members[CLUSTERS];

static int nearest_to(const double *point)
{
    double best = 1e300;
    int nearest = 0;
    for (int cluster = 0; cluster < CLUSTERS; cluster++) {
        double distance = 0;
        for (int d = 0; d < DIMENSIONS; d++)
            distance += (point[d] - centres[cluster][d]) * (point[d] - centres[cluster][d]);
        if (distance < best) {
            best = distance;
            nearest = cluster;
        }
    }
    return nearest;
}

int main(int argc, char **argv)
{
    long n = CLUSTERS + start(argc, argv, 2000);
    double *points = random_matrix(n, DIMENSIONS);
    int *clusters = allocate(n, sizeof *clusters);
    long moved = n;

    memcpy(centres, points, sizeof centres);
    for (int step = 0; step < STEPS && moved > 0; step++) {
        memset(sums, 0, sizeof sums);
        memset(members, 0, sizeof members);
        moved = 0;
        for (long i = 0; i < n; i++) {
            int cluster = nearest_to(&points[i * DIMENSIONS]);
            if (cluster != clusters[i])
                moved++;
            clusters[i] = cluster;
            members[cluster]++;
            for (int d = 0; d < DIMENSIONS; d++)
                sums[cluster][d] += points[i * DIMENSIONS + d];
        }
        for (int cluster = 0; cluster < CLUSTERS; cluster++)
            for (int d = 0; d < DIMENSIONS && members[cluster] > 0; d++)
                centres[cluster][d] = sums[cluster][d] / members[cluster];
    }
    print_checksum(centres[0], (long)CLUSTERS * DIMENSIONS);
    free(points);
    free(clusters);
    return 0;
}
