//! A data folder and a backup of each format, as they were written then, and what damage does to them.
//!
//! For a new format, copy `target/tmp/format`, which the first test writes, into `tests/formats/`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use tempfile::TempDir;
use tidegate::{
    Engine, ManualClock, Outcome, PermitId, Reason, Request, admin::Numbers, policy::Mode,
};
use tower::{Layer, ServiceExt};

use super::{ACME, at, policy, tenant};

const RULES: &str = "
    mode: shadow,
    limits: {
        bucket: {match: {item: a}, rate: 2/day},
        window: {match: {item: b}, rate: 2/day, algorithm: sliding-window},
        log: {match: {item: c}, rate: 2/day, algorithm: sliding-log},
        slots: {key: user, if_missing: skip, concurrency: 1, hold: {ttl: 1h}},
        spend: {key: user, if_missing: skip, rate: 1000/day},
        strict: {key: plan, if_missing: skip, rate: 1/day, penalty: {after: 1, ban: 1h}}},
    quotas: {
        calls: {key: tenant, if_missing: skip, limit: 100000, period: month},
        tokens: {key: user, if_missing: skip, limit: 100, period: month, hold: {ttl: 1h}}},
    services: {shop: {respond: {status: 200}, idempotency: {max_keys: 2}}},
    downstreams: {pay: {respond: {status: 200}, limits: {pace: {rate: 9/s}}}}";
const ANN: [(&str, &str); 1] = [("user", "ann")];
/// Enough charges to go round the journal, so that the database holds what came before.
const FILLER: u64 = 8_000;

type Failure = Box<dyn std::error::Error>;

async fn open(folder: &Path, time: &str) -> Result<Engine, Failure> {
    let policy = policy(Some(&format!("{{path: {folder:?}}}")), RULES);
    Ok(Engine::builder(policy).clock(&ManualClock::new(at(time))).open().await?)
}

fn reservation() -> Request<'static> {
    Request::from_iter(ANN).cost(40).idempotency_key("reserve")
}

/// The permit of a charge that only memory can amend. A repeat gives the same one.
async fn estimate(engine: &Engine, key: &str) -> Result<PermitId, Failure> {
    let request = Request::from_iter(tenant("guess")).cost(30).idempotency_key(key);
    Ok(engine
        .park(engine.check(request).await?.permit, Duration::ZERO)
        .await?
        .ok_or("no permit")?)
}

/// The body of the response to a repeatable request, which a handler would answer with `fresh`.
async fn order(engine: &Engine, key: &str, fresh: &'static str) -> Result<Bytes, Failure> {
    let handler = tower::service_fn(move |_| async move {
        Ok::<_, std::io::Error>(http::Response::new(Full::<Bytes>::from(fresh)))
    });
    let request =
        http::Request::post("/").header("authorization", "Bearer k").header("idempotency-key", key);
    let response =
        engine.layer().layer(handler).oneshot(request.body(Full::<Bytes>::default())?).await?;
    Ok(response.into_body().collect().await?.to_bytes())
}

/// Writes one record of every kind, and a backup beside them.
async fn fill(folder: &Path) -> Result<(), Failure> {
    let january = open(folder, "2027-01-10T12:00Z").await?;
    january.check(Request::from_iter(ACME).cost(7)).await?.permit.settle(&Outcome::new());
    january.close().await?;

    let engine = open(folder, "2027-02-10T12:00Z").await?;
    let admin = engine.admin("fixture");
    admin.set_mode(Mode::Enforce).await?;
    engine.check(ACME).await?;
    admin.grant("calls", &ACME, 50, Some("order-1")).await?;
    admin.grant("calls", &ACME, 9, Some("order-2")).await?;
    admin.revoke("calls", &ACME, None, Some("order-2")).await?;
    for _ in 0..2 {
        let _the_second_earns_a_penalty = engine.check([("plan", "rude")]).await;
    }
    admin.ban(&tenant("zeta"), Duration::from_secs(3_600), None).await?;
    admin.set_override("calls", &ACME, Numbers::Limit(10), None, None).await?;
    let faster = Numbers::Rate { rate: "3/day".parse()?, burst: Some(2) };
    admin.set_override("strict", &[("plan", "kind")], faster, None, None).await?;
    engine.extend(estimate(&engine, "open").await?, Some(Duration::from_secs(3_600))).await?;
    engine.settle(estimate(&engine, "ended").await?, &Outcome::new().cost(1)).await?;
    let pushback = Outcome::new().status(429).retry_after(Duration::from_secs(300));
    engine.check(Request::new().downstream("pay")).await?.permit.settle(&pushback);
    for _ in 0..FILLER / 100 {
        try_join_all((0..100).map(|_| engine.check(tenant("filler")))).await?;
    }
    engine.park(engine.check(reservation()).await?.permit, Duration::ZERO).await?;
    order(&engine, "a", "first").await?;
    try_join_all(["a", "b", "c"].map(|item| engine.check([("item", item)]))).await?;
    engine.close().await?;

    let engine = open(folder, "2027-02-10T12:00Z").await?;
    engine.admin("fixture").back_up(File::create(folder.join("backup"))?).await?;
    Ok(engine.close().await?)
}

