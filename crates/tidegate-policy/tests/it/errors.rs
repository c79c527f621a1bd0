//! A mistake gets its line, its cause and the likely fix; a hostile file gets a quick no.

use crate::support::{folder_with, load, loader, refusal};

#[test]
fn an_error_shows_the_line_the_cause_and_the_nearest_name() {
    let error = refusal("limits:\n  orders:\n    rate: 50/s\n    brust: 100\n");
    assert_eq!(
        error.to_string(),
        "unknown field `brust`
 --> policy:4:5
  |
4 |     brust: 100
  |     ^^^^^ in limits.orders.brust
  |
  = help: did you mean `burst`?"
    );
    assert_eq!((error.line(), error.column()), (Some(4), Some(5)));
}

/// Each policy, and words that its error must hold.
const MISTAKES: &[(&str, &str)] = &[
    ("limit: {}", "did you mean `limits`?"),
    ("limits: {a: {rate: 1/s, maxWait: 1s}}", "did you mean `max_wait`?"),
    ("limits: {a: {rate: 1/s, algorithm: sliding}}", "did you mean `sliding-log`?"),
    ("limits: {a: {rate: 50}}", "such as 50/s"),
    ("limits: {a: {rate: 5/0s}}", "cannot be zero"),
    ("limits: {a: {rate:5/s}}", "a space after"),
    ("limits: {a: {rate: 1/s, burst: 1,000}}", "a comma ends a value"),
    ("limits: {a: {rate: 1/s, burst: -1}}", "cannot be negative"),
    ("limits: {a: {rate: 1/s, burst: 0}}", "at least 1"),
    ("limits: {a: {rate: 1/s, burst: }}", "the value is missing"),
    ("limits: {a: {rate: 1/s, max_wait: 5}}", "the unit is missing"),
    ("limits: {a: {rate: 1/s, algorithm: fixed-window, burst: 5}}", "needs token-bucket"),
    ("limits: {a: {rate: 1/s, concurrency: 2}}", "write two limits"),
    ("limits: {a: {concurrency: 2, burst: 2}}", "`burst` has no effect here"),
    ("limits: {a: {concurrency: 2, algorithm: sliding-log}}", "a limit with a `rate`"),
    ("limits: {a: {concurrency: 2, refund_on: 5xx}}", "whatever the status"),
    (
        "limits: {a: {concurrency: 2, overrides: {match: {host: b}, refund_on: 5xx}}}",
        "whatever the status",
    ),
    ("limits: {a: {rate: 1/s, overrides: {match: {host: b}, concurrency: 2}}}", "has a `rate`"),
    ("limits: {a: {rate: 1/s, hold: {ttl: 5s}}}", "a rate has none"),
    ("limits: {a: {rate: 1/s, if_missing: reject}}", "without a `key`"),
    ("quotas: {a: {limit: 1, period: day, max_keys: 5}}", "without a `key`"),
    ("limits: {a: {rate: 1/s, penalty: {}}}", "never banned"),
    ("limits: {a: {rate: 1/s, key: ip, on_exceed: degrade, penalty: {}}}", "only degrades"),
    ("limits: {a: {rate: 1/s, mode: 10%}}", "has no `key`"),
    ("downstreams: {d: {mode: 10%, limits: {a: {rate: 1/s}}}}", "has no `key`"),
    ("limits: {a: {rate: 1/s, key: [ip, host], fair_by: ip}}", "a counter of its own"),
    (
        "services: {s: {degraded: {limits: {a: {rate: 1/s, on_exceed: degrade}}}}}",
        "degraded already",
    ),
    ("quotas: {a: {limit: 1, period: never, timezone: UTC}}", "a period that ends"),
    ("services: {s: {respond: {}, timeout: 1s}}", "calls to `backends`"),
    ("downstreams: {d: {connect_timeout: 1s}}", "calls to `backends`"),
    ("services: {s: {backends: 'http://a', ca_file: .}}", "no backend speaks TLS"),
    ("downstreams: {d: {token: t}}", "add `listen`"),
    ("resp: {hosts: a.example}", "no host names"),
    ("api: {envoy: {merge_domains: true}}", "the files of `config`"),
    ("attributes: {a: {lookup: {file: t.csv, by: ip, ttl: 1s}}}", "reloads when it changes"),
    ("attributes: {a: {lookup: {url: 'http://a', by: ip, key_field: k}}}", "a column of a `file`"),
    ("limits: {a: {key: ip}}", "neither `rate` nor `concurrency`"),
    ("limits: [{rate: 1/s}]", "without a `-`"),
    ("limits: {a b: {rate: 1/s}}", "cannot be a name"),
    ("limits: {a: {rate: 1/s, on_exceed: overage}}", "only a quota"),
    ("limits: {a: {rate: 1/s, refund_on: 6xx}}", "a class such as 2xx"),
    ("limits: {a: {rate: 1/s, mode: 120%}}", "from 0% to 100%"),
    ("limits: {a: {concurrency: 1, sync: leased}}", "cannot be leased"),
    ("limits: {a: {rate: 1/s}}\nquotas: {a: {limit: 1, period: day}}", "another rule is named `a`"),
    ("limits: {a: {rate: 1/s}, a: {rate: 2/s}}", "`a` appears twice"),
    ("attributes: {tenant: {}}\nlimits: {a: {rate: 1/s, key: tennant}}", "did you mean `tenant`?"),
    ("limits: {a: {rate: 1/s, key: headers.x-id}}", "did you mean `header.x-id`?"),
    ("limits: {a: {rate: 1/s, key: customer}}", "declare it"),
    ("limits:\n a:\n  rate: 1/s\n  key: ip, host", "several go in a list"),
    ("limits: {a: {rate: 1/s, key: jwt.sub}}", "a token that verifies"),
    ("limits: {a: {rate: 1/s, key: path.id}}", "has a `{id}` segment"),
    ("attributes: {a: {from: path.id}}", "has a `{id}` segment"),
    ("attributes: {a: {from: b}, b: {from: a}}", "a -> b -> a"),
    ("attributes: {ip: {from: header.x-real-ip}}", "built-in"),
    ("attributes: {a: {lookup: {file: absent.csv, by: ip}}}", "relative to the policy file"),
    ("limits: {a: {rate: 1/s, match: /orders}}", "{path: /orders}"),
    ("limits: {a: {rate: 1/s, match: {method: PSOT}}}", "did you mean `POST`?"),
    ("limits: {a: {rate: 1/s, match: {door: gatway}}}", "did you mean `gateway`?"),
    ("limits: {a: {rate: 1/s, match: {ip: 10.0.0.0/33}}}", "not an address or a network"),
    ("limits: {a: {rate: 1/s, match: {host: \"a.org:80\"}}}", "drop the port"),
    ("limits: {a: {rate: 1/s, match: {path: []}}}", "the list is empty"),
    ("limits: {a: {rate: 1/s, unless: {}}}", "would free every request"),
    ("exempt: [{match: {path: /a}}]", "bare conditions"),
    ("exempt: [{}]", "would free every request"),
    ("limits: {a: {rate: 1/s, overrides: [{match: {path: /b}, rate: 2/s}]}}", "by path or method"),
    (
        "quotas: {a: {limit: 1, period: day, overrides: {unless: {method: GET}, limit: 2}}}",
        "by path or method",
    ),
    ("limits: {a: {rate: 1/s, overrides: [{match: {host: b}, key: ip}]}}", "write another rule"),
    ("limits: {a: {rate: 1/s, overrides: [{rate: 2/s}]}}", "`match` is missing"),
    (
        "limits: {a: {rate: 9/s, burst: 99999, overrides: [{match: {host: b}, rate: 1/7d}]}}",
        "too large",
    ),
    ("quotas: {a: {limit: 9007199254740993, period: day}}", "too large to count exactly"),
    ("quotas: {a: {limit: 20.000, period: day}}", "thousands or a fraction"),
    ("quotas: {a: {limit: 1, period: monthly}}", "did you mean `month`?"),
    (
        "quotas: {a: {limit: 1, period: day, timezone: Asia/Shangai}}",
        "did you mean `Asia/Shanghai`?",
    ),
    ("quotas: {a: {limit: 1, period: day, max_overage: 5}}", "`on_exceed: overage`"),
    ("quotas: {a: {limit: 1, period: never, rollover: true}}", "a period that ends"),
    ("api: {listen: \"0.0.0.0:8600\"}", "open to anyone"),
    ("resp: {listen: \":8602\"}", "open to anyone"),
    ("downstreams: {a: {listen: \"[::]:81\", backends: \"http://a\"}}", "open to anyone"),
    ("admin: {token: \"\"}", "the value is empty"),
    ("gateway: {listen: 8601}", "both listen on port 8601"),
    ("gateway: 127.0.0.1:80", "{listen: \"127.0.0.1:80\"}"),
    ("gateway: {proxy_protocol: true}", "trusted_proxies"),
    ("client_ip: {header: x-real-ip}", "trusted_proxies"),
    ("api: {forward_auth: nginx}\nlimits: {a: {concurrency: 1}}", "unless: {door: [forward_auth]}"),
    ("api: {envoy: {}}\nlimits: {a: {rate: 1/s, key: json.id}}", "needs the request's body"),
    ("services: {a: {backends: \"ftp://a\"}}", "unknown scheme"),
    ("services: {a: {backends: 3000}}", "http://127.0.0.1:3000"),
    ("gateway: {}\nservices: {a: {}}", "nowhere to send"),
    ("services: {a: {overload: {signals: {queue_dept: 80%}}}}", "did you mean `queue_depth`?"),
    ("services: {a: {overload: {signals: {queue_depth: 0%}}}}", "always reached"),
    ("services: {a: {overload: {signals: {lag: 0s}}}}", "always reached"),
    ("rooms: {a: {capacity: 5, opens_at: \"2027-03-01 10:00\"}}", "with an offset"),
    ("store: {prefix: x}", "`prefix` has no effect here"),
    ("mode:\u{a0}shadow\nthreads: 2", "no-break space"),
    ("```yaml\nmode: shadow\n```", "remove the ```"),
    ("limits: {a: {rate: 1.500/h}}", "thousands or a fraction"),
    ("limits:\n\ta: {rate: 1/s}", "not tabs"),
    ("exempt: {path: /users/{id}}", "in quotes"),
    ("admin: {token: ${TOKEN}}", "in quotes"),
    ("exempt:\n  host: *.example.org", "in quotes"),
    ("exempt:\n  path: !/a", "use `unless`"),
    ("mode: enforce\n---\nmode: shadow", "one document"),
    ("admin: {token: \"${TIDEGATE_TEST_UNSET}\"}", "`TIDEGATE_TEST_UNSET` is not set"),
    ("admin: {token: \"${A B}\"}", "does not open a variable"),
];

