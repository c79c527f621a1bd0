"""Tries each limit of docs/reliability.md against a binary, under a cap on memory and time.

Usage: python3 examples/limits.py target/release/tidegate
"""

import base64
import gzip
import json
import os
import re
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MEMORY, SECONDS = 2 * GIB, 60
BINARY = Path(sys.argv[1]).resolve()
PORTS = """
gateway: {listen: "127.0.0.1:0"}
api: {listen: "127.0.0.1:0", envoy: {}}
resp: {listen: "127.0.0.1:0", max_keys: 100}
admin: {listen: "127.0.0.1:0", token: trial}
threads: 2
services:
  app: {respond: {}, idempotency: {}}
"""
RULES = """
limits:
  by_body: {match: {path: /json, door: gateway}, key: json.id, rate: 1000/s}
  one: {match: {path: /slot, door: resp}, concurrency: 1, max_wait: 1min}
  piped: {match: {path: /piped, door: resp}, concurrency: 1, max_wait: 5s}
  keyed: {match: {path: /keyed}, key: query.id, rate: 1/d, max_keys: 100}
quotas:
  billed: {match: {path: /billed}, key: query.id, limit: 9, period: never, max_keys: 100}
"""
SOURCES = """
jwt: {jwks: "SOURCE/keys?size=SIZE"}
attributes:
  size: {from: header.size}
  plan: {lookup: {url: "SOURCE/plans", by: size, timeout: 30s}}
limits:
  planned: {match: {path: /plan}, key: plan, rate: 9/s, if_missing: reject}
  signed: {match: {path: /token}, key: jwt.sub, rate: 9/s, if_missing: reject}
"""
HEADERS, RESET, SETTINGS, CONTINUATION = 1, 3, 4, 9
doors: dict[str, int] = {}
failures: list[str] = []


def cap(files: int | None = None) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    if files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files // 2, files))
    signal.alarm(SECONDS)


def start(*arguments: str) -> subprocess.Popen:
    with open("output", "w") as output:
        return subprocess.Popen([BINARY, *arguments], stdout=output, stderr=output, preexec_fn=cap)


def finish(process: subprocess.Popen) -> tuple[int, str]:
    """Its exit status and its cost. The peak counts this script's own memory at the fork."""
    _, status, usage = os.wait4(process.pid, 0)
    cost = f"{usage.ru_utime + usage.ru_stime:.2f} s of CPU, {usage.ru_maxrss // KIB} MiB"
    return os.waitstatus_to_exitcode(status), cost


def expect(what: str, found: object, wanted: object, note: str = "") -> None:
    print(f"{'ok  ' if found == wanted else 'FAIL'} {what}: {found} {note}", flush=True)
    if found != wanted:
        failures.append(what)


def load(what: str, status: int, policy: str, *command: str) -> None:
    Path("policy.yaml").write_text(policy)
    found, cost = finish(start(*command or ("explain", "policy.yaml", "path=/")))
    first_line = Path("output").read_text().partition("\n")[0][:110]
    expect(what, found, status, f"({cost}) {first_line if found else ''}")


def sparse(name: str, size: int, head: str = "") -> None:
    Path(name).write_text(head)
    os.truncate(name, size)


def listed(count: int, entry: str) -> str:
    return "".join(entry.replace("N", str(n)) for n in range(count))


def try_policies() -> None:
    remark = "#" * (KIB - 1) + "\n"
    load("policy of 8 MiB", 0, remark * 8 * KIB)
    load("policy over 8 MiB", 1, remark * 8 * KIB + "\n")
    aliases = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 20))
    load("aliases that multiply", 1, "a0: &a0 [x]\n" + aliases)
    load("nesting over 64 deep", 1, "limits: " + "[" * 65 + "]" * 65)
    load("nesting a million deep", 1, "limits: " + "[" * MIB)
    rule = "  rN: {match: {path: /N}, rate: 1/s}\n"
    override = "    - {match: {host: hN}, rate: 2/s}\n"
    overridden = "limits:\n  a:\n    key: host\n    rate: 1/s\n    overrides:\n"
    for count, status in (10_000, 0), (10_001, 1):
        load(f"{count} rules", status, "limits:\n" + listed(count, rule))
        load(f"{count} overrides", status, overridden + listed(count, override))
    check = "check", "policy.yaml"
    load("check of 10000 rules", 0, "limits:\n" + listed(10_000, rule), *check)
    load("check of 10000 overrides", 0, overridden + listed(10_000, override), *check)
    load("10001 attributes", 1, "attributes:\n" + listed(10_001, "  aN: {}\n"))
    for count, status in (60, 0), (65, 1), (9_000, 1):
        chain = "attributes:\n  a0: {}\n" + "".join(
            f"  a{n + 1}: {{from: a{n}}}\n" for n in range(count)
        )
        load(f"a chain of {count} attributes", status, chain)
    lookup = "  aN: {lookup: {url: 'http://127.0.0.1:9/N', by: ip}}\n"
    for count, status in (64, 0), (65, 1):
        load(f"{count} URLs", status, "attributes:\n" + listed(count, lookup), *check)
    for digits, status in (15, 0), (16, 1):
        quota = f"quotas: {{a: {{limit: {'9' * digits}, period: day}}}}"
        load(f"a number of {digits} digits", status, quota)
    for rate, status in (f"{10**12}/s", 0), (f"{10**12 + 1}/s", 1), ("1/36501d", 1):
        load(f"a rate of {rate}", status, f"limits: {{a: {{rate: {rate}}}}}")


