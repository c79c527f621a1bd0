//! The commands that need no server: `init`, `check`, `explain`, `schema` and `completions`.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A working folder.
struct Folder(TempDir);

struct Ran {
    status: i32,
    out: String,
    errors: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
        let output = command.args(line.split(' ')).current_dir(self.0.path()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            out: text(output.stdout),
            errors: text(output.stderr),
        }
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).out).unwrap()
    }
}

#[test]
fn init_writes_a_policy_that_passes_a_strict_check_and_replaces_nothing() {
    let folder = Folder::with(&[("mine.yaml", "# mine")]);
    assert_eq!(folder.run("init").status, 0);
    let checked = folder.run("check --strict");
    assert_eq!(checked.status, 0, "{}{}", checked.out, checked.errors);

    let mine = || fs::read_to_string(folder.0.path().join("mine.yaml")).unwrap();
    assert_eq!((folder.run("init mine.yaml").status, mine()), (1, "# mine".to_owned()));
    assert_eq!(folder.run("init mine.yaml --force").status, 0);
    assert_eq!(mine(), folder.run("init -").out);
}

#[test]
fn check_finds_a_mistake_in_a_rooms_page() {
    let check = |page| {
        let policy = "rooms: {sale: {capacity: 5, page: wait.html}}";
        Folder::with(&[("tidegate.yaml", policy), ("wait.html", page)]).run("check")
    };
    let (right, wrong) = (check("{{ position }}"), check("{{ postion }}"));
    assert_eq!((right.status, wrong.status), (0, 1), "{}", right.out);
    assert!(wrong.out.contains("there is no `postion`"), "{}", wrong.out);
}

#[test]
fn check_fails_on_a_key_or_certificate_that_a_server_would_refuse() {
    for (policy, cause) in [
        ("api: {tls: {cert: a.pem, key: a.pem}}", "no PEM certificate"),
        ("downstreams: {a: {backends: 'https://a.example', ca_file: a.pem}}", "no PEM certificate"),
        ("jwt: {public_key: a.pem}\nattributes: {user: {from: jwt.sub}}", "key"),
    ] {
        let ran = Folder::with(&[("tidegate.yaml", policy), ("a.pem", "to do")]).run("check");
        assert!(ran.out.contains("error[invalid]") && ran.out.contains(cause), "{}", ran.out);
        assert_eq!(ran.status, 1);
    }
}

#[test]
fn replay_does_not_take_a_log_for_the_policy() {
    let ran = Folder::with(&[("access.log.1", "a line: [")]).run("replay access.log.1");
    assert!(ran.errors.contains("tidegate replay tidegate.yaml access.log.1"), "{}", ran.errors);
    assert_eq!(ran.status, 2);
}

#[test]
fn check_shows_its_arithmetic_and_fails_when_the_headroom_is_eaten() {
    let policy = "limits:
  all: {rate: 300/s, algorithm: fixed-window}
  per_ip: {key: ip, rate: 20/s}
services:
  shop: {capacity: {knee: 1200/s, instances: 2}}";
    let folder = Folder::with(&[("p.yaml", policy)]);
    let ran = folder.run("check p.yaml");
    assert_eq!(ran.status, 1);
    for line in [
        "1s can touch 2 windows of 300 = 600",
        "x 2 instances that count alone = 1200",
        "knee: 1200/s x (100% - 20% headroom) = 960 in 1s",
        "16 bursting, 30 sustained",
        "error[eats_headroom]: services.shop: the policy can admit 1200 in 1s, and 960 is safe",
    ] {
        assert!(ran.out.contains(line), "{line} is not in\n{}", ran.out);
    }
    let report = folder.json("check p.yaml");
    assert_eq!(
        (&report["ok"], &report["loads"][0]["worst_second"]["most"]),
        (&json!(false), &json!(1200))
    );
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1, "it made no data folder");
}

#[test]
fn exit_statuses_tell_a_finding_from_a_wrong_call() {
    let folder = Folder::with(&[
        ("typo.yaml", "limits:\n  a: {rat: 1/s}\n"),
        ("warned.yaml", "mode: shadow\nlimits: {a: {rate: 1/s}}"),
    ]);
    for (line, status, said) in [
        ("check warned.yaml", 0, ""),
        ("check warned.yaml --strict", 1, ""),
        ("check typo.yaml", 1, "typo.yaml:2:7"),
        ("check absent.yaml", 1, "cannot read absent.yaml"),
        ("check warned.yaml --openapi warned.yaml", 1, "not an OpenAPI description"),
        ("check --no-such-flag", 2, "--no-such-flag"),
        ("explain warned.yaml pth=/a", 2, "did you mean `path`?"),
        ("explain warned.yaml /a", 2, "NAME=VALUE"),
        ("explain warned.yaml --downstream pay", 2, "unknown downstream"),
    ] {
        let ran = folder.run(line);
        assert_eq!(ran.status, status, "{line}");
        assert!(ran.errors.contains(said), "{line}: {}", ran.errors);
    }
    let finding = &folder.json("check typo.yaml")["findings"][0];
    assert_eq!((&finding["line"], &finding["help"]), (&json!(2), &json!("did you mean `rate`?")));
}

