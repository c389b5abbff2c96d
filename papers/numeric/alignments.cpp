// Needleman-Wunsch scores between all pairs of a set of sequences.
#include "matrix.hpp"

#include <algorithm>

static int score(const std::string &a, const std::string &b)
{
    std::vector<int> row(b.size() + 1);
    for (std::size_t j = 0; j <= b.size(); j++)
        row[j] = -static_cast<int>(j);
    for (char letter : a) {
        int diagonal = row[0]--;
        for (std::size_t j = 1; j <= b.size(); j++) {
            int best =
                std::max({row[j] - 1, row[j - 1] - 1, diagonal + (letter == b[j - 1] ? 2 : -1)});
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row.back();
}

int main(int argc, char **argv)
{
    std::vector<std::string> sequences;
    for (const Row &row : random_matrix(size_argument(argc, argv, 8), 200, 1)) {
        sequences.emplace_back();
        for (double value : row)
            sequences.back() += "ACGT"[static_cast<int>(4 * value)];
    }
    Matrix scores(sequences.size(), Row(sequences.size()));
    for (std::size_t i = 0; i < sequences.size(); i++)
        for (std::size_t j = 0; j < i; j++)
            scores[i][j] = score(sequences[i], sequences[j]);
    print_checksum(scores);
}