def try_named_files() -> None:
    lookup = "attributes: {id: {}, plan: {lookup: {file: table.csv, by: id}}}"
    sparse("table.csv", GIB + 1, "id,plan\n")
    load("table over 1 GiB", 1, lookup)
    Path("table.csv").write_text("id,plan\na," + "b" * MIB)
    load("table with a line over 1 MiB", 1, lookup)
    sparse("table.csv", GIB, "id,plan\na,")
    load("table that does not fit in memory", 1, lookup)
    for titles, status in (49, 0), (50, 1):
        Path("table.csv").write_text("title\n" * titles + "id,plan\na,b\n")
        load(f"header in row {titles + 1}", status, lookup)
    for size, status in (16 * MIB, 0), (16 * MIB + 1, 1):
        sparse("page.html", size)
        load(f"page of {size} bytes", status, "services: {a: {respond: {file: page.html}}}")
    sparse("openapi.yaml", 32 * MIB + 1)
    load("OpenAPI over 32 MiB", 1, "{}", "check", "policy.yaml", "--openapi", "openapi.yaml")

    line = b'192.0.2.1 - - [04/Feb/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 1\n'
    Path("log.gz").write_bytes(gzip.compress(b"a" * MIB) * KIB + gzip.compress(b"\n" + line))
    status, cost = finish(start("replay", "policy.yaml", "log.gz", "--json"))
    report = json.loads(Path("output").read_text())
    found = status, report["requests"], report["skipped_lines"]
    expect("log with a line of 1 GiB", found, (0, 1, 1), f"({cost})")


def connect(door: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", doors[door]), timeout=SECONDS)


def exchange(door: str, request: bytes) -> bytes:
    """The start of the answer, which may come before the request has been sent whole."""
    with connect(door) as connection:
        with suppress(ConnectionError):
            connection.sendall(request)
        return connection.recv(KIB)


def post(door: str, target: str, body: str = "", headers: str = "") -> int:
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return int(exchange(door, f"{head}{headers}\r\n{body}".encode()).split()[1])


def endless(door: str, target: str, headers: str = "") -> int:
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n{headers}"
    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    return int(exchange(door, f"{head}\r\n".encode() + chunk * 512).split()[1])


def edge(what: str, most: int, send: Callable[[int], object], within: object, past: object) -> None:
    expect(f"{what}: {most}, and one more", (send(most), send(most + 1)), (within, past))


def try_http() -> None:
    def headers(count: int) -> int:
        return post("gateway", "/", "", "a: b\r\n" * (count - 2))

    def keyed(length: int) -> int:
        key = f"Authorization: Bearer a\r\nIdempotency-Key: {'k' * length}\r\n"
        return post("gateway", "/", "", key)

    edge("headers", 100, headers, 200, 431)
    for size, status in (120 * KIB, 200), (32 * MIB, 431):
        expect(f"head of {size} bytes", post("gateway", "/", "", f"a: {'b' * size}\r\n"), status)
    edge("target", 65_534, lambda n: post("gateway", "/" * n), 200, 414)
    edge("body for a rule", MIB, lambda n: post("gateway", "/json", "{}".ljust(n)), 200, 413)
    expect("endless body for a rule", endless("gateway", "/json"), 413)
    nested = '{"id":1,"a":' + "[" * 500_000 + "]" * 500_000 + "}"
    expect("body nested 500,000 deep", post("gateway", "/json", nested), 200)
    edge("Idempotency-Key", 255, keyed, 200, 400)


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def literal(text: bytes) -> bytes:
    """A string of HPACK: its length in a prefix of seven bits, then its bytes."""
    if len(text) < 127:
        return bytes([len(text)]) + text
    length, rest = [127], len(text) - 127
    while rest >= 128:
        length.append(rest % 128 + 128)
        rest //= 128
    return bytes([*length, rest]) + text


def head_frames(stream: int, path: bytes, padding: int = 0, has_body: bool = False) -> bytes:
    fields = {b":method": b"POST", b":scheme": b"http", b":authority": b"localhost", b":path": path}
    fields[b"a"] = b"b" * padding
    block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
    starts = range(0, len(block), 16 * KIB)
    return b"".join(
        frame(
            CONTINUATION if start else HEADERS,
            4 * (start == starts[-1]) + (not start and not has_body),
            stream,
            block[start : start + 16 * KIB],
        )
        for start in starts
    )


def first_answer(frames: bytes) -> tuple[int, object]:
    """The first stream that is answered over HTTP/2, and its status or that it was reset."""
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0)
    with connect("gateway") as connection, connection.makefile("rb") as answers:
        connection.sendall(preface)
        while start := answers.read(9):
            kind, flags, stream = start[3], start[4], int.from_bytes(start[5:])
            payload = answers.read(int.from_bytes(start[:3]))
            if (kind, flags) == (SETTINGS, 0):
                connection.sendall(frame(SETTINGS, 1, 0) + frames)
            elif kind == RESET:
                return stream, "refused" if payload[-1] == 7 else "reset"
            elif kind == HEADERS:
                statuses = {b"\x88": 200, b"\x48\x83\x69\x90\xff": 431}
                return stream, next((it for code, it in statuses.items() if code in payload[:6]), 0)
    return 0, "closed"


