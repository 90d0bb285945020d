// A load generator for any broker that speaks the RabbitMQ Stream protocol and AMQP 0-9-1.
// It is in C so that the broker, not the client, is what gets measured. It only ever dials 127.0.0.1.
//
//   load MODE key=value ...        prints one line of JSON; exits 1 on a lost, repeated or refused message
//
//   stream-publish   port name n size [size_max] batch window [logs]   confirmed publishes over `logs` streams
//   stream-replay    port name n [readers] [offset]                    every reader reads n messages, by default from the start
//   stream-tail      port name n size batch window readers             one publisher, `readers` live subscribers
//   stream-latency   port name n size                                  publish one, wait for its delivery
//   stream-groups    port name n                                       store an offset for each of n groups
//   stream-spread    port name n size                                  create n streams, with one message in each
//   queue-publish    port name n size [size_max] window type [logs] [fanout] [props]
//   queue-drain      port name n type prefetch ack_every
//   queue-flow       queue-publish and queue-drain at once
//   queue-latency    port name n size type
//   queue-get        port name n                                       basic.get and ack, one at a time
//   queue-rpc        port name n size window                           requests, answered by direct reply-to
//
// Built with -DTLS -lssl, it speaks TLS, and checks no certificate.
// store=1 makes each reader a group of its own, which stores its offset after every chunk.
// props=1 gives every message its own message-id and headers, as Celery and most frameworks do.
//
// For queues. They are named NAME-0, NAME-1 and so on, and an exchange is named NAME.
//   declare=0      the caller has declared everything       from=I        consume from queue I
//   keys=K         publish to the exchange, each message with a new key: its number modulo K, a dot and its number
//   shards=K       publish to the exchange, with the header `shard`, which is the message's number modulo K
//   priorities=K   give messages a random priority below K  ordered=0     accept deliveries in any order
//   tx=K           commit every K messages, with no confirms
//   shuffle=1      acknowledge each group of ack_every singly, in random order
//   requeues=K     requeue K deliveries for each one acknowledged; the rate counts them all
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef TLS
#include <fcntl.h>
#include <openssl/ssl.h>
#endif

typedef uint8_t u8;
typedef uint64_t u64;
typedef struct { u8 *p; size_t start, end, cap; } Buf;
typedef struct { int fd; Buf in, out; u64 seen, last_tag, missing; char group[24]; void *tls; } Conn;

static int argc_; static char **argv_;
static u8 noise[1 << 24];
static long size_min, size_max, props;
static u64 body_bytes, rng = 88172645463325252ull;

static void die(const char *why) { printf("{\"error\": \"%s\"}\n", why); exit(1); }
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
static u64 random64(void) { rng ^= rng << 13; rng ^= rng >> 7; return rng ^= rng << 17; }
static const char *text(const char *key, const char *fallback) {
    size_t k = strlen(key);
    for (int i = 2; i < argc_; i++) if (!strncmp(argv_[i], key, k) && argv_[i][k] == '=') return argv_[i] + k + 1;
    return fallback;
}
static long number(const char *key, long fallback) { const char *v = text(key, 0); return v ? atol(v) : fallback; }
static const char *log_name(long i) { static char s[300]; snprintf(s, sizeof s, "%s-%ld", text("name", "load"), i); return s; }
static long next_size(void) { long s = size_min + random64() % (size_max - size_min + 1); body_bytes += s; return s; }
static const u8 *some_noise(long size) { return noise + random64() % (size < 1 << 20 ? 1 << 22 : sizeof noise - size); }
static const char *new_id(void) { static char id[40]; snprintf(id, sizeof id, "%016lx%016lx", random64(), random64()); return id; }

