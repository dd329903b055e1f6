/* The agent may ask for TLS, sends its start-up message, and is asked for a password. That is a placeholder,
 * and chooses the credential. Only then is the server dialled, and once that has accepted the real login, the
 * relay takes over. A connection may instead bring a CancelRequest for another.
 *
 * Each of the two streams closes by itself, and the last one frees the connection. */

#include "postgres/connection.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "postgres/backend.h"
#include "postgres/relay.h"
#include "postgres/startup.h"
#include "tls/failure.h"

#define SQLSTATE_BAD_PASSWORD "28P01"
#define SQLSTATE_TRY_LATER "57P03"
#define SQLSTATE_SHUTDOWN "57P01"

typedef enum Phase {
    PHASE_STARTUP,
    PHASE_PASSWORD,
    PHASE_LOGIN,
    PHASE_CANCEL,
    PHASE_RELAY,
    PHASE_OVER,
} Phase;

typedef struct Connection {
    Stream agent;
    Backend backend;
    Proxy *proxy;
    Route route;
    Phase phase;
    Startup startup;
    DatabaseSession session;
    char *user, *placeholder;
    Relay relay; /* in PHASE_RELAY */
    bool agent_closed, server_closed;
    LIST_ENTRY(Connection) link;
} Connection;

static void end(Connection *connection) {
    if (connection->phase == PHASE_RELAY)
        relay_deinit(&connection->relay);
    connection->phase = PHASE_OVER;
    if (!connection->agent_closed)
        task_wake(&connection->agent.transport.task);
    if (!connection->server_closed)
        task_wake(&connection->backend.stream.transport.task);
}

/* With failure_message(). `rule` and `suggestion` may be NULL. */
static void refuse(Connection *connection, const char *sqlstate, const Rule *rule, const char *suggestion) {
    const DatabaseSession *session = &connection->session;
    AUTO_FREE char *reason = xstrdup(failure_message());
    AUTO_FREE char *message = xasprintf("%s%s%s", reason, suggestion ? "; add " : "", suggestion ?: "");
    Target target = session->path ? session->target : route_target(&connection->route);

    audit_queue_add(connection->proxy->audit_queue,
                    &(AuditRecord){AUDIT_CONNECT_DENY, target, connection->backend.address,
                                   .credential = session->credential ? session->credential->name : NULL,
                                   .rule = rule, .reason = reason, .suggestion = suggestion});
    if (!connection->agent.handshaking)
        write_error(&connection->agent.transport.out, "FATAL", sqlstate, message);
    end(connection);
}

static void start_cancel(Connection *connection, Reader body) {
    CLEANUP(buffer_clear) Buffer request = {0};
    uint32_t process = read_number(&body, 4), secret = read_number(&body, 4);
    Connection *other;

    LIST_FOREACH(other, &connection->proxy->databases->connections, link)
    if (other->phase == PHASE_RELAY && other->relay.agent_key.process == process &&
        other->relay.agent_key.secret == secret)
        break;
    if (!other || relay_cancel(&other->relay)) {
        end(connection);
        return;
    }

    size_t start = packet_begin(&request, 0);
    write_number(&request, WIRE_CANCEL, 4);
    write_number(&request, other->relay.server_key.process, 4);
    write_number(&request, other->relay.server_key.secret, 4);
    packet_end(&request, start);
    connection->route = other->route;
    connection->backend.certificate = other->backend.certificate;
    connection->phase = PHASE_CANCEL;
    backend_start(&connection->backend, connection->proxy, &connection->route, &request, NULL);
}

static void ask_password(Connection *connection, uint32_t version) {
    const Strv *extensions = &connection->startup.extensions;
    Buffer *out = &connection->agent.transport.out;

    if (version != WIRE_VERSION_3 || extensions->count > 0) {
        size_t start = packet_begin(out, 'v');

        write_number(out, WIRE_VERSION_3, 4);
        write_number(out, (uint32_t)extensions->count, 4);
        STRV_FOREACH (extension, extensions)
            write_string(out, extension);
        packet_end(out, start);
    }
    write_packet(out, 'R', &(uint32_t){htonl(AUTH_PASSWORD)}, 4);
    connection->phase = PHASE_PASSWORD;
}

