#include "rules/name-servers.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/quantity.h"

PrefixList name_servers_read(const char *path) {
    AUTO_FREE char *text = NULL;
    PrefixList list = {0};
    char word[INET6_ADDRSTRLEN];
    Address address;

    if (file_read(AT_FDCWD, path, 64 * KIB, &text, NULL) >= 0)
        for (char *state, *line = strtok_r(text, "\n", &state); line; line = strtok_r(NULL, "\n", &state))
            if (sscanf(line, " nameserver %45[0-9a-fA-F.:]", word) == 1 && address_parse(word, &address))
                *ARRAY_APPEND(list.items, list.count) =
                    (Prefix){address, address.family == AF_INET ? 32 : 128};
    if (list.count == 0)
        *ARRAY_APPEND(list.items, list.count) = (Prefix){{AF_INET, {127, 0, 0, 1}}, 32};
    return list;
}
