//! Customer tables, as people save them.

use std::{fmt::Write, fs::File};

use tidegate_policy::{Policy, PolicyError, Values};

use crate::support::{Request, folder_with, loader};

const POLICY: &str = "attributes:
  api_key: {secret: true}
  tenant: {lookup: {file: t.csv, by: api_key}}
  plan: {lookup: {file: t.csv, by: api_key}, default: free}
";

fn load(yaml: &str, table: &[u8]) -> Result<Policy, PolicyError> {
    let folder = folder_with(&[("t.csv", table)]);
    loader().folder(folder.path()).yaml(yaml)
}

fn look_up(policy: &Policy, name: &str, pairs: &[(&str, &str)]) -> Option<String> {
    let id = policy.attributes.named(name).expect("a declared attribute").id;
    Request::new(policy, pairs).get(id).expect("a loaded table").map(String::from)
}

#[test]
fn a_table_reads_alike_however_it_was_saved() {
    let clean = "api_key,tenant,plan\n007,Café Nord,pro\nk2,south,\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for table in [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").trim_end().into(),
        format!("sep=;\n{}", clean.replace(',', ";")).into(),
        clean.replace(',', " | ").into(),
        utf16(&format!("\u{feff}{}", clean.replace(',', "\t"))),
        format!("Customers by plan,,\nexported today\n\n{clean}\n,,\n  \n").into(),
        format!("{clean}# moved to the north, for now, by the, way\n{clean}").into(),
        "Plan,Note,\" API Key \",TENANT\npro,\"two\nlines, \"\"quoted\"\"\",=\"007\",Café Nord\n,,k2,south".into(),
        "api_key, tenant, plan,\n\"007\", \"Café Nord\",\u{a0}pro ,\nk2,south\n,no key yet,pro\n".into(),
        [b"note,api_key,tenant,plan\n\xe9\xe9,", "007,Café Nord,pro\n,k2,south,".as_bytes()].concat(),
    ] {
        let shown = String::from_utf8_lossy(&table);
        let policy = load(POLICY, &table).expect(&shown);
        let row = |key| ["tenant", "plan"].map(|name| look_up(&policy, name, &[("api_key", key)]));
        assert_eq!(row("007"), [Some("Café Nord".into()), Some("pro".into())], "{shown}");
        assert_eq!(row("k2"), [Some("south".into()), Some("free".into())], "{shown}");
        assert_eq!(row("7"), [None, Some("free".into())], "{shown}");
        assert_eq!(row("api_key")[0], None, "{shown}");
    }
}

#[test]
fn a_table_that_would_be_misread_is_refused_with_its_line_and_without_its_keys() {
    for (table, expected) in [
        (
            &b"api_key,tenant,plan\nk-1,a,pro\n\nk-1,b,pro\n"[..],
            "line 4: an earlier row has this key",
        ),
        (b"api_key,tenant,plan\r\nk-1,Acme, Inc.,pro\r\n", "line 2: the row has more cells"),
        (
            b"api_key,tenant,plan,note\nk-1,a,pro,\"oops\nk-2,b,pro,\n",
            "line 2: a quote is not closed",
        ),
        (
            b"api_key,tenant,plan,note\nk-1,a,pro,\"oops\nk-2,b,pro,\"again\n",
            "line 2: a quote is not closed",
        ),
        (b"api_key,tenant,plan\nk-1;a;pro\n", "line 2: the row is not split by"),
        (b"api_key,tenant,plan\nk-1,caf\xe9,pro\n", "line 2: the text is not UTF-8"),
        (b"api_key,tenant,plan\n1.23457E+15,a,pro\n", "line 2: a spreadsheet has rounded"),
        (b"api_key,customer,plan\nk-1,a,pro\n", "rename one of `api_key`, `customer`, `plan`"),
        (b"api_key,tenant,Tenant\n", "two columns are named `tenant`"),
        (b"k-1,a,pro\n", "no header row names the columns `api_key` and `tenant`"),
        (b"k-1,tenant,pro\n", "no column is named `api_key`"),
        (b"", "no header row"),
        (b"PK\x03\x04\x00\x00", "is not text"),
    ] {
        let error = load(POLICY, table).map(drop).expect_err(expected).to_string();
        assert!(error.contains(expected) && error.contains("t.csv"), "{error}");
        assert!(!error.contains("k-1"), "{error}");
    }
}

