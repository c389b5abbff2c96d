/* Moves bodies under gravity. Only the loop over forces, inside each time step, is parallel. */
#include "../kernels/kernel.h"

#include <math.h>

enum { TIME_STEPS = 100 };

struct vector {
    double x, y, z;
};

static void find_forces(long count, const struct vector *position, struct vector *force)
{
    for (long i = 0; i < count; i++) {
        struct vector sum = {0, 0, 0};
        for (long j = 0; j < count; j++) {
            struct vector d = {position[j].x - position[i].x, position[j].y - position[i].y,
                               position[j].z - position[i].z};
            double square = d.x * d.x + d.y * d.y + d.z * d.z + 1e-3;
            double scale = 1 / (square * sqrt(square));
            sum = (struct vector){sum.x + d.x * scale, sum.y + d.y * scale, sum.z + d.z * scale};
        }
        force[i] = sum;
    }
}

int main(int argc, char **argv)
{
    long count = start(argc, argv, 100);
    double *position = random_matrix(count, 3);
    double *velocity = allocate(3 * count, sizeof *velocity);
    double *force = allocate(3 * count, sizeof *force);

    for (int step = 0; step < TIME_STEPS; step++) {
        find_forces(count, (struct vector *)position, (struct vector *)force);
        for (long i = 0; i < 3 * count; i++) {
            velocity[i] += force[i] * 1e-4;
            position[i] += velocity[i] * 1e-4;
        }
    }
    print_checksum(position, 3 * count);
    free(position);
    free(velocity);
    free(force);
    return 0;
}