static int start_tls(Connection *connection, const Packet *packet) {
    Stream *agent = &connection->agent;
    SSL *tls;

    if (agent->tls || agent->transport.in.size > packet->size)
        return fail(EPROTO, "it asks for TLS out of place");
    int r = tls_for_agent(connection->proxy->tls, connection->route.host->name, &tls);
    if (r < 0)
        return r;
    buffer_append(&agent->transport.out, "S", 1);
    stream_start_tls(agent, tls);
    return 0;
}

static int on_startup(Connection *connection, const Packet *packet) {
    Reader body = packet->body;
    uint32_t code = read_number(&body, 4);

    if (code == WIRE_SSL)
        return start_tls(connection, packet);
    if (code == WIRE_GSSENC)
        buffer_append(&connection->agent.transport.out, "N", 1);
    else if (code == WIRE_CANCEL)
        start_cancel(connection, body);
    else if (code >> 16 != WIRE_VERSION_3 >> 16)
        return fail(EPROTO, "it does not speak version 3 of PostgreSQL's protocol");
    else {
        int r = startup_parse(body, &connection->startup);
        if (r < 0)
            return r;
        ask_password(connection, code);
    }
    return 0;
}

static void start_login(Connection *connection, const Login *login) {
    CLEANUP(buffer_clear) Buffer greeting = {0};
    Proxy *proxy = connection->proxy;
    Target server = route_target(&connection->route);
    CLEANUP(decision_clear)
    Decision decision = database_session_open(proxy->policy, login->credential, &server,
                                              connection->startup.database, &connection->session);

    ceilings_bound_session(&proxy->ceilings, &connection->session, &decision);
    if (decision.verdict == VERDICT_DENY) {
        fail(EACCES, "%s", decision.reason);
        refuse(connection, SQLSTATE_REFUSED, decision.rule, decision.suggestion);
    } else if (login_check(login) < 0)
        refuse(connection, SQLSTATE_TRY_LATER, NULL, NULL);
    else if (startup_write(&connection->startup, &connection->session, login->user, &greeting) < 0 ||
             proxy_charge(proxy, greeting.size + strlen(server.host)) < 0)
        refuse(connection, SQLSTATE_REFUSED, NULL, NULL);
    else {
        connection->user = xstrdup(login->user);
        connection->backend.certificate = credentials_certificate(proxy->credentials, login->credential);
        connection->phase = PHASE_LOGIN;
        backend_start(&connection->backend, proxy, &connection->route, &greeting, login->password);
    }
}

static int on_password(Connection *connection, const Packet *packet) {
    Reader body = packet->body;
    Login login;

    if (packet->type != 'p')
        return fail(EPROTO, "it sent no password");
    if (!credentials_find_login(connection->proxy->credentials, read_string(&body), &login))
        return fail(EKEYREJECTED, "its password is not the placeholder of a credential");
    connection->placeholder = xstrdup(login.placeholder);
    start_login(connection, &login);
    return 0;
}

static void greet(Connection *connection) {
    Transport *transport = &connection->agent.transport;

    while (connection->phase <= PHASE_PASSWORD && !connection->agent.handshaking &&
           !transport_is_full(transport)) {
        bool typed = connection->phase == PHASE_PASSWORD;
        Packet packet = {0};
        Arrival arrival = (typed ? packet_peek : packet_peek_untyped)(&transport->in, &packet);
        int r;

        if (arrival == ARRIVAL_BAD || packet.size > STARTUP_SIZE_MAX)
            r = fail(EPROTO,
                     "it does not start as a PostgreSQL client does; sslnegotiation=direct is not supported");
        else if (arrival != ARRIVAL_WHOLE)
            break;
        else {
            r = (typed ? on_password : on_startup)(connection, &packet);
            buffer_consume(&transport->in, packet.size);
        }
        if (r == -EKEYREJECTED)
            refuse(connection, SQLSTATE_BAD_PASSWORD, NULL, NULL);
        else if (r < 0)
            refuse(connection, r == -EPROTO ? SQLSTATE_PROTOCOL : SQLSTATE_REFUSED, NULL, NULL);
    }
}

