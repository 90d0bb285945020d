// More modes for the load generator: crowds of connections, a steady pace, and readers spread over a stream.
//
//   queue-crowd     port name n size publishers window consumers prefetch [logs]   n messages in all, over `logs` queues
//   stream-crowd    port name n size logs window       a publisher and a subscription on every stream
//   queue-churn     port name n workers churn=connections|channels|queues          open and close n of them
//   queue-paced     port name rate size type           each message is timed from when it was due to its delivery
//   stream-seek     port name n since until            subscribe at n times between these, and wait for the first chunk
//   stream-scatter  port name n readers                each reader reads its own share of the first n messages
//
// A crowd prints a line once it is connected, and another after each pass. It makes a pass for each line of its input,
// and stays until that ends. queue-paced prints a line as it starts, and its figures when its input ends.
#define main load_main
#include "load.c"
#undef main
#include <sys/epoll.h>
#include <sys/wait.h>

enum { PER_CONNECTION = 250 };  // Publishers and subscriptions have ids of one byte.

static int next_pass(void) { char line[16]; fflush(stdout); body_bytes = 0; return !!fgets(line, sizeof line, stdin); }

// ---- many sockets: `pump` would look at every one of them each time ----
static int poller;
static void watch(Conn *c, int operation, int events) { epoll_ctl(poller, operation, c->fd, &(struct epoll_event){events, {c}}); }
static void flush(Conn *c) {
    Buf *o = &c->out;
    if (o->end == o->start) return;
    ssize_t k = transmit(c, o->p + o->start, o->end - o->start);
    if (k < 0 && errno != EAGAIN) die("the broker closed the connection");
    if (k > 0) o->start += k;
    if (o->end > o->start) watch(c, EPOLL_CTL_MOD, EPOLLIN | EPOLLOUT); else o->start = o->end = 0;
}
// Waits, and lets `serve` see each connection that has input.
static void serve_ready(void (*serve)(Conn *)) {
    struct epoll_event ready[256];
    int count = epoll_wait(poller, ready, 256, 30000);
    if (!count) die("no progress for 30 s");
    for (int i = 0; i < count; i++) {
        Conn *c = ready[i].data.ptr;
        if (ready[i].events & EPOLLOUT) watch(c, EPOLL_CTL_MOD, EPOLLIN);
        if (ready[i].events != EPOLLOUT) {
            room(&c->in, 1 << 16);
            ssize_t k = receive(c, c->in.p + c->in.end, 1 << 16);
            if (k <= 0) die("the broker closed the connection");
            c->in.end += k;
            serve(c);
        }
        flush(c);
    }
}

static Conn *crowd;
static long queue_count;
static u64 unsent, confirms, deliveries;

// Makes passes of n messages. `start` fills the window of each of the first `publishers`.
static void run_passes(long publishers, long all, int delivers, void (*start)(Conn *), void (*serve)(Conn *)) {
    u64 n = number("n", 0);
    poller = epoll_create1(0);
    for (long i = 0; i < all; i++) watch(crowd + i, EPOLL_CTL_ADD, EPOLLIN);
    while (next_pass()) {
        double t0 = now();
        unsent = n; confirms = deliveries = 0;
        for (long i = 0; i < publishers; i++) { start(crowd + i); flush(crowd + i); }
        while (confirms < n || (delivers && deliveries < n)) serve_ready(serve);
        if (confirms > n || deliveries > n) die("more messages came back than were sent");
        report_rate(n, t0);
    }
}

// For a publisher, c->last_tag counts what it has sent and c->seen what is confirmed.
static void q_fill_window(Conn *c) {
    static u64 window;
    if (!window) window = number("window", 1);
    for (; unsent && c->last_tag - c->seen < window; unsent--) q_publish(c, "", log_name((c - crowd) % queue_count), ++c->last_tag, 0);
}
static void q_serve(Conn *c) {
    for (u8 *f; (f = take(c, 3, 8));) {
        if (*f != 1) continue;
        if (get(f + 7, 4) == (60 << 16 | 60)) { deliveries++; q_settle(c, 80, get(f + 12 + f[11], 8), 0); continue; }
        if (get(f + 7, 4) != (60 << 16 | 80)) die("a publish was refused");
        u64 count = f[19] & 1 ? get(f + 11, 8) - c->seen : 1;  // One queue confirms in order.
        c->seen += count; confirms += count;
        q_fill_window(c);
    }
}
static void queue_crowd(void) {
    long publishers = number("publishers", 1), consumers = number("consumers", 0);
    queue_count = number("logs", 1);
    crowd = calloc(publishers + consumers, sizeof *crowd);
    q_publisher(crowd, queue_count, 0);
    double t0 = now();
    for (long i = 1; i < publishers; i++) q_publisher(crowd + i, 0, 0);
    for (long i = 0; i < consumers; i++) q_consumer(crowd + publishers + i);
    report_rate(publishers + consumers - 1, t0);
    run_passes(publishers, publishers + consumers, consumers > 0, q_fill_window, q_serve);
}

