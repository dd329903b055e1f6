#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The range from which systemd takes dynamic users. No login has one of these. */
static inline bool uid_is_dynamic(uint64_t uid) {
    return uid >= 61184 && uid <= 65519;
}
