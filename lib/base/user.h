#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The range from which systemd takes dynamic users. No login has one of these. */
static inline bool uid_is_dynamic(uint64_t uid) {
    return uid >= 61184 && uid <= 65519;
}

/* Someone on whose behalf a root process works. All zeroes is root. */
typedef struct Caller {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t n_groups;
    bool is_self; /* this process is that user, as when a verb does not go through the broker */
} Caller;

/* Whoever connected the socket, as the kernel recorded it then. */
int caller_from_socket(int fd, Caller *ret);
Caller caller_self(void);
bool caller_is_in_group(const Caller *caller, gid_t gid);
void caller_clear(Caller *caller);

Caller caller_copy(const Caller *caller);

/* Until caller_leave(), the kernel checks this thread's access by the caller's rights; no capability counts.
 * The real user stays root, so the caller cannot signal or trace the process. Both do nothing for root or
 * for caller_self(), and abort if they fail. They keep errno and the failure message. */
void caller_enter(const Caller *caller);
void caller_leave(const Caller *caller);

/* A word is a number or a name, never both, so an account named like another's number gains nothing. */
bool account_find_id(const char *word, bool is_group, uint64_t *ret);