static long stream_count;
static void s_publish_next(Conn *c, int id) { if (unsent) { unsent--; s_publish(c, id, ++c->last_tag, 1); } }
static void s_fill_windows(Conn *c) {
    for (long left = number("window", 1); left--;)
        for (long id = 0; id < PER_CONNECTION && (c - crowd) * PER_CONNECTION + id < stream_count; id++) s_publish_next(c, id);
}
static void s_serve(Conn *c) {
    for (u8 *f; (f = take(c, 0, 4));) {
        int key = get(f + 4, 2);
        if (key == 4 || key == 16) die("a publish was refused");
        if (key == 3) for (long count = get(f + 9, 4); count--; confirms++) s_publish_next(c, f[8]);
        if (key != 8) continue;
        deliveries += get(f + (get(f + 6, 2) == 1 ? 9 : 17) + 4, 4);
        size_t at = s_begin(&c->out, 9); put(&c->out, 1, f[8]); put(&c->out, 2, 1); s_end(&c->out, at);
    }
}
// `where` is an offset for type 4, and a time for type 5.
static void s_subscribe_at(Conn *c, int id, long log, int type, u64 where, int credit) {
    Buf *o = &c->out; size_t at = s_request(o, 7);
    put(o, 1, id); str(o, 2, log_name(log)); put(o, 2, type);
    if (type >= 4) put(o, 8, where);
    put(o, 2, credit); put(o, 4, 0); s_call(c, at);
}
static void stream_crowd(void) {
    stream_count = number("logs", 1);
    long connections = (stream_count + PER_CONNECTION - 1) / PER_CONNECTION;
    crowd = calloc(connections, sizeof *crowd);
    double t0 = now();
    for (long i = 0; i < stream_count; i++) {
        Conn *c = crowd + i / PER_CONNECTION; Buf *o = &c->out; size_t at; int id = i % PER_CONNECTION;
        if (!id) s_open(c);
        at = s_request(o, 13); str(o, 2, log_name(i)); put(o, 4, 0); s_call(c, at);
        at = s_request(o, 1); put(o, 1, id); str(o, 2, ""); str(o, 2, log_name(i)); s_call(c, at);
        s_subscribe_at(c, id, i, 3, 0, 10);
    }
    report_rate(stream_count, t0);
    run_passes(connections, connections, 1, s_fill_windows, s_serve);
}

// ---- churn ----
static void q_hang_up(Conn *c) {
    size_t at = q_method(&c->out, 10, 50); put(&c->out, 2, 200); put(&c->out, 5, 0); q_call(c, at);
    close(c->fd);
}
static void churn_once(Conn *c, const char *what, long id) {
    Buf *o = &c->out; size_t at;
    if (!strcmp(what, "connections")) { q_hang_up(c); q_open(c); }
    else if (!strcmp(what, "channels")) { q_close(c); at = q_method(o, 20, 10); put(o, 1, 0); q_call(c, at); }
    else if (!strcmp(what, "queues")) {
        at = q_method(o, 50, 10); put(o, 2, 0); str(o, 1, log_name(id)); put(o, 1, 4); put(o, 4, 0); q_call(c, at);
        at = q_method(o, 50, 40); put(o, 2, 0); str(o, 1, log_name(id)); put(o, 1, 0); q_call(c, at);
    } else die("churn is connections, channels or queues");
}
static void queue_churn(void) {
    long n = number("n", 0), workers = number("workers", 1);
    double t0 = now();
    for (long worker = 0; worker < workers; worker++) {
        if (fork()) continue;
        Conn c = {0};
        q_open(&c);
        for (long i = worker; i < n; i += workers) churn_once(&c, text("churn", ""), i);
        q_hang_up(&c);
        exit(0);
    }
    for (int status; wait(&status) > 0;) if (status) exit(1);
    report_rate(n, t0);
}

