// The load generator's modes for AMQP 1.0. It prints what load.c prints, and its queue is called NAME-0 too.
//
//   publish   port name n size window [props]       unsettled transfers of durable messages, `window` in flight
//   drain     port name n prefetch ack_every        accepts ranges of ack_every, and tops the credit up to `prefetch`
//   flow      publish and drain at once
//
// The caller declares the queue. A stream is read from its first message.
#define main load_main
#include "load.c"
#undef main

enum { OPEN = 0x10, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE, SASL_INIT = 0x41, SASL_OUTCOME = 0x44 };
enum { ABSENT = -1, WINDOW = 1 << 30 };
typedef struct { u64 frames_in, first_frame, sent, credit_end, window_end, granted, first_unsettled; } Link;
typedef struct { u8 *at, *end; } List;

static size_t begin(Buf *o, int code, int count) {
    put(o, 4, 0); size_t at = o->end;
    put(o, 4, code >= 0x40 ? 0x02010000 : 0x02000000); put(o, 4, 0x005300d0 | code << 8); put(o, 4, 0); put(o, 4, count);
    return at;
}
static void end_list(Buf *o, size_t at) { set(o->p + at + 8, 4, o->end - at - 12); }
static void end_frame(Buf *o, size_t at) { set(o->p + at - 4, 4, o->end - at + 4); }
static void end(Buf *o, size_t at) { end_list(o, at); end_frame(o, at); }
static void put_uint(Buf *o, u64 v) { put(o, 5, 0x70ull << 32 | (uint32_t)v); }
static void put_text(Buf *o, int code, const char *s) { put(o, 1, code); str(o, 1, s); }

static u8 *skip(u8 *p) {
    if (!*p) return skip(skip(p + 1));
    int kind = *p++ >> 4;
    return kind == 4 ? p : kind < 10 ? p + (1 << (kind - 5)) : kind & 1 ? p + 4 + get(p, 4) : p + 1 + *p;
}
static int code_of(u8 *frame) { return get(frame, 4) > 8 ? frame[10] : 0; }
static List fields(u8 *frame) { u8 *p = frame + 11; return (List){p + (*p == 0x45 ? 1 : *p == 0xc0 ? 3 : 9), skip(p)}; }
// The next field, if it is a number or a boolean.
static long next(List *l) {
    if (l->at >= l->end) return ABSENT;
    u8 *p = l->at; l->at = skip(p);
    return *p == 0x70 ? (long)get(p + 1, 4) : *p == 0x52 || *p == 0x56 ? p[1] : *p == 0x41 ? 1 : *p == 0x42 || *p == 0x43 ? 0 : ABSENT;
}
static u8 *await(Conn *c, int code) {
    for (;; pump(c, 1, 1)) for (u8 *f; (f = take(c, 0, 0));) {
        if (code_of(f) == code) return f;
        if (code_of(f) >= DETACH && code_of(f) <= CLOSE) die("an AMQP 1.0 request was refused");
    }
}
static void exchange_headers(Conn *c, const char *header) {
    raw(&c->out, header, 8);
    while (c->in.end - c->in.start < 8) pump(c, 1, 1);
    c->in.start += 8;
}
static void put_terminus(Buf *o, int code, int is_named) {
    char address[310]; snprintf(address, sizeof address, "/queues/%s", log_name(0));
    const char *spec = "rabbitmq:stream-offset-spec";
    put(o, 4, 0x005300d0 | code << 8); put(o, 4, 0); size_t at = o->end;
    put(o, 4, !is_named ? 0 : code == 0x28 ? 8 : 1);
    if (is_named) put_text(o, 0xa1, address);
    if (is_named && code == 0x28) {
        put(o, 6, 0x404040404040); put(o, 3, 0xc10002 | (2 * strlen(spec) + 13) << 8);
        put_text(o, 0xa3, spec); put(o, 1, 0); put_text(o, 0xa3, spec); put_text(o, 0xa1, "first");
    }
    set(o->p + at - 4, 4, o->end - at);
}
static void attach(Conn *c, Link *link, int is_receiver) {
    Buf *o = &c->out; size_t at;
    dial(c); exchange_headers(c, "AMQP\3\1\0\0");
    at = begin(o, SASL_INIT, 2); put_text(o, 0xa3, "PLAIN"); put(o, 2, 0xa00c); raw(o, "\0guest\0guest", 12); end(o, at);
    await(c, SASL_OUTCOME); exchange_headers(c, "AMQP\0\1\0\0");
    at = begin(o, OPEN, 1); put_text(o, 0xa1, "load"); end(o, at); await(c, OPEN);
    at = begin(o, BEGIN, 4); put(o, 1, 0x40); put_uint(o, 0); put_uint(o, WINDOW); put_uint(o, WINDOW); end(o, at);
    List l = fields(await(c, BEGIN));
    next(&l); link->first_frame = next(&l); link->window_end = next(&l);
    at = begin(o, ATTACH, 10); put_text(o, 0xa1, "load"); put_uint(o, 0); put(o, 1, 0x42 - is_receiver); put(o, 4, 0x50005000);
    put_terminus(o, 0x28, is_receiver); put_terminus(o, 0x29, !is_receiver); put(o, 2, 0x4040); put_uint(o, 0); end(o, at);
    await(c, ATTACH);
}

