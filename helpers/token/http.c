#include "http.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "config.h"
#include "credentials/encoding.h"
#include "libcurl.h"
#include "screen.h"
#include "trust/client-certificate.h"
#include "trust/pem.h"
#include "trust/trust.h"

/* GitHub describes each of up to 500 repositories. */
#define REPLY_SIZE_MAX (8 * MIB)
/* Less than other runs wait for a refresh token, and than the unit has to stop. */
#define UNREPEATABLE_TIMEOUT_MSEC 50000

struct Http {
    CURL *curl;
    char *roots;
    char error[CURL_ERROR_SIZE];
    char *refusal; /* why an address was not connected to */
};

/* Parsing the host's bundle takes longer than a whole start; its folder of hashed names is read on demand. */
static int make_roots(const Minter *minter, char **ret) {
    const char *extra = minter->helper->trust_ca, *bundle = trust_host_bundle();
    AUTO_FREE char *host = NULL;

    if (bundle && !libcurl.version_info(CURLVERSION_NOW)->capath) {
        int r = file_read(AT_FDCWD, bundle, 16 * MIB, &host, NULL);
        if (r < 0)
            return r;
    }
    *ret = xasprintf("%s%s", extra ? extra : "", host ? host : "");
    return 0;
}

static int http_open(Minter *minter) {
    char *roots;

    int r = libcurl_load();
    if (r < 0 || (r = make_roots(minter, &roots)) < 0)
        return r;
    minter->http = xcalloc(1, sizeof(Http));
    minter->http->curl = must(libcurl.easy_init());
    minter->http->roots = roots;
    return 0;
}

void http_free(Http *http) {
    if (!http)
        return;
    libcurl.easy_cleanup(http->curl);
    free(http->roots);
    free(http->refusal);
    free(http);
}

static size_t receive(char *data, size_t one, size_t size, void *userdata) {
    HttpReply *reply = userdata;

    if (reply->size + size > REPLY_SIZE_MAX)
        return 0;
    reply->text = must(realloc(reply->text, reply->size + size + 1));
    *(char *)mempcpy(reply->text + reply->size, data, size) = 0;
    reply->size += size;
    return size;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is libcurl's.
static int on_sending(void *userdata, char *remote, char *local, int remote_port, int local_port) {
    ((Minter *)userdata)->may_have_acted = true;
    return CURL_PREREQFUNC_OK;
}

static void configure(Http *http, const char *url, HttpReply *reply) {
    CURL *curl = http->curl;

    libcurl.easy_setopt(curl, CURLOPT_URL, url);
    libcurl.easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "https");
    libcurl.easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    libcurl.easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    libcurl.easy_setopt(curl, CURLOPT_CAINFO, NULL);
    if (*http->roots)
        libcurl.easy_setopt(curl, CURLOPT_CAINFO_BLOB,
                            (&(struct curl_blob){http->roots, strlen(http->roots)}));
    libcurl.easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)CALL_TIMEOUT_MSEC);
    libcurl.easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CALL_TIMEOUT_MSEC);
    libcurl.easy_setopt(curl, CURLOPT_USERAGENT, "unitbox/" UNITBOX_VERSION);
    libcurl.easy_setopt(curl, CURLOPT_ERRORBUFFER, http->error);
    libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, reply);
}

static curl_socket_t open_screened(void *userdata, curlsocktype purpose, struct curl_sockaddr *address) {
    const Minter *minter = userdata;

    if (screen_address(&minter->policy->network, &address->addr) >= 0)
        return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    string_replace(&minter->http->refusal, xstrdup(failure_message()));
    return CURL_SOCKET_BAD;
}

