#include "check.h"

#include <sys/socket.h>

#include "base/file.h"
#include "ipc/messages.h"
#include "run/control.h"
#include "run/run.h"

/* In the form of version 1, with a member from the future. */
static const char record_text[] =
    "{\"version\":1,\"run\":\"job\",\"invocation\":\"0123456789abcdef0123456789abcdef\",\"caller\":1000,"
    "\"caller_group\":100,\"caller_groups\":[4,27],\"policy\":\"p\",\"policy_hash\":\"ab\",\"tenant\":null,"
    "\"program\":\"sh\",\"command\":\"sh -c x\",\"workspace\":\"/srv/w\",\"read_only\":[\"/opt/a\"],"
    "\"nested_sandbox\":false,\"detached\":true,\"started\":5,\"cpu_usec\":0,\"status\":0,\"cause\":"
    "\"exited\","
    "\"reason\":\"the command exited\",\"succeeded\":true,\"ended\":9,\"notes\":[\"n\"],\"colour\":[1]}";

static json_t *parse_record(void) {
    return must(json_loads(record_text, 0, NULL));
}

static void test_record_is_written_as_it_was_read(void **state) {
    AUTO_JSON json_t *record = parse_record();
    CLEANUP(run_freep) Run *run = NULL;

    assert_int_equal(run_from_json(record, &run), 0);
    assert_true(run->caller.uid == 1000 && caller_is_in_group(&run->caller, 27) && run_has_succeeded(run));
    assert_true(run->usage.cpu_usec == 0 && run->usage.memory_peak == NUMBER_UNKNOWN && !run->tenant);
    AUTO_JSON json_t *again = run_to_json(run);
    assert_true(json_equal(record, again));
}

static void test_missing_or_mistyped_member_is_never_zero(void **state) {
    static const char *const members[] = {"caller", "caller_group", "caller_groups",
                                          "status", "cause",        "run"};

    for (size_t i = 0; i < 3 * ELEMENTS(members); i++) {
        AUTO_JSON json_t *record = parse_record();
        const char *member = members[i / 3];
        Run *run = NULL;

        if (i % 3 == 0)
            json_object_del(record, member);
        else
            json_object_set_new(record, member, i % 3 == 1 ? json_false() : json_integer(INT64_C(1) << 32));
        assert_int_equal(run_from_json(record, &run), -EBADMSG);
        assert_contains(failure_message(), member);
    }
}

static void test_descriptors_arrive_in_their_members(void **state) {
    CLEANUP(secrets_clear) Secrets sent = {0}, received = {0};
    AUTO_CLOSE int near = -1, far = -1;
    AUTO_FREE char *text = NULL;

    assert_int_equal(channel_pair(&near, &far), 0);
    fd_list_add(&sent.fds, memfd_from("first", 5));
    fd_list_add(&sent.fds, memfd_from("second", 6));
    assert_int_equal(secrets_send(near, &sent), 0);
    assert_int_equal(secrets_receive(far, &received), 0);
    assert_int_equal(fd_read_all(received.fds.items[1], 16, &text, NULL), 0);
    assert_string_equal(text, "second");
}

static void test_message_of_another_type_or_without_its_descriptor_is_refused(void **state) {
    AUTO_JSON json_t *twice = must(json_pack("{ss, s[], s[ii]}", "type", "Secrets", "ids", "fds", 0, 0));
    CLEANUP(secrets_clear) Secrets paths = {0};
    AUTO_CLOSE int near = -1, far = -1;
    Exited exited = {0};

    assert_int_equal(channel_pair(&near, &far), 0);
    assert_int_equal(stage_files_send(near, &(StageFiles){0}), -EINVAL);
    assert_int_equal(signalled_send(near, &(Signalled){1}), 0);
    assert_int_equal(exited_receive(far, &exited), -EBADMSG);
    assert_int_equal(channel_send_message(near, &(Message){twice, {near}, 1}, 0), 0);
    assert_int_equal(secrets_receive(far, &paths), -EBADMSG);
    shutdown(near, SHUT_WR);
    assert_int_equal(exited_receive(far, &exited), -EPIPE);
}

static unsigned parse_control(const char *text) {
    return control_parse(text, strlen(text));
}

static void test_callers_request(void **state) {
    assert_int_equal(parse_control("{\"signal\": 2, \"group\": true}"), 2 | CONTROL_GROUP);
    assert_int_equal(parse_control("{\"signal\": 4294967305, \"stop\": true}"), 15 | CONTROL_STOP);
    assert_int_equal(parse_control("{\"signal\": 2"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_record_is_written_as_it_was_read),
        cmocka_unit_test(test_missing_or_mistyped_member_is_never_zero),
        cmocka_unit_test(test_descriptors_arrive_in_their_members),
        cmocka_unit_test(test_message_of_another_type_or_without_its_descriptor_is_refused),
        cmocka_unit_test(test_callers_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