/// All that a folder says, which is [`EXPECTED`] if it is whole.
async fn contents(folder: &Path) -> Result<String, Failure> {
    let engine = open(folder, "2027-02-10T12:01Z").await?;
    let read = async {
        let admin = engine.admin("test");
        engine.settle(estimate(&engine, "open").await?, &Outcome::new().cost(4)).await?;
        let ended = engine.cancel(estimate(&engine, "ended").await?).await;
        let pause = engine.check(Request::new().downstream("pay")).await.err().map(|it| it.retry());
        let overrides: BTreeSet<_> = admin.overrides().into_iter().map(|it| it.value).collect();
        let rows = admin.usage("calls", Some("all"), &[]).await?.collect().await?;
        let used: Vec<_> = rows.iter().map(|row| (&row.key["tenant"], row.used)).collect();
        let is_granted = admin.grant("calls", &ACME, 50, Some("order-1")).await?.replayed;
        let is_revoked = admin.revoke("calls", &ACME, None, Some("order-2")).await?.replayed;
        let (bans, slots) =
            (admin.bans().len(), engine.loads().iter().map(|it| it.in_flight).sum::<usize>());
        let left = engine.check(ACME).await?.standing().map(|it| it.remaining());
        let is_banned =
            engine.check(tenant("zeta")).await.is_err_and(|it| it.reason() == Reason::Banned);
        let repeat = engine.check(reservation()).await?;
        let (is_replayed, hold) = (repeat.replayed(), repeat.permit.hold().ok_or("no hold")?);
        engine.settle(hold, &Outcome::new().cost(25)).await?;
        let mut rules = admin.inspect(&ANN).await?.rules.into_iter();
        let tokens = rules.find(|it| it.rule == "tokens").and_then(|it| it.remaining);
        let response = order(&engine, "a", "second").await?;
        let has_used_its_share = order(&engine, "b", "second").await? != "second";
        Ok(format!(
            "{used:?} {is_granted} {left:?} {is_banned} {is_replayed} {tokens:?} {response:?} \
             {is_revoked} {bans} {slots} {has_used_its_share} {ended:?} {pause:?} {overrides:?} {}",
            engine.mode()
        ))
    };
    let read = read.await;
    engine.close().await.map_err(Failure::from).and(read)
}

const EXPECTED: &str = concat!(
    r#"[("acme", 7), ("acme", 1), ("filler", 8000), ("guess", 5)] true Some(58) true true Some(75) "#,
    r#"b"first" true 2 1 true Err(Settled) Some(After(240s)) {"10", "3/d"} enforce"#,
);

