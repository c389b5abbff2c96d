/* Compares each word of a list with a query, by pointer, with a table on the stack. */
#include "../kernels/kernel.h"

#include <string.h>

enum { LENGTH = 48 };

struct word {
    char text[LENGTH + 1];
    short distance;
};

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

static int edit_distance(const char *a, const char *b)
{
    int row[LENGTH + 1];
    int length = (int)strlen(b);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int best = smaller(smaller(row[j], row[j - 1]) + 1, diagonal + (*a != b[j - 1]));
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

int main(int argc, char **argv)
{
    long count = start(argc, argv, 2000);
    struct word *words = allocate(count, sizeof *words);
    long total = 0;

    for (struct word *word = words; word < words + count; word++) {
        uint64_t letters = (uint64_t)rand() * 0x9e3779b97f4a7c15;
        for (int i = LENGTH - rand() % 8; i-- > 0;)
            word->text[i] = (char)('a' + (letters >> i & 3));
    }
    struct word *word = words;
    while (word != words + count) {
        word->distance = (short)edit_distance(words->text, word->text);
        word++;
    }
    for (long i = 0; i < count; i++)
        total += words[i].distance * (i % 5 + 1);
    printf("weighted distance %ld\n", total);
    free(words);
    return 0;
}
