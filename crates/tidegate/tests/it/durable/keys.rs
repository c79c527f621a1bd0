use std::time::Duration;

use tidegate::admin::Numbers;

use super::{ACME, Shop, Store, tenant};

on_every_store!(
    inspection_agrees_with_decisions_and_changes_nothing,
    an_override_gives_one_key_its_own_numbers,
    a_reset_gives_one_key_a_fresh_start,
    a_secret_key_is_shown_and_found_by_its_fingerprint,
    usage_is_selected_by_part_of_a_key,
    a_default_does_not_narrow_a_selection,
);

const RULES: &str = "limits: {pace: {key: tenant, rate: 5/h}, slots: {key: user, if_missing: skip, concurrency: 2}},
    quotas: {calls: {key: tenant, limit: 8, period: day}}";

async fn inspection_agrees_with_decisions_and_changes_nothing(store: Store) {
    let shop = Shop::open(store, RULES).await;
    let request = [("tenant", "acme"), ("user", "ann")];
    let _running = shop.admission(request).await;
    shop.passes(4, ACME).await;
    for _ in 0..2 {
        let found = shop.admin().inspect(&request).await.unwrap().rules;
        let found: Vec<_> = found
            .iter()
            .map(|it| (&*it.kind, it.limit, it.remaining, it.reset_ms, it.retry_after_ms))
            .collect();
        let expected = [
            ("rate", Some(5), Some(0), Some(3_600_000), Some(720_000)),
            ("concurrency", Some(2), Some(1), None, None),
            ("quota", Some(8), Some(3), Some(43_200_000), None),
        ];
        assert_eq!(found, expected);
    }
    assert_eq!(shop.admin().inspect(&[("item", "hat")]).await.unwrap().rules, []);
}

async fn an_override_gives_one_key_its_own_numbers(store: Store) {
    let mut shop = Shop::open(store, RULES).await;
    assert_eq!(shop.passes(9, ACME).await, 5);
    let faster = Numbers::Rate { rate: "20/h".parse().unwrap(), burst: None };
    shop.admin().set_override("pace", &ACME, faster, None, None).await.unwrap();
    shop.admin()
        .set_override("calls", &ACME, Numbers::Limit(12), Some(Duration::from_secs(60)), None)
        .await
        .unwrap();
    shop.restart().await;
    assert_eq!((shop.passes(6, ACME).await, shop.passes(9, tenant("globex")).await), (6, 5));
    assert_eq!(shop.usage("calls", &ACME).await.limit, 12);

    shop.wait(60);
    assert_eq!(shop.refusal(ACME).await.scope(), "calls");
    assert_eq!(shop.admin().remove_override("pace", &ACME).await.unwrap().unwrap().value, "20/h");
    assert_eq!(shop.admin().overrides(), []);
    let wrong = shop.admin().set_override("calls", &ACME, faster, None, None).await;
    assert_eq!(wrong.unwrap_err().to_string(), "`calls` takes a limit");
    for (limit, length) in [(u64::MAX, None), (1, Some(Duration::ZERO))] {
        let admin = shop.admin();
        assert!(
            admin.set_override("calls", &ACME, Numbers::Limit(limit), length, None).await.is_err()
        );
    }
}

async fn a_reset_gives_one_key_a_fresh_start(store: Store) {
    let shop = Shop::open(store, RULES).await;
    assert_eq!(shop.passes(9, ACME).await + shop.passes(9, tenant("globex")).await, 10);
    assert_eq!(shop.admin().reset("pace", &ACME).await.unwrap().remaining, Some(5));
    assert_eq!((shop.passes(3, ACME).await, shop.passes(1, tenant("globex")).await), (3, 0));
    assert_eq!(shop.admin().reset("calls", &ACME).await.unwrap().remaining, Some(8));
    assert_eq!(shop.passes(9, ACME).await, 2);
    assert!(shop.admin().reset("slots", &[("user", "ann")]).await.is_err());
}

async fn a_secret_key_is_shown_and_found_by_its_fingerprint(store: Store) {
    let mut shop =
        Shop::open(store, "quotas: {calls: {key: [api_key, item], limit: 1, period: day}}").await;
    let long = "x".repeat(5_000);
    let request = [("api_key", "sk-live-1234"), ("item", long.as_str())];
    shop.admission(request).await;
    let key = shop.rows("calls", None, &[]).await.remove(0).key;
    assert!(key.values().all(|value| value.starts_with("fp_")), "{key:?}");
    let shown: Vec<_> = key.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    shop.admin().grant("calls", &shown, 1, None).await.unwrap();
    assert_eq!(shop.passes(2, request).await, 1);

    shop.restart().await;
    for file in std::fs::read_dir(shop.folder.path()).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                .contains("sk-live")
        );
    }
}

async fn usage_is_selected_by_part_of_a_key(store: Store) {
    let shop =
        Shop::open(store, "quotas: {calls: {key: [api_key, item], limit: 9, period: day}}").await;
    for (times, key, item) in [(1, "sk-1", "hat"), (2, "sk-1", "tv"), (3, "sk-2", "tv")] {
        shop.passes(times, [("api_key", key), ("item", item)]).await;
    }
    let used = async |subject| {
        shop.rows("calls", None, &[subject]).await.iter().map(|row| row.used).sum::<u64>()
    };
    assert_eq!([used(("item", "tv")).await, used(("api_key", "sk-1")).await], [5, 3]);
    assert!(shop.admin().usage("calls", None, &ACME).await.is_err());
}

async fn a_default_does_not_narrow_a_selection(store: Store) {
    let shop =
        Shop::open(store, "quotas: {calls: {key: [tenant, model], limit: 9, period: day}}").await;
    let large = [("tenant", "acme"), ("model", "large")];
    assert_eq!(shop.passes(1, ACME).await + shop.passes(2, large).await, 3);
    let used = async |subject| {
        shop.rows("calls", None, subject).await.iter().map(|row| row.used).collect::<Vec<_>>()
    };
    assert_eq!([used(&ACME).await, used(&large).await], [vec![2, 1], vec![2]]);
}