async fn assert_whole(folder: &Path) {
    let restored = TempDir::new().unwrap();
    tidegate::restore(&folder.join("backup"), restored.path()).unwrap();
    assert_eq!(contents(restored.path()).await.unwrap(), EXPECTED);
    assert_eq!(contents(folder).await.unwrap(), EXPECTED);

    let engine = open(folder, "2027-02-10T12:01Z").await.unwrap();
    for item in ["a", "b", "c"] {
        let admission = engine.check([("item", item)]).await.unwrap();
        assert_eq!(admission.standing().unwrap().remaining(), 0, "the rate of {item} began afresh");
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}

fn fixtures() -> Vec<PathBuf> {
    files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats"))
}

fn unpack(fixture: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    for packed in files(fixture) {
        let mut bytes = Vec::new();
        GzDecoder::new(File::open(&packed).unwrap()).read_to_end(&mut bytes).unwrap();
        fs::write(folder.path().join(packed.file_stem().unwrap()), bytes).unwrap();
    }
    folder
}

#[tokio::test]
async fn what_this_version_writes_it_reads() {
    let folder = TempDir::new().unwrap();
    fill(folder.path()).await.unwrap();
    let fixture = Path::new(env!("CARGO_TARGET_TMPDIR")).join("format");
    fs::create_dir_all(&fixture).unwrap();
    for file in files(folder.path()).iter().filter(|file| !file.ends_with("lock")) {
        let packed =
            File::create(fixture.join(file.file_name().unwrap()).with_added_extension("gz"));
        let mut packed = GzEncoder::new(packed.unwrap(), Compression::default());
        packed.write_all(&fs::read(file).unwrap()).unwrap();
        packed.finish().unwrap();
    }
    assert_whole(folder.path()).await;
}

#[tokio::test]
async fn every_stored_format_still_opens() {
    assert!(!fixtures().is_empty());
    for fixture in fixtures() {
        assert_whole(unpack(&fixture).path()).await;
    }
}

#[tokio::test]
async fn damage_anywhere_is_refused_or_harmless() {
    let whole = unpack(&fixtures().pop().unwrap());
    let originals: Vec<_> =
        files(whole.path()).into_iter().map(|it| (fs::read(&it).unwrap(), it)).collect();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..42 {
        let folder = TempDir::new().unwrap();
        let path = |original: &Path| folder.path().join(original.file_name().unwrap());
        originals.iter().for_each(|(bytes, original)| fs::write(path(original), bytes).unwrap());
        let (mut bytes, original) = originals[round % originals.len()].clone();
        // Most of a file is padding, and the first kilobytes matter most.
        let reach = if random.bool() { bytes.len() } else { bytes.len().min(6_000) };
        let place =
            std::iter::repeat_with(|| random.usize(..reach)).find(|&at| bytes[at] != 0).unwrap();
        match random.u8(..4) {
            0 => bytes.truncate(place),
            _ => bytes[place] ^= 1 << random.u8(..8),
        }
        fs::write(path(&original), bytes).unwrap();

        let name = original.file_name().unwrap().to_str().unwrap();
        let read = match name {
            "backup" => tidegate::verify_backup(&path(&original))
                .map(|_| String::new())
                .map_err(Failure::from),
            _ => contents(folder.path()).await,
        };
        match read {
            Ok(read) => assert_eq!(read, EXPECTED, "{name}, at byte {place}"),
            Err(error) => {
                assert!(error.to_string().contains(name), "{name}, at byte {place}: {error}");
                refused += 1;
            }
        }
    }
    assert!(refused >= 15, "only {refused} were refused");
}

/// Behind a checksum that is made to fit, a record may say anything. That must end in an answer or
/// an error, and never in a panic.
#[tokio::test]
async fn no_record_brings_the_engine_down() {
    // The magic number and the format, then the secret's chunk and the head of the records' chunk.
    const RECORDS: usize = 12 + (8 + 32) + 8;
    let whole = fs::read(unpack(&fixtures().pop().unwrap()).path().join("backup")).unwrap();
    let (mut random, mut noticed) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..80 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..12) {
            let place = random.usize(RECORDS..bytes.len() - 8);
            bytes[place] = [0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)];
        }
        let (mut checksum, mut chunk) = (crc32fast::Hasher::new(), 12);
        while let Some(&length) = bytes[chunk..].first_chunk() {
            let end = chunk + 8 + u32::from_le_bytes(length) as usize;
            checksum.update(&length);
            checksum.update(&bytes[chunk + 8..end]);
            bytes[chunk + 4..chunk + 8].copy_from_slice(&checksum.clone().finalize().to_le_bytes());
            chunk = end;
        }
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("backup"), bytes).unwrap();
        tidegate::restore(&folder.path().join("backup"), folder.path()).unwrap();
        noticed +=
            usize::from(contents(folder.path()).await.ok().is_none_or(|read| read != EXPECTED));
    }
    assert!(noticed >= 40, "only {noticed} changes reached the engine");
}