static void choose_route(const Minter *minter, const char *url) {
    const NetworkPolicy *network = &minter->policy->network;
    AUTO_FREE char *host = issuer_host(url);
    CURL *curl = minter->http->curl;

    if (minter->policy->owner && !network_uses_proxy(network, host)) {
        libcurl.easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_screened);
        libcurl.easy_setopt(curl, CURLOPT_OPENSOCKETDATA, minter);
    }
    /* Both are set either way, so that no variable has a say. */
    libcurl.easy_setopt(curl, CURLOPT_NOPROXY, "");
    libcurl.easy_setopt(curl, CURLOPT_PROXY, network_uses_proxy(network, host) ? network->proxy.host : "");
    libcurl.easy_setopt(curl, CURLOPT_PROXYPORT, (long)network->proxy.port);
    if (minter->proxy_login) {
        /* libcurl decodes it. */
        AUTO_FREE char *login = percent_encode(minter->proxy_login, ":");
        libcurl.easy_setopt(curl, CURLOPT_PROXYUSERPWD, login);
    }
}

static void set_blob(CURL *curl, CURLoption option, const char *text) {
    AUTO_FREE char *data = xstrdup(text);

    libcurl.easy_setopt(curl, option, (&(struct curl_blob){data, strlen(data), CURL_BLOB_COPY}));
}

/* For the next call alone. */
static int present_certificate(const Minter *minter) {
    const char *key = minter->client_key ?: minter->client_certificate;
    CLEANUP(client_certificate_freep) ClientCertificate *client = NULL;
    AUTO_FREE char *pem = NULL;

    int r = client_certificate_parse(minter->client_certificate, key, &client);
    if (r < 0)
        return r;
    AUTO_FREE char *ordered = client_certificate_format(client);
    r = pem_find_private_key(key, &pem);
    if (r < 0)
        return r;
    set_blob(minter->http->curl, CURLOPT_SSLCERT_BLOB, ordered);
    set_blob(minter->http->curl, CURLOPT_SSLKEY_BLOB, pem);
    return 0;
}

static CURLcode perform(Minter *minter, const HttpRequest *request, HttpReply *reply) {
    struct curl_slist *headers = NULL;
    AUTO_FREE char *body = request->json ? json_format(request->json) : NULL;
    CURL *curl = minter->http->curl;

    configure(minter->http, request->url, reply);
    choose_route(minter, request->url);
    if (request->is_unrepeatable)
        libcurl.easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)UNREPEATABLE_TIMEOUT_MSEC);
    for (size_t i = 0; i < ELEMENTS(request->headers); i++)
        if (request->headers[i])
            headers = must(libcurl.slist_append(headers, request->headers[i]));
    if (request->json)
        headers = must(libcurl.slist_append(headers, "Content-Type: application/json"));
    if (request->form)
        string_replace(&body, strv_join(request->form, "&"));
    if (body)
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    libcurl.easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    libcurl.easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    libcurl.easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_sending);
    libcurl.easy_setopt(curl, CURLOPT_PREREQDATA, minter);

    if (request->aws) {
        AUTO_FREE char *provider = xasprintf("aws:amz:%s:sts", minter->credential->region);
        libcurl.easy_setopt(curl, CURLOPT_AWS_SIGV4, provider);
        libcurl.easy_setopt(curl, CURLOPT_USERNAME, request->aws->key_id);
        libcurl.easy_setopt(curl, CURLOPT_PASSWORD, request->aws->key);
    }

    curl_off_t seconds = 0;
    CURLcode code = libcurl.easy_perform(curl);
    libcurl.easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    libcurl.easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    minter->retry_after = (uint64_t)MIN(MAX(seconds, 0), 3600) * USEC_PER_SEC;
    /* Drops its copies of the secrets, and keeps the connection. */
    libcurl.easy_reset(curl);
    libcurl.slist_free_all(headers);
    return code;
}

static bool may_pass(CURLcode code) {
    static const CURLcode passing[] = {CURLE_COULDNT_RESOLVE_PROXY,
                                       CURLE_COULDNT_RESOLVE_HOST,
                                       CURLE_COULDNT_CONNECT,
                                       CURLE_OPERATION_TIMEDOUT,
                                       CURLE_SSL_CONNECT_ERROR,
                                       CURLE_GOT_NOTHING,
                                       CURLE_SEND_ERROR,
                                       CURLE_RECV_ERROR,
                                       CURLE_PARTIAL_FILE};

    for (size_t i = 0; i < ELEMENTS(passing); i++)
        if (code == passing[i])
            return true;
    return false;
}