def try_http2() -> None:
    for size, status in (63 * KIB, 200), (64 * KIB, 431):
        expect(
            f"HTTP/2 head of {size} bytes", first_answer(head_frames(1, b"/", size)), (1, status)
        )

    def streams(count: int) -> object:
        unfinished = b"".join(
            head_frames(2 * n + 1, b"/json", has_body=True) for n in range(count - 1)
        )
        stream, answer = first_answer(unfinished + head_frames(2 * count - 1, b"/"))
        return answer if stream == 2 * count - 1 else f"stream {stream}: {answer}"

    edge("HTTP/2 requests at once", 200, streams, 200, "refused")


def try_api() -> None:
    def attributes(count: int) -> int:
        return post("api", "/v1/check", json.dumps({"attributes": dict.fromkeys(range(count), 1)}))

    def described(descriptors: int, entries: int) -> int:
        descriptor = {"entries": [{"key": f"k{n}", "value": "v"} for n in range(entries)]}
        call = {"domain": "a", "descriptors": [descriptor] * descriptors}
        return post("api", "/json", json.dumps(call))

    edge("call", 64 * KIB, lambda n: post("api", "/v1/check", "{}".ljust(n)), 200, 413)
    expect("endless call", endless("api", "/v1/check"), 413)
    expect("call nested 60,000 deep", post("api", "/v1/check", '{"cost":' + "[" * 60_000), 400)
    edge("attributes", 128, attributes, 200, 400)
    edge("descriptors", 256, lambda n: described(n, 1), 200, 400)
    edge("entries", 32, lambda n: described(1, n), 200, 400)


def try_resp() -> None:
    def command(*words: str) -> str:
        encoded = f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        return exchange("resp", encoded.encode())[:13].decode()

    broken = "-ERR Protocol"
    expect("command of 63 KiB", command("TG.CHECK", "a", "b" * 63 * KIB)[:2], "*8")
    expect("command over 64 KiB", command("TG.CHECK", "a", "b" * 64 * KIB), broken)
    expect("line with no end", exchange("resp", b"a" * 32 * MIB)[:13].decode(), broken)
    edge("words", 256, lambda n: command(*["PING"] * n), "-ERR wrong nu", broken)


def waiting(rule: str) -> int:
    with urlopen(f"http://127.0.0.1:{doors['admin']}/metrics") as metrics:
        return int(re.search(rf'waiting\{{rule="{rule}"}} (\d+)', metrics.read().decode())[1])


def try_queue() -> None:
    check = b"TG.CHECK path /slot\r\n"
    exchange("resp", check)
    with ExitStack() as waiters:
        for _ in range(10):
            waiters.enter_context(connect("resp")).sendall(check * 1_000)
        while waiting("one") != 10_000:
            time.sleep(0.05)
        expect("waiter 10,001 is refused", b"concurrency_limited" in exchange("resp", check), True)


