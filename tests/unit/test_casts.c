#include "kernels/common/casts.h"
#include "tests/support/testing.h"

#include <math.h>

TEST(every_half_widens_to_its_value) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
        float due =
            exponent == 0 ? ldexpf((float)fraction, -24) : ldexpf((float)(1024 + fraction), exponent - 25);
        due = exponent < 31 ? due : INFINITY;
        if (exponent == 31 && fraction != 0)
            assert_true(isnan(float_of_f16((uint16_t)bits)));
        else
            assert_int_equal(bits_of_float(float_of_f16((uint16_t)bits)),
                             bits_of_float(bits >> 15 ? -due : due));
    }
}

static void check_rounding(uint16_t (*narrow)(float), float (*widen)(uint16_t), uint16_t infinity) {
    for (uint16_t bits = 0; bits < infinity; bits++) {
        float low = widen(bits), step = bits + 1 < infinity ? widen((uint16_t)(bits + 1)) - low
                                                            : low - widen((uint16_t)(bits - 1));
        float middle = low + step / 2;
        assert_int_equal(narrow(low), bits);
        assert_int_equal(narrow(-low), bits | 0x8000);
        assert_int_equal(narrow(nextafterf(middle, 0)), bits);
        assert_int_equal(narrow(middle), bits + bits % 2);
        assert_int_equal(narrow(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(narrow(INFINITY), infinity);
    assert_true(isnan(widen(narrow(float_of_bits(0x7f800001)))));
}

TEST(narrowing_rounds_to_nearest_and_ties_to_even) {
    check_rounding(f16_of_float, float_of_f16, 0x7c00);
    check_rounding(bf16_of_float, float_of_bf16, 0x7f80);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_widens_to_its_value),
        cmocka_unit_test(narrowing_rounds_to_nearest_and_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
