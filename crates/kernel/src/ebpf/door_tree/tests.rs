//! The tree, walked as the security programs walk it, says what the policy says.

use std::collections::HashMap;
use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use taint_policy::doors::Doors;

use super::*;

const NAMES: &[&str] =
    &["a", ".git", "hooks", "config", "pre-push", "pre-push.sample", "settings.json", ".claude"];

static DOORS: LazyLock<ResolvedDoors> = LazyLock::new(|| {
    let mut resolved = ResolvedDoors::default();
    resolved.doors =
        Doors::new("/home/u".as_ref(), "/home/u/app".as_ref(), 0, &[], &["/home/u/app/public".into()]);
    resolved
});

static TREE: LazyLock<HashMap<Step, Door>> = LazyLock::new(|| {
    let root = Mount::parse(b"1 0 8:1 / / rw - ext4 /dev/sda1 rw").unwrap();
    compile(1, &DOORS, &[root]).into_iter().collect()
});

fn walk(path: &Path) -> u64 {
    let (mut door, mut around) =
        (Door { node: kernel_device((8, 1)).into(), here: 0, below: 0, flags: 0 }, 0);
    for name in path.iter().map(OsStrExt::as_bytes) {
        let find = |from, name| TREE.get(&Step::new(1, from, name)).copied();
        let next = find(door.node, name).or_else(|| match name {
            b".git" => find(Step::ANYWHERE, name),
            _ => find(door.node, Step::ANY_SAMPLE)
                .filter(|_| name.ends_with(b".sample"))
                .or_else(|| find(door.node, Step::ANY_NAME)),
        });
        if next.is_some_and(|next| next.flags & !door.flags & Door::ADDS != 0) {
            around |= door.below;
        }
        door = next.unwrap_or(Door { node: 0, here: door.below, flags: door.flags & Door::ADDS, ..door });
    }
    // Where replacing is closed, the daemon is never asked about the content.
    let closed = door.here | around;
    let replace = u64::from_ne_bytes([1 << change::REPLACE; 8]);
    closed & !((closed & replace) << (change::REPLACE_UNSEEN - change::REPLACE))
}

proptest! {
    #![proptest_config(taint_fuzz::seeded())]

    #[test]
    fn at_every_landmark_and_beside_it(landmark: Index, up in 0..3usize, names in vec(select(NAMES), 0..4)) {
        let landmarks: Vec<_> = DOORS.landmarks().collect();
        let start = landmark.get(&landmarks).ancestors().take(up + 1).last().unwrap();
        let path = start.join(names.iter().collect::<PathBuf>()).iter().collect::<PathBuf>();
        prop_assert_eq!(walk(&path), closed(&DOORS, &path), "{}", path.display());
    }
}
