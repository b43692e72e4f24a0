/* Functions that networks seldom use, lane by lane through the C library. */

static vec each_lane(float function(float), vec x)
{
    for (int i = 0; i < LANES; i++)
        x[i] = function(x[i]);
    return x;
}

static vec each_pair(float function(float, float), vec a, vec b)
{
    for (int i = 0; i < LANES; i++)
        a[i] = function(a[i], b[i]);
    return a;
}

/* Unlike remainderf, it is NaN for an infinite b. */
static float rounded_remainder(float a, float b) { return (float)(a - b * rint((double)a / b)); }

static inline vec vec_sin(vec x) { return each_lane(sinf, x); }
static inline vec vec_cos(vec x) { return each_lane(cosf, x); }
static inline vec vec_tan(vec x) { return each_lane(tanf, x); }
static inline vec vec_asin(vec x) { return each_lane(asinf, x); }
static inline vec vec_acos(vec x) { return each_lane(acosf, x); }
static inline vec vec_atan(vec x) { return each_lane(atanf, x); }
static inline vec vec_sinh(vec x) { return each_lane(sinhf, x); }
static inline vec vec_cosh(vec x) { return each_lane(coshf, x); }
static inline vec vec_asinh(vec x) { return each_lane(asinhf, x); }
static inline vec vec_acosh(vec x) { return each_lane(acoshf, x); }
static inline vec vec_atanh(vec x) { return each_lane(atanhf, x); }
static inline vec vec_atan2(vec a, vec b) { return each_pair(atan2f, a, b); }
static inline vec vec_fmod(vec a, vec b) { return each_pair(fmodf, a, b); }
static inline vec vec_remainder(vec a, vec b) { return each_pair(rounded_remainder, a, b); }