// The body ends with the message's number.
static void publish(Conn *c, Link *link) {
    Buf *o = &c->out; long size = next_size(); size_t at = begin(o, TRANSFER, 5);
    put(o, 1, 0x43); put_uint(o, link->sent); put(o, 2, 0xa004); put(o, 4, link->sent); put(o, 2, 0x4342); end_list(o, at);
    put(o, 7, 0x005370c0020141);
    if (props) {
        const char *id = new_id();
        put(o, 6, 0x005373c03a07); put_text(o, 0xa1, id); put(o, 5, 0x4040404040); put_text(o, 0xa3, "application/json");
        put(o, 6, 0x005374c12d02); put_text(o, 0xa1, "trace-id"); put_text(o, 0xa1, id);
    }
    put(o, 4, 0x005375b0); put(o, 4, size); raw(o, some_noise(size), size - 8); put(o, 8, ++link->sent); end_frame(o, at);
}
static void count_outcomes(Conn *c, Link *link) {
    for (u8 *f; (f = take(c, 0, 0));) {
        if (!code_of(f)) continue;
        List l = fields(f);
        if (code_of(f) == FLOW) {
            link->window_end = next(&l); link->window_end += next(&l); next(&l); next(&l);
            if (next(&l) != ABSENT) { link->credit_end = next(&l); link->credit_end += next(&l); }
            continue;
        }
        next(&l);
        long first = next(&l), last = next(&l);
        next(&l);
        if (code_of(f) != DISPOSITION || l.at[2] != 0x24) die("a publish was refused");
        c->seen += last == ABSENT ? 1 : last - first + 1;
    }
}
static void grant(Conn *c, Link *link, u64 credit) {
    Buf *o = &c->out; size_t at = begin(o, FLOW, 7);
    put_uint(o, link->first_frame + link->frames_in); put_uint(o, WINDOW); put_uint(o, 0); put_uint(o, WINDOW);
    put_uint(o, 0); put_uint(o, c->seen); put_uint(o, credit); end(o, at);
    link->granted = c->seen;
}
static void absorb(Conn *c, Link *link, u64 n, u64 prefetch, u64 ack_every, int count_bytes) {
    for (u8 *f; (f = take(c, 0, 0));) {
        if (!code_of(f) || code_of(f) == FLOW) continue;
        if (code_of(f) != TRANSFER) die("the consumer was closed");
        List l = fields(f);
        next(&l);
        u64 id = next(&l);
        link->frames_in++;
        if (get(f + get(f, 4) - 8, 8) != ++c->seen) die("a gap or a repeat in delivered messages");
        if (count_bytes) body_bytes += f + get(f, 4) - l.end;
        if (c->seen % ack_every == 0 || c->seen == n) {
            Buf *o = &c->out; size_t at = begin(o, DISPOSITION, 5);
            put(o, 1, 0x41); put_uint(o, link->first_unsettled); put_uint(o, id); put(o, 5, 0x4100532445); end(o, at);
            link->first_unsettled = id + 1;
        }
        if (c->seen - link->granted >= (prefetch + 1) / 2) grant(c, link, prefetch);
    }
}
static void run(int publishing, int consuming) {
    u64 n = number("n", 0), window = number("window", 1000), prefetch = number("prefetch", 1000), ack_every = number("ack_every", 1);
    Conn cs[2] = {0}, *pub = cs, *sub = cs + publishing; Link out = {0}, in = {0};
    if (publishing) attach(pub, &out, 0);
    if (consuming) { attach(sub, &in, 1); grant(sub, &in, prefetch); }
    double t0 = now();
    for (;;) {
        if (publishing) count_outcomes(pub, &out);
        if (consuming) absorb(sub, &in, n, prefetch, ack_every, !publishing);
        if ((!publishing || pub->seen == n) && (!consuming || sub->seen == n)) break;
        u64 limit = publishing ? n : 0, limits[] = {pub->seen + window, out.credit_end, out.window_end};
        for (int i = 0; i < 3; i++) if (limits[i] < limit) limit = limits[i];
        while (out.sent < limit && pub->out.end < 1 << 18) publish(pub, &out);
        pump(cs, publishing + consuming, out.sent >= limit);
        if (pub->out.start == pub->out.end) pub->out.start = pub->out.end = 0;
    }
    if (consuming) { end(&sub->out, begin(&sub->out, END, 0)); await(sub, END); }
    report_rate(n, t0);
}

int main(int argc, char **argv) {
    argc_ = argc; argv_ = argv;
    const char *mode = argc > 1 ? argv[1] : "";
    size_min = size_max = number("size", 100);
    if (size_min < 8 || size_min > 130000) die("sizes run from 8 to 130000");
    if (number("n", 0) < 1) die("n=COUNT is needed");
    for (size_t i = 0; i < sizeof noise; i += 8) set(noise + i, 8, random64());
    props = number("props", 0);
    if (!strcmp(mode, "publish")) run(1, 0);
    else if (!strcmp(mode, "drain")) run(0, 1);
    else if (!strcmp(mode, "flow")) run(1, 1);
    else die("unknown mode: see the top of load10.c");
}
