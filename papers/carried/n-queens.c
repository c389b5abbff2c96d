/* Counts the ways to place n queens, by recursion. */
#include "../kernels/kernel.h"

enum { LARGEST_BOARD = 32 };

static int size;
static int column_of[LARGEST_BOARD];

static int is_safe(int row, int column)
{
    for (int earlier = 0; earlier < row; earlier++)
        if (column_of[earlier] == column || abs(column_of[earlier] - column) == row - earlier)
            return 0;
    return 1;
}

static long place(int row)
{
    long count = 0;
    if (row == size)
        return 1;
    for (int column = 0; column < size; column++) {
        if (is_safe(row, column)) {
            column_of[row] = column;
            count += place(row + 1);
        }
    }
    return count;
}

int main(int argc, char **argv)
{
    size = (int)(start(argc, argv, 9) % LARGEST_BOARD);
    printf("%ld solutions\n", place(0));
    return 0;
}