#[test]
fn a_table_past_a_limit_is_refused() {
    let wide = format!("api_key,tenant,plan\n{}", ",".repeat(2 << 20));
    let error = load(POLICY, wide.as_bytes()).unwrap_err();
    assert!(error.cause().starts_with("line 2 of") && error.cause().ends_with("1 MiB"), "{error}");

    let buried = format!("{}api_key,tenant,plan\n", "a title\n".repeat(50));
    assert!(load(POLICY, buried.as_bytes()).unwrap_err().cause().contains("no header row"));

    let folder = folder_with(&[]);
    File::create(folder.path().join("t.csv")).unwrap().set_len((1 << 30) + 1).unwrap();
    let error = loader().folder(folder.path()).yaml(POLICY).unwrap_err();
    assert!(error.cause().contains("larger than 1024 MiB"), "{error}");
}

#[test]
fn keys_are_spelled_as_their_attribute_is_and_columns_can_be_named() {
    let yaml = "attributes:
  email: {lowercase: true}
  tier: {lookup: {file: t.csv, by: email, key_field: 邮箱, field: 套餐}}
  team: {lookup: {file: t.csv, by: header.x-user}}";
    let policy =
        load(yaml, "邮箱,套餐,X-User,team\nAnn@Example.org,gold,ann,red\n".as_bytes()).unwrap();
    assert_eq!(look_up(&policy, "tier", &[("email", "ANN@example.org")]).as_deref(), Some("gold"));
    assert_eq!(look_up(&policy, "team", &[("header.x-user", "ann")]).as_deref(), Some("red"));
}

#[test]
fn numbers_in_a_table_are_checked_at_load() {
    let yaml = "attributes: {id: {}, calls: {lookup: {file: t.csv, by: id}}}
quotas: {it: {key: id, limit: calls, period: month}}";
    assert!(load(yaml, b"id;calls\na;20,000\nb;500.0\nc;1 000\nd;\n").is_ok());
    let error = load(yaml, b"id,calls\na,5\nb,unlimited\n").unwrap_err();
    assert!(error.cause().contains("`unlimited` is not a whole number"), "{error}");
    let error = load(yaml, b"id,calls\na,1.25E+06\n").unwrap_err();
    assert!(error.cause().contains("a spreadsheet may have rounded it"), "{error}");
}

#[test]
fn a_cell_that_misses_a_condition_only_by_its_letter_case_is_not_passed_over() {
    let with = |option: &str| {
        let yaml = format!(
            "attributes: {{id: {{}}, plan: {{lookup: {{file: t.csv, by: id}}, {option}}}}}
limits: {{paying: {{match: {{plan: pro}}, rate: 9/s}}}}"
        );
        let policy = load(&yaml, b"id,plan\na,pro\nb,PRO\n")?;
        Ok::<_, PolicyError>(Request::new(&policy, &[("id", "b")]).matched().unwrap().len())
    };
    assert!(with("").unwrap_err().cause().contains("has `PRO`, in other letter case"));
    assert_eq!((with("lowercase: true"), with("lowercase: false")), (Ok(1), Ok(0)));
}

#[test]
fn nor_is_one_that_misses_it_by_punctuation_or_spacing() {
    let with = |option: &str, cell: &str| {
        let yaml = format!(
            "attributes: {{id: {{}}, plan: {{lookup: {{file: t.csv, by: id}}, {option}}}}}
limits: {{paying: {{match: {{plan: [pro, big_team, '1', '*']}}, rate: 9/s}}}}"
        );
        load(&yaml, format!("id,plan\na,pro\nb,{cell}\n").as_bytes()).map(drop)
    };
    for cell in
        ["pro.", "Pro ", "'pro'", "(pro)", "pro*", "pro。", "ｐｒｏ", "big team", "Big-Team"]
    {
        let error = with("", cell).expect_err(cell);
        assert!(error.cause().contains(&format!("has `{}`", cell.trim())), "{error}");
        assert_eq!(with("lowercase: false", cell), Ok(()));
    }
    assert!(with("lowercase: true", "Pro.").unwrap_err().cause().contains("other punctuation"));
    for cell in ["pro ", "pro+", "pro2", "bigteam", "-1", "?"] {
        assert_eq!(with("", cell), Ok(()), "{cell}");
    }
}

#[test]
fn every_row_of_a_long_table_is_found() {
    let mut table = "api_key,tenant,plan\n".to_owned();
    (0..20_000).for_each(|n| writeln!(table, "key-{n},tenant-{},plan-{}", n / 3, n % 4).unwrap());
    let policy = load(POLICY, table.as_bytes()).unwrap();
    for n in 0..20_000 {
        let found = |name| look_up(&policy, name, &[("api_key", &format!("key-{n}"))]).unwrap();
        assert_eq!(
            [found("tenant"), found("plan")],
            [format!("tenant-{}", n / 3), format!("plan-{}", n % 4)]
        );
    }
}