#[test]
fn check_reads_openapi_as_yaml_and_as_json() {
    let yaml = "openapi: 3.0.3\ninfo: {description: \"costs ${5}\"}\npaths:\n  /a:\n    post:\n  /b/{id}:\n    delete: {}\n";
    let json = "{\n\t\"openapi\":\"3.0.3\",\n\t\"x\":{\"\":\"\\ud83d\\ude00\"},\n\t\"paths\":{\"\\/a\":{\"post\":{}},\"/b/{id}\":{\"delete\":{}}}\n}";
    let policy = "limits: {a: {match: {path: /a}, rate: 1/s}}";
    let folder = Folder::with(&[("tidegate.yaml", policy), ("api.yaml", yaml), ("api.json", json)]);
    for file in ["api.yaml", "api.json"] {
        let ran = folder.run(&format!("check --openapi {file}"));
        assert_eq!(ran.status, 1);
        assert!(
            ran.out.contains("cover 1 of 2") && ran.out.contains("DELETE /b/{id}"),
            "{}",
            ran.errors
        );
    }
}

#[test]
fn explain_names_the_rules_and_their_numbers_and_shows_no_secret() {
    let policy = "attributes:
  api_key: {from: [header.x-api-key, bearer]}
  plan: {lookup: {file: customers.csv, by: api_key}, default: free}
exempt: {path: /ready}
limits:
  per_key: {key: api_key, rate: 60/min, overrides: [{match: {plan: pro}, rate: 600/min}]}
  logins: {match: {path: /login}, key: ip, rate: 5/min}
  big: {match: {api_key: k-secret}, rate: 10/s}";
    let folder = Folder::with(&[
        ("tidegate.yaml", policy),
        ("customers.csv", "api_key,plan\nk-secret,pro\n"),
    ]);

    let anonymous = folder.run("explain path=/orders ip=203.0.113.7").out;
    for line in [
        "per_key: 60/min token-bucket, burst 60",
        "counter ip=203.0.113.7, for want of api_key",
        "at most 119 can pass in any 1min: 60 at once + 59 refilled",
        "matches only {path: /login}",
    ] {
        assert!(anonymous.contains(line), "{line} is not in\n{anonymous}");
    }

    let paying = folder.json("explain tidegate.yaml header.X-API-Key=k-secret path=/LOGIN/");
    let rules: Vec<_> =
        paying["rules"].as_array().unwrap().iter().map(|it| (&it["rule"], &it["limit"])).collect();
    assert_eq!(json!(rules), json!([["per_key", 600], ["logins", 5], ["big", 10]]));
    assert_eq!(paying["rules"][0]["overrides"], json!([0]));
    assert!(!format!("{paying}{anonymous}").contains("k-secret"));

    let exempt = folder.json("explain path=/ready");
    assert_eq!(
        exempt["passed_by"][0],
        json!({"rule": "per_key", "reason": "exempt by {path: /ready}"})
    );
    let dear = folder.json("explain bearer=k-secret --cost 11");
    assert!(dear["refusal"].as_str().unwrap().starts_with("429 cost_too_large (big)"), "{dear}");
    let twice = folder.json("explain bearer=a header.x-api-key=b");
    assert!(twice["refusal"].as_str().unwrap().starts_with("400 invalid_attribute"), "{twice}");
}

#[test]
fn a_json_log_stays_json_when_the_server_cannot_start() {
    let ran = Folder::with(&[("tidegate.yaml", "limit: {}")]).run("serve --log-format json");
    let event: Value = serde_json::from_str(&ran.errors).unwrap();
    assert_eq!((ran.status, &event["level"]), (1, &json!("ERROR")));
    assert!(event["message"].as_str().unwrap().contains("did you mean `limits`?"), "{event}");
    assert!(event["timestamp"].is_string(), "{event}");
}

#[test]
fn the_schema_and_the_completions_are_printed() {
    let folder = Folder::with(&[]);
    let schema: Value = serde_json::from_str(&folder.run("schema").out).unwrap();
    assert!(
        schema["properties"]["limits"]["additionalProperties"]["properties"]["burst"].is_object()
    );
    assert!(folder.run("completions bash").out.contains("--openapi"));
}

#[test]
fn explain_names_only_the_first_room_that_fits() {
    let rooms = "rooms: {sale: {match: {path: /sale}, capacity: 1}, rest: {capacity: 1}}";
    let folder = Folder::with(&[("tidegate.yaml", rooms)]);
    let named = |path| {
        let said = folder.run(&format!("explain path={path}")).out;
        ["`sale`", "`rest`"].map(|room| said.contains(room))
    };
    assert_eq!([named("/sale"), named("/")], [[true, false], [false, true]]);
}

#[test]
fn the_manual_lists_every_command() {
    let manual = include_str!("../../../../docs/cli.md");
    let help = Folder::with(&[]).run("--help").out;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"serve"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(manual.contains(&format!("`tidegate {command}")), "docs/cli.md lacks {command}");
    }
}

#[test]
fn the_manual_shows_what_check_and_explain_print() {
    let manual = include_str!("../../../../docs/check.md");
    let blocks = |language| {
        let fenced = manual.split("```").filter_map(move |block| block.strip_prefix(language));
        fenced.collect::<Vec<_>>()
    };
    let folder = Folder::with(&[("tidegate.yaml", blocks("yaml\n")[0])]);
    let shown = blocks("console\n$ tidegate ");
    assert_eq!(shown.len(), 2);
    for (line, printed) in shown.into_iter().map(|block| block.split_once('\n').unwrap()) {
        assert_eq!(folder.run(line).out, printed);
    }
}
