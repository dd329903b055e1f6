/* The three places in which the agent names a host: DNS, the address it dials, and the TLS hello. */

#include <resolv.h>
#include <sys/param.h>

#include "check.h"
#include "dns/stub.h"
#include "tls/hello.h"

#define AUTO_RIG CLEANUP(rig_freep) Rig

/* "ADDRESS", "empty" or "denied". */
static AddressText ask(Rig *rig, const char *name, int type) {
    CLEANUP(buffer_clear) Buffer out = {0};
    uint8_t query[NS_PACKETSZ];
    Address address = {AF_INET};
    ns_msg message;
    ns_rr record;

    int size = res_mkquery(ns_o_query, name, ns_c_in, type, NULL, 0, NULL, query, sizeof(query));
    assert_true(size > 0);
    assert_true(stub_answer(&rig->proxy, query, (size_t)size, NS_PACKETSZ, &out));
    const uint8_t *reply = must(out.data);
    assert_int_equal(ns_initparse(reply, (int)out.size, &message), 0);
    assert_memory_equal(reply, query, 2);
    if (ns_parserr(&message, ns_s_an, 0, &record) < 0)
        return (reply[3] & 0xf) == ns_r_nxdomain ? (AddressText){"denied"} : (AddressText){"empty"};
    address.family = record.type == ns_t_aaaa ? AF_INET6 : AF_INET;
    memcpy(address.bytes, record.rdata, record.rdlength);
    return address_format(&address);
}

static void test_answers(void **state) {
    static const char *const cases[][2] = {
        {"api.test", "198.18.0.1"},
        {"API.Test.", "198.18.0.1"},
        {"a.b.wild.test", "198.18.0.2"},
        {"db.test", "198.18.0.3"},
        {"wild.test", "denied"},
        {"no.wild.test", "denied"},
        {"x.api.test", "denied"},
        {"a\\000b.wild.test", "denied"},
        {"a\\.wild.test", "denied"},
        {"api.test\\000", "denied"},
        {"a\\010b.wild.test", "denied"},
        {"api.test\\.", "denied"},
        {".", "denied"},
        {"localhost", "127.0.0.1"},
        {"A.b.LocalHost.", "127.0.0.1"},
        {"notlocalhost", "denied"},
        {"localhost.test", "denied"},
    };
    AUTO_RIG *rig = rig_new(RIG_POLICY, false, false);

    for (size_t i = 0; i < ELEMENTS(cases); i++)
        assert_string_equal(ask(rig, cases[i][0], ns_t_a).text, cases[i][1]);
    assert_string_equal(ask(rig, "api.test", ns_t_aaaa).text, "empty");
    assert_string_equal(ask(rig, "app.localhost", ns_t_aaaa).text, "::1");
    assert_string_equal(ask(rig, "other.test", ns_t_txt).text, "denied");
}

static void test_a_rule_for_a_name_below_localhost_wins(void **state) {
    AUTO_RIG *rig = rig_new(RIG_POLICY "Allow=app.localhost\n", false, false);

    assert_string_equal(ask(rig, "app.localhost", ns_t_a).text, "198.18.0.2");
}

static void test_only_the_records_are_taken_from_a_reply(void **state) {
    /* An alias, a service whose target points into the question, and a further section with its address. */
    static const uint8_t reply[] = "\0\0\x81\x80\0\1\0\2\0\0\0\1"
                                   "\2db\4test\0\0\x21\0\1"
                                   "\xc0\x0c\0\5\0\1\0\0\0\0\0\2\xc0\x0f"
                                   "\xc0\x0f\0\x21\0\1\0\0\0\0\0\x0a\0\1\0\2\0\3\1n\xc0\x0c"
                                   "\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x0a\0\0\1";
    static const char wanted[] = "\xc0\x0c\0\x21\0\1\0\0\0\x1e\0\x11\0\1\0\2\0\3\1n\2db\4test";
    RecordSet set = {.type = ns_t_srv};

    for (size_t size = 0; size < sizeof(reply) - 1 - 16; size++) {
        record_set_read(&set, reply, size);
        assert_int_equal(set.rcode, ns_r_servfail);
        assert_int_equal(set.answers.size, 0);
    }
    record_set_read(&set, reply, sizeof(reply) - 1);
    assert_int_equal(set.rcode, ns_r_noerror);
    assert_int_equal(set.count, 1);
    assert_int_equal(set.answers.size, sizeof(wanted));
    assert_memory_equal(set.answers.data, wanted, sizeof(wanted));
    buffer_clear(&set.answers);
}