#[test]
fn each_common_mistake_is_named_on_its_line() {
    let unnamed: Vec<_> = (MISTAKES.iter())
        .map(|(yaml, expected)| (refusal(yaml), expected))
        .filter(|(error, expected)| {
            !error.to_string().contains(**expected) || error.line().is_none()
        })
        .collect();
    assert!(unnamed.is_empty(), "{unnamed:#?}");
}

#[test]
fn a_rule_may_need_the_body_once_it_leaves_the_blind_doors_out() {
    let policy = load(
        "api: {forward_auth: caddy, envoy: {}}
limits:
  a: {concurrency: 1, unless: {door: [forward-auth, envoy]}}
  b: {rate: 1/s, key: json.id, match: {door: gateway}}",
    );
    assert_eq!(policy.rule_set.ids().len(), 2);
}

#[test]
fn variables_fill_values_and_cannot_add_fields() {
    let policy = (loader().variable("RATE", "7").variable("EMPTY", "").variable("SLY", "x\nmode: shadow"))
        .yaml("limits:\n  a:\n    rate: ${RATE}/s\n    message: ${EMPTY:-a} ${TIDEGATE_TEST_UNSET:-b} $${c} $5 ${SLY}")
        .unwrap();
    let (rule, terms) = (&policy.rules[0], policy.rules[0].fixed_terms().unwrap());
    assert_eq!(&**rule.message(terms).unwrap(), "a b ${c} $5 x\nmode: shadow");
    assert_eq!(rule.fields().rate, load("limits: {a: {rate: 7/s}}").rules[0].fields().rate);
}