def try_pipeline() -> None:
    check = b"TG.CHECK path /piped\r\n"
    exchange("resp", check)
    with connect("resp") as connection:
        connection.sendall(check * 4_000)
        while waiting("piped") < 1_024:
            time.sleep(0.05)
        time.sleep(0.5)
        begun, one_read = waiting("piped"), 16 * KIB // len(check) + 1
        expect("4,000 piped commands stop at 1,024", begun < 1_024 + one_read, True, f"({begun})")


def try_keys() -> None:
    statuses = [post("gateway", f"/keyed?id={n}") for n in range(2_000)]
    expect("2,000 keys of a limit with room for 100", statuses.count(200), 100 + 64)
    expect("its first key stays limited", post("gateway", "/keyed?id=0"), 429)
    statuses = [post("gateway", f"/billed?id={n}") for n in [*range(101), 0]]
    expect("keys 100, 101 and 1 of a quota with room for 100", statuses[-3:], [200, 503, 200])
    with connect("resp") as connection, connection.makefile("rb") as replies:
        connection.sendall(listed(2_000, "CL.THROTTLE kN 0 1 86400\r\n").encode())
        verdicts = [replies.readline() for _ in range(6 * 2_000)][1::6]
        expect("2,000 keys of CL.THROTTLE", verdicts.count(b":0\r\n"), 100 + 64)


def try_connections() -> None:
    with ExitStack() as open_ones, ExitStack() as newcomers:
        for _ in range(256):
            open_ones.enter_context(connect("gateway"))
        last = newcomers.enter_context(connect("gateway"))
        last.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        expect("connection 257 of 256 files waits", select.select([last], [], [], 1)[0], [])
        open_ones.close()
        expect("and is served when others close", last.recv(KIB)[9:12], b"200")


class Source(BaseHTTPRequestHandler):
    """Answers with a plan and a key set, padded to the size that the query names."""

    def do_GET(self) -> None:
        key = {"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": "A" * 43}
        size = int(parse_qs(urlsplit(self.path).query)["size"][0].lstrip("0"))
        self.send_response(200)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(json.dumps({"plan": "pro", "keys": [key]}).ljust(size).encode())

    def log_message(self, *_: object) -> None:
        pass


def try_sources() -> None:
    def plan(size: object) -> int:
        return post("gateway", "/plan", "", f"Size: {size}\r\n")

    def key_set(size: int) -> int:
        parts = b'{"alg":"EdDSA","kid":"k"}', b'{"sub":"a"}', bytes(64)
        token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()
        with serving(policy.replace("SIZE", str(size))):
            return post("gateway", "/token", "", f"Authorization: Bearer {token}\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Source) as source:
        threading.Thread(target=source.serve_forever, daemon=True).start()
        policy = SOURCES.replace("SOURCE", f"http://127.0.0.1:{source.server_port}")
        # A missing value gets a 400, and a source that is down a 503.
        with serving(policy):
            edge("key that is looked up", 4 * KIB, lambda n: plan("1".zfill(n)), 200, 400)
            edge("answer to a lookup", 64 * KIB, plan, 200, 503)
        edge("key set", MIB, key_set, 400, 503)
        source.shutdown()


def try_admin() -> None:
    token = "Authorization: Bearer trial\r\nContent-Type: application/json\r\n"
    subject = {"attributes": {"ip": "192.0.2.1"}}

    def inspect(size: int) -> int:
        return post("admin", "/v1/inspect", json.dumps(subject).ljust(size), token)

    def ban(length: int) -> int:
        call = {**subject, "for": "1s", "reason": "r" * length}
        return post("admin", "/v1/bans", json.dumps(call), token)

    edge("admin call", 64 * KIB, inspect, 200, 413)
    expect("endless admin call", endless("admin", "/v1/inspect", token), 413)
    edge("reason", 256, ban, 200, 400)


@contextmanager
def serving(rules: str, files: int | None = None) -> Iterator[None]:
    Path("policy.yaml").write_text(PORTS + rules)
    arguments = [BINARY, "serve", "policy.yaml", "--log-format", "json"]
    server = subprocess.Popen(arguments, stderr=subprocess.PIPE, preexec_fn=lambda: cap(files))
    try:
        for event in map(json.loads, server.stderr):
            if "door" in event:
                doors[event["door"]] = int(event["address"].rpartition(":")[2])
            if event["message"] == "ready":
                break
        yield
    finally:
        server.terminate()
    status, cost = finish(server)
    expect("the server stops cleanly", status, 0, f"({cost})")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    with serving(RULES):
        for trial in try_http, try_http2, try_api, try_resp, try_queue, try_pipeline, try_keys:
            trial()
        try_admin()
    with serving("", files=256):
        try_connections()
    try_sources()
    try_policies()
    try_named_files()
sys.exit(f"failed: {'; '.join(failures)}" if failures else 0)
