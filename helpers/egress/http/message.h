#pragma once

/* One reading of each message. What two servers could read differently is settled here or refused, and what
 * concerns only one connection is removed, before anything is judged. */

#include "http/head.h"
#include "rules/match.h"

/* `target` names the connection, and gains the method and path as far as they are known. Fails with -EACCES
 * for a request that is meant for elsewhere, -ENAMETOOLONG, or -EBADMSG. */
int request_settle(Head *request, Target *target);
int request_check_trailers(const Head *trailers);

/* Also for a reply's trailers. */
void reply_settle(Head *reply);

/* About what it takes to send. */
size_t head_size(const Head *head);
