use walmask_sdk::{Key, Member};

fn key() -> Key {
    Key::derive(b"0123456789abcdef0123456789abcdef", "test")
}

fn images(key: &Key, count: u128, size: u128, tweak: u64) -> Vec<u128> {
    let mut members: Vec<_> = (0..count).map(|value| Member { value, size, tweak }).collect();
    key.permute_all(&mut members).expect("each value is below its size");
    members.iter().map(|member| member.value).collect()
}

fn packed(member: Member) -> Vec<u8> {
    [&member.value.to_le_bytes()[..], &member.size.to_le_bytes(), &member.tweak.to_le_bytes()].concat()
}

#[test]
fn a_small_domain_is_permuted_whole() {
    for size in [1, 2, 9, 64, 65, 1000] {
        let mut images = images(&key(), size, size, 0);
        images.sort_unstable();
        assert!(images.into_iter().eq(0..size));
    }
}

#[test]
fn every_order_of_a_tiny_domain_is_about_as_likely() {
    let mut counts = std::collections::HashMap::new();
    (0..1200).for_each(|tweak| *counts.entry(images(&key(), 3, 3, tweak)).or_insert(0) += 1);
    assert_eq!(counts.len(), 6);
    assert!(counts.values().all(|count| (150..250).contains(count)), "{counts:?}");
}

#[test]
fn a_mixed_batch_gives_what_single_calls_give_and_is_undone() {
    let sizes = [1, 10, 999_999, 1_000_000, 1 << 20, (1 << 20) + 1, 1 << 64, (1 << 64) + 1, u128::MAX];
    let member = |(n, size): (u128, u128)| Member { value: size - 1 - n % size, size, tweak: n as u64 % 2 };
    let originals: Vec<_> = (0..400).zip(sizes.into_iter().cycle()).map(member).collect();
    let mut members = originals.clone();
    key().permute_all(&mut members).unwrap();
    for (original, image) in originals.iter().zip(&members) {
        assert!(image.value < image.size);
        assert_eq!(key().permute_packed(&packed(*original)).unwrap(), image.value.to_le_bytes());
    }
    key().unpermute_all(&mut members).unwrap();
    assert!(members == originals);
}

#[test]
fn the_key_the_label_and_the_tweak_each_change_the_permutation() {
    for size in [1000, 1 << 40] {
        let usual = images(&key(), 8, size, 0);
        assert_ne!(usual, images(&key(), 8, size, 1));
        assert_ne!(usual, images(&Key::derive(b"another key", "test"), 8, size, 0));
        assert_ne!(usual, images(&Key::derive(b"0123456789abcdef0123456789abcdef", "other"), 8, size, 0));
    }
}

#[test]
fn unsound_requests_are_refused() {
    let member = |value, size| packed(Member { value, size, tweak: 0 });
    for request in
        [member(0, 0), member(5, 5), member(u128::MAX, u128::MAX), vec![1; 39], member(0, 1).repeat(65_537)]
    {
        assert!(key().permute_packed(&request).is_err());
    }
    assert_eq!(key().permute_packed(&[]), Ok(Vec::new()));
}