#[test]
fn an_error_repeats_no_secret() {
    for yaml in [
        "admin: {token: hunter2, lisen: 1}",
        "admin: {token:hunter2}",
        "admin: {token=hunter2}",
        "admin: {token: \"a, hunter2\", listen: nowhere}",
        "admin: {token: \"${T:-hunter2}\", listen: nowhere}",
        "admin: {tokn: hunter2}",
        "admin: {token: hunter2",
        "store: {redis: \"http://user:hunter2@cache\"}",
        "store: {redis: \"redis://:hunter2@cache\", timeout: 0s}",
        "services: {a: {backends: \"https://user:hunter2@a\"}}",
        "exempt: {header.x-api-key: [hunter2], methd: GET}",
        "attributes: {badge: {secret: true}}\nexempt: {badge: hunter2, methd: GET}",
    ] {
        let error = refusal(yaml).to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn anchors_and_merges_work() {
    let policy = load("limits:\n  a: &usual {key: ip, rate: 5/s}\n  b: {<<: *usual, rate: 9/s}");
    assert_eq!(policy.rules[0].key, policy.rules[1].key);
    assert_ne!(policy.rules[0].fields().rate, policy.rules[1].fields().rate);
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let mut aliases = format!("a0: &a0 {}\n", "x".repeat(1 << 18));
    for n in 1..40 {
        aliases += &format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1);
    }
    let deep_aliases: String = (1..999).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let chain: String = (0..99).map(|n| format!("  a{n}: {{from: a{}}}\n", n + 1)).collect();
    let backwards: String = (1..99).map(|n| format!("  a{n}: {{from: a{}}}\n", n - 1)).collect();
    let doubling: String =
        (1..12).map(|n| format!("  a{n}: {{from: [a{0}, a{0}, a{0}]}}\n", n - 1)).collect();
    let many = |line: fn(usize) -> String| (0..=10_000).map(line).collect::<String>();
    let (rules, attributes, overrides) = (
        many(|n| format!("  r{n}: {{rate: 1/s}}\n")),
        many(|n| format!("  a{n}:\n")),
        many(|n| format!("{{match: {{host: h{n}}}, cost: 2}},")),
    );
    for (yaml, expected) in [
        (format!("limits:\n{rules}"), "at most 10000 entries"),
        (format!("attributes:\n{attributes}"), "at most 10000 attributes"),
        (
            format!("limits: {{a: {{rate: 1/s, overrides: [{overrides}]}}}}"),
            "at most 10000 overrides",
        ),
        (aliases, "over 128 MiB"),
        (format!("a0: &a0 x\n{deep_aliases}"), "nested more than 64 deep"),
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "nested more than 64 deep"),
        (format!("a: {}", "[".repeat(100_000)), "not valid YAML"),
        ("- ".repeat(100_000), "nested more than 64 deep"),
        ("a: &a [*a]".to_owned(), "holds itself"),
        ("#".repeat(9 << 20), "larger than 8 MiB"),
        (format!("attributes:\n{chain}"), "attributes"),
        (format!("attributes:\n  a0: {{}}\n{backwards}"), "attributes"),
        (format!("attributes:\n  a0: {{}}\n{doubling}"), "attributes"),
    ] {
        let error = loader().yaml(&yaml).map(drop).expect_err(expected);
        assert!(error.cause().contains(expected), "{}", error.cause());
        assert!(error.to_string().len() < 2_000);
    }
}

#[test]
fn a_file_reads_alike_however_an_editor_saved_it() {
    let text = "# 限流\nlimits:\n  a:\n    rate: 5/s\n    message: |\n      Café\n      closed\n";
    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (marked, old_mac) =
        (format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace('\n', "\r"));
    let latin_remark = [b"# d\xe9bit\n", text.as_bytes()].concat();
    for bytes in [&utf16, marked.as_bytes(), old_mac.as_bytes(), &latin_remark] {
        let folder = folder_with(&[("p.yaml", bytes)]);
        let policy = loader().file(folder.path().join("p.yaml")).unwrap();
        assert_eq!(policy.rules[0].fields(), load(text).rules[0].fields());
    }
    let folder = folder_with(&[("p.yaml", b"limits: {a: {rate: 1/s, message: caf\xe9}}")]);
    let error = loader().file(folder.path().join("p.yaml")).unwrap_err();
    assert_eq!(error.help(), Some("save the file as UTF-8"));
}
