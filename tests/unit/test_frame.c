#include "proto/descriptor.h"
#include "proto/frame.h"
#include "tests/support/testing.h"

#include <msgpack.h>

static frame_state scan(const char *bytes, size_t length, size_t limit, error *err) {
    frame_scanner scanner = {0};
    return frame_scan(&scanner, bytes, length, limit, err);
}

static void pack_random(msgpack_packer *packer, uint64_t *seed, int depth) {
    static const char filler[70000];
    static const size_t lengths[] = {0, 1, 2, 4, 8, 15, 16, 31, 32, 255, 256, 65535, 65536};
    size_t length = RANDOM_PICK(seed, lengths), items = depth == 0 ? length : length % 5;
    switch (random_below(seed, depth < 4 ? 10 : 8)) {
    case 0:
        msgpack_pack_nil(packer);
        break;
    case 1:
        msgpack_pack_true(packer);
        break;
    case 2:
        msgpack_pack_int64(packer, (int64_t)random_bits(seed) / (INT64_C(1) << random_below(seed, 63)));
        break;
    case 3:
        msgpack_pack_float(packer, 1);
        break;
    case 4:
        msgpack_pack_double(packer, 1);
        break;
    case 5:
        msgpack_pack_str_with_body(packer, filler, length);
        break;
    case 6:
        msgpack_pack_bin_with_body(packer, filler, length);
        break;
    case 7:
        msgpack_pack_ext_with_body(packer, filler, length, 1);
        break;
    case 8:
        msgpack_pack_array(packer, items);
        for (size_t i = 0; i < items; i++)
            items > 300 ? (void)msgpack_pack_nil(packer) : pack_random(packer, seed, depth + 1);
        break;
    default:
        msgpack_pack_map(packer, items);
        for (size_t i = 0; i < 2 * items; i++)
            items > 300 ? (void)msgpack_pack_nil(packer) : pack_random(packer, seed, depth + 1);
    }
}

TEST(a_message_ends_where_msgpack_ended_it_however_it_arrives) {
    for (uint64_t number = 0; number < 500; number++) {
        uint64_t seed = number;
        msgpack_sbuffer buffer = {0};
        msgpack_packer packer = {&buffer, msgpack_sbuffer_write};
        pack_random(&packer, &seed, 0);
        size_t length = buffer.size;
        msgpack_pack_array(&packer, 3);

        frame_scanner scanner = {0};
        error err;
        for (size_t arrived = 0; arrived < length;
             arrived += 1 + (size_t)random_below(&seed, 1 + (int64_t)arrived / 16))
            assert_int_equal(frame_scan(&scanner, buffer.data, arrived, length, &err), FRAME_INCOMPLETE);
        assert_int_equal(frame_scan(&scanner, buffer.data, buffer.size, length, &err), FRAME_COMPLETE);
        assert_int_equal(scanner.length, length);
        assert_int_equal(scan(buffer.data, length, length - 1, &err), FRAME_REFUSED);
        free(buffer.data);
    }
}

TEST(a_claim_is_refused_before_its_bytes_arrive) {
    static const char *const claims[] = {"\xdd\x02\x01\x01\x01", "\xdf\xff\xff\xff\xff",
                                         "\xc6\x7f\xff\xff\xff", "\xdb\xff\xff\xff\xff",
                                         "\xc9\x20\x01\x01\x01"};
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        error err;
        assert_int_equal(scan(claims[i], 4, 1 << 28, &err), FRAME_INCOMPLETE);
        assert_int_equal(scan(claims[i], 5, 1 << 28, &err), FRAME_REFUSED);
        assert_int_equal(err.code, KILN_TOO_LARGE);
    }
}

TEST(nesting_is_bounded) {
    char nested[FRAME_MAX_DEPTH + 2] = {0};
    error err;
    memset(nested, 0x91, FRAME_MAX_DEPTH + 1);
    assert_int_equal(scan(nested + 1, sizeof nested - 1, 100, &err), FRAME_COMPLETE);
    assert_int_equal(scan(nested, sizeof nested, 100, &err), FRAME_REFUSED);
}

TEST(an_id_is_read_from_the_first_bytes_or_is_0) {
    assert_int_equal(frame_peek_id("\x94\x00\x07", 3), 7);
    assert_int_equal(frame_peek_id("\xdc\x00\x04\x00\xcd\x01\x02", 7), 258);
    assert_int_equal(frame_peek_id("\x94\x00\xd1\x01\x02", 5), 258);
    assert_int_equal(frame_peek_id("\x94\x00\xcd\x01", 4), 0);
    assert_int_equal(frame_peek_id("\x94\x00\xd0\xff", 4), 0);
    assert_int_equal(frame_peek_id("\x91\x00\x07", 3), 0);
    assert_int_equal(frame_peek_id("\x82\x00\x07", 3), 0);
}

TEST(inline_data_is_written_at_an_aligned_place) {
    static const int64_t lengths[] = {0, 1, 127, 128, 32767, 32768};
    for (size_t before = 0; before < 4 * COUNT_OF(lengths); before++) {
        layout shape = {before % 3 ? KILN_F16 : KILN_BF16, 1, {lengths[before / 4]}, {1}};
        writer out = {0};
        for (size_t i = 0; i < before; i++)
            write_nil(&out);
        const char *data = descriptor_write_inline(&out, &shape, 2 * (size_t)shape.shape[0]);
        assert_int_equal((data - out.bytes) % 4, 0);

        msgpack_unpacked unpacked = {0};
        descriptor read;
        error err;
        size_t offset = before;
        assert_int_equal(msgpack_unpack_next(&unpacked, out.bytes, out.length, &offset),
                         MSGPACK_UNPACK_SUCCESS);
        assert_true(descriptor_read(&unpacked.data, "tensor", false, &read, &err));
        assert_true(read.span == 0 || read.data == data);
        msgpack_unpacked_destroy(&unpacked);
        writer_free(&out);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_ends_where_msgpack_ended_it_however_it_arrives),
        cmocka_unit_test(a_claim_is_refused_before_its_bytes_arrive),
        cmocka_unit_test(nesting_is_bounded),
        cmocka_unit_test(inline_data_is_written_at_an_aligned_place),
        cmocka_unit_test(an_id_is_read_from_the_first_bytes_or_is_0),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
