/* The verifier takes any entries, in any order. A line is a field, and an empty line ends an entry. */

#include "audit/verify/verifier.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const common[] = {"_UID=0",    "_HOSTNAME=a",          "UNITBOX_RUN=r",
                                         "MESSAGE=m", "UNITBOX_INVOCATION=i", "UNITBOX_SEQUENCE=1"};
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    /* Without digests, or no entry would get far. */
    const VerifyRequest request = {.directory = "/nonexistent", .counts_only = true};
    Verifier verifier = {&request, .index_fd = -1, .findings = json_array()};
    CLEANUP(entry_clear) Entry entry = {0};

    REQUIRE(nodes_load(&verifier.nodes, &request) == 0);
    for (char *rest = text; rest;) {
        entry_reset(&entry);
        for (const char *line; rest && *(line = strsep(&rest, "\n"));)
            entry_add_field(&entry, line, strlen(line));
        for (size_t i = 0; i < ELEMENTS(common); i++)
            if (!entry.size || !memmem(entry.buffer, entry.size, common[i], strcspn(common[i], "=")))
                entry_add_field(&entry, common[i], strlen(common[i]));
        if (entry_parse(&entry, false))
            runs_take(&verifier, &entry);
    }
    links_finish(&verifier, NULL, false);
    runs_finish(&verifier);
    json_decref(findings_report(&verifier));
    json_decref(verifier.findings);
    nodes_clear(&verifier.nodes);

    Nodes listed = {0};
    AUTO_FREE char *keys = xstrndup((const char *)data, size);
    REQUIRE(nodes_load(&listed, &(VerifyRequest){.keys = keys}) < 0 || listed.count > 0);
    nodes_clear(&listed);
    return 0;
}
