/* The .npy reader on cut and damaged bytes. Each input has an allocation of its own size, for ASan. */
#include "client/cli/npy.h"
#include "tests/support/testing.h"

static const float values[] = {0, 1, 2, 3, 4, 5};

typedef struct file {
    unsigned char bytes[NPY_HEADER_CAPACITY + sizeof values];
    size_t length;
} file;

static file sample(void) {
    file made;
    made.length =
        npy_write_header(&(layout){.dtype = KILN_F32, .rank = 2, .shape = {2, 3}}, (char *)made.bytes);
    memcpy(made.bytes + made.length, values, sizeof values);
    made.length += sizeof values;
    return made;
}

static bool load(const file *from, size_t length, array_need need, array *loaded, error *err) {
    unsigned char *copy = malloc(length > 0 ? length : 1);
    if (!copy)
        abort();
    memcpy(copy, from->bytes, length);
    stored_array found;
    *loaded = (array){0};
    bool converted = npy_parse(copy, length, &found, err) && array_convert(&found, need, loaded, err);
    free(copy);
    return converted;
}

TEST(what_is_written_is_read_back) {
    file whole = sample();
    array loaded;
    error err;
    assert_true(load(&whole, whole.length, NEED_VALUES, &loaded, &err));
    assert_string_equal(layout_shape_text(&loaded.layout).text, "[2, 3]");
    assert_memory_equal(loaded.data, values, sizeof values);
    array_free(&loaded);
}

TEST(the_longest_header_fits_its_room) {
    layout longest = {.rank = KILN_MAX_RANK};
    for (int axis = 0; axis < KILN_MAX_RANK; axis++)
        longest.shape[axis] = INT64_MAX;
    char header[NPY_HEADER_CAPACITY];
    size_t length = npy_write_header(&longest, header);
    assert_in_range(length, 1, NPY_HEADER_CAPACITY);
    assert_int_equal(length % 64, 0);
}

TEST(every_prefix_waits_for_more) {
    file whole = sample();
    for (size_t length = 0; length < whole.length; length++) {
        array loaded;
        error err;
        assert_false(load(&whole, length, NEED_VALUES, &loaded, &err));
        assert_int_equal(err.code, KILN_PENDING);
    }
}

TEST(damage_gives_a_message_or_an_array_within_the_file) {
    static const char likely[] = "0123456789(),:'\"{}[] L<>|fiubTF-";
    uint64_t seed = 1;
    int accepted = 0, rounds = 200000;
    for (int round = 0; round < rounds; round++) {
        file damaged = sample();
        for (int64_t changes = 1 + random_below(&seed, 3); changes > 0; changes--)
            damaged.bytes[random_below(&seed, (int64_t)damaged.length)] =
                one_in(&seed, 4) ? (unsigned char)random_bits(&seed)
                                 : (unsigned char)RANDOM_PICK(&seed, likely);
        /* A header that ends with the file, and in mid-word, shows any read past it. */
        if (one_in(&seed, 4)) {
            damaged.bytes[8] = (unsigned char)random_below(&seed, 70);
            damaged.length = 10 + (size_t)damaged.bytes[8];
        }
        array loaded;
        error err = {0};
        if (load(&damaged, damaged.length, (array_need)random_below(&seed, NEED_BOXES + 1), &loaded, &err)) {
            assert_in_range(layout_elements(&loaded.layout), 0, damaged.length);
            accepted++;
        } else {
            assert_true(err.code != KILN_OK && *err.message);
        }
        array_free(&loaded);
    }
    assert_in_range(accepted, 1, rounds / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_written_is_read_back),
        cmocka_unit_test(the_longest_header_fits_its_room),
        cmocka_unit_test(every_prefix_waits_for_more),
        cmocka_unit_test(damage_gives_a_message_or_an_array_within_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