/* Vault drops the user of a lease that has been replaced. A session's locks and temporary tables cannot move
 * to another, so it ends between two transactions, in the way that pools know from a server's restart. */
static void check_lease(Connection *connection) {
    Login login;

    if (connection->agent.transport.in.size == 0 || connection->agent.transport.in.data[0] == 'X' ||
        !relay_is_idle(&connection->relay) ||
        !credentials_find_login(connection->proxy->credentials, connection->placeholder, &login) ||
        streq(login.user ?: "", connection->user))
        return;
    fail(ESTALE, "the lease of its database user has been replaced; connect again");
    relay_end(&connection->relay, SQLSTATE_SHUTDOWN);
}

static Need drain(Transport *transport) {
    transport->output_end = END_CLEAN;
    return transport_is_drained(transport) || transport->output_failed ? NEED_CLOSING : NEED_WAKING;
}

static Need step_agent(Stream *stream) {
    Connection *connection = CONTAINER(stream, Connection, agent);
    Transport *transport = &stream->transport;
    Need need = NEED_INPUT;

    greet(connection);
    if (connection->phase == PHASE_RELAY) {
        check_lease(connection);
        need = relay_step_agent(&connection->relay);
        if (connection->relay.ended)
            end(connection);
    } else if (connection->phase <= PHASE_LOGIN && transport->input_end) {
        int r = connection->backend.dial ? fail(EPIPE, "it was closed before it was connected") : 0;

        if (stream->handshaking)
            r = tls_fail_agent_handshake(stream->tls, stream->tls_error);
        if (r < 0)
            refuse(connection, SQLSTATE_PROTOCOL, NULL, NULL);
        end(connection);
    } else if (transport->in.size >= QUEUE_FULL)
        need = NEED_WAKING;
    return connection->phase == PHASE_OVER ? drain(transport) : need;
}

static void await_login(Connection *connection) {
    Backend *backend = &connection->backend;
    Transport *agent = &connection->agent.transport;

    int r = backend_step(backend);
    if (r == -EINPROGRESS)
        return;
    if (r == -EACCES && backend->dial)
        refuse(connection, SQLSTATE_REFUSED, NULL, dial_suggestion(backend->dial));
    else if (r < 0)
        refuse(connection, *backend->sqlstate ? backend->sqlstate : SQLSTATE_UNREACHABLE, NULL, NULL);
    else if (connection->phase == PHASE_CANCEL)
        end(connection);
    else {
        write_packet(&agent->out, 'R', &(uint32_t){htonl(AUTH_OK)}, 4);
        relay_init(&connection->relay, connection->proxy->databases,
                   &(Clearance){connection->proxy, &connection->session, connection->user}, agent,
                   &backend->stream.transport);
        connection->phase = PHASE_RELAY;
        task_wake(&agent->task);
    }
}

static Need step_server(Stream *stream) {
    Connection *connection = CONTAINER(stream, Connection, backend.stream);

    if (connection->phase == PHASE_LOGIN || connection->phase == PHASE_CANCEL)
        await_login(connection);
    if (connection->phase == PHASE_RELAY)
        return relay_step_server(&connection->relay);
    if (connection->phase != PHASE_OVER)
        return NEED_INPUT;
    /* Without a Terminate, the server logs a fault. One try is enough, as it may be stuck writing. */
    if (stream->tls && !stream->handshaking && connection->user)
        write_packet(&stream->transport.out, 'X', NULL, 0);
    stream->transport.output_end = END_CLEAN;
    return NEED_CLOSING;
}

