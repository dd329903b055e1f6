#pragma once

/* Keeps the secrets of the rules' paths out of what the proxy records and shows. */

#include "proxy/audit-queue.h"
#include "run/question.h"

/* A copy of `record` without them. Its texts last as long as `storage`. */
AuditRecord record_hide_secrets(const Policy *policy, const AuditRecord *record, Strv *storage);

/* In its URL, headers and body. */
void question_hide_secrets(const Policy *policy, const Target *target, Question *question);
