/* papers/kernels/sha256.h - SHA-256 (FIPS 180-4) of a 32-byte message, held as eight words. */
#ifndef ASCVM_PAPERS_KERNELS_SHA256_H
#define ASCVM_PAPERS_KERNELS_SHA256_H

#include <stdint.h>

struct digest {
    uint32_t word[8];
};

static inline uint32_t rotate_right(uint32_t value, int count)
{
    return value >> count | value << (32 - count);
}

static inline struct digest sha256(struct digest message)
{
    static const uint32_t constants[64] = {
        0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4,
        0xab1c5ed5, 0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe,
        0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f,
        0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
        0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc,
        0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b,
        0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116,
        0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
        0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
        0xc67178f2};
    static const struct digest initial = {{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                           0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
    uint32_t w[64] = {[8] = 0x80000000, [15] = 256};
    struct digest v = initial;

    for (int t = 0; t < 8; t++)
        w[t] = message.word[t];
    for (int t = 16; t < 64; t++)
        w[t] = w[t - 16] +
               (rotate_right(w[t - 15], 7) ^ rotate_right(w[t - 15], 18) ^ w[t - 15] >> 3) +
               w[t - 7] +
               (rotate_right(w[t - 2], 17) ^ rotate_right(w[t - 2], 19) ^ w[t - 2] >> 10);
    for (int t = 0; t < 64; t++) {
        uint32_t a = v.word[0];
        uint32_t e = v.word[4];
        uint32_t first = v.word[7] +
                         (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) +
                         ((e & v.word[5]) ^ (~e & v.word[6])) + constants[t] + w[t];
        uint32_t second = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) +
                          ((a & v.word[1]) ^ (a & v.word[2]) ^ (v.word[1] & v.word[2]));
        v = (struct digest){
            {first + second, a, v.word[1], v.word[2], v.word[3] + first, e, v.word[5], v.word[6]}};
    }
    for (int i = 0; i < 8; i++)
        v.word[i] += initial.word[i];
    return v;
}

#endif
