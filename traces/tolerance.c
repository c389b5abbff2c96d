#include "traces/tolerance.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

enum { LONGEST_NUMBER = 400 };

struct text {
    const char *bytes;
    gsize size;
    gsize at;
};

/* Digits within a word, such as a hexadecimal hash, are no number. Returns where it ends, or 0. */
static gsize read_number(const struct text *text, double *value)
{
    char digits[LONGEST_NUMBER + 1];
    gsize length = 0;
    if (text->at > 0 && g_ascii_isalnum(text->bytes[text->at - 1]))
        return 0;
    for (; length < MIN(text->size - text->at, LONGEST_NUMBER); length++) {
        const char next = text->bytes[text->at + length];
        if (next == '\0' || !strchr(" +-.0123456789eE", next) ||
            (next == ' ' && length > 0 && digits[length - 1] != ' '))
            break;
        digits[length] = next;
    }
    digits[length] = '\0';
    char *rest = digits;
    *value = g_ascii_strtod(digits, &rest);
    const gsize end = text->at + (gsize)(rest - digits);
    return rest == digits || !isfinite(*value) ||
                   (end < text->size && g_ascii_isxdigit(text->bytes[end]))
               ? 0
               : end;
}

/* Without the zeros at either end. */
static char *significant_digits(const struct text *text, gsize end)
{
    GString *digits = g_string_new(NULL);
    for (gsize at = text->at; at < end && g_ascii_tolower(text->bytes[at]) != 'e'; at++)
        if (g_ascii_isdigit(text->bytes[at]) && (digits->len > 0 || text->bytes[at] != '0'))
            g_string_append_c(digits, text->bytes[at]);
    while (digits->len > 0 && digits->str[digits->len - 1] == '0')
        g_string_truncate(digits, digits->len - 1);
    return g_string_free(digits, false);
}

static double number_difference(const struct text texts[2], const gsize ends[2],
                                const double values[2])
{
    if (values[0] != values[1])
        return fabs(values[0] - values[1]) / fmax(fabs(values[0]), fabs(values[1]));
    /* A 64-bit checksum has more digits than a double. */
    g_autofree char *one = significant_digits(&texts[0], ends[0]);
    g_autofree char *other = significant_digits(&texts[1], ends[1]);
    return strcmp(one, other) == 0 ? 0 : DBL_EPSILON / 2;
}

double output_difference(GBytes *one, GBytes *other)
{
    struct text texts[2] = {{0}};
    double largest = 0;
    if (g_bytes_equal(one, other))
        return 0;
    texts[0].bytes = g_bytes_get_data(one, &texts[0].size);
    texts[1].bytes = g_bytes_get_data(other, &texts[1].size);
    while (texts[0].at < texts[0].size && texts[1].at < texts[1].size) {
        double values[2] = {0, 0};
        const gsize ends[] = {read_number(&texts[0], &values[0]),
                              read_number(&texts[1], &values[1])};
        const bool are_numbers = ends[0] != 0 && ends[1] != 0;
        if (!are_numbers && texts[0].bytes[texts[0].at] != texts[1].bytes[texts[1].at])
            return INFINITY;
        if (are_numbers)
            largest = fmax(largest, number_difference(texts, ends, values));
        for (size_t i = 0; i < 2; i++)
            texts[i].at = are_numbers ? ends[i] : texts[i].at + 1;
    }
    return texts[0].at == texts[0].size && texts[1].at == texts[1].size ? largest : INFINITY;
}
