/* Renders mirrored spheres. */
#include "../kernels/kernel.h"

#include <math.h>

enum { SPHERES = 40, BOUNCES = 4 };

struct vector {
    double x, y, z;
};

static struct vector centres[SPHERES];

static double dot(struct vector a, struct vector b)
{
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

static struct vector along(struct vector base, struct vector step, double distance)
{
    return (struct vector){base.x + step.x * distance, base.y + step.y * distance,
                           base.z + step.z * distance};
}

static struct vector unit(struct vector v)
{
    return along((struct vector){0, 0, 0}, v, 1 / sqrt(dot(v, v)));
}

static double trace(struct vector origin, struct vector direction, int bounces)
{
    double nearest = INFINITY;
    int hit = -1;
    for (int i = 0; i < SPHERES; i++) {
        struct vector offset = along(centres[i], origin, -1);
        double middle = dot(offset, direction);
        double square = 1 - dot(offset, offset) + middle * middle;
        if (square > 0 && middle - sqrt(square) > 1e-6 && middle - sqrt(square) < nearest) {
            nearest = middle - sqrt(square);
            hit = i;
        }
    }
    if (hit < 0)
        return pow(0.5 + direction.y / 2, 2.2);
    struct vector point = along(origin, direction, nearest);
    struct vector normal = unit(along(point, centres[hit], -1));
    double light = 0.3 * fmax(0, normal.y);
    return bounces == 0
               ? light
               : light + 0.7 * trace(point, along(direction, normal, -2 * dot(direction, normal)),
                                     bounces - 1);
}

int main(int argc, char **argv)
{
    long side = start(argc, argv, 100);
    unsigned char *image = allocate(side * side, 1);
    uint64_t checksum = 0;

    for (int i = 0; i < SPHERES; i++) {
        centres[i].x = rand() % 160 / 10.0 - 8;
        centres[i].y = rand() % 160 / 10.0 - 8;
        centres[i].z = rand() % 100 / 10.0 + 12;
    }
    for (long row = 0; row < side; row++) {
        for (long column = 0; column < side; column++) {
            struct vector ray = {(double)column / (double)side - 0.5,
                                 0.5 - (double)row / (double)side, 1};
            image[row * side + column] =
                (unsigned char)(200 * trace((struct vector){0, 0, 0}, unit(ray), BOUNCES));
        }
    }
    for (long i = 0; i < side * side; i++)
        checksum = checksum * 31 + image[i];
    printf("checksum %llu\n", (unsigned long long)checksum);
    free(image);
    return 0;
}
