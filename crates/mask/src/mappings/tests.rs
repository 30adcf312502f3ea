use std::fs;
use std::ops::Range;

use redb::{ReadableTableMetadata, TableHandle};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walmask_core::diagnostic::Code;

use super::*;

/// About 80 recent entries and 20 runs, so that some of a few hundred entries are in each place.
const LITTLE_MEMORY: Limits = Limits { recent: 5000, large_run: 500, filters: 640 };

fn open(folder: &TempDir, access: Access) -> Mappings {
    let folder = Some(StoreFolder::new(folder.path(), |_| Ok(None)));
    Mappings { folder, access, limits: LITTLE_MEMORY, inner: Mutex::default() }
}

fn writer(folder: &TempDir) -> Mappings {
    let mappings = open(folder, Access::Write);
    mappings.prepare().unwrap();
    mappings
}

fn entry(number: u32) -> (Id, Vec<u8>) {
    let id = *Sha256::digest(number.to_le_bytes()).first_chunk().unwrap();
    (id, number.to_string().repeat(number as usize % 4).into())
}

fn put(mappings: &Mappings, numbers: Range<u32>) {
    mappings.with_entries(|it| numbers.map(entry).for_each(|(id, value)| it.put(id, &value))).unwrap();
}

fn commit(mappings: &Mappings, numbers: Range<u32>) {
    put(mappings, numbers);
    mappings.sync().unwrap();
}

#[track_caller]
fn assert_holds_exactly(mappings: &Mappings, count: u32) {
    for (number, (id, value)) in (0..count + 50).map(entry).enumerate() {
        let found = mappings.with_entries(|it| it.get(&id)).unwrap().unwrap();
        assert_eq!(found, (number < count as usize).then_some(value), "entry {number}");
    }
}

