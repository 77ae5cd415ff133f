/* The search, and the file that keeps it. */
#include "server/sched/tuning.h"
#include "server/sched/tuning_file.h"
#include "tests/support/testing.h"

#include <math.h>
#include <unistd.h>

static const char *const tactics[] = {"wide", "tall", "square", NULL};
static config settings;
static strbuf path;

static int make_folder(void **state) {
    (void)state;
    char folder[] = "/tmp/kiln-XXXXXX";
    if (!mkdtemp(folder))
        return -1;
    snprintf(settings.state_dir, sizeof settings.state_dir, "%s", folder);
    snprintf(path.text, sizeof path.text, "%s/tuning", folder);
    return 0;
}

static int remove_folder(void **state) {
    (void)state;
    strbuf lock = {""};
    strbuf_append(&lock, "%s/lock", settings.state_dir);
    unlink(lock.text);
    unlink(path.text);
    return rmdir(settings.state_dir);
}

static const op_tuner *start(tuning *self, const char *model) {
    tuning_start(self, &settings, (const char *[]){model, model}, 2);
    assert_int_equal(self->table_count, 1);
    return tuning_tuner(self, model);
}

/* Profiles a key to the end, and returns how many runs that took. The fastest tactic is fastest in one run
 * only. */
static unsigned search(const op_tuner *tuner, const char *key, const char *const *offered, unsigned fastest) {
    unsigned runs = 0, of_fastest = 0;
    op_choice choice;
    for (; (choice = tuner->choose(tuner, key, offered)).is_profiling; runs++) {
        assert_true(runs < OP_MAX_TACTICS * TUNING_PROFILING_RUNS);
        tuner->report(tuner, key, choice.tactic,
                      choice.tactic != fastest ? 20
                      : ++of_fastest == 2      ? 1.5
                                               : 900);
    }
    assert_int_equal(choice.tactic, fastest);
    return runs;
}

static void write_file(const char *text) {
    FILE *file = fopen(path.text, "we");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static strbuf read_file(void) {
    strbuf text = {""};
    FILE *file = fopen(path.text, "re");
    assert_true(file && fread(text.text, 1, sizeof text.text - 1, file) < sizeof text.text &&
                fclose(file) == 0);
    return text;
}

TEST(lost_runs_and_senseless_times_do_not_block_profiling) {
    tuning self;
    const op_tuner *tuner = start(&self, "one");
    for (unsigned i = 0; i < 21; i++) {
        op_choice choice = tuner->choose(tuner, "key", tactics);
        assert_true(choice.is_profiling && choice.tactic == i % 3);
    }
    tuner->report(tuner, "key", 0, NAN);
    tuner->report(tuner, "key", 0, -1);
    tuner->report(tuner, "unknown", 0, 1);
    assert_int_equal(search(tuner, "key", tactics, 1), 3 * TUNING_PROFILING_RUNS);
    tuner->report(tuner, "key", 2, 0.1);
    assert_int_equal(search(tuner, "key", tactics, 1), 0);
    tuning_stop(&self);
}

TEST(tactics_are_kept_by_name) {
    tuning self;
    search(start(&self, "one"), "key", tactics, 1);
    tuning_stop(&self);
    assert_string_equal(read_file().text, "kiln-tuning 1\none\tkey\twide\t20\ttall\t1.5\tsquare\t20\n");
    const op_tuner *tuner = start(&self, "one");
    assert_int_equal(search(tuner, "key", (const char *[]){"tall", "wide", NULL}, 0), 0);
    assert_int_equal(search(tuner, "key", (const char *[]){"new", "wide", "tall", NULL}, 2),
                     TUNING_PROFILING_RUNS);
    tuning_stop(&self);
    assert_string_equal(read_file().text, "kiln-tuning 1\none\tkey\tnew\t20\twide\t20\ttall\t1.5\n");
}

TEST(daemons_and_models_share_the_file) {
    tuning first, second;
    write_file("kiln-tuning 1\nother\ta\twide\t1\ttall\t2\tsquare\t3\n");
    const op_tuner *tuner = start(&first, "one");
    search(start(&second, "one"), "b", tactics, 2);
    assert_int_equal(search(tuner, "a", tactics, 1), 3 * TUNING_PROFILING_RUNS);
    tuner->choose(tuner, "open", tactics);
    tuning_stop(&second);
    tuning_stop(&first);
    assert_string_equal(read_file().text, "kiln-tuning 1\nother\ta\twide\t1\ttall\t2\tsquare\t3\n"
                                          "one\tb\twide\t20\ttall\t20\tsquare\t1.5\n"
                                          "one\ta\twide\t20\ttall\t1.5\tsquare\t20\n");
}

#define SOUND "kiln-tuning 1\none\tkey\twide\t1\ttall\t2\tsquare\t3\n"

TEST(a_damaged_or_later_file_is_neither_used_nor_changed) {
    static const char *const texts[] = {"",
                                        "kiln-tuning 2\n",
                                        "kiln-tuning\n",
                                        SOUND "one\tb\twide\t1",
                                        SOUND "one\tb\n",
                                        SOUND "one\tb\twide\n",
                                        SOUND "one\tb\twide\tnan\n",
                                        SOUND "one\tb\twide\t1x\n",
                                        SOUND "one\t\xff\twide\t1\n",
                                        SOUND
                                        "one\tb\ta\t1\tb\t1\tc\t1\td\t1\te\t1\tf\t1\tg\t1\th\t1\ti\t1\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        tuning self;
        write_file(texts[i]);
        assert_int_equal(search(start(&self, "one"), "key", tactics, 2), 3 * TUNING_PROFILING_RUNS);
        tuning_stop(&self);
        assert_string_equal(read_file().text, texts[i]);
    }
}

TEST(a_full_table_drops_the_key_unused_for_longest) {
    tuning self;
    const op_tuner *tuner = start(&self, "one");
    search(tuner, "used", tactics, 1);
    search(tuner, "unused", tactics, 1);
    for (int i = 0; i < TUNING_CAPACITY - 1; i++) {
        strbuf key = {""};
        strbuf_append(&key, "%d", i);
        tuner->choose(tuner, key.text, tactics);
        assert_int_equal(search(tuner, "used", tactics, 1), 0);
    }
    assert_int_equal(search(tuner, "unused", tactics, 1), 3 * TUNING_PROFILING_RUNS);
    tuning_stop(&self);
}

TEST(a_full_file_drops_the_oldest_of_the_same_model) {
    tuning_records all = {0};
    error err;
    for (int i = 0; i < TUNING_CAPACITY + 2; i++) {
        tuning_entry entry = {0};
        snprintf(entry.key, sizeof entry.key, "%d", i);
        assert_true(tuning_records_merge(&all, i ? "one" : "other", &entry, &err));
    }
    assert_int_equal(all.count, TUNING_CAPACITY + 1);
    assert_string_equal(all.list[0].model, "other");
    assert_string_equal(all.list[1].entry.key, "2");
    free(all.list);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(lost_runs_and_senseless_times_do_not_block_profiling),
        IN_FOLDER(tactics_are_kept_by_name),
        IN_FOLDER(daemons_and_models_share_the_file),
        IN_FOLDER(a_damaged_or_later_file_is_neither_used_nor_changed),
        IN_FOLDER(a_full_table_drops_the_key_unused_for_longest),
        cmocka_unit_test(a_full_file_drops_the_oldest_of_the_same_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