static void release(Connection *connection) {
    if (!connection->agent_closed || !connection->server_closed)
        return;
    LIST_REMOVE(connection, link);
    connection->proxy->n_connections--;
    startup_clear(&connection->startup);
    database_session_clear(&connection->session);
    free(connection->user);
    free(connection->placeholder);
    free(connection);
}

static void close_agent(Connection *connection) {
    if (!connection->agent_closed)
        stream_close(&connection->agent, connection->agent.end_sent);
    connection->agent_closed = true;
}

static void close_server(Connection *connection) {
    if (!connection->server_closed)
        backend_close(&connection->backend);
    connection->server_closed = true;
}

static void finish_agent(Stream *stream) {
    Connection *connection = CONTAINER(stream, Connection, agent);

    close_agent(connection);
    release(connection);
}

static void finish_server(Stream *stream) {
    Connection *connection = CONTAINER(stream, Connection, backend.stream);

    close_server(connection);
    release(connection);
}

static void destroy(Connection *connection) {
    end(connection);
    close_agent(connection);
    close_server(connection);
    release(connection);
}

void postgres_start(Proxy *proxy, const Route *route, int fd) {
    static const StreamOwner agent_owner = {step_agent, finish_agent},
                             server_owner = {step_server, finish_server};
    Connection *connection = xcalloc(1, sizeof(*connection));

    if (!proxy->databases) {
        proxy->databases = xcalloc(1, sizeof(Databases));
        proxy->databases->parser = parser_new();
    }
    connection->proxy = proxy;
    connection->route = *route;
    stream_init(&connection->agent, &agent_owner);
    stream_init(&connection->backend.stream, &server_owner);
    LIST_INSERT_HEAD(&proxy->databases->connections, connection, link);
    proxy->n_connections++;
    if (stream_start(&connection->agent, fd, NULL) < 0) {
        route_refuse(proxy, route, NULL, failure_message(), NULL);
        destroy(connection);
    }
}

static Connection *first_connection(const Proxy *proxy) {
    return proxy->databases ? LIST_FIRST(&proxy->databases->connections) : NULL;
}

/* A denial of only some statements ends a session too, since its terms were fixed at the login. */
static bool is_cut_by(const Connection *connection, const Rule *rule) {
    const Target *target = &connection->session.target;
    const Proxy *proxy = connection->proxy;

    if (!rule)
        return route_is_denied_by(proxy, &connection->route, connection->backend.address, NULL) ||
               (target->path && ceilings_have_narrowed(&proxy->ceilings, proxy->policy, target));

    Rule whole = *rule;
    if (scheme_is_sql(rule->scheme))
        whole.conditions.count = 0;
    return route_is_denied_by(proxy, &connection->route, connection->backend.address, rule) ||
           (target->path && rule_matches(&whole, target));
}

size_t postgres_cut(Proxy *proxy, const Rule *rule) {
    AUTO_FREE char *reason = describe_cut(rule);
    size_t count = 0;

    for (Connection *connection = first_connection(proxy); connection;
         connection = LIST_NEXT(connection, link)) {
        if (connection->phase == PHASE_OVER || !is_cut_by(connection, rule))
            continue;
        fail(EACCES, "%s", reason);
        if (connection->phase == PHASE_RELAY) {
            relay_end(&connection->relay, SQLSTATE_REFUSED);
            end(connection);
        } else
            refuse(connection, SQLSTATE_REFUSED, rule, NULL);
        count++;
    }
    return count;
}

bool postgres_is_draining(const Proxy *proxy) {
    for (Connection *connection = first_connection(proxy); connection;
         connection = LIST_NEXT(connection, link))
        if (connection->phase == PHASE_RELAY && connection->agent.source.hung_up &&
            (!connection->agent.transport.input_end || connection->agent.transport.in.size > 0))
            return true;
    return false;
}

void postgres_close(Proxy *proxy) {
    for (Connection *connection = first_connection(proxy), *next; connection; connection = next) {
        next = LIST_NEXT(connection, link);
        destroy(connection);
    }
    if (proxy->databases)
        parser_free(proxy->databases->parser);
    free(TAKE(proxy->databases));
}