/// The files as a `kill -9` would leave them now.
fn crashed(folder: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

#[test]
fn a_reader_follows_entries_from_the_journal_through_runs_into_the_tree() {
    let folder = TempDir::new().unwrap();
    let (writer, reader) = (writer(&folder), open(&folder, Access::Recall));
    for batch in 0..20 {
        commit(&writer, batch * 30..(batch + 1) * 30);
        if batch % 3 != 1 {
            assert_holds_exactly(&reader, (batch + 1) * 30);
        }
    }
    assert_holds_exactly(&writer, 600);
    drop((writer, reader));
    assert!(rows(&folder).iter().all(|&rows| rows > 0));
}

/// Of the journal, the runs and the tree.
fn rows(folder: &TempDir) -> [u64; 3] {
    let file = file::StoreFile::open(&folder.path().join("mappings.redb"), false).unwrap();
    let transaction = file.read().unwrap();
    ["journal", "runs", "entries"].map(|name| {
        let table = transaction.list_tables().unwrap().find(|table| table.name() == name).unwrap();
        transaction.open_untyped_table(table).unwrap().len().unwrap()
    })
}

#[test]
fn entries_of_any_length_and_with_like_ids_are_found_across_the_blocks_of_a_run() {
    let entry = |number: u32| {
        // All in one shard, and three to each first half.
        let id = [&u64::from(number / 3).to_be_bytes(), &entry(number).0[8..]].concat().try_into().unwrap();
        (id, vec![number as u8; [0, 900, 30, 5000][number as usize % 4]])
    };
    let folder = TempDir::new().unwrap();
    let limits = Limits { recent: 20_000, large_run: 60_000, filters: 150 };
    let writer = Mappings { limits, ..open(&folder, Access::Write) };
    writer.prepare().unwrap();
    for batch in 0..20 {
        let numbers = (0..200).filter(|number| number % 20 == batch);
        writer.with_entries(|it| numbers.map(entry).for_each(|(id, value)| it.put(id, &value))).unwrap();
        writer.sync().unwrap();
    }
    for mappings in [&open(&folder, Access::Recall), &writer] {
        for (number, (id, value)) in (0..230).map(entry).enumerate() {
            let found = mappings.with_entries(|it| it.get(&id)).unwrap().unwrap();
            assert!(found == (number < 200).then_some(value), "entry {number}");
        }
    }
    drop(writer);
    assert!(rows(&folder)[1..].iter().all(|&rows| rows > 10));
}

#[test]
fn a_crash_keeps_what_was_synced_and_a_reader_leaves_the_repair_to_the_writer() {
    let folder = TempDir::new().unwrap();
    let first = writer(&folder);
    commit(&first, 0..300);
    commit(&first, 300..310);
    put(&first, 310..320);

    let folder = crashed(&folder);
    let bytes = || fs::read(folder.path().join("mappings.redb")).unwrap();
    let (before, reader) = (bytes(), open(&folder, Access::Recall));
    assert_holds_exactly(&reader, 310);
    assert!(bytes() == before);

    let second = writer(&folder);
    assert_holds_exactly(&second, 310);
    commit(&second, 310..700);
    assert_holds_exactly(&reader, 700);
}

#[test]
fn damage_anywhere_is_refused_unless_every_entry_survives_it() {
    let folder = TempDir::new().unwrap();
    let mappings = writer(&folder);
    commit(&mappings, 0..200);
    commit(&mappings, 200..210);
    let killed = crashed(&folder);
    drop(mappings);

    let mut refusals = 0;
    for folder in [folder, killed] {
        let path = folder.path().join("mappings.redb");
        let whole = fs::read(&path).unwrap();
        let flipped = |at: usize| {
            let mut bytes = whole.clone();
            bytes[at] ^= 0x10;
            bytes
        };
        let places = (0..320).step_by(23).chain((4096..whole.len()).step_by(4096 + 3));
        for damaged in places.flat_map(|at| [flipped(at), whole[..at].to_vec()]) {
            fs::write(&path, damaged).unwrap();
            for access in [Access::Recall, Access::Write] {
                let mappings = open(&folder, access);
                match mappings.check() {
                    Ok(()) => assert_holds_exactly(&mappings, 210),
                    Err(problem) => {
                        assert_eq!(problem.code, Code::MappingsUnusable, "{problem}");
                        assert!(problem.remedy.contains("--new-mappings"), "{problem}");
                        refusals += 1;
                    }
                }
            }
        }
    }
    assert!(refusals > 50, "{refusals}");
}

/// The fixture was written with [`LITTLE_MEMORY`], and is never recorded again.
#[test]
fn a_store_of_version_2_opens_whole_and_takes_more() {
    let folder = TempDir::new().unwrap();
    for name in ["mappings.redb", "mappings.json"] {
        fs::copy(
            format!("{}/src/mappings/fixture/{name}", env!("CARGO_MANIFEST_DIR")),
            folder.path().join(name),
        )
        .unwrap();
    }
    assert!(rows(&folder).iter().all(|&rows| rows > 0));
    assert_holds_exactly(&open(&folder, Access::Recall), 360);

    let writer = writer(&folder);
    commit(&writer, 360..500);
    assert_holds_exactly(&writer, 500);
}

#[test]
fn a_store_of_version_1_keeps_its_tree_and_gains_runs() {
    let folder = TempDir::new().unwrap();
    drop(writer(&folder));
    let mut file = file::StoreFile::open(&folder.path().join("mappings.redb"), true).unwrap();
    let fill = |transaction: &redb::WriteTransaction| {
        transaction.open_table(store::HEADER)?.insert("format_version", 1)?;
        let mut tree = transaction.open_table(store::TREE)?;
        (0..200).map(entry).try_for_each(|(id, value)| Ok(tree.insert(&id, &*value).map(drop)?))
    };
    file.write(fill).unwrap();
    assert_eq!(file.read().unwrap().list_tables().unwrap().count(), 3);
    drop(file);

    let (reader, writer) = (open(&folder, Access::Recall), writer(&folder));
    assert_holds_exactly(&reader, 200);
    commit(&writer, 200..500);
    assert_holds_exactly(&reader, 500);
    assert_holds_exactly(&writer, 500);
}

#[test]
fn a_later_format_is_refused() {
    let folder = TempDir::new().unwrap();
    drop(writer(&folder));
    let mut file = file::StoreFile::open(&folder.path().join("mappings.redb"), true).unwrap();
    file.write(|it| Ok(it.open_table(store::HEADER)?.insert("format_version", 3).map(drop)?)).unwrap();
    drop(file);

    assert!(open(&folder, Access::Write).prepare().unwrap_err().message.contains("newer walmask"));
}
