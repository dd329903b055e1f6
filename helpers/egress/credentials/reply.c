/* Chooses, by a reply's head, how its body is read for scrubbing. */

#include "credentials/reply.h"

#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "credentials/framing.h"
#include "credentials/inflate.h"

struct ReplyFilter {
    Scrubber *scrubber;
    Inflater *inflater;
    bool calls_grpc, framed;
    Framing framing;
    ScrubStream stream;
};

static bool has_messages(const Head *head) {
    static const char *const types[] = {"application/grpc", "application/grpc-web", "application/connect"};
    const char *type = head_get(head, "Content-Type");

    for (size_t i = 0; type && i < ELEMENTS(types); i++)
        if (strncasecmp(type, types[i], strlen(types[i])) == 0 && strchr("+; ", type[strlen(types[i])]))
            return true;
    return false;
}

ReplyFilter *reply_filter_new(Scrubber *scrubber, Head *request) {
    static const char *const offers[] = {"grpc-accept-encoding", "connect-accept-encoding"};
    ReplyFilter *filter = xcalloc(1, sizeof(*filter));

    filter->scrubber = scrubber;
    /* The reply's type alone will not do: some servers let a download name it, and a message's end cuts a
     * search short. */
    filter->calls_grpc = request->has_body && has_messages(request);
    head_set(request, "Accept-Encoding", "identity");
    head_remove(request, "Accept-Charset");
    head_remove(request, "Sec-WebSocket-Extensions");
    for (size_t i = 0; i < ELEMENTS(offers); i++)
        if (head_get(request, offers[i]))
            head_set(request, offers[i], "identity");
    return filter;
}

void reply_filter_free(ReplyFilter *filter) {
    if (!filter)
        return;
    inflater_free(filter->inflater);
    framing_clear(&filter->framing);
    scrub_stream_clear(&filter->stream);
    free(filter);
}

/* 1 for gzip or deflate, 0 for none. */
static int find_compression(const Head *reply) {
    int layers = 0;

    for (size_t i = 0; i < reply->n_fields; i++) {
        const char *coding = reply->fields[i].value;

        if (!field_is(&reply->fields[i], "Content-Encoding") || !*coding ||
            strcasecmp(coding, "identity") == 0)
            continue;
        /* S3 repeats these from the upload; neither is a compression. */
        if (strcasecmp(coding, "aws-chunked") == 0 || strcasecmp(coding, "utf-8") == 0)
            continue;
        if (layers++ > 0 || strchr(coding, ',') || !list_has_word("gzip, x-gzip, deflate", coding))
            return fail(EBADMSG,
                        "the server encoded its reply as '%.40s', which cannot be checked for tokens",
                        coding);
    }
    return layers;
}

static int choose_reading(ReplyFilter *filter, Head *reply) {
    /* A strong ETag promises exact bytes, as of a stored file. */
    const char *tag = head_get(reply, "ETag");
    bool stored = tag && tag[0] == '"' && reply->status < 300;

    /* In parts, an echo of the request would give the token away unseen. */
    if (reply->status == 206 && !stored && !head_get(reply, "Last-Modified"))
        return fail(EBADMSG,
                    "the server sent a range of what is no stored file, which cannot be checked for tokens");

    int r = find_compression(reply);
    if (r <= 0) {
        filter->framed = filter->calls_grpc && reply->status == 200 && has_messages(reply);
        return r;
    }

    /* A part cannot be decoded. */
    if (stored && reply->status == 206)
        return 0;

    filter->inflater = inflater_new(stored);
    if (!stored) {
        head_remove(reply, "Content-Encoding");
        reply->length = LENGTH_UNKNOWN;
    }
    return 0;
}

int reply_filter_head(ReplyFilter *filter, Head *reply) {
    if (reply->reason)
        reply->reason = scrubber_text(filter->scrubber, reply, reply->reason);
    for (size_t i = 0; i < reply->n_fields; i++) {
        reply->fields[i].name = scrubber_text(filter->scrubber, reply, reply->fields[i].name);
        reply->fields[i].value = scrubber_text(filter->scrubber, reply, reply->fields[i].value);
    }

    if (reply->upgrade) {
        filter->framed = filter->framing.websocket = true;
        return 0;
    }
    return reply->status >= 200 && reply->has_body ? choose_reading(filter, reply) : 0;
}

static int feed(ReplyFilter *filter, const uint8_t *data, size_t size, bool last, ReplySink sink,
                void *userdata) {
    if (filter->inflater)
        return inflater_feed(filter->inflater, filter->scrubber, data, size, last, sink, userdata);
    if (filter->framed && last)
        return filter->framing.n_header > 0 ? fail(EBADMSG, "the reply ends within a message") : 0;
    if (filter->framed)
        return framing_feed(&filter->framing, filter->scrubber, data, size, sink, userdata);
    scrubber_feed(filter->scrubber, &filter->stream, data, size, last, sink, userdata);
    return 0;
}

int reply_filter_body(ReplyFilter *filter, const uint8_t *data, size_t size, ReplySink sink, void *userdata) {
    return size > 0 ? feed(filter, data, size, false, sink, userdata) : 0;
}

int reply_filter_end(ReplyFilter *filter, ReplySink sink, void *userdata) {
    return feed(filter, NULL, 0, true, sink, userdata);
}
