use tidegate_core::room::{Hold, Strain};

use super::*;

const VISITORS: u64 = 700;

fn any_step(random: &mut fastrand::Rng, now: Micros) -> Step {
    let any_command = |random: &mut fastrand::Rng| {
        let (visitor, wants_pass, id) =
            (random.u64(1..=VISITORS), random.bool(), random.u8(..3).to_string());
        match random.u16(..400) {
            0 => Command::Hold(Some(Hold { closes: random.bool(), message: None })),
            1..5 => Command::Reset,
            5 => Command::Resize { capacity: Some(random.u64(..60)), admit: None },
            6 => Command::Withdraw { node: id },
            7 => Command::Strain { instance: 1, strain: Strain::Overloaded, fleet: 1 },
            8 => Command::RotateKeys,
            9..20 => {
                Command::Redeem { visitor, booking: visitor, expires: now + SECOND, wants_pass }
            }
            20..50 => {
                let arrived = (0..99).map(|_| random.u64(1..=VISITORS)).collect();
                let admit = Some(9.5);
                Command::Report(NodeReport {
                    id,
                    capacity: 20,
                    inside: 3,
                    admit,
                    arrived,
                    address: None,
                })
            }
            50..110 => Command::Leave { visitor },
            110..250 => Command::Enter { visitor, wants_pass },
            _ => Command::Join { visitor, address: random.u64(..9), wants_pass },
        }
    };
    let settings = (random.u8(..) < 2).then(|| Settings {
        capacity: random.bool().then_some(40),
        admit: random.bool().then_some(7.3),
        opens_at: now + random.u64(..3) * SECOND,
        per_address: 50,
        session: 9 * SECOND,
        claim: 15 * SECOND,
        ramp: 3 * SECOND,
        ..settings(0)
    });
    Step {
        settings,
        seen: (0..20).map(|_| (random.u64(1..=VISITORS), random.u8(..9))).collect(),
        active: vec![random.u64(1..=VISITORS)],
        commands: (0..12).map(|_| any_command(random)).collect(),
    }
}

#[test]
fn a_room_restored_from_a_snapshot_goes_on_as_the_original_does() {
    let (mut random, mut now) = (fastrand::Rng::with_seed(2027), START);
    let (mut original, mut restored) = (Room::default(), Room::default());
    for number in 0..3_000 {
        now += random.u64(..SECOND / 2);
        let (step, seed) = (any_step(&mut random, now), random.u64(..));
        assert_eq!(original.apply(now, seed, &step), restored.apply(now, seed, &step));
        assert_eq!(
            (original.census(), original.signing_key()),
            (restored.census(), restored.signing_key())
        );
        if number % 50 == 0 {
            for visitor in 1..=VISITORS {
                assert_eq!(original.standing(visitor), restored.standing(visitor));
            }
            assert_eq!(original.advice(99, now, 0), restored.advice(99, now, 0));
            restored = postcard::from_bytes(&postcard::to_stdvec(&restored).unwrap()).unwrap();
        }
    }
    let tally = original.census().tally;
    // Stored steps must do what they did. If the same steps give other figures, raise the log's format.
    let outcome = [tally.joined, tally.admitted, tally.abandoned, tally.waited_seconds];
    assert_eq!(
        (outcome, original.signing_key()),
        ([4_476, 824, 3_288, 12_682], 16_221_301_636_333_806_271)
    );

    // Nothing leaks: once everybody has gone quiet, every place and every address is free.
    let mut scene = Scene { room: original, now, ..Scene::new(settings(0)) };
    scene.configure(Settings { per_address: 1, ..settings(0) });
    scene.command(Command::Reset).unwrap();
    scene.pass(31 * 60);
    let census = scene.room.census();
    assert_eq!([census.waiting, census.away, census.inside], [0; 3]);
    assert!((1..9).all(|address| scene.room.would_take(address).is_ok()));
}
