/* One query over UDP, and the same bytes as a TCP stream and as a name server's reply. Only allowed names may
 * get an address. */

#include "dns/stub.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(rig_freep) Rig *rig = rig_new(RIG_POLICY, false, false);
    CLEANUP(buffer_clear) Buffer reply = {0};
    Transport transport = {0};

    for (size_t i = 0; i < 2; i++) {
        RecordSet set = {.type = i ? ns_t_srv : ns_t_txt};

        record_set_read(&set, data, size);
        REQUIRE((set.count == 0) == (set.answers.size == 0) && set.answers.size < NS_MAXMSG - NS_PACKETSZ);
        buffer_clear(&set.answers);
    }
    REQUIRE(stub_answer(&rig->proxy, data, size, NS_PACKETSZ, &reply));
    REQUIRE(reply.size <= MIN(size + 28, NS_PACKETSZ));
    buffer_append(&transport.in, data, size);
    stub_step(&rig->proxy, &transport);
    buffer_clear(&transport.in);
    buffer_clear(&transport.out);

    for (size_t i = 0; i < rig->proxy.hosts.count; i++) {
        const char *name = rig->proxy.hosts.items[i]->name;

        REQUIRE(text_only(name, ASCII_LETTERS ASCII_DIGITS "-_.") && !streq(name, "no.wild.test"));
        REQUIRE(streq(name, "api.test") || streq(name, "db.test") || text_ends_with(name, ".wild.test"));
    }
    return 0;
}