// ---- buffers and sockets ----
static void room(Buf *b, size_t n) {
    if (b->start == b->end) b->start = b->end = 0;
    if (b->end + n > b->cap) b->p = realloc(b->p, b->cap = 2 * (b->end + n));
}
static void raw(Buf *b, const void *p, size_t n) { room(b, n); memcpy(b->p + b->end, p, n); b->end += n; }
static inline void set(u8 *p, int width, u64 v) { while (width--) { p[width] = v; v >>= 8; } }
static inline u64 get(const u8 *p, int width) { u64 v = 0; while (width--) v = v << 8 | *p++; return v; }
static inline void put(Buf *b, int width, u64 v) { room(b, width); set(b->p + b->end, width, v); b->end += width; }
static void str(Buf *b, int width, const char *s) { put(b, width, strlen(s)); raw(b, s, strlen(s)); }

#ifdef TLS
static void secure(Conn *c) {
    c->tls = SSL_new(SSL_CTX_new(TLS_client_method()));
    SSL_set_mode(c->tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    if (!SSL_set_fd(c->tls, c->fd) || SSL_connect(c->tls) != 1) die("the TLS handshake failed");
    fcntl(c->fd, F_SETFL, O_NONBLOCK);
}
// Each call of `step` moves one record. A read stops while a whole one still fits, so that none waits where poll cannot see it.
static ssize_t move_records(Conn *c, int (*step)(SSL *, void *, int), u8 *p, size_t n, size_t spare) {
    size_t done = 0; int k = 0;
    while (done + spare < n && (k = step(c->tls, p + done, n - done)) > 0) done += k;
    if (done) return done;
    int why = SSL_get_error(c->tls, k);
    errno = why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? EAGAIN : EPIPE;
    return -1;
}
static int write_record(SSL *tls, void *p, int n) { return SSL_write(tls, p, n); }
static ssize_t transmit(Conn *c, u8 *p, size_t n) { return move_records(c, write_record, p, n, 0); }
static ssize_t receive(Conn *c, u8 *p, size_t n) { return move_records(c, SSL_read, p, n, 16384); }
#else
static void secure(Conn *c) { (void)c; }
static ssize_t transmit(Conn *c, u8 *p, size_t n) { return send(c->fd, p, n, MSG_DONTWAIT | MSG_NOSIGNAL); }
static ssize_t receive(Conn *c, u8 *p, size_t n) { return recv(c->fd, p, n, 0); }
#endif
static void dial(Conn *c) {
    struct sockaddr_in a = {.sin_family = AF_INET, .sin_port = htons(number("port", 0)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int on = 1;
    c->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(c->fd, (void *)&a, sizeof a)) die("cannot connect");
    setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    secure(c);
}
// Sends what each connection has queued, then waits until one of them can make progress.
static void pump(Conn *cs, int n, int wait) {
    static struct pollfd fds[4100];
    for (int i = 0; i < n; i++) {
        Buf *o = &cs[i].out;
        if (o->end > o->start) {
            ssize_t k = transmit(cs + i, o->p + o->start, o->end - o->start);
            if (k < 0 && errno != EAGAIN) die("the broker closed the connection");
            if (k > 0) o->start += k;
        }
        fds[i] = (struct pollfd){cs[i].fd, POLLIN | (o->end > o->start ? POLLOUT : 0), 0};
        if (o->end > o->start) wait = 1;
    }
    if (!poll(fds, n, wait ? 20000 : 0) && wait) die("no progress for 20 s");
    for (int i = 0; i < n; i++) {
        if (!(fds[i].revents & (POLLIN | POLLHUP))) continue;
        Buf *b = &cs[i].in;
        if (b->start > 1 << 18) { memmove(b->p, b->p + b->start, b->end - b->start); b->end -= b->start; b->start = 0; }
        room(b, 1 << 18);
        ssize_t k = receive(cs + i, b->p + b->end, 1 << 18);
        if (k < 0 && errno == EAGAIN) continue;
        if (k <= 0) die("the broker closed the connection");
        b->end += k;
    }
}
// The next whole frame, whose 4-byte size field is `at` bytes in and leaves `extra` bytes uncounted.
static inline u8 *take(Conn *c, int at, int extra) {
    size_t have = c->in.end - c->in.start;
    u8 *p = c->in.p + c->in.start;
    if (have < (size_t)at + 4 || have < get(p + at, 4) + extra) return 0;
    c->in.start += get(p + at, 4) + extra;
    return p;
}
static int by_value(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }
static void report_rate(u64 n, double t0) {
    double s = now() - t0;
    printf("{\"rate\": %.1f, \"mb_s\": %.1f, \"seconds\": %.3f}\n", n / s, body_bytes / s / 1e6, s);
}
static void report_latency(double *ms, long n) {
    qsort(ms, n, sizeof *ms, by_value);
    printf("{\"p50_ms\": %.3f, \"p99_ms\": %.3f}\n", ms[n / 2], ms[n * 99 / 100]);
}

// ---- Stream protocol ----
static size_t s_begin(Buf *o, int key) { put(o, 4, 0); size_t at = o->end; put(o, 2, key); put(o, 2, 1); return at; }
static size_t s_request(Buf *o, int key) { size_t at = s_begin(o, key); put(o, 4, 1); return at; }
static void s_end(Buf *o, size_t at) { set(o->p + at - 4, 4, o->end - at); }
static u8 *s_wait(Conn *c, int key) {
    for (;; pump(c, 1, 1)) for (u8 *f; (f = take(c, 0, 4));) if ((int)get(f + 4, 2) == key) return f;
}
static void s_call(Conn *c, size_t at) {
    int key = get(c->out.p + at, 2);
    s_end(&c->out, at);
    int code = get(s_wait(c, key | 0x8000) + 12, 2);
    if (code != 1 && !(key == 13 && code == 5)) die("a stream request was refused");
}
static void s_open(Conn *c) {
    Buf *o = &c->out; size_t at;
    dial(c);
    at = s_request(o, 17); put(o, 4, 0); s_call(c, at);
    s_call(c, s_request(o, 18));
    at = s_request(o, 19); str(o, 2, "PLAIN"); put(o, 4, 12); raw(o, "\0guest\0guest", 12); s_call(c, at);
    u64 frame_max = get(s_wait(c, 20) + 8, 4);
    if (frame_max < (u64)size_max + 1024) frame_max = size_max + 1024;
    at = s_begin(o, 20); put(o, 4, frame_max); put(o, 4, 0); s_end(o, at);
    at = s_request(o, 21); str(o, 2, "/"); s_call(c, at);
}
static void s_publisher(Conn *c, int id) {
    Buf *o = &c->out; size_t at;
    at = s_request(o, 13); str(o, 2, log_name(id)); put(o, 4, 0); s_call(c, at);
    at = s_request(o, 1); put(o, 1, id); str(o, 2, ""); str(o, 2, log_name(id)); s_call(c, at);
}
static void s_subscribe(Conn *c, int offset_type) {
    Buf *o = &c->out; size_t at = s_request(o, 7);
    put(o, 1, 0); str(o, 2, log_name(0)); put(o, 2, offset_type);
    if (offset_type == 4) put(o, 8, number("offset", 0));
    put(o, 2, number("credit", 10)); put(o, 4, *c->group != 0);
    if (*c->group) { str(o, 2, "name"); str(o, 2, c->group); }
    s_call(c, at);
}
static void s_store(Conn *c, u64 offset) {
    static char stream[300];
    if (!*stream) strcpy(stream, log_name(0));
    Buf *o = &c->out; size_t at = s_begin(o, 10);
    str(o, 2, c->group); str(o, 2, stream); put(o, 8, offset); s_end(o, at);
}
// Properties with a message-id and a content-type, one application property, and a body that starts with its number.
static void s_rich_entry(Buf *o, u64 sequence, long size) {
    const char *id = new_id();
    put(o, 8, sequence); put(o, 4, 63 + 50 + 8 + size);
    put(o, 4, 0x005373c0); put(o, 1, 58); put(o, 1, 7); put(o, 1, 0xa1); str(o, 1, id); put(o, 5, 0x4040404040); put(o, 1, 0xa3); str(o, 1, "application/json");
    put(o, 4, 0x005374c1); put(o, 1, 45); put(o, 1, 2); put(o, 1, 0xa1); str(o, 1, "trace-id"); put(o, 1, 0xa1); str(o, 1, id);
    put(o, 4, 0x005375b0); put(o, 4, size); put(o, 8, sequence); raw(o, some_noise(size), size - 8);
}
static void s_publish(Conn *c, int id, u64 first, long count) {
    Buf *o = &c->out; size_t at = s_begin(o, 2);
    put(o, 1, id); put(o, 4, count);
    for (long i = 0; i < count; i++) {
        long size = next_size();
        if (props) { s_rich_entry(o, first + i, size); continue; }
        put(o, 8, first + i); put(o, 4, size + 8); put(o, 4, 0x005375b0); put(o, 4, size); raw(o, some_noise(size), size);
    }
    s_end(o, at);
}
// Counts confirms and delivered records into c->seen, and gives one credit per chunk.
static void s_absorb(Conn *c, int count_bytes) {
    for (u8 *f; (f = take(c, 0, 4));) {
        int key = get(f + 4, 2);
        if (key == 4) die("a publish was refused");
        if (key == 3) c->seen += get(f + 9, 4);
        if (key != 8) continue;
        u8 *chunk = f + (get(f + 6, 2) == 1 ? 9 : 17);
        u64 first = get(chunk + 24, 8);  // In RabbitMQ, the positions that groups store take offsets too.
        if (c->seen && (*c->group ? first < c->last_tag : first != c->last_tag)) die("a gap or a repeat in delivered offsets");
        c->seen += get(chunk + 4, 4);
        c->last_tag = first + get(chunk + 4, 4);
        if (count_bytes) body_bytes += get(chunk + 36, 4);
        size_t at = s_begin(&c->out, 9); put(&c->out, 1, 0); put(&c->out, 2, 1); s_end(&c->out, at);
        if (*c->group) s_store(c, c->last_tag - 1);
    }
}
static void stream_run(int publishing, long readers) {
    u64 n = number("n", 0), sent = 0, window = number("window", 10000), turn = 0;
    long batch = number("batch", 100), logs = number("logs", 1);
    if (readers > 4096 || logs > 256) die("at most 4096 readers and 256 streams");
    Conn *cs = calloc(readers + 1, sizeof *cs);
    for (int i = 0; i <= readers; i++) s_open(cs + i);
    if (publishing) for (int i = 0; i < logs; i++) s_publisher(cs, i);
    if (number("store", 0)) for (int i = 1; i <= readers; i++) sprintf(cs[i].group, "group-%d", i);
    double t0 = now();
    for (int i = 1; i <= readers; i++) s_subscribe(cs + i, publishing ? 3 : text("offset", 0) ? 4 : 1);
    if (publishing) t0 = now();
    for (;;) {
        u64 slowest = n;
        for (int i = 0; i <= readers; i++) {
            s_absorb(cs + i, !publishing);
            if ((i || publishing) && cs[i].seen < slowest) slowest = cs[i].seen;
        }
        if (slowest == n) break;
        while (publishing && sent < n && sent - slowest < window && cs->out.end < 1 << 18) {
            long count = n - sent < (u64)batch ? (long)(n - sent) : batch;
            s_publish(cs, turn++ % logs, sent + 1, count); sent += count;
        }
        pump(cs, readers + 1, !publishing || sent == n || sent - slowest >= window);
        if (cs->out.start == cs->out.end) cs->out.start = cs->out.end = 0;
    }
    report_rate(n * (readers ? readers : 1), t0);
}
static void stream_groups(void) {
    long n = number("n", 0); Conn c = {0}; Buf *o = &c.out;
    s_open(&c);
    double t0 = now();
    for (long i = 0; i < n; i++) { sprintf(c.group, "group-%d", (int)i); s_store(&c, 0); }
    size_t at = s_request(o, 11); str(o, 2, c.group); str(o, 2, log_name(0)); s_call(&c, at);
    report_rate(n, t0);
}
static void stream_spread(void) {
    long n = number("n", 0); Conn c = {0}; Buf *o = &c.out; size_t at;
    s_open(&c);
    double t0 = now();
    for (long i = 0; i < n; i++) {
        at = s_request(o, 13); str(o, 2, log_name(i)); put(o, 4, 0); s_call(&c, at);
        at = s_request(o, 1); put(o, 1, 0); str(o, 2, ""); str(o, 2, log_name(i)); s_call(&c, at);
        s_publish(&c, 0, 1, 1); s_wait(&c, 3);
        at = s_request(o, 6); put(o, 1, 0); s_call(&c, at);
    }
    report_rate(n, t0);
}
static void stream_latency(void) {
    long n = number("n", 0); double *ms = calloc(n, sizeof *ms); Conn cs[2] = {0};
    s_open(cs); s_open(cs + 1); s_publisher(cs, 0); s_subscribe(cs + 1, 3);
    for (long i = 0; i < n; i++) {
        double t0 = now();
        s_publish(cs, 0, i + 1, 1);
        while (cs[0].seen <= (u64)i || cs[1].seen <= (u64)i) { pump(cs, 2, 1); s_absorb(cs, 0); s_absorb(cs + 1, 0); }
        ms[i] = (now() - t0) * 1e3;
    }
    report_latency(ms, n);
}

// ---- AMQP 0-9-1 ----
enum { BODY_FRAME_MAX = 131072 - 8 };
static size_t q_frame(Buf *o, int type, int channel) { put(o, 1, type); put(o, 2, channel); put(o, 4, 0); return o->end; }
static size_t q_method(Buf *o, int class, int method) { size_t at = q_frame(o, 1, class != 10); put(o, 2, class); put(o, 2, method); return at; }
static void q_end(Buf *o, size_t at) { set(o->p + at - 4, 4, o->end - at); put(o, 1, 0xCE); }
static void q_wait(Conn *c) {
    u8 *f;
    while (!(f = take(c, 3, 8)) || *f != 1) if (!f) pump(c, 1, 1);
    if (get(f + 7, 4) == (10 << 16 | 50) || get(f + 7, 4) == (20 << 16 | 40)) die("an AMQP request was refused");
}
static void q_call(Conn *c, size_t at) { q_end(&c->out, at); q_wait(c); }
static void q_open(Conn *c) {
    Buf *o = &c->out; size_t at;
    dial(c); raw(o, "AMQP\0\0\11\1", 8); q_wait(c);
    at = q_method(o, 10, 11); put(o, 4, 0); str(o, 1, "PLAIN"); put(o, 4, 12); raw(o, "\0guest\0guest", 12); str(o, 1, "en_US"); q_call(c, at);
    at = q_method(o, 10, 31); put(o, 2, 10); put(o, 4, 131072); put(o, 2, 0); q_end(o, at);
    at = q_method(o, 10, 40); str(o, 1, "/"); put(o, 2, 0); q_call(c, at);
    at = q_method(o, 20, 10); put(o, 1, 0); q_call(c, at);
}
static void q_string_table(Buf *o, const char *key, const char *value) {
    put(o, 4, strlen(key) + strlen(value) + 6); str(o, 1, key); put(o, 1, 'S'); str(o, 4, value);
}
static void q_publisher(Conn *c, long logs, int fanout) {
    Buf *o = &c->out; size_t at;
    q_open(c);
    if (fanout) { at = q_method(o, 40, 10); put(o, 2, 0); str(o, 1, text("name", "load")); str(o, 1, "fanout"); put(o, 1, 2); put(o, 4, 0); q_call(c, at); }
    for (long i = 0; i < logs && number("declare", 1); i++) {
        at = q_method(o, 50, 10); put(o, 2, 0); str(o, 1, log_name(i)); put(o, 1, 2); q_string_table(o, "x-queue-type", text("type", "classic")); q_call(c, at);
        if (fanout) { at = q_method(o, 50, 20); put(o, 2, 0); str(o, 1, log_name(i)); str(o, 1, text("name", "load")); put(o, 2, 0); put(o, 4, 0); q_call(c, at); }
    }
    if (number("tx", 0)) q_call(c, q_method(o, 90, 10)); else { at = q_method(o, 85, 10); put(o, 1, 0); q_call(c, at); }
}
static void q_consumer(Conn *c) {
    Buf *o = &c->out; size_t at;
    q_open(c);
    at = q_method(o, 60, 10); put(o, 4, 0); put(o, 2, number("prefetch", 1000)); put(o, 1, 0); q_call(c, at);
    at = q_method(o, 60, 20); put(o, 2, 0); str(o, 1, log_name(number("from", 0))); str(o, 1, "c"); put(o, 1, 0);
    if (!strcmp(text("type", ""), "stream")) q_string_table(o, "x-stream-offset", "first"); else put(o, 4, 0);
    q_call(c, at);
}
// Writes a basic.publish and begins its content header. The caller adds the properties, and calls q_body.
static size_t q_begin_publish(Buf *o, const char *exchange, const char *key, long size) {
    size_t at = q_method(o, 60, 40); put(o, 2, 0); str(o, 1, exchange); str(o, 1, key); put(o, 1, 0); q_end(o, at);
    at = q_frame(o, 2, 1); put(o, 2, 60); put(o, 2, 0); put(o, 8, size);
    return at;
}
static void q_body(Buf *o, size_t header_at, u64 sequence, long size) {
    const u8 *bytes = some_noise(size);
    q_end(o, header_at);
    for (long done = 0, part; done < size; done += part) {
        part = size - done < BODY_FRAME_MAX ? size - done : BODY_FRAME_MAX;
        size_t at = q_frame(o, 3, 1); raw(o, bytes + done, part);
        if (!done) set(o->p + at, 8, sequence);
        q_end(o, at);
    }
}
static long shards, priorities;
// A persistent message whose first 8 bytes are its sequence number.
static void q_publish(Conn *c, const char *exchange, const char *key, u64 sequence, int rich) {
    Buf *o = &c->out; long size = next_size(); char shard[24];
    size_t at = q_begin_publish(o, exchange, key, size);
    const char *id = rich ? new_id() : 0;
    put(o, 2, 0x1000 | (rich ? 0xA080 : 0) | (shards ? 0x2000 : 0) | (priorities ? 0x0800 : 0));
    if (rich) str(o, 1, "application/json");
    if (shards) { sprintf(shard, "%lu", sequence % shards); q_string_table(o, "shard", shard); }
    else if (rich) q_string_table(o, "trace-id", id);
    put(o, 1, 2);
    if (priorities) put(o, 1, random64() % priorities);
    if (rich) str(o, 1, id);
    q_body(o, at, sequence, size);
}
static void q_count_confirms(Conn *c) {
    static u8 *confirmed; static u64 floor;
    if (!confirmed) confirmed = calloc(number("n", 0) + 2, 1);
    for (u8 *f; (f = take(c, 3, 8));) {
        if (*f != 1) continue;
        if (get(f + 7, 4) == (90 << 16 | 21)) { c->seen += number("tx", 0); continue; }
        if (get(f + 7, 4) != (60 << 16 | 80)) die("a publish was refused");
        u64 tag = get(f + 11, 8);
        for (u64 t = f[19] & 1 ? floor + 1 : tag; t <= tag; t++) if (!confirmed[t]) { confirmed[t] = 1; c->seen++; }
        while (confirmed[floor + 1]) floor++;
    }
}
static void q_settle(Conn *c, int method, u64 tag, int flags) { size_t at = q_method(&c->out, 60, method); put(&c->out, 8, tag); put(&c->out, 1, flags); q_end(&c->out, at); }
static void q_ack_shuffled(Conn *c, u64 count) {
    u64 tags[count];
    for (u64 i = 0; i < count; i++) { u64 j = random64() % (i + 1); tags[i] = j < i ? tags[j] : 0; tags[j] = c->last_tag - i; }
    for (u64 i = 0; i < count; i++) q_settle(c, 80, tags[i], 0);
}
static long ordered = 1, shuffle, requeues;
// Counts into c->seen the deliveries that it acknowledges. c->missing is the rest of the body that is arriving.
static void q_absorb(Conn *c, u64 n, u64 ack_every, int count_bytes) {
    static u8 *delivered; static int starts_body;
    for (u8 *f; (f = take(c, 3, 8));) {
        if (*f == 1 && get(f + 7, 4) != (60 << 16 | 60)) die("the consumer was closed");
        if (*f == 1) c->last_tag = get(f + 12 + f[11], 8);
        if (*f == 2) { c->missing = get(f + 11, 8); starts_body = 1; }
        if (*f != 3) continue;
        int keeps = c->last_tag % (requeues + 1) == 0;
        if (starts_body && keeps) {
            u64 sequence = get(f + 7, 8);
            if (!ordered && !delivered) delivered = calloc(n + 1, 1);
            if (ordered ? sequence != c->seen + 1 : sequence > n || delivered[sequence]++) die("a gap or a repeat in delivered messages");
        }
        starts_body = 0;
        if (count_bytes) body_bytes += get(f + 3, 4);
        if (c->missing -= get(f + 3, 4)) continue;
        if (!keeps) q_settle(c, 120, c->last_tag, 2);
        else if (++c->seen % ack_every && c->seen != n) continue;
        else if (shuffle) q_ack_shuffled(c, (c->seen - 1) % ack_every + 1);
        else q_settle(c, 80, c->last_tag, ack_every > 1);
    }
}
static void q_close(Conn *c) { size_t at = q_method(&c->out, 20, 40); put(&c->out, 2, 200); put(&c->out, 5, 0); q_call(c, at); }
static void queue_run(int publishing, int consuming) {
    u64 n = number("n", 0), sent = 0, tx = number("tx", 0), window = tx ? tx : number("window", 1000), ack_every = number("ack_every", 1);
    long logs = number("logs", 1), fanout = number("fanout", 0), keys = number("keys", 0);
    shards = number("shards", 0); priorities = number("priorities", 0);
    ordered = number("ordered", 1); shuffle = number("shuffle", 0); requeues = number("requeues", 0);
    const char *exchange = fanout || keys || shards ? text("name", "load") : "";
    char **names = calloc(logs, sizeof *names), key[48];
    for (long i = 0; i < logs; i++) names[i] = strdup(log_name(i));
    Conn cs[2] = {0}, *pub = cs, *sub = cs + publishing;
    if (publishing) q_publisher(pub, logs, fanout);
    if (consuming) q_consumer(sub);
    double t0 = now();
    for (;;) {
        if (publishing) q_count_confirms(pub);
        if (consuming) q_absorb(sub, n, ack_every, !publishing);
        if ((!publishing || pub->seen >= n) && (!consuming || sub->seen == n)) break;
        while (publishing && sent < n && sent - pub->seen < window && pub->out.end < 1 << 18) {
            if (keys) sprintf(key, "%lu.%lu", sent % keys, sent);
            q_publish(pub, exchange, keys ? key : names[sent % logs], sent + 1, props);
            sent++;
            if (tx && (sent % tx == 0 || sent == n)) q_end(&pub->out, q_method(&pub->out, 90, 20));
        }
        pump(cs, publishing + consuming, !publishing || sent == n || sent - pub->seen >= window);
        if (pub->out.start == pub->out.end) pub->out.start = pub->out.end = 0;
    }
    if (consuming) q_close(sub);
    report_rate(n * (requeues + 1), t0);
}
static u8 *q_next(Conn *c) { u8 *f; while (!(f = take(c, 3, 8))) pump(c, 1, 1); return f; }
static void queue_get(void) {
    u64 n = number("n", 0); Conn c = {0}; Buf *o = &c.out;
    q_open(&c);
    double t0 = now();
    for (u64 i = 1; i <= n; i++) {
        size_t at = q_method(o, 60, 70); put(o, 2, 0); str(o, 1, log_name(0)); put(o, 1, 0); q_end(o, at);
        if (get(q_next(&c) + 7, 4) != (60 << 16 | 71)) die("basic.get gave no message");
        q_next(&c);
        if (get(q_next(&c) + 7, 8) != i) die("a gap or a repeat in delivered messages");
        q_settle(&c, 80, i, 0);
    }
    q_close(&c);
    report_rate(n, t0);
}
static void queue_rpc(void) {
    u64 n = number("n", 0), window = number("window", 1), sent = 0;
    Conn cs[2] = {0}, *client = cs, *server = cs + 1; Buf *o = &client->out; size_t at; char reply_to[256];
    q_open(client); q_consumer(server);
    at = q_method(o, 60, 20); put(o, 2, 0); str(o, 1, "amq.rabbitmq.reply-to"); str(o, 1, "c"); put(o, 1, 2); put(o, 4, 0); q_call(client, at);
    double t0 = now();
    while (client->seen < n) {
        while (sent < n && sent - client->seen < window) {
            long size = next_size();
            at = q_begin_publish(o, "", log_name(0), size); put(o, 2, 0x0200); str(o, 1, "amq.rabbitmq.reply-to"); q_body(o, at, ++sent, size);
        }
        pump(cs, 2, 1);
        for (u8 *f; (f = take(server, 3, 8));) {
            if (*f == 2) snprintf(reply_to, sizeof reply_to, "%.*s", f[21], f + 22);
            if (*f != 3) continue;
            at = q_begin_publish(&server->out, "", reply_to, size_min); put(&server->out, 2, 0); q_body(&server->out, at, get(f + 7, 8), size_min);
            q_settle(server, 80, ++server->seen, 0);
        }
        for (u8 *f; (f = take(client, 3, 8));) if (*f == 3 && get(f + 7, 8) != ++client->seen) die("a gap or a repeat in replies");
    }
    report_rate(n, t0);
}
static void queue_latency(void) {
    long n = number("n", 0); double *ms = calloc(n, sizeof *ms); Conn cs[2] = {0};
    q_publisher(cs, 1, 0); q_consumer(cs + 1);
    for (long i = 0; i < n; i++) {
        double t0 = now();
        q_publish(cs, "", log_name(0), i + 1, 0);
        while (cs[0].seen <= (u64)i || cs[1].seen <= (u64)i) { pump(cs, 2, 1); q_count_confirms(cs); q_absorb(cs + 1, n, 1, 0); }
        ms[i] = (now() - t0) * 1e3;
    }
    q_close(cs + 1);
    report_latency(ms, n);
}

// Returns the mode.
static const char *read_options(int argc, char **argv) {
    argc_ = argc; argv_ = argv;
    size_min = number("size", 100); size_max = number("size_max", size_min);
    if (size_min < 8 || size_max < size_min || size_max > 16000000) die("sizes run from 8 to 16000000");
    for (size_t i = 0; i < sizeof noise; i += 8) set(noise + i, 8, random64());
    props = number("props", 0);
    return argc > 1 ? argv[1] : "";
}

int main(int argc, char **argv) {
    const char *mode = read_options(argc, argv);
    if (number("n", 0) < 1) die("n=COUNT is needed");
    if (!strcmp(mode, "stream-publish")) stream_run(1, 0);
    else if (!strcmp(mode, "stream-replay")) stream_run(0, number("readers", 1));
    else if (!strcmp(mode, "stream-tail")) stream_run(1, number("readers", 1));
    else if (!strcmp(mode, "stream-latency")) stream_latency();
    else if (!strcmp(mode, "stream-groups")) stream_groups();
    else if (!strcmp(mode, "stream-spread")) stream_spread();
    else if (!strcmp(mode, "queue-publish")) queue_run(1, 0);
    else if (!strcmp(mode, "queue-drain")) queue_run(0, 1);
    else if (!strcmp(mode, "queue-flow")) queue_run(1, 1);
    else if (!strcmp(mode, "queue-latency")) queue_latency();
    else if (!strcmp(mode, "queue-get")) queue_get();
    else if (!strcmp(mode, "queue-rpc")) queue_rpc();
    else die("unknown mode: see the top of load.c");
}