/* Only the members that are meant for people: the rest of a reply could hold anything. */
static char *find_reason(const HttpReply *reply) {
    static const char *const members[] = {"error", "error_description", "message"};
    static const char *const elements[] = {"Code", "Message"};
    CLEANUP(strv_clear) Strv parts = {0};

    for (size_t i = 0; i < ELEMENTS(members); i++)
        if (json_get_string(reply->json, members[i]))
            strv_add(&parts, json_get_string(reply->json, members[i]));
    strv_from_json(&parts, json_object_get(reply->json, "errors"));
    for (size_t i = 0; !reply->json && i < ELEMENTS(elements); i++) {
        char *text = xml_text(reply->text, elements[i]);
        if (text)
            strv_take(&parts, text);
    }
    return strv_join(&parts, ": ");
}

int http_call(Minter *minter, const HttpRequest *request, HttpReply *reply) {
    *reply = (HttpReply){.text = xstrdup("")};
    int r = minter->http ? 0 : http_open(minter);
    if (r < 0)
        return r;
    int shown = (int)strcspn(request->url, "?");
    AUTO_FREE char *host = issuer_host(request->url);
    const Policy *policy = minter->policy;
    if (policy->owner && network_uses_proxy(&policy->network, host) &&
        (r = screen_host(&policy->network, host)) < 0)
        return fail_context(r, "cannot reach %.*s", shown, request->url);
    r = minter->client_certificate ? present_certificate(minter) : 0;
    if (r < 0)
        return r;

    CURLcode code = perform(minter, request, reply);
    AUTO_FREE char *refusal = TAKE(minter->http->refusal);
    if (refusal && code == CURLE_COULDNT_CONNECT)
        return fail(EACCES, "cannot reach %.*s: %s", shown, request->url, refusal);
    /* A gateway's 502 or 504 does not say what the issuer behind it did. */
    if (reply->status >= 300 && reply->status != 502 && reply->status != 504)
        minter->may_have_acted = false;
    if (code == CURLE_WRITE_ERROR)
        return fail(EFBIG, "%.*s sent more than %s", shown, request->url, format_size(REPLY_SIZE_MAX).text);
    if (code != CURLE_OK)
        return fail(may_pass(code) ? EAGAIN : ECONNREFUSED, "cannot reach %.*s: %s%s", shown, request->url,
                    *minter->http->error ? minter->http->error : libcurl.easy_strerror(code),
                    code == CURLE_PEER_FAILED_VERIFICATION ? "; a private CA needs TrustCA= in [Network]"
                                                           : "");

    json_parse(reply->text, reply->size, &reply->json);
    if (reply->status / 100 == 2)
        return 0;

    AUTO_FREE char *reason = find_reason(reply), *quote = minter_quote(minter, reason);
    /* GitHub's rate limit is a 403 with Retry-After, and STS's a 400. */
    bool later = reply->status == 429 || reply->status >= 500 || minter->retry_after > 0 ||
                 text_after(reason, "Throttling");
    return fail(later ? EAGAIN : EACCES, "%.*s answered %ld%s%s", shown, request->url, reply->status,
                *quote ? ": " : "", quote);
}

void http_reply_clear(HttpReply *reply) {
    free(reply->text);
    json_decref(reply->json);
    *reply = (HttpReply){0};
}

void form_add(Strv *form, const char *name, const char *value) {
    AUTO_FREE char *encoded = value ? percent_encode(value, "") : NULL;

    if (encoded)
        strv_take(form, xasprintf("%s=%s", name, encoded));
}

char *xml_text(const char *xml, const char *element) {
    AUTO_FREE char *tag = xasprintf("<%s>", element);

    const char *start = strstr(xml, tag);
    if (!start)
        return NULL;
    start += strlen(tag);
    return xstrndup(start, strcspn(start, "<"));
}
