#pragma once

/* The little of the SSH agent protocol that is read here: enough to tell the kinds of request apart and to
 * audit them. ssh-agent decides what is signed. No sockets here. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each message follows its length, in four bytes. */
#define SSH_HEADER_SIZE sizeof(uint32_t)
#define SSH_MESSAGE_MAX ((size_t)64 * 1024)

/* A message's first byte. */
enum {
    SSH_AGENT_FAILURE = 5,
    SSH_AGENT_SUCCESS = 6,
    SSH_AGENTC_REQUEST_IDENTITIES = 11,
    SSH_AGENT_IDENTITIES_ANSWER = 12,
    SSH_AGENTC_SIGN_REQUEST = 13,
    SSH_AGENT_SIGN_RESPONSE = 14,
    SSH_AGENTC_REMOVE_IDENTITY = 18,
    SSH_AGENTC_REMOVE_ALL_IDENTITIES = 19,
    SSH_AGENTC_EXTENSION = 27,
};

/* Borrowed, unless it is said to be owned. */
typedef struct Bytes {
    uint8_t *data;
    size_t size;
} Bytes;

Bytes bytes_copy(Bytes bytes);
bool bytes_equal(Bytes a, Bytes b);
bool bytes_are(Bytes bytes, const char *text);

typedef enum SshRequestKind {
    SSH_REQUEST_OTHER, /* adding, removing, locking, and all that is malformed */
    SSH_REQUEST_LIST,
    SSH_REQUEST_BIND, /* says which server the connection is for, with that server's signature */
    SSH_REQUEST_SIGN,
} SshRequestKind;

typedef struct SshRequest {
    SshRequestKind kind;
    Bytes key;  /* the host's for a binding, the user's for a signature */
    Bytes user; /* of a signature for a login; else empty */
} SshRequest;

/* A message is given without its length. */
SshRequest ssh_request_parse(Bytes message);
/* The number of keys in an answer to SSH_REQUEST_LIST, and the last of them. 0 if it is malformed. */
size_t ssh_answer_count_keys(Bytes message, Bytes *ret_last);
uint32_t ssh_read_length(const uint8_t header[SSH_HEADER_SIZE]);
