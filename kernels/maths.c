// Each function reduces its argument and sums a Taylor series. None is on a hot path.
#include "maths.h"

#define LN2 0.69314718055994530942

double exact_exp(double x) {
    double n = floor(x / LN2 + 0.5), r = x - n * LN2;
    double sum = 1;
    for (int k = 16; k > 0; k--)
        sum = 1 + sum * r / k;
    return ldexp(sum, (int)n);
}

// With x = m 2^e, ln m = 2 (z + z^3 / 3 + z^5 / 5 + ...), where z = (m - 1) / (m + 1).
double exact_log(double x) {
    int exponent;
    double m = 2 * frexp(x, &exponent); // from 1 to 2, so that ln 1 is exactly 0
    double z = (m - 1) / (m + 1), sum = 0;
    for (int k = 37; k > 0; k -= 2)
        sum = 1.0 / k + sum * z * z;
    return 2 * z * sum + (exponent - 1) * LN2;
}

void exact_sincos(double angle, double *sine, double *cosine) {
    double half_turns = floor(angle / PI + 0.5), r = angle - half_turns * PI;
    double s = 1, c = 1;
    for (int k = 18; k > 0; k -= 2) {
        s = 1 - s * (r * r / (k * (k + 1)));
        c = 1 - c * (r * r / (k * (k - 1)));
    }
    double sign = floor(half_turns / 2) * 2 == half_turns ? 1 : -1;
    *sine = sign * r * s;
    *cosine = sign * c;
}