static void test_idle_questions_are_not_reported(void **state) {
    AUTO_RIG *rig = rig_new(RIG_POLICY, false, false);

    assert_string_equal(ask(rig, "_https._tcp.api.test", ns_t_srv).text, "denied");
    assert_string_equal(ask(rig, "1.0.18.198.in-addr.arpa", ns_t_ptr).text, "denied");
    assert_string_equal(ask(rig, "_https._tcp.other.test", ns_t_srv).text, "denied");

    AUTO_JSON json_t *notes = audit_queue_notes(rig->proxy.audit_queue);
    assert_int_equal(json_array_size(notes), 1);
    assert_has(json_string_value(json_array_get(notes, 0)), "other.test");
}

static void test_a_full_range_keeps_its_meanings(void **state) {
    AUTO_RIG *rig = rig_new(RIG_POLICY "AddressRange=11.0.0.0/24\n", false, false);

    for (unsigned i = 2; i <= 255; i++) {
        AUTO_FREE char *name = xasprintf("n%u.wild.test", i), *address = xasprintf("11.0.0.%u", i);
        assert_string_equal(ask(rig, name, ns_t_a).text, i < 255 ? address : "denied");
    }
    assert_string_equal(ask(rig, "n2.wild.test", ns_t_a).text, "11.0.0.2");
}

static void test_routes(void **state) {
    static const struct {
        const char *address;
        uint16_t port;
        Scheme scheme; /* SCHEME_ANY: refused */
    } cases[] = {
        {"198.18.0.1", 443, SCHEME_HTTPS},
        {"198.18.0.1", 80},
        {"198.18.0.2", 5432, SCHEME_TCP},
        {"198.18.0.2", 443},
        {"198.18.0.3", 443},
        {"198.18.0.0", 443},
        {"11.0.0.1", 22, SCHEME_TCP},
        {"11.0.0.2", 22},
        {"127.0.0.1", 6379, SCHEME_TCP},
        {"127.0.0.53", 1},
    };
    AUTO_RIG *rig = rig_new(RIG_POLICY "Allow=tcp://11.0.0.1:22\nHostPort=6379\n", false, false);

    assert_string_equal(ask(rig, "db.test", ns_t_a).text, "198.18.0.2");
    for (size_t i = 0; i < ELEMENTS(cases); i++) {
        Address address;
        Route route;

        assert_true(address_parse(cases[i].address, &address));
        assert_int_equal(proxy_route(&rig->proxy, &address, cases[i].port, &route) ? route.scheme
                                                                                   : SCHEME_ANY,
                         cases[i].scheme);
    }
}

/* OpenSSL's own, cut into records of `record_size`. */
static Buffer make_hello(const char *name, size_t record_size) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    BIO *out = BIO_new(BIO_s_mem());
    AUTO_FREE char *copy = name ? xstrdup(name) : NULL;
    Buffer hello = {0};
    char *bytes;

    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), out);
    SSL_set_tlsext_host_name(ssl, copy);
    SSL_connect(ssl);
    for (size_t at = 5, total = (size_t)BIO_get_mem_data(out, &bytes), size; at < total; at += size) {
        size = MIN(record_size, total - at);
        buffer_append(&hello, (uint8_t[]){22, 3, 1, (uint8_t)(size >> 8), (uint8_t)size}, 5);
        buffer_append(&hello, bytes + at, size);
    }
    SSL_free(ssl);
    SSL_CTX_free(context);
    return hello;
}

static void test_a_hello_reads_the_same_however_split(void **state) {
    static const size_t record_sizes[] = {1, 3, 100, 16384};
    char name[256];

    for (size_t i = 0; i < ELEMENTS(record_sizes); i++) {
        CLEANUP(buffer_clear) Buffer hello = make_hello("Pinned.Test", record_sizes[i]);

        for (size_t size = 0; size < hello.size; size++)
            assert_int_equal(hello_parse(hello.data, size, name), 0);
        assert_int_equal(hello_parse(hello.data, hello.size, name), 1);
        assert_string_equal(name, "pinned.test");
    }
}

static void test_odd_hellos(void **state) {
    CLEANUP(buffer_clear) Buffer nameless = make_hello(NULL, 16384), odd = make_hello("a.testXb.test", 16384);
    char name[256], *mark = memmem(must(odd.data), odd.size, "Xb.test", 7);

    assert_int_equal(hello_parse(nameless.data, nameless.size, name), 1);
    assert_string_equal(name, "");
    for (*mark = 0; *mark <= ' '; ++*mark)
        assert_true(hello_parse(odd.data, odd.size, name) < 0);
    assert_true(hello_parse((const uint8_t *)"G", 1, name) < 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_answers),
        cmocka_unit_test(test_a_full_range_keeps_its_meanings),
        cmocka_unit_test(test_idle_questions_are_not_reported),
        cmocka_unit_test(test_a_rule_for_a_name_below_localhost_wins),
        cmocka_unit_test(test_only_the_records_are_taken_from_a_reply),
        cmocka_unit_test(test_routes),
        cmocka_unit_test(test_a_hello_reads_the_same_however_split),
        cmocka_unit_test(test_odd_hellos),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
