#pragma once

/* The requests that a person has been asked about.
 *
 * A question is open until it is answered, even after its request has timed out or hung up, so a run cannot
 * ask faster than people answer. An answer serves one request: the one that is held, or else the next
 * identical one. */

#include "base/sha256.h"
#include "io/buffer.h"
#include "io/loop.h"
#include "message/head.h"
#include "policy/policy.h"
#include "rules/match.h"
#include "run/question.h"

#define ANSWER_KEPT_USEC (3600 * USEC_PER_SEC) /* for a request that is no longer held */

#define REASON_GAVE_UP "the agent did not wait for approval"

typedef enum Answer {
    ANSWER_NONE,
    ANSWER_APPROVED,
    ANSWER_REJECTED,
} Answer;

typedef struct Inquiry {
    Question question;
    uint8_t digest[SHA256_SIZE]; /* equal for identical requests */
    Task *holder;                /* woken by the answer; NULL while no request is held */
    Answer answer;
    char *reason;     /* the approver's, or NULL */
    uint64_t expires; /* of the answer, by CLOCK_BOOTTIME */
    TAILQ_ENTRY(Inquiry) link;
} Inquiry;

typedef struct Questions {
    const char *invocation;
    int supervisor_fd; /* -1: nobody is told of new ones */
    const Policy *policy;
    TAILQ_HEAD(, Inquiry) inquiries;
} Questions;

/* A request as the agent sent it. */
typedef struct Asking {
    const Target *target;
    const Head *head;
    const Buffer *body;
    const char *rule;
    bool is_json_rpc; /* its "id" differs each time */
} Asking;

void questions_init(Questions *questions, const Policy *policy);
void questions_deinit(Questions *questions);

/* Finds the inquiry about an identical request that is no longer held, which may have its answer, or else
 * opens one and returns 1. */
int questions_ask(Questions *questions, const Asking *asking, Task *holder, Inquiry **ret);
/* For the holder. If it has acted on an answer, that is used up. */
void questions_leave(Questions *questions, Inquiry *inquiry, bool used);

/* Among those without an answer. */
void questions_list(const Questions *questions, Strv *ret_ids);
Inquiry *questions_find(const Questions *questions, const char *id);
/* Why the request that is held is refused. */
int inquiry_fail_rejected(const Inquiry *inquiry);
int inquiry_fail_unanswered(const Inquiry *inquiry, uint64_t timeout);
void inquiry_answer(Inquiry *inquiry, Answer answer, const char *reason);
