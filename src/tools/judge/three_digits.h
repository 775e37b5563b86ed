/* Formatting a figure for a message. */
#ifndef MUSTER_TOOLS_JUDGE_THREE_DIGITS_H
#define MUSTER_TOOLS_JUDGE_THREE_DIGITS_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct digits_text {
    char text[40];
};

/* Gives three significant digits and no exponent: "0.0214", "90.0" or "1070". */
static inline struct digits_text three_digits(double figure)
{
    struct digits_text digits;
    snprintf(digits.text, sizeof digits.text, "%.2e", figure);
    const double rounded = strtod(digits.text, NULL);
    const double decimals = isnormal(rounded) ? 2 - floor(log10(fabs(rounded))) : 0;
    snprintf(digits.text, sizeof digits.text, "%.*f", (int)fmin(fmax(decimals, 0), 20), rounded);
    return digits;
}

#endif