// ---- a steady pace ----
static void queue_paced(void) {
    enum { SECONDS_MAX = 600 };
    u64 rate = number("rate", 1000), sent = 0, due = 0; int is_ending = 0;
    double *ms = calloc(rate * SECONDS_MAX, sizeof *ms); Conn cs[2] = {0}, *sub = cs + 1;
    q_publisher(cs, 1, 0); q_consumer(sub);
    for (q_publish(cs, "", log_name(0), 0, 0); !take(cs, 3, 8);) pump(cs, 1, 1);  // The first message may find files to create.
    q_wait(sub);
    puts("{}"); fflush(stdout);
    double t0 = now();
    while (!is_ending || sub->seen < sent) {
        if (!is_ending) due = (now() - t0) * rate + 1;
        if (due > rate * SECONDS_MAX) die("the input stayed open for too long");
        while (sent < due) q_publish(cs, "", log_name(0), ++sent, 0);
        pump(cs, 2, is_ending);
        for (u8 *f; (f = take(cs, 3, 8));) if (*f == 1 && get(f + 7, 4) != (60 << 16 | 80)) die("a publish was refused");
        for (u8 *f; (f = take(sub, 3, 8));) {
            if (*f != 3) continue;
            u64 sequence = get(f + 7, 8);
            q_settle(sub, 80, sequence + 1, 0);
            if (!sequence) continue;
            if (sequence != sub->seen + 1) die("a gap or a repeat in delivered messages");
            ms[sub->seen] = (now() - t0 - (double)sub->seen / rate) * 1e3;
            sub->seen++;
        }
        double pause = t0 + (double)sent / rate - now();
        if (is_ending || sub->out.end > sub->out.start) continue;
        struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {cs->fd, POLLIN, 0}, {sub->fd, POLLIN, 0}};
        ppoll(fds, 3, &(struct timespec){0, pause > 0 ? pause * 0.999e9 : 0}, 0);
        is_ending = fds[0].revents;
    }
    q_close(sub);
    qsort(ms, sent, sizeof *ms, by_value);
    printf("{\"p50\": %.3f, \"p99\": %.3f, \"p99.9\": %.3f}\n", ms[sent / 2], ms[sent * 99 / 100], ms[sent * 999 / 1000]);
}

// ---- history ----
static void stream_seek(void) {
    long n = number("n", 0); u64 since = number("since", 0), until = number("until", 0); Conn c = {0};
    s_open(&c);
    double t0 = now();
    for (long i = 0; i < n; i++) {
        u64 wanted = since + random64() % (until - since + 1);
        s_subscribe_at(&c, 0, 0, 5, wanted, 1);
        u8 *f = s_wait(&c, 8);
        if (get(f + (get(f + 6, 2) == 1 ? 9 : 17) + 8, 8) < wanted) die("a seek landed too early");
        size_t at = s_request(&c.out, 12); put(&c.out, 1, 0); s_call(&c, at);
    }
    report_rate(n, t0);
}
static void stream_scatter(void) {
    long readers = number("readers", 1), left = readers; u64 share = number("n", 0) / readers, read = 0;
    Conn *cs = calloc(readers, sizeof *cs);
    for (long i = 0; i < readers; i++) s_open(cs + i);
    double t0 = now();
    for (long i = 0; i < readers; i++) { s_subscribe_at(cs + i, 0, 0, 4, i * share, 10); cs[i].missing = (i + 1) * share; }
    for (;; pump(cs, left, 1)) {
        for (long i = left; i--;) {
            s_absorb(cs + i, 1);
            if (cs[i].last_tag >= cs[i].missing) { read += cs[i].seen; close(cs[i].fd); cs[i] = cs[--left]; }
        }
        if (!left) break;
    }
    report_rate(read, t0);
}

int main(int argc, char **argv) {
    const char *mode = read_options(argc, argv);
    if (!strcmp(mode, "queue-crowd")) queue_crowd();
    else if (!strcmp(mode, "stream-crowd")) stream_crowd();
    else if (!strcmp(mode, "queue-churn")) queue_churn();
    else if (!strcmp(mode, "queue-paced")) queue_paced();
    else if (!strcmp(mode, "stream-seek")) stream_seek();
    else if (!strcmp(mode, "stream-scatter")) stream_scatter();
    else die("unknown mode: see the top of crowd.c");
}
